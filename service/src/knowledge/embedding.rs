//! Vectors for passages and queries, from a local model or a provider's. Search works without them.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ambit_entity::{KnowledgeStatus, Time, content, embedding, file, holding};
use ambit_knowledge::{Encoder, Vector, quantize};
use ambit_models::Usage;
use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use sea_orm::{ColumnTrait, Condition, EntityTrait, QueryFilter, QuerySelect, QueryTrait, Set};
use serde::Deserialize;
use tokio::sync::{Notify, OnceCell};

use super::indexing::{LOOK_EVERY, unclaimed};
use super::reading::passage_of;
use crate::spend::Bill;
use crate::store::Counter;
use crate::{Error, Result, Service};

const HUB_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const PASSAGES_AT_ONCE: usize = 32;
const RETRY_AFTER: Duration = Duration::from_secs(300);
/// Each report makes the next search list its files again.
const REPORT_EVERY: Duration = Duration::from_secs(3);
/// A search waits no longer for its query's vector.
const QUERY_PATIENCE: Duration = Duration::from_secs(5);

/// The `[knowledge]` table.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KnowledgeSettings {
    /// `local`, `off`, or a name from `[models]`.
    pub embeddings: String,
    /// The local model's files, in place of the hub's.
    pub model_dir: Option<PathBuf>,
    pub hub: String,
}

impl Default for KnowledgeSettings {
    fn default() -> Self {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
        Self { embeddings: "local".into(), model_dir: None, hub }
    }
}

#[derive(Default)]
pub(crate) struct Embedder {
    pub work: Notify,
    local: OnceCell<Arc<Encoder>>,
    local_failure: Mutex<Option<(Instant, String)>>,
    /// By content, with its organization: a provider may refuse one file, and one payer may be out of money.
    failures: Mutex<std::collections::HashMap<String, (String, String)>>,
}

impl Service {
    /// Vectors of two models cannot be compared, so each is stored with this.
    pub(super) fn embedder_id(&self) -> Option<String> {
        let KnowledgeSettings { embeddings, model_dir, .. } = &self.settings.knowledge;
        match (embeddings.as_str(), model_dir) {
            ("off", _) => None,
            ("local", None) => Some(HUB_MODEL.into()),
            ("local", Some(folder)) => Some(folder.display().to_string()),
            (id, _) => self.models.get(id).map(|model| format!("{}:{}", model.provider, model.name)),
        }
    }

    /// Why an organization's passages are not being embedded.
    pub(crate) fn embedding_failure(&self, organization_id: &str) -> Option<String> {
        let Embedder { local_failure, failures, .. } = &self.library.embedder;
        local_failure.lock().as_ref().map(|(_, why)| why.clone()).or_else(|| {
            failures.lock().values().find(|(owner, _)| owner == organization_id).map(|(_, why)| why.clone())
        })
    }

    pub(crate) async fn try_embedding(&self) -> std::result::Result<String, String> {
        match (self.settings.knowledge.embeddings.as_str(), self.models.get(&self.settings.knowledge.embeddings)) {
            ("local", _) => {
                self.encoder().await.map(|_| "the local model loads".into()).map_err(|error| error.to_string())
            }
            (_, Some(model)) => self
                .models
                .embed(model, vec!["test".into()])
                .await
                .map(|_| "it answers".into())
                .map_err(|failure| failure.to_string()),
            _ => Ok("off".into()),
        }
    }

    /// Nothing, if it cannot be had soon. The search then goes by keyword.
    pub(super) async fn embed_query(
        &self,
        (organization_id, agent_id, version_id): (&str, &str, &str),
        query: &str,
    ) -> Option<Vector> {
        let (service, query) = (self.clone(), query[..query.floor_char_boundary(4000)].to_owned());
        let ids = [organization_id, agent_id, version_id].map(str::to_owned);
        // In a task of its own, so that a download goes on, and a charge is settled.
        let embedding =
            tokio::spawn(async move { service.embed(ids.each_ref().map(String::as_str), vec![query], true).await });
        tokio::time::timeout(QUERY_PATIENCE, embedding).await.ok()?.ok()?.ok()?.pop()
    }

    async fn embed(
        &self,
        [payer_id, agent_id, version_id]: [&str; 3],
        texts: Vec<String>,
        is_query: bool,
    ) -> Result<Vec<Vector>> {
        let Some(model) = self.models.get(&self.settings.knowledge.embeddings) else {
            let encoder = self.encoder().await?;
            let embed = move || {
                if is_query {
                    texts.iter().map(|text| encoder.embed(text)).collect()
                } else {
                    encoder.embed_in_background(&texts)
                }
            };
            return Ok(tokio::task::spawn_blocking(embed).await??);
        };
        let most = Usage { input: texts.iter().map(|text| text.len() as u64 + 16).sum(), ..Usage::default() };
        let bill = Bill { payer_id, agent_id, version_id, billed: &format!("{agent_id} {payer_id}") };
        let (vectors, _) = self.prepaid(bill, (model, most), self.models.embed(model, texts)).await?;
        Ok(vectors.iter().map(|parts| quantize(parts)).collect())
    }

    async fn encoder(&self) -> Result<Arc<Encoder>> {
        let Embedder { local, local_failure, .. } = &self.library.embedder;
        let load = || async {
            if let Some((_, why)) = local_failure.lock().as_ref().filter(|(at, _)| at.elapsed() < RETRY_AFTER) {
                return Err(anyhow!("{why}"));
            }
            let loaded = self.load_encoder().await.context("The embedding model could not be loaded");
            *local_failure.lock() = loaded.as_ref().err().map(|error| (Instant::now(), format!("{error:#}")));
            loaded.inspect_err(|error| tracing::warn!("{error:#}. Searches go by keyword."))
        };
        Ok(local.get_or_try_init(load).await?.clone())
    }

    async fn load_encoder(&self) -> anyhow::Result<Arc<Encoder>> {
        let KnowledgeSettings { model_dir, hub, .. } = &self.settings.knowledge;
        let folder = model_dir.clone().unwrap_or_else(|| self.settings.place.data_dir.join("models").join(HUB_MODEL));
        for name in Encoder::FILES.into_iter().filter(|name| model_dir.is_none() && !folder.join(name).exists()) {
            let url = format!("{}/{HUB_MODEL}/resolve/main/{name}", hub.trim_end_matches('/'));
            self.fetch(&url, &folder, name).await.with_context(|| format!("cannot fetch {url}"))?;
        }
        tokio::task::spawn_blocking(move || Encoder::open(&folder).map(Arc::new)).await?
    }

    async fn fetch(&self, url: &str, folder: &Path, name: &str) -> anyhow::Result<()> {
        let request = |url| Ok(self.outbound.for_operator()?.get(url).timeout(Duration::from_secs(1800)));
        let mut response = ambit_outbound::follow(url.parse()?, request).await?;
        anyhow::ensure!(response.status().is_success(), "it answered {}", response.status());
        std::fs::create_dir_all(folder)?;
        let mut copy = tempfile::NamedTempFile::new_in(folder)?;
        while let Some(piece) = response.chunk().await? {
            copy.write_all(&piece)?;
        }
        copy.as_file().sync_all()?;
        Ok(copy.persist(folder.join(name)).map(drop)?)
    }

    pub(crate) async fn keep_embedding(self) {
        let Some(id) = self.embedder_id() else { return };
        let (mut reported, mut retried, mut is_unreported) = (Instant::now(), Instant::now(), false);
        loop {
            if retried.elapsed() > LOOK_EVERY * 6 {
                retried = Instant::now();
                self.library.embedder.failures.lock().clear();
            }
            let has_worked = self
                .embed_some(&id)
                .await
                .inspect_err(|error| tracing::error!("embedding failed: {error}"))
                .unwrap_or(false);
            is_unreported |= has_worked;
            if is_unreported && (!has_worked || reported.elapsed() > REPORT_EVERY) {
                let report = async {
                    let mut tx = self.store.begin().await?;
                    self.store.raise(&mut tx, Counter::Library);
                    tx.commit().await
                };
                (reported, is_unreported) = (Instant::now(), report.await.is_err());
            }
            if !has_worked {
                let _ = tokio::time::timeout(LOOK_EVERY * 6, self.library.embedder.work.notified()).await;
            }
        }
    }

    /// Takes each of a few waiting files one step on, so that a large one holds up no other. Gives whether any waited.
    async fn embed_some(&self, id: &str) -> Result<bool> {
        use content::Column::{Embedded, EmbeddedBy, Id, Passages};
        let failures = &self.library.embedder.failures;
        let is_behind = Condition::any().add(EmbeddedBy.ne(id)).add(sea_orm::ExprTrait::lt(
            sea_orm::sea_query::Expr::col(Embedded),
            sea_orm::sea_query::Expr::col(Passages),
        ));
        let failing: Vec<String> = failures.lock().keys().cloned().collect();
        let waiting = unclaimed(KnowledgeStatus::Searchable).filter(is_behind).filter(Id.is_not_in(&failing));
        // With this many, it is the provider that fails.
        if failing.len() >= 256 {
            return Ok(false);
        }
        let waiting = waiting.limit(16).all(&self.store.db).await?;
        let steps = waiting.iter().map(|content| async move {
            if let Some(error) = self.embed_next(content, id).await.err().filter(|error| !error.is_not_found()) {
                if failures.lock().is_empty() {
                    tracing::warn!("a file could not be embedded, and will be tried again: {error}");
                }
                failures.lock().insert(content.id.clone(), (content.organization_id.clone(), error.to_string()));
            }
        });
        futures::future::join_all(steps).await;
        Ok(!waiting.is_empty())
    }

    async fn embed_next(&self, content: &content::Model, id: &str) -> Result<()> {
        if !self.claim_content(content).await? {
            return Ok(());
        }
        let first = if content.embedded_by == id { content.embedded } else { 0 };
        let texts = self
            .stored_passages(&content.id, first, PASSAGES_AT_ONCE)
            .await?
            .into_iter()
            .map(|row| passage_of(row).titled());
        // It is billed to the first agent that had it.
        let files =
            file::Entity::find().select_only().column(file::Column::Id).filter(file::Column::ContentId.eq(&content.id));
        let holder = holding::Entity::find()
            .filter(holding::Column::FileId.in_subquery(files.into_query()))
            .one(&self.store.db)
            .await?;
        let holder = holder.ok_or_else(|| Error::missing("file"))?;
        let vectors = self
            .embed([&content.organization_id, &holder.agent_id, &holder.version_id], texts.collect(), false)
            .await?;

        let (tx, count) = (self.store.begin().await?, vectors.len() as i32);
        let now = tx.lock(content::Entity::find_by_id(&content.id), "file").await?;
        if (now.embedded, &now.embedded_by) != (content.embedded, &content.embedded_by) {
            return Ok(());
        }
        if first == 0 {
            embedding::Entity::delete_many().filter(embedding::Column::ContentId.eq(&content.id)).exec(&*tx).await?;
        }
        let vectors = vectors.iter().flat_map(|vector| &vector.parts).map(|part| part.cast_unsigned()).collect();
        tx.insert_once([embedding::Model { content_id: content.id.clone(), first, count, vectors }]).await?;
        let embedded = if count == 0 { content.passages } else { first + count };
        let progress = content::ActiveModel {
            embedded: Set(embedded),
            embedded_by: Set(id.to_owned()),
            claimed_until: Set(Time(0)),
            ..Default::default()
        };
        content::Entity::update_many().set(progress).filter(content::Column::Id.eq(&content.id)).exec(&*tx).await?;
        tx.commit().await
    }
}
