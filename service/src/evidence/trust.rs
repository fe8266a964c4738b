//! How well an agent has worked, counted from its real runs.

use ambit_entity::{Money, Time, evaluation};
use async_graphql::{ID, SimpleObject};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, Order, QueryFilter, QueryOrder, QuerySelect};

use crate::access::{Inspect, Permit};
use crate::patch::choices;
use crate::{Result, Service, first_id};

const WINDOW_SECONDS: i64 = 30 * 86_400;
const TREND_SECONDS: i64 = 7 * 86_400;
/// With this many runs, confidence is one half.
const HALF_CONFIDENT_RUNS: f64 = 25.0;
/// A score is made of no more than this many of the latest runs.
const MOST_RUNS: u64 = 10_000;
const EVIDENCE_ITEMS: u64 = 10;

/// A person approved a call of the run as it was, or turned one down or corrected it.
const APPROVED: &str = "EXISTS (SELECT 1 FROM approval a WHERE a.run_id = run.id AND a.decided_by IS NOT NULL AND a.status = 'APPROVED' AND a.corrected_arguments IS NULL)";
const OVERRULED: &str = "EXISTS (SELECT 1 FROM approval a WHERE a.run_id = run.id AND a.decided_by IS NOT NULL AND (a.status = 'REJECTED' OR a.corrected_arguments IS NOT NULL))";
/// A teammate's reply is a run that no worker took.
const IS_WORK: &str = "NOT open AND fence > 0";

choices! {
    /// A range of trust scores.
    TrustBand {
        /// 75 and above.
        #[default]
        Good,
        /// 50 to 74.
        Caution,
        /// Below 50.
        Poor,
    }
    /// A part of a trust score.
    TrustAspect {
        /// Runs that completed, of those that completed or failed. It weighs 30.
        #[default]
        Reliability,
        /// Runs with no refused call. It weighs 15.
        Bounds,
        /// Runs whose changes were approved as they were and not undone, of those that people judged. It weighs 20.
        Approvals,
        /// Replies rated up, of those that were rated. It weighs 15.
        Feedback,
        /// Scenarios passed in the deployed version's latest evaluation. It weighs 20.
        Evaluation,
    }
}

/// A score from the last 30 days, or the latest 10,000 runs of them. It is advice, and changes no rule.
#[derive(SimpleObject)]
pub struct Trust {
    /// From 0 to 100: the weighted mean of its components.
    pub score: i32,
    /// Its range.
    pub band: TrustBand,
    /// From 0 to 100. It grows with the number of runs.
    pub confidence: i32,
    /// The change since a week ago, if there was a score then.
    pub trend: Option<i32>,
    /// Those that have evidence.
    pub components: Vec<TrustComponent>,
}

/// One part of a trust score, with its evidence.
#[derive(SimpleObject)]
pub struct TrustComponent {
    /// What it measures.
    pub aspect: TrustAspect,
    /// From 0 to 100.
    pub score: i32,
    /// Its weight in the mean.
    pub weight: i32,
    /// How many cases went well.
    pub good: i64,
    /// How many there were.
    pub total: i64,
    /// The ids of up to 10 of the latest runs that it counts, those that went badly first, or of the evaluation.
    pub evidence: Vec<ID>,
}

/// What one version's real runs came to.
#[derive(SimpleObject, FromQueryResult)]
#[graphql(name = "VersionPerformance")]
pub struct Performance {
    /// The version, which may since have been deleted.
    pub version_id: String,
    /// Runs that have ended.
    pub runs: i64,
    /// Those that failed.
    pub failures: i64,
    /// Tool calls that the gate, a rule or an approver stopped.
    pub refusals: i64,
    /// Runs with a call that a person approved as it was.
    pub approved: i64,
    /// Runs with a call that a person rejected or corrected.
    pub overruled: i64,
    /// Replies rated up.
    pub rated_up: i64,
    /// Replies rated down.
    pub rated_down: i64,
    /// What they cost in all.
    pub cost_usd: Money,
    /// The mean time from a message to its run's end, waits for approvals included.
    pub mean_duration_ms: i64,
}

fn count(test: &str) -> String {
    format!("SUM(CASE WHEN {test} THEN 1 ELSE 0 END)")
}

fn whole(sum: impl std::fmt::Display) -> Expr {
    Expr::cust(format!("CAST(COALESCE({sum}, 0) AS BIGINT)"))
}

fn real_runs(agent_id: &str, since: Time, until: Time) -> sea_orm::Select<ambit_entity::run::Entity> {
    real_runs_between(agent_id, first_id("run", since), until)
}

fn real_runs_between(agent_id: &str, least_id: String, until: Time) -> sea_orm::Select<ambit_entity::run::Entity> {
    use ambit_entity::run::{Column, Entity};
    let own = Entity::find()
        .select_only()
        .filter(Column::AgentId.eq(agent_id))
        .filter(Column::Test.eq(false))
        .filter(Expr::cust(IS_WORK));
    own.filter(Column::Id.between(least_id, first_id("run", Time(until.0 + 1))))
}

impl Service {
    /// Newest version first. By default, over the last 30 days.
    pub async fn performance(&self, permit: &Permit<Inspect>, since: Option<Time>) -> Result<Vec<Performance>> {
        let (version, now) = (ambit_entity::run::Column::VersionId, Time::now());
        let sums = [
            ("runs", "COUNT(*)".into()),
            ("failures", count("status = 'FAILED'")),
            ("refusals", "SUM(refusals)".into()),
            ("approved", count(APPROVED)),
            ("overruled", count(OVERRULED)),
            ("rated_up", count("rating = 'UP'")),
            ("rated_down", count("rating = 'DOWN'")),
            ("cost_usd", "SUM(cost)".into()),
            ("mean_duration_ms", "AVG(ended_at - created_at)".into()),
        ];
        let runs =
            real_runs(&permit.agent().id, since.unwrap_or(now.plus_seconds(-WINDOW_SECONDS)), now).column(version);
        let runs = sums.into_iter().fold(runs, |runs, (name, sum): (_, String)| runs.expr_as(whole(sum), name));
        Ok(runs.group_by(version).order_by_desc(version).into_model().all(&self.store.db).await?)
    }

    /// Nothing until there is evidence.
    pub async fn trust(&self, permit: &Permit<Inspect>) -> Result<Option<Trust>> {
        let score = |components: &[TrustComponent]| {
            let (sum, weights) = components
                .iter()
                .fold((0, 0), |(sum, weights), part| (sum + part.score * part.weight, weights + part.weight));
            (weights > 0).then(|| (f64::from(sum) / f64::from(weights)).round() as i32)
        };
        let components = self.trust_components(permit, Time::now()).await?;
        let Some(now) = score(&components) else { return Ok(None) };
        let earlier = score(&self.trust_components(permit, Time::now().plus_seconds(-TREND_SECONDS)).await?);
        let cases = components.iter().map(|part| part.total).max().unwrap_or(0) as f64;
        let band = match now {
            75.. => TrustBand::Good,
            50.. => TrustBand::Caution,
            _ => TrustBand::Poor,
        };
        let confidence = (100.0 * cases / (cases + HALF_CONFIDENT_RUNS)) as i32;
        Ok(Some(Trust { score: now, band, confidence, trend: earlier.map(|earlier| now - earlier), components }))
    }

    async fn trust_components(&self, permit: &Permit<Inspect>, at: Time) -> Result<Vec<TrustComponent>> {
        let (db, agent) = (&self.store.db, permit.agent());
        let component = |aspect, weight, (good, total): (i64, i64), evidence| TrustComponent {
            aspect,
            score: (100 * good / total.max(1)) as i32,
            weight,
            good,
            total,
            evidence,
        };
        // Each aspect with its weight, the runs that it counts, and those of them that went badly.
        let aspects = [
            (
                TrustAspect::Reliability,
                30,
                "status IN ('COMPLETED', 'FAILED')".to_owned(),
                "status = 'FAILED'".to_owned(),
            ),
            (TrustAspect::Bounds, 15, "TRUE".into(), "refusals > 0".into()),
            (
                TrustAspect::Approvals,
                20,
                format!("(undone OR {APPROVED} OR {OVERRULED})"),
                format!("(undone OR {OVERRULED})"),
            ),
            (TrustAspect::Feedback, 15, "rating IS NOT NULL".into(), "rating = 'DOWN'".into()),
        ];
        let (id, mut components) = (ambit_entity::run::Column::Id, Vec::new());
        let mut window = real_runs(&agent.id, at.plus_seconds(-WINDOW_SECONDS), at);
        let past = window.clone().column(id).order_by_desc(id).offset(MOST_RUNS).into_tuple::<String>().one(db).await?;
        if let Some(past) = past {
            window = real_runs_between(&agent.id, past + "0", at);
        }
        for (aspect, weight, counts, is_bad) in aspects {
            let runs = window.clone().filter(Expr::cust(counts));
            let (total, bad) = runs
                .clone()
                .exprs([whole("COUNT(*)"), whole(count(&is_bad))])
                .into_tuple::<(i64, i64)>()
                .one(db)
                .await?
                .unwrap_or_default();
            if total > 0 {
                let latest =
                    runs.column(id).order_by(Expr::cust(is_bad), Order::Desc).order_by_desc(id).limit(EVIDENCE_ITEMS);
                components.push(component(
                    aspect,
                    weight,
                    (total - bad, total),
                    latest.into_tuple::<String>().all(db).await?.into_iter().map(ID).collect(),
                ));
            }
        }
        let own = evaluation::Entity::find()
            .filter(evaluation::Column::AgentId.eq(&agent.id))
            .filter(evaluation::Column::EndedAt.lte(at));
        let latest = own
            .filter(evaluation::Column::VersionId.eq(agent.current_version_id()))
            .order_by_desc(evaluation::Column::Id);
        components.extend(latest.one(db).await?.map(|row| {
            component(TrustAspect::Evaluation, 20, (row.passed.into(), row.total.into()), vec![row.id.into()])
        }));
        Ok(components)
    }
}
