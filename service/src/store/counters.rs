//! The counters against which caches are checked. Servers that share a database share them too.

use std::sync::Arc;

use ambit_entity::setting;
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, DatabaseTransaction, EntityTrait, QueryFilter};
use tokio::sync::watch;

use super::{Store, Tx};
use crate::Result;

#[derive(Clone, Copy, PartialEq, PartialOrd, Ord, Eq, strum::AsRefStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Counter {
    Rights,
    Library,
}

const ALL: [Counter; 2] = [Counter::Rights, Counter::Library];

impl Counter {
    pub(super) async fn raise(self, transaction: &DatabaseTransaction) -> Result<u64> {
        let raise =
            setting::Entity::update_many().col_expr(setting::Column::Number, Expr::col(setting::Column::Number).add(1));
        let rows = raise.filter(setting::Column::Name.eq(self.as_ref())).exec_with_returning(transaction).await?;
        Ok(rows.first().map_or(0, |row| row.number.unsigned_abs()))
    }
}

/// With no shared value, this server counts alone.
pub(super) fn see(seen: &watch::Sender<u64>, shared: Option<u64>) {
    seen.send_if_modified(|seen| {
        let now = shared.unwrap_or(*seen + 1);
        // A database that was restored may count lower than this server has seen, which a restart mends.
        std::mem::replace(seen, std::cmp::max(now, *seen)) < now
    });
}

impl Store {
    pub fn counter(&self, counter: Counter) -> &Arc<watch::Sender<u64>> {
        match counter {
            Counter::Rights => &self.epoch,
            Counter::Library => &self.library,
        }
    }

    pub fn raise(&self, tx: &mut Tx, counter: Counter) {
        tx.raises.push((counter, self.counter(counter).clone()));
        // Every job takes these locks in one order.
        tx.raises.sort_by_key(|(counter, _)| *counter);
        tx.raises.dedup_by_key(|(counter, _)| *counter);
    }

    /// After this, no cache gives anything that another server changed before it.
    pub async fn catch_up(&self) -> Result<()> {
        if self.is_exclusive() {
            return Ok(());
        }
        let rows = setting::Entity::find().filter(setting::Column::Name.is_in(ALL.iter().map(AsRef::as_ref)));
        for row in Box::pin(rows.all(&self.db)).await? {
            let counters = ALL.into_iter().filter(|counter| counter.as_ref() == row.name);
            counters.for_each(|counter| see(self.counter(counter), Some(row.number.unsigned_abs())));
        }
        Ok(())
    }
}
