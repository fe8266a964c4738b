//! Runs Python under bubblewrap: one process, with no network and none of the server's files.

mod confine;
mod packages;
mod session;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
pub use session::{Event, Session};
use tokio::sync::{OnceCell, Semaphore};

/// The `[code]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub python: PathBuf,
    pub bubblewrap: PathBuf,
    pub seconds: u64,
    pub memory_mb: u64,
    pub disk_mb: u64,
    /// How many scripts run at once. Others wait.
    pub scripts: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            python: "/usr/bin/python3".into(),
            bubblewrap: "/usr/bin/bwrap".into(),
            seconds: 60,
            memory_mb: 2048,
            disk_mb: 256,
            scripts: 4,
        }
    }
}

#[derive(Default, serde::Serialize)]
pub struct Script {
    pub code: String,
    pub variables: BTreeMap<String, String>,
    /// The names of the files that it may ask for.
    pub files: Vec<String>,
    #[serde(skip)]
    pub packages: Vec<String>,
}

pub struct Sandbox {
    settings: Settings,
    data_dir: PathBuf,
    tried: OnceCell<Result<(), String>>,
    environments: packages::Environments,
    places: Arc<Semaphore>,
}

impl Sandbox {
    pub fn new(settings: Settings, data_dir: PathBuf) -> Self {
        let (places, environments) = (Arc::new(Semaphore::new(settings.scripts.max(1))), Default::default());
        Self { settings, data_dir, tried: OnceCell::new(), environments, places }
    }

    /// Why no script can run here. The first call tries one.
    pub async fn check(&self) -> Result<(), String> {
        let trial = async {
            match self.start(Script { code: "import csv".into(), ..Script::default() }).await?.next().await {
                Event::Ended { failure: Some(failure), output } => Err(format!("{failure} {:.300}", output.trim())),
                _ => Ok(()),
            }
        };
        self.tried.get_or_init(|| trial).await.clone()
    }

    pub async fn start(&self, script: Script) -> Result<Session, String> {
        let packages = self.install(&script.packages).await?;
        let place = self.places.clone().acquire_owned().await.map_err(|error| error.to_string())?;
        let child = confine::spawn(&self.settings, &self.data_dir, packages.as_deref())
            .map_err(|error| format!("{error:#}."))?;
        Session::begin(child, place, &self.settings, &script).await
    }
}
