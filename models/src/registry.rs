//! The models of one server: those in its settings, those in the catalogue, and `offline`.

use std::collections::BTreeMap;
use std::sync::Arc;

use ambit_outbound::Outbound;
use serde::Deserialize;
use strum::VariantArray;
use url::Url;

use crate::{Failure, Prices, Provider, Reply, Request, completions, native, offline};

/// What a server that needs no key is sent.
pub(crate) const NO_KEY: &str = "none";
pub const OFFLINE: &str = "offline";
const DEFAULT_CONTEXT_TOKENS: u64 = 128_000;

/// One `[models.NAME]` table. What it leaves out comes from the catalogue.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSettings {
    pub provider: Provider,
    pub name: String,
    pub url: Option<Url>,
    pub key: Option<String>,
    pub input_price: Option<f64>,
    pub output_price: Option<f64>,
    pub cached_input_price: Option<f64>,
    pub cache_write_price: Option<f64>,
    pub context_tokens: Option<u64>,
    /// Whether the model accepts a temperature.
    pub temperature: Option<bool>,
}

/// The model for each approach.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approaches {
    pub fast: Option<String>,
    pub balanced: Option<String>,
    pub thorough: Option<String>,
}

#[derive(Deserialize)]
struct Catalogue {
    models: Vec<Listing>,
}

#[derive(Deserialize)]
struct Listing {
    approaches: Vec<String>,
    #[serde(flatten)]
    settings: ModelSettings,
}

#[derive(Clone)]
pub struct Model {
    /// The name that versions and settings use.
    pub id: String,
    pub provider: Provider,
    /// The provider's name for it.
    pub name: String,
    pub prices: Option<Prices>,
    pub context_tokens: u64,
    pub takes_temperature: bool,
    pub(crate) url: Arc<str>,
    pub(crate) key: String,
}

pub struct Models {
    models: BTreeMap<String, Arc<Model>>,
    pub fast: Arc<Model>,
    pub balanced: Arc<Model>,
    pub thorough: Arc<Model>,
    catalogue: Catalogue,
    outbound: Outbound,
}

impl Models {
    /// `variable` reads the environment. An error starts with the setting at fault.
    pub fn new(
        configured: &BTreeMap<String, ModelSettings>,
        approaches: &Approaches,
        embedder: Option<&str>,
        variable: impl Fn(&str) -> Option<String>,
        outbound: Outbound,
    ) -> Result<Self, String> {
        let catalogue: Catalogue =
            toml::from_str(include_str!("../catalogue.toml")).map_err(|error| format!("catalogue: {error}"))?;
        let key_of = |provider: Provider| {
            provider.key_variables().iter().filter_map(|name| variable(name)).find(|key| !key.trim().is_empty())
        };
        let unlocked = || catalogue.models.iter().filter(|listing| key_of(listing.settings.provider).is_some());

        let mut models = BTreeMap::from([(OFFLINE.to_owned(), Arc::new(Model::offline()))]);
        let listed = catalogue.models.iter().map(|listing| (&listing.settings.name, &listing.settings));
        for (id, settings) in listed.chain(configured) {
            let mut listings = catalogue.models.iter().map(|listing| &listing.settings);
            let listed = listings.find(|listed| (listed.provider, &listed.name) == (settings.provider, &settings.name));
            let model = Model::new(id, settings, listed.unwrap_or(settings), key_of(settings.provider));
            models.insert(id.clone(), Arc::new(model.map_err(|fault| format!("models.{id}.{fault}"))?));
        }

        let first_provider = Provider::VARIANTS.iter().find(|provider| key_of(**provider).is_some());
        let pick = |approach: &str, chosen: &Option<String>| {
            let by_key = unlocked().find(|listing| {
                Some(&listing.settings.provider) == first_provider && listing.approaches.iter().any(|a| a == approach)
            });
            // A model that the operator wrote down wins over a key that happens to be in the environment.
            let written = configured.keys().find(|id| Some(id.as_str()) != embedder);
            let id = chosen.as_ref().or(written).or(by_key.map(|listing| &listing.settings.name));
            let id = id.map_or(OFFLINE, String::as_str);
            models.get(id).cloned().ok_or_else(|| format!("approaches.{approach}: there is no model named `{id}`"))
        };
        Ok(Self {
            fast: pick("fast", &approaches.fast)?,
            balanced: pick("balanced", &approaches.balanced)?,
            thorough: pick("thorough", &approaches.thorough)?,
            models,
            catalogue,
            outbound,
        })
    }

    pub fn get(&self, id: &str) -> Option<&Arc<Model>> {
        self.models.get(id)
    }

    /// The catalogue's model of a provider for `fast`, `balanced` or `thorough`.
    pub fn usual(&self, provider: &str, approach: &str) -> Option<&Arc<Model>> {
        let fits = |listing: &&Listing| {
            listing.settings.provider.to_string() == provider && listing.approaches.iter().any(|a| a == approach)
        };
        self.get(&self.catalogue.models.iter().find(fits)?.settings.name)
    }

    pub async fn embed(
        &self,
        model: &Model,
        texts: Vec<String>,
    ) -> Result<(Vec<Vec<f32>>, Option<crate::Usage>), Failure> {
        native::embed(&self.outbound, model, texts).await
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.models.values()
    }

    /// Makes one attempt, and hands each piece of the reply's text to `on_text`. Any other output is an empty piece.
    pub async fn call(
        &self,
        model: &Model,
        request: &Request,
        on_text: &mut (dyn FnMut(&str) + Send),
    ) -> Result<Reply, Failure> {
        let reply = match model.provider {
            Provider::Offline => return Ok(offline::reply(request, on_text)),
            Provider::Anthropic | Provider::Gemini => {
                Box::pin(native::call(&self.outbound, model, request, on_text)).await
            }
            _ => completions::call(&self.outbound, model, request, on_text).await,
        };
        reply.map(Reply::with_distinct_ids)
    }
}

impl Model {
    fn new(id: &str, own: &ModelSettings, listed: &ModelSettings, usual_key: Option<String>) -> Result<Self, String> {
        let price = |name: &str, read: fn(&ModelSettings) -> Option<f64>| match read(own).or(read(listed)) {
            Some(price) if !(0.0..=1e6).contains(&price) => Err(format!("{name}: a price is from 0 to 1,000,000")),
            price => Ok(price),
        };
        let prices = match (price("input_price", |m| m.input_price)?, price("output_price", |m| m.output_price)?) {
            (Some(input), Some(output)) => Some(Prices {
                input,
                output,
                cache_read: price("cached_input_price", |m| m.cached_input_price)?.unwrap_or(input),
                cache_write: price("cache_write_price", |m| m.cache_write_price)?.unwrap_or(input),
            }),
            (None, None) => None,
            (Some(_), None) => return Err("output_price: it is needed beside input_price".into()),
            (None, Some(_)) => return Err("input_price: it is needed beside output_price".into()),
        };
        let url = own.url.as_ref().map(Url::as_str).or(own.provider.default_url());
        let url =
            url.filter(|url| url.starts_with("http")).ok_or("url: this provider needs an http or https address")?;
        let key = match (own.key.clone().or(usual_key), own.provider.key_variables().first()) {
            // An organization may bring its own.
            (None, Some(_)) if own.url.is_none() => String::new(),
            (key, _) => key.unwrap_or_else(|| NO_KEY.into()),
        };
        Ok(Self {
            id: id.to_owned(),
            provider: own.provider,
            name: own.name.clone(),
            prices,
            context_tokens: own.context_tokens.or(listed.context_tokens).unwrap_or(DEFAULT_CONTEXT_TOKENS),
            takes_temperature: own.temperature.or(listed.temperature).unwrap_or(true),
            url: with_path(url, "").into(),
            key: key.trim().to_owned(),
        })
    }

    /// The same model, paid for with someone's own key.
    pub fn with_key(&self, key: String) -> Self {
        Self { key, ..self.clone() }
    }

    /// Whether the server has a key for it, or it needs none.
    pub fn has_key(&self) -> bool {
        !self.key.is_empty() || self.provider == Provider::Offline
    }

    fn offline() -> Self {
        Self {
            id: OFFLINE.into(),
            provider: Provider::Offline,
            name: OFFLINE.into(),
            prices: Some(Prices::default()),
            context_tokens: 1_000_000,
            takes_temperature: false,
            url: "".into(),
            key: String::new(),
        }
    }
}

/// The address with a slash and `more` at the end of its path, before any query.
pub(crate) fn with_path(url: &str, more: &str) -> String {
    let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    format!("{}/{more}{query}", path.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_variable(set: &str) -> Models {
        let variable = |name: &str| (name == set).then(|| "secret".to_owned());
        Models::new(&BTreeMap::new(), &Approaches::default(), None, variable, Outbound::default()).unwrap()
    }

    #[test]
    fn a_key_alone_gives_three_priced_models_of_its_provider() {
        for provider in Provider::VARIANTS {
            for variable in provider.key_variables() {
                let models = with_variable(variable);
                for model in [&models.fast, &models.balanced, &models.thorough] {
                    assert_eq!(model.provider, *provider);
                    assert!(model.prices.unwrap().output > 0.0, "{}", model.id);
                }
            }
        }
    }

    #[test]
    fn no_key_gives_the_offline_model() {
        assert_eq!(with_variable("NONE").thorough.id, OFFLINE);
    }
}
