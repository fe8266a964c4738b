//! Reading a page, and searching the web.

use std::time::Duration;

use ambit_knowledge::Format;
use ambit_outbound::{follow, read_body};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::runs::Standing;
use crate::{FaultCode, Result};

const LARGEST_PAGE: usize = 10 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
const MOST_RESULTS: usize = 8;
const MOST_PASSAGES: usize = 200;
const BRAVE: &str = "https://api.search.brave.com/res/v1/web/search";

/// The `[search]` table.
#[derive(Clone, Deserialize)]
#[serde(tag = "provider", rename_all = "lowercase", deny_unknown_fields)]
pub enum SearchSettings {
    Searxng { url: Url },
    Brave { key: String, url: Option<Url> },
}

impl Standing {
    pub fn can_search(&self) -> bool {
        self.service.settings.search.is_some()
    }

    /// As Markdown. The caller has checked that the address is trusted, and each hop's is checked as it is dialled.
    pub async fn read_page(&self, url: Url) -> Result<String> {
        let response =
            follow(url, |url| Ok(self.service.outbound.request(Method::GET, url)?.timeout(PATIENCE))).await?;
        FaultCode::Conflict.unless(
            response.status().is_success(),
            "",
            format!("The page answered {}.", response.status()),
        )?;
        let (base, kind) = (
            response.url().clone(),
            response
                .headers()
                .get(reqwest::header::CONTENT_TYPE)
                .and_then(|kind| kind.to_str().ok())
                .unwrap_or_default()
                .to_lowercase(),
        );
        let format = [("html", Format::Html), ("pdf", Format::Pdf)]
            .into_iter()
            .find(|(sign, _)| kind.contains(sign))
            .map_or(Format::Text, |(_, format)| format);
        let mut body = read_body(response, LARGEST_PAGE).await?;
        if format != Format::Pdf {
            let label = kind.split_once("charset=").map_or("", |(_, label)| label.trim_matches(['"', ';', ' ']));
            body = encoding_rs::Encoding::for_label(label.as_bytes())
                .unwrap_or(encoding_rs::UTF_8)
                .decode(&body)
                .0
                .into_owned()
                .into_bytes();
        }
        let passages =
            self.service.read_bytes(format, &body).await?.map_err(|why| FaultCode::Invalid.because(why.reason()))?;
        let text = passages.take(MOST_PASSAGES).map(|passage| passage.text).collect::<Vec<_>>().join("\n\n");
        // Only a whole address can be followed.
        let whole = |link: &regex::Captures| {
            format!("]({}", base.join(&link[1]).map_or_else(|_| link[1].to_owned(), String::from))
        };
        Ok(crate::pattern!(r"\]\(([^)\s]+)").replace_all(&text, whole).into_owned())
    }

    /// Each result's title, address and summary.
    pub async fn search_web(&self, query: &str) -> Result<Vec<[String; 3]>> {
        let http = self.service.outbound.for_operator()?;
        let (request, list, summary) = match &self.service.settings.search {
            Some(SearchSettings::Searxng { url }) => (
                http.get(format!("{}/search", url.as_str().trim_end_matches('/'))).query(&[("format", "json")]),
                "/results",
                "content",
            ),
            Some(SearchSettings::Brave { key, url }) => (
                http.get(url.as_ref().map_or(BRAVE, Url::as_str)).header("x-subscription-token", key),
                "/web/results",
                "description",
            ),
            None => return Err(FaultCode::Conflict.because("This server has no search provider.")),
        };
        let request = request.query(&[("q", query)]).header("accept", "application/json").timeout(PATIENCE);
        let response = request.send().await.map_err(ambit_outbound::Error::from)?;
        let status = response.status();
        let reply = serde_json::from_slice::<Value>(&read_body(response, LARGEST_PAGE).await?)
            .ok()
            .filter(|_| status.is_success());
        let reply = reply.ok_or_else(|| {
            FaultCode::Conflict.because(format!("The search provider answered {status}, with no results in JSON."))
        })?;
        let results = reply.pointer(list).and_then(Value::as_array).into_iter().flatten().take(MOST_RESULTS);
        Ok(results
            .map(|result| ["title", "url", summary].map(|part| result[part].as_str().unwrap_or_default().to_owned()))
            .collect())
    }
}
