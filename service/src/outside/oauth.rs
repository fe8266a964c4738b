//! An agent's accounts at OAuth 2 services. The server attaches their tokens, which no model or script ever holds.

use std::sync::Arc;
use std::time::Duration;

use ambit_entity::{AccountStatus, Time, service_link};
use ambit_outbound::TokenEndpoint;
use async_graphql::{InputObject, SimpleObject};
use oauth2::basic::{BasicClient, BasicRequestTokenError, BasicTokenResponse};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope, TokenResponse, TokenUrl,
};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use crate::access::{Caller, Edit, Inspect, Permit, Source};
use crate::error::Faults;
use crate::{Error, FaultCode, Result, Service, from_json, new_id, to_json};

const STATE_PURPOSE: &str = "service state";
const STATE_SECONDS: i64 = 900;
/// Longer than a token request can take.
const REFRESH_SECONDS: i64 = 135;
/// A token is replaced this long before it expires.
const EARLY_SECONDS: i64 = 30;

/// An OAuth 2 service.
#[derive(Clone, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "ServiceSettingsInput")]
pub struct ServiceSettings {
    /// Its name for people.
    pub label: String,
    /// The origins whose requests get the token, such as `https://api.example.com`.
    pub origins: Vec<String>,
    /// Where a person signs in. Omitted: the client's own credentials are used.
    pub authorize_url: Option<String>,
    /// Where tokens come from.
    pub token_url: String,
    /// The client's id.
    pub client_id: String,
    /// What is asked for.
    #[graphql(default)]
    pub scopes: Vec<String>,
    /// Sends the client's id and secret in the body, for a service that takes no Basic authentication.
    #[graphql(default)]
    pub secret_in_body: bool,
}

pub struct ServiceInput {
    pub settings: ServiceSettings,
    pub client_secret: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct ServiceSecrets {
    client_secret: Option<String>,
    access: Option<String>,
    expires_at: Option<Time>,
    refresh: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct State(String, Source, String, Time);

pub struct ServiceLink {
    pub row: service_link::Model,
    pub settings: ServiceSettings,
}

type Client = BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;
type Granted = std::result::Result<BasicTokenResponse, BasicRequestTokenError<ambit_outbound::Error>>;

impl ServiceLink {
    fn read(row: service_link::Model) -> Result<Self> {
        Ok(Self { settings: from_json(&row.settings)?, row })
    }
}

impl Service {
    pub async fn service_links(&self, permit: &Permit<Inspect>) -> Result<Vec<ServiceLink>> {
        self.links_of(&permit.agent().id).await
    }

    pub async fn add_service(
        &self,
        permit: &Permit<Edit>,
        ServiceInput { mut settings, client_secret }: ServiceInput,
    ) -> Result<ServiceLink> {
        self.check_deployer(permit).await?;
        let mut faults = Faults::under("settings");
        faults.text("label", &settings.label, 1, 100);
        faults.text("clientId", &settings.client_id, 1, 500);
        faults.address("tokenUrl", &settings.token_url, &self.outbound);
        settings.authorize_url.iter().for_each(|url| faults.address("authorizeUrl", url, &self.outbound));
        faults.require((1..=20).contains(&settings.origins.len()), "origins", "Give 1 to 20 origins.");
        crate::people::check_origins(&mut faults, "origins", &mut settings.origins);
        let taken = self
            .links_of(&permit.agent().id)
            .await?
            .into_iter()
            .flat_map(|link| link.settings.origins)
            .collect::<Vec<_>>();
        faults.require(
            !settings.origins.iter().any(|origin| taken.contains(origin)),
            "origins",
            "Another of the agent's services has this origin.",
        );
        faults.finish()?;
        let (id, status) = (
            new_id("svc"),
            if settings.authorize_url.is_some() { AccountStatus::Pending } else { AccountStatus::Connected },
        );
        let sealed = self.vault.seal(&id, &ServiceSecrets { client_secret, ..Default::default() })?;
        let row = service_link::Model {
            id,
            agent_id: permit.agent().id.clone(),
            settings: to_json(&settings)?,
            sealed,
            status,
            refreshing_since: None,
        };
        let tx = self.store.begin().await?;
        tx.insert(row.clone()).await?;
        tx.commit_as(permit, "service.add", &row.id, json!(settings)).await?;
        Ok(ServiceLink { row, settings })
    }

    pub async fn service_link(&self, caller: &Arc<Caller>, id: &str) -> Result<(Permit<Edit>, ServiceLink)> {
        let row =
            service_link::Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("service"))?;
        let permit = self.permit(caller, &row.agent_id).await.map_err(|error| error.naming("service"))?;
        self.check_deployer(&permit).await?;
        Ok((permit, ServiceLink::read(row)?))
    }

    pub async fn remove_service(&self, caller: &Arc<Caller>, id: &str) -> Result<()> {
        let (permit, link) = self.service_link(caller, id).await?;
        let tx = self.store.begin().await?;
        service_link::Entity::delete_by_id(id).exec(&*tx).await?;
        tx.commit_as(&permit, "service.remove", id, json!({ "label": link.settings.label })).await
    }

    /// Where a person signs in, if the service needs one.
    pub fn service_sign_in_url(&self, permit: &Permit<Edit>, link: &ServiceLink) -> Result<Option<String>> {
        let Some(url) = link.settings.authorize_url.clone() else { return Ok(None) };
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let state = State(
            link.row.id.clone(),
            permit.caller().source.clone(),
            verifier.into_secret(),
            Time::now().plus_seconds(STATE_SECONDS),
        );
        let (state, client) = (
            self.vault.seal(STATE_PURPOSE, &state)?,
            self.oauth_client(link)?.0.set_auth_uri(AuthUrl::new(url).map_err(anyhow::Error::from)?),
        );
        let request = client
            .authorize_url(|| CsrfToken::new(state))
            .add_scopes(link.settings.scopes.iter().cloned().map(Scope::new));
        Ok(Some(request.set_pkce_challenge(challenge).url().0.into()))
    }

    /// Gives the service's label.
    pub async fn finish_service_sign_in(&self, state: &str, code: String) -> Result<String> {
        let state = self.vault.unseal_token::<State>(STATE_PURPOSE, state).ok().filter(|state| Time::now() < state.3);
        let State(id, source, verifier, _) =
            state.ok_or_else(|| FaultCode::Invalid.because("This sign-in has expired. Start it again."))?;
        self.store.catch_up().await?;
        let (permit, link) = self.service_link(&self.resolve(&source).await?, &id).await?;
        let (client, endpoint, secrets) = self.oauth_client(&link)?;
        let granted = client
            .exchange_code(AuthorizationCode::new(code))
            .set_pkce_verifier(PkceCodeVerifier::new(verifier))
            .request_async(&endpoint)
            .await;
        self.keep_tokens(
            &link,
            ServiceSecrets { refresh: None, ..secrets },
            Ok(granted.map_err(|error| refused(&link, &error))?),
        )
        .await?;
        self.store.begin().await?.commit_as(&permit, "service.sign_in", &id, json!({})).await?;
        Ok(link.settings.label)
    }

    pub(super) async fn links_of(&self, agent_id: &str) -> Result<Vec<ServiceLink>> {
        let rows = service_link::Entity::find()
            .filter(service_link::Column::AgentId.eq(agent_id))
            .order_by_asc(service_link::Column::Id);
        rows.all(&self.store.db).await?.into_iter().map(ServiceLink::read).collect()
    }

    pub(super) async fn token_for_origin(&self, agent_id: &str, url: &Url) -> Result<Option<String>> {
        let origin = url.origin().ascii_serialization();
        let Some(link) =
            self.links_of(agent_id).await?.into_iter().find(|link| link.settings.origins.contains(&origin))
        else {
            return Ok(None);
        };
        // In a task of its own: a cancelled run must not drop a rotated token before it is saved.
        let service = self.clone();
        tokio::spawn(async move { service.fresh_token(&link.row.id).await }).await?.map(Some)
    }

    /// After a 401: a token may end before the time that it named, or name none.
    pub(super) async fn forget_token(&self, agent_id: &str, url: &Url) -> Result<()> {
        let origin = url.origin().ascii_serialization();
        for link in self.links_of(agent_id).await?.iter().filter(|link| link.settings.origins.contains(&origin)) {
            let tx = self.store.begin().await?;
            let row = tx.lock(service_link::Entity::find_by_id(&link.row.id), "service").await?;
            let secrets: ServiceSecrets = self.vault.unseal(&row.id, &row.sealed)?;
            if secrets.refresh.is_some() || link.settings.authorize_url.is_none() {
                let sealed = self.vault.seal(&row.id, &ServiceSecrets { access: None, ..secrets })?;
                tx.save(service_link::Model { sealed, ..row }).await?;
                tx.commit().await?;
            }
        }
        Ok(())
    }

    /// One refresh at a time is marked in the database, since a service may revoke a refresh token that is sent twice.
    async fn fresh_token(&self, id: &str) -> Result<String> {
        let (link, (client, endpoint, secrets)) = loop {
            let tx = self.store.begin().await?;
            let link = ServiceLink::read(tx.lock(service_link::Entity::find_by_id(id), "service").await?)?;
            let parts = self.oauth_client(&link)?;
            if let Some(token) = parts.2.access.clone().filter(|_| parts.2.expires_at.is_none_or(|at| Time::now() < at))
            {
                return Ok(token);
            }
            let needs_person = link.settings.authorize_url.is_some() && parts.2.refresh.is_none();
            FaultCode::Conflict.unless(
                !needs_person,
                "",
                format!("An editor needs to sign in to {}.", link.settings.label),
            )?;
            if link.row.refreshing_since.is_none_or(|since| since.plus_seconds(REFRESH_SECONDS) < Time::now()) {
                tx.save(service_link::Model { refreshing_since: Some(Time::now()), ..link.row.clone() }).await?;
                tx.commit().await?;
                break (link, parts);
            }
            drop(tx);
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        let granted = match secrets.refresh.clone().filter(|_| link.settings.authorize_url.is_some()) {
            Some(token) => client.exchange_refresh_token(&RefreshToken::new(token)).request_async(&endpoint).await,
            None => {
                client
                    .exchange_client_credentials()
                    .add_scopes(link.settings.scopes.iter().cloned().map(Scope::new))
                    .request_async(&endpoint)
                    .await
            }
        };
        self.keep_tokens(&link, secrets, granted).await
    }

    async fn keep_tokens(&self, link: &ServiceLink, mut secrets: ServiceSecrets, granted: Granted) -> Result<String> {
        let status = match &granted {
            Ok(tokens) => {
                let lifetime =
                    tokens.expires_in().map(|lifetime| i64::try_from(lifetime.as_secs()).unwrap_or(i64::MAX));
                secrets.expires_at =
                    lifetime.map(|seconds| Time::now().plus_seconds(seconds - EARLY_SECONDS.min(seconds / 2)));
                secrets.access = Some(tokens.access_token().secret().clone());
                secrets.refresh = tokens.refresh_token().map(|token| token.secret().clone()).or(secrets.refresh);
                AccountStatus::Connected
            }
            Err(RequestTokenError::ServerResponse(_)) => AccountStatus::Lapsed,
            Err(_) => link.row.status,
        };
        let tx = self.store.begin().await?;
        let row = tx.lock(service_link::Entity::find_by_id(&link.row.id), "service").await?;
        tx.save(service_link::Model {
            sealed: self.vault.seal(&row.id, &secrets)?,
            status,
            refreshing_since: None,
            ..row
        })
        .await?;
        tx.commit().await?;
        granted.map(|tokens| tokens.access_token().secret().clone()).map_err(|error| refused(link, &error))
    }

    fn oauth_client(
        &self,
        ServiceLink { row, settings }: &ServiceLink,
    ) -> Result<(Client, TokenEndpoint, ServiceSecrets)> {
        let (url, secrets): (Url, ServiceSecrets) =
            (settings.token_url.parse().map_err(anyhow::Error::from)?, self.vault.unseal(&row.id, &row.sealed)?);
        let client =
            BasicClient::new(ClientId::new(settings.client_id.clone())).set_token_uri(TokenUrl::from_url(url.clone()));
        let client =
            client.set_auth_type(if settings.secret_in_body { AuthType::RequestBody } else { AuthType::BasicAuth });
        let client = secrets
            .client_secret
            .iter()
            .fold(client, |client, secret| client.set_client_secret(ClientSecret::new(secret.clone())));
        let client = client.set_redirect_uri(RedirectUrl::from_url(self.address_of("/oauth/service/callback")));
        Ok((client, TokenEndpoint { outbound: self.outbound.clone(), url }, secrets))
    }
}

fn refused(link: &ServiceLink, error: &BasicRequestTokenError<ambit_outbound::Error>) -> Error {
    let cause = if let RequestTokenError::ServerResponse(refusal) = error {
        refusal.error().to_string()
    } else {
        error.to_string()
    };
    FaultCode::Conflict.because(format!("{} gave no token: {cause:.200}.", link.settings.label))
}
