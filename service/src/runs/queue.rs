//! The run queue, which is the `run` table: who takes which run, and for how long.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ambit_entity::{RunStatus, Time, conversation, run};
use parking_lot::Mutex;
use sea_orm::sea_query::{Expr, IntoCondition, LockBehavior, LockType};
use sea_orm::{ColumnTrait, Condition, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::hub::Live;
use super::metered::Attempt;
use super::{Conversation, Entry, Lease, Run};
use crate::access::Caller;
use crate::cluster::Notice;
use crate::store::Tx;
use crate::{Error, Result, Service, from_json};

const LEASE_SECONDS: i64 = 10;
const RENEW_EVERY: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_secs(1);
const REFRESH_CONNECTIONS_EVERY: Duration = Duration::from_secs(3600);
const CLAIM_BATCH: u64 = 64;
/// How long `runCancel` waits for a worker, so that it can give the final state.
const CANCEL_PATIENCE: Duration = Duration::from_secs(5);
/// One run at a time works on a conversation.
const IS_NEXT: &str = "NOT EXISTS (SELECT 1 FROM run e WHERE e.conversation_id = run.conversation_id AND e.position < run.position AND e.open)";

pub(crate) struct Queue {
    held: Mutex<Held>,
    assignments: mpsc::UnboundedSender<Assignment>,
    inbox: tokio::sync::Mutex<mpsc::UnboundedReceiver<Assignment>>,
    /// Some run may be waiting for another to end, so each end is worth a look.
    backlog: AtomicBool,
    draining: AtomicBool,
    wake: Notify,
    idle: Notify,
}

#[derive(Default)]
struct Held {
    /// By run and fence, what tells its worker to stop.
    runs: HashMap<(String, i32), CancellationToken>,
    by_payer: HashMap<String, usize>,
}

/// A place among the runs that this server works on. While it exists, the lease is renewed.
pub(super) struct Slot {
    pub service: Service,
    pub cancel: CancellationToken,
    key: (String, i32),
    payer_id: String,
}

/// A run that this server has leased, on its way to a worker.
pub struct Assignment {
    slot: Slot,
    run: run::Model,
    fresh: Option<(Arc<Conversation>, Arc<Live>)>,
}

impl Default for Queue {
    fn default() -> Self {
        let (assignments, inbox) = mpsc::unbounded_channel();
        let (held, backlog, draining, wake, idle) = Default::default();
        Self { held, assignments, inbox: inbox.into(), backlog, draining, wake, idle }
    }
}

impl Queue {
    /// Whether this many runs may be unfinished, which only then is worth counting.
    pub(super) fn may_hold(&self, runs: u64) -> bool {
        self.backlog.load(Ordering::SeqCst) || self.held.lock().runs.len() as u64 >= runs
    }

    pub(crate) fn note_backlog(&self) {
        self.backlog.store(true, Ordering::SeqCst);
        self.wake.notify_one();
    }

    pub(crate) fn stop(&self, run_id: &str) {
        self.held.lock().runs.iter().filter(|((id, _), _)| id == run_id).for_each(|(_, cancel)| cancel.cancel());
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let queue = &self.service.queue;
        let mut held = queue.held.lock();
        held.runs.remove(&self.key);
        held.by_payer.entry(self.payer_id.clone()).and_modify(|count| *count -= 1);
        if held.runs.is_empty() {
            queue.idle.notify_waiters();
        }
        if queue.backlog.load(Ordering::SeqCst) {
            queue.wake.notify_one();
        }
    }
}

impl Assignment {
    pub fn run_id(&self) -> &str {
        &self.run.id
    }

    pub async fn open(self) -> Result<Lease> {
        let Self { slot, run, fresh } = self;
        let service = &slot.service;
        let (conversation, live) = match fresh {
            Some(fresh) => fresh,
            None => {
                let row =
                    Box::pin(conversation::Entity::find_by_id(&run.conversation_id).one(&service.store.db)).await?;
                let conversation = Arc::new(Conversation::read(row.ok_or(Error::LeaseLost)?)?);
                (conversation, service.hub.open(run.clone(), Box::pin(service.stored_entries(&run, 0)).await?))
            }
        };
        Lease::new(slot, run, conversation, live)
    }
}

pub(crate) fn open_runs() -> sea_orm::Select<run::Entity> {
    // Spelled as the partial index is, with no parameter, so that the index is used.
    run::Entity::find().filter(Expr::cust("open"))
}

impl Service {
    pub(super) fn note_backlog(&self) {
        self.queue.note_backlog();
        self.cluster.tell(|| Notice::Backlog);
    }

    /// How many runs this server works on.
    pub fn runs_in_hand(&self) -> usize {
        self.queue.held.lock().runs.len()
    }

    pub async fn next_assignment(&self) -> Option<Assignment> {
        self.queue.inbox.lock().await.recv().await
    }

    /// Resolves once this server works on no run. After a stop it takes no new one.
    pub async fn drained(&self) {
        loop {
            let idle = self.queue.idle.notified();
            if self.queue.held.lock().runs.is_empty() {
                return;
            }
            idle.await;
        }
    }

    /// A change that is already on its way is waited for, so that its outcome is known.
    pub async fn cancel(&self, caller: &Arc<Caller>, run_id: &str) -> Result<Run> {
        let sight = self.run(caller, run_id).await?.sight;
        sight.check_canceller()?;
        let signal = self.hub.signal(&sight.conversation.row.id);
        let mut changes = signal.sender.subscribe();
        let mut tx = self.store.begin().await?;
        let run = tx.lock(run::Entity::find_by_id(run_id), "run").await?;
        if !sight.is_own {
            tx.audit(&sight.permit, "run.cancel", run_id, serde_json::json!({})).await?;
        }
        self.request_cancel(&mut tx, run).await?;
        tx.commit().await?;
        let deadline = tokio::time::Instant::now() + CANCEL_PATIENCE;
        loop {
            let row = self.run_row(run_id).await?;
            if !row.open || tokio::time::timeout_at(deadline, changes.changed()).await.is_err() {
                return Ok(Run::new(row, sight));
            }
        }
    }

    /// Only a lease's holder writes to a run, so a run that has none is leased in order to be ended.
    pub(super) async fn request_cancel(&self, tx: &mut Tx, mut run: run::Model) -> Result<()> {
        if !run.open {
            return Ok(());
        }
        run.cancel_requested = true;
        let slot = (run.status != RunStatus::Running).then(|| self.take_slot(&mut run, true)).flatten();
        tx.save(run.clone()).await?;
        let service = self.clone();
        tx.after_commit(move || match slot {
            Some(slot) => service.assign(Assignment { slot, run, fresh: None }),
            None => {
                service.queue.stop(&run.id);
                service.cluster.tell(|| Notice::Cancel(run.id));
            }
        });
        Ok(())
    }

    /// Call it before erasing runs. What they have reserved is charged, since nobody will settle it.
    pub(crate) async fn abandon_runs(&self, tx: &mut Tx, which: impl IntoCondition) -> Result<()> {
        let runs = open_runs().filter(which).lock_exclusive().all(&**tx).await?;
        for run in &runs {
            if let Some(attempt) = run.attempt.as_deref().map(from_json::<Attempt>).transpose()? {
                tx.settle(run.into(), &attempt.charge(run.reserved, Default::default())).await?;
            }
        }
        for runs in runs.chunks(1000) {
            let askers = conversation::Entity::find()
                .select_only()
                .column(conversation::Column::AskerRunId)
                .filter(conversation::Column::AskerRunId.is_not_null());
            let askers = askers.filter(conversation::Column::Id.is_in(runs.iter().map(|run| &run.conversation_id)));
            for asker_run_id in askers.into_tuple::<String>().all(&**tx).await? {
                self.wake_run(tx, &asker_run_id).await?;
            }
        }
        let (service, ids): (_, Vec<String>) = (self.clone(), runs.into_iter().map(|run| run.id).collect());
        tx.after_commit(move || {
            service.hub.forget(&ids);
            service.library.wake(true);
            ids.iter().for_each(|id| service.queue.stop(id));
        });
        Ok(())
    }

    /// Marks the run as ours if there is room, or in any case if `urgent`. The caller stores it.
    pub(super) fn take_slot(&self, run: &mut run::Model, urgent: bool) -> Option<Slot> {
        let mut held = self.queue.held.lock();
        let has_room = held.runs.len() < self.limits.runs
            && held.by_payer.get(&run.payer_id).is_none_or(|count| *count < self.limits.runs_per_organization);
        if !urgent && (!has_room || self.queue.draining.load(Ordering::Relaxed)) {
            return None;
        }
        (run.status, run.fence, run.lease_until) =
            (RunStatus::Running, run.fence + 1, Time::now().plus_seconds(LEASE_SECONDS));
        let (key, cancel) = ((run.id.clone(), run.fence), CancellationToken::new());
        held.runs.insert(key.clone(), cancel.clone());
        *held.by_payer.entry(run.payer_id.clone()).or_default() += 1;
        Some(Slot { service: self.clone(), cancel, key, payer_id: run.payer_id.clone() })
    }

    pub(super) fn assign_new(&self, slot: Slot, run: run::Model, conversation: Arc<Conversation>, entry: Entry) {
        let live = self.hub.open(run.clone(), vec![(run.created_at, Arc::new(entry))]);
        self.assign(Assignment { slot, run, fresh: Some((conversation, live)) });
    }

    fn assign(&self, assignment: Assignment) {
        let _ = self.queue.assignments.send(assignment);
    }

    /// A database's only server need not wait for the leases of its last life to lapse.
    pub(crate) async fn release_own_leases(&self) -> Result<()> {
        if !self.store.is_exclusive() {
            return Ok(());
        }
        let tx = self.store.begin().await?;
        run::Entity::update_many()
            .col_expr(run::Column::LeaseUntil, Expr::value(Time(0)))
            .filter(Expr::cust("open"))
            .exec(&*tx)
            .await?;
        tx.commit().await
    }

    pub(crate) async fn dispatch(self, stop: CancellationToken) {
        let (mut renewed, mut polled, mut refreshed) = (Instant::now(), None::<Instant>, None::<Instant>);
        loop {
            self.queue.draining.store(stop.is_cancelled(), Ordering::Relaxed);
            let round = async {
                if renewed.elapsed() >= RENEW_EVERY {
                    renewed = Instant::now();
                    self.renew_leases().await?;
                }
                if polled.is_none_or(|at| at.elapsed() >= POLL_EVERY) {
                    polled = Some(Instant::now());
                    self.expire_approvals().await?;
                }
                while !stop.is_cancelled() && self.claim().await? {}
                Ok::<_, Error>(())
            };
            if let Err(error) = round.await {
                tracing::error!("the run queue failed, and will try again: {error}");
                tokio::time::sleep(POLL_EVERY).await;
            }
            if refreshed.is_none_or(|at| at.elapsed() >= REFRESH_CONNECTIONS_EVERY) {
                refreshed = Some(Instant::now());
                let service = self.clone();
                tokio::spawn(async move {
                    service
                        .refresh_idle_connections()
                        .await
                        .inspect_err(|error| tracing::error!("cannot refresh connections: {error}"))
                });
            }
            tokio::select! {
                _ = tokio::time::timeout(POLL_EVERY, self.queue.wake.notified()) => {}
                () = stop.cancelled(), if !stop.is_cancelled() => {}
            }
        }
    }

    /// Takes runs whose turn has come or whose lease has lapsed. Gives whether there may be more.
    async fn claim(&self) -> Result<bool> {
        let full: Vec<String> = {
            let held = self.queue.held.lock();
            if held.runs.len() >= self.limits.runs {
                return Ok(false);
            }
            held.by_payer
                .iter()
                .filter(|(_, count)| **count >= self.limits.runs_per_organization)
                .map(|(id, _)| id.clone())
                .collect()
        };
        let queued = || run::Column::Status.eq(RunStatus::Queued);
        let lapsed = Condition::all()
            .add(run::Column::Status.eq(RunStatus::Running))
            .add(run::Column::LeaseUntil.lt(Time::now()));
        // Cleared before the look, so that a run accepted meanwhile sets it again.
        self.queue.backlog.store(false, Ordering::SeqCst);
        if open_runs().filter(Condition::any().add(queued()).add(lapsed.clone())).one(&self.store.db).await?.is_none() {
            return Ok(false);
        }
        self.queue.backlog.store(true, Ordering::SeqCst);
        let ready = Condition::any().add(lapsed).add(Condition::all().add(queued()).add(Expr::cust(IS_NEXT)));
        let ready = open_runs().filter(ready).apply_if((!full.is_empty()).then_some(full), |select, full| {
            select.filter(run::Column::PayerId.is_not_in(full))
        });
        let mut tx = self.store.begin().await?;
        let ready = ready
            .order_by_asc(run::Column::CreatedAt)
            .limit(CLAIM_BATCH)
            .lock_with_behavior(LockType::NoKeyUpdate, LockBehavior::SkipLocked);
        let ready = ready.all(&*tx).await?;
        let has_more = ready.len() as u64 == CLAIM_BATCH;
        for mut run in ready {
            let Some(slot) = self.take_slot(&mut run, false) else { continue };
            tx.save(run.clone()).await?;
            let service = self.clone();
            tx.after_commit(move || service.assign(Assignment { slot, run, fresh: None }));
        }
        tx.commit().await.map(|()| has_more)
    }

    async fn renew_leases(&self) -> Result<()> {
        let held: Vec<_> =
            self.queue.held.lock().runs.iter().map(|(key, cancel)| (key.clone(), cancel.clone())).collect();
        for held in held.chunks(500) {
            // The fence counts, or a server that wakes from a pause would keep alive a lease that another holds.
            let fences = Expr::tuple([Expr::col(run::Column::Id), Expr::col(run::Column::Fence)]);
            let ours = run::Entity::find()
                .select_only()
                .column(run::Column::Id)
                .filter(run::Column::Id.is_in(held.iter().map(|((id, _), _)| id)));
            let tx = self.store.begin().await?;
            // A row that another job has locked is being written, and is renewed next time.
            let free =
                ours.clone().filter(sea_orm::ExprTrait::in_tuples(fences, held.iter().map(|(key, _)| key.clone())));
            let free = free.lock_with_behavior(LockType::NoKeyUpdate, LockBehavior::SkipLocked).into_query();
            let renew = run::Entity::update_many()
                .col_expr(run::Column::LeaseUntil, Expr::value(Time::now().plus_seconds(LEASE_SECONDS)));
            renew.filter(run::Column::Id.in_subquery(free)).exec(&*tx).await?;
            let states = ours
                .columns([run::Column::Fence, run::Column::CancelRequested])
                .into_tuple::<(String, i32, bool)>()
                .all(&*tx)
                .await?;
            tx.commit().await?;
            let states: HashMap<String, (i32, bool)> =
                states.into_iter().map(|(id, fence, cancels)| (id, (fence, cancels))).collect();
            let must_stop =
                |(id, own): &(String, i32)| states.get(id).is_some_and(|(fence, cancels)| *cancels || fence > own);
            held.iter().filter(|(key, _)| must_stop(key)).for_each(|(_, cancel)| cancel.cancel());
        }
        Ok(())
    }
}
