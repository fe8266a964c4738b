//! Versions and their revisions.

mod deploy;
mod diff;
mod edit;
mod problems;

use std::collections::HashMap;
use std::sync::Arc;

use ambit_entity::{Time, revision, version};
pub(crate) use deploy::make_live;
pub use diff::Change;
pub(crate) use diff::differences;
pub use edit::Guard;
pub(crate) use edit::Locked;
pub use problems::{Problem, ProblemCode};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait};

use crate::access::{Caller, Inspect, Need, Permit, See};
use crate::document::Document;
use crate::{Error, Page, Paged, Result, Service, from_json};

/// A version at its latest revision.
pub struct Version {
    pub row: version::Model,
    pub(crate) document: Arc<Document>,
}

pub struct Revision {
    pub number: i32,
    pub author_id: Option<String>,
    pub created_at: Time,
    pub document: Arc<Document>,
}

impl Version {
    /// Whether the two would behave differently.
    pub fn differs_from(&self, other: &Self) -> bool {
        self.document != other.document || self.row.files_hash != other.row.files_hash
    }
}

impl Service {
    pub async fn version<N: Need>(&self, caller: &Arc<Caller>, id: &str) -> Result<(Permit<N>, Arc<Version>)> {
        let version = self.load_version(id).await?;
        Ok((self.permit(caller, &version.row.agent_id).await.map_err(|error| error.naming("version"))?, version))
    }

    pub async fn versions(&self, permit: &Permit<Inspect>, page: &Page) -> Result<Paged<Arc<Version>>> {
        let select = version::Entity::find().filter(version::Column::AgentId.eq(&permit.agent().id));
        let Paged { nodes, has_next_page, end_cursor } =
            page.newest_first(&self.store.db, select, version::Column::Id).await?;
        Ok(Paged { nodes: self.with_documents(nodes).await?, has_next_page, end_cursor })
    }

    /// The latest and the deployed version of each agent, by id, in at most two statements.
    pub async fn current_versions(&self, permits: &[Permit<See>]) -> Result<HashMap<String, Arc<Version>>> {
        let ids = permits
            .iter()
            .flat_map(|permit| permit.agent().deployed_version_id.iter().chain([&permit.agent().latest_version_id]));
        let rows = version::Entity::find().filter(version::Column::Id.is_in(ids)).all(&self.store.db).await?;
        Ok(self.with_documents(rows).await?.into_iter().map(|version| (version.row.id.clone(), version)).collect())
    }

    pub async fn configuration(&self, permit: &Permit<Inspect>, version: &Version) -> Result<Arc<Document>> {
        self.shown(permit, version.document.clone()).await
    }

    pub async fn version_window(
        &self,
        permit: &Permit<Inspect>,
        version: &Version,
    ) -> Result<crate::agents::ChatWindow> {
        self.window_of(&permit.seen(), &version.row.id).await
    }

    pub async fn revisions(&self, permit: &Permit<Inspect>, version: &Version, page: &Page) -> Result<Paged<Revision>> {
        let select = revision::Entity::find().filter(revision::Column::VersionId.eq(&version.row.id));
        let select =
            select.apply_if(page.key::<i32>()?, |select, after| select.filter(revision::Column::Number.lt(after)));
        let rows = select.order_by_desc(revision::Column::Number).limit(page.limit()?).all(&self.store.db).await?;
        let masks = self.masks_contacts(&permit.seen()).await?;
        page.cut(rows, |row| row.number)?.try_map(|row| {
            let document = crate::privacy::masked_if(masks, Arc::new(from_json(&row.document)?))?;
            Ok(Revision { number: row.number, author_id: row.author_id, created_at: row.created_at, document })
        })
    }

    /// Each end is a version's id and, unless its latest is meant, a revision.
    pub async fn diff(&self, caller: &Arc<Caller>, ends: [(&str, Option<i32>); 2]) -> Result<Vec<Change>> {
        let mut documents = Vec::new();
        for (id, number) in ends {
            let (permit, version) = self.version::<Inspect>(caller, id).await?;
            let number = number.unwrap_or(version.row.revision);
            let mut document = serde_json::to_value(&*self.shown(&permit, self.document(id, number).await?).await?)?;
            let held = crate::knowledge::Held::at(&self.store.db, id, number).await?.into_iter();
            document["files"] = held
                .map(|held| (held.name, serde_json::json!({"id": held.file_id, "searchable": held.searchable})))
                .collect();
            documents.push(document);
        }
        differences(&documents[0], &documents[1])
    }

    pub(crate) async fn load_version(&self, id: &str) -> Result<Arc<Version>> {
        let load = || async {
            let row =
                version::Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("version"))?;
            Ok(Arc::new(Version { document: self.document(id, row.revision).await?, row }))
        };
        self.caches.versions.get(&self.store, &id.to_owned(), load).await
    }

    pub(crate) async fn document(&self, version_id: &str, number: i32) -> Result<Arc<Document>> {
        let key = (version_id.to_owned(), number);
        if let Some(document) = self.caches.documents.get(&key) {
            return Ok(document);
        }
        let row = Box::pin(revision::Entity::find_by_id(key).one(&self.store.db)).await?;
        self.keep_document(row.ok_or_else(|| Error::missing("revision"))?)
    }

    async fn shown(&self, permit: &Permit<Inspect>, document: Arc<Document>) -> Result<Arc<Document>> {
        crate::privacy::masked_if(self.masks_contacts(&permit.seen()).await?, document)
    }

    fn keep_document(&self, row: revision::Model) -> Result<Arc<Document>> {
        let document: Arc<Document> = Arc::new(from_json(&row.document)?);
        self.caches.documents.insert((row.version_id, row.number), document.clone());
        Ok(document)
    }

    async fn with_documents(&self, rows: Vec<version::Model>) -> Result<Vec<Arc<Version>>> {
        let key = |row: &version::Model| (row.id.clone(), row.revision);
        let mut known: HashMap<_, _> =
            rows.iter().filter_map(|row| Some((key(row), self.caches.documents.get(&key(row))?))).collect();
        let missing: Vec<_> = rows.iter().map(key).filter(|key| !known.contains_key(key)).collect();
        for missing in missing.chunks(1000) {
            let pairs = Expr::tuple([Expr::col(revision::Column::VersionId), Expr::col(revision::Column::Number)])
                .in_tuples(missing.to_vec());
            let of_versions = revision::Column::VersionId.is_in(missing.iter().map(|(id, _)| id));
            for row in revision::Entity::find().filter(of_versions).filter(pairs).all(&self.store.db).await? {
                known.insert((row.version_id.clone(), row.number), self.keep_document(row)?);
            }
        }
        Ok(rows
            .into_iter()
            .filter_map(|row| Some(Arc::new(Version { document: known.remove(&key(&row))?, row })))
            .collect())
    }
}
