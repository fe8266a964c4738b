//! `ambit.toml`, and the `AMBIT_*` variables that override it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use ambit_models::{Approaches, ModelSettings};
use ambit_service::knowledge::KnowledgeSettings;
use ambit_service::operations::Place;
use ambit_service::outside::SearchSettings;
use ambit_service::{BucketSettings, Limits};
use anyhow::{Context, anyhow, ensure};
use figment::Figment;
use figment::providers::{Env, Format, Toml};
use reqwest::Url;
use serde::Deserialize;

/// These belong to the client commands, the log and the test suite.
const OTHER_VARIABLES: [&str; 3] = ["url", "key", "log"];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    pub database_url: Option<String>,
    pub master_key: Option<String>,
    pub public_url: Option<Url>,
    /// Behind a proxy, the header whose last entry is the visitor's address.
    pub client_address_header: Option<String>,
    pub drain_seconds: u64,
    pub models: BTreeMap<String, ModelSettings>,
    pub approaches: Approaches,
    pub knowledge: KnowledgeSettings,
    pub s3: Option<BucketSettings>,
    pub search: Option<SearchSettings>,
    pub code: ambit_sandbox::Settings,
    pub telemetry: crate::telemetry::Telemetry,
    pub outbound: Outbound,
    pub salesforce: Salesforce,
    pub limits: Limits,
    #[serde(skip)]
    sources: Figment,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Outbound {
    pub allow: Vec<String>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Salesforce {
    pub api_version: f32,
}

impl Default for Salesforce {
    fn default() -> Self {
        Self { api_version: 66.0 }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 8080).into(),
            data_dir: "ambit-data".into(),
            database_url: None,
            master_key: None,
            public_url: None,
            client_address_header: None,
            drain_seconds: 25,
            models: BTreeMap::new(),
            approaches: Approaches::default(),
            knowledge: KnowledgeSettings::default(),
            s3: None,
            search: None,
            code: Default::default(),
            telemetry: Default::default(),
            outbound: Outbound::default(),
            salesforce: Salesforce::default(),
            limits: Limits::default(),
            sources: Figment::new(),
        }
    }
}

pub fn load(file: Option<PathBuf>) -> anyhow::Result<Config> {
    let file = file.or_else(|| Some(PathBuf::from("ambit.toml")).filter(|path| path.exists()));
    let mut sources = Figment::new();
    if let Some(path) = &file {
        std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        sources = sources.merge(Toml::file_exact(path));
    }
    let variables = Env::prefixed("AMBIT_").ignore(&OTHER_VARIABLES).filter(|name| !name.starts_with("test_"));
    let sources = sources.merge(variables.split("__"));
    let config: Config = sources.extract_lossy().map_err(|error| {
        let key = error.path.join(".");
        // The library's message quotes the value.
        let is_secret = (key.ends_with("key") || key.ends_with("token"))
            && matches!(error.kind, figment::error::Kind::InvalidType(..));
        let why = if is_secret { "it takes text, so put it in double quotes".into() } else { error.kind.to_string() };
        anyhow!("{}: {why}", place(error.metadata.as_ref(), &key))
    })?;
    let mut config = Config { sources, ..config };
    // The same file must mean the same folder, wherever the command is run from.
    if let Some(folder) =
        file.as_ref().and_then(|path| path.parent()).filter(|_| std::env::var_os("AMBIT_DATA_DIR").is_none())
    {
        config.data_dir = folder.join(&config.data_dir);
    }
    if let (Some(folder), Some(model_dir)) =
        (file.as_ref().and_then(|path| path.parent()), &mut config.knowledge.model_dir)
    {
        *model_dir = folder.join(&model_dir);
    }
    config.check()?;
    Ok(config)
}

fn place(source: Option<&figment::Metadata>, key: &str) -> String {
    match source.map(|metadata| metadata.source.as_ref().and_then(figment::Source::file_path)) {
        Some(Some(path)) if key.is_empty() => path.display().to_string(),
        Some(Some(path)) => format!("`{key}` in {}", path.display()),
        Some(None) => format!("the variable AMBIT_{}", key.replace('.', "__").to_uppercase()),
        None => format!("`{key}`"),
    }
}

impl Config {
    pub fn place_of_data(&self) -> Place {
        Place { data_dir: self.data_dir.clone(), database_url: self.database_url.clone(), bucket: self.s3.clone() }
    }

    /// Names a key, and the file or variable that set it or its table.
    pub fn place(&self, key: &str) -> String {
        let table = key.rsplit_once('.').map_or(key, |(table, _)| table);
        place(self.sources.find_metadata(key).or(self.sources.find_metadata(table)), key)
    }

    fn check(&self) -> anyhow::Result<()> {
        let is_postgres = |url: &String| url.starts_with("postgres://") || url.starts_with("postgresql://");
        ensure!(
            self.database_url.as_ref().is_none_or(is_postgres),
            "{}: it starts with postgres://. Leave it out for SQLite",
            self.place("database_url")
        );
        ensure!(
            self.database_url.as_ref().is_none_or(|url| reqwest::Url::parse(url).is_ok()),
            "{}: it is not a URL. Percent-encode any /, # or ? in the password",
            self.place("database_url")
        );
        ensure!(
            self.master_key.as_deref().is_none_or(ambit_service::is_master_key),
            "{}: it takes 32 bytes in base64",
            self.place("master_key")
        );
        for entry in &self.outbound.allow {
            let is_authority = format!("http://{entry}")
                .parse()
                .is_ok_and(|url| ambit_outbound::authority(&url).eq_ignore_ascii_case(entry));
            ensure!(is_authority, "{}: write each entry as host:port, not `{entry}`", self.place("outbound.allow"));
        }
        let limits = [
            ("runs", self.limits.runs > 0),
            ("runs_per_organization", self.limits.runs_per_organization > 0),
            ("token_seconds", self.limits.token_seconds > 0),
        ];
        for (name, is_positive) in limits {
            ensure!(is_positive, "{}: it takes at least 1", self.place(&format!("limits.{name}")));
        }
        let embeddings = &self.knowledge.embeddings;
        ensure!(
            ["local", "off"].contains(&embeddings.as_str()) || self.models.contains_key(embeddings),
            "{}: it takes `local`, `off` or a name from [models]",
            self.place("knowledge.embeddings")
        );
        Ok(())
    }
}
