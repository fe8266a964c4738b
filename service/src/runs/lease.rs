//! A worker's hold on a run. Everything that it writes goes through here, and checks the fencing number.

use std::sync::Arc;

use ambit_entity::{ApprovalStatus, Money, RunStatus, StopReason, Time, approval, conversation, event, journal, run};
use ambit_salesforce::write::{Edit, Outcome};
use sea_orm::{ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter, Set};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::hub::Live;
use super::metered::Attempt;
use super::queue::Slot;
use super::{Conversation, Entry, Proposal, Standing, Step, ToolOutcome};
use crate::jobs::Task;
use crate::salesforce::{Connector, callback_id};
use crate::spend::Charge;
use crate::store::Tx;
use crate::webhooks::WebhookEvent;
use crate::{Error, Result, Service, from_json, new_id, to_json};

const CALLBACK_GRACE_SECONDS: i64 = 3;

pub struct Lease {
    pub(super) slot: Slot,
    pub(crate) run: run::Model,
    pub(crate) conversation: Arc<Conversation>,
    pub(super) live: Arc<Live>,
    /// All of the run's entries. Those from `stored` on wait for the next commit, as do `charges` and `journal`.
    entries: Vec<Arc<Entry>>,
    stored: usize,
    pub(super) charges: Vec<Charge>,
    journal: Vec<JournalWrite>,
    pub(crate) passages: Vec<crate::evidence::GatePassage>,
}

enum JournalWrite {
    Intent(journal::Model),
    Outcomes(String, String),
}

pub enum Ending {
    Completed,
    Cancelled,
    Failed(StopReason, String),
}

impl Tx {
    pub(crate) async fn check_fence(&self, run: &run::Model) -> Result<()> {
        let held = self.lock(run::Entity::find_by_id(&run.id).filter(run::Column::Fence.eq(run.fence)), "run").await;
        held.map(drop).map_err(|error| if error.is_not_found() { Error::LeaseLost } else { error })
    }
}

impl Lease {
    pub(super) fn new(slot: Slot, run: run::Model, conversation: Arc<Conversation>, live: Arc<Live>) -> Result<Self> {
        let entries: Vec<Arc<Entry>> = live.state.lock().entries.iter().map(|(_, entry)| entry.clone()).collect();
        if run.cancel_requested {
            slot.cancel.cancel();
        }
        let mut lease = Self {
            stored: entries.len(),
            slot,
            run,
            conversation,
            live,
            entries,
            charges: Vec::new(),
            journal: Vec::new(),
            passages: Vec::new(),
        };
        // The last holder's call may have run to its end, so it costs all that it reserved.
        if let Some(attempt) = lease.run.attempt.as_deref().map(from_json::<Attempt>).transpose()? {
            let error = Some("The server stopped during this call.".to_owned());
            lease.settle(&attempt, Step { cost: lease.run.reserved, estimated: true, error, ..Step::default() });
        }
        Ok(lease)
    }

    pub fn run(&self) -> &run::Model {
        &self.run
    }

    pub fn entries(&self) -> &[Arc<Entry>] {
        &self.entries
    }

    pub fn cancellation(&self) -> &CancellationToken {
        &self.slot.cancel
    }

    /// What the run may do now. It fails once its caller may no longer run the agent.
    pub async fn standing(&self) -> Result<Standing> {
        Standing::of(self.service(), &self.run, &self.conversation).await
    }

    /// Adds an entry to the next commit.
    pub fn record(&mut self, entry: Entry) {
        self.run.steps += i32::from(
            matches!(&entry, Entry::ToolFinished(call) if call.parent_id.is_none())
                || matches!(&entry, Entry::Step(step) if step.is_reply()),
        );
        match &entry {
            Entry::ToolFinished(call) if call.outcome == Some(ToolOutcome::Refused) => self.run.refusals += 1,
            Entry::ToolFinished(call) if call.outcome == Some(ToolOutcome::Unknown) => {
                Arc::make_mut(&mut self.conversation).row.uncertain = true
            }
            Entry::Summary { through: (position, _), .. } => {
                Arc::make_mut(&mut self.conversation).row.history_from = *position
            }
            _ => {}
        }
        self.entries.push(Arc::new(entry));
    }

    pub(super) fn absorb(&mut self, cost: Money) {
        self.run.cost.0 = self.run.cost.0.saturating_add(cost.0);
    }

    /// Adds changes that are about to be sent to the next commit. Gives the id under which to record their outcomes.
    pub fn intend(&mut self, connector: &Connector, edits: &[Edit]) -> Result<String> {
        let id = new_id("jrn");
        self.journal.push(JournalWrite::Intent(journal::Model {
            id: id.clone(),
            run_id: self.run.id.clone(),
            conversation_id: self.run.conversation_id.clone(),
            account_id: connector.account.row.id.clone(),
            user_id: connector.user_id.clone(),
            edits: to_json(&edits)?,
            outcomes: None,
            undone: "[]".into(),
            created_at: Time::now(),
        }));
        Ok(id)
    }

    pub fn record_outcomes(&mut self, journal_id: String, outcomes: &[Outcome]) -> Result<()> {
        self.journal.push(JournalWrite::Outcomes(journal_id, to_json(&outcomes)?));
        Ok(())
    }

    /// Commits what has been recorded, and then shows it to subscribers.
    pub async fn flush(&mut self) -> Result<()> {
        if self.stored == self.entries.len() && self.journal.is_empty() && self.passages.is_empty() {
            return Ok(());
        }
        let tx = self.write().await?;
        self.commit(tx).await
    }

    pub async fn end(mut self, ending: Ending) -> Result<()> {
        (self.run.status, self.run.stop_reason, self.run.error) = match ending {
            Ending::Completed => (RunStatus::Completed, None, None),
            Ending::Cancelled => (RunStatus::Cancelled, None, None),
            Ending::Failed(reason, error) => (RunStatus::Failed, Some(reason), Some(error.replace('\0', ""))),
        };
        (self.run.open, self.run.ended_at) = (false, Some(Time::now()));
        if let Some(reason) = self.run.stop_reason {
            // Its error may quote a provider, who may quote the message.
            tracing::warn!(run_id = self.run.id, agent_id = self.run.agent_id, ?reason, "a run failed");
        }
        self.record(Entry::Ended);
        let mut tx = self.write().await?;
        if self.entries.iter().any(|entry| matches!(**entry, Entry::ApprovalRequested { .. })) {
            let moot = approval::ActiveModel {
                status: Set(ApprovalStatus::Rejected),
                reason: Set(Some("The run ended.".into())),
                ..Default::default()
            };
            let pending = approval::Entity::update_many().set(moot).filter(approval::Column::RunId.eq(&self.run.id));
            pending.filter(approval::Column::Status.eq(ApprovalStatus::Pending)).exec(&*tx).await?;
        }
        if let Some(asked) = &self.conversation.context.consultation {
            Box::pin(self.service().wake_run(&mut tx, &asked.asker_run_id)).await?;
        }
        if let Some(Entry::Asked { callback_after: Some(seconds), .. }) = self.entries.first().map(|entry| &**entry) {
            // A caller who gets the result in time takes this job back.
            let (task, due_at) = (
                Task::CallBack { run_id: self.run.id.clone() },
                self.run.created_at.plus_seconds(i64::from(*seconds) + CALLBACK_GRACE_SECONDS),
            );
            Box::pin(self.service().add_job(&mut tx, callback_id(&self.run.id), &task, due_at)).await?;
        }
        let run = &self.run;
        self.emit(&mut tx, WebhookEvent::RunEnded, || json!({"status": run.status, "stopReason": run.stop_reason}))
            .await?;
        metrics::counter!("ambit_runs_total", "status" => format!("{:?}", run.status).to_lowercase()).increment(1);
        self.commit(tx).await
    }

    /// Gives up the worker until every approval is decided, or one of the advisors' runs has ended.
    pub async fn wait(mut self, proposals: Vec<Proposal>, advisor_run_ids: &[String]) -> Result<()> {
        let mut rows = Vec::new();
        for proposal in proposals {
            let row = proposal.row(&self.run, &self.conversation)?;
            self.record(Entry::ApprovalRequested { approval_id: row.id.clone(), call: proposal.call });
            rows.push(row);
        }
        self.run.status = RunStatus::Waiting;
        let mut tx = self.write().await?;
        for row in rows {
            self.emit(
                &mut tx,
                WebhookEvent::ApprovalRequested,
                || json!({"approvalId": row.id, "expiresAt": row.expires_at.utc()}),
            )
            .await?;
            tx.insert(row).await?;
        }
        // Whatever happened before our row was locked found no waiting run to wake.
        let ended = run::Entity::find()
            .filter(run::Column::Id.is_in(advisor_run_ids))
            .filter(run::Column::Open.eq(false))
            .one(&*tx)
            .await?;
        let is_decided = advisor_run_ids.is_empty() && !tx.has_pending_approval(&self.run.id).await?;
        if ended.is_some()
            || is_decided
            || tx.lock(run::Entity::find_by_id(&self.run.id), "run").await?.cancel_requested
        {
            self.service().wake_run(&mut tx, &self.run.id).await?;
        }
        let service = self.service().clone();
        tx.after_commit(move || {
            service.hub.approvals.send_replace(());
            service.cluster.tell(|| crate::cluster::Notice::Approvals);
        });
        self.commit(tx).await
    }

    /// Adds the run's own ids to `data`.
    pub(crate) async fn emit(
        &self,
        tx: &mut Tx,
        event: WebhookEvent,
        data: impl Fn() -> serde_json::Value,
    ) -> Result<()> {
        let run = &self.run;
        let data = || {
            let mut data = data();
            (data["runId"], data["conversationId"], data["test"]) =
                (json!(run.id), json!(run.conversation_id), json!(run.test));
            data
        };
        if run.dry_run { Ok(()) } else { self.service().emit(tx, (&run.payer_id, &run.agent_id), event, data).await }
    }

    pub(crate) fn service(&self) -> &Service {
        &self.slot.service
    }

    /// Turns the call that is out into a step, and its reservation into a charge.
    pub(super) fn settle(&mut self, attempt: &Attempt, step: Step) {
        (self.run.attempt, self.run.reserved) = (None, Money(0));
        self.absorb(step.cost);
        self.charges.push(attempt.charge(step.cost, step.usage));
        self.record(Entry::Step(Step { purpose: attempt.purpose, model: attempt.model.clone(), ..step }));
    }

    /// Starts a job with the run's state and all that is waiting in it.
    pub(crate) async fn write(&self) -> Result<Tx> {
        let (run, tx) = (&self.run, self.service().store.begin().await?);
        let mut state = run::ActiveModel {
            reserved: Set(run.reserved),
            attempt: Set(run.attempt.clone()),
            cost: Set(run.cost),
            steps: Set(run.steps),
            refusals: Set(run.refusals),
            ..Default::default()
        };
        // Naming an indexed column makes the database rewrite its index, even for the same value.
        if run.status != RunStatus::Running {
            (state.status, state.open, state.ended_at) = (Set(run.status), Set(run.open), Set(run.ended_at));
            (state.stop_reason, state.error) = (Set(run.stop_reason), Set(run.error.clone()));
            (state.earlier_cost, state.earlier_steps) = (Set(run.earlier_cost), Set(run.earlier_steps));
        }
        let fenced = run::Entity::update_many()
            .set(state)
            .filter(run::Column::Id.eq(&run.id))
            .filter(run::Column::Fence.eq(run.fence));
        let mut batch = tx.batch();
        batch.add(fenced, 1);
        let (pending, now) = (&self.entries[self.stored..], Time::now());
        if !pending.is_empty() {
            let rows = pending
                .iter()
                .zip(self.stored as i32..)
                .map(|(entry, seq)| entry.row(run, seq, now).map(IntoActiveModel::into_active_model));
            batch.add(event::Entity::insert_many(rows.collect::<Result<Vec<_>>>()?), pending.len());
        }
        self.charges.iter().for_each(|charge| charge.settle(run.into(), &mut batch));
        if let Err(error) = tx.apply(batch).await {
            return Err(match Box::pin(tx.check_fence(run)).await {
                Err(Error::LeaseLost) => Error::LeaseLost,
                _ => error,
            });
        }
        let marks_conversation = |entry: &Arc<Entry>| match &**entry {
            Entry::ToolFinished(call) => call.outcome == Some(ToolOutcome::Unknown),
            other => matches!(other, Entry::Summary { .. }),
        };
        if pending.iter().any(marks_conversation) {
            let row = &self.conversation.row;
            let marks = conversation::ActiveModel {
                uncertain: Set(row.uncertain),
                history_from: Set(row.history_from),
                ..Default::default()
            };
            Box::pin(
                conversation::Entity::update_many().set(marks).filter(conversation::Column::Id.eq(&row.id)).exec(&*tx),
            )
            .await?;
        }
        for write in &self.journal {
            Box::pin(self.write_journal(&tx, write)).await?;
        }
        for passage in &self.passages {
            Box::pin(tx.record_passage(passage)).await?;
        }
        Ok(tx)
    }

    pub(crate) async fn commit(&mut self, tx: Tx) -> Result<()> {
        tx.commit().await?;
        let (mut state, now) = (self.live.state.lock(), Time::now());
        state.run = Arc::new(self.run.clone());
        if self.stored < self.entries.len() || self.run.status != RunStatus::Running {
            state.entries.extend(self.entries[self.stored..].iter().map(|entry| (now, entry.clone())));
            (state.draft, state.relayed) = (String::new(), state.relayed.map(|_| 0));
            drop(state);
            self.service().cluster.tell(|| crate::cluster::Notice::Changed(self.run.conversation_id.clone()));
            self.live.signal.sender.send_replace(());
        }
        self.stored = self.entries.len();
        self.charges.clear();
        self.journal.clear();
        self.passages.clear();
        Ok(())
    }

    async fn write_journal(&self, tx: &Tx, write: &JournalWrite) -> Result<()> {
        match write {
            JournalWrite::Intent(row) => {
                tx.insert(row.clone()).await?;
                let edits: Vec<Edit> = from_json(&row.edits)?;
                let touched = |edit: &Edit| json!({"object": edit.object, "verb": edit.verb, "id": edit.id, "fields": edit.after.keys().collect::<Vec<_>>()});
                let actor = crate::audit::Actor {
                    caller: None,
                    organization_id: &self.run.payer_id,
                    agent_id: Some(&self.run.agent_id),
                };
                let detail = json!({"requesterId": self.conversation.row.starter_id, "records": edits.iter().map(touched).collect::<Vec<_>>()});
                tx.audit(actor, "salesforce.write", &self.run.id, detail).await
            }
            JournalWrite::Outcomes(id, outcomes) => {
                let known = journal::ActiveModel { outcomes: Set(Some(outcomes.clone())), ..Default::default() };
                Ok(journal::Entity::update_many()
                    .set(known)
                    .filter(journal::Column::Id.eq(id))
                    .exec(&**tx)
                    .await
                    .map(drop)?)
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.service().hub.close(&self.live);
    }
}

impl Service {
    /// Puts a waiting run back in the queue. Its row is locked either way, which orders this with its going to wait.
    pub(super) async fn wake_run(&self, tx: &mut Tx, run_id: &str) -> Result<()> {
        match tx.lock(run::Entity::find_by_id(run_id), "run").await {
            Ok(run) if run.status == RunStatus::Waiting => {
                tx.save(run::Model { status: RunStatus::Queued, ..run }).await?
            }
            Err(error) if !error.is_not_found() => return Err(error),
            _ => return Ok(()),
        }
        let service = self.clone();
        tx.after_commit(move || service.note_backlog());
        Ok(())
    }
}
