//! Getting and revoking tokens.

use ambit_outbound::{Outbound, TokenEndpoint, read_body};
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet,
    ExtraTokenFields, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope,
    StandardRevocableToken, StandardTokenResponse, TokenResponse, TokenUrl,
};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Error, RecordId};

const LARGEST_REPLY: usize = 1 << 20;
const ASSERTION_SECONDS: i64 = 120;
/// A token reply may name only the login host, or a host under one of these.
const SALESFORCE_DOMAINS: [&str; 4] =
    [".salesforce.com", ".my.salesforce.mil", ".my.sfcrmproducts.cn", ".my-salesforce.com"];

#[derive(Debug, Serialize, Deserialize)]
struct Extras {
    instance_url: Url,
    id: Option<String>,
}

impl ExtraTokenFields for Extras {}

type Reply = StandardTokenResponse<Extras, BasicTokenType>;
type Client = oauth2::Client<
    BasicErrorResponse,
    Reply,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

/// An access token, and where it works. Salesforce does not say when it expires.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    pub token: String,
    pub instance_url: Url,
    pub org_id: Option<String>,
    pub user_id: Option<String>,
}

pub struct Tokens {
    pub access: Access,
    /// Present after a sign-in, and after a refresh if the org rotates them.
    pub refresh: Option<String>,
}

/// An External Client App of one org.
#[derive(Clone)]
pub struct App {
    pub outbound: Outbound,
    pub login_url: Url,
    pub client_id: String,
    pub client_secret: Option<String>,
}

impl App {
    pub async fn client_credentials(&self) -> Result<Tokens, Error> {
        self.accept(self.client().exchange_client_credentials().request_async(&self.sender()).await)
    }

    /// Gives where the person signs in, and the PKCE verifier to keep until they return. The caller adds `state`.
    pub fn authorize_url(&self, redirect: Url) -> (Url, String) {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let client = self.client().set_redirect_uri(RedirectUrl::from_url(redirect));
        let scopes = ["api", "refresh_token"].map(|scope| Scope::new(scope.into()));
        let (mut url, _) =
            client.authorize_url(CsrfToken::new_random).add_scopes(scopes).set_pkce_challenge(challenge).url();
        let pairs: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| name != "state").collect();
        url.query_pairs_mut().clear().extend_pairs(pairs);
        (url, verifier.into_secret())
    }

    pub async fn exchange_code(&self, redirect: Url, code: String, verifier: String) -> Result<Tokens, Error> {
        let client = self.client().set_redirect_uri(RedirectUrl::from_url(redirect));
        let request =
            client.exchange_code(AuthorizationCode::new(code)).set_pkce_verifier(PkceCodeVerifier::new(verifier));
        self.accept(request.request_async(&self.sender()).await)
    }

    pub async fn refresh(&self, token: String) -> Result<Tokens, Error> {
        self.accept(self.client().exchange_refresh_token(&RefreshToken::new(token)).request_async(&self.sender()).await)
    }

    /// The `oauth2` crate has no JWT bearer grant.
    pub async fn jwt_bearer(&self, private_key: &str, username: &str) -> Result<Tokens, Error> {
        let host = self.login_url.host_str().unwrap_or_default();
        let sandbox = host == "test.salesforce.com" || host.contains(".sandbox.my.");
        let claims = serde_json::json!({
            "iss": self.client_id,
            "sub": username,
            "aud": if sandbox { "https://test.salesforce.com" } else { "https://login.salesforce.com" },
            "exp": chrono::Utc::now().timestamp() + ASSERTION_SECONDS,
        });
        let assertion = sign(private_key, &claims).map_err(|error| Error::Denied(error.to_string()))?;
        let form = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
        let (status, body) = self.post("token", &form).await?;
        self.accept(match (serde_json::from_slice(&body), serde_json::from_slice(&body)) {
            (Ok(reply), _) => Ok(reply),
            (_, Ok(refusal)) => Err(RequestTokenError::ServerResponse(refusal)),
            _ => Err(RequestTokenError::Other(format!("it answered {status}"))),
        })
    }

    /// A token that is already dead counts as revoked.
    pub async fn revoke(&self, token: &str) -> Result<(), Error> {
        match self.post("revoke", &[("token", token)]).await?.0 {
            200 | 400 => Ok(()),
            status => Err(Error::Unreachable(format!("revoking answered {status}"))),
        }
    }

    async fn post(&self, endpoint: &str, form: &[(&str, &str)]) -> Result<(u16, Vec<u8>), ambit_outbound::Error> {
        let response = self.outbound.request(Method::POST, self.endpoint(endpoint))?.form(form).send().await?;
        Ok((response.status().as_u16(), read_body(response, LARGEST_REPLY).await?))
    }

    fn endpoint(&self, name: &str) -> Url {
        let mut url = self.login_url.clone();
        url.set_path(&format!("/services/oauth2/{name}"));
        url
    }

    fn client(&self) -> Client {
        let client = oauth2::Client::new(ClientId::new(self.client_id.clone()))
            .set_auth_type(AuthType::RequestBody)
            .set_auth_uri(AuthUrl::from_url(self.endpoint("authorize")))
            .set_token_uri(TokenUrl::from_url(self.endpoint("token")));
        self.client_secret
            .iter()
            .fold(client, |client, secret| client.set_client_secret(ClientSecret::new(secret.clone())))
    }

    fn sender(&self) -> TokenEndpoint {
        TokenEndpoint { outbound: self.outbound.clone(), url: self.endpoint("token") }
    }

    fn accept(
        &self,
        reply: Result<Reply, RequestTokenError<ambit_outbound::Error, BasicErrorResponse>>,
    ) -> Result<Tokens, Error> {
        let reply = reply.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => Error::Denied(refusal.to_string()),
            RequestTokenError::Request(error) => error.into(),
            // A proxy's error page does not say whether the org saw the request.
            RequestTokenError::Parse(..) => Error::Interrupted("the token endpoint's reply is not OAuth".into()),
            RequestTokenError::Other(message) => Error::Interrupted(message),
        })?;
        let Extras { instance_url, id } = reply.extra_fields();
        let host = instance_url.host_str().unwrap_or_default();
        if instance_url.origin() != self.login_url.origin()
            && !SALESFORCE_DOMAINS.iter().any(|domain| host.ends_with(domain))
        {
            return Err(Error::Denied(format!("the token is for {host}, which is not a Salesforce host")));
        }
        let mut ids =
            id.iter().flat_map(|id| id.rsplit('/')).map(|part| RecordId::parse(part).map(|id| id.to_string()));
        let (user_id, org_id) = (ids.next().flatten(), ids.next().flatten());
        let access = Access {
            token: reply.access_token().secret().clone(),
            instance_url: instance_url.clone(),
            org_id,
            user_id,
        };
        Ok(Tokens { access, refresh: reply.refresh_token().map(|token| token.secret().clone()) })
    }
}

/// Signs with an RSA key in PEM form.
pub fn sign(private_key: &str, claims: &serde_json::Value) -> jsonwebtoken::errors::Result<String> {
    let key = jsonwebtoken::EncodingKey::from_rsa_pem(private_key.as_bytes())?;
    jsonwebtoken::encode(&jsonwebtoken::Header::new(jsonwebtoken::Algorithm::RS256), claims, &key)
}
