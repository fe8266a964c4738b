use ambit_service::evaluations::{self, Comparison, Script, Trial};
use ambit_service::records::{Money, Time};
use async_graphql::{Context, ID, Object, SimpleObject, Subscription};
use futures::Stream;

use crate::limits::paged;
use crate::plumbing::{Called, DeletePayload, Result, attempt, connection, found, page, payload, told};

/// A conversation to try, and what must hold of it. It belongs to its agent, across its versions.
#[derive(SimpleObject)]
pub(crate) struct Scenario {
    /// It never changes.
    id: ID,
    #[graphql(flatten)]
    script: Script,
}

impl From<evaluations::Scenario> for Scenario {
    fn from(evaluations::Scenario { id, script }: evaluations::Scenario) -> Self {
        Self { id: id.into(), script }
    }
}

pub(crate) struct Evaluation(evaluations::Evaluation);

/// One try of an agent's scenarios on one revision, as dry runs.
#[Object]
impl Evaluation {
    /// It never changes.
    async fn id(&self) -> ID {
        ID::from(&self.0.id)
    }

    /// The version.
    async fn version_id(&self) -> ID {
        ID::from(&self.0.version_id)
    }

    /// Its revision.
    async fn revision(&self) -> i32 {
        self.0.revision
    }

    /// Whether every scenario has a result.
    async fn finished(&self) -> bool {
        self.0.ended_at.is_some()
    }

    /// How many scenarios it has.
    async fn total(&self) -> i32 {
        self.0.total
    }

    /// How many have passed.
    async fn passed(&self) -> i32 {
        self.0.passed
    }

    /// How many have failed.
    async fn failed(&self) -> i32 {
        self.0.failed
    }

    /// What it has cost.
    async fn cost_usd(&self) -> Money {
        self.0.cost
    }

    /// How long it took, once it has finished.
    async fn duration_ms(&self) -> Option<i64> {
        self.0.ended_at.map(|at| at.0 - self.0.created_at.0)
    }

    /// One for each scenario, by name.
    #[graphql(complexity = "paged(None, child_complexity)")]
    async fn results(&self, ctx: &Context<'_>) -> Result<Vec<Trial>> {
        Ok(Box::pin(ctx.service().trials(ctx.caller(), &self.0)).await?)
    }

    /// When it started.
    async fn created_at(&self) -> Time {
        self.0.created_at
    }
}

connection!(EvaluationConnection of Evaluation);

payload! {
    /// The result of a change to a scenario.
    ScenarioPayload {
        /// The scenario as it is now.
        scenario: Scenario,
    }
    /// An evaluation that was started.
    EvaluationPayload {
        /// The evaluation.
        evaluation: Evaluation,
    }
}

#[derive(Default)]
pub(crate) struct Queries;

#[Object(name = "EvaluationQueries")]
impl Queries {
    /// An agent's scenarios, by name. For editors, like all that follows from them.
    async fn scenarios(&self, ctx: &Context<'_>, agent_id: ID) -> Result<Vec<Scenario>> {
        Ok(Box::pin(ctx.service().scenarios(&ctx.permit(&agent_id).await?))
            .await?
            .into_iter()
            .map(Into::into)
            .collect())
    }

    /// One evaluation.
    async fn evaluation(&self, ctx: &Context<'_>, id: ID) -> Result<Option<Evaluation>> {
        found(Box::pin(ctx.service().evaluation(ctx.caller(), &id)).await.map(Evaluation))
    }

    /// An agent's evaluations, newest first.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn evaluations(
        &self,
        ctx: &Context<'_>,
        agent_id: ID,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<EvaluationConnection> {
        Ok(Box::pin(ctx.service().evaluations(&ctx.permit(&agent_id).await?, &page(first, after)))
            .await?
            .map(Evaluation)
            .into())
    }

    /// Two evaluations side by side: each scenario's result, cost and time in both.
    async fn evaluation_comparison(&self, ctx: &Context<'_>, from_id: ID, to_id: ID) -> Result<Vec<Comparison>> {
        Ok(Box::pin(ctx.service().compare_evaluations(ctx.caller(), [&from_id, &to_id])).await?)
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

fn saved(scenario: evaluations::Scenario) -> ScenarioPayload {
    ScenarioPayload::new(Scenario::from(scenario))
}

#[Object(name = "EvaluationMutations")]
impl Mutations {
    /// Adds a scenario to an agent.
    async fn scenario_create(&self, ctx: &Context<'_>, agent_id: ID, input: Script) -> Result<ScenarioPayload> {
        attempt(async { ctx.service().save_scenario(&ctx.permit(&agent_id).await?, None, input).await.map(saved) })
            .await
    }

    /// Makes a scenario of a conversation's messages and host context, which expects the tools that worked in it.
    async fn scenario_from_conversation(
        &self,
        ctx: &Context<'_>,
        conversation_id: ID,
        name: String,
    ) -> Result<ScenarioPayload> {
        attempt(async {
            ctx.service().scenario_from_conversation(ctx.caller(), &conversation_id, name).await.map(saved)
        })
        .await
    }

    /// Replaces a scenario.
    async fn scenario_update(&self, ctx: &Context<'_>, id: ID, input: Script) -> Result<ScenarioPayload> {
        attempt(async {
            ctx.service()
                .save_scenario(&ctx.service().scenario_permit(ctx.caller(), &id).await?, Some(&id), input)
                .await
                .map(saved)
        })
        .await
    }

    /// Deletes a scenario.
    async fn scenario_delete(&self, ctx: &Context<'_>, id: ID) -> Result<DeletePayload> {
        attempt(async {
            ctx.service().delete_scenario(ctx.caller(), &id).await.map(|()| DeletePayload::new(id.clone()))
        })
        .await
    }

    /// Tries the agent's scenarios on a version's present revision. It changes nothing in Salesforce or in memory.
    async fn evaluation_start(&self, ctx: &Context<'_>, version_id: ID) -> Result<EvaluationPayload> {
        attempt(async {
            let (permit, version) = ctx.version(&version_id).await?;
            Ok(EvaluationPayload::new(Evaluation(ctx.service().start_evaluation(&permit, &version).await?)))
        })
        .await
    }
}

#[derive(Default)]
pub(crate) struct Subscriptions;

#[Subscription(name = "EvaluationSubscriptions")]
impl Subscriptions {
    /// An evaluation as it is now, and again as scenarios end. Ends once it has finished.
    async fn evaluation_progress(
        &self,
        ctx: &Context<'_>,
        id: ID,
    ) -> impl Stream<Item = async_graphql::Result<Evaluation>> + use<> {
        told(Box::pin(ctx.service().evaluation_progress(ctx.caller(), id.0)), Evaluation)
    }
}
