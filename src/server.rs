//! Wires the parts into a running server, and stops it.

use std::fs::{File, TryLockError};
use std::net::SocketAddr;
use std::time::Duration;

use ambit_models::{Models, Provider};
use ambit_outbound::Outbound;
use ambit_service::{Service, Settings};
use anyhow::{Context, anyhow, bail};
use axum::serve::ListenerExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::http;

const BACKLOG: u32 = 4096;
/// After the last run has ended, for its subscribers to hear of it.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub struct Server {
    pub service: Service,
    pub address: SocketAddr,
    stop: CancellationToken,
    http: JoinHandle<std::io::Result<()>>,
    drain: Duration,
    _lock: File,
}

pub async fn serve(config: Config) -> anyhow::Result<()> {
    let stopping = termination()?;
    let server = Server::start(&config, async |service| {
        if let Some(founded) = service.found_first_organization("My organization").await? {
            println!(
                "Made your organization. This is its owner's key, which is shown only once:\n\n  {}\n",
                founded.api_key
            );
        }
        Ok(())
    })
    .await?;
    println!("Ambit is listening on http://{0}. Explore its API at http://{0}/graphiql", server.address);
    if server.service.usual_model().provider == Provider::Offline {
        println!(
            "No model is set up, so agents use `offline`. Set a key such as ANTHROPIC_API_KEY, or add one under [models]."
        );
    }
    stopping.await;
    server.stop().await;
    Ok(())
}

/// Opens the database, and starts no work.
pub async fn open(config: &Config, address: SocketAddr) -> anyhow::Result<Service> {
    let outbound = Outbound::new(&config.outbound.allow);
    let models = Models::new(
        &config.models,
        &config.approaches,
        Some(&config.knowledge.embeddings),
        |name| std::env::var(name).ok(),
        outbound.clone(),
    )
    .map_err(|fault| {
        let (key, message) = fault.split_once(": ").unwrap_or(("models", &fault));
        anyhow!("{}: {message}", config.place(key))
    })?;
    let settings = Settings {
        place: config.place_of_data(),
        master_key: ambit_service::master_key(config.master_key.as_ref(), &config.data_dir)?,
        knowledge: config.knowledge.clone(),
        search: config.search.clone(),
        code: config.code.clone(),
        public_url: config.public_url.clone().map_or_else(|| format!("http://{address}").parse(), Ok)?,
        salesforce_api_version: format!("{:.1}", config.salesforce.api_version),
        extractor: std::env::current_exe()?,
        limits: config.limits.clone(),
    };
    Service::open(settings, models, outbound).await
}

impl Server {
    /// `prepare` runs before the first request is taken.
    pub async fn start(
        config: &Config,
        prepare: impl AsyncFnOnce(&Service) -> anyhow::Result<()>,
    ) -> anyhow::Result<Self> {
        let lock = lock_folder(config)?;
        // Each stream takes a socket to its client and one to its model.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let listener = listen(config.listen)?;
        let (address, stop) = (listener.local_addr()?, CancellationToken::new());
        let service = open(config, address).await?;
        crate::telemetry::collect_metrics()?;
        service.start(&stop).await?;
        prepare(&service).await?;
        tokio::spawn(ambit_runtime::work(service.clone()));
        let routes = http::routes(service.clone(), config).into_make_service_with_connect_info::<SocketAddr>();
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let http = tokio::spawn(
            axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned()).into_future(),
        );
        Ok(Self { service, address, stop, http, drain: Duration::from_secs(config.drain_seconds), _lock: lock })
    }

    /// Takes no new connection or run, and lets what is in hand end. A run that takes too long goes on at the next start.
    pub async fn stop(self) {
        self.stop.cancel();
        if tokio::time::timeout(self.drain, self.service.drained()).await.is_err() {
            tracing::warn!("some runs had not ended; they go on at the next start");
        }
        // WebSockets are not among the connections that the HTTP server waits for.
        let _ = tokio::join!(tokio::time::timeout(LAST_WORDS * 4, self.http), tokio::time::sleep(LAST_WORDS / 5));
    }
}

pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).and_then(|()| socket.listen(BACKLOG)).with_context(|| format!("cannot listen on {address}"))
}

/// Starts catching SIGTERM and Ctrl-C now, and resolves at the first of them.
pub fn termination() -> anyhow::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// The system frees the lock when the process ends, however it ends.
pub fn lock_folder(config: &Config) -> anyhow::Result<File> {
    ambit_service::make_private_folder(&config.data_dir)?;
    let path = config.data_dir.join("server.lock");
    let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(
            "another server is already using {}. Stop it, or give this one its own data_dir",
            config.data_dir.display()
        ),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}
