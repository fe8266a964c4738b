use std::sync::Arc;

use ambit_service::desk::{self, LeadDetails};
use ambit_service::records::{Rating, Time};
use async_graphql::{Context, ID, Object};

use crate::conversation::Conversation;
use crate::limits::paged;
use crate::plumbing::{Called, DeletePayload, Result, attempt, connection, page, payload, record};
use crate::run::{Run, RunPayload};

record! {
    /// Someone who may want to buy. It outlives its conversation and its agent.
    Lead(lead: desk::Lead) {
        /// It never changes.
        id: ID = lead.row.id.into(),
        /// The agent that saved it.
        agent_id: ID = lead.row.agent_id.into(),
        /// The conversation in which it did.
        conversation_id: ID = lead.row.conversation_id.into(),
        /// Whether that was an editor's test.
        test: bool = lead.row.test,
        /// From 1 to 5, by the share of the criteria that the model found it to meet. Null with no criteria.
        score: Option<i32> = lead.row.score,
        /// What the agent learned.
        details: Arc<LeadDetails> = lead.details,
        /// When it was first saved.
        created_at: Time = lead.row.created_at,
    }
}

connection!(LeadConnection of Lead);

payload! {
    /// The result of answering a handover.
    HandoverPayload {
        /// The conversation as it is now.
        conversation: Conversation,
    }
}

#[derive(Default)]
pub(crate) struct Queries;

#[Object(name = "DeskQueries")]
impl Queries {
    /// Leads, newest first: one agent's for its inspectors, or for an admin the organization's.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn leads(
        &self,
        ctx: &Context<'_>,
        agent_id: Option<ID>,
        least_score: Option<i32>,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<LeadConnection> {
        let agent_id = agent_id.as_ref().map(|id| id.as_str());
        Ok(Box::pin(ctx.service().leads(ctx.caller(), agent_id, least_score, &page(first, after)))
            .await?
            .map(Lead::of)
            .into())
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

async fn answer(ctx: &Context<'_>, id: &str, text: Option<String>) -> Result<HandoverPayload> {
    attempt(async {
        Ok(HandoverPayload::new(Conversation(ctx.service().answer_handover(ctx.caller(), id, text).await?)))
    })
    .await
}

#[Object(name = "DeskMutations")]
impl Mutations {
    /// Writes to the person in a conversation that its agent has handed over. For those who may review it.
    async fn handover_reply(&self, ctx: &Context<'_>, conversation_id: ID, text: String) -> Result<HandoverPayload> {
        answer(ctx, &conversation_id, Some(text)).await
    }

    /// Gives a conversation back to its agent.
    async fn handover_resolve(&self, ctx: &Context<'_>, conversation_id: ID) -> Result<HandoverPayload> {
        answer(ctx, &conversation_id, None).await
    }

    /// Says what the conversation's own caller thought of a run's reply. No rating takes it back.
    async fn reply_rate(
        &self,
        ctx: &Context<'_>,
        run_id: ID,
        rating: Option<Rating>,
        comment: Option<String>,
    ) -> Result<RunPayload> {
        attempt(async { Ok(RunPayload::new(Run(ctx.service().rate(ctx.caller(), &run_id, rating, comment).await?))) })
            .await
    }

    /// Erases a lead. For its agent's editors, and for admins.
    async fn lead_delete(&self, ctx: &Context<'_>, id: ID) -> Result<DeletePayload> {
        attempt(async { ctx.service().delete_lead(&ctx.member()?, &id).await.map(|()| DeletePayload::new(id.clone())) })
            .await
    }
}
