//! Searching one revision's files.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use ambit_entity::{KnowledgeStatus, embedding};
use ambit_knowledge::{Passage, Scope, Source, Vector};
use quick_cache::sync::Cache;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};
use tokio::sync::OnceCell;

use super::{File, Held};
use crate::access::{Inspect, Permit};
use crate::privacy::mask_contacts;
use crate::runs::Standing;
use crate::versions::Version;
use crate::{FaultCode, Result, Service};

const MOST_HITS: i32 = 100;
/// A search of fewer passages takes less time than handing it to a thread would.
const INLINE_PASSAGES: usize = 10_000;
const CACHED_VECTOR_BYTES: u64 = 1 << 30;

pub struct Hit {
    pub file: File,
    pub passage: Passage,
    /// The passage's number in its file, from 1.
    pub part: u32,
    pub score: f32,
}

/// A revision's files.
pub(crate) struct Shelf {
    pub files: Arc<[File]>,
    /// With the position in `files` of each of its sources.
    scope: OnceCell<Arc<(Scope, Vec<usize>)>>,
}

#[derive(Clone)]
struct Bytes;

impl quick_cache::Weighter<String, Arc<[Vector]>> for Bytes {
    fn weight(&self, _: &String, vectors: &Arc<[Vector]>) -> u64 {
        vectors.iter().map(|vector| vector.parts.len() as u64).sum::<u64>() + 1
    }
}

/// By content. A process has one embedder, and a content's vectors are only ever added to.
static VECTORS: LazyLock<Cache<String, Arc<[Vector]>, Bytes>> =
    LazyLock::new(|| Cache::with_weighter(100, CACHED_VECTOR_BYTES, Bytes));

impl Service {
    pub async fn search(
        &self,
        permit: &Permit<Inspect>,
        version: &Version,
        query: &str,
        first: i32,
    ) -> Result<Vec<Hit>> {
        FaultCode::Invalid.unless(
            (0..=MOST_HITS).contains(&first),
            "first",
            format!("A search gives 0 to {MOST_HITS} passages."),
        )?;
        let (agent, shelf) = (permit.agent(), self.shelf(&version.row.id, version.row.revision).await?);
        let mut hits = self
            .search_shelf(&shelf, (&agent.organization_id, &agent.id, &version.row.id), query, first as usize)
            .await?;
        if self.masks_contacts(&permit.seen()).await? {
            for Hit { passage, .. } in &mut hits {
                passage.heading.iter_mut().chain([&mut passage.text]).for_each(|text| *text = mask_contacts(text));
            }
        }
        Ok(hits)
    }

    pub(crate) async fn files_of(&self, version: &Version) -> Result<Arc<[File]>> {
        Ok(self.shelf(&version.row.id, version.row.revision).await?.files.clone())
    }

    async fn shelf(&self, version_id: &str, revision: i32) -> Result<Arc<Shelf>> {
        let load = || async {
            let files = self.resolve_files(&Held::at(&self.store.db, version_id, revision).await?).await?;
            Ok(Arc::new(Shelf { files: files.into(), scope: OnceCell::new() }))
        };
        self.caches.shelves.get(&self.store, &(version_id.to_owned(), revision), load).await
    }

    /// `asker` is the organization, agent and version that pay for embedding the query.
    async fn search_shelf(
        &self,
        shelf: &Shelf,
        asker: (&str, &str, &str),
        query: &str,
        limit: usize,
    ) -> Result<Vec<Hit>> {
        let scope = shelf.scope.get_or_try_init(|| Box::pin(self.scope_of(&shelf.files))).await?.clone();
        let wants_meaning = scope.0.has_vectors() && !query.trim().is_empty();
        let meaning = if wants_meaning { Box::pin(self.embed_query(asker, query)).await } else { None };
        let (query, searched) = (query.to_owned(), scope.clone());
        let search = move || searched.0.search(&query, meaning.as_ref(), limit);
        let hits = if scope.0.passages() < INLINE_PASSAGES {
            search()?
        } else {
            tokio::task::spawn_blocking(search).await??
        };
        let hit = |hit: ambit_knowledge::Hit| Hit {
            file: shelf.files[scope.1[hit.source]].clone(),
            passage: hit.passage,
            part: hit.ordinal + 1,
            score: hit.score,
        };
        Ok(hits.into_iter().map(hit).collect())
    }

    /// What this server's index lacks is indexed first, so a search never misses a file that is searchable.
    async fn scope_of(&self, files: &[File]) -> Result<Arc<(Scope, Vec<usize>)>> {
        let mut seen = HashSet::new();
        let is_source =
            |at: &usize| files[*at].status == KnowledgeStatus::Searchable && seen.insert(&files[*at].content_id);
        let positions: Vec<usize> = (0..files.len()).filter(is_source).collect();
        let vectors = self.vectors_of(positions.iter().map(|at| &files[*at]).collect()).await?;
        let build = async || {
            let source = |file: &File| Source {
                id: file.content_id.clone(),
                name: file.name.clone(),
                vectors: vectors.get(&file.content_id).cloned().unwrap_or_default(),
            };
            let (index, sources) = (self.library.index()?, positions.iter().map(|at| source(&files[*at])).collect());
            Result::Ok(tokio::task::spawn_blocking(move || index.scope(sources)).await??)
        };
        let mut scope = build().await?;
        if !scope.missing().is_empty() {
            self.update_index(scope.missing().to_vec(), Vec::new()).await?;
            scope = build().await?;
        }
        Ok(Arc::new((scope, positions)))
    }

    async fn vectors_of(&self, mut files: Vec<&File>) -> Result<HashMap<String, Arc<[Vector]>>> {
        let mut found = HashMap::new();
        files.retain(|file| {
            let cached = VECTORS.get(&file.content_id).filter(|cached| cached.len() >= file.embedded as usize);
            file.embedded > 0 && cached.map(|cached| found.insert(file.content_id.clone(), cached)).is_none()
        });
        for files in files.chunks(200) {
            let rows = embedding::Entity::find()
                .filter(embedding::Column::ContentId.is_in(files.iter().map(|file| &file.content_id)));
            let rows = rows
                .order_by_asc(embedding::Column::ContentId)
                .order_by_asc(embedding::Column::First)
                .all(&self.store.db)
                .await?;
            for rows in rows.chunk_by(|a, b| a.content_id == b.content_id) {
                let each = rows
                    .iter()
                    .filter(|row| row.count > 0)
                    .flat_map(|row| row.vectors.chunks(row.vectors.len() / row.count as usize));
                let vectors: Arc<[Vector]> =
                    each.map(|bytes| Vector::new(bytes.iter().map(|byte| byte.cast_signed()).collect())).collect();
                VECTORS.insert(rows[0].content_id.clone(), vectors.clone());
                found.insert(rows[0].content_id.clone(), vectors);
            }
        }
        Ok(found)
    }
}

impl Standing {
    pub async fn search_knowledge(&self, query: &str, limit: usize) -> Result<Vec<Hit>> {
        let asker = (self.organization.id.as_str(), self.run.agent_id.as_str(), self.run.version_id.as_str());
        self.service.search_shelf(&*self.shelf().await?, asker, query, limit).await
    }

    /// Whether any file may hold more than a search hit shows of it.
    pub async fn has_more_to_read(&self) -> Result<bool> {
        use crate::document::Tool::{EditableDrafts, FileGeneration};
        let is_one_hit = |file: &File| file.status == KnowledgeStatus::Searchable && file.passages == 1;
        let may_have_own = self.document.allow_attachments || self.has(FileGeneration) || self.has(EditableDrafts);
        Ok(may_have_own || !self.shelf().await?.files.iter().all(is_one_hit))
    }

    /// The files that both the run's revision and the deployed one have.
    pub(crate) async fn shelf(&self) -> Result<Arc<Shelf>> {
        let own = self.service.shelf(&self.run.version_id, self.run.revision).await?;
        let differs = |deployed: &&Arc<Version>| {
            (&deployed.row.id, deployed.row.revision) != (&self.run.version_id, self.run.revision)
        };
        let Some(deployed) = self.deployed.as_ref().filter(differs) else { return Ok(own) };
        let deployed = self.service.files_of(deployed).await?;
        let deployed: HashMap<&String, &File> = deployed.iter().map(|file| (&file.id, file)).collect();
        let shared = own.files.iter().filter_map(|file| {
            deployed.get(&file.id).map(|other| if file.searchable { (*other).clone() } else { file.clone() })
        });
        Ok(Arc::new(Shelf { files: shared.collect(), scope: OnceCell::new() }))
    }
}
