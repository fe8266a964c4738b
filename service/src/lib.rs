//! The rules and their storage.
//!
//! The store is private to this crate. Its functions take a permit, which only [`access`] can make.

pub mod access;
pub mod agents;
pub mod audit;
mod blobs;
mod cache;
mod cluster;
pub mod desk;
pub mod document;
mod error;
pub mod evaluations;
pub mod evidence;
mod jobs;
pub mod knowledge;
pub mod memory;
pub mod models;
pub mod operations;
pub mod outside;
mod paging;
mod patch;
pub mod people;
pub mod privacy;
mod retention;
pub mod runs;
pub mod salesforce;
mod settings;
pub mod spend;
mod store;
mod throttle;
mod vault;
pub mod versions;
pub mod wakeups;
pub mod webhooks;

use std::sync::Arc;

pub use ambit_entity as records;
use ambit_models::Models;
use ambit_outbound::Outbound;
pub use blobs::BucketSettings;
pub use error::{Error, Fault, FaultCode, Result};
use futures::FutureExt;
pub use paging::{Page, Paged};
pub use settings::{Limits, Settings};
use tokio_util::sync::CancellationToken;
pub use vault::{KEY_FILE, is_master_key, make_private_folder, master_key, new_key};

/// One server's handle on everything. Cheap to clone.
#[derive(Clone)]
pub struct Service(Arc<Parts>);

pub struct Parts {
    pub limits: Limits,
    settings: Settings,
    store: store::Store,
    vault: vault::Vault,
    caches: cache::Caches,
    models: Models,
    outbound: Outbound,
    hub: runs::Hub,
    queue: runs::Queue,
    library: knowledge::Library,
    orgs: salesforce::Orgs,
    key_sets: people::KeySets,
    throttle: throttle::Throttle,
    blobs: blobs::Blobs,
    /// Tells this database's files from those of another that is given the same folder or bucket.
    installation: String,
    cluster: cluster::Cluster,
    jobs: tokio::sync::Notify,
    sandbox: ambit_sandbox::Sandbox,
    held_tools: outside::HeldTools,
}

impl std::ops::Deref for Service {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Service {
    /// Makes the data folder if there is none, and migrates the database.
    pub async fn open(settings: Settings, models: Models, outbound: Outbound) -> anyhow::Result<Self> {
        let operations::Place { data_dir, database_url, .. } = &settings.place;
        vault::make_private_folder(data_dir)?;
        let store = store::Store::open(database_url.as_deref(), data_dir).await?;
        // It would look as if everything had been lost.
        anyhow::ensure!(
            database_url.is_none() || !data_dir.join("ambit.db").exists() || !store.is_empty().await?,
            "{} holds a SQLite installation, and PostgreSQL is empty. Run `ambit data copy` first, or use another `data_dir`",
            data_dir.display()
        );
        let vault = vault::Vault::open(&store, &settings.master_key).await?;
        Ok(Self(Arc::new(Parts {
            limits: settings.limits.clone(),
            cluster: cluster::Cluster::new(!store.is_exclusive()),
            blobs: blobs::Blobs::open(&settings.place)?,
            installation: store.setting("installation", || Ok(hex::encode(rand::random::<[u8; 8]>()))).await?,
            jobs: Default::default(),
            sandbox: ambit_sandbox::Sandbox::new(settings.code.clone(), data_dir.clone()),
            held_tools: Default::default(),
            store,
            vault,
            caches: cache::Caches::default(),
            models,
            outbound,
            hub: runs::Hub::default(),
            queue: runs::Queue::default(),
            library: knowledge::Library::default(),
            orgs: salesforce::Orgs::default(),
            key_sets: people::KeySets::default(),
            throttle: throttle::Throttle::default(),
            settings,
        })))
    }

    /// Starts what only a server does: taking runs from the queue, and all other work in the background.
    pub async fn start(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        self.open_index()?;
        self.release_own_leases().await?;
        tokio::spawn(self.clone().dispatch(stop.clone()));
        // It goes on after a stop, for the runs that are still ending.
        let service = self.clone();
        tokio::spawn(async move { service.hub.keep_beat().await });
        let chores = [
            self.clone().keep_indexing().boxed(),
            self.clone().keep_embedding().boxed(),
            self.clone().keep_running_jobs().boxed(),
            self.clone().keep_waking().boxed(),
            self.clone().keep_tidy().boxed(),
        ];
        chores.into_iter().for_each(|chore| drop(tokio::spawn(stop.clone().run_until_cancelled_owned(chore))));
        self.join_cluster().await
    }

    /// An address on this server, as browsers reach it.
    pub fn address_of(&self, path: &str) -> url::Url {
        let mut url = self.settings.public_url.clone();
        url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        url
    }
}

tokio::task_local! {
    /// The id of the request that is being served.
    pub static REQUEST_ID: String;
}

pub fn request_id() -> String {
    REQUEST_ID.try_with(String::clone).unwrap_or_else(|_| new_id("req"))
}

/// Sorts before the id of everything of this kind that was made at or after that time.
fn first_id(kind: &str, at: records::Time) -> String {
    format!("{kind}_{:012x}", at.0.max(0))
}

/// A new id: its kind, then a UUID that sorts by time.
pub fn new_id(kind: &str) -> String {
    format!("{kind}_{}", uuid::Uuid::now_v7().simple())
}

fn to_json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

fn from_json<T: serde::de::DeserializeOwned>(stored: &str) -> Result<T> {
    Ok(serde_json::from_str(stored)?)
}

/// A hash of several parts that no other list of parts shares.
fn digest(parts: &[&str]) -> String {
    use sha2::Digest;
    let hasher = parts.iter().fold(sha2::Sha256::new(), |hasher, part| {
        hasher.chain_update((part.len() as u64).to_le_bytes()).chain_update(part)
    });
    hex::encode(hasher.finalize())
}

/// A slug made from a name. `kind` stands in where the name starts with no Latin letter.
fn slug_of(name: &str, kind: &str) -> String {
    let name = name.to_ascii_lowercase();
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let slug = words.join("-");
    let slug = if slug.starts_with(|c: char| c.is_ascii_lowercase()) { slug } else { format!("{kind}-{slug}") };
    slug[..slug.len().min(48)].trim_end_matches('-').to_owned()
}
