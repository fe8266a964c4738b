//! Scenarios, and trying a revision against them before it is trusted.

mod scenarios;
mod script;
mod trials;

use std::sync::Arc;

use ambit_entity::{Money, RunStatus, Time, VersionStatus, agent, evaluation, run, trial, version};
use futures::Stream;
pub use scenarios::Scenario;
pub(crate) use scenarios::scripts_of;
pub use script::Script;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};
use serde_json::json;
pub use trials::{Comparison, Trial};

use crate::access::{Caller, Edit, Permit};
use crate::jobs::Task;
use crate::patch::choices;
use crate::store::Tx;
use crate::versions::Version;
use crate::{Error, FaultCode, Page, Paged, Result, Service, digest, new_id, to_json};

pub type Evaluation = evaluation::Model;

/// A follower may read every result at each update.
const PROGRESS_EVERY: std::time::Duration = std::time::Duration::from_millis(100);

choices! {
    /// What a revision needs before its first deployment.
    DeployNeeds {
        /// Nothing.
        #[default]
        Nothing,
        /// A dry run that completed. An evaluation has some.
        DryRun,
        /// A latest evaluation that passed all of the agent's present scenarios.
        Evaluation,
    }
}

fn hash_of(scripts: &[Script]) -> Result<String> {
    Ok(digest(&[&to_json(&scripts)?]))
}

impl Service {
    /// It tries the version's present revision and the agent's present scenarios, whatever is saved meanwhile.
    pub async fn start_evaluation(&self, permit: &Permit<Edit>, version: &Version) -> Result<Evaluation> {
        let scenarios = self.scenarios(permit).await?;
        FaultCode::Conflict.unless(!scenarios.is_empty(), "versionId", "The agent has no scenarios.")?;
        let row = Evaluation {
            id: new_id("evl"),
            agent_id: permit.agent().id.clone(),
            version_id: version.row.id.clone(),
            revision: version.row.revision,
            principal: to_json(&permit.caller().source)?,
            scenarios: hash_of(&scenarios.iter().map(|scenario| scenario.script.clone()).collect::<Vec<_>>())?,
            total: scenarios.len() as i32,
            passed: 0,
            failed: 0,
            cost: Money(0),
            created_at: Time::now(),
            ended_at: None,
        };
        let mut tx = self.store.begin().await?;
        tx.insert(row.clone()).await?;
        let trial = |scenario: Scenario| {
            Ok(trial::Model {
                evaluation_id: row.id.clone(),
                script: to_json(&scenario.script)?,
                scenario_id: scenario.id,
                result: None,
            })
        };
        tx.insert_once(scenarios.into_iter().map(trial).collect::<Result<Vec<_>>>()?).await?;
        self.add_job(&mut tx, row.id.clone(), &Task::Evaluate { evaluation_id: row.id.clone() }, row.created_at)
            .await?;
        tx.commit_as(
            permit,
            "evaluation.start",
            &row.id,
            json!({"versionId": row.version_id, "revision": row.revision}),
        )
        .await
        .map(|()| row)
    }

    pub async fn evaluation(&self, caller: &Arc<Caller>, id: &str) -> Result<Evaluation> {
        let row = evaluation::Entity::find_by_id(id)
            .one(&self.store.db)
            .await?
            .ok_or_else(|| Error::missing("evaluation"))?;
        self.permit::<Edit>(caller, &row.agent_id).await.map(|_| row).map_err(|error| error.naming("evaluation"))
    }

    pub async fn evaluations(&self, permit: &Permit<Edit>, page: &Page) -> Result<Paged<Evaluation>> {
        let own = evaluation::Entity::find().filter(evaluation::Column::AgentId.eq(&permit.agent().id));
        page.newest_first(&self.store.db, own, evaluation::Column::Id).await
    }

    /// The evaluation as it is now, and again as scenarios end, until it has finished.
    pub fn evaluation_progress(
        &self,
        caller: &Arc<Caller>,
        id: String,
    ) -> impl Stream<Item = Result<Evaluation>> + use<> {
        let (service, caller) = (self.clone(), caller.clone());
        async_stream::try_stream! {
            let (_seat, signal, mut told) = (service.take_seat(&caller)?, service.hub.signal(&id), None);
            let (mut changes, mut standing) = (signal.sender.subscribe(), service.store.epoch.subscribe());
            loop {
                let now = service.evaluation(&service.reauthenticate(&caller).await?, &id).await?;
                if told.replace(now.clone()).as_ref() != Some(&now) {
                    yield now.clone();
                }
                if now.ended_at.is_some() {
                    break;
                }
                tokio::time::sleep(PROGRESS_EVERY).await;
                tokio::select! {
                    _ = changes.changed() => {}
                    () = service.standing_changes(&caller, &mut standing) => {}
                }
            }
        }
    }

    /// A version that was deployed before has not changed since, so going back to it needs nothing.
    pub(crate) async fn check_tested(&self, tx: &Tx, agent: &agent::Model, version: &version::Model) -> Result<()> {
        let (is_tested, need) = match self.organization(&agent.organization_id).await?.settings.deploy_needs {
            _ if version.status != VersionStatus::Draft => return Ok(()),
            DeployNeeds::Nothing => return Ok(()),
            DeployNeeds::DryRun => {
                let tests =
                    run::Entity::find().filter(run::Column::AgentId.eq(&agent.id)).filter(run::Column::Test.eq(true));
                let tests = tests
                    .filter(run::Column::VersionId.eq(&version.id))
                    .filter(run::Column::Revision.eq(version.revision));
                (
                    tests
                        .filter(run::Column::DryRun.eq(true))
                        .filter(run::Column::Status.eq(RunStatus::Completed))
                        .one(&**tx)
                        .await?
                        .is_some(),
                    "a completed dry run",
                )
            }
            DeployNeeds::Evaluation => {
                let own = evaluation::Entity::find()
                    .filter(evaluation::Column::AgentId.eq(&agent.id))
                    .filter(evaluation::Column::VersionId.eq(&version.id));
                let latest = own
                    .filter(evaluation::Column::Revision.eq(version.revision))
                    .order_by_desc(evaluation::Column::Id)
                    .one(&**tx)
                    .await?;
                let scenarios = hash_of(&scripts_of(&**tx, &agent.id).await?)?;
                (
                    latest.is_some_and(|latest| latest.passed == latest.total && latest.scenarios == scenarios),
                    "a passing evaluation of its present scenarios",
                )
            }
        };
        FaultCode::Conflict.unless(
            is_tested,
            "id",
            format!("This organization deploys a revision only after {need}. Revision {} has none.", version.revision),
        )
    }
}
