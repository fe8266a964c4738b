//! Group commit on SQLite.
//!
//! Jobs take turns inside one open transaction, each behind a savepoint. The first one also queues a task
//! that commits. The lock is fair, so a group is every job that arrived while the last one was syncing.

use std::sync::Arc;

use anyhow::anyhow;
use sea_orm::{
    ConnectOptions, ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr, SqliteTransactionMode,
    TransactionOptions, TransactionTrait,
};
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use crate::Result;

pub(super) type Hook = Box<dyn FnOnce() + Send + Sync>;

type Acknowledgement = oneshot::Sender<std::result::Result<(), String>>;

pub(super) struct Writer {
    options: Box<ConnectOptions>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    connection: Option<DatabaseConnection>,
    open: Option<Arc<DatabaseTransaction>>,
    finished: Vec<(Vec<Hook>, Acknowledgement)>,
    /// The last job to take a turn has not finished it.
    unfinished: bool,
    has_savepoint: bool,
}

pub(super) struct Turn {
    // Dropped before the lock is, so that whoever takes the lock has the only handle.
    transaction: Arc<DatabaseTransaction>,
    state: OwnedMutexGuard<State>,
}

impl Writer {
    pub fn new(options: ConnectOptions, connection: DatabaseConnection) -> Self {
        Self {
            options: Box::new(options),
            state: Arc::new(Mutex::new(State { connection: Some(connection), ..State::default() })),
        }
    }

    pub async fn turn(&self) -> Result<Turn> {
        let mut state = self.state.clone().lock_owned().await;
        state.undo_unfinished().await;
        let transaction = match state.open.clone() {
            Some(transaction) => {
                // A savepoint holds copies of pages until it is released. One that a cancelled job leaves is harmless,
                // since a rollback finds the latest of this name.
                let has_one = std::mem::take(&mut state.has_savepoint);
                transaction
                    .execute_unprepared(if has_one { "RELEASE job; SAVEPOINT job" } else { "SAVEPOINT job" })
                    .await?;
                state.has_savepoint = true;
                transaction
            }
            None => {
                let connection = match state.connection.take() {
                    Some(connection) => connection,
                    None => Box::pin(super::connect((*self.options).clone())).await?,
                };
                let options = TransactionOptions {
                    sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
                    ..Default::default()
                };
                let transaction = Arc::new(connection.begin_with_options(options).await?);
                (state.connection, state.open) = (Some(connection), Some(transaction.clone()));
                state.has_savepoint = false;
                let shared = self.state.clone();
                tokio::spawn(async move { shared.lock().await.commit().await });
                transaction
            }
        };
        state.unfinished = true;
        Ok(Turn { transaction, state })
    }
}

impl Turn {
    pub fn transaction(&self) -> &DatabaseTransaction {
        &self.transaction
    }

    pub async fn finish(mut self, hooks: Vec<Hook>) -> Result<()> {
        let (done, committed) = oneshot::channel();
        self.state.unfinished = false;
        self.state.finished.push((hooks, done));
        drop(self);
        Ok(committed.await.map_err(anyhow::Error::from)?.map_err(|error| anyhow!("the commit failed: {error}"))?)
    }
}

impl State {
    async fn undo_unfinished(&mut self) {
        let Some(transaction) = self.open.as_ref().filter(|_| self.unfinished) else { return };
        let undone = if self.finished.is_empty() {
            // Out of the state while it rolls back, so that a job cancelled here leaves a fresh start.
            let connection = self.connection.take();
            let undone = match self.open.take().and_then(Arc::into_inner) {
                Some(transaction) => transaction.rollback().await,
                None => Ok(()),
            };
            self.connection = connection;
            undone
        } else {
            transaction.execute_unprepared("ROLLBACK TO job").await.map(drop)
        };
        self.unfinished = false;
        if let Err(error) = undone {
            self.fail(&error);
        }
    }

    async fn commit(&mut self) {
        self.undo_unfinished().await;
        let Some(transaction) = self.open.take().and_then(Arc::into_inner) else { return };
        if let Err(error) = transaction.commit().await {
            return self.fail(&error);
        }
        for (hooks, done) in self.finished.drain(..) {
            hooks.into_iter().for_each(|hook| hook());
            let _ = done.send(Ok(()));
        }
    }

    /// After a full disk SQLite may have ended the transaction by itself, so the connection is not used again.
    fn fail(&mut self, error: &DbErr) {
        (self.open, self.connection) = (None, None);
        self.finished.drain(..).for_each(|(_, done)| drop(done.send(Err(error.to_string()))));
    }
}
