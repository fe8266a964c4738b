//! Which agent has which bytes. An organization stores and indexes the same bytes once.

use ambit_entity::{KnowledgeStatus, Time, agent, content, file, holding};
use ambit_knowledge::Format;
use sea_orm::sea_query::{Expr, OnConflict};
use sea_orm::{ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter, QuerySelect, QueryTrait};

use super::Held;
use super::holdings::lasting;
use crate::blobs::Blob;
use crate::store::{Counter, Tx};
use crate::{Result, Service, new_id};

impl Service {
    pub(crate) async fn add_file(
        &self,
        tx: &mut Tx,
        agent: &agent::Model,
        blob: Blob,
        searchable: bool,
    ) -> Result<Held> {
        let content_id = self.adopt(tx, &agent.organization_id, &blob, searchable).await?;
        // By content alone, whose index is the narrow one.
        let same = file::Entity::find().filter(file::Column::ContentId.eq(&content_id)).all(&**tx).await?;
        if let Some(same) = same.into_iter().find(|row| row.agent_id == agent.id && row.name == blob.name) {
            return Ok(Held { file_id: same.id, name: blob.name, searchable });
        }
        let row = file::Model {
            id: new_id("fil"),
            agent_id: agent.id.clone(),
            content_id,
            name: blob.name,
            created_at: Time::now(),
        };
        tx.insert(row.clone()).await?;
        Ok(Held { file_id: row.id, name: row.name, searchable })
    }

    pub(crate) async fn copy_files(&self, tx: &mut Tx, files: Vec<Held>, to: &agent::Model) -> Result<Vec<Held>> {
        let mut copies = Vec::new();
        for held in files {
            let row = tx.lock(file::Entity::find_by_id(&held.file_id), "file").await?;
            let (blob, _) = blob_of(tx, &row).await?;
            copies.push(self.add_file(tx, to, blob, held.searchable).await?);
        }
        Ok(copies)
    }

    /// Gives an agent's files to the organization that it has moved to.
    pub(crate) async fn move_files(&self, tx: &mut Tx, agent: &agent::Model) -> Result<()> {
        let mut left = Vec::new();
        for row in file::Entity::find().filter(file::Column::AgentId.eq(&agent.id)).all(&**tx).await? {
            let (blob, status) = blob_of(tx, &row).await?;
            let content_id = self.adopt(tx, &agent.organization_id, &blob, status != KnowledgeStatus::Stored).await?;
            left.push(row.content_id.clone());
            tx.save(file::Model { content_id, ..row }).await?;
        }
        self.release_contents(tx, left).await
    }

    pub(crate) async fn release_all_files(&self, tx: &mut Tx, agent_id: &str) -> Result<()> {
        let gone =
            file::Entity::delete_many().filter(file::Column::AgentId.eq(agent_id)).exec_with_returning(&**tx).await?;
        self.release_contents(tx, gone.into_iter().map(|row| row.content_id).collect()).await
    }

    /// Erases those of the files that no version holds, and the contents that no file then has.
    pub(crate) async fn release_files(&self, tx: &mut Tx, ids: Vec<String>) -> Result<()> {
        for ids in ids.chunks(1000) {
            let rows = file::Entity::find().filter(file::Column::Id.is_in(ids)).all(&**tx).await?;
            let held =
                lasting().select_only().column(holding::Column::FileId).filter(holding::Column::FileId.is_in(ids));
            let unheld = file::Entity::delete_many().filter(file::Column::Id.is_in(ids));
            unheld.filter(file::Column::Id.not_in_subquery(held.into_query())).exec(&**tx).await?;
            self.release_contents(tx, rows.into_iter().map(|row| row.content_id).collect()).await?;
        }
        Ok(())
    }

    pub(super) async fn ask_to_index(&self, tx: &mut Tx, content_id: &str) -> Result<()> {
        let update =
            content::Entity::update_many().col_expr(content::Column::Status, Expr::value(KnowledgeStatus::Indexing));
        let update = update
            .col_expr(content::Column::Reason, Expr::value(None::<String>))
            .filter(content::Column::Id.eq(content_id));
        update.filter(content::Column::Status.ne(KnowledgeStatus::Searchable)).exec(&**tx).await?;
        self.wake_library(tx, false);
        Ok(())
    }

    pub(crate) fn wake_library(&self, tx: &mut Tx, sweep: bool) {
        let service = self.clone();
        self.store.raise(tx, Counter::Library);
        tx.after_commit(move || service.library.wake(sweep));
    }

    async fn adopt(&self, tx: &mut Tx, organization_id: &str, blob: &Blob, searchable: bool) -> Result<String> {
        use content::Column;
        let row = content::Model {
            id: new_id("cnt"),
            organization_id: organization_id.to_owned(),
            sha256: blob.sha256.clone(),
            format: Format::of(&blob.name).to_string(),
            size: blob.size,
            status: KnowledgeStatus::Stored,
            reason: None,
            blob: blob.key.clone(),
            passages: 0,
            embedded: 0,
            embedded_by: String::new(),
            claimed_until: Time(0),
        };
        // Updating a row that is there locks it, so it is not erased before our file refers to it.
        let keep = OnConflict::columns([Column::Sha256, Column::OrganizationId, Column::Format])
            .update_column(Column::Size)
            .to_owned();
        let row = content::Entity::insert(row.into_active_model()).on_conflict(keep).exec_with_returning(&**tx).await?;
        if searchable {
            self.ask_to_index(tx, &row.id).await?;
        }
        Ok(row.id)
    }

    /// Erases those that no file has, and stops work on those that no version wants searchable.
    async fn release_contents(&self, tx: &mut Tx, ids: Vec<String>) -> Result<()> {
        const IS_UNUSED: &str = "NOT EXISTS (SELECT 1 FROM file f WHERE f.content_id = content.id)";
        const IS_UNWANTED: &str = "NOT EXISTS (SELECT 1 FROM file f JOIN holding h ON h.file_id = f.id \
            WHERE f.content_id = content.id AND h.searchable AND h.removed_in = 2147483647)";
        for ids in ids.chunks(1000) {
            let these = || content::Column::Id.is_in(ids);
            // Locked first, so that the next statement sees a file that another job is adding.
            content::Entity::find().filter(these()).lock_exclusive().all(&**tx).await?;
            content::Entity::delete_many().filter(these()).filter(Expr::cust(IS_UNUSED)).exec(&**tx).await?;
            let stop =
                content::Entity::update_many().col_expr(content::Column::Status, Expr::value(KnowledgeStatus::Stored));
            stop.filter(these()).filter(Expr::cust(IS_UNWANTED)).exec(&**tx).await?;
            self.wake_library(tx, true);
        }
        Ok(())
    }
}

async fn blob_of(tx: &Tx, row: &file::Model) -> Result<(Blob, KnowledgeStatus)> {
    let content = tx.lock(content::Entity::find_by_id(&row.content_id), "file").await?;
    Ok((Blob { name: row.name.clone(), key: content.blob, sha256: content.sha256, size: content.size }, content.status))
}
