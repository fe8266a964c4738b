use std::sync::Arc;

use ambit_service::records::{ConversationFileKind, HandoverStatus, Time, conversation_file};
use ambit_service::runs::{self, Author, ConversationInput, NewMessage, Sight, Started};
use ambit_service::salesforce::Undone;
use async_graphql::{Context, ID, Object, Upload};
use serde_json::Value;

use crate::agent::Agent;
use crate::limits::paged;
use crate::plumbing::{Called, Result, attempt, connection, found, page, payload, record, uploaded};
use crate::run::{Run, RunConnection, RunPayload};

pub(crate) struct Conversation(pub Arc<Sight>);

/// A conversation. It is visible to whoever started it, and to reviewers.
#[Object]
impl Conversation {
    /// It never changes.
    async fn id(&self) -> ID {
        ID::from(&self.0.conversation.row.id)
    }

    /// Its agent.
    async fn agent(&self) -> Agent {
        Agent::new(self.0.permit.clone())
    }

    /// The user, share or agent that started it. For a visitor, its own id.
    async fn starter_id(&self) -> ID {
        ID::from(&self.0.conversation.row.starter_id)
    }

    /// The memory that it was given. A record Id is in its 18-character form.
    async fn group_key(&self) -> Result<Option<String>> {
        Ok(self.0.context()?.0.clone())
    }

    /// What it was told of the page or the record.
    async fn host_context(&self) -> Result<Value> {
        Ok(self.0.context()?.1.clone().into_iter().collect())
    }

    /// Which of the agent's connections it uses.
    async fn environment(&self) -> &str {
        &self.0.conversation.context.environment
    }

    /// Whether it is an editor's test, which uses no real memory.
    async fn test(&self) -> bool {
        self.0.conversation.context.is_test()
    }

    /// Whether its changes are simulated.
    async fn dry_run(&self) -> bool {
        self.0.conversation.context.dry_run
    }

    /// Where it stands with the team, if its agent has handed it over.
    async fn handover(&self, ctx: &Context<'_>) -> Result<Option<HandoverStatus>> {
        Ok(Box::pin(ctx.service().task_state(&self.0)).await?.handover)
    }

    /// Why the agent handed it over, for those who may inspect the agent.
    async fn handover_reason(&self, ctx: &Context<'_>) -> Result<Option<String>> {
        Ok(Box::pin(ctx.service().task_state(&self.0)).await?.handover_reason.clone())
    }

    /// The task fields' values by name, for those who may inspect the agent.
    async fn fields(&self, ctx: &Context<'_>) -> Result<Value> {
        Ok(Box::pin(ctx.service().task_state(&self.0)).await?.fields.clone().into())
    }

    /// Its attachments, the files that the agent made, and its drafts. Oldest first.
    async fn files(&self, ctx: &Context<'_>) -> Result<Vec<ConversationFile>> {
        Ok(Box::pin(ctx.service().conversation_files(&self.0, None))
            .await?
            .into_iter()
            .map(ConversationFile::of)
            .collect())
    }

    /// When it started.
    async fn created_at(&self) -> Time {
        self.0.conversation.row.created_at
    }

    /// Its messages, oldest first unless `reverse`.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn messages(
        &self,
        ctx: &Context<'_>,
        first: Option<i32>,
        after: Option<String>,
        #[graphql(default)] reverse: bool,
    ) -> Result<MessageConnection> {
        Ok(Box::pin(ctx.service().messages(&self.0, reverse, &page(first, after))).await?.map(Message::of).into())
    }

    /// Its runs, newest first.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn runs(&self, ctx: &Context<'_>, first: Option<i32>, after: Option<String>) -> Result<RunConnection> {
        Ok(Box::pin(ctx.service().runs(&self.0, &page(first, after))).await?.map(Run).into())
    }
}

record! {
    /// One message.
    Message(message: runs::Message) {
        /// It never changes.
        id: ID = message.id.into(),
        /// Who wrote it.
        author: Author = message.author,
        /// An agent's is Markdown with no HTML, no images and only trusted links. A person's is as they sent it.
        text: String = message.text,
        /// The names of the files that came with it.
        attachments: Vec<String> = message.attachments,
        /// When it was stored.
        created_at: Time = message.created_at,
    }
}

record! {
    /// A file of a conversation.
    ConversationFile(row: conversation_file::Model) {
        /// Where to GET its bytes, with a bearer token that can read the conversation.
        download_path: String = format!("/files/{}", row.id),
        /// It never changes.
        id: ID = row.id.into(),
        /// Its name.
        name: String = row.name,
        /// In bytes.
        size: i64 = row.size,
        /// How it came here.
        kind: ConversationFileKind = row.kind,
        /// A draft's text, as it is now. It is plain text.
        draft_text: Option<String> = row.draft_text,
        /// When it came.
        created_at: Time = row.created_at,
    }
}

connection!(ConversationConnection of Conversation);
connection!(MessageConnection of Message);

payload! {
    /// A conversation, with a token for it.
    ConversationPayload {
        /// The conversation.
        conversation: Conversation,
        /// A conversation token, safe to hand to a browser.
        token: String,
        /// When that token stops working.
        token_expires_at: Time,
        /// The run of `message`, if one was given.
        run: Run,
        /// Whether continuity gave an earlier conversation.
        resumed: bool,
    }

    /// The result of a change to a draft.
    DraftPayload {
        /// The draft as it is now.
        file: ConversationFile,
    }
    /// What an undo did.
    RunUndoPayload {
        /// One for each record that the run changed, last first.
        results: Vec<Undone>,
    }
}

fn with_token(
    ctx: &Context<'_>,
    Started { sight, run, resumed }: Started,
) -> ambit_service::Result<ConversationPayload> {
    let (token, expires_at) = ctx.service().token_for(&sight)?.unzip();
    Ok(ConversationPayload::new(Conversation(sight), token, expires_at, run.map(Run), resumed))
}

#[derive(Default)]
pub(crate) struct Queries;

#[Object(name = "ConversationQueries")]
impl Queries {
    /// One conversation. Reading someone else's is a review, and is logged.
    async fn conversation(&self, ctx: &Context<'_>, id: ID) -> Result<Option<Conversation>> {
        found(ctx.service().conversation(ctx.caller(), &id).await.map(Conversation))
    }

    /// One run. Reading someone else's is a review, and is logged.
    async fn run(&self, ctx: &Context<'_>, id: ID) -> Result<Option<Run>> {
        found(ctx.service().run(ctx.caller(), &id).await.map(Run))
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

#[Object(name = "ConversationMutations")]
impl Mutations {
    /// Starts a conversation, or by continuity resumes one. Startup instructions begin to run at once.
    async fn conversation_start(&self, ctx: &Context<'_>, input: ConversationInput) -> Result<ConversationPayload> {
        attempt(async {
            with_token(ctx, ctx.service().start_conversation(&ctx.permit(&input.agent_id).await?, input).await?)
        })
        .await
    }

    /// Gives a fresh token, to the conversation's starter or to the holder of one that still works.
    async fn conversation_token_renew(&self, ctx: &Context<'_>, conversation_id: ID) -> Result<ConversationPayload> {
        attempt(async {
            with_token(
                ctx,
                Started {
                    sight: ctx.service().own_conversation(ctx.caller(), &conversation_id).await?,
                    run: None,
                    resumed: true,
                },
            )
        })
        .await
    }

    /// Stores a message and its run. Once this answers, the run will end, whatever happens to the caller or the
    /// server. The same `idempotencyKey` gives the same run.
    async fn message_send(
        &self,
        ctx: &Context<'_>,
        conversation_id: ID,
        text: String,
        idempotency_key: Option<String>,
        attachments: Option<Vec<Upload>>,
    ) -> Result<RunPayload> {
        attempt(async {
            let files =
                attachments.iter().flatten().map(|file| uploaded(ctx, file)).collect::<ambit_service::Result<_>>()?;
            Ok(RunPayload::new(Run(ctx
                .service()
                .send_message(
                    ctx.caller(),
                    &conversation_id,
                    NewMessage { text, idempotency_key, files, ..Default::default() },
                )
                .await?)))
        })
        .await
    }

    /// Starts a conversation with the organization's Architect, which drafts agents. For builders.
    async fn architect_start(&self, ctx: &Context<'_>, message: Option<String>) -> Result<ConversationPayload> {
        attempt(async {
            let (permit, input) =
                (ctx.service().architect(&ctx.member()?).await?, ConversationInput { message, ..Default::default() });
            with_token(ctx, ctx.service().start_conversation(&permit, input).await?)
        })
        .await
    }

    /// Saves the person's changes to a draft. The agent reads them when it next looks.
    async fn draft_update(&self, ctx: &Context<'_>, id: ID, text: String) -> Result<DraftPayload> {
        attempt(async {
            Ok(DraftPayload::new(ConversationFile::of(ctx.service().update_draft(ctx.caller(), &id, text).await?)))
        })
        .await
    }

    /// Stops a run. A change that is already on its way to Salesforce is waited for.
    async fn run_cancel(&self, ctx: &Context<'_>, id: ID) -> Result<RunPayload> {
        attempt(async { Ok(RunPayload::new(Run(ctx.service().cancel(ctx.caller(), &id).await?))) }).await
    }

    /// Puts back what a run changed in Salesforce, except what someone has changed since. For editors who can see it.
    async fn run_undo(&self, ctx: &Context<'_>, id: ID) -> Result<RunUndoPayload> {
        attempt(async { Ok(RunUndoPayload::new(ctx.service().undo(ctx.caller(), &id).await?)) }).await
    }
}
