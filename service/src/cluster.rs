//! Word between the servers of one PostgreSQL database, by `LISTEN` and `NOTIFY`.
//!
//! A notice only hastens things. Each server also polls, so one that is lost costs seconds and nothing else.

use std::time::Duration;

use parking_lot::Mutex;
use sea_orm::sqlx::postgres::PgListener;
use sea_orm::{ConnectionTrait, DbBackend, Statement};
use serde::{Deserialize, Serialize};

use crate::runs::Piece;
use crate::{Result, Service, to_json};

const CHANNEL: &str = "ambit";
const SEND_EVERY: Duration = Duration::from_millis(25);
const POLL_EVERY: Duration = Duration::from_secs(1);
/// PostgreSQL's limit is 8,000 bytes.
const LARGEST_PAYLOAD: usize = 7900;

#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    Counters,
    /// Something that is followed under this id has a new commit.
    Changed(String),
    /// Someone follows this run on another server than its worker's, and needs its text from the start.
    Want(String),
    Text(Piece),
    Cancel(String),
    Backlog,
    Approvals,
}

pub(crate) struct Cluster {
    id: String,
    /// Absent where the server is alone.
    outbox: Option<Mutex<Vec<Notice>>>,
}

impl Cluster {
    pub fn new(is_shared: bool) -> Self {
        Self { id: crate::new_id("srv"), outbox: is_shared.then(Mutex::default) }
    }

    pub fn tell(&self, notice: impl FnOnce() -> Notice) {
        self.outbox.iter().zip([notice]).for_each(|(outbox, notice)| outbox.lock().push(notice()));
    }
}

impl Service {
    /// Wakes those who follow a conversation or an evaluation, on every server.
    pub(crate) fn announce(&self, id: &str) {
        self.hub.notify(id);
        self.cluster.tell(|| Notice::Changed(id.to_owned()));
    }

    pub(crate) async fn join_cluster(&self) -> anyhow::Result<()> {
        let Some(url) = &self.settings.place.database_url else { return Ok(()) };
        let mut listener = PgListener::connect(url).await?;
        listener.listen(CHANNEL).await?;
        tokio::spawn(self.clone().keep_listening(listener));
        tokio::spawn(self.clone().keep_telling());
        Ok(())
    }

    async fn keep_listening(self, mut listener: PgListener) {
        loop {
            // It connects again by itself.
            let Ok(message) = listener.recv().await else {
                tokio::time::sleep(POLL_EVERY).await;
                continue;
            };
            let mut lines = message.payload().lines();
            let is_own = lines.next() == Some(&self.cluster.id);
            for notice in lines.filter(|_| !is_own).filter_map(|line| serde_json::from_str(line).ok()) {
                match notice {
                    Notice::Counters => drop(self.store.catch_up().await),
                    Notice::Changed(id) => self.hub.notify(&id),
                    Notice::Want(run_id) => self.hub.start_relaying(&run_id),
                    Notice::Text(piece) => self.hub.receive(piece),
                    Notice::Cancel(run_id) => self.queue.stop(&run_id),
                    Notice::Backlog => self.queue.note_backlog(),
                    Notice::Approvals => self.hub.approvals.send_replace(()),
                }
            }
        }
    }

    async fn keep_telling(self) {
        let (mut counters, mut polled) =
            ([self.store.epoch.subscribe(), self.store.library.subscribe()], std::time::Instant::now());
        loop {
            tokio::time::sleep(SEND_EVERY).await;
            let mut notices =
                self.cluster.outbox.iter().flat_map(|outbox| std::mem::take(&mut *outbox.lock())).collect::<Vec<_>>();
            let moved = counters
                .iter_mut()
                .filter_map(|seen| seen.borrow_and_update().has_changed().then_some(Notice::Counters));
            notices.extend(moved.chain(self.hub.unrelayed().into_iter().map(Notice::Text)));
            if let Err(error) = self.send(notices).await {
                tracing::warn!("cannot notify the other servers: {error}");
            }
            if polled.elapsed() > POLL_EVERY {
                polled = std::time::Instant::now();
                let _ = self.store.catch_up().await;
            }
        }
    }

    async fn send(&self, notices: Vec<Notice>) -> Result<()> {
        let mut payloads: Vec<String> = Vec::new();
        for notice in notices {
            let line = format!("\n{}", to_json(&notice)?);
            match payloads.last_mut().filter(|last| last.len() + line.len() <= LARGEST_PAYLOAD) {
                Some(last) => *last += &line,
                None => payloads.push(self.cluster.id.clone() + &line),
            }
        }
        for payload in payloads {
            let notify = Statement::from_sql_and_values(
                DbBackend::Postgres,
                "SELECT pg_notify($1, $2)",
                [CHANNEL.into(), payload.into()],
            );
            self.store.db.execute_raw(notify).await?;
        }
        Ok(())
    }
}
