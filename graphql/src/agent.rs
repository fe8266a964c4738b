use std::collections::HashMap;
use std::sync::Arc;

use ambit_service::access::{Action, Builder, Chat, Control, Edit, Inspect, Permit, See};
use ambit_service::agents::{
    AgentFilter, AgentInput, AgentOrder, AgentPatch, ChatWindow, LastRun, OwnerKind, VisitorPatch, VisitorRules,
};
use ambit_service::evidence::{Performance, Streak, Trust};
use ambit_service::records::{AgentStatus, CredentialKind, MemoryMode, Money, Time, VersionStatus};
use ambit_service::{Error, FaultCode, versions};
use async_graphql::{Context, ID, Object, SimpleObject};
use tokio::sync::OnceCell;

use crate::connection::Integration;
use crate::conversation::{Conversation, ConversationConnection};
use crate::limits::paged;
use crate::plumbing::{Ability, Called, DeletePayload, Result, attempt, connection, found, page, payload};
use crate::share::{PreviewLink, PreviewLinkConnection, Share, ShareKey, ShareKeyConnection};
use crate::version::{Version, VersionConnection};

pub(crate) struct Agent {
    permit: Permit<See>,
    siblings: Arc<Siblings>,
}

/// The agents of one page. What one of them needs is loaded for all, so no row costs a statement of its own.
#[derive(Default)]
struct Siblings {
    permits: Vec<Permit<See>>,
    versions: OnceCell<HashMap<String, Arc<versions::Version>>>,
    last_runs: OnceCell<HashMap<String, LastRun>>,
    spent: OnceCell<HashMap<String, Money>>,
}

/// What the caller may do with an agent.
#[derive(SimpleObject)]
struct AgentAbilities {
    /// Read its configuration.
    inspect: Ability,
    /// Start a conversation with its deployed version.
    run: Ability,
    /// Change, test, pause, duplicate and export it.
    edit: Ability,
    /// Deploy and roll back.
    deploy: Ability,
    /// Share it, and open it to visitors.
    share: Ability,
    /// Delete it.
    delete: Ability,
    /// Read other people's conversations with it.
    review: Ability,
    /// Name a record or a group when starting a conversation.
    host: Ability,
    /// Change its memory setting.
    change_memory: Ability,
}

connection!(AgentConnection of Agent);

payload! {
    /// The result of a change to an agent.
    AgentPayload {
        /// The agent as it is now.
        agent: Agent,
    }
}

impl From<Permit<See>> for AgentPayload {
    fn from(permit: Permit<See>) -> Self {
        Self::new(Agent::new(permit))
    }
}

impl Agent {
    pub fn new(permit: Permit<See>) -> Self {
        Self { siblings: Arc::new(Siblings { permits: vec![permit.clone()], ..Siblings::default() }), permit }
    }

    fn inspected<T>(&self, value: Option<T>) -> Option<T> {
        value.filter(|_| self.permit.rights().allows(Action::Inspect))
    }

    async fn current(&self, ctx: &Context<'_>, id: Option<&String>) -> Result<Option<Arc<versions::Version>>> {
        let versions = self
            .siblings
            .versions
            .get_or_try_init(|| Box::pin(ctx.service().current_versions(&self.siblings.permits)))
            .await?;
        Ok(id.and_then(|id| versions.get(id)).cloned())
    }
}

/// An agent. Fields that say "for inspectors" are null for a caller who may only run it.
#[Object]
impl Agent {
    /// It never changes.
    async fn id(&self) -> ID {
        ID::from(&self.permit.agent().id)
    }

    /// Its name for teammates.
    async fn name(&self) -> &str {
        &self.permit.agent().name
    }

    /// Unique in its organization. Exports name it by this.
    async fn slug(&self) -> &str {
        &self.permit.agent().slug
    }

    /// One line on what it is for.
    async fn description(&self, ctx: &Context<'_>) -> Result<Option<String>> {
        let Some(text) = &self.permit.agent().description else { return Ok(None) };
        Ok(Some(ctx.service().shown_text(&self.permit, text).await?))
    }

    /// Whether it takes messages.
    async fn status(&self) -> AgentStatus {
        self.permit.agent().status
    }

    /// Whether a user or an organization owns it.
    async fn owner(&self) -> OwnerKind {
        if self.permit.agent().owner_user_id.is_some() { OwnerKind::User } else { OwnerKind::Organization }
    }

    /// That user's or organization's id, for inspectors.
    async fn owner_id(&self) -> Option<ID> {
        let agent = self.permit.agent();
        self.inspected(Some(agent.owner_user_id.as_ref().unwrap_or(&agent.organization_id).into()))
    }

    /// The folder that it is filed in, for its own organization's users.
    async fn folder_id(&self) -> Option<ID> {
        let is_colleague =
            self.permit.caller().user().is_some_and(|user| user.organization_id == self.permit.agent().organization_id);
        self.permit.agent().folder_id.as_ref().filter(|_| is_colleague).map(ID::from)
    }

    /// What it keeps between conversations.
    async fn memory(&self) -> MemoryMode {
        self.permit.agent().memory
    }

    /// Whether it has stored something, after which `memory` cannot change.
    async fn memory_locked(&self) -> bool {
        self.permit.agent().memory_locked
    }

    /// Someone who returns within this many hours is put back in their last conversation.
    async fn continuity_hours(&self) -> Option<i32> {
        self.permit.agent().continuity_hours
    }

    /// The most that it may spend in a UTC month, for inspectors.
    async fn monthly_limit_usd(&self) -> Option<i32> {
        self.inspected(self.permit.agent().monthly_limit_usd)
    }

    /// What the caller may see of its spend this UTC month: all of it for inspectors, and none for others.
    async fn spent_this_month_usd(&self, ctx: &Context<'_>) -> Result<Money> {
        let spent = self
            .siblings
            .spent
            .get_or_try_init(|| Box::pin(ctx.service().spent_this_month(&self.siblings.permits)))
            .await?;
        Ok(spent.get(&self.permit.agent().id).copied().unwrap_or_default())
    }

    /// The version that answers conversations.
    async fn deployed_version(&self, ctx: &Context<'_>) -> Result<Option<Version>> {
        Ok(self
            .current(ctx, self.permit.agent().deployed_version_id.as_ref())
            .await?
            .map(|version| Version::new(&self.permit, version)))
    }

    /// Its newest version. For a caller who may only run it, the deployed one.
    async fn latest_version(&self, ctx: &Context<'_>) -> Result<Version> {
        let agent = self.permit.agent();
        let id = self
            .inspected(Some(&agent.latest_version_id))
            .or(agent.deployed_version_id.as_ref())
            .unwrap_or(&agent.latest_version_id);
        let version = self
            .current(ctx, Some(id))
            .await?
            .ok_or_else(|| FaultCode::Conflict.because("The version has just been deleted."))?;
        Ok(Version::new(&self.permit, version))
    }

    /// Whether its newest version is a draft that differs from the deployed one, for inspectors.
    async fn has_undeployed_changes(&self, ctx: &Context<'_>) -> Result<Option<bool>> {
        let agent = self.permit.agent();
        let (latest, deployed) = (
            self.current(ctx, Some(&agent.latest_version_id)).await?,
            self.current(ctx, agent.deployed_version_id.as_ref()).await?,
        );
        Ok(self.inspected(latest.map(|latest| {
            latest.row.status == VersionStatus::Draft && deployed.is_none_or(|deployed| latest.differs_from(&deployed))
        })))
    }

    /// Its versions, newest first, for inspectors.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn versions(
        &self,
        ctx: &Context<'_>,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<Option<VersionConnection>> {
        let Ok(permit) = self.permit.to::<Inspect>() else { return Ok(None) };
        Ok(Some(
            ctx.service()
                .versions(&permit, &page(first, after))
                .await?
                .map(|version| Version::new(&permit, version))
                .into(),
        ))
    }

    /// Its latest run that was no test, for inspectors.
    async fn last_run(&self, ctx: &Context<'_>) -> Result<Option<LastRun>> {
        let runs = self
            .siblings
            .last_runs
            .get_or_try_init(|| Box::pin(ctx.service().last_runs(&self.siblings.permits)))
            .await?;
        Ok(runs.get(&self.permit.agent().id).cloned())
    }

    /// What a chat window shows for its deployed version.
    async fn chat_window(&self, ctx: &Context<'_>) -> Result<Option<ChatWindow>> {
        Ok(ctx.service().chat_window(&self.permit).await?)
    }

    /// The caller's own conversations with it, newest first. `everyones` is a review, and is logged.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn conversations(
        &self,
        ctx: &Context<'_>,
        #[graphql(default)] everyones: bool,
        filter: Option<ambit_service::desk::ConversationFilter>,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<ConversationConnection> {
        Ok(ctx
            .service()
            .conversations(&self.permit, everyones, &filter.unwrap_or_default(), &page(first, after))
            .await?
            .map(Conversation)
            .into())
    }

    /// Its connection in each environment, for inspectors.
    async fn integrations(&self, ctx: &Context<'_>) -> Result<Option<Vec<Integration>>> {
        let Ok(permit) = self.permit.to::<Inspect>() else { return Ok(None) };
        Ok(Some(ctx.service().integrations(&permit).await?.iter().map(Integration::of).collect()))
    }

    /// Who has access, for those with Full Control.
    async fn shares(&self, ctx: &Context<'_>) -> Result<Option<Vec<Share>>> {
        let Ok(permit) = self.permit.to::<Control>() else { return Ok(None) };
        Ok(Some(ctx.service().shares(&permit).await?.into_iter().map(Share::of).collect()))
    }

    /// Its share keys, newest first, for those with Full Control.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn share_keys(
        &self,
        ctx: &Context<'_>,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<Option<ShareKeyConnection>> {
        let Ok(permit) = self.permit.to::<Control>() else { return Ok(None) };
        Ok(Some(
            ctx.service()
                .agent_keys(&permit, CredentialKind::ShareKey, &page(first, after))
                .await?
                .map(ShareKey::of)
                .into(),
        ))
    }

    /// Its preview links, newest first, for those with Full Control.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn preview_links(
        &self,
        ctx: &Context<'_>,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<Option<PreviewLinkConnection>> {
        let Ok(permit) = self.permit.to::<Control>() else { return Ok(None) };
        Ok(Some(
            ctx.service()
                .agent_keys(&permit, CredentialKind::PreviewLink, &page(first, after))
                .await?
                .map(PreviewLink::of)
                .into(),
        ))
    }

    /// While it has public access, the bearer token that any page may hold.
    async fn public_key(&self) -> Option<String> {
        self.permit.public_key()
    }

    /// While it has public access, the address of its chat page.
    async fn chat_url(&self, ctx: &Context<'_>) -> Option<String> {
        self.permit.agent().public.then(|| ctx.service().chat_url(&self.permit.agent().id, None))
    }

    /// Its trust score, for inspectors. Null until there is evidence.
    #[graphql(complexity = 2000)]
    async fn trust(&self, ctx: &Context<'_>) -> Result<Option<Trust>> {
        let Ok(permit) = self.permit.to::<Inspect>() else { return Ok(None) };
        Ok(Box::pin(ctx.service().trust(&permit)).await?)
    }

    /// How each version's real runs went, by default over 30 days. For inspectors.
    #[graphql(complexity = 2000)]
    async fn performance(&self, ctx: &Context<'_>, since: Option<Time>) -> Result<Option<Vec<Performance>>> {
        let Ok(permit) = self.permit.to::<Inspect>() else { return Ok(None) };
        Ok(Some(Box::pin(ctx.service().performance(&permit, since)).await?))
    }

    /// The tools that people have been approving, for inspectors.
    async fn earned_autonomy(&self, ctx: &Context<'_>) -> Result<Option<Vec<Streak>>> {
        let Ok(permit) = self.permit.to::<Inspect>() else { return Ok(None) };
        Ok(Some(Box::pin(ctx.service().streaks(&permit)).await?))
    }

    /// The limits on its visitors, for those with Full Control.
    async fn visitor_rules(&self) -> Result<Option<VisitorRules>> {
        Ok(self.permit.to::<Control>().ok().map(|permit| permit.visitor_rules()).transpose()?)
    }

    /// What the caller may do with it.
    async fn viewer_can(&self, ctx: &Context<'_>) -> Result<AgentAbilities> {
        let (agent, edit) = (self.permit.agent(), || self.permit.to::<Edit>());
        let may = |action: Action| Ability::unless((!self.permit.rights().allows(action)).then(|| action.refusal()));
        let unless =
            |stops: bool, why: &str| if stops { Err(FaultCode::Conflict.because(why)) } else { Ok::<_, Error>(()) };
        Ok(AgentAbilities {
            inspect: may(Action::Inspect),
            run: Ability::of(
                self.permit.to::<Chat>().and(unless(agent.status != AgentStatus::Active, "This agent is not active.")),
            )?,
            edit: may(Action::Edit),
            deploy: Ability::of(async { ctx.service().check_deployer(&edit()?).await }.await)?,
            share: may(Action::Control),
            delete: may(Action::Control),
            review: may(Action::Review),
            host: may(Action::Host),
            change_memory: Ability::of(
                edit().and(unless(agent.memory_locked, "The agent has stored memories under this setting.")),
            )?,
        })
    }

    /// When it was made.
    async fn created_at(&self) -> Time {
        self.permit.agent().created_at
    }

    /// When it or one of its versions last changed.
    async fn updated_at(&self) -> Time {
        self.permit.agent().updated_at
    }
}

#[derive(Default)]
pub(crate) struct Queries;

#[Object(name = "AgentQueries")]
impl Queries {
    /// One agent.
    async fn agent(&self, ctx: &Context<'_>, id: ID) -> Result<Option<Agent>> {
        found(ctx.permit(&id).await.map(Agent::new))
    }

    /// The agents that the caller can see. `search` finds words in names, slugs and descriptions.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn agents(
        &self,
        ctx: &Context<'_>,
        first: Option<i32>,
        after: Option<String>,
        search: Option<String>,
        filter: Option<AgentFilter>,
        #[graphql(default)] order_by: AgentOrder,
        #[graphql(default)] reverse: bool,
    ) -> Result<AgentConnection> {
        let agents = Box::pin(ctx.service().agents(
            ctx.caller(),
            search,
            filter.unwrap_or_default(),
            (order_by, reverse),
            &page(first, after),
        ))
        .await?;
        let siblings = Arc::new(Siblings { permits: agents.nodes.clone(), ..Siblings::default() });
        Ok(agents.map(|permit| Agent { permit, siblings: siblings.clone() }).into())
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

async fn set_status(ctx: &Context<'_>, id: &str, status: AgentStatus) -> Result<AgentPayload> {
    attempt(async { Ok(ctx.service().set_agent_status(&ctx.permit(id).await?, status).await?.into()) }).await
}

#[Object(name = "AgentMutations")]
impl Mutations {
    /// Makes an agent with one draft version. For builders.
    async fn agent_create(&self, ctx: &Context<'_>, input: AgentInput) -> Result<AgentPayload> {
        attempt(async { Ok(ctx.service().create_agent(&ctx.member()?, input).await?.into()) }).await
    }

    /// Changes what belongs to the agent across its versions.
    async fn agent_update(&self, ctx: &Context<'_>, id: ID, patch: AgentPatch) -> Result<AgentPayload> {
        attempt(async { Ok(ctx.service().update_agent(&ctx.permit(&id).await?, patch).await?.into()) }).await
    }

    /// Stops it taking messages. Editors can still test it.
    async fn agent_pause(&self, ctx: &Context<'_>, id: ID) -> Result<AgentPayload> {
        set_status(ctx, &id, AgentStatus::Paused).await
    }

    /// Undoes a pause or an archiving.
    async fn agent_resume(&self, ctx: &Context<'_>, id: ID) -> Result<AgentPayload> {
        set_status(ctx, &id, AgentStatus::Active).await
    }

    /// Stops it taking messages, and takes it out of lists.
    async fn agent_archive(&self, ctx: &Context<'_>, id: ID) -> Result<AgentPayload> {
        set_status(ctx, &id, AgentStatus::Archived).await
    }

    /// Copies its latest version and its files into a new agent of the caller's organization.
    async fn agent_duplicate(&self, ctx: &Context<'_>, id: ID) -> Result<AgentPayload> {
        attempt(async { Ok(ctx.service().duplicate_agent(&ctx.permit(&id).await?, &ctx.member()?).await?.into()) })
            .await
    }

    /// Erases it with its versions, files, conversations, memory and keys.
    async fn agent_delete(&self, ctx: &Context<'_>, id: ID) -> Result<DeletePayload> {
        attempt(async {
            ctx.service().delete_agent(&ctx.permit(&id).await?).await.map(|()| DeletePayload::new(id.clone()))
        })
        .await
    }

    /// Deploys again the version that was live before the present one.
    async fn agent_roll_back(&self, ctx: &Context<'_>, id: ID) -> Result<AgentPayload> {
        attempt(async { Ok(ctx.service().roll_back(&ctx.permit(&id).await?).await?.into()) }).await
    }

    /// Makes the caller its owner. From another organization, that needs `acknowledgeMove`: the agent loses its
    /// connections, keys, conversations and memory.
    async fn agent_take_ownership(
        &self,
        ctx: &Context<'_>,
        id: ID,
        #[graphql(default)] acknowledge_move: bool,
    ) -> Result<AgentPayload> {
        attempt(async {
            Ok(ctx
                .service()
                .take_ownership(&ctx.permit(&id).await?, &ctx.member::<Builder>()?, acknowledge_move)
                .await?
                .into())
        })
        .await
    }

    /// Opens it to anyone, or closes it, and sets the limits on visitors. Opening it needs a monthly limit.
    async fn agent_set_public_access(
        &self,
        ctx: &Context<'_>,
        id: ID,
        public: bool,
        visitors: Option<VisitorPatch>,
    ) -> Result<AgentPayload> {
        attempt(async {
            Ok(ctx
                .service()
                .set_public_access(&ctx.permit(&id).await?, public, visitors.unwrap_or_default())
                .await?
                .into())
        })
        .await
    }
}
