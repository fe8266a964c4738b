use ambit_service::document::Risk;
use ambit_service::records::{ApprovalStatus, Time};
use ambit_service::runs;
use ambit_service::salesforce::RecordChange;
use async_graphql::{Context, ID, Object, Subscription};
use futures::Stream;
use serde_json::Value;

use crate::agent::Agent;
use crate::limits::paged;
use crate::plumbing::{Called, Result, attempt, connection, page};
use crate::run::{Run, RunPayload, ToolCall};

pub(crate) struct Approval(pub runs::Approval);

/// A tool call that waits for a person.
#[Object]
impl Approval {
    /// The value for `approvalDecide`.
    async fn id(&self) -> ID {
        ID::from(&self.0.row.id)
    }

    /// The call, with the exact arguments that would run.
    async fn call(&self) -> ToolCall {
        ToolCall::of((self.0.proposal.call.clone(), false))
    }

    /// Each record before and after, for those who may decide.
    async fn changes(&self) -> Option<Vec<RecordChange>> {
        self.0.changes()
    }

    /// How much harm it can do.
    async fn risk(&self) -> Risk {
        self.0.proposal.risk
    }

    /// Why it waits.
    async fn why(&self) -> &str {
        &self.0.proposal.why
    }

    /// Where it stands.
    async fn status(&self) -> ApprovalStatus {
        self.0.row.status
    }

    /// The agent that asks.
    async fn agent(&self) -> Agent {
        Agent::new(self.0.permit.clone())
    }

    /// The run that waits.
    async fn run_id(&self) -> ID {
        ID::from(&self.0.row.run_id)
    }

    /// Who started the conversation.
    async fn requester_id(&self) -> ID {
        ID::from(&self.0.row.requester_id)
    }

    /// When it is decided without anyone.
    async fn expires_at(&self) -> Time {
        self.0.row.expires_at
    }

    /// Whether it then goes ahead. Otherwise it is rejected.
    async fn approved_on_expiry(&self) -> bool {
        self.0.proposal.approve_on_timeout
    }

    /// Whether the caller may decide it.
    async fn viewer_can_decide(&self) -> bool {
        self.0.may_decide()
    }
}

connection!(ApprovalConnection of Approval);

#[derive(Default)]
pub(crate) struct Queries;

#[Object(name = "ApprovalQueries")]
impl Queries {
    /// The approvals that the caller may decide, newest first.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn pending_approvals(
        &self,
        ctx: &Context<'_>,
        agent_id: Option<ID>,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<ApprovalConnection> {
        let agent_id = agent_id.as_ref().map(|id| id.as_str());
        Ok(Box::pin(ctx.service().pending_approvals(&ctx.member()?, agent_id, &page(first, after)))
            .await?
            .map(Approval)
            .into())
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

#[Object(name = "ApprovalMutations")]
impl Mutations {
    /// Decides an approval, with a user's own credential. `arguments` replaces the call's, and the agent is told `reason`.
    async fn approval_decide(
        &self,
        ctx: &Context<'_>,
        id: ID,
        approve: bool,
        arguments: Option<Value>,
        reason: Option<String>,
    ) -> Result<RunPayload> {
        let arguments = arguments.filter(|arguments| !arguments.is_null());
        attempt(async {
            Ok(RunPayload::new(Run(ctx.service().decide(ctx.caller(), &id, approve, arguments, reason).await?)))
        })
        .await
    }
}

#[derive(Default)]
pub(crate) struct Subscriptions;

#[Subscription(name = "ApprovalSubscriptions")]
impl Subscriptions {
    /// Each approval that the caller may decide: first those that are pending, then new ones.
    async fn approval_requests(
        &self,
        ctx: &Context<'_>,
    ) -> Result<impl Stream<Item = async_graphql::Result<Approval>> + use<>> {
        Ok(crate::plumbing::told(ctx.service().approval_requests(&ctx.member()?), Approval))
    }
}
