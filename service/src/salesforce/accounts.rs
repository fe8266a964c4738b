//! Connected orgs, each with the ceiling that an admin set on it.

use std::collections::HashMap;
use std::sync::Arc;

use ambit_entity::{AccountStatus, OAuthFlow, Time, account, sign_in};
use async_graphql::InputObject;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, Select};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::EVERYONE;
use crate::access::{Admin, Builder, Member, Rank};
use crate::document::{Grant, SalesforceAction, check_grants, is_api_name};
use crate::error::Faults;
use crate::patch::patchable;
use crate::{Error, FaultCode, Page, Paged, Result, Service, from_json, new_id, to_json};

patchable! {
    /// What an admin allows through a connection.
    AccountSettings as "ExternalAccountSettings",
    /// Changes to a connection. An omitted field is kept, null clears it, and a list replaces the list.
    AccountPatch,
    required {
        /// Its name for people.
        label: String = String::new(),
        /// Whether agents may use Salesforce System through it. The ceiling still applies.
        allow_system: bool = false,
        /// The most API calls that all agents together make through it in a UTC day.
        daily_call_budget: i32 = 5000,
    }
    optional {}
    lists {
        /// The most that any agent may do through it.
        ceiling: Grant,
        /// The Flows and Apex actions that agents may run, each as `flow/NAME` or `apex/NAME`.
        /// `event/Ambit_Result__e` lets late results be published.
        actions: String,
    }
}

/// A new connection.
#[derive(InputObject)]
#[graphql(name = "SalesforceConnectionInput")]
pub struct AccountInput {
    /// Its name for people.
    pub label: String,
    /// How exports name it. Made from the label if omitted.
    pub slug: Option<String>,
    /// How it gets its tokens.
    pub flow: OAuthFlow,
    /// The org's My Domain, such as `https://acme.my.salesforce.com`.
    pub login_url: String,
    /// The External Client App's consumer key.
    pub client_id: String,
    /// Its consumer secret. It is stored encrypted, and never shown.
    pub client_secret: Option<String>,
    /// For JWT_BEARER: the RSA key of the app's certificate, in PEM form. It is never shown.
    pub private_key: Option<String>,
    /// For JWT_BEARER: whom it acts as, unless it is per person.
    pub username: Option<String>,
    /// Acts with the rights of the person who is talking. Not for CLIENT_CREDENTIALS.
    #[graphql(default)]
    pub per_person: bool,
    /// The most that any agent may do through this connection.
    pub ceiling: Vec<Grant>,
    /// The Flows and Apex actions that agents may run, each as `flow/NAME` or `apex/NAME`.
    #[graphql(default)]
    pub actions: Vec<String>,
    /// Whether agents may use Salesforce System through it.
    #[graphql(default)]
    pub allow_system: bool,
    /// The most API calls through it in a UTC day. 5,000 if omitted.
    pub daily_call_budget: Option<i32>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct AppSecrets {
    pub client_secret: Option<String>,
    pub private_key: Option<String>,
}

pub struct Account {
    pub row: account::Model,
    pub settings: AccountSettings,
    /// Of the sign-in that is everyone's. Each person's own has its own.
    pub status: AccountStatus,
    pub reason: Option<String>,
}

impl AccountSettings {
    pub(crate) fn lists(&self, action: &SalesforceAction) -> bool {
        self.actions.iter().any(|listed| listed.eq_ignore_ascii_case(&action.path()))
    }

    fn check(&self, faults: &mut Faults) {
        faults.text("label", &self.label, 1, 100);
        faults.range("dailyCallBudget", self.daily_call_budget, 0, i32::MAX);
        check_grants(faults, "ceiling", &self.ceiling);
        for (at, line) in self.ceiling.iter().enumerate() {
            let is_plain =
                !line.run_assignment_rules && line.unattended_creates == 0 && line.duplicates == Default::default();
            faults.require(
                is_plain,
                &format!("ceiling.{at}"),
                "Set duplicates, runAssignmentRules and unattendedCreates on a version's grant.",
            );
        }
        for (at, action) in self.actions.iter().enumerate() {
            let is_named =
                matches!(action.split_once('/'), Some(("flow" | "apex" | "event", name)) if is_api_name(name));
            faults.require(is_named, &format!("actions.{at}"), "Write `flow/NAME`, `apex/NAME` or `event/NAME`.");
        }
    }
}

pub(super) fn own<R: Rank>(member: &Member<R>) -> Select<account::Entity> {
    account::Entity::find().filter(account::Column::OrganizationId.eq(member.organization_id()))
}

pub(super) async fn with_status(db: &impl ConnectionTrait, rows: Vec<account::Model>) -> Result<Vec<Arc<Account>>> {
    let shared = sign_in::Entity::find().filter(sign_in::Column::AccountId.is_in(rows.iter().map(|row| &row.id)));
    let shared = shared.filter(sign_in::Column::UserId.eq(EVERYONE)).all(db).await?;
    let mut shared: HashMap<_, _> = shared.into_iter().map(|row| (row.account_id, (row.status, row.reason))).collect();
    let accounts = rows.into_iter().map(|row| {
        let unused = if row.flow == OAuthFlow::WebServer && !row.per_person {
            AccountStatus::Pending
        } else {
            AccountStatus::Connected
        };
        let (status, reason) = shared.remove(&row.id).unwrap_or((unused, None));
        Ok(Arc::new(Account { settings: from_json(&row.settings)?, row, status, reason }))
    });
    accounts.collect()
}

impl Service {
    pub async fn accounts(&self, builder: &Member<Builder>, page: &Page) -> Result<Paged<Arc<Account>>> {
        let Paged { nodes, has_next_page, end_cursor } =
            page.newest_first(&self.store.db, own(builder), account::Column::Id).await?;
        Ok(Paged { nodes: with_status(&self.store.db, nodes).await?, has_next_page, end_cursor })
    }

    pub async fn account<R: Rank>(&self, member: &Member<R>, id: &str) -> Result<Arc<Account>> {
        let rows = own(member).filter(account::Column::Id.eq(id)).all(&self.store.db).await?;
        with_status(&self.store.db, rows).await?.pop().ok_or_else(|| Error::missing("connection"))
    }

    /// Credentials that can be tried at once are, so that a mistake shows here and not in a conversation.
    pub async fn create_account(&self, admin: &Member<Admin>, input: AccountInput) -> Result<Arc<Account>> {
        let AccountInput {
            label,
            slug,
            flow,
            login_url,
            client_id,
            client_secret,
            private_key,
            username,
            per_person,
            ..
        } = input;
        let daily_call_budget = input.daily_call_budget.unwrap_or(AccountSettings::default().daily_call_budget);
        let settings = AccountSettings {
            label,
            allow_system: input.allow_system,
            daily_call_budget,
            ceiling: input.ceiling,
            actions: input.actions,
        };
        let mut faults = Faults::under("input");
        settings.check(&mut faults);
        faults.identifier("slug", &slug, '-', 60);
        faults.text("clientId", &client_id, 1, 500);
        let login_url = self
            .login_origin(&login_url)
            .map_err(|message| faults.require(false, "loginUrl", message))
            .unwrap_or_default();
        faults.require(
            flow != OAuthFlow::ClientCredentials || !per_person,
            "perPerson",
            "Client credentials act as one user.",
        );
        faults.require(
            flow != OAuthFlow::JwtBearer || per_person || username.is_some(),
            "username",
            "Say whom it acts as.",
        );
        let (id, secrets) = (new_id("acc"), AppSecrets { client_secret, private_key });
        secrets.check(flow, &mut faults);
        faults.finish()?;
        let mut row = account::Model {
            organization_id: admin.organization_id().to_owned(),
            slug: slug.clone().unwrap_or_else(|| crate::slug_of(&settings.label, "org")),
            sealed: self.vault.seal(&id, &secrets)?,
            settings: to_json(&settings)?,
            salesforce_org_id: None,
            created_at: Time::now(),
            id,
            flow,
            login_url,
            client_id: client_id.trim().to_owned(),
            username,
            per_person,
        };
        row.salesforce_org_id = self.try_credentials(&row, "input").await?;
        let tx = self.store.begin_change().await?;
        if own(admin).filter(account::Column::Slug.eq(&row.slug)).one(&*tx).await?.is_some() {
            FaultCode::Conflict.unless(slug.is_none(), "input.slug", "Another connection has this slug.")?;
            row.slug = format!("{}-{}", row.slug, &row.id[row.id.len() - 6..]);
        }
        tx.insert(row.clone()).await?;
        tx.commit_as(
            admin,
            "connection.create",
            &row.id,
            json!({"loginUrl": row.login_url, "flow": flow, "settings": settings}),
        )
        .await?;
        self.account(admin, &row.id).await
    }

    pub async fn update_account(&self, admin: &Member<Admin>, id: &str, patch: AccountPatch) -> Result<Arc<Account>> {
        let tx = self.store.begin_change().await?;
        let row = tx.lock(own(admin).filter(account::Column::Id.eq(id)), "connection").await?;
        let before: AccountSettings = from_json(&row.settings)?;
        let (mut settings, mut faults) = (before.clone(), Faults::under("patch"));
        patch.apply(&mut settings, &mut faults);
        settings.check(&mut faults);
        faults.finish()?;
        tx.save(account::Model { settings: to_json(&settings)?, ..row }).await?;
        tx.commit_as(admin, "connection.update", id, json!(crate::versions::differences(&before, &settings)?)).await?;
        self.account(admin, id).await
    }

    /// Takes new secrets where they are given, and signs in again where that needs no person.
    pub async fn reconnect(
        &self,
        admin: &Member<Admin>,
        id: &str,
        client_secret: Option<String>,
        private_key: Option<String>,
    ) -> Result<Arc<Account>> {
        let mut row = self.account(admin, id).await?.row.clone();
        let old: Option<AppSecrets> = self.vault.unseal(id, &row.sealed).ok();
        let (old_secret, old_key) = old.map(|old| (old.client_secret, old.private_key)).unwrap_or_default();
        let (secrets, mut faults) = (
            AppSecrets { client_secret: client_secret.or(old_secret), private_key: private_key.or(old_key) },
            Faults::under(""),
        );
        secrets.check(row.flow, &mut faults);
        faults.finish()?;
        row.sealed = self.vault.seal(id, &secrets)?;
        self.try_credentials(&row, "").await?;
        let tx = self.store.begin_change().await?;
        let current = tx.lock(own(admin).filter(account::Column::Id.eq(id)), "connection").await?;
        tx.save(account::Model { sealed: row.sealed, ..current }).await?;
        if row.flow != OAuthFlow::WebServer {
            sign_in::Entity::delete_many().filter(sign_in::Column::AccountId.eq(id)).exec(&*tx).await?;
        }
        tx.commit_as(admin, "connection.reconnect", id, json!({})).await?;
        self.account(admin, id).await
    }

    /// Revokes its tokens at the org, and takes it from every agent.
    pub async fn delete_account(&self, admin: &Member<Admin>, id: &str) -> Result<()> {
        let tx = self.store.begin_change().await?;
        let row = tx.lock(own(admin).filter(account::Column::Id.eq(id)), "connection").await?;
        let sign_ins = sign_in::Entity::find().filter(sign_in::Column::AccountId.eq(id)).all(&*tx).await?;
        account::Entity::delete_by_id(id).exec(&*tx).await?;
        tx.commit_as(admin, "connection.delete", id, json!({ "slug": row.slug })).await?;
        self.revoke_tokens(&row, None, sign_ins).await;
        Ok(())
    }

    /// People paste the address of the page that they are on, so a Lightning host is told apart.
    fn login_origin(&self, given: &str) -> std::result::Result<String, String> {
        let url: Url =
            given.trim().parse().map_err(|_| "Give a whole address, such as https://acme.my.salesforce.com.")?;
        self.outbound.check(&url).map_err(|error| format!("{error}."))?;
        match url.host_str().and_then(|host| host.strip_suffix(".lightning.force.com")) {
            Some(name) => Err(format!("This is the org's Lightning address. Use https://{name}.my.salesforce.com.")),
            None if url.path() != "/" => Err("Give the address with nothing after the host.".into()),
            None => Ok(url.origin().ascii_serialization()),
        }
    }
}

impl AppSecrets {
    fn check(&self, flow: OAuthFlow, faults: &mut Faults) {
        faults.require(
            flow != OAuthFlow::ClientCredentials || self.client_secret.is_some(),
            "clientSecret",
            "Client credentials need the secret.",
        );
        let signs = self.private_key.as_ref().is_some_and(|key| ambit_salesforce::oauth::sign(key, &json!({})).is_ok());
        faults.require(
            flow != OAuthFlow::JwtBearer || signs,
            "privateKey",
            "JWT bearer needs an RSA private key in PEM form.",
        );
    }
}
