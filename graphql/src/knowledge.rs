use ambit_service::knowledge::{File, Hit};
use ambit_service::records::{KnowledgeStatus, Time};
use ambit_service::versions::Guard;
use async_graphql::{Context, ID, Object, Upload};

use crate::plumbing::{Called, Result, attempt, payload, record, uploaded};
use crate::version::VersionPayload;

record! {
    /// A file of a version.
    KnowledgeFile(file: File) {
        /// Where to GET its bytes, with the same bearer token.
        download_path: String = format!("/files/{}", file.id),
        /// The same in every version that has it.
        id: ID = file.id.into(),
        /// Its name.
        name: String = file.name,
        /// Whether a search can find it.
        status: KnowledgeStatus = file.status,
        /// Why it is not searchable.
        reason: Option<String> = file.reason,
        /// How many passages it was cut into.
        passages: i32 = file.passages,
        /// How many of them can also be found by meaning.
        embedded_passages: i32 = file.embedded,
        /// In bytes.
        size: i64 = file.size,
        /// When it was uploaded.
        created_at: Time = file.created_at,
    }
}

record! {
    /// A part of a file that matches a search.
    Passage(hit: Hit) {
        /// Its file.
        file: KnowledgeFile = KnowledgeFile::of(hit.file),
        /// Its text.
        text: String = hit.passage.text,
        /// Its page or slide, counted from 1.
        page: Option<u32> = hit.passage.page,
        /// Its section or sheet.
        heading: Option<String> = hit.passage.heading,
        /// Higher is better. Scores of two searches cannot be compared.
        score: f32 = hit.score,
    }
}

payload! {
    /// The result of a change to a file.
    KnowledgeFilePayload {
        /// The file as it is now.
        file: KnowledgeFile,
    }
}

#[derive(Default)]
pub(crate) struct Queries;

#[Object(name = "KnowledgeQueries")]
impl Queries {
    /// The best passages among one version's searchable files: `first` of them, up to 100, or else 10.
    async fn knowledge_search(
        &self,
        ctx: &Context<'_>,
        version_id: ID,
        query: String,
        first: Option<i32>,
    ) -> Result<Vec<Passage>> {
        let (permit, version) = ctx.version(&version_id).await?;
        Ok(ctx
            .service()
            .search(&permit, &version, &query, first.unwrap_or(10))
            .await?
            .into_iter()
            .map(Passage::of)
            .collect())
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

#[Object(name = "KnowledgeMutations")]
impl Mutations {
    /// Adds a file to a version, in place of any of the same name.
    async fn knowledge_file_upload(
        &self,
        ctx: &Context<'_>,
        version_id: ID,
        file: Upload,
        #[graphql(default)] searchable: bool,
        expected_revision: Option<i32>,
        #[graphql(default)] live: bool,
    ) -> Result<KnowledgeFilePayload> {
        attempt(async {
            let ((permit, _), (name, bytes)) = (ctx.version(&version_id).await?, uploaded(ctx, &file)?);
            let file = ctx
                .service()
                .upload_file(&permit, (&version_id, Guard { expected_revision, live }), (&name, bytes), searchable)
                .await?;
            Ok(KnowledgeFilePayload::new(KnowledgeFile::of(file)))
        })
        .await
    }

    /// Adds pasted text as a Markdown file named after its title, in place of any of the same name.
    #[allow(clippy::too_many_arguments, reason = "they are the field's arguments")]
    async fn knowledge_note_add(
        &self,
        ctx: &Context<'_>,
        version_id: ID,
        title: String,
        text: String,
        #[graphql(default = true)] searchable: bool,
        expected_revision: Option<i32>,
        #[graphql(default)] live: bool,
    ) -> Result<KnowledgeFilePayload> {
        attempt(async {
            let ((permit, _), name) =
                (ctx.version(&version_id).await?, format!("{}.md", title.trim().replace(['/', '\\'], "-")));
            let (at, note) =
                ((version_id.as_str(), Guard { expected_revision, live }), (name.as_str(), std::io::Cursor::new(text)));
            Ok(KnowledgeFilePayload::new(KnowledgeFile::of(
                ctx.service().upload_file(&permit, at, note, searchable).await?,
            )))
        })
        .await
    }

    /// Makes a file searchable in a version, or only stored. Making it searchable again retries a failed one.
    async fn knowledge_file_set_searchable(
        &self,
        ctx: &Context<'_>,
        version_id: ID,
        id: ID,
        searchable: bool,
        expected_revision: Option<i32>,
        #[graphql(default)] live: bool,
    ) -> Result<KnowledgeFilePayload> {
        attempt(async {
            let (permit, _) = ctx.version(&version_id).await?;
            let file = ctx
                .service()
                .set_searchable(&permit, (&version_id, Guard { expected_revision, live }), &id, searchable)
                .await?;
            Ok(KnowledgeFilePayload::new(KnowledgeFile::of(file)))
        })
        .await
    }

    /// Takes a file out of a version. It is erased once no version has it.
    async fn knowledge_file_remove(
        &self,
        ctx: &Context<'_>,
        version_id: ID,
        id: ID,
        expected_revision: Option<i32>,
        #[graphql(default)] live: bool,
    ) -> Result<VersionPayload> {
        attempt(async {
            let (permit, _) = ctx.version(&version_id).await?;
            Ok(VersionPayload::of(
                &permit,
                ctx.service().remove_file(&permit, (&version_id, Guard { expected_revision, live }), &id).await?,
            ))
        })
        .await
    }
}

#[derive(Default)]
pub(crate) struct Subscriptions;

#[async_graphql::Subscription(name = "KnowledgeSubscriptions")]
impl Subscriptions {
    /// Each file of a version as it is now, and again whenever its indexing or embedding moves on.
    async fn knowledge_progress(
        &self,
        ctx: &Context<'_>,
        version_id: ID,
    ) -> Result<impl futures::Stream<Item = async_graphql::Result<KnowledgeFile>> + use<>> {
        let (permit, version) = ctx.version(&version_id).await?;
        Ok(crate::plumbing::told(Box::pin(ctx.service().file_changes(&permit, &version)?), KnowledgeFile::of))
    }
}
