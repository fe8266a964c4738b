//! Which files each revision has. They are kept apart from its document, so that adding one costs the same
//! whether the version has ten or ten thousand.

use std::collections::HashMap;

use ambit_entity::{KnowledgeStatus, content, file, holding, version};
use holding::Column;
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, Select};

use super::File;
use crate::store::Tx;
use crate::{Error, FaultCode, Result, Service, digest};

const STILL_HELD: i32 = i32::MAX;

#[derive(Clone)]
pub(crate) struct Held {
    pub file_id: String,
    pub name: String,
    pub searchable: bool,
}

impl From<holding::Model> for Held {
    fn from(holding::Model { file_id, name, searchable, .. }: holding::Model) -> Self {
        Self { file_id, name, searchable }
    }
}

impl Held {
    fn hash(&self) -> i64 {
        i64::from_str_radix(&digest(&[&self.file_id, &self.searchable.to_string()])[..15], 16).unwrap_or(0)
    }

    pub async fn at(db: &impl ConnectionTrait, version_id: &str, revision: i32) -> Result<Vec<Self>> {
        let rows =
            holding::Entity::find().filter(Column::VersionId.eq(version_id)).filter(Column::RemovedIn.gt(revision));
        let rows = rows.filter(Column::AddedIn.lte(revision)).order_by_asc(Column::FileId);
        Ok(rows.all(db).await?.into_iter().map(Self::from).collect())
    }
}

/// What the latest revisions hold.
pub(super) fn lasting() -> Select<holding::Entity> {
    holding::Entity::find().filter(Column::RemovedIn.eq(STILL_HELD))
}

impl Tx {
    pub(super) async fn held(&self, version_id: &str, file_id: &str) -> Result<Held> {
        Ok(self
            .lock(lasting().filter(Column::VersionId.eq(version_id)).filter(Column::FileId.eq(file_id)), "file")
            .await?
            .into())
    }

    /// From `revision` on. The caller saves the version.
    pub(crate) async fn hold(&self, version: &mut version::Model, revision: i32, files: &[Held]) -> Result<()> {
        version.files_hash = files.iter().fold(version.files_hash, |hash, held| hash ^ held.hash());
        for files in files.chunks(1000) {
            let rows = files.iter().cloned().map(|Held { file_id, name, searchable }| {
                let (version_id, agent_id) = (version.id.clone(), version.agent_id.clone());
                holding::Model {
                    version_id,
                    file_id,
                    added_in: revision,
                    removed_in: STILL_HELD,
                    agent_id,
                    name,
                    searchable,
                }
            });
            self.insert_once(rows.collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// From the next revision on, the version lacks the file of this name, or with no name all. Gives their ids.
    pub(crate) async fn let_go(&self, version: &mut version::Model, name: Option<&str>) -> Result<Vec<String>> {
        let end = holding::Entity::update_many().col_expr(Column::RemovedIn, Expr::value(version.revision + 1));
        let end = name
            .into_iter()
            .fold(end.filter(Column::VersionId.eq(&version.id)), |end, name| end.filter(Column::Name.eq(name)));
        let gone = end.filter(Column::RemovedIn.eq(STILL_HELD)).exec_with_returning(&**self).await?;
        let gone = gone.into_iter().map(Held::from).inspect(|held| version.files_hash ^= held.hash());
        Ok(gone.map(|held| held.file_id).collect())
    }

    pub(super) async fn replace_holding(
        &self,
        version: &mut version::Model,
        name: &str,
        new: Option<&Held>,
        most: u64,
    ) -> Result<Vec<String>> {
        let gone = self.let_go(version, Some(name)).await?;
        if let Some(new) = new {
            let has_room = lasting().filter(Column::VersionId.eq(&version.id)).count(&**self).await? < most;
            FaultCode::LimitReached.unless(has_room, "file", format!("A version has at most {most} files."))?;
            self.hold(version, version.revision + 1, std::slice::from_ref(new)).await?;
        }
        Ok(gone)
    }
}

impl Service {
    pub(super) async fn file(&self, held: Held) -> Result<File> {
        self.resolve_files(&[held]).await?.pop().ok_or_else(|| Error::missing("file"))
    }

    /// Leaves out files that have been erased.
    pub(super) async fn resolve_files(&self, held: &[Held]) -> Result<Vec<File>> {
        let (db, mut files) = (&self.store.db, Vec::new());
        for held in held.chunks(1000) {
            let rows = file::Entity::find()
                .filter(file::Column::Id.is_in(held.iter().map(|held| &held.file_id)))
                .all(db)
                .await?;
            let contents = content::Entity::find()
                .filter(content::Column::Id.is_in(rows.iter().map(|row| &row.content_id)))
                .all(db)
                .await?;
            let rows: HashMap<&String, &file::Model> = rows.iter().map(|row| (&row.id, row)).collect();
            let contents: HashMap<&String, &content::Model> =
                contents.iter().map(|content| (&content.id, content)).collect();
            files.extend(held.iter().cloned().filter_map(|Held { file_id: id, name, searchable }| {
                let row = rows.get(&id)?;
                let content::Model {
                    id: content_id, blob, size, status, reason, passages, embedded, embedded_by, ..
                } = (*contents.get(&row.content_id)?).clone();
                let embedded = if Some(embedded_by) == self.embedder_id() { embedded } else { 0 };
                let (status, reason, passages, embedded) = if searchable {
                    (status, reason, passages, embedded)
                } else {
                    (KnowledgeStatus::Stored, None, 0, 0)
                };
                Some(File {
                    created_at: row.created_at,
                    id,
                    name,
                    searchable,
                    status,
                    reason,
                    size,
                    passages,
                    embedded,
                    content_id,
                    blob,
                })
            }));
        }
        Ok(files)
    }
}
