//! The ledger. A call reserves its worst case on its run's row, and is settled here when it ends.

use std::collections::HashMap;
use std::time::Duration;

use ambit_entity::{Money, Time, agent, ledger, organization, run};
use ambit_models::{Failure, Model, Usage};
use async_graphql::{ID, SimpleObject};
use sea_orm::sea_query::{Expr, ExprTrait, OnConflict};
use sea_orm::{
    ColumnTrait, ConnectionTrait, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
};

use crate::access::{Action, Admin, Caller, Inspect, Member, Permit, See};
use crate::store::{Batch, Tx};
use crate::{FaultCode, Page, Paged, Result, Service};

/// What one model call cost.
#[derive(Clone)]
pub(crate) struct Charge {
    /// The day on which it was reserved, since that is the month whose limit it fitted.
    pub day: String,
    pub model: String,
    pub cost: Money,
    pub usage: Usage,
    /// None, where this corrects an earlier charge.
    pub calls: i64,
}

/// Whose ledger a call is on.
#[derive(Clone, Copy)]
pub(crate) struct Bill<'a> {
    pub payer_id: &'a str,
    pub agent_id: &'a str,
    pub version_id: &'a str,
    /// The ids of all whose limits it must fit, with spaces between.
    pub billed: &'a str,
}

impl<'a> From<&'a run::Model> for Bill<'a> {
    fn from(run: &'a run::Model) -> Self {
        Self { payer_id: &run.payer_id, agent_id: &run.agent_id, version_id: &run.version_id, billed: &run.billed }
    }
}

/// A monthly limit, and the organization or agent that has it.
pub(crate) struct Limit {
    pub scope_id: String,
    pub most: Money,
}

pub(crate) enum Fit {
    Yes,
    /// Only other calls' reservations are in the way.
    Later,
    Never(String),
}

/// What one version of an agent spent on one model in one UTC day.
#[derive(SimpleObject)]
#[graphql(name = "Usage")]
pub struct UsageRow {
    /// Such as `2026-01-31`.
    pub day: String,
    /// The agent, which may since have been deleted.
    pub agent_id: ID,
    /// The version.
    pub version_id: ID,
    /// The model's id.
    pub model: String,
    /// The cost, estimates included.
    pub cost_usd: Money,
    /// How many calls were made.
    pub calls: i64,
    /// Input tokens, cached ones included.
    pub input_tokens: i64,
    /// Output tokens, reasoning included.
    pub output_tokens: i64,
}

fn month_of(day: &str) -> &str {
    day.get(..7).unwrap_or(day)
}

pub(crate) fn total(scope_id: &str, period: &str, organization_id: &str) -> ledger::Model {
    let (scope_id, period, organization_id) = (scope_id.to_owned(), period.to_owned(), organization_id.to_owned());
    let (version_id, model) = Default::default();
    ledger::Model {
        scope_id,
        period,
        version_id,
        model,
        organization_id,
        cost: Money(0),
        calls: 1,
        input_tokens: 0,
        output_tokens: 0,
    }
}

pub(crate) fn adding() -> OnConflict {
    use ledger::Column::{Calls, Cost, InputTokens, Model, OutputTokens, Period, ScopeId, VersionId};
    let sums = [Cost, Calls, InputTokens, OutputTokens]
        .map(|column| (column, Expr::col((ledger::Entity, column)).add(Expr::col(("excluded", column)))));
    OnConflict::columns([ScopeId, Period, VersionId, Model]).values(sums).to_owned()
}

impl Charge {
    /// Adds it to the month of all that the run is billed to, and to its agent's day, in one statement.
    pub(crate) fn settle(&self, bill: Bill, batch: &mut Batch) {
        let (input_tokens, output_tokens) = (self.usage.input as i64, self.usage.output as i64);
        let row = |scope_id, period| ledger::Model {
            cost: self.cost,
            input_tokens,
            output_tokens,
            calls: self.calls,
            ..total(scope_id, period, bill.payer_id)
        };
        let day = ledger::Model {
            version_id: bill.version_id.to_owned(),
            model: self.model.clone(),
            ..row(bill.agent_id, &self.day)
        };
        let rows = bill.billed.split(' ').map(|scope_id| row(scope_id, month_of(&self.day))).chain([day]);
        let rows: Vec<_> = rows.map(IntoActiveModel::into_active_model).collect();
        let count = rows.len();
        batch.add(ledger::Entity::insert_many(rows).on_conflict(adding()), count);
    }
}

impl Tx {
    pub(crate) async fn settle(&self, bill: Bill<'_>, charge: &Charge) -> Result<()> {
        let mut batch = self.batch();
        charge.settle(bill, &mut batch);
        self.apply(batch).await
    }

    /// Tests a reservation that this job has already written.
    pub(crate) async fn fit(&self, limits: &[Limit], own: Money, day: &str) -> Result<Fit> {
        let mut fit = Fit::Yes;
        for Limit { scope_id, most } in limits {
            let is_organization = scope_id.starts_with("org_");
            if self.get_database_backend() != sea_orm::DbBackend::Sqlite {
                match is_organization {
                    true => drop(self.lock(organization::Entity::find_by_id(scope_id), "organization").await?),
                    false => drop(self.lock(agent::Entity::find_by_id(scope_id), "agent").await?),
                }
            }
            // Reservations are read first. One that settles meanwhile is then counted twice, and never missed.
            let open = run::Entity::find()
                .select_only()
                .expr(run::Column::Reserved.sum().cast_as("bigint"))
                .filter(Expr::cust("open"));
            let reserved = open
                .filter(run::Column::Billed.contains(scope_id))
                .into_tuple::<Option<i64>>()
                .one(&**self)
                .await?
                .flatten();
            let spent = spent_in(&**self, [scope_id], day).await?.remove(scope_id).unwrap_or_default().0;
            if most.0 == 0 || spent.saturating_add(own.0) > most.0 {
                let whose = if is_organization { "The organization's" } else { "The agent's" };
                return Ok(Fit::Never(format!("{whose} monthly limit leaves no room for another model call.")));
            }
            if spent.saturating_add(reserved.unwrap_or(0)) > most.0 {
                fit = Fit::Later;
            }
        }
        Ok(fit)
    }
}

async fn spent_in(
    db: &impl ConnectionTrait,
    scope_ids: impl IntoIterator<Item = &String>,
    day: &str,
) -> Result<HashMap<String, Money>> {
    let rows = ledger::Entity::find()
        .filter(ledger::Column::ScopeId.is_in(scope_ids))
        .filter(ledger::Column::Period.eq(month_of(day)));
    Ok(rows.all(db).await?.into_iter().map(|row| (row.scope_id, row.cost)).collect())
}

impl Service {
    /// By agent, for those that the caller may inspect.
    pub async fn spent_this_month(&self, permits: &[Permit<See>]) -> Result<HashMap<String, Money>> {
        let ids: Vec<&String> = permits
            .iter()
            .filter(|permit| permit.rights().allows(Action::Inspect))
            .map(|permit| &permit.agent().id)
            .collect();
        spent_in(&self.store.db, ids, &Time::now().day()).await
    }

    pub async fn organization_spent(&self, admin: &Member<Admin>) -> Result<Money> {
        let id = admin.organization_id().to_owned();
        Ok(spent_in(&self.store.db, [&id], &Time::now().day()).await?.remove(&id).unwrap_or_default())
    }

    /// One agent's usage, or for an admin all that their organization paid for. Newest first.
    pub async fn usage(
        &self,
        caller: &std::sync::Arc<Caller>,
        agent_id: Option<&str>,
        days: [Option<String>; 2],
        page: &Page,
    ) -> Result<Paged<UsageRow>> {
        use ledger::Column::{Model, OrganizationId, Period, ScopeId, VersionId};
        let whose = match agent_id {
            Some(id) => ScopeId.eq(&self.permit::<Inspect>(caller, id).await?.agent().id),
            None => OrganizationId.eq(Member::<Admin>::of(caller)?.organization_id()),
        };
        let is_day = |day: &String| day.len() == 10 && day.parse::<chrono::NaiveDate>().is_ok();
        FaultCode::Invalid.unless(days.iter().flatten().all(is_day), "", "A day is written as 2026-01-31.")?;
        let ([from, to], order) = (days, [Period, ScopeId, VersionId, Model]);
        let select = ledger::Entity::find()
            .filter(whose)
            .filter(VersionId.ne(""))
            .apply_if(from, |select, day| select.filter(Period.gte(day)))
            .apply_if(to, |select, day| select.filter(Period.lte(day)))
            .apply_if(page.key::<[String; 4]>()?, |select, last| {
                select.filter(Expr::tuple(order.map(Expr::col)).lt(Expr::tuple(last.map(Expr::val))))
            });
        let rows =
            order.into_iter().fold(select, QueryOrder::order_by_desc).limit(page.limit()?).all(&self.store.db).await?;
        let paged =
            page.cut(rows, |row| [&row.period, &row.scope_id, &row.version_id, &row.model].map(String::clone))?;
        Ok(paged.map(
            |ledger::Model {
                 scope_id, period, version_id, model, cost, calls, input_tokens, output_tokens, ..
             }| UsageRow {
                day: period,
                agent_id: scope_id.into(),
                version_id: version_id.into(),
                model,
                cost_usd: cost,
                calls,
                input_tokens,
                output_tokens,
            },
        ))
    }

    /// Meters a call that holds no run's lease. It is charged its worst case first, and paid back what it did not use.
    pub(crate) async fn prepaid<T>(
        &self,
        bill: Bill<'_>,
        (model, most): (&Model, Usage),
        call: impl Future<Output = std::result::Result<(T, Option<Usage>), Failure>>,
    ) -> Result<(T, Money)> {
        let (limits, day) = (self.limits_on(bill).await?, Time::now().day());
        let unpriced = format!("A spending limit applies, and the model {} has no price.", model.id);
        FaultCode::LimitReached.unless(model.prices.is_some() || limits.is_empty(), "", unpriced)?;
        let prices = model.prices.unwrap_or_default();
        let worst = Charge {
            day,
            model: model.id.clone(),
            cost: Money(prices.worst_case(most.input, most.output)),
            usage: Usage::default(),
            calls: 1,
        };
        let tx = self.store.begin().await?;

        tx.settle(bill, &worst).await?;
        match tx.fit(&limits, Money(0), &worst.day).await? {
            Fit::Yes => tx.commit().await?,
            Fit::Later => {
                return Err(FaultCode::LimitReached.because("Other calls have reserved the rest of a monthly limit."));
            }
            Fit::Never(why) => return Err(FaultCode::LimitReached.because(why)),
        }
        let patience = Duration::from_secs(self.limits.first_token_seconds);
        let result = tokio::time::timeout(patience, call)
            .await
            .unwrap_or_else(|_| Err(Failure::CutOff("it took too long".into())));
        let usage = match &result {
            Ok((_, usage)) => *usage,
            Err(Failure::Refused { .. }) => Some(Usage::default()),
            Err(Failure::CutOff(_)) => None,
        };
        let cost = usage.map_or(worst.cost, |usage| Money(prices.cost(usage)));
        let tx = self.store.begin().await?;
        tx.settle(
            bill,
            &Charge { cost: Money(cost.0 - worst.cost.0), usage: usage.unwrap_or_default(), calls: 0, ..worst },
        )
        .await?;
        tx.commit().await?;
        result
            .map(|(answer, _)| (answer, cost))
            .map_err(|failure| FaultCode::Conflict.because(format!("The model {} failed: {failure}.", model.id)))
    }

    /// The limits on all that a run is billed to, as they are now.
    pub(crate) async fn limits_on(&self, bill: Bill<'_>) -> Result<Vec<Limit>> {
        let mut limits = Vec::new();
        for id in bill.billed.split(' ') {
            let dollars = match id == bill.payer_id {
                true => self.organization(id).await?.settings.monthly_limit_usd,
                false => self.agent_record(id).await?.row.monthly_limit_usd,
            };
            limits.extend(
                dollars
                    .map(|dollars| Limit { scope_id: id.to_owned(), most: Money(i64::from(dollars) * Money::DOLLAR) }),
            );
        }
        Ok(limits)
    }
}
