//! What the operator's commands do, with no credential: copy an installation, and examine one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ambit_entity::account;
use ambit_models::{Message, Provider, Request};
use anyhow::Context;
use sea_orm::EntityTrait;

use crate::blobs::{Blobs, BucketSettings, named_in};
pub use crate::store::Progress;
use crate::store::Store;
use crate::{Service, vault};

/// Where an installation keeps its state. A backup is a folder like any data folder.
#[derive(Clone)]
pub struct Place {
    pub data_dir: PathBuf,
    pub database_url: Option<String>,
    pub bucket: Option<BucketSettings>,
}

impl Place {
    pub fn folder(data_dir: PathBuf) -> Self {
        Self { data_dir, database_url: None, bucket: None }
    }

    async fn open(&self) -> anyhow::Result<(Store, Blobs)> {
        vault::make_private_folder(&self.data_dir)?;
        Ok((Store::open(self.database_url.as_deref(), &self.data_dir).await?, Blobs::open(self)?))
    }

    /// All or nothing. Servers may go on using this place meanwhile. `master_key` must open it, if it is given.
    pub async fn copy_to(&self, to: &Self, master_key: Option<&str>, progress: Progress<'_>) -> anyhow::Result<()> {
        let has_database = self.database_url.is_some() || self.data_dir.join("ambit.db").exists();
        anyhow::ensure!(has_database, "{} holds no database", self.data_dir.display());
        let ((source, own_blobs), (target, blobs)) = (self.open().await?, to.open().await?);
        anyhow::ensure!(!source.is_empty().await?, "there is nothing to copy: the database holds no organization");
        if let Some(key) = master_key {
            vault::Vault::open(&source, key).await?;
        }
        let snapshot = source.snapshot().await?;
        // Files go first, which leaves the least time for one to be erased.
        for key in named_in(&snapshot).await? {
            let copy = async { blobs.put(&key, std::fs::File::open(own_blobs.path(&key).await?)?, u64::MAX).await };
            copy.await.with_context(|| format!("cannot copy the file {key}; if it has just been erased, try again"))?;
            progress("files", 1);
        }
        target.fill_from(&snapshot, progress).await?.commit().await?;
        Ok(target.fold_log().await?)
    }
}

/// What was tried, and what came of it.
pub type Check = (String, Result<String, String>);

impl Service {
    pub async fn is_ready(&self) -> bool {
        tokio::time::timeout(Duration::from_secs(2), self.store.db.ping()).await.is_ok_and(|pinged| pinged.is_ok())
    }

    /// It makes one short call to each model that an approach uses, which is on no organization's ledger.
    pub async fn examine(&self, report: impl Fn(Check)) -> crate::Result<()> {
        let kind = match self.store.is_exclusive() {
            true => format!("SQLite, in {}", self.settings.place.data_dir.display()),
            false => "PostgreSQL".into(),
        };
        let state = if self.store.is_empty().await? { ". It is new, and holds no organization" } else { "" };
        report(("database".into(), Ok(kind + state)));
        report(("master key".into(), Ok("it opens the database".into())));
        report(("files".into(), self.blobs.try_out().await.map_err(|error| error.to_string())));
        let mut models = [&self.models.fast, &self.models.balanced, &self.models.thorough].to_vec();
        models.sort_by_key(|model| &model.id);
        models.dedup_by_key(|model| &model.id);
        for model in models {
            let messages = vec![Message::Person("Say OK.".into())];
            let request = Request {
                system: "Answer in one word.".into(),
                messages,
                tools: Arc::default(),
                max_output_tokens: 64,
                temperature: None,
            };
            let result =
                match tokio::time::timeout(Duration::from_secs(60), self.models.call(model, &request, &mut |_| {}))
                    .await
                {
                    _ if model.provider == Provider::Offline => Ok("no language model is set up".into()),
                    Ok(Ok(_)) if model.prices.is_none() => {
                        Ok("it answers, but has no price, so it cannot run under a limit".into())
                    }
                    Ok(result) => result.map(|_| "it answers".into()).map_err(|failure| failure.to_string()),
                    Err(_) => Err("it did not answer within a minute".into()),
                };
            report((format!("model {}", model.id), result));
        }
        for account in account::Entity::find().all(&self.store.db).await? {
            report((format!("connection {} ({})", account.slug, account.id), self.try_connection(&account).await));
        }
        Ok(())
    }

    /// What works worse, or not at all, on this server.
    pub async fn shortcomings(&self) -> Vec<Check> {
        let sandbox = self.sandbox.check().await.map(|()| "scripts can run".into());
        let embeddings = self.try_embedding().await;
        vec![("code sandbox".into(), sandbox), ("embeddings".into(), embeddings)]
    }
}
