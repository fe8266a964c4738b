//! A conversation as a task: its fields, its handover to a person, and what people thought of its replies.

use std::sync::Arc;

use ambit_entity::{HandoverStatus, Rating, RunStatus, Time, conversation, run};
use async_graphql::{ID, InputObject};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, Condition, EntityTrait, QueryFilter, QuerySelect, QueryTrait, Select};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::access::{Action, Caller, Chat};
use crate::error::Faults;
use crate::privacy::masked_if;
use crate::runs::{Entry, Lease, Run, Sight, new_run, open_runs};
use crate::webhooks::WebhookEvent;
use crate::{FaultCode, Result, Service, first_id, from_json, to_json};

/// Which conversations to list. All that is given must hold.
#[derive(Clone, Default, InputObject)]
pub struct ConversationFilter {
    /// Handed over, and now in any of these states.
    pub handover: Option<Vec<HandoverStatus>>,
    /// With a reply that got this rating.
    pub rating: Option<Rating>,
    /// With a run in this state.
    pub run_status: Option<RunStatus>,
    /// Tests, or real ones.
    pub test: Option<bool>,
    /// Started by this user, share or agent.
    pub starter_id: Option<ID>,
    /// Started at or after this time.
    pub since: Option<Time>,
    /// Started before this time.
    pub until: Option<Time>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct TaskState {
    pub handover: Option<HandoverStatus>,
    pub handover_reason: Option<String>,
    pub fields: Map<String, Value>,
}

impl ConversationFilter {
    pub(crate) fn condition(&self, agent_id: &str) -> Condition {
        use conversation::Column::{Handover, Id, StarterId};
        let any_of = |runs: Select<run::Entity>| {
            Id.in_subquery(runs.select_only().column(run::Column::ConversationId).into_query())
        };
        let with_run = |test: Expr| any_of(run::Entity::find().filter(run::Column::AgentId.eq(agent_id)).filter(test));
        // Where nearly every conversation passes, asking of each in turn soon fills a page.
        let with_usual_run = |test: &str| {
            Expr::cust(format!("EXISTS (SELECT 1 FROM run WHERE run.conversation_id = conversation.id AND {test})"))
        };
        Condition::all()
            .add_option(self.handover.as_ref().map(|any| Handover.is_in(any.iter().copied().take(3))))
            .add_option(self.rating.map(|rating| with_run(run::Column::Rating.eq(rating))))
            .add_option(self.run_status.map(|status| match status {
                RunStatus::Completed => with_usual_run("run.status = 'COMPLETED'"),
                // Spelled as the partial index is, so that the index is used.
                RunStatus::Failed | RunStatus::Cancelled => {
                    with_run(Expr::cust("status IN ('FAILED', 'CANCELLED')").and(run::Column::Status.eq(status)))
                }
                _ => any_of(open_runs().filter(run::Column::Status.eq(status))),
            }))
            .add_option(
                self.test.map(
                    |test| if test { with_run(run::Column::Test.eq(true)) } else { with_usual_run("NOT run.test") },
                ),
            )
            .add_option(self.starter_id.as_ref().map(|id| StarterId.eq(id.as_str())))
            .add_option(self.since.map(|at| Id.gte(first_id("cnv", at))))
            .add_option(self.until.map(|at| Id.lt(first_id("cnv", at))))
    }
}

impl TaskState {
    /// Whoever started the conversation is not shown what the agent noted of them, unless they may inspect it.
    pub(super) fn of(sight: &Sight, row: &conversation::Model) -> Result<Arc<Self>> {
        let mut state = Self { handover: row.handover.filter(|_| sight.reads), ..Self::default() };
        if sight.sees_details() {
            (state.handover_reason, state.fields) =
                (row.handover_reason.clone(), row.fields.as_deref().map(from_json).transpose()?.unwrap_or_default());
        }
        masked_if(sight.masks, Arc::new(state))
    }
}

impl Service {
    pub async fn task_state(&self, sight: &Sight) -> Result<Arc<TaskState>> {
        TaskState::of(sight, &self.stored_conversation(&sight.conversation.row.id).await?)
    }

    /// Stores a teammate's message, or with none gives the conversation back to its agent.
    pub async fn answer_handover(&self, caller: &Arc<Caller>, id: &str, text: Option<String>) -> Result<Arc<Sight>> {
        let sight = self.sight(caller, id).await?;
        FaultCode::Forbidden.unless(sight.permit.rights().allows(Action::Review), "", Action::Review.refusal())?;
        let (permit, mut faults) = (sight.permit.to::<Chat>()?, Faults::under(""));
        faults.text("text", &text, 1, self.limits.message_chars);
        faults.finish()?;
        let version = self.load_version(permit.agent().current_version_id()).await?;
        let mut tx = self.store.begin().await?;
        let mut row = tx.lock(conversation::Entity::find_by_id(id), "conversation").await?;
        FaultCode::Conflict.unless(row.is_with_the_team(), "conversationId", "This conversation is with its agent.")?;
        let action = if text.is_some() { "handover.reply" } else { "handover.resolve" };
        row.handover = Some(if text.is_some() { HandoverStatus::Answered } else { HandoverStatus::Resolved });
        if let Some(text) = text {
            // Its run has ended as it is stored, and so needs no worker, no model and no deployed version.
            (row.last_position, row.active_at) = (row.last_position + 1, Time::now());
            let run = new_run(&permit, &sight.conversation, &version, row.last_position, None)?;
            let run = run::Model { status: RunStatus::Completed, open: false, ended_at: Some(row.active_at), ..run };
            tx.insert(run.clone()).await?;
            let message = Entry::Teammate { user_id: caller.identity().unwrap_or_default().to_owned(), text };
            for (entry, seq) in [message, Entry::Ended].iter().zip(0..) {
                tx.insert(entry.row(&run, seq, row.active_at)?).await?;
            }
        }
        tx.save(row).await?;
        let (service, conversation_id) = (self.clone(), id.to_owned());
        tx.after_commit(move || service.announce(&conversation_id));
        tx.commit_as(&permit, action, id, json!({})).await.map(|()| sight)
    }

    pub async fn rate(
        &self,
        caller: &Arc<Caller>,
        run_id: &str,
        rating: Option<Rating>,
        comment: Option<String>,
    ) -> Result<Run> {
        let run = self.run_row(run_id).await?;
        let sight = self.own_conversation(caller, &run.conversation_id).await.map_err(|error| error.naming("run"))?;
        let mut faults = Faults::under("");
        faults.text("comment", &comment, 0, 2000);
        faults.finish()?;
        let tx = self.store.begin().await?;
        let row = run::Model {
            rating,
            comment: comment.filter(|_| rating.is_some()),
            ..tx.lock(run::Entity::find_by_id(run_id), "run").await?
        };
        tx.save(row.clone()).await?;
        tx.commit().await.map(|()| Run::new(row, sight))
    }

    /// From the database, since a run that is in memory does not know of it.
    pub async fn feedback(&self, run: &Run) -> Result<Arc<(Option<Rating>, Option<String>)>> {
        let row = Some(self.stored_run(&run.row.id).await?).filter(|_| run.sight.reads);
        masked_if(run.sight.masks, Arc::new(row.map(|row| (row.rating, row.comment)).unwrap_or_default()))
    }
}

impl Lease {
    /// Whether the team answers, and the agent does not.
    pub fn is_handed_over(&self) -> bool {
        self.conversation.row.is_with_the_team()
    }

    pub async fn hand_to_team(&mut self, reason: &str) -> Result<()> {
        let mut tx = self.write().await?;
        let row = tx.lock(conversation::Entity::find_by_id(&self.run.conversation_id), "conversation").await?;
        if row.handover != Some(HandoverStatus::Waiting) {
            let handover_reason = Some(reason.chars().filter(|c| *c != '\0').take(1000).collect());
            tx.save(conversation::Model { handover: Some(HandoverStatus::Waiting), handover_reason, ..row }).await?;
            self.emit(&mut tx, WebhookEvent::HandoverRequested, || json!({})).await?;
        }
        self.commit(tx).await
    }

    pub async fn record_fields(&mut self, values: Map<String, Value>) -> Result<()> {
        let tx = self.write().await?;
        let row = tx.lock(conversation::Entity::find_by_id(&self.run.conversation_id), "conversation").await?;
        let mut fields: Map<String, Value> = row.fields.as_deref().map(from_json).transpose()?.unwrap_or_default();
        fields.extend(values);
        tx.save(conversation::Model { fields: Some(to_json(&fields)?), ..row }).await?;
        self.commit(tx).await
    }
}
