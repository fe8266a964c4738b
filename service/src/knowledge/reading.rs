//! Reading a file's text, and giving an agent a part of it.

use std::io::{BufRead, BufReader, Seek};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use ambit_entity::{KnowledgeStatus, passage};
use ambit_knowledge::{Format, Passage, Unusable, extract};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::File;
use crate::runs::Standing;
use crate::{FaultCode, Result, Service};

/// Plain text up to this size takes less time to read than a process takes to start.
const SMALL_TEXT_BYTES: u64 = 32_768;
const EXCERPT_PASSAGES: usize = 12;

pub(crate) type Passages = Box<dyn Iterator<Item = Passage> + Send + Sync>;

/// Where to read a file. With nothing given, from its start.
#[derive(Default, serde::Deserialize)]
pub struct Start {
    pub page: Option<u32>,
    pub heading: Option<String>,
    /// A passage's number, from 1.
    pub part: Option<u32>,
}

pub struct Excerpt {
    /// Absent for a file of the conversation.
    pub file_id: Option<String>,
    pub passages: Vec<Passage>,
    pub next_part: Option<u32>,
}

impl Start {
    /// It begins a little early, so that what leads up to a hit is there too.
    fn is_at(&self, ordinal: u32, page: Option<u32>, heading: Option<&str>) -> bool {
        let is_named =
            |wanted: &String| heading.is_some_and(|heading| heading.to_lowercase().contains(&wanted.to_lowercase()));
        ordinal + 2 >= self.part.unwrap_or(0)
            && self.page.zip(page).is_none_or(|(wanted, page)| page + 1 >= wanted)
            && self.heading.as_ref().is_none_or(is_named)
    }
}

impl Excerpt {
    fn of(file_id: Option<String>, from_start: impl Iterator<Item = (u32, Passage)>) -> Self {
        let mut numbered: Vec<_> = from_start.take(EXCERPT_PASSAGES + 1).collect();
        let next_part = numbered.get(EXCERPT_PASSAGES).map(|(ordinal, _)| ordinal + 1);
        numbered.truncate(EXCERPT_PASSAGES);
        Self { file_id, passages: numbered.into_iter().map(|(_, passage)| passage).collect(), next_part }
    }
}

pub(super) fn passage_of(row: passage::Model) -> Passage {
    Passage { page: row.page.map(i32::unsigned_abs), heading: row.heading, text: row.text }
}

impl Service {
    /// A child process reads the file, and can hang or crash at no cost to others. Its passages wait on disk.
    pub(crate) async fn read_text(
        &self,
        format: Format,
        path: &Path,
    ) -> Result<std::result::Result<Passages, Unusable>> {
        let file = std::fs::File::open(path)?;
        if format == Format::Image
            || (matches!(format, Format::Text | Format::Markdown) && file.metadata()?.len() <= SMALL_TEXT_BYTES)
        {
            let bytes = if format == Format::Image { Vec::new() } else { std::fs::read(path)? };
            return Ok(tokio::task::spawn_blocking(move || extract(format, bytes))
                .await?
                .map(|passages| Box::new(passages.into_iter()) as _));
        }
        let (mut output, mut command) = (
            tempfile::tempfile_in(&self.settings.place.data_dir)?,
            tokio::process::Command::new(&self.settings.extractor),
        );
        command
            .arg("extract")
            .args([format.to_string(), self.limits.extract_seconds.to_string()])
            .stdin(file)
            .stdout(output.try_clone()?)
            .stderr(Stdio::null())
            .env_clear()
            .kill_on_drop(true);
        let seconds = self.limits.extract_seconds;
        let Ok(status) = tokio::time::timeout(Duration::from_secs(seconds), command.status()).await else {
            return Ok(Err(Unusable::Unreadable(format!("Reading the file took more than {seconds} seconds."))));
        };
        if !status?.success() {
            return Ok(Err(Unusable::Unreadable("The file made its reader crash, or run out of memory.".into())));
        }
        output.rewind()?;
        let mut lines = BufReader::new(output).lines().map_while(std::io::Result::ok);
        let verdict: std::result::Result<(), Unusable> = serde_json::from_str(&lines.next().unwrap_or_default())?;
        Ok(verdict.map(|()| Box::new(lines.filter_map(|line| serde_json::from_str(&line).ok())) as _))
    }

    /// The same for bytes that are not stored.
    pub(crate) async fn read_bytes(
        &self,
        format: Format,
        bytes: &[u8],
    ) -> Result<std::result::Result<Passages, Unusable>> {
        let copy = tempfile::NamedTempFile::new_in(&self.settings.place.data_dir)?;
        tokio::fs::write(&copy, bytes).await?;
        self.read_text(format, copy.path()).await
    }

    pub(super) async fn stored_passages(
        &self,
        content_id: &str,
        from: i32,
        most: usize,
    ) -> Result<Vec<passage::Model>> {
        let rows = passage::Entity::find()
            .filter(passage::Column::ContentId.eq(content_id))
            .filter(passage::Column::Ordinal.gte(from));
        Ok(rows.order_by_asc(passage::Column::Ordinal).limit(most as u64).all(&self.store.db).await?)
    }

    async fn stored_excerpt(&self, file: &File, start: &Start) -> Result<Excerpt> {
        use passage::Column::{ContentId, Heading, Ordinal, Page};
        let places = passage::Entity::find()
            .select_only()
            .columns([Ordinal, Page, Heading])
            .filter(ContentId.eq(&file.content_id));
        let places =
            places.order_by_asc(Ordinal).into_tuple::<(i32, Option<i32>, Option<String>)>().all(&self.store.db).await?;
        let first = places.iter().find(|(ordinal, page, heading)| {
            start.is_at(ordinal.unsigned_abs(), page.map(i32::unsigned_abs), heading.as_deref())
        });
        let rows = self
            .stored_passages(&file.content_id, first.map_or(i32::MAX, |place| place.0), EXCERPT_PASSAGES + 1)
            .await?;
        Ok(Excerpt::of(
            Some(file.id.clone()),
            rows.into_iter().map(|row| (row.ordinal.unsigned_abs(), passage_of(row))),
        ))
    }
}

impl Standing {
    /// A file of the conversation comes before one of the version with the same name.
    pub async fn read_file(&self, name: &str, start: &Start) -> Result<Excerpt> {
        let (service, shelf) = (&self.service, self.shelf().await?);
        let (file_id, read) =
            match (self.own_file(name).await?, shelf.files.iter().find(|file| file.name.eq_ignore_ascii_case(name))) {
                (Some(own), _) => (None, service.read_bytes(Format::of(name), &service.bytes_of(&own).await?).await?),
                (None, Some(file)) if file.status == KnowledgeStatus::Searchable => {
                    return service.stored_excerpt(file, start).await;
                }
                (None, Some(file)) => (
                    Some(file.id.clone()),
                    service.read_text(Format::of(name), &service.blobs.path(&file.blob).await?).await?,
                ),
                (None, None) => {
                    let names = self.file_names().await?.into_iter().take(100).collect::<Vec<_>>().join(", ");
                    return Err(FaultCode::NotFound.because(format!("No file has this name. The files: {names}")));
                }
            };
        let numbered = (0..).zip(read.map_err(|why| FaultCode::Invalid.because(why.reason()))?);
        Ok(Excerpt::of(
            file_id,
            numbered.skip_while(|(ordinal, passage)| !start.is_at(*ordinal, passage.page, passage.heading.as_deref())),
        ))
    }
}
