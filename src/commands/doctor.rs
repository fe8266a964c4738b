//! `ambit doctor`.

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::config::Config;
use crate::server;

pub async fn run(config: &Config) -> anyhow::Result<ExitCode> {
    println!("ok     settings: they are valid");
    let (service, has_failed) = (server::open(config, config.listen).await?, AtomicBool::new(false));
    let print = |failure: &str, (what, result): (String, Result<String, String>)| {
        println!("{:7}{what}: {}", if result.is_ok() { "ok" } else { failure }, result.unwrap_or_else(|why| why));
    };
    let report = |check: (String, Result<String, String>)| {
        has_failed.fetch_or(check.1.is_err(), Ordering::Relaxed);
        print("FAILS", check);
    };
    service.examine(report).await?;
    service.shortcomings().await.into_iter().for_each(|check| print("lacks", check));
    if config.database_url.is_some() && config.s3.is_none() {
        println!("note   files: with no [s3] bucket, only this server has them");
    }
    Ok(if has_failed.into_inner() { ExitCode::from(2) } else { ExitCode::SUCCESS })
}
