//! `ambit agent`: an agent as a file, for git and for pipelines.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::client::{Client, items, path, text};

const FIND: &str = "query($slug: String!) {
  agents(filter: {slug: $slug, status: [DRAFT, ACTIVE, PAUSED, ARCHIVED]}) { nodes { id latestVersion { id } deployedVersion { id } } }
}";
const IMPORT: &str = "mutation($input: AgentImportInput!) {
  agentImport(input: $input) {
    agent { id slug latestVersion { id number revision status } }
    changes { field before after }
    problems { code field message }
    userErrors { field message }
  }
}";
/// Problems that mean that something the bundle names is not on this server.
const MISSING: [&str; 9] = [
    "MISSING_CONNECTION",
    "MISSING_SECRET",
    "SCHEMA_MISMATCH",
    "ADVISOR_NOT_SHARED",
    "UNKNOWN_MODEL",
    "CONNECTION_LAPSED",
    "ABOVE_CEILING",
    "ACTION_NOT_ALLOWED",
    "SYSTEM_NOT_ALLOWED",
];

#[derive(Subcommand)]
pub enum Command {
    /// Prints an agent's latest version as JSON, with its files and no secret.
    Export {
        /// Its id or slug.
        agent: String,
        /// The deployed version instead.
        #[arg(long)]
        deployed: bool,
        #[command(flatten)]
        client: Client,
    },
    /// Shows how a file differs from the agent on the server. Exits with 2 if it does.
    Diff(Target),
    /// Makes a draft from a file, in the agent with the file's slug or in a new one.
    Apply {
        #[command(flatten)]
        target: Target,
        /// Only reports what would change and what is missing. Exits with 2 if anything is missing.
        #[arg(long)]
        plan: bool,
        /// Also deploys it. If anything is missing, nothing is made, and it exits with 2.
        #[arg(long, conflicts_with = "plan")]
        deploy: bool,
        /// Needed if the file turns on Salesforce System.
        #[arg(long)]
        confirm_salesforce_system: bool,
    },
}

#[derive(Args)]
pub struct Target {
    file: PathBuf,
    /// The agent's id or slug, if it is not the one with the file's slug.
    #[arg(long)]
    agent: Option<String>,
    #[command(flatten)]
    client: Client,
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let is_amiss = match command {
        Command::Export { agent, deployed, client } => {
            let version =
                find(&client, &agent).await?[if deployed { "deployedVersion" } else { "latestVersion" }].take();
            anyhow::ensure!(!version.is_null(), "{agent} has no deployed version");
            let export = "mutation($id: ID!) { versionExport(id: $id) { bundle userErrors { message } } }";
            println!("{:#}", client.call(export, json!({ "id": version["id"] })).await?["bundle"]);
            false
        }
        Command::Diff(target) => print_changes(&target.import(true, false).await?),
        Command::Apply { target, plan, deploy, confirm_salesforce_system } => {
            let result = target.import(plan || deploy, confirm_salesforce_system).await?;
            print_changes(&result);
            let is_missing = print_problems(&result) && (plan || deploy);
            if !plan && !is_missing {
                let result = if deploy { target.import(false, confirm_salesforce_system).await? } else { result };
                finish(&target.client, &result["agent"], deploy).await?;
            }
            is_missing
        }
    };
    Ok(if is_amiss { ExitCode::from(2) } else { ExitCode::SUCCESS })
}

impl Target {
    async fn import(&self, plan: bool, confirm: bool) -> anyhow::Result<Value> {
        let bytes = std::fs::read(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
        let agent_id = match &self.agent {
            Some(agent) => find(&self.client, agent).await?["id"].take(),
            None => Value::Null,
        };
        let input = json!({"file": null, "agentId": agent_id, "plan": plan, "confirmSalesforceSystem": confirm});
        self.client.upload(IMPORT, json!({ "input": input }), "input.file", "agent.json", bytes).await
    }
}

pub async fn find(client: &Client, name: &str) -> anyhow::Result<Value> {
    let agent = match name.starts_with("agt_") {
        true => {
            client
                .call(
                    "query($id: ID!) { agent(id: $id) { id latestVersion { id } deployedVersion { id } } }",
                    json!({ "id": name }),
                )
                .await?
        }
        false => client.call(FIND, json!({ "slug": name })).await?["nodes"][0].clone(),
    };
    Some(agent).filter(|agent| !agent.is_null()).with_context(|| format!("there is no agent {name}"))
}

async fn finish(client: &Client, agent: &Value, deploy: bool) -> anyhow::Result<()> {
    let (version, mut status) = (&agent["latestVersion"], text(&agent["latestVersion"]["status"]));
    if deploy && status != "DEPLOYED" {
        let deploy = "mutation($id: ID!, $revision: Int) { versionDeploy(id: $id, expectedRevision: $revision) { version { status } userErrors { message } } }";
        status = text(
            &client.call(deploy, json!({"id": version["id"], "revision": version["revision"]})).await?["version"]["status"],
        );
    }
    println!(
        "{} ({}): version {} is {}.",
        text(&agent["slug"]),
        text(&agent["id"]),
        version["number"],
        if status == "DRAFT" { "a draft".into() } else { status.to_lowercase() }
    );
    Ok(())
}

/// Gives whether there are any.
fn print_changes(result: &Value) -> bool {
    let changes = items(&result["changes"]);
    for change in changes {
        println!("{}", path(&change["field"]).unwrap_or_default());
        [("-", &change["before"]), ("+", &change["after"])]
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .for_each(|(sign, value)| println!("  {sign} {value}"));
    }
    if changes.is_empty() {
        println!("No changes.");
    }
    !changes.is_empty()
}

/// Gives whether anything is missing.
fn print_problems(result: &Value) -> bool {
    let is_missing = |problem: &Value| MISSING.contains(&text(&problem["code"]).as_str());
    for problem in items(&result["problems"]) {
        println!(
            "{} {}: {}",
            if is_missing(problem) { "missing" } else { "note" },
            path(&problem["field"]).unwrap_or_default(),
            text(&problem["message"])
        );
    }
    items(&result["problems"]).iter().any(is_missing)
}
