use ambit_service::runs::{self, Happening};
use ambit_service::{FaultCode, Service};
use async_graphql::{Context, ID, Interface, SimpleObject, Subscription};
use futures::{Stream, TryStreamExt};
use serde_json::Value;

use crate::approval::Approval;
use crate::conversation::{ConversationFile, Message};
use crate::plumbing::{Called, Result, hidden};
use crate::run::{Run, ToolCall};

macro_rules! events {
    ($($(#[doc = $doc:literal])* $name:ident { $($(#[doc = $note:literal])* $field:ident: $kind:ty,)* })*) => {
        /// Something that happened in a run.
        #[derive(Interface)]
        #[graphql(field(name = "cursor", ty = "&String", desc = "The value for `after`, to resume just past this event."))]
        #[graphql(field(name = "run_id", ty = "&ID", desc = "The run."))]
        #[allow(clippy::duplicated_attributes, reason = "each is another field")]
        enum Event { $($name($name),)* }

        $(
            $(#[doc = $doc])*
            #[derive(SimpleObject)]
            struct $name {
                /// The value for `after`, to resume just past this event.
                cursor: String,
                /// The run.
                run_id: ID,
                $($(#[doc = $note])* $field: $kind,)*
            }
        )*
    };
}

events! {
    /// More of the reply that is being written. Pieces that are already waiting come joined.
    TextDelta {
        /// What to add.
        text: String,
    }

    /// The unfinished reply is void, after a crash or a retry. Its text starts again.
    TextReset {}

    /// A whole message. An agent's holds the text of the deltas before it.
    MessageAdded {
        /// The message.
        message: Message,
    }

    /// A tool call has begun.
    ToolStarted {
        /// The call.
        call: ToolCall,
    }

    /// A tool call has ended.
    ToolFinished {
        /// The call, with its outcome.
        call: ToolCall,
    }

    /// A tool call waits for a person.
    ApprovalRequested {
        /// The approval, as it is now.
        approval: Approval,
    }

    /// A custom action for the host page.
    ActionRequested {
        /// Its name.
        action: String,
        /// They fit its declared properties.
        arguments: Value,
    }

    /// The agent has made a file, or handed over a draft.
    FileAdded {
        /// The file, as it is now.
        file: ConversationFile,
    }
    /// The agent asks for a secret, which `secretProvide` takes.
    SecretRequested {
        /// The value for `name`.
        name: String,
        /// What the agent says it is for.
        description: String,
    }
    /// A run's last event.
    RunEnded {
        /// The run.
        run: Run,
    }
}

fn erased() -> ambit_service::Error {
    FaultCode::NotFound.because("The conversation has been erased.")
}

async fn convert(service: Service, event: runs::Event) -> ambit_service::Result<Event> {
    let (run, in_detail) = (event.to_run(), event.sight.sees_details());
    let (cursor, run_id) = (event.cursor, ID::from(&run.row.id));
    Ok(match event.happening {
        Happening::TextDelta(text) => TextDelta { cursor, run_id, text }.into(),
        Happening::TextReset => TextReset { cursor, run_id }.into(),
        Happening::MessageAdded(message) => MessageAdded { cursor, run_id, message: Message::of(message) }.into(),
        Happening::ToolStarted(call) => ToolStarted { cursor, run_id, call: ToolCall::of((call, in_detail)) }.into(),
        Happening::ToolFinished(call) => ToolFinished { cursor, run_id, call: ToolCall::of((call, in_detail)) }.into(),
        Happening::ActionRequested(action, arguments) => ActionRequested { cursor, run_id, action, arguments }.into(),
        Happening::SecretRequested(name, description) => SecretRequested { cursor, run_id, name, description }.into(),
        Happening::FileAdded(id) => {
            let file = Box::pin(service.conversation_files(&run.sight, Some(&run.row.id)))
                .await?
                .into_iter()
                .find(|file| file.id == id);
            FileAdded { cursor, run_id, file: ConversationFile::of(file.ok_or_else(erased)?) }.into()
        }
        Happening::RunEnded => RunEnded { cursor, run_id, run: Run(run) }.into(),
        Happening::ApprovalRequested(id) => {
            let approval = Box::pin(service.approvals_of(&run, Some(&id))).await?.pop();
            let approval = approval.ok_or_else(erased)?;
            ApprovalRequested { cursor, run_id, approval: Approval(approval) }.into()
        }
    })
}

fn converted<S>(service: Service, events: S) -> impl Stream<Item = async_graphql::Result<Event>>
where
    S: Stream<Item = ambit_service::Result<runs::Event>>,
{
    events.and_then(move |event| convert(service.clone(), event)).map_err(hidden)
}

#[derive(Default)]
pub(crate) struct Subscriptions;

#[Subscription(name = "EventSubscriptions")]
impl Subscriptions {
    /// One run's events, from its start or after a cursor. Ends with RunEnded.
    async fn run_events(
        &self,
        ctx: &Context<'_>,
        run_id: ID,
        after: Option<String>,
    ) -> Result<impl Stream<Item = async_graphql::Result<Event>> + use<>> {
        let run = Box::pin(ctx.service().run(ctx.caller(), &run_id)).await?;
        Ok(converted(
            ctx.service().clone(),
            Box::pin(ctx.service().follow(run.sight, Some(run.row), after.as_deref())?),
        ))
    }

    /// Every run's events, those the agent starts itself included. A queued message shows when its turn comes.
    async fn conversation_events(
        &self,
        ctx: &Context<'_>,
        conversation_id: ID,
        after: Option<String>,
    ) -> Result<impl Stream<Item = async_graphql::Result<Event>> + use<>> {
        let sight = Box::pin(ctx.service().conversation(ctx.caller(), &conversation_id)).await?;
        Ok(converted(ctx.service().clone(), Box::pin(ctx.service().follow(sight, None, after.as_deref())?)))
    }
}
