//! Anonymous visitors: public access, their limits, and what a chat window shows.

use std::net::IpAddr;
use std::num::NonZeroU32;

use ambit_entity::{CredentialKind, Time, agent, credential};
use async_graphql::SimpleObject;
use governor::Quota;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde_json::json;

use crate::access::{AgentRecord, Chat, Control, PUBLIC_PREFIX, Permit, See};
use crate::error::Faults;
use crate::patch::patchable;
use crate::people::check_origins;
use crate::store::Tx;
use crate::{FaultCode, Result, Service, from_json, to_json};

patchable! {
    /// The limits on anonymous visitors, who come by public access or by a preview link.
    VisitorRules as "VisitorRules",
    /// Changes to the limits on visitors. An omitted field is kept, and a list replaces the list.
    VisitorPatch,
    required {
        /// How many messages and new conversations one network address may send in a minute, from 1 to 1,000.
        per_minute: i32 = 20,
    }
    optional {}
    lists {
        /// The exact origins whose pages may chat with the agent. This server's own always may.
        allowed_origins: String,
    }
}

/// What a chat window shows. Anyone who can see the agent may read it.
#[derive(SimpleObject)]
pub struct ChatWindow {
    /// The window's title.
    pub title: String,
    /// What the agent calls itself.
    pub nickname: String,
    /// A language tag for the window's own words. Null follows the page.
    pub language: Option<String>,
    /// The first message, with its variables filled in.
    pub welcome_message: Option<String>,
    /// Shown under the chat.
    pub disclaimer: Option<String>,
    /// Starter questions.
    pub suggested_prompts: Vec<String>,
    /// Whether to show an attach button.
    pub allow_attachments: bool,
    /// Its main colour, as `#rrggbb`.
    pub brand_color: Option<String>,
    /// The address of its logo.
    pub brand_logo_url: Option<String>,
    /// The origins of the pages that may embed it, and be sent its actions.
    pub allowed_origins: Vec<String>,
}

impl AgentRecord {
    pub(crate) fn visitor_rules(&self) -> Result<VisitorRules> {
        from_json(&self.row.visitors)
    }
}

impl Permit<See> {
    /// The bearer token of the agent's public access.
    pub fn public_key(&self) -> Option<String> {
        self.agent().public.then(|| format!("{PUBLIC_PREFIX}{}", self.agent().id))
    }
}

impl Permit<Control> {
    pub fn visitor_rules(&self) -> Result<VisitorRules> {
        self.record().visitor_rules()
    }
}

pub(super) fn require_limit(agent: &agent::Model) -> Result<()> {
    FaultCode::Conflict.unless(
        agent.monthly_limit_usd.is_some(),
        "",
        "Set the agent's monthly limit before opening it to visitors.",
    )
}

pub(super) async fn is_open(tx: &Tx, agent: &agent::Model) -> Result<bool> {
    use credential::Column;
    let links = credential::Entity::find()
        .filter(Column::AgentId.eq(&agent.id))
        .filter(Column::Kind.eq(CredentialKind::PreviewLink));
    Ok(agent.public
        || links
            .filter(Column::RevokedAt.is_null())
            .filter(Column::ExpiresAt.gt(Time::now()))
            .one(&**tx)
            .await?
            .is_some())
}

impl Service {
    pub async fn set_public_access(
        &self,
        permit: &Permit<Control>,
        public: bool,
        patch: VisitorPatch,
    ) -> Result<Permit<See>> {
        let tx = self.store.begin_change().await?;
        let row = tx.lock_agent(permit).await?;
        let (mut rules, mut faults) = (from_json::<VisitorRules>(&row.visitors)?, Faults::under("visitors"));
        patch.apply(&mut rules, &mut faults);
        faults.range("perMinute", rules.per_minute, 1, 1000);
        check_origins(&mut faults, "allowedOrigins", &mut rules.allowed_origins);
        faults.finish()?;
        if public {
            require_limit(&row)?;
        }
        super::touch(&tx, agent::Model { public, visitors: to_json(&rules)?, ..row }).await?;
        tx.commit_as(permit, "agent.public_access", &permit.agent().id, json!({"public": public, "visitors": rules}))
            .await?;
        self.permit(permit.caller(), &permit.agent().id).await
    }

    /// `version_id` is a version of the permit's agent.
    pub(crate) async fn window_of(&self, permit: &Permit<See>, version_id: &str) -> Result<ChatWindow> {
        let document = self.load_version(version_id).await?.document.clone();
        let document = crate::privacy::masked_if(self.masks_contacts(permit).await?, document)?;
        let or_name = |given: &Option<String>| {
            given.clone().filter(|text| !text.trim().is_empty()).unwrap_or_else(|| permit.agent().name.clone())
        };
        Ok(ChatWindow {
            title: or_name(&document.chat_title),
            nickname: or_name(&document.nickname),
            language: document.chat_language.clone(),
            welcome_message: document.welcome_message.as_ref().map(|text| document.fill(text)),
            disclaimer: document.disclaimer.clone(),
            suggested_prompts: document.suggested_prompts.clone(),
            allow_attachments: document.allow_attachments,
            brand_color: document.brand_color.clone(),
            brand_logo_url: document.brand_logo_url.clone(),
            allowed_origins: permit.record().visitor_rules()?.allowed_origins,
        })
    }

    /// The address of the chat page. A preview link's secret goes where no server or log sees it.
    pub fn chat_url(&self, agent_id: &str, secret: Option<&str>) -> String {
        let mut url = self.address_of(&format!("/chat/{agent_id}"));
        url.set_fragment(secret.map(|secret| format!("token={secret}")).as_deref());
        url.into()
    }

    /// The origins that may frame an agent's chat page. It takes no credential, since a browser sends none.
    pub async fn framing_origins(&self, agent_id: &str) -> Result<Vec<String>> {
        self.store.catch_up().await?;
        match self.agent_record(agent_id).await {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            found => Ok(found?.visitor_rules()?.allowed_origins),
        }
    }

    pub async fn chat_window(&self, permit: &Permit<See>) -> Result<Option<ChatWindow>> {
        let Some(version_id) = &permit.agent().deployed_version_id else { return Ok(None) };
        self.window_of(permit, version_id).await.map(Some)
    }

    pub(crate) fn count_visit(&self, permit: &Permit<Chat>) -> Result<()> {
        if !permit.caller().is_visitor() {
            return Ok(());
        }
        // One subscriber holds a whole IPv6 /64.
        let address = permit.caller().client.address.map(|address| match address.to_canonical() {
            IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
            address => address,
        });
        let rate = permit.record().visitor_rules()?.per_minute;
        let quota = Quota::per_minute(NonZeroU32::new(rate.unsigned_abs()).unwrap_or(NonZeroU32::MIN));
        let admitted = self.throttle.admit(&format!("{} {rate} {address:?}", permit.agent().id), quota);
        FaultCode::LimitReached.unless(admitted.is_ok(), "", "Too many messages. Wait a moment, then try again.")
    }
}
