//! Taking a message. It is stored with its run before the caller hears back.

use std::sync::Arc;

use crate::document::{Field, check_fields};
use ambit_entity::{HandoverStatus, Money, RunStatus, Time, conversation, conversation_file, event, run};
use sea_orm::{ColumnTrait, EntityTrait, IntoActiveModel, PaginatorTrait, QueryFilter, QueryOrder};

use super::{Conversation, ConversationInput, Entry, Run, Sight};
use crate::access::{Caller, Chat, Edit, Permit};
use crate::error::Faults;
use crate::store::{Batch, Tx};
use crate::versions::Version;
use crate::{Error, FaultCode, Result, Service, digest, new_id, to_json};

/// What a Flow asks for beside a reply.
#[derive(Clone, Default)]
pub struct Wishes {
    pub outputs: Vec<Field>,
    /// For a callback, the seconds that its caller waits.
    pub callback_after: Option<u32>,
}

#[derive(Default)]
pub struct NewMessage {
    pub wishes: Wishes,
    pub text: String,
    pub idempotency_key: Option<String>,
    pub files: Vec<(String, std::fs::File)>,
}

pub struct Started {
    pub sight: Arc<Sight>,
    pub run: Option<Run>,
    pub resumed: bool,
}

/// A run's first entry, with the hashes of its idempotency key and of all that the key stands for.
pub(crate) struct Asking {
    pub entry: Entry,
    pub idempotency: Option<(String, String)>,
    pub files: Vec<conversation_file::Model>,
}

impl From<Entry> for Asking {
    fn from(entry: Entry) -> Self {
        Self { entry, idempotency: None, files: Vec::new() }
    }
}

impl Service {
    pub async fn start_conversation(&self, permit: &Permit<Chat>, input: ConversationInput) -> Result<Started> {
        self.count_visit(permit)?;
        let proposed = self.propose(permit, &input).await?;
        let ConversationInput { message, idempotency_key, fresh, wishes, .. } = input;
        let mut faults = Faults::under("input");
        faults.text("message", &message, 1, self.limits.message_chars);
        faults.text("idempotencyKey", &idempotency_key, 1, 255);
        self.check_wishes(permit, &wishes, faults).await?;

        let Wishes { outputs, callback_after } = wishes;
        let asked = (idempotency_key.is_some())
            .then(|| to_json(&(&message, &outputs, callback_after.is_some())))
            .transpose()?;
        let idempotency = idempotency_key
            .zip(asked)
            .map(|(key, asked)| (key_hash(&proposed, &key), digest(&[&proposed.fingerprint(), &asked])));
        let asking = message.map(|text| Asking {
            idempotency,
            ..Entry::Asked { text, attachments: Vec::new(), outputs, callback_after }.into()
        });
        let earlier = match (&proposed.row.continuity_key, permit.agent().continuity_hours.filter(|_| !fresh)) {
            (Some(key), Some(hours)) => {
                let recent = conversation::Entity::find().filter(conversation::Column::ContinuityKey.eq(key));
                let recent = recent
                    .filter(conversation::Column::ActiveAt.gt(Time::now().plus_seconds(i64::from(hours) * -3600)));
                recent
                    .order_by_desc(conversation::Column::ActiveAt)
                    .one(&self.store.db)
                    .await?
                    .map(Conversation::read)
                    .transpose()?
            }
            _ => None,
        };
        let resumed = earlier.is_some();
        let (conversation, run) = self.accept(permit, earlier.unwrap_or(proposed), !resumed, asking).await?;
        let sight = Sight::of_starter(permit.seen(), conversation);
        Ok(Started { run: run.map(|row| Run::new(row, sight.clone())), sight, resumed })
    }

    pub async fn send_message(&self, caller: &Arc<Caller>, conversation_id: &str, message: NewMessage) -> Result<Run> {
        let sight = self.own_conversation(caller, conversation_id).await?;
        let (permit, conversation) = (sight.permit.to::<Chat>()?, &sight.conversation);
        self.count_visit(&permit)?;
        if conversation.context.is_test() {
            self.permit::<Edit>(&self.resolve(&caller.source).await?, &permit.agent().id).await?;
        }
        let NewMessage { text, idempotency_key, files, wishes } = message;
        let mut faults = Faults::under("");
        faults.text("text", &text, usize::from(files.is_empty()), self.limits.message_chars);
        faults.text("idempotencyKey", &idempotency_key, 1, 255);
        faults.require(
            !conversation.context.dry_run || wishes.callback_after.is_none(),
            "callback",
            "A dry run publishes nothing.",
        );
        self.check_wishes(&permit, &wishes, faults).await?;

        let (mut attachments, mut rows, mut _keeping) = (Vec::new(), Vec::new(), None);
        if !files.is_empty() {
            let document = self.answering_version(&permit, &conversation.context).await?.document.clone();
            FaultCode::Forbidden.unless(
                document.allow_attachments,
                "attachments",
                "This agent takes no attachments.",
            )?;
            _keeping = Some(self.blobs.keep().await);
            (attachments, rows) = Box::pin(self.read_attachments(conversation_id, &document, files)).await?;
        }
        let Wishes { outputs, callback_after } = wishes;
        let idempotency = idempotency_key.map(|key| {
            Ok::<_, Error>((
                key_hash(conversation, &key),
                digest(&[conversation_id, &to_json(&(&text, &attachments, &outputs, callback_after.is_some()))?]),
            ))
        });
        let asking = Asking {
            idempotency: idempotency.transpose()?,
            entry: Entry::Asked { text, attachments, outputs, callback_after },
            files: rows,
        };
        let (_, run) = self.accept(&permit, (**conversation).clone(), false, Some(asking)).await?;
        Ok(Run::new(run.ok_or_else(|| Error::missing("run"))?, sight))
    }

    async fn check_wishes(&self, permit: &Permit<Chat>, wishes: &Wishes, mut faults: Faults) -> Result<()> {
        check_fields(faults.move_to(""), "outputs", &wishes.outputs);
        faults.finish()?;
        if wishes.callback_after.is_some() { Box::pin(self.check_callback(permit)).await } else { Ok(()) }
    }

    /// Starts a run that no message asks for: in one of the caller's conversations, or in a new one.
    pub(crate) async fn start_run(
        &self,
        permit: &Permit<Chat>,
        conversation_id: Option<&str>,
        asking: Asking,
    ) -> Result<Run> {
        let conversation = match conversation_id {
            Some(id) => (*self.own_conversation(permit.caller(), id).await?.conversation).clone(),
            None => self.propose(permit, &ConversationInput::default()).await?,
        };
        FaultCode::NotFound.unless(
            conversation.row.agent_id == permit.agent().id,
            "conversationId",
            "There is no such conversation.",
        )?;
        let (conversation, run) = self.accept(permit, conversation, conversation_id.is_none(), Some(asking)).await?;
        Ok(Run::new(run.ok_or_else(|| Error::missing("run"))?, Sight::of_starter(permit.seen(), conversation)))
    }

    /// Whether the caller may call the agent's Salesforce tools, and read their results, with no model between.
    pub async fn direct_standing(&self, permit: &Permit<Chat>) -> Result<Option<super::Standing>> {
        let Ok(conversation) = self.propose(permit, &ConversationInput::default()).await.map(Arc::new) else {
            return Ok(None);
        };
        let version = self.answering_version(permit, &conversation.context).await?;
        if permit.caller().is_visitor() || !(version.document.mcp_tools || permit.to::<Edit>().is_ok()) {
            return Ok(None);
        }
        super::Standing::of(self, &new_run(permit, &conversation, &version, 1, None)?, &conversation).await.map(Some)
    }

    pub async fn call_tool(&self, permit: &Permit<Chat>, tool: String, arguments: serde_json::Value) -> Result<Run> {
        let is_offered = ["salesforce_", "dataset_"].iter().any(|start| tool.starts_with(start))
            && self.direct_standing(permit).await?.is_some();
        FaultCode::Forbidden.unless(is_offered, "", "You may not call this tool of the agent yourself.")?;
        super::check_depth(&arguments, "arguments")?;
        self.start_run(
            permit,
            None,
            Entry::Called(super::ToolCall { id: new_id("call"), tool, arguments, ..Default::default() }).into(),
        )
        .await
    }

    /// Runs that wait for a person do not count, since they cost the server nothing.
    async fn check_room(&self, tx: &Tx, permit: &Permit<Chat>) -> Result<()> {
        let unfinished = super::queue::open_runs().filter(run::Column::Status.ne(RunStatus::Waiting));
        let whose = [
            run::Column::Principal.eq(to_json(&permit.caller().source)?),
            run::Column::PayerId.eq(&permit.agent().organization_id),
        ];
        for ((own, most), whose) in whose.into_iter().zip(self.limits.open_runs).zip(crate::throttle::WHOSE) {
            if unfinished.clone().filter(own).count(&**tx).await? >= most {
                return Err(Error::Overloaded(format!("{whose} may have {most} runs unfinished."), 2));
            }
        }
        Ok(())
    }

    pub(crate) async fn accept(
        &self,
        permit: &Permit<Chat>,
        conversation: Conversation,
        is_new: bool,
        asking: Option<Asking>,
    ) -> Result<(Arc<Conversation>, Option<run::Model>)> {
        let Some((key, input_hash)) = asking.as_ref().and_then(|asking| asking.idempotency.clone()) else {
            return self.store_runs(permit, conversation, is_new, asking).await;
        };
        let earlier = async || {
            let Some(run) =
                run::Entity::find().filter(run::Column::IdempotencyKey.eq(&key)).one(&self.store.db).await?
            else {
                return Ok(None);
            };
            FaultCode::Conflict.unless(
                run.input_hash.as_ref() == Some(&input_hash),
                "idempotencyKey",
                "This key was used for another message.",
            )?;
            Ok::<_, Error>(Some((self.load_conversation(&run.conversation_id).await?, Some(run))))
        };
        if let Some(found) = earlier().await? {
            return Ok(found);
        }
        // The key's unique index settles a race. The loser's twin may be in a group that has yet to commit.
        match self.store_runs(permit, conversation, is_new, asking).await {
            Err(error) => {
                self.store.begin().await?.commit().await?;
                earlier().await?.ok_or(error)
            }
            stored => stored,
        }
    }

    async fn store_runs(
        &self,
        permit: &Permit<Chat>,
        mut conversation: Conversation,
        is_new: bool,
        asking: Option<Asking>,
    ) -> Result<(Arc<Conversation>, Option<run::Model>)> {
        let version = self.answering_version(permit, &conversation.context).await?;
        let scope = self.memory_scope(permit, &conversation.context, &version.document).await?;
        let has_startup = version.document.startup_instructions.as_ref().is_some_and(|text| !text.trim().is_empty());
        let is_for_a_person = conversation.context.consultation.is_none()
            && asking.as_ref().is_none_or(|asking| matches!(asking.entry, Entry::Asked { .. }));
        let startup = (is_new && has_startup && is_for_a_person).then(|| Entry::Startup.into());
        let epoch = *self.store.epoch.borrow();
        let is_asked = asking.is_some();
        let askings: Vec<Asking> = startup.into_iter().chain(asking).collect();

        let locks_memory = is_new && scope.is_some() && !permit.agent().memory_locked;
        let mut tx = if locks_memory { self.store.begin_change().await? } else { self.store.begin().await? };
        if locks_memory {
            tx.lock_memory(permit.agent()).await?;
        }
        if !askings.is_empty()
            && conversation.context.consultation.is_none()
            && self.queue.may_hold(self.limits.open_runs[0].min(self.limits.open_runs[1]))
        {
            Box::pin(self.check_room(&tx, permit)).await?;
        }
        let mut open_runs = 0;
        if !is_new {
            conversation.row = tx.lock(conversation::Entity::find_by_id(&conversation.row.id), "conversation").await?;
        }
        if conversation.row.last_position > 0 {
            let most = self.limits.queued_messages;
            let open = super::queue::open_runs().filter(run::Column::ConversationId.eq(&conversation.row.id));
            open_runs = open.count(&*tx).await?;
            FaultCode::LimitReached.unless(
                open_runs < most,
                "",
                format!("A conversation has at most {most} messages waiting."),
            )?;
        }
        let first_position = conversation.row.last_position + 1;
        conversation.row.last_position += askings.len() as i32;
        conversation.row.active_at = Time::now();
        if conversation.row.handover == Some(HandoverStatus::Answered)
            && askings.iter().any(|asking| matches!(asking.entry, Entry::Asked { .. }))
        {
            conversation.row.handover = Some(HandoverStatus::Waiting);
        }
        // Once a version rules its memory out, a conversation never gets it back.
        conversation.row.memory_scope = conversation.row.memory_scope.filter(|own| Some(own) == scope.as_ref());
        let (mut batch, mut files) = (tx.batch(), Vec::new());
        match is_new {
            true => batch.add(conversation::Entity::insert(conversation.row.clone().into_active_model()), 1),
            false => tx.save(conversation.row.clone()).await?,
        }
        let conversation = Arc::new(conversation);
        let mut last = None;
        for (asking, position) in askings.into_iter().zip(first_position..) {
            let run = new_run(permit, &conversation, &version, position, asking.idempotency)?;
            files.extend(
                asking.files.into_iter().map(|file| conversation_file::Model { run_id: run.id.clone(), ..file }),
            );
            let is_next = open_runs == 0 && position == first_position;
            last = Some(self.add_run((&mut tx, &mut batch), run, &conversation, asking.entry, is_next)?);
        }
        tx.apply(batch).await?;
        for file in files {
            Box::pin(self.add_conversation_file(&tx, file)).await?;
        }
        tx.commit().await?;
        self.caches.conversations.insert(conversation.row.id.clone(), epoch, conversation.clone());
        Ok((conversation, last.filter(|_| is_asked)))
    }

    /// Where it can start at once it is leased in the same commit, and its worker reads nothing back.
    fn add_run(
        &self,
        (tx, batch): (&mut Tx, &mut Batch),
        mut run: run::Model,
        conversation: &Arc<Conversation>,
        entry: Entry,
        is_next: bool,
    ) -> Result<run::Model> {
        // An asker holds a place while it waits, so its advisor must not need one.
        let slot = is_next.then(|| self.take_slot(&mut run, conversation.context.consultation.is_some())).flatten();
        batch.add(run::Entity::insert(run.clone().into_active_model()), 1);
        batch.add(event::Entity::insert(entry.row(&run, 0, run.created_at)?.into_active_model()), 1);
        let (service, conversation, stored) = (self.clone(), conversation.clone(), run.clone());
        tx.after_commit(move || {
            match slot {
                Some(slot) => service.assign_new(slot, stored, conversation.clone(), entry),
                None => service.note_backlog(),
            }
            service.announce(&conversation.row.id);
        });
        Ok(run)
    }
}

fn key_hash(conversation: &Conversation, key: &str) -> String {
    digest(&[&conversation.row.starter_id, &conversation.row.agent_id, key])
}

pub(crate) fn new_run(
    permit: &Permit<Chat>,
    conversation: &Conversation,
    version: &Version,
    position: i32,
    idempotency: Option<(String, String)>,
) -> Result<run::Model> {
    let (agent, asked) = (permit.agent(), conversation.context.consultation.as_ref());
    let payer_id = asked.map_or(&agent.organization_id, |asked| &asked.payer_id).clone();
    let mut billed: Vec<&str> =
        asked.iter().flat_map(|asked| &asked.chain).chain([&agent.id, &payer_id]).map(String::as_str).collect();
    // Every job takes its locks in this one order.
    billed.sort_unstable();
    let (idempotency_key, input_hash) = idempotency.unzip();
    Ok(run::Model {
        id: new_id("run"),
        conversation_id: conversation.row.id.clone(),
        position,
        agent_id: agent.id.clone(),
        billed: billed.join(" "),
        payer_id,
        principal: to_json(&permit.caller().source)?,
        test: conversation.context.is_test(),
        version_id: version.row.id.clone(),
        revision: version.row.revision,
        status: RunStatus::Queued,
        open: true,
        stop_reason: None,
        error: None,
        fence: 0,
        lease_until: Time(0),
        cancel_requested: false,
        reserved: Money(0),
        attempt: None,
        cost: Money(0),
        steps: 0,
        earlier_cost: None,
        earlier_steps: None,
        refusals: 0,
        undone: false,
        rating: None,
        comment: None,
        dry_run: conversation.context.dry_run,
        idempotency_key,
        input_hash,
        created_at: Time::now(),
        ended_at: None,
    })
}
