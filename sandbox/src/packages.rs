//! Each set of Python packages, installed once. Only wheels are taken, since building a source runs its code.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::Sandbox;

const LONGEST_INSTALL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Environments {
    installing: Arc<tokio::sync::Mutex<()>>,
    failures: Arc<Mutex<HashMap<PathBuf, String>>>,
}

impl Sandbox {
    /// Why the last try to install these failed.
    pub fn install_failure(&self, packages: &[String]) -> Option<String> {
        self.environments.failures.lock().get(&self.folder_of(packages)).cloned()
    }

    /// Gives the folder that holds them.
    pub async fn install(&self, packages: &[String]) -> Result<Option<PathBuf>, String> {
        let folder = self.folder_of(packages);
        if packages.is_empty() || folder.exists() {
            return Ok((!packages.is_empty()).then_some(folder));
        }
        let Environments { installing, failures } = &self.environments;
        let (installing, failures, python, packages) =
            (installing.clone(), failures.clone(), self.settings.python.clone(), packages.to_vec());
        // In a task of its own, so that a cancelled run does not waste the work.
        let install = tokio::spawn(async move {
            let _alone = installing.lock().await;
            let result = pip(python, &packages, &folder)
                .await
                .map_err(|error| format!("The packages could not be installed: {error:#}"));
            match &result {
                Ok(()) => failures.lock().remove(&folder),
                Err(why) => failures.lock().insert(folder.clone(), why.clone()),
            };
            result.map(|()| Some(folder))
        });
        install.await.map_err(|error| error.to_string())?
    }

    fn folder_of(&self, packages: &[String]) -> PathBuf {
        let mut names: Vec<String> = packages.iter().map(|name| name.to_ascii_lowercase()).collect();
        names.sort();
        let python = self.settings.python.canonicalize().unwrap_or_default();
        self.data_dir.join("python").join(hex::encode(&Sha256::digest(format!("{python:?} {names:?}"))[..16]))
    }
}

async fn pip(python: PathBuf, packages: &[String], folder: &std::path::Path) -> anyhow::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.exists()) else { return Ok(()) };
    std::fs::create_dir_all(parent)?;
    let (target, empty) = (tempfile::tempdir_in(parent)?, tempfile::tempdir_in(parent)?);
    let mut command = tokio::process::Command::new(python);
    command.args(
        "-I -m pip install --quiet --no-input --disable-pip-version-check --only-binary :all: --target".split(' '),
    );
    // pip takes a name for a path if there is such a folder.
    command.arg(std::path::absolute(target.path())?).arg("--").args(packages).current_dir(&empty).kill_on_drop(true);
    let output = tokio::time::timeout(LONGEST_INSTALL, command.output()).await.context("it took too long")??;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{:.300}", errors.trim().lines().last().unwrap_or_default());
    std::fs::set_permissions(&target, PermissionsExt::from_mode(0o755))?;
    Ok(std::fs::rename(&target, folder)?)
}
