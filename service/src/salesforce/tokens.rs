//! Where each connection's tokens come from, and how its calls are counted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ambit_entity::{AccountStatus, OAuthFlow, Time, account, ledger, sign_in, user};
use ambit_salesforce::oauth::{App, Tokens};
use ambit_salesforce::{Access, Error as OrgError, Org};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sea_orm::sea_query::OnConflict;
use sea_orm::{ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter};
use serde::{Deserialize, Serialize};

use super::accounts::AppSecrets;
use super::{AccountSettings, EVERYONE};
use crate::store::Tx;
use crate::{Error, FaultCode, Result, Service, from_json, spend};

/// Longer than a token request can take. A refresh that is older than this has no known outcome.
const REFRESH_SECONDS: i64 = 135;
/// Well inside the 30 days after which an org may drop an unused refresh token.
const IDLE_SECONDS: i64 = 7 * 86_400;
/// Agents leave the last tenth of an org's allowance to its other programs.
const SPARED_SHARE: u64 = 10;
/// While calls are withheld no new count comes, so an old one is forgotten.
const USAGE_LIFETIME: Duration = Duration::from_secs(300);

type Client = (Arc<Org>, Arc<Link>);
type OrgResult<T> = std::result::Result<T, OrgError>;

/// Clients by connection and user, each with its token and its describes.
#[derive(Default)]
pub(crate) struct Orgs {
    clients: Mutex<HashMap<(String, String), Client>>,
    /// Each connection's org's own count of its calls, and its allowance.
    usage: Mutex<HashMap<String, (Instant, u64, u64)>>,
}

#[derive(Serialize, Deserialize)]
struct SavedTokens {
    access: Access,
    refresh: Option<String>,
    saved_at: Time,
}

struct Link {
    service: Service,
    account_id: String,
    user_id: String,
    username: Option<String>,
    last: Mutex<Option<String>>,
}

impl Service {
    /// `person` is for a per-person connection.
    pub(super) fn org(&self, account: &account::Model, person: Option<&user::Model>) -> Arc<Org> {
        let key = (account.id.clone(), person.map_or(EVERYONE, |person| &person.id).to_owned());
        let username = person.map_or(&account.username, |person| &person.salesforce_username).clone();
        let mut clients = self.orgs.clients.lock();
        if let Some((org, _)) = clients.get(&key).filter(|(_, link)| link.username == username) {
            return org.clone();
        }
        let link = Arc::new(Link {
            service: self.clone(),
            account_id: key.0.clone(),
            user_id: key.1.clone(),
            username,
            last: Mutex::default(),
        });
        let org = Arc::new(Org::new(self.outbound.clone(), &self.settings.salesforce_api_version, link.clone()));
        clients.insert(key, (org.clone(), link));
        org
    }

    /// Calls made through a connection today, and its org's last count of its own with its allowance.
    pub async fn api_usage(&self, account: &super::Account) -> Result<(i64, Option<(u64, u64)>)> {
        let today = ledger::Entity::find()
            .filter(ledger::Column::ScopeId.eq(&account.row.id))
            .filter(ledger::Column::Period.eq(Time::now().day()));
        let calls = today.one(&self.store.db).await?.map_or(0, |row| row.calls);
        Ok((calls, self.orgs.usage.lock().get(&account.row.id).map(|(_, used, allowed)| (*used, *allowed))))
    }

    pub(super) fn app(&self, account: &account::Model) -> Result<(App, Option<String>)> {
        let AppSecrets { client_secret, private_key } = self.vault.unseal(&account.id, &account.sealed)?;
        let login_url = account.login_url.parse().map_err(anyhow::Error::from)?;
        Ok((
            App { outbound: self.outbound.clone(), login_url, client_id: account.client_id.clone(), client_secret },
            private_key,
        ))
    }

    pub(crate) async fn try_connection(&self, account: &account::Model) -> std::result::Result<String, String> {
        if account.per_person {
            return Ok("not tried, since each person signs in".into());
        }
        let objects = self.org(account, None).objects().await.map_err(|error| error.to_string())?;
        Ok(format!("the org has {} objects", objects.len()))
    }

    /// Gives the org's Id, where the flow needs no person.
    pub(super) async fn try_credentials(&self, account: &account::Model, field: &str) -> Result<Option<String>> {
        if account.flow == OAuthFlow::WebServer || account.per_person {
            return Ok(None);
        }
        let tokens =
            self.mint(account, account.username.as_deref()).await?.and_then(|tokens| same_org(account, tokens));
        Ok(tokens.map_err(|error| FaultCode::Invalid.at(field, error.to_string()))?.access.org_id)
    }

    /// Records how a sign-in went. The first one ties the connection to its org.
    pub(super) async fn save_sign_in(
        &self,
        tx: &Tx,
        account: &account::Model,
        user_id: &str,
        result: &OrgResult<Tokens>,
    ) -> Result<()> {
        let saved = result.as_ref().ok().filter(|_| account.flow == OAuthFlow::WebServer);
        let saved = saved.map(|tokens| SavedTokens {
            access: tokens.access.clone(),
            refresh: tokens.refresh.clone(),
            saved_at: Time::now(),
        });
        let row = sign_in::Model {
            account_id: account.id.clone(),
            user_id: user_id.to_owned(),
            status: if result.is_ok() { AccountStatus::Connected } else { AccountStatus::Lapsed },
            reason: result.as_ref().err().map(ToString::to_string),
            sealed: saved.map(|saved| self.vault.seal(&purpose(&account.id, user_id), &saved)).transpose()?,
            refreshing_since: None,
        };
        use sign_in::Column::{AccountId, Reason, RefreshingSince, Sealed, Status, UserId};
        let replace = OnConflict::columns([AccountId, UserId])
            .update_columns([Status, Reason, Sealed, RefreshingSince])
            .to_owned();
        sign_in::Entity::insert(row.into_active_model()).on_conflict(replace).exec_without_returning(&**tx).await?;
        if let (None, Ok(tokens)) = (&account.salesforce_org_id, result) {
            let tie = account::ActiveModel {
                salesforce_org_id: sea_orm::Set(tokens.access.org_id.clone()),
                ..Default::default()
            };
            account::Entity::update_many().set(tie).filter(account::Column::Id.eq(&account.id)).exec(&**tx).await?;
        }
        Ok(())
    }

    /// Forgets the clients of one user, or of all, and asks the org to revoke their tokens.
    pub(super) async fn revoke_tokens(
        &self,
        account: &account::Model,
        user_id: Option<&str>,
        sign_ins: Vec<sign_in::Model>,
    ) {
        let held: Vec<_> =
            self.forget_clients(&account.id, user_id).into_iter().filter_map(|link| link.last.lock().take()).collect();
        let saved = sign_ins
            .iter()
            .filter_map(|row| self.saved_tokens(row).ok().flatten())
            .map(|saved| saved.refresh.unwrap_or(saved.access.token));
        let Ok((app, _)) = self.app(account) else { return };
        for token in saved.chain(held).collect::<Vec<_>>() {
            if let Err(error) = app.revoke(&token).await {
                tracing::warn!("cannot revoke a token of the connection {}: {error}", account.id);
            }
        }
    }

    pub(super) fn forget(&self, account_id: &str, user_id: &str) {
        self.forget_clients(account_id, Some(user_id));
    }

    /// Refreshes tokens that nobody has used for a week.
    pub(crate) async fn refresh_idle_connections(&self) -> Result<()> {
        for row in sign_in::Entity::find().filter(sign_in::Column::Sealed.is_not_null()).all(&self.store.db).await? {
            let Some(saved) =
                self.saved_tokens(&row)?.filter(|saved| saved.saved_at.plus_seconds(IDLE_SECONDS) < Time::now())
            else {
                continue;
            };
            let link = Link {
                service: self.clone(),
                account_id: row.account_id,
                user_id: row.user_id,
                username: None,
                last: Mutex::default(),
            };
            if let Err(error) = link.access(Some(&saved.access)).await? {
                tracing::warn!("cannot refresh the connection {}: {error}", link.account_id);
            }
        }
        Ok(())
    }

    fn forget_clients(&self, account_id: &str, user_id: Option<&str>) -> Vec<Arc<Link>> {
        let mut clients = self.orgs.clients.lock();
        let gone =
            clients.extract_if(|(account, user), _| account == account_id && user_id.is_none_or(|only| only == user));
        gone.map(|(_, (_, link))| link).collect()
    }

    fn saved_tokens(&self, row: &sign_in::Model) -> Result<Option<SavedTokens>> {
        row.sealed.as_ref().map(|sealed| self.vault.unseal(&purpose(&row.account_id, &row.user_id), sealed)).transpose()
    }

    async fn mint(&self, account: &account::Model, username: Option<&str>) -> Result<OrgResult<Tokens>> {
        Ok(match (self.app(account)?, username) {
            ((app, _), _) if account.flow == OAuthFlow::ClientCredentials => app.client_credentials().await,
            ((app, Some(key)), Some(username)) => app.jwt_bearer(&key, username).await,
            _ => Err(OrgError::Withheld("Ambit does not know this person's Salesforce username.".into())),
        })
    }
}

fn purpose(account_id: &str, user_id: &str) -> String {
    format!("tokens of {account_id} for {user_id}")
}

pub(super) fn same_org(account: &account::Model, tokens: Tokens) -> OrgResult<Tokens> {
    match &account.salesforce_org_id {
        Some(id) if tokens.access.org_id.as_ref() != Some(id) => {
            Err(OrgError::Denied(format!("this is not the connection's org, {id}")))
        }
        _ => Ok(tokens),
    }
}

impl Link {
    async fn access(&self, stale: Option<&Access>) -> Result<OrgResult<Access>> {
        let (service, db) = (&self.service, &self.service.store.db);
        let account =
            account::Entity::find_by_id(&self.account_id).one(db).await?.ok_or_else(|| Error::missing("connection"))?;
        let result = match account.flow {
            OAuthFlow::WebServer => match self.refresh(&account, stale).await? {
                Refresh::Spared(result) => return Ok(result),
                Refresh::Made(result) => result,
            },
            _ => match service.mint(&account, self.username.as_deref()).await? {
                Err(error) if !matches!(error, OrgError::Denied(_)) => return Ok(Err(error)),
                result => result,
            },
        };
        let result = result.and_then(|tokens| same_org(&account, tokens));
        let tx = service.store.begin_change().await?;
        let sign_in = sign_in::Entity::find_by_id((self.account_id.clone(), self.user_id.clone())).one(&*tx).await?;
        if account.flow == OAuthFlow::WebServer && sign_in.is_none() {
            return Ok(Err(OrgError::Withheld("This connection has been signed out of Salesforce.".into())));
        }
        service.save_sign_in(&tx, &account, &self.user_id, &result).await?;
        tx.commit().await?;
        Ok(result.map(|tokens| tokens.access))
    }

    /// A used refresh token, sent again, revokes all of the others. So one refresh at a time is marked in the
    /// database before it is sent, and one whose outcome is unknown is never sent again.
    async fn refresh(&self, account: &account::Model, stale: Option<&Access>) -> Result<Refresh> {
        let service = &self.service;
        let this = || sign_in::Entity::find_by_id((self.account_id.clone(), self.user_id.clone()));
        let needs_person = || {
            let who = if account.per_person { "You need" } else { "An admin needs" };
            Refresh::Spared(Err(OrgError::Withheld(format!("{who} to sign in to Salesforce for this connection."))))
        };
        let (row, token) = loop {
            let tx = service.store.begin().await?;
            let row = match tx.lock(this(), "sign-in").await {
                Err(error) if error.is_not_found() => return Ok(needs_person()),
                row => row?,
            };
            let Some(saved) = service.saved_tokens(&row)? else { return Ok(needs_person()) };
            match (row.refreshing_since, saved.refresh) {
                _ if stale.is_none_or(|stale| stale.token != saved.access.token) => {
                    return Ok(Refresh::Spared(Ok(saved.access)));
                }
                (None, Some(token)) => {
                    tx.save(sign_in::Model { refreshing_since: Some(Time::now()), ..row.clone() }).await?;
                    tx.commit().await?;
                    break (row, token);
                }
                (Some(since), _) if Time::now() < since.plus_seconds(REFRESH_SECONDS) => drop(tx),
                _ => {
                    return Ok(Refresh::Made(Err(OrgError::Denied(
                        "it has no refresh token that is known to be unused".into(),
                    ))));
                }
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        };
        match service.app(account)?.0.refresh(token.clone()).await {
            Err(error)
                if matches!(error, OrgError::Unreachable(_))
                    || error.to_string().contains("already being processed")
// Such as a wrong client secret, which uses no token up.
|| matches!(&error, OrgError::Denied(why) if !why.contains("invalid_grant") && !why.contains("not a Salesforce host")) =>
            {
                let tx = service.store.begin().await?;
                if this().one(&*tx).await?.is_some_and(|now| now.sealed == row.sealed) {
                    tx.save(row).await?;
                }
                tx.commit().await?;
                Ok(Refresh::Spared(Err(error)))
            }
            // Without rotation, the reply has no refresh token and the old one stays good.
            result => {
                Ok(Refresh::Made(result.map(|tokens| Tokens { refresh: tokens.refresh.or(Some(token)), ..tokens })))
            }
        }
    }

    async fn count(&self) -> Result<OrgResult<()>> {
        let withheld = |why: &str| Ok(Err(OrgError::Withheld(format!("Nothing was sent to Salesforce, since {why}."))));
        let usage = self.service.orgs.usage.lock().get(&self.account_id).copied();
        if usage.is_some_and(|(at, used, allowed)| {
            at.elapsed() < USAGE_LIFETIME && used >= allowed - allowed / SPARED_SHARE
        }) {
            return withheld("the org has used nine tenths of its daily API allowance");
        }
        let tx = self.service.store.begin().await?;
        let account = account::Entity::find_by_id(&self.account_id)
            .one(&*tx)
            .await?
            .ok_or_else(|| Error::missing("connection"))?;
        let call = spend::total(&account.id, &Time::now().day(), &account.organization_id).into_active_model();
        let today = ledger::Entity::insert(call).on_conflict(spend::adding()).exec_with_returning(&*tx).await?;
        if today.calls > from_json::<AccountSettings>(&account.settings)?.daily_call_budget.into() {
            return withheld("this connection has used its budget of calls for today");
        }
        tx.commit().await.map(Ok)
    }
}

enum Refresh {
    /// No refresh reached the org, so the stored sign-in stands.
    Spared(OrgResult<Access>),
    Made(OrgResult<Tokens>),
}

/// A fault of our own storage is logged, and the run sees only that nothing was sent.
fn flatten<T>(result: Result<OrgResult<T>>) -> OrgResult<T> {
    result.unwrap_or_else(|error| {
        tracing::error!("cannot use a connection: {error}");
        Err(OrgError::Withheld("The connection cannot be used now. The server's log says why.".into()))
    })
}

impl ambit_salesforce::Account for Link {
    fn sign_in<'a>(&'a self, stale: Option<&'a Access>) -> BoxFuture<'a, OrgResult<Access>> {
        Box::pin(async move {
            // A sign-in that breaks has not sent the request that needed it.
            let access = flatten(self.access(stale).await).map_err(|error| match error {
                OrgError::Interrupted(cause) => OrgError::Unreachable(cause),
                other => other,
            })?;
            *self.last.lock() = Some(access.token.clone());
            Ok(access)
        })
    }

    fn count_call(&self) -> BoxFuture<'_, OrgResult<()>> {
        Box::pin(async { flatten(self.count().await) })
    }

    fn note_usage(&self, used: u64, allowed: u64) {
        self.service.orgs.usage.lock().insert(self.account_id.clone(), (Instant::now(), used, allowed));
    }
}
