//! A version's files, and searching them.

mod contents;
mod embedding;
mod holdings;
mod indexing;
mod reading;
mod search;

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use ambit_entity::{KnowledgeStatus, Time, content, file};
pub use ambit_knowledge::Passage;
pub use embedding::KnowledgeSettings;
use futures::Stream;
pub(crate) use holdings::Held;
pub(crate) use indexing::Library;
pub use reading::{Excerpt, Start};
use sea_orm::EntityTrait;
pub use search::Hit;
pub(crate) use search::Shelf;

use crate::access::{Caller, Edit, Inspect, Permit};
use crate::document::Tool;
use crate::error::Faults;
use crate::versions::{Guard, Locked, Version};
use crate::{Error, FaultCode, Result, Service};

/// A file, as one version has it.
#[derive(Clone, PartialEq)]
pub struct File {
    pub id: String,
    pub name: String,
    pub searchable: bool,
    pub status: KnowledgeStatus,
    pub reason: Option<String>,
    pub size: i64,
    pub passages: i32,
    pub embedded: i32,
    pub created_at: Time,
    content_id: String,
    pub(crate) blob: String,
}

impl Service {
    pub async fn files(&self, _: &Permit<Inspect>, version: &Version) -> Result<Arc<[File]>> {
        self.files_of(version).await
    }

    /// Each file as it is now, and then again whenever it changes.
    pub fn file_changes(
        &self,
        permit: &Permit<Inspect>,
        version: &Version,
    ) -> Result<impl Stream<Item = Result<File>> + use<>> {
        let (service, caller, id, seat) =
            (self.clone(), permit.caller().clone(), version.row.id.clone(), self.take_seat(permit.caller())?);
        Ok(async_stream::try_stream! {
            let (_seat, mut standing, mut library) = (seat, service.store.epoch.subscribe(), service.store.library.subscribe());
            let mut told = std::collections::HashMap::new();
            loop {
                let (_, version) = service.version::<Inspect>(&service.reauthenticate(&caller).await?, &id).await?;
                for file in service.files_of(&version).await?.iter() {
                    if told.get(&file.id) != Some(file) {
                        told.insert(file.id.clone(), file.clone());
                        yield file.clone();
                    }
                }
                tokio::select! {
                    _ = library.changed() => {}
                    () = service.standing_changes(&caller, &mut standing) => {}
                }
                // Each look reads the whole list, so changes that come close together share one.
                tokio::time::sleep(std::time::Duration::from_micros(50 * told.len() as u64)).await;
            }
        })
    }

    /// A file of the same name is replaced.
    pub async fn upload_file(
        &self,
        permit: &Permit<Edit>,
        (version_id, guard): (&str, Guard),
        (name, bytes): (&str, impl Read + Send + 'static),
        searchable: bool,
    ) -> Result<File> {
        let keeping = self.blobs.keep().await;
        let blob = self.store_blob(name, bytes).await?;
        let added = async {
            let mut locked = self.lock_for_edit(permit, version_id, guard).await?;
            let held = self.add_file(&mut locked.tx, &locked.agent, blob.clone(), searchable).await?;
            self.change_files(permit, locked, &held.name, Some(&held)).await.map(|_| held)
        };
        let file = match added.await {
            Ok(held) => self.file(held).await,
            Err(error) => Err(error),
        };
        drop(keeping);
        match &file {
            Ok(file) if file.blob != blob.key => self.blobs.erase(&blob.key).await?,
            Ok(_) => {}
            Err(_) => self.library.wake(true),
        }
        file
    }

    /// Making a file searchable reads it again unless it is so already, so this also retries and rebuilds.
    pub async fn set_searchable(
        &self,
        permit: &Permit<Edit>,
        (version_id, guard): (&str, Guard),
        id: &str,
        searchable: bool,
    ) -> Result<File> {
        let mut locked = self.lock_for_edit(permit, version_id, guard).await?;
        let held = Held { searchable, ..locked.tx.held(version_id, id).await? };
        if searchable {
            let row = locked.tx.lock(file::Entity::find_by_id(id), "file").await?;
            self.ask_to_index(&mut locked.tx, &row.content_id).await?;
        }
        self.change_files(permit, locked, &held.name, Some(&held)).await?;
        self.file(held).await
    }

    pub async fn remove_file(
        &self,
        permit: &Permit<Edit>,
        (version_id, guard): (&str, Guard),
        id: &str,
    ) -> Result<Arc<Version>> {
        let locked = self.lock_for_edit(permit, version_id, guard).await?;
        let name = locked.tx.held(version_id, id).await?.name;
        self.change_files(permit, locked, &name, None).await
    }

    /// Gives the file's name and where its bytes are. They cannot be masked, so a Viewer may be refused.
    pub async fn download(&self, caller: &Arc<Caller>, id: &str) -> Result<(String, PathBuf)> {
        let row = file::Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("file"))?;
        let permit = self.permit::<Inspect>(caller, &row.agent_id).await.map_err(|error| error.naming("file"))?;
        FaultCode::Forbidden.unless(
            !self.masks_contacts(&permit.seen()).await?,
            "",
            "This agent hides contact details from Viewers.",
        )?;
        let content = content::Entity::find_by_id(row.content_id)
            .one(&self.store.db)
            .await?
            .ok_or_else(|| Error::missing("file"))?;
        Ok((row.name, self.blobs.path(&content.blob).await?))
    }

    /// Saves a revision that has `new` under this name.
    async fn change_files(
        &self,
        permit: &Permit<Edit>,
        mut locked: Locked,
        name: &str,
        new: Option<&Held>,
    ) -> Result<Arc<Version>> {
        let gone = locked.tx.replace_holding(&mut locked.row, name, new, self.limits.files).await?;
        let mut document = (*locked.document).clone();
        document
            .tools
            .extend(new.filter(|new| new.searchable || !gone.contains(&new.file_id)).map(|_| Tool::KnowledgeBase));
        self.release_files(&mut locked.tx, gone).await?;
        self.revise(permit, locked, document, Faults::under("")).await
    }
}
