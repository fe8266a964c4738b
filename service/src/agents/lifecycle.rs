//! Creating, changing, copying and deleting agents.

use ambit_entity::{AgentStatus, GranteeKind, MemoryMode, ShareRole, Time, agent, organization, run, share};
use async_graphql::{ID, InputObject, MaybeUndefined};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect};
use serde_json::json;

use crate::access::{Builder, Control, Edit, Member, Need, Permit, See};
use crate::audit::Actor;
use crate::document::{Approach, Document};
use crate::error::Faults;
use crate::patch::{choices, set};
use crate::store::{Tx, like_pattern};
use crate::{Error, FaultCode, Result, Service, new_id};

const LONGEST_NAME: usize = 100;
const LONGEST_SLUG: usize = 60;

choices! {
    /// Who owns an agent.
    OwnerKind {
        /// The caller. Colleagues other than admins need a share to see it.
        User,
        /// The caller's organization. Colleagues use it by their roles.
        #[default]
        Organization,
    }
}

/// A new agent.
#[derive(InputObject)]
#[graphql(name = "AgentCreateInput")]
pub struct AgentInput {
    /// Up to 100 characters.
    pub name: String,
    /// One line on what it is for, up to 300 characters.
    pub description: Option<String>,
    /// Unique in the organization. Made from the name if omitted.
    pub slug: Option<String>,
    /// Who owns it.
    #[graphql(default)]
    pub owner: OwnerKind,
    /// It locks once the agent has stored something.
    #[graphql(default_with = "MemoryMode::None")]
    pub memory: MemoryMode,
    /// Its first version's approach.
    #[graphql(default)]
    pub approach: Approach,
    /// Where it is filed.
    pub folder_id: Option<ID>,
    /// An id from `templates`.
    pub template: Option<String>,
    /// Also takes the template's invented facts, to try it at once.
    #[graphql(default)]
    pub with_example: bool,
}

/// Changes to an agent. An omitted field is kept, and null clears it.
#[derive(Default, InputObject)]
pub struct AgentPatch {
    /// Up to 100 characters.
    pub name: MaybeUndefined<String>,
    /// Up to 300 characters.
    pub description: MaybeUndefined<String>,
    /// Small letters, digits and `-`. Unique in the organization.
    pub slug: MaybeUndefined<String>,
    /// It cannot change once the agent has stored something.
    pub memory: MaybeUndefined<MemoryMode>,
    /// From 1 to 720. Someone who returns within this many hours is put back in their last conversation.
    pub continuity_hours: MaybeUndefined<i32>,
    /// The most that it may spend in a UTC month. Null is no limit of its own, and 0 stops it.
    pub monthly_limit_usd: MaybeUndefined<i32>,
    /// Where it is filed.
    pub folder_id: MaybeUndefined<ID>,
}

pub(crate) fn blank(organization_id: &str, name: &str) -> agent::Model {
    agent::Model {
        id: new_id("agt"),
        organization_id: organization_id.to_owned(),
        owner_user_id: None,
        name: name.to_owned(),
        sort_name: String::new(),
        slug: String::new(),
        description: None,
        search_text: String::new(),
        status: AgentStatus::Draft,
        folder_id: None,
        memory: MemoryMode::None,
        memory_locked: false,
        continuity_hours: None,
        monthly_limit_usd: None,
        public: false,
        visitors: "{}".into(),
        deployed_version_id: None,
        latest_version_id: String::new(),
        last_version_number: 0,
        created_at: Time::now(),
        updated_at: Time::now(),
    }
}

/// Saves a locked agent, with the columns that lists sort and search by.
pub(crate) async fn touch(tx: &Tx, mut row: agent::Model) -> Result<()> {
    row.name = row.name.trim().to_owned();
    row.sort_name = row.name.to_lowercase();
    row.search_text =
        format!("{}\n{}\n{}", row.name, row.slug, row.description.as_deref().unwrap_or_default()).to_lowercase();
    tx.save(agent::Model { updated_at: Time::now(), ..row }).await
}

impl Tx {
    /// Every change to an agent, its versions or its shares takes this lock first.
    pub(crate) async fn lock_agent<N: Need>(&self, permit: &Permit<N>) -> Result<agent::Model> {
        let same_owner = agent::Column::OrganizationId.eq(&permit.agent().organization_id);
        self.lock(agent::Entity::find_by_id(&permit.agent().id).filter(same_owner), "agent").await
    }
}

impl Service {
    pub async fn create_agent(&self, builder: &Member<Builder>, input: AgentInput) -> Result<Permit<See>> {
        let template =
            super::templates().into_iter().find(|template| template.id == input.template.as_deref().unwrap_or("blank"));
        let template =
            template.ok_or_else(|| FaultCode::NotFound.at("input.template", "There is no such template."))?;
        let facts = template.example.filter(|_| input.with_example);
        let document = Document { approach: input.approach, facts, ..template.configuration };
        let row = agent::Model {
            owner_user_id: (input.owner == OwnerKind::User).then(|| builder.user().id.clone()),
            slug: input.slug.unwrap_or_default(),
            description: input.description,
            memory: input.memory,
            folder_id: input.folder_id.map(|id| id.0),
            ..blank(builder.organization_id(), &input.name)
        };
        let tx = self.store.begin_change().await?;
        let mut row = insert(&tx, row, Faults::under("input")).await?;
        tx.add_version(builder.caller(), &mut row, &document, &[]).await?;
        tx.put_scenarios(&row.id, template.scenarios).await?;
        self.finish_creating(tx, builder, row, "agent.create").await
    }

    /// The copy is a draft in the caller's organization, with no shares, keys, memory or other versions.
    pub async fn duplicate_agent(&self, source: &Permit<Edit>, builder: &Member<Builder>) -> Result<Permit<See>> {
        let original = source.agent();
        let at_home = original.organization_id == builder.organization_id();
        let latest = self.load_version(&original.latest_version_id).await?;
        let document = Document { model_key_id: None, secrets: Vec::new(), ..(*latest.document).clone() };
        let name = format!("{} (copy)", original.name.chars().take(LONGEST_NAME - 7).collect::<String>());
        let row = agent::Model {
            owner_user_id: original.owner_user_id.as_ref().map(|_| builder.user().id.clone()),
            description: original.description.clone(),
            folder_id: original.folder_id.clone().filter(|_| at_home),
            memory: original.memory,
            continuity_hours: original.continuity_hours,
            monthly_limit_usd: original.monthly_limit_usd,
            ..blank(builder.organization_id(), &name)
        };
        let mut tx = self.store.begin_change().await?;
        tx.lock_agent(source).await?;
        let mut row = insert(&tx, row, Faults::under("")).await?;
        let held = crate::knowledge::Held::at(&*tx, &latest.row.id, latest.row.revision).await?;
        let files = self.copy_files(&mut tx, held, &row).await?;
        tx.put_scenarios(&row.id, crate::evaluations::scripts_of(&*tx, &original.id).await?).await?;
        if at_home {
            tx.copy_integrations(&original.id, &row.id).await?;
        }
        tx.add_version(builder.caller(), &mut row, &document, &files).await?;
        self.finish_creating(tx, builder, row, "agent.duplicate").await
    }

    pub(super) async fn finish_creating(
        &self,
        tx: Tx,
        builder: &Member<Builder>,
        row: agent::Model,
        action: &str,
    ) -> Result<Permit<See>> {
        let (id, organization_id, detail) = (row.id.clone(), row.organization_id.clone(), settings(&row));
        touch(&tx, row).await?;
        tx.commit_as(
            Actor { caller: Some(builder.caller()), organization_id: &organization_id, agent_id: Some(&id) },
            action,
            &id,
            detail,
        )
        .await?;
        self.permit(builder.caller(), &id).await
    }

    pub async fn update_agent(&self, permit: &Permit<Edit>, patch: AgentPatch) -> Result<Permit<See>> {
        let tx = self.store.begin_change().await?;
        let before = tx.lock_agent(permit).await?;
        let (mut row, mut faults) = (before.clone(), Faults::under("patch"));
        set(&mut faults, "name", patch.name, &mut row.name);
        set(&mut faults, "slug", patch.slug, &mut row.slug);
        set(&mut faults, "memory", patch.memory, &mut row.memory);
        patch.description.update_to(&mut row.description);
        patch.continuity_hours.update_to(&mut row.continuity_hours);
        patch.monthly_limit_usd.update_to(&mut row.monthly_limit_usd);
        patch.folder_id.map_value(|id| id.0).update_to(&mut row.folder_id);
        check_change(&tx, permit, &before, &row, &mut faults).await?;
        faults.finish()?;
        let changes = json!(crate::versions::differences(&settings(&before), &settings(&row))?);
        touch(&tx, row).await?;
        tx.commit_as(permit, "agent.update", &before.id, changes).await?;
        self.permit(permit.caller(), &before.id).await
    }

    /// `Active` resumes, or restores from the archive.
    pub async fn set_agent_status(&self, permit: &Permit<Edit>, status: AgentStatus) -> Result<Permit<See>> {
        let tx = self.store.begin_change().await?;
        let row = tx.lock_agent(permit).await?;
        let is_deployed = row.deployed_version_id.is_some();
        FaultCode::Conflict.unless(
            is_deployed || status != AgentStatus::Paused,
            "",
            "Only an agent with a deployed version can be paused.",
        )?;
        let (status, action) = match status {
            AgentStatus::Paused => (status, "agent.pause"),
            AgentStatus::Archived => (status, "agent.archive"),
            _ => (if is_deployed { AgentStatus::Active } else { AgentStatus::Draft }, "agent.resume"),
        };
        touch(&tx, agent::Model { status, ..row }).await?;
        tx.commit_as(permit, action, &permit.agent().id, json!({})).await?;
        self.permit(permit.caller(), &permit.agent().id).await
    }

    /// Its versions, files, conversations, memory and keys go with it. Its spend and its audit entries stay.
    pub async fn delete_agent(&self, permit: &Permit<Control>) -> Result<()> {
        let mut tx = self.store.begin_change().await?;
        let row = tx.lock_agent(permit).await?;
        self.abandon_runs(&mut tx, run::Column::AgentId.eq(&row.id)).await?;
        self.release_all_files(&mut tx, &row.id).await?;
        share::Entity::delete_many().filter(share::Column::GranteeId.eq(&row.id)).exec(&*tx).await?;
        agent::Entity::delete_by_id(&row.id).exec(&*tx).await?;
        tx.commit_as(permit, "agent.delete", &row.id, json!({"name": row.name, "slug": row.slug})).await
    }
}

pub(super) fn settings(row: &agent::Model) -> serde_json::Value {
    json!({
        "name": row.name, "slug": row.slug, "description": row.description, "memory": row.memory, "folderId": row.folder_id,
        "continuityHours": row.continuity_hours, "monthlyLimitUsd": row.monthly_limit_usd,
    })
}

/// Checks and stores a new agent and its owner's share. The caller adds a version.
pub(super) async fn insert(tx: &Tx, mut row: agent::Model, mut faults: Faults) -> Result<agent::Model> {
    if row.slug.is_empty() {
        row.slug = free_slug(tx, &row.organization_id, &row.name).await?;
    }
    check(tx, &row, &mut faults).await?;
    faults.finish()?;
    tx.insert(row.clone()).await?;
    let (kind, owner) = row
        .owner_user_id
        .as_ref()
        .map_or((GranteeKind::Organization, &row.organization_id), |id| (GranteeKind::User, id));
    tx.insert(share::Model { owning: true, ..super::sharing::new_share(&row.id, kind, owner, ShareRole::FullControl) })
        .await?;
    Ok(row)
}

pub(super) async fn free_slug(tx: &Tx, organization_id: &str, name: &str) -> Result<String> {
    tx.lock(organization::Entity::find_by_id(organization_id), "organization").await?;
    let stem = crate::slug_of(name, "agent");
    let similar = agent::Entity::find()
        .select_only()
        .column(agent::Column::Slug)
        .filter(agent::Column::OrganizationId.eq(organization_id));
    let taken_by =
        async |filter| Ok::<_, Error>(similar.clone().filter(filter).into_tuple::<String>().all(&**tx).await?);
    if taken_by(agent::Column::Slug.eq(&stem)).await?.is_empty() {
        return Ok(stem);
    }
    let taken = taken_by(agent::Column::Slug.like(like_pattern("", &format!("{stem}-")))).await?;
    let highest = taken.iter().filter_map(|slug| slug.get(stem.len() + 1..)?.parse::<u32>().ok()).max();
    Ok(format!("{stem}-{}", u64::from(highest.unwrap_or(1)) + 1))
}

pub(super) async fn check_change(
    tx: &Tx,
    permit: &Permit<Edit>,
    before: &agent::Model,
    row: &agent::Model,
    faults: &mut Faults,
) -> Result<()> {
    if row.memory != before.memory && before.memory_locked {
        faults.add(
            FaultCode::Conflict,
            "memory",
            "The agent has stored memories under this setting. For another, create a new agent.",
        );
    }
    if row.memory == MemoryMode::Shared && tx.has_personal_connection(&row.id).await? {
        faults.add(
            FaultCode::Conflict,
            "memory",
            "An agent that acts with each person's own Salesforce rights cannot have a shared memory.",
        );
    }
    // The owner pays, so nobody from elsewhere may let it spend more.
    let is_raised = row.monthly_limit_usd.unwrap_or(i32::MAX) > before.monthly_limit_usd.unwrap_or(i32::MAX);
    if is_raised && permit.caller().organization_id != row.organization_id {
        faults.add(FaultCode::Forbidden, "monthlyLimitUsd", "Only the agent's own organization may raise its limit.");
    }
    if row.monthly_limit_usd.is_none() && super::visitors::is_open(tx, row).await? {
        faults.add(
            FaultCode::Conflict,
            "monthlyLimitUsd",
            "An agent with public access or a preview link needs a monthly limit.",
        );
    }
    check(tx, row, faults).await
}

async fn check(tx: &Tx, row: &agent::Model, faults: &mut Faults) -> Result<()> {
    faults.text("name", &row.name, 1, LONGEST_NAME);
    faults.text("description", &row.description, 0, 300);
    faults.identifier("slug", &row.slug, '-', LONGEST_SLUG);
    faults.range("continuityHours", row.continuity_hours, 1, 720);
    faults.range("monthlyLimitUsd", row.monthly_limit_usd, 0, i32::MAX);
    faults.require(
        row.continuity_hours.is_none() || row.memory != MemoryMode::None,
        "continuityHours",
        "Continuity needs a memory.",
    );
    let twins = agent::Entity::find()
        .filter(agent::Column::OrganizationId.eq(&row.organization_id))
        .filter(agent::Column::Slug.eq(&row.slug));
    if twins.filter(agent::Column::Id.ne(&row.id)).one(&**tx).await?.is_some() {
        faults.add(FaultCode::Conflict, "slug", "Another agent has this slug.");
    }
    if let Some(id) = &row.folder_id
        && super::folders::own(&row.organization_id, id).one(&**tx).await?.is_none()
    {
        faults.add(FaultCode::NotFound, "folderId", "There is no such folder.");
    }
    Ok(())
}
