//! From a bearer token to a caller.

use std::sync::Arc;
use std::time::Duration;

use ambit_entity::{CredentialKind, Time, credential, issuer, share, user};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde::{Deserialize, Serialize};

use super::{Caller, Client, Source, Who};
use crate::people::IssuerSettings;
use crate::{Error, Result, Service, digest, from_json};

/// Before an agent's id, this makes the key of its public access, which is no secret.
pub(crate) const PUBLIC_PREFIX: &str = "amb_public_";
const TOKEN_PREFIX: &str = "amb_chat_";
const TOKEN_PURPOSE: &str = "conversation token";
/// A key's last use is written this seldom, so that reading costs no commit.
const LAST_USE_SECONDS: i64 = 60;
/// How soon a subscription sees what another server did, if word of it was lost.
const REMOTE_RECHECK: Duration = Duration::from_secs(5);

pub(crate) fn secret_prefix(kind: CredentialKind) -> &'static str {
    match kind {
        CredentialKind::ApiKey => "amb_key_",
        CredentialKind::ShareKey => "amb_share_",
        CredentialKind::PreviewLink => "amb_preview_",
    }
}

#[derive(Serialize, Deserialize)]
struct Token(String, Source, Time);

impl Service {
    pub async fn authenticate(&self, token: &str, client: Client) -> Result<Arc<Caller>> {
        self.store.catch_up().await?;
        let (source, conversation_id, expires_at) = if let Some(sealed) = token.strip_prefix(TOKEN_PREFIX) {
            let Token(conversation_id, source, expires_at) =
                self.vault.unseal_token(TOKEN_PURPOSE, sealed).or(Err(Error::Unauthenticated))?;
            (source, Some(conversation_id), Some(expires_at))
        } else if let Some(agent_id) = token.strip_prefix(PUBLIC_PREFIX) {
            (Source::Public(agent_id.to_owned()), None, None)
        } else if token.starts_with("amb_") {
            (Source::Key(self.key_id(token).await?), None, None)
        } else {
            let (source, expires_at) = Box::pin(self.verify_jwt(token)).await?;
            (source, None, Some(expires_at))
        };
        let standing = self.resolve(&source).await?;
        self.note_use(&standing);
        let caller = standing.narrowed(conversation_id, expires_at, client)?;
        self.check_origin(&caller).await?;
        self.count_request(&caller)?;
        Ok(caller)
    }

    /// The same caller as things stand now.
    pub async fn reauthenticate(&self, caller: &Caller) -> Result<Arc<Caller>> {
        self.store.catch_up().await?;
        self.resolve(&caller.source).await?.narrowed(
            caller.conversation_id.clone(),
            caller.expires_at,
            caller.client.clone(),
        )
    }

    /// Resolves when the caller's standing may have changed since `seen` was last marked.
    pub async fn standing_changes(&self, caller: &Caller, seen: &mut tokio::sync::watch::Receiver<u64>) {
        let expiry =
            caller.expires_at.map(|at| Duration::from_millis(u64::try_from(at.0 - Time::now().0).unwrap_or(0)));
        match expiry.into_iter().chain((!self.store.is_exclusive()).then_some(REMOTE_RECHECK)).min() {
            Some(wait) => drop(tokio::time::timeout(wait, seen.changed()).await),
            None => drop(seen.changed().await),
        }
    }

    pub(crate) fn conversation_token(&self, caller: &Caller, conversation_id: &str) -> Result<(String, Time)> {
        let expires_at = Time::now().plus_seconds(self.limits.token_seconds);
        let sealed =
            self.vault.seal(TOKEN_PURPOSE, &Token(conversation_id.to_owned(), caller.source.clone(), expires_at))?;
        Ok((format!("{TOKEN_PREFIX}{sealed}"), expires_at))
    }

    pub(crate) async fn resolve(&self, source: &Source) -> Result<Arc<Caller>> {
        let load = || async { self.load_caller(source).await?.map(Arc::new).ok_or(Error::Unauthenticated) };
        let caller = self.caches.callers.get(&self.store, source, load).await?;
        if caller.has_expired() { Err(Error::Unauthenticated) } else { Ok(caller) }
    }

    async fn key_id(&self, secret: &str) -> Result<String> {
        let hash = digest(&[secret]);
        let load = || async {
            let key = credential::Entity::find().filter(credential::Column::Hash.eq(&hash)).one(&self.store.db).await?;
            key.map(|key| key.id).ok_or(Error::Unauthenticated)
        };
        self.caches.key_ids.get(&self.store, &hash, load).await
    }

    async fn load_caller(&self, source: &Source) -> Result<Option<Caller>> {
        let db = &self.store.db;
        let caller = |who, organization_id: &String| Caller::new(source.clone(), who, organization_id.clone());
        let user = async |id: Option<&String>| -> Result<Option<Caller>> {
            let user =
                user::Entity::find_by_id(id.cloned().unwrap_or_default()).one(db).await?.filter(|user| !user.disabled);
            Ok(user.map(|user| caller(Who::User(Arc::new(user.clone())), &user.organization_id)))
        };
        let agent = async |id: &String| match self.agent_record(id).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        };
        match source {
            Source::Key(id) => {
                let Some(key) =
                    credential::Entity::find_by_id(id).one(db).await?.filter(|key| key.revoked_at.is_none())
                else {
                    return Ok(None);
                };
                let found = match key.kind {
                    CredentialKind::ApiKey => user(key.user_id.as_ref()).await?,
                    CredentialKind::ShareKey => {
                        let share = share::Entity::find_by_id(key.share_id.unwrap_or_default()).one(db).await?;
                        share.map(|share| caller(Who::Partner(Arc::new(share.clone())), &share.grantee_id))
                    }
                    CredentialKind::PreviewLink => {
                        key.agent_id.map(|agent_id| caller(Who::Visitor { agent_id }, &key.organization_id))
                    }
                };
                Ok(found.map(|found| Caller {
                    is_host: key.host,
                    environment: key.environment.unwrap_or(found.environment),
                    expires_at: key.expires_at,
                    last_used_at: key.last_used_at,
                    ..found
                }))
            }
            Source::Issued { issuer_id, user_id } => {
                let Some(issuer) = issuer::Entity::find_by_id(issuer_id).one(db).await? else { return Ok(None) };
                let settings: IssuerSettings = from_json(&issuer.settings)?;
                let found = user(Some(user_id)).await?.filter(|found| found.organization_id == issuer.organization_id);
                Ok(found.map(|found| Caller {
                    is_host: settings.host,
                    environment: settings.environment,
                    salesforce_org_id: settings.salesforce_org_id,
                    ..found
                }))
            }
            Source::Trigger(id) => {
                let row = ambit_entity::trigger::Entity::find_by_id(id).one(db).await?;
                let Some(row) = row.filter(|row| row.revoked_at.is_none()) else { return Ok(None) };
                let maker = Box::pin(self.load_caller(&from_json(&row.principal)?)).await?;
                Ok(maker.map(|maker| Caller { source: source.clone(), ..maker }))
            }
            Source::Public(id) => {
                let found = agent(id).await?.filter(|agent| agent.row.public);
                Ok(found.map(|agent| caller(Who::Visitor { agent_id: id.clone() }, &agent.row.organization_id)))
            }
            Source::Agent(id) => {
                Ok(agent(id).await?.map(|agent| caller(Who::Agent { id: id.clone() }, &agent.row.organization_id)))
            }
        }
    }

    fn note_use(&self, caller: &Caller) {
        let (Source::Key(id), now) = (&caller.source, Time::now()) else { return };
        let noted = self.caches.last_uses.get(id).max(caller.last_used_at);
        if noted.is_some_and(|at| now < at.plus_seconds(LAST_USE_SECONDS)) {
            return;
        }
        self.caches.last_uses.insert(id.clone(), now);
        let update = credential::Entity::update_many().col_expr(credential::Column::LastUsedAt, Expr::value(now));
        let (service, update) = (self.clone(), update.filter(credential::Column::Id.eq(id)));
        tokio::spawn(async move {
            let tx = service.store.begin().await?;
            update.exec(&*tx).await?;
            tx.commit().await
        });
    }
}

impl Caller {
    /// Adds what belongs to one token and one request.
    pub(crate) fn narrowed(
        &self,
        conversation_id: Option<String>,
        expires_at: Option<Time>,
        client: Client,
    ) -> Result<Arc<Self>> {
        let caller = Self {
            conversation_id,
            expires_at: expires_at.into_iter().chain(self.expires_at).min(),
            client,
            ..self.clone()
        };
        if caller.has_expired() { Err(Error::Unauthenticated) } else { Ok(Arc::new(caller)) }
    }
}
