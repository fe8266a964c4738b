//! Organizations, and the rules that each sets for all of its agents.

use std::sync::Arc;

use ambit_entity::{CredentialKind, OrganizationRole, Time, credential, organization, user};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};
use serde::Serialize;
use serde_json::json;

use super::users::new_user;
use crate::access::{Admin, Caller, Member, Viewer, Who};
use crate::audit::Actor;
use crate::document::{Autonomy, Tool};
use crate::error::Faults;
use crate::patch::patchable;
use crate::{Error, FaultCode, Result, Service, from_json, new_id, to_json};

patchable! {
    /// An organization's settings.
    OrganizationSettings as "OrganizationSettings",
    /// Changes to an organization. An omitted field is kept, null clears it, and a list replaces the list.
    OrganizationPatch,
    required {
        /// Its name, of 1 to 100 characters.
        name: String = String::new(),
        /// Whether a deployed version may be changed in place.
        allow_live_edits: bool = true,
        /// Whether only admins may deploy. Builders then submit drafts.
        only_admins_deploy: bool = false,
        /// No agent acts more freely than this, whatever its version says.
        most_autonomy: Autonomy = Autonomy::FullAuto,
        /// What a revision needs before its first deployment. Anything but NOTHING also rules out live edits.
        deploy_needs: crate::evaluations::DeployNeeds = Default::default(),
    }
    optional {
        /// The most that all of its agents together may spend in a UTC month. 0 stops them all.
        monthly_limit_usd: i32,
        /// A conversation is erased this many days after its last message. Null keeps it.
        conversation_retention_days: i32,
        /// The record of calls to Salesforce, and of who could do what, is erased after this many days. Null keeps it.
        access_retention_days: i32,
    }
    lists {
        /// The exact origins, such as `https://app.example.com`, whose pages may call with its credentials.
        allowed_origins: String,
        /// Tool calls that wait for an approval in every agent, by name, such as `salesforce_delete`.
        always_ask: String,
        /// Tools that no agent is offered.
        disabled_tools: Tool,
    }
}

pub struct Organization {
    pub id: String,
    pub settings: OrganizationSettings,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Founded {
    pub organization_id: String,
    pub user_id: String,
    pub api_key: String,
}

impl Service {
    /// Of several servers that start together on an empty database, one makes it.
    pub async fn found_first_organization(&self, name: &str) -> Result<Option<Founded>> {
        if organization::Entity::find().one(&self.store.db).await?.is_some() {
            return Ok(None);
        }
        let tx = self.store.begin().await?;
        tx.lock(ambit_entity::setting::Entity::find_by_id("keyring"), "keyring").await?;
        match organization::Entity::find().one(&*tx).await? {
            Some(_) => Ok(None),
            None => self.found(tx, name).await.map(Some),
        }
    }

    /// For the operator, who needs no credential. Makes an organization, its owner and the owner's key.
    pub async fn found_organization(&self, name: &str) -> Result<Founded> {
        self.found(self.store.begin().await?, name).await
    }

    async fn found(&self, tx: crate::store::Tx, name: &str) -> Result<Founded> {
        let settings = OrganizationSettings { name: name.trim().to_owned(), ..OrganizationSettings::default() };
        let mut faults = Faults::under("");
        faults.text("name", &settings.name, 1, 100);
        faults.finish()?;
        let id = new_id("org");
        let owner = new_user(&id, "Owner", OrganizationRole::Owner);
        let (key, api_key) = super::new_credential(CredentialKind::ApiKey, &id, "First key");
        tx.insert(organization::Model { id: id.clone(), settings: to_json(&settings)?, created_at: Time::now() })
            .await?;
        tx.insert(owner.clone()).await?;
        tx.record_user(&owner.id).await?;
        tx.insert(credential::Model { user_id: Some(owner.id.clone()), ..key }).await?;
        let operator = Actor { caller: None, organization_id: &id, agent_id: None };
        tx.commit_as(operator, "organization.create", &id, json!({ "name": settings.name })).await?;
        Ok(Founded { organization_id: id, user_id: owner.id, api_key })
    }

    /// For the operator, when an organization has lost its keys. Gives a new key of its first owner.
    pub async fn recover_organization(&self, id: &str) -> Result<Founded> {
        let tx = self.store.begin().await?;
        let owners = user::Entity::find()
            .filter(user::Column::OrganizationId.eq(id))
            .filter(user::Column::Role.eq(OrganizationRole::Owner))
            .filter(user::Column::Disabled.eq(false));
        let owner = tx.lock(owners.order_by_asc(user::Column::Id), "organization").await?;
        let (key, api_key) = super::new_credential(CredentialKind::ApiKey, id, "Made by the operator");
        tx.insert(credential::Model { user_id: Some(owner.id.clone()), ..key.clone() }).await?;
        let operator = Actor { caller: None, organization_id: id, agent_id: None };
        tx.commit_as(operator, "api_key.create", &key.id, json!({"label": key.label, "userId": owner.id})).await?;
        Ok(Founded { organization_id: id.to_owned(), user_id: owner.id, api_key })
    }

    pub async fn own_organization(&self, member: &Member<Viewer>) -> Result<Arc<Organization>> {
        self.organization(member.organization_id()).await
    }

    pub async fn update_organization(
        &self,
        admin: &Member<Admin>,
        patch: OrganizationPatch,
    ) -> Result<Arc<Organization>> {
        let tx = self.store.begin_change().await?;
        let row = tx.lock(organization::Entity::find_by_id(admin.organization_id()), "organization").await?;
        let before: OrganizationSettings = from_json(&row.settings)?;
        let (mut settings, mut faults) = (before.clone(), Faults::under("patch"));
        patch.apply(&mut settings, &mut faults);
        faults.text("name", &settings.name, 1, 100);
        faults.range("monthlyLimitUsd", settings.monthly_limit_usd, 0, i32::MAX);
        faults.range("conversationRetentionDays", settings.conversation_retention_days, 1, 36_500);
        faults.range("accessRetentionDays", settings.access_retention_days, 1, 36_500);
        check_origins(&mut faults, "allowedOrigins", &mut settings.allowed_origins);
        for (at, name) in settings.always_ask.iter().enumerate() {
            faults.require(
                Tool::is_function(name),
                &format!("alwaysAsk.{at}"),
                "No tool has this name. `toolCatalogue` lists them.",
            );
        }
        faults.finish()?;
        tx.save(organization::Model { settings: to_json(&settings)?, ..row }).await?;
        let changes = json!(crate::versions::differences(&before, &settings)?);
        tx.commit_as(admin, "organization.update", admin.organization_id(), changes).await?;
        self.organization(admin.organization_id()).await
    }

    pub(crate) async fn organization(&self, id: &str) -> Result<Arc<Organization>> {
        let load = || async {
            let row = organization::Entity::find_by_id(id)
                .one(&self.store.db)
                .await?
                .ok_or_else(|| Error::missing("organization"))?;
            Ok(Arc::new(Organization { settings: from_json(&row.settings)?, id: row.id }))
        };
        self.caches.organizations.get(&self.store, &id.to_owned(), load).await
    }

    /// A page may call only from an origin that the credential's organization, or a visitor's agent, lists.
    pub(crate) async fn check_origin(&self, caller: &Caller) -> Result<()> {
        let Some(origin) = &caller.client.origin else { return Ok(()) };
        let is_listed = match &caller.who {
            Who::Visitor { agent_id } => {
                self.agent_record(agent_id).await?.visitor_rules()?.allowed_origins.contains(origin)
            }
            _ => self.organization(&caller.organization_id).await?.settings.allowed_origins.contains(origin),
        };
        FaultCode::Forbidden.unless(
            is_listed,
            "",
            format!("The origin {origin:.200} is not among the allowed origins."),
        )
    }
}

/// Spells each origin as a browser sends it.
pub(crate) fn check_origins(faults: &mut Faults, field: &str, origins: &mut [String]) {
    for (at, origin) in origins.iter_mut().enumerate() {
        let is_origin = |url: &url::Url| {
            matches!(url.scheme(), "http" | "https")
                && url.path() == "/"
                && !url.as_str().contains(['*', '?', '#', '@'])
        };
        match url::Url::parse(origin).ok().filter(is_origin) {
            Some(url) => *origin = url.origin().ascii_serialization(),
            None => faults.require(
                false,
                &format!("{field}.{at}"),
                "An origin is a scheme and one exact host, such as https://app.example.com.",
            ),
        }
    }
}
