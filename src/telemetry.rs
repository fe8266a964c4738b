//! The log, metrics and traces. None of them holds a secret or a message's text.

use std::io::IsTerminal;
use std::sync::OnceLock;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use serde::Deserialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

const BUCKETS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];
/// Libraries that can log what a model or a tool said.
const SILENCED: &str = "genai=off,rmcp=off";

static METRICS: OnceLock<PrometheusHandle> = OnceLock::new();

/// The `[telemetry]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    log_format: LogFormat,
    pub metrics_token: Option<String>,
    /// An OpenTelemetry collector's OTLP/HTTP address, without `/v1/traces`.
    otlp_url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum LogFormat {
    #[default]
    Text,
    Json,
}

impl Telemetry {
    /// Call it once, outside the async runtime. Shut down what it gives, or the last spans are lost.
    pub fn start(&self) -> anyhow::Result<Option<SdkTracerProvider>> {
        let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let (log, usual) = match self.log_format {
            LogFormat::Text => (log.with_ansi(std::io::stderr().is_terminal()).boxed(), "warn"),
            LogFormat::Json => (log.json().flatten_event(true).boxed(), "warn,ambit_http=info"),
        };
        let filter =
            EnvFilter::new(format!("{SILENCED},{}", std::env::var("AMBIT_LOG").unwrap_or_else(|_| usual.into())));
        let exporter = self.otlp_url.as_ref().map(|url| {
            SpanExporter::builder()
                .with_http()
                .with_endpoint(format!("{}/v1/traces", url.trim_end_matches('/')))
                .build()
        });
        let resource = Resource::builder().with_service_name("ambit").build();
        let provider = exporter
            .transpose()?
            .map(|exporter| SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build());
        let traces = provider.as_ref().map(|provider| {
            let layer = tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("ambit"))
                .with_location(false)
                .with_threads(false)
                .with_tracked_inactivity(false);
            layer.with_filter(Targets::new().with_target("ambit_trace", LevelFilter::INFO))
        });
        tracing_subscriber::registry().with(log.with_filter(filter)).with(traces).try_init()?;
        Ok(provider)
    }
}

pub fn collect_metrics() -> anyhow::Result<()> {
    let handle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    let handle = METRICS.get_or_init(|| handle);
    // Samples pile up until they are folded into buckets, whether or not anyone scrapes.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            handle.run_upkeep();
        }
    });
    Ok(())
}

pub fn metrics_text() -> String {
    METRICS.get().map(PrometheusHandle::render).unwrap_or_default()
}
