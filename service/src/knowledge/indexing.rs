//! The background work that reads files into passages, and keeps this server's index in step with them.

use std::collections::{HashMap, HashSet};

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ambit_entity::{KnowledgeStatus, Time, content, passage};
use ambit_knowledge::{Format, Index, Passage, Unusable};
use anyhow::Context;
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, Select};
use tokio::sync::{Mutex, Notify};

use super::embedding::Embedder;
use super::reading::{Passages, passage_of};
use crate::store::Counter;
use crate::{Result, Service};

/// One commit of the index takes this many files, or those that are read in this time.
const BATCH_FILES: u64 = 500;
const BATCH_TIME: Duration = Duration::from_secs(2);
/// Passages in one write or read, so that a large file never holds up a chat.
const ROWS_AT_ONCE: usize = 200;
pub(super) const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Work that is done twice does no harm, so a claim is never renewed.
const CLAIM_SECONDS: i64 = 30;

/// This many files that take longer than a batch are read on the side.
const MOST_SLOW_FILES: usize = 4;

/// A content's id, with its status, the reason for that, and its number of passages. None if it has been erased.
type Read = Option<(String, (KnowledgeStatus, Option<String>, i32))>;
type SlowReads = HashMap<String, tokio::task::JoinHandle<Result<Read>>>;

#[derive(Default)]
pub(crate) struct Library {
    index: parking_lot::Mutex<Option<Index>>,
    writing: Mutex<()>,
    work: Notify,
    needs_sweep: AtomicBool,
    pub(super) embedder: Embedder,
}

impl Library {
    pub(super) fn index(&self) -> Result<Index> {
        Ok(self.index.lock().clone().context("the index is not open")?)
    }

    pub fn wake(&self, sweep: bool) {
        self.needs_sweep.fetch_or(sweep, Ordering::Relaxed);
        self.work.notify_one();
    }
}

/// Those that no other server is working on, oldest first.
pub(super) fn unclaimed(status: KnowledgeStatus) -> Select<content::Entity> {
    let select = content::Entity::find().filter(content::Column::Status.eq(status));
    select.filter(content::Column::ClaimedUntil.lt(Time::now())).order_by_asc(content::Column::Id)
}

impl Service {
    pub(crate) fn open_index(&self) -> anyhow::Result<()> {
        let folder = self.settings.place.data_dir.join("index");
        let index = Index::open(&folder)
            .with_context(|| format!("cannot open {}; delete it, and it is rebuilt", folder.display()))?;
        *self.library.index.lock() = Some(index);
        Ok(())
    }

    pub(crate) async fn keep_indexing(self) {
        let (mut changes, mut slow) = (self.store.library.subscribe(), SlowReads::new());
        loop {
            let patience = if slow.is_empty() { LOOK_EVERY } else { Duration::from_millis(200) };
            let is_quiet = tokio::time::timeout(patience, self.library.work.notified()).await.is_err();
            // Another server may have read or erased a file.
            let is_behind = is_quiet && !self.store.is_exclusive() && changes.borrow_and_update().has_changed();
            let sweep = self.library.needs_sweep.swap(false, Ordering::Relaxed) || is_behind;
            let round = async {
                if sweep {
                    self.sweep().await?;
                }
                while self.read_some(&mut slow).await? {}
                Result::Ok(())
            };
            if let Err(error) = round.await {
                tracing::error!("indexing failed, and will be tried again: {error}");
                self.library.needs_sweep.fetch_or(sweep, Ordering::Relaxed);
            }
        }
    }

    /// Gives whether this server has the content to itself now.
    pub(super) async fn claim_content(&self, row: &content::Model) -> Result<bool> {
        if self.store.is_exclusive() {
            return Ok(true);
        }
        let (tx, until) = (self.store.begin().await?, Time::now().plus_seconds(CLAIM_SECONDS));
        let claim = content::Entity::update_many().col_expr(content::Column::ClaimedUntil, Expr::value(until));
        let claim = claim.filter(content::Column::Id.eq(&row.id)).filter(content::Column::Status.eq(row.status));
        let claimed =
            claim.filter(content::Column::ClaimedUntil.eq(row.claimed_until)).exec(&*tx).await?.rows_affected == 1;
        tx.commit().await.map(|()| claimed)
    }

    /// Gives whether any file was waiting.
    async fn read_some(&self, slow: &mut SlowReads) -> Result<bool> {
        let waiting = unclaimed(KnowledgeStatus::Indexing).filter(content::Column::Id.is_not_in(slow.keys()));
        let waiting = waiting.limit(BATCH_FILES).all(&self.store.db).await?;
        let finished = Vec::from_iter(slow.extract_if(|_, reading| reading.is_finished()));
        if waiting.is_empty() && finished.is_empty() {
            return Ok(false);
        }
        let (mut results, began) = (Vec::new(), Instant::now());
        for (_, reading) in finished {
            results.extend(reading.await??);
        }
        for content in waiting.into_iter().take_while(|_| began.elapsed() < BATCH_TIME) {
            if !self.claim_content(&content).await? {
                continue;
            }
            let (id, mut reading) = (content.id.clone(), tokio::spawn(self.clone().read_content(content)));
            let patience = if slow.len() < MOST_SLOW_FILES { BATCH_TIME } else { Duration::MAX };
            match tokio::time::timeout(patience, &mut reading).await {
                Ok(read) => results.extend(read??),
                Err(_) => drop(slow.insert(id, reading)),
            }
        }
        self.update_index(
            results.iter().filter(|(_, result)| result.2 > 0).map(|(id, _)| id.clone()).collect(),
            Vec::new(),
        )
        .await?;
        let mut tx = self.store.begin().await?;
        for (id, (status, reason, passages)) in results {
            use sea_orm::Set;
            let read = content::ActiveModel {
                status: Set(status),
                reason: Set(reason),
                passages: Set(passages),
                claimed_until: Set(Time(0)),
                ..Default::default()
            };
            let still_wanted =
                content::Entity::update_many().set(read).filter(content::Column::Status.ne(KnowledgeStatus::Stored));
            still_wanted.filter(content::Column::Id.eq(id)).exec(&*tx).await?;
        }
        self.store.raise(&mut tx, Counter::Library);
        tx.commit().await?;
        self.library.embedder.work.notify_one();
        Ok(true)
    }

    async fn read_content(self, content: content::Model) -> Result<Read> {
        let read = async {
            self.read_text(content.format.parse().unwrap_or(Format::Text), &self.blobs.path(&content.blob).await?).await
        };
        let result =
            match read.await.inspect_err(|error| tracing::error!("cannot read the file {}: {error}", content.blob)) {
                Err(_) => (KnowledgeStatus::Error, Some("The server could not read its copy of the file.".into()), 0),
                Ok(Err(Unusable::Unreadable(reason))) => (KnowledgeStatus::Error, Some(reason), 0),
                Ok(Err(Unusable::Empty(reason))) => (KnowledgeStatus::NotSearchable, Some(reason), 0),
                Ok(Ok(passages)) => match self.store_passages(&content.id, passages).await {
                    Err(error) if error.is_not_found() => return Ok(None),
                    count => (KnowledgeStatus::Searchable, None, count?),
                },
            };
        Ok(Some((content.id, result)))
    }

    /// The same bytes give the same passages, so those of an earlier try stand. Gives how many there are.
    async fn store_passages(&self, content_id: &str, passages: Passages) -> Result<i32> {
        let (mut numbered, mut count) = ((0..).zip(passages), 0);
        loop {
            let rows =
                numbered.by_ref().take(ROWS_AT_ONCE).map(|(ordinal, Passage { page, heading, text })| passage::Model {
                    content_id: content_id.to_owned(),
                    ordinal,
                    page: page.map(|page| page as i32),
                    heading,
                    text,
                });
            let rows: Vec<_> = rows.collect();
            if rows.is_empty() {
                return Ok(count);
            }
            count += rows.len() as i32;
            let tx = self.store.begin().await?;
            tx.insert_once(rows).await?;
            tx.commit().await?;
        }
    }

    /// Takes out of the index and the files what the database no longer has, and puts in what the index lacks.
    async fn sweep(&self) -> Result<()> {
        self.sweep_blobs().await?;
        self.caches.shelves.clear();
        let indexed = self.library.index()?.sources()?;
        let wanted = content::Entity::find()
            .select_only()
            .column(content::Column::Id)
            .filter(content::Column::Status.eq(KnowledgeStatus::Searchable));
        let wanted: HashSet<String> = wanted.into_tuple::<String>().all(&self.store.db).await?.into_iter().collect();
        self.update_index(
            wanted.difference(&indexed).cloned().collect(),
            indexed.difference(&wanted).cloned().collect(),
        )
        .await
    }

    /// One commit, from the stored passages. Only a few of them are in memory at a time.
    pub(super) async fn update_index(&self, added: Vec<String>, removed: Vec<String>) -> Result<()> {
        if added.is_empty() && removed.is_empty() {
            return Ok(());
        }
        let service = self.clone();
        let update = move || {
            let (_alone, runtime) = (service.library.writing.blocking_lock(), tokio::runtime::Handle::current());
            if !service.settings.place.data_dir.join("index/meta.json").exists() {
                service.open_index()?;
                service.library.wake(true);
            }
            let mut writer = service.library.index()?.writer()?;
            added.iter().chain(&removed).for_each(|id| writer.remove(id));
            for id in &added {
                let mut next = Some(0);
                while let Some(from) = next {
                    let rows = runtime.block_on(service.stored_passages(id, from, ROWS_AT_ONCE))?;
                    next = rows.get(ROWS_AT_ONCE - 1).map(|last| last.ordinal + 1);
                    rows.into_iter()
                        .try_for_each(|row| writer.add(id, row.ordinal.unsigned_abs(), &passage_of(row)))?;
                }
            }
            Ok(writer.commit()?)
        };
        tokio::task::spawn_blocking(update).await?
    }
}
