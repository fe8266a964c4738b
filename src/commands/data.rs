//! `ambit backup`, `restore`, `data copy` and `key rotate`. The first three are one copy, between two places.

use std::io::Write;
use std::path::{Path, PathBuf};

use ambit_service::operations::Place;
use ambit_service::{KEY_FILE, master_key, new_key};
use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use crate::config::Config;
use crate::server;

async fn copy(from: &Place, to: &Place, key: Option<&str>) -> anyhow::Result<()> {
    let bar = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{spinner} {human_pos} copied, now {msg} ({elapsed})")?);
    let progress = |what: &str, count| {
        bar.set_message(what.to_owned());
        bar.inc(count);
    };
    from.copy_to(to, key, &progress).await?;
    bar.finish_and_clear();
    println!("Copied {} rows and files.", bar.position());
    Ok(())
}

/// Whole or not at all, and for its owner's eyes only.
fn write_key(path: &Path, key: &str) -> anyhow::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(key.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

pub async fn backup(config: &Config, folder: PathBuf, without_key: bool) -> anyhow::Result<()> {
    ensure!(
        std::fs::read_dir(&folder).map_or(true, |mut entries| entries.next().is_none()),
        "{} is not empty",
        folder.display()
    );
    // Made beside its place, so that a folder of this name is always a whole backup.
    let parent = std::path::absolute(&folder)?.parent().context("give a folder for the backup")?.to_owned();
    std::fs::create_dir_all(&parent)?;
    let staging = tempfile::Builder::new().prefix("unfinished-backup").tempdir_in(parent)?;
    let staged = staging.path().join("data");
    let is_kept_here = config.master_key.is_none() && !without_key;
    let key = std::fs::read_to_string(config.data_dir.join(KEY_FILE)).ok().filter(|_| is_kept_here);
    copy(&config.place_of_data(), &Place::folder(staged.clone()), key.as_deref()).await?;
    key.iter().try_for_each(|key| write_key(&staged.join(KEY_FILE), key))?;
    std::fs::rename(staged, &folder)?;
    let key = if key.is_some() {
        "It holds the master key, so guard it as you do the server."
    } else {
        "Restoring it takes the master key, which it does not hold."
    };
    println!("The backup is in {}. {key}", folder.display());
    Ok(())
}

pub async fn restore(config: &Config, folder: PathBuf) -> anyhow::Result<()> {
    let _alone = server::lock_folder(config)?;
    let in_a_folder =
        || [&folder, &config.data_dir].into_iter().find_map(|place| std::fs::read_to_string(place.join(KEY_FILE)).ok());
    ensure!(folder.join("ambit.db").exists(), "{} holds no backup", folder.display());
    let key = config
        .master_key
        .clone()
        .or_else(in_a_folder)
        .context("this backup does not hold its master key. Set `master_key`")?;
    copy(&Place::folder(folder), &config.place_of_data(), Some(&key)).await?;
    if config.master_key.is_none() {
        write_key(&config.data_dir.join(KEY_FILE), &key)?;
    }
    Ok(())
}

/// From the SQLite database in the data folder to the database and the bucket of the settings.
pub async fn move_to_postgres(config: &Config) -> anyhow::Result<()> {
    ensure!(config.database_url.is_some(), "set `database_url` to the PostgreSQL database to copy into");
    // A server would go on taking messages that the copy lacks.
    let _alone = server::lock_folder(config)?;
    copy(
        &Place::folder(config.data_dir.clone()),
        &config.place_of_data(),
        Some(&master_key(config.master_key.as_ref(), &config.data_dir)?),
    )
    .await?;
    println!("Servers with these settings now use PostgreSQL. The SQLite database is unchanged.");
    Ok(())
}

pub async fn rotate_key(config: &Config) -> anyhow::Result<()> {
    let _alone = server::lock_folder(config)?;
    let (service, key) = (server::open(config, config.listen).await?, new_key());
    // The new key is safe before the database depends on it.
    let (next, path) = (config.data_dir.join("master.key.next"), config.data_dir.join(KEY_FILE));
    write_key(&next, &key)?;
    service.rotate_master_key(&key).await?;
    if config.master_key.is_some() {
        println!("Set `master_key` to this on every server, and restart them:\n{key}");
        return Ok(std::fs::remove_file(next)?);
    }
    std::fs::rename(next, &path)?;
    println!("The new master key is in {}. Earlier backups still need the old one.", path.display());
    Ok(())
}
