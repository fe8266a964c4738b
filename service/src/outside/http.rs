//! Requests to an agent's endpoints and listed hosts. They follow no redirect, so no secret goes elsewhere.

use std::collections::BTreeMap;
use std::time::Duration;

use ambit_outbound::read_body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::Secrets;
use crate::document::{Header, HttpMethod, HttpTool};
use crate::runs::Standing;
use crate::{FaultCode, Result, Service};

const LARGEST_REPLY: usize = 10 << 20;
const PATIENCE: Duration = Duration::from_secs(60);
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A request that is ready to be sent.
#[derive(Deserialize)]
pub struct Exchange {
    pub method: HttpMethod,
    pub url: Url,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<Value>,
    #[serde(skip)]
    configured: Vec<Header>,
}

/// What came of a request that may change something.
pub enum Sent<T> {
    Answered(T),
    /// It may have been received.
    Unknown,
}

impl Exchange {
    pub fn of_tool(tool: &HttpTool, mut arguments: Map<String, Value>) -> std::result::Result<Self, String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut address = tool.url.clone();
        for found in crate::pattern!(r"\{(\w+)\}").captures_iter(&tool.url) {
            let value = arguments.get(&found[1]).map(text).filter(|value| !["", ".", ".."].contains(&value.as_str()));
            let value =
                value.ok_or_else(|| format!("The argument `{}` is missing, or is no part of a path.", &found[1]))?;
            address = address.replace(&found[0], &utf8_percent_encode(&value, IN_A_PATH).to_string());
        }
        arguments.retain(|name, _| !tool.url.contains(&format!("{{{name}}}")));
        let mut url = Url::parse(&address).map_err(|error| error.to_string())?;
        let has_body = !matches!(tool.method, HttpMethod::Get | HttpMethod::Delete);
        // What the editor wrote in the query stands.
        let fixed: Vec<String> = url.query_pairs().map(|(name, _)| name.into_owned()).collect();
        for (name, value) in arguments.iter().filter(|(name, _)| !has_body && !fixed.contains(name)) {
            url.query_pairs_mut().append_pair(name, &text(value));
        }
        Ok(Self {
            method: tool.method,
            url,
            headers: BTreeMap::new(),
            body: has_body.then(|| arguments.into()),
            configured: tool.headers.clone(),
        })
    }
}

fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    // These would let a request name another host or body than the one that was checked.
    let is_ours = ["host", "content-length", "transfer-encoding"].iter().any(|own| own.eq_ignore_ascii_case(name));
    let header = name.parse().ok().zip(value.parse().ok()).filter(|_| !is_ours);
    header.ok_or_else(|| FaultCode::Invalid.because(format!("The header {name:.80} cannot be sent with this value.")))
}

impl Service {
    /// With an account's token, where the agent has one for this origin. That joins the secrets, to be masked too.
    pub(super) async fn headers_for(
        &self,
        agent_id: &str,
        url: &Url,
        configured: &[Header],
        secrets: &mut Secrets,
    ) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for Header { name, value, secret } in configured {
            let secret = secret.as_ref().map(|name| {
                secrets
                    .0
                    .get(name)
                    .ok_or_else(|| FaultCode::Conflict.because(format!("The agent has no secret named {name}.")))
            });
            let (name, value) = header(name, &format!("{value}{}", secret.transpose()?.map_or("", String::as_str)))?;
            headers.insert(name, value);
        }
        if let Some(token) = self.token_for_origin(agent_id, url).await? {
            headers.insert(AUTHORIZATION, header("authorization", &format!("Bearer {token}"))?.1);
            secrets.0.insert("token".into(), token);
        }
        Ok(headers)
    }
}

impl Standing {
    /// Gives the reply's status and text. An error means that nothing was sent.
    pub async fn exchange(&self, exchange: &Exchange) -> Result<Sent<(u16, String)>> {
        let (Exchange { method, url, headers, body, configured }, mut secrets) = (exchange, self.secrets().await?);
        let method = format!("{method:?}").to_uppercase().parse().map_err(anyhow::Error::from)?;
        let request = self.service.outbound.request(method, url.clone())?.timeout(PATIENCE);
        let request = match body {
            Some(Value::String(text)) => request.body(text.clone()),
            Some(json) => request.json(json),
            None => request,
        };
        let request = request.headers(headers.iter().map(|(name, value)| header(name, value)).collect::<Result<_>>()?);
        let request =
            request.headers(self.service.headers_for(&self.run.agent_id, url, configured, &mut secrets).await?);
        let reply = async {
            let response = request.send().await?;
            Ok::<_, ambit_outbound::Error>((response.status().as_u16(), read_body(response, LARGEST_REPLY).await?))
        };
        match reply.await {
            Ok((status, body)) => {
                if status == 401 {
                    self.service.forget_token(&self.run.agent_id, url).await?;
                }
                Ok(Sent::Answered((status, secrets.mask(String::from_utf8_lossy(&body).into_owned()))))
            }
            Err(error) if exchange.method == HttpMethod::Get || matches!(error, ambit_outbound::Error::Connect(_)) => {
                Err(error.into())
            }
            Err(_) => Ok(Sent::Unknown),
        }
    }
}
