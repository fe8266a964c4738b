use ambit_service::records::{Money, Rating, RunStatus, StopReason, Time};
use ambit_service::runs::{self, Entry, Purpose, Source, ToolOutcome};
use ambit_service::salesforce::RecordChange;
use async_graphql::{Context, ID, Object};
use serde_json::Value;

use crate::approval::Approval;
use crate::conversation::{Conversation, ConversationFile};
use crate::plumbing::{Called, Result, connection, payload, record};

pub(crate) struct Run(pub runs::Run);

record! {
    /// One call of a tool.
    ToolCall(source: (runs::ToolCall, bool)) {
        /// It never changes.
        id: ID = source.0.id.into(),
        /// Its name, such as `salesforce_query`.
        tool: String = source.0.tool,
        /// As the model wrote them, or as an approver corrected them.
        arguments: Value = source.0.arguments,
        /// Null until it has ended.
        outcome: Option<ToolOutcome> = source.0.outcome,
        /// What the model was told, for those who may inspect the agent.
        result: Option<String> = source.0.result.filter(|_| source.1),
        /// The call, such as a script's, that made this one.
        parent_id: Option<ID> = source.0.parent_id.map(ID),
        /// How long it took.
        duration_ms: Option<u64> = source.0.millis,
        /// In a dry run: whether a live one would have waited for an approval.
        would_ask: Option<bool> = source.0.would_ask,
    }
}

record! {
    /// One attempt at a model call.
    Step(source: (Time, &runs::Step)) {
        /// What it was for.
        purpose: Purpose = source.1.purpose,
        /// The model's id.
        model: String = source.1.model.clone(),
        /// Input tokens, cached ones included.
        input_tokens: u64 = source.1.usage.input,
        /// Input tokens that the provider had cached.
        cached_tokens: u64 = source.1.usage.cache_read,
        /// Output tokens, reasoning included.
        output_tokens: u64 = source.1.usage.output,
        /// What it cost.
        cost_usd: Money = source.1.cost,
        /// The provider gave no count, so the cost is the worst case that was reserved.
        estimated: bool = source.1.estimated,
        /// The output cap cut the reply short.
        truncated: bool = source.1.truncated,
        /// How long it took.
        duration_ms: u64 = source.1.millis,
        /// Why it failed.
        error: Option<String> = source.1.error.clone(),
        /// When it was stored.
        ended_at: Time = source.0,
    }
}

connection!(RunConnection of Run);

payload! {
    /// A run that was started or changed.
    RunPayload {
        /// The run as it is now.
        run: Run,
    }
}

impl Run {
    async fn log(&self, ctx: &Context<'_>) -> Result<impl DoubleEndedIterator<Item = &Entry>> {
        Ok(ctx.service().entries(&self.0).await?.iter().map(|(_, entry)| &**entry))
    }
}

/// The work on one message. An approver who may not read the conversation sees only its status and their approvals.
#[Object]
impl Run {
    /// It never changes.
    async fn id(&self) -> ID {
        ID::from(&self.0.row.id)
    }

    /// Its conversation.
    async fn conversation(&self) -> Conversation {
        Conversation(self.0.sight.clone())
    }

    /// Where it stands.
    async fn status(&self) -> RunStatus {
        self.0.row.status
    }

    /// Why it failed.
    async fn stop_reason(&self) -> Option<StopReason> {
        self.0.row.stop_reason
    }

    /// The same in words. A provider's own words are for those who may inspect the agent.
    async fn error(&self) -> Option<&str> {
        self.0.error()
    }

    /// The agent's last message, once the run has completed or a safety check has answered for it.
    async fn reply(&self, ctx: &Context<'_>) -> Result<Option<&str>> {
        Ok(ctx.service().reply(&self.0).await?)
    }

    /// What it has cost, advisors included.
    async fn cost_usd(&self) -> Money {
        self.0.row.cost
    }

    /// The version that it runs.
    async fn version_id(&self) -> ID {
        ID::from(&self.0.row.version_id)
    }

    /// That version's revision.
    async fn revision(&self) -> i32 {
        self.0.row.revision
    }

    /// Its tool calls, in the order in which the model made them.
    async fn tool_calls(&self, ctx: &Context<'_>) -> Result<Vec<ToolCall>> {
        let mut calls = Vec::new();
        for entry in self.log(ctx).await? {
            match entry {
                Entry::Step(step) => calls.extend(step.calls.iter().map(|(id, call)| runs::ToolCall::new(id, call))),
                Entry::Called(call) | Entry::ToolStarted { call, .. } | Entry::ToolFinished(call) => {
                    match calls.iter_mut().find(|known| known.id == call.id) {
                        Some(known) => known.clone_from(call),
                        None => calls.push(call.clone()),
                    }
                }
                _ => {}
            }
        }
        Ok(calls.into_iter().map(|call| ToolCall::of((call, self.0.sight.sees_details()))).collect())
    }

    /// Its model calls, for those who may inspect the agent.
    async fn steps(&self, ctx: &Context<'_>) -> Result<Option<Vec<Step>>> {
        let entries = ctx.service().entries(&self.0).await?.iter();
        let steps =
            entries.filter_map(
                |(at, entry)| if let Entry::Step(step) = &**entry { Some(Step::of((*at, step))) } else { None },
            );
        Ok(self.0.sight.sees_details().then(|| steps.collect()))
    }

    /// What its safety checks noticed, for those who may inspect the agent.
    async fn flags(&self, ctx: &Context<'_>) -> Result<Option<Vec<&str>>> {
        let flags = self
            .log(ctx)
            .await?
            .filter_map(|entry| if let Entry::Flag(flag) = entry { Some(flag.as_str()) } else { None });
        Ok(self.0.sight.sees_details().then(|| flags.collect()))
    }

    /// The passages that its searches gave it.
    async fn sources(&self, ctx: &Context<'_>) -> Result<Vec<&Source>> {
        let mut sources = Vec::new();
        for source in self
            .log(ctx)
            .await?
            .flat_map(|entry| if let Entry::ToolFinished(call) = entry { call.sources.as_slice() } else { &[] })
        {
            if !sources.contains(&source) {
                sources.push(source);
            }
        }
        Ok(sources)
    }

    /// The files that came with its message, and those that it made.
    async fn files(&self, ctx: &Context<'_>) -> Result<Vec<ConversationFile>> {
        Ok(Box::pin(ctx.service().conversation_files(&self.0.sight, Some(&self.0.row.id)))
            .await?
            .into_iter()
            .map(ConversationFile::of)
            .collect())
    }

    /// What the person thought of its reply.
    async fn rating(&self, ctx: &Context<'_>) -> Result<Option<Rating>> {
        Ok(Box::pin(ctx.service().feedback(&self.0)).await?.0)
    }

    /// What they said with their rating.
    async fn comment(&self, ctx: &Context<'_>) -> Result<Option<String>> {
        Ok(Box::pin(ctx.service().feedback(&self.0)).await?.1.clone())
    }

    /// What started it, if no message did: a trigger's event, a schedule or the agent's own alarm.
    async fn woken_by(&self, ctx: &Context<'_>) -> Result<Option<&str>> {
        Ok(self
            .log(ctx)
            .await?
            .next()
            .and_then(|entry| if let Entry::Woken { cause, .. } = entry { Some(cause.as_str()) } else { None }))
    }

    /// The calls that it is waiting on.
    async fn pending_approvals(&self, ctx: &Context<'_>) -> Result<Vec<Approval>> {
        if self.0.row.status != RunStatus::Waiting {
            return Ok(Vec::new());
        }
        Ok(Box::pin(ctx.service().approvals_of(&self.0, None)).await?.into_iter().map(Approval).collect())
    }

    /// What it changed in Salesforce, or may have, for editors.
    async fn changes(&self, ctx: &Context<'_>) -> Result<Option<Vec<RecordChange>>> {
        Ok(Box::pin(ctx.service().changes(&self.0)).await?)
    }

    /// When its message was accepted.
    async fn created_at(&self) -> Time {
        self.0.row.created_at
    }

    /// When it ended.
    async fn ended_at(&self) -> Option<Time> {
        self.0.row.ended_at
    }
}
