//! An agent as one JSON file, which holds no id and no secret.

use std::collections::HashMap;

use ambit_entity::{MemoryMode, agent};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lifecycle::{blank, check_change, insert};
use crate::access::{Builder, Edit, Member, Permit, See};
use crate::blobs::Blob;
use crate::document::{Document, Tool};
use crate::error::Faults;
use crate::evaluations::{Script, scripts_of};
use crate::versions::{Change, Problem, ProblemCode, Version, differences};
use crate::{Error, FaultCode, Result, Service};

const FORMAT: u32 = 1;
const MOST_FAULTS: usize = 200;

/// An exported agent.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Bundle {
    /// The version of this format.
    #[schemars(range(min = 1, max = FORMAT))]
    format: u32,
    agent: Settings,
    /// Other agents are named by slug.
    configuration: Document,
    #[serde(default)]
    files: Vec<File>,
    #[serde(default)]
    connections: Vec<Connection>,
    #[serde(default)]
    scenarios: Vec<Script>,
    /// What the agent has that this file does not carry.
    #[serde(default)]
    left_out: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Settings {
    name: String,
    slug: String,
    description: Option<String>,
    memory: MemoryMode,
    continuity_hours: Option<i32>,
    monthly_limit_usd: Option<i32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    name: String,
    searchable: bool,
    base64: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Connection {
    environment: String,
    slug: String,
}

pub struct Import {
    pub bundle: Value,
    /// The agent that gets a new draft. With none, the caller's agent with the bundle's slug, or else a new one.
    pub target: Option<Permit<Edit>>,
    /// Always makes a new agent.
    pub as_new: bool,
    pub plan_only: bool,
    pub confirm_system: bool,
}

pub struct Imported {
    /// Absent when a plan is for a new agent.
    pub agent: Option<Permit<See>>,
    pub changes: Vec<Change>,
    pub problems: Vec<Problem>,
}

pub fn bundle_schema() -> Value {
    schemars::schema_for!(Bundle).to_value()
}

fn agent_references(document: &mut Document) -> impl Iterator<Item = &mut String> {
    let screens = document.safety.incoming.iter_mut().chain(&mut document.safety.outgoing);
    document
        .advisors
        .iter_mut()
        .map(|advisor| &mut advisor.agent_id)
        .chain(screens.filter_map(|screen| screen.agent_id.as_mut()))
}

impl Service {
    pub async fn export(&self, permit: &Permit<Edit>, version: &Version) -> Result<Value> {
        let bundle = self.bundle(permit, version).await?;
        let tx = self.store.begin().await?;
        tx.commit_as(permit, "version.export", &version.row.id, json!({ "revision": version.row.revision })).await?;
        Ok(serde_json::to_value(bundle)?)
    }

    async fn bundle(&self, permit: &Permit<Edit>, version: &Version) -> Result<Bundle> {
        let (agent, mut configuration) = (permit.agent().clone(), (*version.document).clone());
        let mut left_out = vec!["Shares, keys, public access, memory and conversations.".to_owned()];
        left_out.extend(configuration.model_key_id.take().map(|_| "The version's own model key.".to_owned()));
        left_out.extend(configuration.secrets.drain(..).map(|secret| format!("The secret {}.", secret.name)));
        for reference in agent_references(&mut configuration) {
            match self.permit::<See>(permit.caller(), reference).await {
                Ok(other) if other.agent().organization_id == agent.organization_id => {
                    reference.clone_from(&other.agent().slug)
                }
                Err(error) if !error.is_not_found() => return Err(error),
                _ => left_out.push(format!("The agent {reference}, which is named by its id.")),
            }
        }
        let mut files = Vec::new();
        for file in self.files_of(version).await?.iter() {
            files.push(File {
                name: file.name.clone(),
                searchable: file.searchable,
                base64: STANDARD.encode(tokio::fs::read(self.blobs.path(&file.blob).await?).await?),
            });
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        let scenarios = scripts_of(&self.store.db, &agent.id).await?;
        let integrations = self.integrations_of(&agent.id).await?;
        let connections = integrations.iter().map(|linked| Connection {
            environment: linked.environment.clone(),
            slug: linked.account.row.slug.clone(),
        });
        let agent::Model { name, slug, description, memory, continuity_hours, monthly_limit_usd, .. } = agent;
        let agent = Settings { name, slug, description, memory, continuity_hours, monthly_limit_usd };
        Ok(Bundle {
            format: FORMAT,
            agent,
            configuration,
            files,
            connections: connections.collect(),
            scenarios,
            left_out,
        })
    }

    /// Makes a draft, and never deploys. An agent that exists keeps its id, name and slug.
    pub async fn import(&self, builder: &Member<Builder>, import: Import) -> Result<Imported> {
        let mut bundle = parse(import.bundle)?;
        let slugs = agent_references(&mut bundle.configuration)
            .map(|slug| slug.clone())
            .chain([bundle.agent.slug.clone()])
            .collect::<Vec<_>>();
        let namesakes = agent::Entity::find()
            .filter(agent::Column::OrganizationId.eq(builder.organization_id()))
            .filter(agent::Column::Slug.is_in(slugs));
        let ids: HashMap<String, String> =
            namesakes.all(&self.store.db).await?.into_iter().map(|agent| (agent.slug, agent.id)).collect();
        let target = match (import.target, ids.get(&bundle.agent.slug).filter(|_| !import.as_new)) {
            (None, Some(id)) => Some(self.permit::<Edit>(builder.caller(), id).await?),
            (target, _) => target,
        };
        let latest = match &target {
            Some(permit) => Some(self.load_version(&permit.agent().latest_version_id).await?),
            None => None,
        };
        let before = match target.as_ref().zip(latest.as_ref()) {
            Some((permit, latest)) => {
                (bundle.agent.name, bundle.agent.slug) = (permit.agent().name.clone(), permit.agent().slug.clone());
                outline(&self.bundle(permit, latest).await?)
            }
            None => json!({"agent": {}, "configuration": Document::default(), "files": {}, "scenarios": {}}),
        };
        // Scenarios that the bundle lacks stay, so they are no difference.
        let (mut before, after) = (before, outline(&bundle));
        before["scenarios"]
            .as_object_mut()
            .into_iter()
            .for_each(|own| own.retain(|name, _| !after["scenarios"][name].is_null()));
        let changes = differences(&before, &after)?;

        let Bundle { agent: settings, configuration: mut document, files, connections, scenarios, left_out, .. } =
            bundle;
        agent_references(&mut document).for_each(|slug| ids.get(slug).into_iter().for_each(|id| slug.clone_from(id)));
        document.model_key_id = latest.as_ref().and_then(|latest| latest.document.model_key_id.clone());
        document.secrets = latest.as_ref().map(|latest| latest.document.secrets.clone()).unwrap_or_default();
        let mut faults = Faults::under("bundle.configuration");
        document.check(&self.limits, &mut faults);
        let had_system = latest.as_ref().is_some_and(|latest| latest.document.has(Tool::SalesforceSystem));
        faults.confirm_system(&document, had_system || import.confirm_system || import.plan_only);
        scenarios.iter().for_each(|script| script.check(&self.limits, faults.move_to("bundle.scenarios")));
        let _keeping = self.blobs.keep().await;
        // It waits for `_keeping`, and then takes the bytes that were not needed.
        self.library.wake(true);
        let blobs = self.unpack(files, faults.move_to("bundle.files")).await?;

        let mut tx = self.store.begin_change().await?;
        let Settings { name, slug, description, memory, continuity_hours, monthly_limit_usd } = settings;
        let with_settings = |row| agent::Model { description, memory, continuity_hours, monthly_limit_usd, ..row };
        faults.move_to("bundle.agent");
        let mut row = match &target {
            Some(permit) => {
                let before = tx.lock_agent(permit).await?;
                let row = with_settings(before.clone());
                check_change(&tx, permit, &before, &row, &mut faults).await?;
                faults.finish().map(|()| row)?
            }
            None => {
                let slug = if ids.contains_key(&slug) { String::new() } else { slug };
                insert(&tx, with_settings(agent::Model { slug, ..blank(builder.organization_id(), &name) }), faults)
                    .await?
            }
        };
        let mut problems = Vec::new();
        for Connection { environment, slug } in connections {
            if !tx.link_by_slug(builder, &row, &environment, &slug).await? {
                let message = format!("There is no connection named {slug} for the environment {environment}.");
                problems.push(ProblemCode::MissingConnection.at("connections", message));
            }
        }
        if document.model_key_id.is_none() && left_out.iter().any(|item| item.contains("model key")) {
            problems
                .push(ProblemCode::MissingSecret.at("modelKeyId", "The exported version had a model key of its own."));
        }
        let integrations = crate::salesforce::load_integrations(&*tx, &row.id).await?;
        let agent = if import.plan_only || changes.is_empty() && target.is_some() {
            // Connections that the bundle names are linked even when nothing else differs.
            match target.as_ref().filter(|_| !import.plan_only) {
                Some(permit) => tx.commit_as(permit, "agent.import", &row.id, json!({})).await?,
                None => drop(tx),
            }
            target.as_ref().map(Permit::seen)
        } else {
            let mut files = Vec::new();
            for (blob, searchable) in blobs {
                files.push(self.add_file(&mut tx, &row, blob, searchable).await?);
            }
            tx.put_scenarios(&row.id, scenarios).await?;
            tx.add_version(builder.caller(), &mut row, &document, &files).await?;
            Some(self.finish_creating(tx, builder, row.clone(), "agent.import").await?)
        };
        problems.extend(self.problems_in(&row, &document, &integrations).await?);
        problems.extend(self.schema_problems(builder.caller(), &document, &integrations).await);
        Ok(Imported { agent, changes, problems })
    }

    async fn unpack(&self, files: Vec<File>, faults: &mut Faults) -> Result<Vec<(Blob, bool)>> {
        let mut blobs: Vec<(Blob, bool)> = Vec::new();
        faults.require(files.len() as u64 <= self.limits.files, "", "There are more files than a version may have.");
        for (at, File { name, searchable, base64 }) in files.into_iter().enumerate().take(self.limits.files as usize) {
            faults.require(
                blobs.iter().all(|(blob, _)| blob.name != name),
                &format!("{at}.name"),
                "An earlier file has the same name.",
            );
            let Ok(bytes) = STANDARD.decode(base64) else {
                faults.require(false, &format!("{at}.base64"), "This is not base64.");
                continue;
            };
            match self.store_blob(&name, std::io::Cursor::new(bytes)).await {
                Ok(blob) => blobs.push((blob, searchable)),
                Err(error @ Error::Rejected(_)) => faults.require(false, &at.to_string(), error.to_string()),
                Err(error) => return Err(error),
            }
        }
        Ok(blobs)
    }
}

/// The schema finds every fault of shape at once, where serde would stop at the first.
fn parse(bundle: Value) -> Result<Bundle> {
    let is_newer = bundle["format"].as_u64().is_some_and(|format| format > FORMAT.into());
    FaultCode::Invalid.unless(
        !is_newer,
        "bundle.format",
        format!("This file is from a later Ambit. This one reads format {FORMAT}."),
    )?;
    let validator = jsonschema::validator_for(&bundle_schema()).map_err(|error| anyhow::anyhow!("{error}"))?;
    let mut faults = Faults::under("bundle");
    for error in validator.iter_errors(&bundle).take(MOST_FAULTS) {
        faults.require(
            false,
            error.instance_path().as_str().trim_start_matches('/').replace('/', ".").as_str(),
            error.masked().to_string(),
        );
    }
    faults.finish()?;
    serde_json::from_value(bundle).map_err(|error| FaultCode::Invalid.at("bundle", error.to_string()))
}

/// What a diff compares. A file stands for its content's hash.
fn outline(bundle: &Bundle) -> Value {
    let file = |file: &File| {
        (file.name.clone(), json!({"searchable": file.searchable, "content": crate::digest(&[&file.base64])[..12]}))
    };
    let scenarios: Value = bundle.scenarios.iter().map(|script| (script.name.clone(), json!(script))).collect();
    json!({"scenarios": scenarios, "agent": bundle.agent, "configuration": bundle.configuration, "files": bundle.files.iter().map(file).collect::<Value>()})
}
