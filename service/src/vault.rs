//! The master key, and the data keys that it opens. Secrets are encrypted under the newest data key.

use std::io::Write;
use std::path::Path;

use ambit_entity::setting;
use anyhow::{Context, anyhow};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use sea_orm::EntityTrait;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::Store;
use crate::{Result, Service};

pub const KEY_FILE: &str = "master.key";
const NONCE_BYTES: usize = 24;

const KEYRING: &str = "keyring";

/// Its keys, newest first.
pub(crate) struct Vault(Vec<XChaCha20Poly1305>);

/// The key that the operator gave, or else the data folder's, which is made if there is none.
pub fn master_key(given: Option<&String>, data_dir: &Path) -> anyhow::Result<String> {
    let path = data_dir.join(KEY_FILE);
    make_private_folder(data_dir)?;
    let key = given
        .cloned()
        .map_or_else(|| read_or_make(&path), Ok)
        .with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(is_master_key(&key), "{} must be 32 bytes in base64", path.display());
    Ok(key)
}

pub fn new_key() -> String {
    STANDARD.encode(rand::random::<[u8; 32]>())
}

impl Service {
    /// The old master key then opens nothing, and what is stored from now on is under a key that it never opened.
    pub async fn rotate_master_key(&self, new: &str) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.store.is_empty().await?,
            "the database holds no organization. Check `data_dir` and `database_url`"
        );
        let tx = self.store.begin().await?;
        let row = tx.lock(setting::Entity::find_by_id(KEYRING), "keyring").await?;
        let mut keys: Vec<String> = Vault::of([&self.settings.master_key])?.unseal(KEYRING, &row.value)?;
        keys.insert(0, new_key());
        tx.save(setting::Model { value: Vault::of([new])?.seal(KEYRING, &keys)?, ..row }).await?;
        Ok(tx.commit().await?)
    }
}

impl Vault {
    pub async fn open(store: &Store, master_key: &str) -> anyhow::Result<Self> {
        let master = Self::of([master_key])?;
        let keyring = store.setting(KEYRING, || master.seal(KEYRING, &[new_key()])).await?;
        let keys = master.unseal::<Vec<String>>(KEYRING, &keyring).ok();
        Self::of(keys.context(
            "this is not the master key of this database. Set `master_key` to the key that it was made with",
        )?)
    }

    fn of(keys: impl IntoIterator<Item = impl AsRef<str>>) -> anyhow::Result<Self> {
        keys.into_iter()
            .map(|key| cipher(key.as_ref()))
            .collect::<Option<_>>()
            .map(Self)
            .context("a key must be 32 bytes in base64")
    }

    /// Only the newest key counts, since whoever had an older one could forge a token with it.
    pub fn unseal_token<T: DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Result<T> {
        unseal(&self.0[..1], purpose, sealed)
    }

    /// Encrypts a value. It opens only for the same `purpose`, so it cannot be moved to another row or use.
    pub fn seal(&self, purpose: &str, value: &impl Serialize) -> Result<String> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let payload = Payload { msg: &serde_json::to_vec(value)?, aad: purpose.as_bytes() };
        let sealed = self.0[0].encrypt(XNonce::from_slice(&nonce), payload).map_err(|_| anyhow!("cannot encrypt"))?;
        Ok(URL_SAFE_NO_PAD.encode([nonce.as_slice(), &sealed].concat()))
    }

    pub fn unseal<T: DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Result<T> {
        unseal(&self.0, purpose, sealed)
    }
}

fn unseal<T: DeserializeOwned>(keys: &[XChaCha20Poly1305], purpose: &str, sealed: &str) -> Result<T> {
    let plain = URL_SAFE_NO_PAD.decode(sealed).ok().and_then(|bytes| {
        let (nonce, msg) = bytes.split_at_checked(NONCE_BYTES)?;
        keys.iter()
            .find_map(|key| key.decrypt(XNonce::from_slice(nonce), Payload { msg, aad: purpose.as_bytes() }).ok())
    });
    let why = || anyhow!("a secret does not open; if the master key was rotated, restart this server with the new one");
    Ok(serde_json::from_slice(&plain.ok_or_else(why)?)?)
}

/// A secret of 256 bits behind a prefix that tells its kind.
pub(crate) fn new_secret(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; 32]>()))
}

pub fn is_master_key(encoded: &str) -> bool {
    cipher(encoded).is_some()
}

fn cipher(encoded: &str) -> Option<XChaCha20Poly1305> {
    XChaCha20Poly1305::new_from_slice(&STANDARD.decode(encoded.trim()).ok()?).ok()
}

pub fn make_private_folder(path: &Path) -> anyhow::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).with_context(|| format!("cannot make the folder {}", path.display()))
}

fn read_or_make(path: &Path) -> std::io::Result<String> {
    if let Some(folder) = path.parent().filter(|_| !path.exists()) {
        // A temporary file is private, and appears whole or not at all. If two processes race, one wins.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(new_key().as_bytes())?;
        file.as_file().sync_all()?;
        let _ = file.persist_noclobber(path);
    }
    std::fs::read_to_string(path)
}
