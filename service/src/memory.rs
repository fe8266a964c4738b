//! What an agent keeps between conversations. Every read and write names one scope, and no other.

use ambit_entity::{MemoryMode, Time, agent, conversation, event, lead, note, run};
use async_graphql::{ID, InputObject};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, Condition, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use serde_json::json;

use crate::access::{Action, Member, Permit, See, Viewer};
use crate::error::Faults;
use crate::privacy::mask_contacts;
use crate::runs::{Entry, Standing};
use crate::store::Tx;
use crate::{Error, FaultCode, Page, Paged, Result, Service, from_json, new_id};

const LONGEST_NOTE: usize = 500;
/// A search of earlier conversations reads this far back.
const SEARCHED_CONVERSATIONS: u64 = 200;
const SEARCHED_MESSAGES: u64 = 2000;
/// Ranking this many texts takes less time than handing them to another thread.
const RANKED_IN_PLACE: usize = 20;

/// One of an agent's memories in the caller's organization and environment. With neither field, the common one.
#[derive(Default, InputObject)]
#[graphql(name = "MemoryInput")]
pub struct Whose {
    /// A group of a shared memory.
    pub group_key: Option<String>,
    /// A person of a per-person memory.
    pub user_id: Option<ID>,
}

/// Environments hold no slash, so no key can spell another scope.
pub(crate) fn scope(
    organization_id: &str,
    environment: &str,
    group_key: Option<&str>,
    person_id: Option<&str>,
) -> String {
    let subject = group_key.map(|key| format!("group:{key}")).or(person_id.map(|id| format!("person:{id}")));
    format!("{organization_id}/{environment}/{}", subject.unwrap_or_default())
}

/// Both forms of a record Id reach one memory. Any other key is exact.
pub(crate) fn group_key(given: String) -> String {
    ambit_salesforce::RecordId::parse(&given).map_or(given, |id| id.to_string())
}

fn notes_in(agent_id: &str, scope: &str) -> sea_orm::Select<note::Entity> {
    note::Entity::find().filter(note::Column::AgentId.eq(agent_id)).filter(note::Column::Scope.eq(scope))
}

impl Tx {
    pub(crate) async fn lock_memory(&self, agent: &agent::Model) -> Result<()> {
        let lock = agent::Entity::update_many().col_expr(agent::Column::MemoryLocked, Expr::value(true));
        let locked = lock
            .filter(agent::Column::Id.eq(&agent.id))
            .filter(agent::Column::Memory.eq(agent.memory))
            .exec(&**self)
            .await?;
        FaultCode::Conflict.unless(
            locked.rows_affected == 1,
            "",
            "The agent's memory setting has just changed. Try again.",
        )
    }

    /// The same text is never kept twice.
    async fn add_note(&self, note: note::Model, most: u64) -> Result<note::Model> {
        check_note(&note.text)?;
        if let Some(same) =
            notes_in(&note.agent_id, &note.scope).filter(note::Column::Text.eq(&note.text)).one(&**self).await?
        {
            return Ok(same);
        }
        let has_room = notes_in(&note.agent_id, &note.scope).count(&**self).await? < most;
        FaultCode::LimitReached.unless(has_room, "", format!("A memory holds at most {most} notes."))?;
        self.insert(note.clone()).await.map(|()| note)
    }
}

fn new_note(agent_id: &str, scope: String, text: &str) -> note::Model {
    let (agent_id, text) = (agent_id.to_owned(), text.trim().to_owned());
    note::Model {
        id: new_id("not"),
        agent_id,
        scope,
        text,
        conversation_id: None,
        author_id: None,
        created_at: Time::now(),
    }
}

fn check_note(text: &String) -> Result<()> {
    let mut faults = Faults::under("");
    faults.text("text", text, 1, LONGEST_NOTE);
    faults.finish()
}

/// What a run may do with its own memory.
impl Standing {
    /// With no lasting memory, notes last one conversation. A consultation has none at all.
    fn note_scope(&self) -> Option<String> {
        let passing = || format!("conversation/{}", self.conversation.row.id);
        self.conversation
            .context
            .consultation
            .is_none()
            .then(|| self.conversation.row.memory_scope.clone().unwrap_or_else(passing))
    }

    pub fn has_lasting_memory(&self) -> bool {
        self.conversation.row.memory_scope.is_some()
    }

    pub async fn save_note(&self, text: &str) -> Result<()> {
        let scope = self.note_scope().ok_or_else(|| FaultCode::Forbidden.because("A consultation keeps no notes."))?;
        let note = note::Model {
            conversation_id: Some(self.conversation.row.id.clone()),
            ..new_note(&self.run.agent_id, scope, text)
        };
        let tx = self.service.store.begin().await?;
        tx.check_fence(&self.run).await?;
        tx.add_note(note, self.service.limits.notes).await?;
        tx.commit().await
    }

    /// The notes that match best, and then, if `fill`, the newest.
    pub async fn recall_notes(&self, query: &str, most: usize, fill: bool) -> Result<Vec<String>> {
        let Some(scope) = self.note_scope() else { return Ok(Vec::new()) };
        let notes = notes_in(&self.run.agent_id, &scope)
            .order_by_desc(note::Column::Id)
            .select_only()
            .column(note::Column::Text);
        best(query, notes.into_tuple().all(&self.service.store.db).await?, most, fill).await
    }

    pub async fn recall_messages(&self, query: &str, most: usize) -> Result<Vec<String>> {
        let Some(scope) = &self.conversation.row.memory_scope else { return Ok(Vec::new()) };
        let earlier = conversation::Entity::find()
            .select_only()
            .column(conversation::Column::Id)
            .filter(conversation::Column::AgentId.eq(&self.run.agent_id))
            .filter(conversation::Column::MemoryScope.eq(scope))
            .filter(conversation::Column::Id.ne(&self.conversation.row.id))
            .order_by_desc(conversation::Column::Id)
            .limit(SEARCHED_CONVERSATIONS);
        self.search_messages(event::Column::ConversationId.in_subquery(earlier.into_query()), query, most).await
    }

    /// This conversation's messages from runs before `position`.
    pub async fn recall_history(&self, position: i32, query: &str, most: usize) -> Result<Vec<String>> {
        let earlier = Condition::all()
            .add(event::Column::ConversationId.eq(&self.conversation.row.id))
            .add(event::Column::Position.lt(position));
        self.search_messages(earlier, query, most).await
    }

    async fn search_messages(
        &self,
        which: impl sea_orm::sea_query::IntoCondition,
        query: &str,
        most: usize,
    ) -> Result<Vec<String>> {
        let select = event::Entity::find()
            .filter(which)
            .filter(event::Column::IsMessage.eq(true))
            .order_by_desc(event::Column::ConversationId)
            .order_by_desc(event::Column::Position)
            .order_by_desc(event::Column::Seq);
        let rows = select.limit(SEARCHED_MESSAGES).all(&self.service.store.db).await?;
        // A message that was blocked, or cancelled before it was screened, must not reach a model by this road either.
        let blocked = run::Entity::find().filter(run::Column::Status.ne(ambit_entity::RunStatus::Completed));
        let blocked =
            blocked.filter(run::Column::Position.gte(rows.iter().map(|row| row.position).min().unwrap_or(i32::MAX)));
        let ids: std::collections::HashSet<&String> = rows.iter().map(|row| &row.conversation_id).collect();
        let blocked = blocked.filter(run::Column::ConversationId.is_in(ids)).all(&self.service.store.db).await?;
        let mut texts = Vec::new();
        for row in rows.iter().filter(|row| {
            !blocked.iter().any(|run| (&run.conversation_id, run.position) == (&row.conversation_id, row.position))
        }) {
            let entry: Entry = from_json(&row.entry)?;
            texts.extend(
                entry.message().map(|(author, text)| format!("{author:?}, {}: {text:.1500}", row.created_at.day())),
            );
        }
        best(query, texts, most, false).await
    }
}

async fn best(query: &str, texts: Vec<String>, most: usize, fill: bool) -> Result<Vec<String>> {
    let (query, is_quick) = (query.to_owned(), texts.len() <= RANKED_IN_PLACE);
    let choose = move || {
        let mut order = ambit_knowledge::rank(&query, texts.iter().map(String::as_str));
        order.truncate(most);
        let rest: Vec<usize> =
            (0..texts.len()).filter(|at| fill && !order.contains(at)).take(most - order.len()).collect();
        order.into_iter().chain(rest).map(|at| texts[at].clone()).collect()
    };
    Ok(if is_quick { choose() } else { tokio::task::spawn_blocking(choose).await? })
}

/// What people may do with an agent's memories.
impl Service {
    pub async fn notes(
        &self,
        permit: &Permit<See>,
        whose: Whose,
        search: Option<String>,
        page: &Page,
    ) -> Result<Paged<note::Model>> {
        let scope = managed_scope(permit, whose)?;
        if check_keeper(permit, &scope, Action::Inspect)? {
            self.store
                .begin()
                .await?
                .commit_as(permit, "memory.review", &permit.agent().id, json!({ "scope": scope }))
                .await?;
        }
        let masks = self.masks_contacts(permit).await?;
        // A search of the stored text would tell what a mask hides.
        FaultCode::Forbidden.unless(
            !masks || search.is_none(),
            "search",
            "This agent hides contact details from Viewers.",
        )?;
        let select = notes_in(&permit.agent().id, &scope).apply_if(search, |select, text| {
            use sea_orm::sea_query::{ExprTrait, Func};
            select.filter(
                Func::lower(Expr::col(note::Column::Text))
                    .like(crate::store::like_pattern("%", &text.to_ascii_lowercase())),
            )
        });
        let notes = page.newest_first(&self.store.db, select, note::Column::Id).await?;
        Ok(notes.map(|note| note::Model { text: if masks { mask_contacts(&note.text) } else { note.text }, ..note }))
    }

    pub async fn create_note(&self, permit: &Permit<See>, whose: Whose, text: &str) -> Result<note::Model> {
        let scope = managed_scope(permit, whose)?;
        check_keeper(permit, &scope, Action::Edit)?;
        FaultCode::Conflict.unless(
            permit.agent().memory != MemoryMode::None,
            "agentId",
            "This agent has no memory.",
        )?;
        let note = note::Model {
            author_id: permit.caller().identity().map(str::to_owned),
            ..new_note(&permit.agent().id, scope, text)
        };
        let tx = self.store.begin_change().await?;
        tx.lock_memory(permit.agent()).await?;
        let note = tx.add_note(note, self.limits.notes).await?;
        tx.commit_as(permit, "note.create", &note.id, json!({})).await.map(|()| note)
    }

    /// With no text, erases the note.
    pub async fn change_note(&self, member: &Member<Viewer>, id: &str, text: Option<String>) -> Result<note::Model> {
        let note = note::Entity::find_by_id(id).one(&self.store.db).await?;
        let note = note
            .filter(|note| note.scope.starts_with(member.organization_id()))
            .ok_or_else(|| Error::missing("note"))?;
        let permit = self.permit::<See>(member.caller(), &note.agent_id).await.map_err(|error| error.naming("note"))?;
        check_keeper(&permit, &note.scope, Action::Edit)?;
        text.iter().try_for_each(check_note)?;
        let tx = self.store.begin().await?;
        let mut note = tx.lock(note::Entity::find_by_id(id), "note").await?;
        let action = if let Some(text) = text {
            note.text = text.trim().to_owned();
            tx.save(note.clone()).await.map(|()| "note.update")?
        } else {
            note::Entity::delete_by_id(id).exec(&*tx).await.map(|_| "note.delete")?
        };
        tx.commit_as(&permit, action, id, json!({})).await.map(|()| note)
    }

    /// Erases the notes and conversations of one person or key, in every environment. Gives how many of each.
    pub async fn erase_memory(&self, permit: &Permit<See>, whose: Whose) -> Result<(u64, u64)> {
        let (member, agent_id) = (Member::<Viewer>::of(permit.caller())?, &permit.agent().id);
        let (group, person) = (whose.group_key.map(group_key), whose.user_id.map(|id| id.0));
        FaultCode::Invalid.unless(group.is_some() != person.is_some(), "memory", "Name a group key or a user.")?;
        let may = person.as_ref() == Some(&member.user().id) || permit.caller().is_admin_of(member.organization_id());
        FaultCode::Forbidden.unless(may, "", "Only an admin may erase what is held about someone else.")?;
        if let Some(id) = &person {
            self.user(&member, id).await?;
        }
        let mut tx = self.store.begin_change().await?;
        let environment_of = |scope: &str| scope.split('/').nth(1).unwrap_or_default().to_owned();
        let is_theirs = |found: &String| {
            *found == scope(member.organization_id(), &environment_of(found), group.as_deref(), person.as_deref())
        };
        let scopes = note::Entity::find()
            .select_only()
            .column(note::Column::Scope)
            .distinct()
            .filter(note::Column::AgentId.eq(agent_id));
        let scopes: Vec<String> =
            scopes.into_tuple::<String>().all(&*tx).await?.into_iter().filter(is_theirs).collect();
        let candidates = conversation::Entity::find().filter(conversation::Column::AgentId.eq(agent_id)).filter(
            match (&person, &group) {
                (Some(id), _) => conversation::Column::StarterId.eq(id),
                (_, key) => conversation::Column::Context.like(crate::store::like_pattern("%", &crate::to_json(key)?)),
            },
        );
        let mut ids = Vec::new();
        for row in candidates.all(&*tx).await? {
            let crate::runs::Conversation { row, context } = crate::runs::Conversation::read(row)?;
            ids.extend(
                (context.organization_id == member.organization_id()
                    && (group.is_none() || context.group_key == group))
                    .then_some(row.id),
            );
        }
        let erased = ids.len();
        let of_agent = || note::Entity::delete_many().filter(note::Column::AgentId.eq(agent_id));
        let mut notes = of_agent().filter(note::Column::Scope.is_in(scopes)).exec(&*tx).await?.rows_affected;
        for ids in ids.chunks(1000) {
            notes += of_agent().filter(note::Column::ConversationId.is_in(ids)).exec(&*tx).await?.rows_affected;
            lead::Entity::delete_many().filter(lead::Column::ConversationId.is_in(ids)).exec(&*tx).await?;
        }
        self.erase_conversations(&mut tx, ids).await?;
        tx.commit_as(
            permit,
            "memory.erase",
            agent_id,
            json!({"userId": person, "notes": notes, "conversations": erased}),
        )
        .await?;
        Ok((notes, erased as u64))
    }

    /// An agent that moves to another organization takes none of what it heard with it.
    pub(crate) async fn erase_history(&self, tx: &mut Tx, agent_id: &str) -> Result<()> {
        self.abandon_runs(tx, run::Column::AgentId.eq(agent_id)).await?;
        conversation::Entity::delete_many().filter(conversation::Column::AgentId.eq(agent_id)).exec(&**tx).await?;
        note::Entity::delete_many().filter(note::Column::AgentId.eq(agent_id)).exec(&**tx).await?;
        // These act as someone of the old organization, or with its secrets.
        macro_rules! erase {
            ($($table:ident),*) => { $(ambit_entity::$table::Entity::delete_many().filter(ambit_entity::$table::Column::AgentId.eq(agent_id)).exec(&**tx).await?;)* };
        }
        erase!(secret, service_link, alarm, trigger, webhook, evaluation, streak);
        Ok(())
    }
}

fn managed_scope(permit: &Permit<See>, whose: Whose) -> Result<String> {
    let member = Member::<Viewer>::of(permit.caller())?;
    let is_personal = permit.agent().memory == MemoryMode::PerPerson;
    let fits = if is_personal { whose.group_key.is_none() } else { whose.user_id.is_none() };
    FaultCode::Invalid.unless(fits, "memory", "A shared memory has group keys, and a per-person one has users.")?;
    let person = is_personal.then(|| whose.user_id.map_or_else(|| member.user().id.clone(), |id| id.0));
    Ok(scope(
        member.organization_id(),
        &permit.caller().environment,
        whose.group_key.map(group_key).as_deref(),
        person.as_deref(),
    ))
}

/// A person's memory is theirs and their admins'. Gives whether an admin is looking at someone else's.
fn check_keeper(permit: &Permit<See>, scope: &str, shared_need: Action) -> Result<bool> {
    let member = Member::<Viewer>::of(permit.caller())?;
    let is_admin = permit.caller().is_admin_of(member.organization_id());
    let person = scope.splitn(3, '/').nth(2).and_then(|subject| subject.strip_prefix("person:"));
    let may = is_admin || person.map_or(permit.rights().allows(shared_need), |id| id == member.user().id);
    FaultCode::Forbidden.unless(may, "", "You may not manage this memory.")?;
    Ok(person.is_some_and(|id| id != member.user().id))
}
