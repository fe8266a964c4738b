//! Who may read a conversation, and reading it.

use std::sync::Arc;

use ambit_entity::{Time, conversation, event, run};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use serde_json::json;
use tokio::sync::OnceCell;

use super::{Author, Conversation, Entry};
use crate::access::{Action, Caller, Permit, See};
use crate::privacy::masked_if;
use crate::salesforce::RecordChange;
use crate::{Error, FaultCode, Page, Paged, Result, Service, from_json};

/// Proof that a caller may know of a conversation, and how much of it they may read.
pub struct Sight {
    pub permit: Permit<See>,
    pub conversation: Arc<Conversation>,
    /// They started it, or hold its token.
    pub(crate) is_own: bool,
    /// An approver may not.
    pub(crate) reads: bool,
    pub(crate) masks: bool,
}

pub struct Run {
    pub row: Arc<run::Model>,
    pub sight: Arc<Sight>,
    entries: OnceCell<Vec<(Time, Arc<Entry>)>>,
}

#[derive(Clone)]
pub struct Message {
    pub id: String,
    pub author: Author,
    pub text: String,
    pub attachments: Vec<String>,
    pub created_at: Time,
}

impl Message {
    pub(super) fn of(
        conversation_id: &str,
        (position, seq): (i32, i32),
        created_at: Time,
        entry: &Entry,
    ) -> Option<Self> {
        let (author, text) = entry.message()?;
        let attachments = if let Entry::Asked { attachments, .. } = entry {
            attachments.iter().map(|file| file.name.clone()).collect()
        } else {
            Vec::new()
        };
        let id = format!("msg_{}_{position}_{seq}", conversation_id.trim_start_matches("cnv_"));
        Some(Self { id, author, text: text.to_owned(), attachments, created_at })
    }
}

impl Run {
    pub(crate) fn new(row: impl Into<Arc<run::Model>>, sight: Arc<Sight>) -> Self {
        Self { row: row.into(), sight, entries: OnceCell::new() }
    }
}

/// The environment counts, or a sandbox's credential could write into production.
fn is_own(caller: &Caller, conversation: &Conversation) -> bool {
    match &caller.conversation_id {
        Some(id) => *id == conversation.row.id,
        None => {
            caller.identity() == Some(&conversation.row.starter_id)
                && caller.environment == conversation.context.environment
        }
    }
}

impl Sight {
    pub(super) fn of_starter(permit: Permit<See>, conversation: Arc<Conversation>) -> Arc<Self> {
        Arc::new(Self { permit, conversation, is_own: true, reads: true, masks: false })
    }

    pub(super) fn of_approver(permit: Permit<See>, conversation: Arc<Conversation>) -> Arc<Self> {
        let is_own = is_own(permit.caller(), &conversation);
        Arc::new(Self { permit, conversation, is_own, reads: is_own, masks: false })
    }

    /// Tools' results, models, errors from providers and the like show how the agent is built.
    pub fn sees_details(&self) -> bool {
        self.reads && self.permit.rights().allows(Action::Inspect)
    }

    pub fn reads(&self) -> bool {
        self.reads
    }

    /// The group key and the host context.
    pub fn context(&self) -> Result<Arc<(Option<String>, ambit_salesforce::gate::Bindings)>> {
        let context = Some(&self.conversation.context).filter(|_| self.reads);
        masked_if(
            self.masks,
            Arc::new(
                context.map(|context| (context.group_key.clone(), context.host_context.clone())).unwrap_or_default(),
            ),
        )
    }

    /// Each that is given must be what the conversation started with.
    pub fn check_is_about(
        &self,
        agent_id: Option<&str>,
        group_key: Option<String>,
        record_id: Option<String>,
    ) -> Result<()> {
        let (Conversation { row, context }, same) = (&*self.conversation, crate::memory::group_key);
        let own_record =
            context.host_context.get("sfdc_record_id").and_then(|id| id.as_str()).map(|id| same(id.to_owned()));
        let fits = agent_id.is_none_or(|id| id == row.agent_id)
            && group_key.is_none_or(|key| Some(same(key)) == context.group_key)
            && record_id.is_none_or(|id| Some(same(id)) == own_record);
        FaultCode::Conflict.unless(
            fits,
            "conversationId",
            "This conversation is with another agent, group key or record.",
        )
    }

    pub(super) fn check_canceller(&self) -> Result<()> {
        FaultCode::Forbidden.unless(
            self.is_own || self.permit.rights().allows(Action::Control),
            "",
            "You may not cancel this run.",
        )
    }
}

impl Service {
    /// Reading someone else's conversation is a review, and is logged.
    pub async fn conversation(&self, caller: &Arc<Caller>, id: &str) -> Result<Arc<Sight>> {
        let sight = self.sight(caller, id).await?;
        if !sight.is_own {
            Box::pin(async {
                self.store.begin().await?.commit_as(&sight.permit, "conversation.review", id, json!({})).await
            })
            .await?;
        }
        Ok(sight)
    }

    pub async fn run(&self, caller: &Arc<Caller>, id: &str) -> Result<Run> {
        let row = self.run_row(id).await?;
        let sight = self.conversation(caller, &row.conversation_id).await.map_err(|error| error.naming("run"))?;
        Ok(Run::new(row, sight))
    }

    /// The caller's own, or as a review everyone's.
    pub async fn conversations(
        &self,
        permit: &Permit<See>,
        everyones: bool,
        filter: &crate::desk::ConversationFilter,
        page: &Page,
    ) -> Result<Paged<Arc<Sight>>> {
        let (caller, agent_id) = (permit.caller(), &permit.agent().id);
        let mut select = conversation::Entity::find()
            .filter(conversation::Column::AgentId.eq(agent_id))
            .filter(filter.condition(agent_id));
        if everyones {
            FaultCode::Forbidden.unless(
                permit.rights().allows(Action::Review),
                "everyones",
                Action::Review.refusal(),
            )?;
            self.store
                .begin()
                .await?
                .commit_as(permit, "conversation.review", agent_id, json!({ "list": true }))
                .await?;
        } else {
            select = select.filter(match &caller.conversation_id {
                Some(id) => conversation::Column::Id.eq(id),
                None => conversation::Column::StarterId.eq(caller.identity().unwrap_or_default()),
            });
        }
        let masks = self.masks_contacts(permit).await?;
        let mut paged = page.newest_first(&self.store.db, select, conversation::Column::Id).await?.try_map(|row| {
            let conversation = Arc::new(Conversation::read(row)?);
            Ok(Arc::new(Sight {
                permit: permit.clone(),
                is_own: is_own(caller, &conversation),
                conversation,
                reads: true,
                masks,
            }))
        })?;
        paged.nodes.retain(|sight| everyones || sight.is_own);
        Ok(paged)
    }

    /// A token for a browser, and when it expires. Only the conversation's own caller gets one.
    pub fn token_for(&self, sight: &Sight) -> Result<Option<(String, Time)>> {
        sight.is_own.then(|| self.conversation_token(sight.permit.caller(), &sight.conversation.row.id)).transpose()
    }

    /// Oldest first, or with `reverse` newest first.
    pub async fn messages(&self, sight: &Sight, reverse: bool, page: &Page) -> Result<Paged<Message>> {
        use event::Column::{ConversationId, IsMessage, Position, Seq};
        let id = &sight.conversation.row.id;
        let select = event::Entity::find()
            .filter(ConversationId.eq(if sight.reads { id.as_str() } else { "" }))
            .filter(IsMessage.eq(true));
        let select = select.apply_if(page.key::<(i32, i32)>()?, |select, (position, seq)| {
            let (row, last) = (
                Expr::tuple([Expr::col(Position), Expr::col(Seq)]),
                Expr::tuple([Expr::val(position), Expr::val(seq)]),
            );
            select.filter(if reverse { row.lt(last) } else { row.gt(last) })
        });
        let order = if reverse { sea_orm::Order::Desc } else { sea_orm::Order::Asc };
        let rows = select
            .order_by(Position, order.clone())
            .order_by(Seq, order)
            .limit(page.limit()?)
            .all(&self.store.db)
            .await?;
        page.cut(rows, |row| (row.position, row.seq))?.try_map(|row| {
            let entry = masked_if(sight.masks, Arc::new(from_json(&row.entry)?))?;
            Message::of(id, (row.position, row.seq), row.created_at, &entry).ok_or_else(|| Error::missing("message"))
        })
    }

    /// Newest first.
    pub async fn runs(&self, sight: &Arc<Sight>, page: &Page) -> Result<Paged<Run>> {
        let select = run::Entity::find().filter(run::Column::ConversationId.eq(if sight.reads {
            sight.conversation.row.id.as_str()
        } else {
            ""
        }));
        let select =
            select.apply_if(page.key::<i32>()?, |select, position| select.filter(run::Column::Position.lt(position)));
        let rows = select.order_by_desc(run::Column::Position).limit(page.limit()?).all(&self.store.db).await?;
        Ok(page.cut(rows, |row| row.position)?.map(|row| Run::new(row, sight.clone())))
    }

    /// The run's log, as its sight may read it.
    pub async fn entries<'a>(&self, run: &'a Run) -> Result<&'a [(Time, Arc<Entry>)]> {
        let load = async {
            let entries = if run.sight.reads { self.entries_of(&run.row, 0).await? } else { Vec::new() };
            entries.into_iter().map(|(at, entry)| Ok((at, masked_if(run.sight.masks, entry)?))).collect::<Result<_>>()
        };
        run.entries.get_or_try_init(|| load).await.map(Vec::as_slice)
    }

    /// What the run changed in Salesforce. Old values may be more than the agent can read, so this is for editors.
    pub async fn changes(&self, run: &Run) -> Result<Option<Vec<RecordChange>>> {
        let may = run.sight.reads && run.sight.permit.rights().allows(Action::Edit);
        if may { self.changes_of(&run.row.id).await.map(Some) } else { Ok(None) }
    }

    pub async fn own_conversation(&self, caller: &Arc<Caller>, id: &str) -> Result<Arc<Sight>> {
        let sight = self.sight(caller, id).await?;
        FaultCode::Forbidden
            .unless(sight.is_own, "", "Only whoever started a conversation may write in it.")
            .map(|()| sight)
    }

    pub(crate) async fn sight(&self, caller: &Arc<Caller>, id: &str) -> Result<Arc<Sight>> {
        let conversation = self.load_conversation(id).await?;
        let permit = self
            .permit::<See>(caller, &conversation.row.agent_id)
            .await
            .map_err(|error| error.naming("conversation"))?;
        let is_own = is_own(caller, &conversation);
        if !is_own && !permit.rights().allows(Action::Review) {
            return Err(Error::missing("conversation"));
        }
        Ok(Arc::new(Sight { masks: self.masks_contacts(&permit).await?, permit, conversation, is_own, reads: true }))
    }

    pub(crate) async fn load_conversation(&self, id: &str) -> Result<Arc<Conversation>> {
        let load = || async { Ok(Arc::new(Conversation::read(self.stored_conversation(id).await?)?)) };
        self.caches.conversations.get(&self.store, &id.to_owned(), load).await
    }

    pub(crate) async fn stored_conversation(&self, id: &str) -> Result<conversation::Model> {
        conversation::Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("conversation"))
    }

    pub(crate) async fn run_row(&self, id: &str) -> Result<Arc<run::Model>> {
        match self.hub.live(id) {
            Some(live) => Ok(live.state.lock().run.clone()),
            None => Box::pin(self.stored_run(id)).await.map(Arc::new),
        }
    }

    pub(crate) async fn stored_run(&self, id: &str) -> Result<run::Model> {
        run::Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("run"))
    }

    pub(super) async fn entries_of(&self, run: &run::Model, from: i32) -> Result<Vec<(Time, Arc<Entry>)>> {
        match self.hub.live(&run.id) {
            Some(live) => Ok(live.state.lock().entries.iter().skip(from as usize).cloned().collect()),
            None => Box::pin(self.stored_entries(run, from)).await,
        }
    }

    pub(super) async fn stored_entries(&self, run: &run::Model, from: i32) -> Result<Vec<(Time, Arc<Entry>)>> {
        let rows = event::Entity::find()
            .filter(event::Column::ConversationId.eq(&run.conversation_id))
            .filter(event::Column::Position.eq(run.position));
        let rows =
            rows.filter(event::Column::Seq.gte(from)).order_by_asc(event::Column::Seq).all(&self.store.db).await?;
        rows.into_iter().map(|row| Ok((row.created_at, Arc::new(from_json(&row.entry)?)))).collect()
    }
}
