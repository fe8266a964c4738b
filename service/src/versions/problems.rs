//! The hints that a builder's screens show: what is allowed to be saved, but will not work as meant.

use ambit_entity::{AccountStatus, GranteeKind, KnowledgeStatus, MemoryMode, agent};
use ambit_models::Provider;
use ambit_salesforce::gate::{Policy, Rule, Verb};

use super::Version;
use crate::access::{Inspect, Permit};
use crate::document::{Document, Grant, Tool, placeholders};
use crate::patch::choices;
use crate::salesforce::Integration;
use crate::{Result, Service};

choices! {
    /// The kinds of problem.
    ProblemCode {
        /// A Salesforce tool is on, and the agent has no connection for it.
        #[default]
        MissingConnection,
        /// A connection needs someone to sign in.
        ConnectionLapsed,
        /// Salesforce Data is on with no grant, so it reaches nothing.
        NoGrants,
        /// A grant asks for more than a connection's ceiling allows.
        AboveCeiling,
        /// Salesforce System is on, so the grants and Salesforce Data add nothing.
        GrantsSuperseded,
        /// Salesforce System is on, and a connection does not allow it.
        SystemNotAllowed,
        /// A connection does not list this Flow or Apex action.
        ActionNotAllowed,
        /// The org has no such object or field, or the gate would refuse this query.
        SchemaMismatch,
        /// Something is set up whose tool is off, here or for the whole organization.
        ToolOff,
        /// A `{{key}}` has no variable.
        UnknownVariable,
        /// A template's invented facts are still here.
        ExampleContent,
        /// A file could not be made searchable.
        FileUnusable,
        /// An advisor or a screening agent is not shared with this agent, or does not exist.
        AdvisorNotShared,
        /// An advisor or a screening agent is not active.
        AdvisorInactive,
        /// The server has no such model.
        UnknownModel,
        /// The model is `offline`, which is no language model.
        OfflineModel,
        /// A spending limit applies and the model has no price, so every run fails.
        UnpricedModel,
        /// The model takes no temperature.
        TemperatureIgnored,
        /// A key is missing.
        MissingSecret,
        /// Memory will not work as it is set.
        MemoryLimited,
        /// This server cannot run a tool, so the model is not offered it.
        ToolUnavailable,
        /// An MCP server has changed a tool since an editor accepted it.
        ToolHeld,
        /// Passages cannot be embedded, so searches go by keyword.
        EmbeddingsUnavailable,
    }
}

/// Something in a version that will not work as meant.
#[derive(Debug, async_graphql::SimpleObject)]
pub struct Problem {
    /// What kind it is.
    pub code: ProblemCode,
    /// What is wrong, for a person to read.
    pub message: String,
    /// The setting concerned, such as `["advisors", "0"]`.
    pub field: Vec<String>,
}

impl ProblemCode {
    pub(crate) fn at(self, field: &str, message: impl Into<String>) -> Problem {
        Problem { code: self, message: message.into(), field: field.split('.').map(str::to_owned).collect() }
    }
}

impl Service {
    /// Asks no org. [`Self::check_against_orgs`] does.
    pub async fn problems(&self, permit: &Permit<Inspect>, version: &Version) -> Result<Vec<Problem>> {
        let mut problems = self
            .problems_in(permit.agent(), &version.document, &self.integrations_of(&permit.agent().id).await?)
            .await?;
        let files = self.files_of(version).await?;
        for (at, file) in files
            .iter()
            .enumerate()
            .filter(|(_, file)| matches!(file.status, KnowledgeStatus::Error | KnowledgeStatus::NotSearchable))
        {
            let reason = file.reason.as_deref().unwrap_or_default();
            problems.push(
                ProblemCode::FileUnusable.at(&format!("knowledgeFiles.{at}"), format!("{}: {reason}", file.name)),
            );
        }
        if files.iter().any(|file| file.searchable) && !version.document.has(Tool::KnowledgeBase) {
            problems.push(ProblemCode::ToolOff.at("knowledgeFiles", "These need the Knowledge Base tool."));
        }
        let failure = self
            .embedding_failure(&permit.agent().organization_id)
            .filter(|_| files.iter().any(|file| file.embedded < file.passages));
        problems.extend(failure.map(|why| {
            ProblemCode::EmbeddingsUnavailable.at("knowledgeFiles", format!("Searches go by keyword. {why}"))
        }));
        Ok(problems)
    }

    pub(crate) async fn problems_in(
        &self,
        agent: &agent::Model,
        document: &Document,
        integrations: &[Integration],
    ) -> Result<Vec<Problem>> {
        let organization = self.organization(&agent.organization_id).await?;
        let mut problems = of_content(document);
        problems.extend(of_salesforce(document, integrations));
        problems.extend(self.outside_problems(agent, document).await?);
        for tool in document.tools.iter().filter(|tool| organization.settings.disabled_tools.contains(tool)) {
            problems.push(
                ProblemCode::ToolOff.at("tools", format!("The organization has turned off {}.", tool.info().label)),
            );
        }
        if agent.memory == MemoryMode::Shared && document.binds_host_context() && !document.require_group_key {
            let message = "It binds host context, so it remembers only conversations that have a group key.";
            problems.push(ProblemCode::MemoryLimited.at("requireGroupKey", message));
        }
        if agent.memory != MemoryMode::Shared && document.require_group_key {
            problems.push(
                ProblemCode::MemoryLimited
                    .at("requireGroupKey", "A group key needs a shared memory, so no conversation can start."),
            );
        }

        let is_limited = agent.monthly_limit_usd.or(organization.settings.monthly_limit_usd).is_some()
            || document.conversation_limit_usd.is_some();
        for (field, backup) in
            [("model", false)].into_iter().chain(document.backup_model.iter().map(|_| ("backupModel", true)))
        {
            match self.choose_model(agent, document, backup).await? {
                Err(problem) => problems.push(problem),
                Ok(model) if model.provider == Provider::Offline => {
                    problems.push(
                        ProblemCode::OfflineModel
                            .at(field, "No language model is set up, so the agent only quotes its tools."),
                    );
                }
                Ok(model) if model.prices.is_none() && is_limited => {
                    problems.push(
                        ProblemCode::UnpricedModel
                            .at(field, format!("{} has no price, so it cannot run under a spending limit.", model.id)),
                    );
                }
                Ok(model) if !model.takes_temperature && document.temperature.is_some() => {
                    problems.push(
                        ProblemCode::TemperatureIgnored
                            .at("temperature", format!("{} takes no temperature.", model.id)),
                    );
                }
                Ok(_) => {}
            }
        }

        let advisors = document.advisors.iter().enumerate().filter(|(_, advisor)| advisor.enabled);
        let advisors = advisors.map(|(at, advisor)| (format!("advisors.{at}"), &advisor.agent_id));
        let screens = [("safety.incoming", &document.safety.incoming), ("safety.outgoing", &document.safety.outgoing)];
        let screens = screens
            .into_iter()
            .filter_map(|(field, screen)| Some((field.to_owned(), screen.as_ref()?.agent_id.as_ref()?)));
        for (field, id) in advisors.chain(screens).collect::<Vec<_>>() {
            let other = match self.agent_record(id).await {
                Err(error) if error.is_not_found() => None,
                found => Some(found?),
            };
            // Until it has agreed, nothing of the other agent is told, not even that it exists.
            match other.filter(|other| {
                other
                    .shares
                    .iter()
                    .any(|share| share.grantee_kind == GranteeKind::Agent && share.grantee_id == agent.id)
            }) {
                None => problems.push(
                    ProblemCode::AdvisorNotShared
                        .at(&field, format!("The agent {id} has not been shared with this one at Consult Only.")),
                ),
                Some(other) if other.row.status != ambit_entity::AgentStatus::Active => {
                    problems
                        .push(ProblemCode::AdvisorInactive.at(&field, format!("{} is not active.", other.row.name)));
                }
                Some(_) => {}
            }
        }
        Ok(problems)
    }
}

fn of_content(document: &Document) -> Vec<Problem> {
    let mut problems = Vec::new();
    let texts = [
        ("profile", Some(&document.profile)),
        ("facts", document.facts.as_ref()),
        ("startupInstructions", document.startup_instructions.as_ref()),
        ("welcomeMessage", document.welcome_message.as_ref()),
    ];
    for (field, text) in texts {
        let keys: std::collections::BTreeSet<&str> =
            text.into_iter().flat_map(|text| placeholders(text).map(|(_, key)| key)).collect();
        let unknown = keys.into_iter().filter(|key| document.variables.iter().all(|variable| variable.key != *key));
        problems.extend(unknown.map(|key| {
            ProblemCode::UnknownVariable
                .at(field, format!("There is no variable {key}, so the agent sees {{{{{key}}}}}."))
        }));
    }
    problems.extend(
        document
            .example_line()
            .map(|_| ProblemCode::ExampleContent.at("facts", "These facts are invented. Replace them with your own.")),
    );
    let has_data = document.has(Tool::SalesforceData) || document.has(Tool::SalesforceSystem);
    let unused = [
        ("pythonPackages", !document.python_packages.is_empty() && !document.has(Tool::Code), Tool::Code),
        ("leadsToSalesforce", document.leads_to_salesforce && !has_data, Tool::SalesforceData),
        (
            "advisors",
            document.advisors.iter().any(|advisor| advisor.enabled) && !document.has(Tool::ConsultAgent),
            Tool::ConsultAgent,
        ),
        ("datasets", document.datasets.iter().any(|dataset| dataset.enabled) && !has_data, Tool::SalesforceData),
        ("salesforceActions", !document.salesforce_actions.is_empty() && !has_data, Tool::SalesforceData),
        (
            "grants",
            !document.grants.is_empty() && !has_data && !document.has(Tool::SalesforceDescribe),
            Tool::SalesforceData,
        ),
    ];
    let unused = unused.into_iter().filter(|(_, is_unused, _)| *is_unused);
    problems.extend(
        unused.map(|(field, _, tool)| {
            ProblemCode::ToolOff.at(field, format!("These need the {} tool.", tool.info().label))
        }),
    );
    problems
}

fn of_salesforce(document: &Document, integrations: &[Integration]) -> Vec<Problem> {
    let mut problems = Vec::new();
    if !document.tools.iter().any(|tool| tool.info().needs_connection) {
        return problems;
    }
    let is_system = document.has(Tool::SalesforceSystem);
    let mut add = |holds: bool, code: ProblemCode, field: &str, message: String| {
        problems.extend(holds.then(|| code.at(field, message)))
    };
    add(
        integrations.is_empty(),
        ProblemCode::MissingConnection,
        "tools",
        "Add a Salesforce connection to the agent.".into(),
    );
    add(
        !is_system && !document.grants.iter().any(|grant| grant.enabled),
        ProblemCode::NoGrants,
        "grants",
        "With no grant, the agent can reach no record.".into(),
    );
    let is_superseded = is_system && (!document.grants.is_empty() || document.has(Tool::SalesforceData));
    add(
        is_superseded,
        ProblemCode::GrantsSuperseded,
        "grants",
        "Salesforce System ignores the grants, and supersedes Salesforce Data.".into(),
    );
    for (at, environment) in
        document.grants.iter().enumerate().filter_map(|(at, grant)| Some((at, grant.environment.as_ref()?)))
    {
        let is_missing = integrations.iter().all(|linked| linked.environment != *environment);
        add(
            is_missing,
            ProblemCode::MissingConnection,
            &format!("grants.{at}.environment"),
            format!("The agent has no connection for {environment}."),
        );
    }
    for Integration { environment, account } in integrations {
        let (label, settings) = (&account.settings.label, &account.settings);
        add(
            account.status != AccountStatus::Connected,
            ProblemCode::ConnectionLapsed,
            "tools",
            format!("{label} needs someone to sign in."),
        );
        add(
            is_system && !settings.allow_system,
            ProblemCode::SystemNotAllowed,
            "tools",
            format!("{label} does not allow Salesforce System."),
        );
        for (at, action) in document.salesforce_actions.iter().enumerate() {
            add(
                !settings.lists(action),
                ProblemCode::ActionNotAllowed,
                &format!("salesforceActions.{at}"),
                format!("{label} does not list {}.", action.path()),
            );
        }
        let ceiling = crate::document::rules(&settings.ceiling, environment, false);
        let policy = Policy { grants: vec![Rule::everything()], ceiling, ..Policy::default() };
        let within = Verb::ALL.map(|verb| (verb, policy.allowing(&[verb])));
        let exceeds = |grant: &Grant| {
            crate::document::rules(std::slice::from_ref(grant), environment, false).iter().any(|rule| {
                let mut named = rule.objects.iter().filter(|object| *object != "*");
                named.any(|object| within.iter().any(|(verb, allows)| rule.verbs.contains(verb) && !allows(object)))
            })
        };
        for (at, grant) in document.grants.iter().enumerate() {
            add(
                exceeds(grant),
                ProblemCode::AboveCeiling,
                &format!("grants.{at}"),
                format!("The ceiling of {label} does not allow all of this."),
            );
        }
    }
    problems
}
