//! Writes that go to the database together.
//!
//! SQLite runs on a thread of its own, and waking that thread costs more than a small statement does.

use sea_orm::{ConnectionTrait, DbBackend, QueryTrait, Statement, Values};

use super::Tx;
use crate::Result;

pub(crate) struct Batch {
    backend: DbBackend,
    /// Each with the number of rows that it should change.
    writes: Vec<(Statement, u64)>,
}

impl Batch {
    pub fn add(&mut self, write: impl QueryTrait, rows: usize) {
        let statement = write.build(self.backend);
        match self.writes.last_mut().filter(|_| self.backend == DbBackend::Sqlite) {
            Some((joined, all_rows)) => {
                joined.sql.extend([";", &statement.sql]);
                joined.values.get_or_insert(Values(Vec::new())).0.extend(statement.values.into_iter().flatten());
                *all_rows += rows as u64;
            }
            None => self.writes.push((statement, rows as u64)),
        }
    }
}

impl Tx {
    pub fn batch(&self) -> Batch {
        Batch { backend: self.get_database_backend(), writes: Vec::new() }
    }

    /// Fails if a write missed a row. Some may have been made by then, so the job must be dropped.
    pub async fn apply(&self, batch: Batch) -> Result<()> {
        for (statement, rows) in batch.writes {
            if self.execute_raw(statement).await?.rows_affected() != rows {
                return Err(anyhow::anyhow!("a write did not find its row").into());
            }
        }
        Ok(())
    }
}
