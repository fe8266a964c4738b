//! Files' bytes, each under a key that is never used again. With a bucket, the folder is only a cache of it.

use std::collections::HashSet;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;

use ambit_entity::{Time, content, conversation_file};
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::{ObjectStore, ObjectStoreExt};
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QuerySelect};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::error::Faults;
use crate::operations::Place;
use crate::{FaultCode, Result, Service, first_id, new_id};

const KIND: &str = "blob";
const UNFINISHED: &str = "unfinished";
/// Another server may take this long from storing bytes to naming them in the database.
const NAMING_SECONDS: i64 = 3600;

/// The `[s3]` table. What it leaves out comes from the usual `AWS_*` variables.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BucketSettings {
    pub bucket: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key: Option<String>,
    pub secret_key: Option<String>,
}

pub(crate) struct Blobs {
    folder: PathBuf,
    bucket: Option<Arc<dyn ObjectStore>>,
    keeping: RwLock<()>,
}

#[derive(Clone)]
pub(crate) struct Blob {
    pub name: String,
    pub key: String,
    pub sha256: String,
    pub size: i64,
}

/// The keys that a row names.
pub(crate) async fn named_in(db: &impl ConnectionTrait) -> Result<HashSet<String>> {
    let of_versions = content::Entity::find().select_only().column(content::Column::Blob);
    let of_conversations = conversation_file::Entity::find().select_only().column(conversation_file::Column::Blob);
    let of_conversations =
        of_conversations.filter(conversation_file::Column::Blob.is_not_null()).into_tuple::<String>();
    Ok(of_versions.into_tuple::<String>().all(db).await?.into_iter().chain(of_conversations.all(db).await?).collect())
}

/// A name with no folder, as a file may have it anywhere.
pub(crate) fn file_name(given: &str) -> Result<String> {
    // Some browsers send the whole path.
    let name: String =
        given.rsplit(['/', '\\']).next().unwrap_or_default().trim().chars().filter(|c| !c.is_control()).collect();
    let mut faults = Faults::under("file");
    faults.text("name", &name, 1, 255);
    faults.require(![".", ".."].contains(&name.as_str()), "name", "This is no name for a file.");
    faults.finish().map(|()| name)
}

impl Blobs {
    pub fn open(place: &Place) -> anyhow::Result<Self> {
        let bucket = place.bucket.clone().map(|BucketSettings { bucket, endpoint, region, access_key, secret_key }| {
            let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
            builder = endpoint
                .into_iter()
                .fold(builder, |builder, url| builder.with_allow_http(url.starts_with("http:")).with_endpoint(url));
            builder = region.into_iter().fold(builder, AmazonS3Builder::with_region);
            builder = access_key.into_iter().fold(builder, AmazonS3Builder::with_access_key_id);
            secret_key
                .into_iter()
                .fold(builder, AmazonS3Builder::with_secret_access_key)
                .build()
                .map(|bucket| Arc::new(bucket) as _)
        });
        let folder = place.data_dir.join("files");
        std::fs::create_dir_all(&folder)?;
        Ok(Self { folder, bucket: bucket.transpose()?, keeping: RwLock::default() })
    }

    /// While this is held, no sweep erases bytes that the database does not name yet.
    pub async fn keep(&self) -> RwLockReadGuard<'_, ()> {
        self.keeping.read().await
    }

    /// The bytes are durable when this returns. Gives their hash and their size.
    pub async fn put(&self, key: &str, bytes: impl Read + Send + 'static, limit: u64) -> Result<(String, u64)> {
        let (folder, path) = (self.folder.clone(), self.folder.join(key));
        let store = move || {
            let mut copy = tempfile::NamedTempFile::with_prefix_in(UNFINISHED, &folder)?;
            let size = std::io::copy(&mut bytes.take(limit.saturating_add(1)), copy.as_file_mut())?;
            FaultCode::LimitReached.unless(size <= limit, "file", format!("A file has at most {limit} bytes."))?;
            let mut hasher = Sha256::new();
            copy.rewind()?;
            std::io::copy(&mut copy, &mut hasher)?;
            copy.as_file().sync_all()?;
            copy.persist(path).map_err(|error| error.error)?;
            std::fs::File::open(&folder)?.sync_all()?;
            Result::Ok((hex::encode(hasher.finalize()), size))
        };
        let stored = tokio::task::spawn_blocking(store).await??;
        if let Some(bucket) = &self.bucket {
            let mut upload = BufWriter::new(bucket.clone(), key.into()).with_max_concurrency(1);
            tokio::io::copy(&mut tokio::fs::File::open(self.folder.join(key)).await?, &mut upload).await?;
            upload.shutdown().await?;
        }
        Ok(stored)
    }

    /// Where this server has the bytes, once it has fetched them.
    pub async fn path(&self, key: &str) -> Result<PathBuf> {
        let path = self.folder.join(key);
        if let Some(bucket) = self.bucket.as_ref().filter(|_| !path.exists()) {
            let mut copy = tempfile::Builder::new()
                .prefix("fetching")
                .tempfile_in(self.folder.parent().unwrap_or(&self.folder))?;
            let mut pieces = bucket.get(&key.into()).await?.into_stream();
            while let Some(piece) = pieces.try_next().await? {
                copy.write_all(&piece)?;
            }
            copy.as_file().sync_all()?;
            copy.persist(&path).map_err(|error| error.error)?;
        }
        Ok(path)
    }

    pub async fn erase(&self, key: &str) -> Result<()> {
        if let Some(bucket) = &self.bucket {
            bucket.delete(&key.into()).await?;
        }
        match tokio::fs::remove_file(self.folder.join(key)).await {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub async fn try_out(&self) -> Result<String> {
        let key = new_id(KIND);
        self.put(&key, &b"test"[..], u64::MAX).await?;
        self.erase(&key).await?;
        Ok(if self.bucket.is_some() { "the bucket takes them".into() } else { format!("in {}", self.folder.display()) })
    }
}

impl Service {
    /// Call it under [`Blobs::keep`], or a sweep may take the bytes.
    pub(crate) async fn store_blob(&self, name: &str, bytes: impl Read + Send + 'static) -> Result<Blob> {
        let (name, key) = (file_name(name)?, format!("{}_{}", new_id(KIND), self.installation));
        let (sha256, size) = self.blobs.put(&key, bytes, self.limits.file_bytes).await?;
        Ok(Blob { name, key, sha256, size: size as i64 })
    }

    /// Erases the bytes that this installation stored, and that no row names.
    pub(crate) async fn sweep_blobs(&self) -> Result<()> {
        let Blobs { folder, bucket, keeping } = &self.blobs;
        // Whatever is in the folder now has been named, or never will be.
        let alone = keeping.write().await;
        let names = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut keys = names.collect::<Result<Vec<_>>>()?;
        drop(alone);
        if let Some(bucket) = bucket {
            let (settled, mut objects) = (first_id(KIND, Time::now().plus_seconds(-NAMING_SECONDS)), bucket.list(None));
            while let Some(object) = objects.try_next().await? {
                keys.extend(Some(object.location.to_string()).filter(|key| key.starts_with("blob_") && *key < settled));
            }
        }
        let named = named_in(&self.store.db).await?;
        let is_own = |key: &str| key.ends_with(&self.installation) || key.starts_with(UNFINISHED);
        for key in keys.iter().filter(|key| is_own(key) && !named.contains(*key)) {
            self.blobs.erase(key).await?;
        }
        Ok(())
    }
}
