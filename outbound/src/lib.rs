//! The one HTTP client. It checks the address that it dials, and follows a redirect only when asked to.

mod address;
mod oauth;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use address::is_public;
pub use oauth::TokenEndpoint;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, redirect};
use url::{Host, Url};

const MOST_REDIRECTS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is not an https address; the operator can allow it under [outbound]")]
    NotHttps(String),
    #[error("{0} is a private address; the operator can allow it under [outbound]")]
    Private(String),
    #[error("an address may not hold a user name or password")]
    Credentials,
    #[error("the reply is larger than {0} bytes")]
    TooLarge(usize),
    /// Nothing was sent.
    #[error("{0}")]
    Connect(String),
    #[error("{0}")]
    Transport(String),
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        // The URL can hold a query's values, and the useful part is the innermost cause.
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        if error.is_connect() { Self::Connect(cause) } else { Self::Transport(cause) }
    }
}

/// Sends requests to addresses that users supply. Cheap to clone.
#[derive(Clone, Default)]
pub struct Outbound(Arc<Clients>);

/// Clients are made on first use, since each one loads the system's root certificates.
#[derive(Default)]
struct Clients {
    allowed: Vec<String>,
    guarded: OnceLock<Client>,
    unguarded: OnceLock<Client>,
}

impl Outbound {
    /// `allowed` lists the private or plain-HTTP addresses that may be reached, each as `host:port`.
    pub fn new(allowed: &[String]) -> Self {
        let allowed = allowed.iter().map(|entry| entry.to_ascii_lowercase()).collect();
        Self(Arc::new(Clients { allowed, ..Clients::default() }))
    }

    /// Refuses what can be told from the URL alone. Host names are checked again as they are dialled.
    pub fn check(&self, url: &Url) -> Result<(), Error> {
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Error::Credentials);
        }
        if self.is_allowed(url) {
            return Ok(());
        }
        if url.scheme() != "https" {
            return Err(Error::NotHttps(authority(url)));
        }
        match url.host() {
            Some(Host::Ipv4(ip)) if !is_public(ip.into()) => Err(Error::Private(authority(url))),
            Some(Host::Ipv6(ip)) if !is_public(ip.into()) => Err(Error::Private(authority(url))),
            _ => Ok(()),
        }
    }

    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, Error> {
        Ok(self.client_for(&url)?.request(method, url).timeout(REQUEST_TIMEOUT))
    }

    /// For a library that makes its own requests, all of them to this URL.
    pub fn client_for(&self, url: &Url) -> Result<&Client, Error> {
        self.check(url)?;
        if self.is_allowed(url) {
            return self.for_operator();
        }
        // A proxy would do the dialling, and so skip the resolver's check.
        client_in(&self.0.guarded, |builder| builder.no_proxy().dns_resolver(Arc::new(PublicResolver)))
    }

    /// For addresses from the operator's own settings, which may be private.
    pub fn for_operator(&self) -> Result<&Client, Error> {
        client_in(&self.0.unguarded, |builder| builder)
    }

    fn is_allowed(&self, url: &Url) -> bool {
        matches!(url.scheme(), "http" | "https") && self.0.allowed.contains(&authority(url))
    }
}

/// Follows redirects. `request` makes each hop's request, and so can refuse its address.
pub async fn follow(mut url: Url, request: impl Fn(Url) -> Result<RequestBuilder, Error>) -> Result<Response, Error> {
    for _ in 0..=MOST_REDIRECTS {
        let response = request(url.clone())?.send().await?;
        let location = response.headers().get(reqwest::header::LOCATION).filter(|_| response.status().is_redirection());
        match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
            Some(next) => url = next,
            None => return Ok(response),
        }
    }
    Err(Error::Transport(format!("it redirects more than {MOST_REDIRECTS} times")))
}

/// Reads a body, and stops as soon as it passes `limit` bytes.
pub async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Err(Error::TooLarge(limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The `host:port` of a URL, as the allow list spells it.
pub fn authority(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

fn client_in(cell: &OnceLock<Client>, configure: fn(ClientBuilder) -> ClientBuilder) -> Result<&Client, Error> {
    if let Some(client) = cell.get() {
        return Ok(client);
    }
    let builder = Client::builder()
        .user_agent(concat!("ambit/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    let client = configure(builder).build()?;
    Ok(cell.get_or_init(|| client))
}

/// Checking inside the resolver makes the address checked the address dialled.
struct PublicResolver;

impl Resolve for PublicResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let public: Vec<SocketAddr> = found.filter(|address| is_public(address.ip())).collect();
            if public.is_empty() {
                return Err(Error::Private(name.as_str().to_owned()).into());
            }
            Ok(Box::new(public.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_addresses_may_be_private_or_plain() {
        let outbound = Outbound::new(&["127.0.0.1:9001".into()]);
        let passes = |url: &str| outbound.check(&url.parse().unwrap()).is_ok();
        assert!(passes("http://127.0.0.1:9001/x") && passes("https://example.com"));
        let refused = ["http://example.com", "https://127.0.0.1:9002", "https://0x7f.1", "https://[::ffff:7f00:1]"];
        for url in refused.into_iter().chain(["ftp://127.0.0.1:9001", "https://a:b@example.com"]) {
            assert!(!passes(url), "{url}");
        }
    }
}
