//! The database: a pool for reading, and the one write path.

mod batch;
mod copy;
mod counters;
mod group;

use std::sync::Arc;
use std::time::Duration;

use ambit_entity::{organization, setting};
use ambit_migration::{Migrator, MigratorTrait};
use anyhow::Context;
pub(crate) use batch::Batch;
pub use copy::Progress;
pub(crate) use counters::Counter;
use group::{Hook, Turn, Writer};
use sea_orm::sea_query::LockType;
use sea_orm::sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous};
use sea_orm::{
    ActiveModelTrait, ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DatabaseTransaction, DbErr,
    EntityTrait, IntoActiveModel, QuerySelect, Select, TransactionTrait,
};
use tokio::sync::watch;

use crate::{Error, Result};

const MIGRATION_LOCK: i64 = 0x61_6d_62_69_74;
const SQLITE_READERS: u32 = 4;
const POSTGRES_CONNECTIONS: u32 = 16;

pub(crate) struct Store {
    pub db: DatabaseConnection,
    writes: Writes,
    /// Rises after each commit that may change who can do what.
    pub epoch: Arc<watch::Sender<u64>>,
    /// Rises after each commit that changes a file's status or its vectors.
    pub library: Arc<watch::Sender<u64>>,
}

enum Writes {
    /// SQLite has one writer, so jobs share its commits.
    Grouped(Writer),
    /// PostgreSQL groups commits itself. A pool apart lets a job read while it holds a transaction.
    Pooled(DatabaseConnection),
}

/// One job's writes. Dropping it undoes them, and no other job's.
///
/// On SQLite every other job waits while one is held: do no network I/O, and start no second job.
pub(crate) struct Tx {
    hold: Hold,
    hooks: Vec<Hook>,
    raises: Vec<(Counter, Arc<watch::Sender<u64>>)>,
}

enum Hold {
    Turn(Turn),
    Own(DatabaseTransaction),
}

impl Store {
    pub async fn open(database_url: Option<&str>, data_dir: &std::path::Path) -> anyhow::Result<Self> {
        let (writes, db) = match database_url {
            Some(url) => {
                let pool = |connections| {
                    let mut options = ConnectOptions::new(url);
                    // A server that is paused in a transaction must not keep its locks from the others.
                    options.max_connections(connections).map_sqlx_postgres_opts(|options| {
                        options.options([("idle_in_transaction_session_timeout", "8s")])
                    });
                    connect(options)
                };
                // Servers that start together take turns. The lock goes with its connection.
                let alone = pool(1).await.context("cannot reach the database of `database_url`")?;
                alone.execute_unprepared(&format!("SELECT pg_advisory_lock({MIGRATION_LOCK})")).await?;
                Migrator::up(&alone, None).await.context("cannot migrate the database")?;
                alone.close().await?;
                (Writes::Pooled(pool(POSTGRES_CONNECTIONS).await?), pool(POSTGRES_CONNECTIONS).await?)
            }
            None => {
                let path = data_dir.join("ambit.db");
                let sqlite = |connections| {
                    let path = path.clone();
                    let mut options = ConnectOptions::new("sqlite://ambit.db");
                    options.max_connections(connections).map_sqlx_sqlite_opts(move |options| {
                        let options =
                            options.filename(&path).create_if_missing(true).busy_timeout(Duration::from_secs(10));
                        // Erased text must not stay readable in freed pages.
                        let options = options.pragma("secure_delete", "on").pragma("temp_store", "memory");
                        options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full)
                    });
                    options
                };
                let writer = connect(sqlite(1)).await.with_context(|| format!("cannot open {}", path.display()))?;
                Migrator::up(&writer, None).await.context("cannot migrate the database")?;
                (Writes::Grouped(Writer::new(sqlite(1), writer)), connect(sqlite(SQLITE_READERS)).await?)
            }
        };
        Ok(Self { db, writes, epoch: Arc::default(), library: Arc::default() })
    }

    /// Whether this is the database's only server, which therefore sees every change as it is made.
    pub fn is_exclusive(&self) -> bool {
        matches!(self.writes, Writes::Grouped(_))
    }

    pub async fn begin(&self) -> Result<Tx> {
        let hold = match &self.writes {
            Writes::Grouped(writer) => Hold::Turn(writer.turn().await?),
            Writes::Pooled(pool) => Hold::Own(pool.begin().await?),
        };
        Ok(Tx { hold, hooks: Vec::new(), raises: Vec::new() })
    }

    /// A value that whoever asks first makes, and that all then share.
    pub async fn setting(&self, name: &str, make: impl FnOnce() -> Result<String>) -> Result<String> {
        let stored = || setting::Entity::find_by_id(name).one(&self.db);
        if let Some(row) = stored().await? {
            return Ok(row.value);
        }
        let tx = self.begin().await?;
        tx.insert_once([setting::Model { name: name.into(), number: 0, value: make()? }]).await?;
        tx.commit().await?;
        Ok(stored().await?.ok_or_else(|| Error::missing(name))?.value)
    }

    pub async fn is_empty(&self) -> Result<bool> {
        Ok(organization::Entity::find().one(&self.db).await?.is_none())
    }

    /// Starts a job after whose commit cached rights are void.
    pub async fn begin_change(&self) -> Result<Tx> {
        let mut tx = self.begin().await?;
        self.raise(&mut tx, Counter::Rights);
        Ok(tx)
    }
}

impl Tx {
    /// The hook runs once the commit is on disk, even if the job's caller has gone by then.
    pub fn after_commit(&mut self, hook: impl FnOnce() + Send + Sync + 'static) {
        self.hooks.push(Box::new(hook));
    }

    pub async fn insert<A: ActiveModelTrait + Send>(&self, row: impl IntoActiveModel<A>) -> Result<()>
    where
        <A::Entity as EntityTrait>::Model: IntoActiveModel<A>,
    {
        A::Entity::insert(row.into_active_model()).exec_without_returning(&**self).await?;
        Ok(())
    }

    /// Adds the row, unless one with its key is there.
    pub async fn insert_once<A: ActiveModelTrait + Send>(
        &self,
        rows: impl IntoIterator<Item = impl IntoActiveModel<A>>,
    ) -> Result<()>
    where
        <A::Entity as EntityTrait>::Model: IntoActiveModel<A>,
    {
        let insert =
            A::Entity::insert_many(rows.into_iter().map(IntoActiveModel::into_active_model).collect::<Vec<A>>());
        Ok(insert.on_conflict_do_nothing().exec_without_returning(&**self).await.map(drop)?)
    }

    /// Writes every column of a row that this job has locked.
    pub async fn save<A: ActiveModelTrait + Send>(&self, row: impl IntoActiveModel<A>) -> Result<()>
    where
        <A::Entity as EntityTrait>::Model: IntoActiveModel<A>,
    {
        A::Entity::update(row.into_active_model().reset_all()).exec(&**self).await?;
        Ok(())
    }

    /// Reads one row, and keeps other jobs from changing it. `noun` names it if it is missing.
    pub async fn lock<E: EntityTrait>(&self, select: Select<E>, noun: &str) -> Result<E::Model> {
        // The weaker lock lets rows that refer to this one be added meanwhile.
        select.lock(LockType::NoKeyUpdate).one(&**self).await?.ok_or_else(|| Error::missing(noun))
    }

    pub async fn commit(self) -> Result<()> {
        let Self { hold, mut hooks, raises } = self;
        for (counter, seen) in raises {
            // Last of all, since every other such job waits for this row.
            let shared = match &hold {
                Hold::Turn(_) => None,
                Hold::Own(transaction) => Some(Box::pin(counter.raise(transaction)).await?),
            };
            hooks.insert(0, Box::new(move || counters::see(&seen, shared)));
        }
        match hold {
            Hold::Turn(turn) => turn.finish(hooks).await,
            Hold::Own(transaction) => {
                let committing =
                    async { transaction.commit().await.map(|()| hooks.into_iter().for_each(|hook| hook())) };
                Ok(tokio::spawn(committing).await??)
            }
        }
    }
}

impl std::ops::Deref for Tx {
    type Target = DatabaseTransaction;

    fn deref(&self) -> &DatabaseTransaction {
        match &self.hold {
            Hold::Turn(turn) => turn.transaction(),
            Hold::Own(transaction) => transaction,
        }
    }
}

async fn connect(mut options: ConnectOptions) -> std::result::Result<DatabaseConnection, DbErr> {
    options.sqlx_logging(false).test_before_acquire(false);
    let mut connection = Database::connect(options).await?;
    if tracing::enabled!(target: "ambit_sql", tracing::Level::DEBUG) {
        connection.set_metric_callback(
            |info| tracing::debug!(target: "ambit_sql", "{:?} {}", info.elapsed, info.statement.sql),
        );
    }
    Ok(connection)
}

/// Matches `before`, then the text as it is, then anything.
pub(crate) fn like_pattern(before: &str, text: &str) -> sea_orm::sea_query::LikeExpr {
    // SQLite refuses a pattern of 50,000 bytes.
    let escaped = text[..text.floor_char_boundary(20_000)].replace('!', "!!").replace('%', "!%").replace('_', "!_");
    sea_orm::sea_query::LikeExpr::new(format!("{before}{escaped}%")).escape('!')
}
