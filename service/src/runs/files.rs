//! A conversation's files: attachments, what the agent made, and drafts. Whoever reads the conversation reads them.

use std::path::PathBuf;
use std::sync::Arc;

use ambit_entity::conversation_file::{Column, Entity, Model};
use ambit_entity::{ConversationFileKind, Time};
use base64::Engine;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait};

use super::{Entry, Lease, Sight, Standing};
use crate::access::Caller;
use crate::error::Faults;
use crate::store::Tx;
use crate::{Error, FaultCode, Result, Service, new_id};

const MOST_FILES: usize = 200;
/// A conversation's files together may be this many times the largest file.
const FILES_OF_ROOM: i64 = 10;
/// What providers take once it is in base64.
const LARGEST_IMAGE: i64 = 3_750_000;

pub(super) fn new_file(conversation_id: &str, kind: ConversationFileKind, name: String) -> Model {
    let (conversation_id, created_at) = (conversation_id.to_owned(), Time::now());
    Model {
        id: new_id("doc"),
        conversation_id,
        run_id: String::new(),
        kind,
        name,
        size: 0,
        blob: None,
        draft_text: None,
        created_at,
    }
}

fn all_of(conversation_id: &str) -> sea_orm::Select<Entity> {
    Entity::find().filter(Column::ConversationId.eq(conversation_id))
}

impl Service {
    /// Oldest first.
    pub async fn conversation_files(&self, sight: &Sight, run_id: Option<&str>) -> Result<Vec<Model>> {
        let files = all_of(if sight.reads { &sight.conversation.row.id } else { "" })
            .apply_if(run_id, |files, id| files.filter(Column::RunId.eq(id)));
        let files = files.order_by_asc(Column::Id).all(&self.store.db).await?.into_iter();
        let shown = |text: String| if sight.masks { crate::privacy::mask_contacts(&text) } else { text };
        Ok(files.map(|file| Model { name: shown(file.name), draft_text: file.draft_text.map(shown), ..file }).collect())
    }

    /// Gives the file's name, and where its bytes are or else a draft's text.
    pub async fn download_from_conversation(
        &self,
        caller: &Arc<Caller>,
        id: &str,
    ) -> Result<(String, std::result::Result<PathBuf, String>)> {
        let file = Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("file"))?;
        let sight = self.conversation(caller, &file.conversation_id).await.map_err(|error| error.naming("file"))?;
        FaultCode::Forbidden.unless(!sight.masks, "", "This agent hides contact details from Viewers.")?;
        Ok((
            file.name,
            match &file.blob {
                Some(key) => Ok(self.blobs.path(key).await?),
                None => Err(file.draft_text.unwrap_or_default()),
            },
        ))
    }

    pub async fn update_draft(&self, caller: &Arc<Caller>, id: &str, text: String) -> Result<Model> {
        let draft = || Entity::find_by_id(id).filter(Column::Kind.eq(ConversationFileKind::Draft));
        let file = draft().one(&self.store.db).await?.ok_or_else(|| Error::missing("draft"))?;
        self.own_conversation(caller, &file.conversation_id).await.map_err(|error| error.naming("draft"))?;
        self.check_draft(&text)?;
        let tx = self.store.begin().await?;
        let file = Model { size: text.len() as i64, draft_text: Some(text), ..tx.lock(draft(), "draft").await? };
        tx.save(file.clone()).await?;
        tx.commit().await.map(|()| file)
    }

    fn check_draft(&self, text: &String) -> Result<()> {
        let mut faults = Faults::under("");
        faults.text("text", text, 0, self.limits.message_chars);
        faults.finish()
    }

    pub(super) async fn add_conversation_file(&self, tx: &Tx, file: Model) -> Result<()> {
        let sizes: Vec<i64> =
            all_of(&file.conversation_id).select_only().column(Column::Size).into_tuple().all(&**tx).await?;
        let room = (self.limits.file_bytes as i64).saturating_mul(FILES_OF_ROOM);
        let fits = sizes.len() < MOST_FILES && sizes.iter().sum::<i64>() + file.size <= room;
        FaultCode::LimitReached.unless(
            fits,
            "",
            format!("A conversation has at most {MOST_FILES} files, of {room} bytes in all."),
        )?;
        tx.insert(file).await
    }

    pub(crate) async fn bytes_of(&self, file: &Model) -> Result<Vec<u8>> {
        match &file.blob {
            Some(key) => Ok(tokio::fs::read(self.blobs.path(key).await?).await?),
            None => Ok(file.draft_text.clone().unwrap_or_default().into_bytes()),
        }
    }
}

impl Standing {
    /// The newest of this name, from this run or an earlier one. A later run's has not been screened yet.
    pub async fn own_file(&self, name: &str) -> Result<Option<Model>> {
        Ok(self.own_files().await?.into_iter().find(|file| file.name.eq_ignore_ascii_case(name)))
    }

    async fn own_files(&self) -> Result<Vec<Model>> {
        use ambit_entity::{StopReason, run};
        let runs = run::Entity::find()
            .select_only()
            .column(run::Column::Id)
            .filter(run::Column::ConversationId.eq(&self.run.conversation_id));
        let passed = sea_orm::Condition::any()
            .add(run::Column::StopReason.is_null())
            .add(run::Column::StopReason.ne(StopReason::Blocked));
        let runs = runs.filter(run::Column::Position.lte(self.run.position)).filter(passed).into_query();
        Ok(all_of(&self.run.conversation_id)
            .filter(Column::RunId.in_subquery(runs))
            .order_by_desc(Column::Id)
            .all(&self.service.store.db)
            .await?)
    }

    /// The conversation's, and then the version's.
    pub async fn file_names(&self) -> Result<Vec<String>> {
        let (own, mut seen) =
            (self.own_files().await?.into_iter().map(|file| file.name), std::collections::HashSet::new());
        Ok(own
            .chain(self.shelf().await?.files.iter().map(|file| file.name.clone()))
            .filter(|name| seen.insert(name.clone()))
            .collect())
    }

    pub async fn open_file(&self, name: &str) -> Result<tokio::fs::File> {
        let key = match self.own_file(name).await? {
            Some(Model { blob: Some(key), .. }) => key,
            Some(draft) => {
                let copy = tempfile::NamedTempFile::new_in(&self.service.settings.place.data_dir)?;
                std::fs::write(&copy, draft.draft_text.unwrap_or_default())?;
                return Ok(copy.reopen()?.into());
            }
            None => self
                .shelf()
                .await?
                .files
                .iter()
                .find(|file| file.name == name)
                .ok_or_else(|| Error::missing("file"))?
                .blob
                .clone(),
        };
        Ok(tokio::fs::File::open(self.service.blobs.path(&key).await?).await?)
    }

    pub async fn image(&self, name: &str) -> Result<ambit_models::Message> {
        let (file, mut bytes) = (self.open_file(name).await?, Vec::new());
        tokio::io::AsyncReadExt::read_to_end(
            &mut tokio::io::AsyncReadExt::take(file, LARGEST_IMAGE as u64 + 1),
            &mut bytes,
        )
        .await?;
        FaultCode::LimitReached.unless(
            bytes.len() as i64 <= LARGEST_IMAGE,
            "",
            "The picture is larger than 3.75 MB. Ask for a smaller one.",
        )?;
        let media_type = match bytes.as_slice() {
            [0x89, b'P', b'N', b'G', ..] => "image/png",
            [0xff, 0xd8, 0xff, ..] => "image/jpeg",
            [b'G', b'I', b'F', b'8', ..] => "image/gif",
            [b'R', b'I', b'F', b'F', ..] => "image/webp",
            _ => return Err(FaultCode::Invalid.because("Only PNG, JPEG, GIF and WebP pictures can be read.")),
        };
        Ok(ambit_models::Message::Image {
            media_type,
            base64: base64::engine::general_purpose::STANDARD.encode(bytes).into(),
        })
    }
}

impl Lease {
    pub async fn add_file(&mut self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let service = self.service().clone();
        let _keeping = service.blobs.keep().await;
        let blob = service.store_blob(name, std::io::Cursor::new(bytes)).await?;
        let file = new_file(&self.run.conversation_id, ConversationFileKind::Generated, blob.name);
        self.hand_over(Model { size: blob.size, blob: Some(blob.key), ..file }).await
    }

    pub async fn add_draft(&mut self, name: &str, text: String) -> Result<()> {
        self.service().check_draft(&text)?;
        let file = new_file(&self.run.conversation_id, ConversationFileKind::Draft, crate::blobs::file_name(name)?);
        self.hand_over(Model { size: text.len() as i64, draft_text: Some(text), ..file }).await
    }

    async fn hand_over(&mut self, file: Model) -> Result<()> {
        let (id, tx) = (file.id.clone(), self.write().await?);
        self.service().add_conversation_file(&tx, Model { run_id: self.run.id.clone(), ..file }).await?;
        self.commit(tx).await?;
        self.record(Entry::FileAdded(id));
        Ok(())
    }
}
