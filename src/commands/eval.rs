//! `ambit eval`: a version's scenarios, for a person or for a pipeline.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use indicatif::ProgressBar;
use serde_json::{Value, json};

use crate::client::{Client, items, text};

const START: &str =
    "mutation($id: ID!) { evaluationStart(versionId: $id) { evaluation { id } userErrors { message } } }";
const PROGRESS: &str = "subscription($id: ID!) { evaluationProgress(id: $id) { total passed failed } }";
const RESULTS: &str = "query($id: ID!) { evaluation(id: $id) { finished passed failed costUsd
    results { name passed failures verdict modelLabelled costUsd durationMs } } }";

#[derive(clap::Args)]
pub struct Command {
    /// An agent's id or slug, for its latest version, or a version's id.
    agent: String,
    /// Also evaluates the deployed version, and shows the two side by side.
    #[arg(long)]
    compare: bool,
    /// Writes the results as JUnit XML.
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    client: Client,
}

pub async fn run(Command { agent, compare, junit, client }: Command) -> anyhow::Result<ExitCode> {
    let versions = match agent.starts_with("ver_") {
        true => {
            let found = client
                .call(
                    "query($id: ID!) { version(id: $id) { agent { deployedVersion { id } } } }",
                    json!({ "id": agent }),
                )
                .await?;
            json!({"latestVersion": {"id": agent}, "deployedVersion": found["agent"]["deployedVersion"]})
        }
        false => super::agent::find(&client, &agent).await?,
    };
    ensure!(!compare || !versions["deployedVersion"].is_null(), "{agent} has no deployed version to compare with");
    let deployed = if compare { evaluate(&client, &versions["deployedVersion"]["id"]).await? } else { Value::Null };
    let evaluation = evaluate(&client, &versions["latestVersion"]["id"]).await?;
    print_table(&evaluation, compare.then_some(&deployed));
    if let Some(path) = junit {
        std::fs::write(&path, junit_xml(&agent, &evaluation))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(if evaluation["failed"] == 0 { ExitCode::SUCCESS } else { ExitCode::from(2) })
}

async fn evaluate(client: &Client, version_id: &Value) -> anyhow::Result<Value> {
    let id = json!({ "id": client.call(START, json!({ "id": version_id })).await?["evaluation"]["id"] });
    let bar = ProgressBar::new(0);
    loop {
        let mut progress = std::pin::pin!(client.subscribe(PROGRESS, id.clone()).await?);
        while let Some(now) = progress.try_next().await? {
            let [total, passed, failed] = ["total", "passed", "failed"].map(|count| now[count].as_u64().unwrap_or(0));
            bar.set_length(total);
            bar.set_position(passed + failed);
        }
        // A proxy may end a stream early.
        let evaluation = client.call(RESULTS, id.clone()).await?;
        if evaluation["finished"] == true {
            bar.finish_and_clear();
            return Ok(evaluation);
        }
    }
}

fn seconds(result: &Value) -> f64 {
    result["durationMs"].as_f64().unwrap_or(0.0) / 1000.0
}

fn print_table(evaluation: &Value, deployed: Option<&Value>) {
    let results = items(&evaluation["results"]);
    let width = results.iter().map(|result| text(&result["name"]).chars().count()).max().unwrap_or(0).max(8);
    let cells = |result: &Value| {
        let verdict = format!(
            "{}{}",
            if result["passed"] == true { "pass" } else { "FAIL" },
            if result["modelLabelled"] == true { "*" } else { "" }
        );
        format!("{verdict:8}  {:>9.5}  {:>7.1}", text(&result["costUsd"]).parse().unwrap_or(0.0), seconds(result))
    };
    println!(
        "{:width$}  Result          USD  Seconds{}",
        "Scenario",
        if deployed.is_some() { "    Deployed        USD  Seconds" } else { "" }
    );
    for result in results {
        let other = deployed
            .and_then(|deployed| items(&deployed["results"]).iter().find(|other| other["name"] == result["name"]));
        println!(
            "{:width$}  {}{}",
            text(&result["name"]),
            cells(result),
            other.map(|other| format!("    {}", cells(other))).unwrap_or_default()
        );
        reasons(result).for_each(|reason| println!("  - {}", text(reason)));
    }
    let note = if results.iter().any(|result| result["modelLabelled"] == true) { " * is model-labelled." } else { "" };
    println!(
        "\n{} passed and {} failed, for ${}.{note}",
        evaluation["passed"],
        evaluation["failed"],
        text(&evaluation["costUsd"])
    );
}

/// Why a scenario failed, with the judge's own words if the caller may read them.
fn reasons(result: &Value) -> impl Iterator<Item = &Value> {
    let verdict = Some(&result["verdict"]).filter(|verdict| verdict.is_string() && result["passed"] == false);
    items(&result["failures"]).iter().chain(verdict)
}

fn junit_xml(suite: &str, evaluation: &Value) -> String {
    let (escaped, results) =
        (|value: &Value| quick_xml::escape::escape(text(value)).into_owned(), items(&evaluation["results"]));
    let suite = escaped(&suite.into());
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"{suite}\" tests=\"{}\" failures=\"{}\">\n",
        results.len(),
        evaluation["failed"]
    );
    for result in results {
        let failures = reasons(result).map(escaped).collect::<Vec<_>>().join(" ");
        let failure = if failures.is_empty() { failures } else { format!("<failure message=\"{failures}\"/>") };
        let _ = writeln!(
            xml,
            "  <testcase classname=\"{suite}\" name=\"{}\" time=\"{:.3}\">{failure}</testcase>",
            escaped(&result["name"]),
            seconds(result)
        );
    }
    xml + "</testsuite>\n"
}
