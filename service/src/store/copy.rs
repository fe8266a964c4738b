//! Copying a whole database, of either kind, into an empty one of either kind.

use ambit_entity::*;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{
    AccessMode, ActiveModelTrait, ConnectionTrait, DatabaseTransaction, EntityTrait, IntoActiveModel, IsolationLevel,
    Iterable, ModelTrait, PrimaryKeyToColumn, QueryFilter, QueryOrder, QuerySelect, TransactionTrait,
};

use super::{Store, Tx};
use crate::{FaultCode, Result};

/// Within both databases' limits on the values of one statement.
const ROWS_AT_ONCE: u64 = 500;

/// Is told of what is being copied, and how many more of them are done.
pub type Progress<'a> = &'a (dyn Fn(&str, u64) + Sync);

impl Store {
    /// The database as it is at its first read, whatever is written meanwhile.
    pub async fn snapshot(&self) -> Result<DatabaseTransaction> {
        if self.is_exclusive() {
            return Ok(self.db.begin().await?);
        }
        let snapshot =
            self.db.begin_with_config(Some(IsolationLevel::RepeatableRead), Some(AccessMode::ReadOnly)).await?;
        snapshot.execute_unprepared("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
        Ok(snapshot)
    }

    /// Moves SQLite's log into its main file, which is then whole by itself.
    pub async fn fold_log(&self) -> Result<()> {
        if self.is_exclusive() {
            self.db.execute_unprepared("PRAGMA wal_checkpoint(TRUNCATE)").await?;
        }
        Ok(())
    }

    /// Gives the job that holds all of the rows, for the caller to commit.
    pub async fn fill_from(&self, snapshot: &DatabaseTransaction, progress: Progress<'_>) -> Result<Tx> {
        let tx = self.begin().await?;
        if !self.is_exclusive() {
            tx.execute_unprepared("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
        }
        let is_empty = organization::Entity::find().one(&*tx).await?.is_none();
        FaultCode::Conflict.unless(is_empty, "", "The destination already holds an organization. It must be empty.")?;
        setting::Entity::delete_many().exec(&*tx).await?;
        macro_rules! copy {
            ($($table:ident),*) => { $(Box::pin(copy_table::<$table::ActiveModel>(snapshot, &tx, progress)).await?;)* };
        }
        // Each table comes after those that it refers to.
        copy!(
            organization,
            user,
            issuer,
            folder,
            agent,
            credential,
            model_key,
            audit_entry,
            version,
            revision,
            share,
            note,
            content,
            file,
            passage,
            holding,
            embedding,
            conversation,
            run,
            event,
            approval,
            ledger,
            account,
            sign_in,
            integration,
            journal,
            conversation_file,
            secret,
            service_link,
            alarm,
            trigger,
            webhook,
            job,
            setting,
            scenario,
            evaluation,
            trial,
            trial_words,
            ceiling,
            access,
            touch,
            gate_query,
            stance,
            streak,
            lead
        );
        Ok(tx)
    }
}

async fn copy_table<A: ActiveModelTrait + Send>(
    from: &DatabaseTransaction,
    to: &Tx,
    progress: Progress<'_>,
) -> Result<()>
where
    <A::Entity as EntityTrait>::Model: IntoActiveModel<A>,
{
    let key = || <A::Entity as EntityTrait>::PrimaryKey::iter().map(PrimaryKeyToColumn::into_column);
    let in_order = key().fold(A::Entity::find(), QueryOrder::order_by_asc).limit(ROWS_AT_ONCE);
    let mut select = in_order.clone();
    loop {
        let rows = select.all(from).await?;
        let Some(last) = rows.last() else { return Ok(()) };
        let last = Expr::tuple(key().map(|column| Expr::val(last.get(column))));
        select = in_order.clone().filter(Expr::tuple(key().map(Expr::col)).gt(last));
        progress(sea_orm::EntityName::table_name(&A::Entity::default()), rows.len() as u64);
        A::Entity::insert_many(rows.into_iter().map(IntoActiveModel::into_active_model).collect::<Vec<A>>())
            .exec_without_returning(&**to)
            .await?;
    }
}
