//! What is fixed when a conversation starts.

use ambit_entity::{AgentStatus, MemoryMode, Money, Time, conversation};
use ambit_salesforce::gate::Bindings;
use async_graphql::{ID, InputObject};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::access::{Action, Caller, Chat, Edit, Permit};
use crate::document::{Document, has_binds};
use crate::error::Faults;
use crate::{FaultCode, Result, Service, digest, from_json, memory, new_id, to_json};

const LARGEST_HOST_CONTEXT: usize = 16_384;
const DEEPEST_JSON: usize = 32;
const USER_BINDING: &str = "sfdc_user_id";

/// A new conversation.
#[derive(Default, InputObject)]
#[graphql(name = "ConversationStartInput")]
pub struct ConversationInput {
    /// The agent to talk to.
    pub agent_id: ID,
    /// Names a memory of its own within a shared memory. For hosts, and for other organizations.
    pub group_key: Option<String>,
    /// A JSON object of up to 16 KB about the page or the record. Only a host's binds into queries.
    pub host_context: Option<Value>,
    /// Test this version instead of the deployed one. For editors.
    pub version_id: Option<ID>,
    /// Simulates every change. For editors.
    #[graphql(default)]
    pub dry_run: bool,
    /// A first message, which saves a call to `messageSend`.
    pub message: Option<String>,
    /// With `message`: sending the same again gives the same conversation and run.
    pub idempotency_key: Option<String>,
    /// Starts a new conversation even where continuity would resume one.
    #[graphql(default)]
    pub fresh: bool,
    /// With `version_id`, the revision to test even if there is a later one.
    #[graphql(skip)]
    pub revision: Option<i32>,
    #[graphql(skip)]
    pub wishes: super::Wishes,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConversationContext {
    /// The caller's.
    pub organization_id: String,
    pub environment: String,
    pub salesforce_org_id: Option<String>,
    pub group_key: Option<String>,
    pub host_context: Bindings,
    /// What row filters may bind: a host's context, and the verified user.
    pub bindings: Bindings,
    pub is_host: bool,
    pub is_visitor: bool,
    /// The version under test.
    pub version_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i32>,
    pub dry_run: bool,
    pub consultation: Option<Consultation>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Consultation {
    pub asker_run_id: String,
    /// The agents that asked, first to last.
    pub chain: Vec<String>,
    pub payer_id: String,
    pub instructions: Option<String>,
    /// What is left of the asker's conversation limit.
    pub allowance: Option<Money>,
    pub for_test: bool,
}

#[derive(Clone)]
pub struct Conversation {
    pub row: conversation::Model,
    pub context: ConversationContext,
}

impl ConversationContext {
    pub fn is_test(&self) -> bool {
        self.version_id.is_some() || self.dry_run || self.consultation.as_ref().is_some_and(|asked| asked.for_test)
    }
}

impl Conversation {
    pub(crate) fn read(row: conversation::Model) -> Result<Self> {
        Ok(Self { context: from_json(&row.context)?, row })
    }

    pub(super) fn new(permit: &Permit<Chat>, context: ConversationContext) -> Result<Self> {
        let id = new_id("cnv");
        let row = conversation::Model {
            agent_id: permit.agent().id.clone(),
            starter_id: permit.caller().identity().unwrap_or(&id).to_owned(),
            context: to_json(&context)?,
            memory_scope: None,
            continuity_key: None,
            last_position: 0,
            history_from: 0,
            uncertain: false,
            asker_run_id: context.consultation.as_ref().map(|asked| asked.asker_run_id.clone()),
            handover: None,
            handover_reason: None,
            fields: None,
            created_at: Time::now(),
            active_at: Time::now(),
            id,
        };
        Ok(Self { row, context })
    }

    /// The same for two starts that ask for the same thing.
    pub(super) fn fingerprint(&self) -> String {
        digest(&[&self.row.agent_id, &self.row.starter_id, &self.row.context])
    }
}

pub(crate) fn host_context(given: Option<Value>, field: &str) -> Result<Bindings> {
    let mut given = given.filter(|value| !value.is_null()).unwrap_or_else(|| serde_json::Map::new().into());
    given.sort_all_objects();
    let text = given.to_string();
    FaultCode::LimitReached.unless(text.len() <= LARGEST_HOST_CONTEXT, field, "Host context has at most 16 KB.")?;
    check_depth(&given, field)?;
    FaultCode::Invalid.unless(!text.contains("\\u0000"), field, "Text may not hold a NUL character.")?;
    match given {
        Value::Object(members) => Ok(members.into_iter().collect()),
        _ => Err(FaultCode::Invalid.at(field, "Host context is a JSON object.")),
    }
}

/// What is stored sits inside other JSON, and must still be within what the parser reads back.
pub fn check_depth(value: &Value, field: &str) -> Result<()> {
    fn depth(value: &Value) -> usize {
        let items =
            value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|o| o.values()));
        items.map(|item| 1 + depth(item)).max().unwrap_or(0)
    }
    FaultCode::LimitReached.unless(
        depth(value) <= DEEPEST_JSON,
        field,
        format!("JSON nests at most {DEEPEST_JSON} deep."),
    )
}

/// Nobody can claim to be a Salesforce user, and only the agent's own organization can vouch for one.
pub(crate) fn bindings(caller: &Caller, agent_organization_id: &str, trusted: &Bindings) -> Bindings {
    let mut bindings = trusted.clone();
    bindings.remove(USER_BINDING);
    let person = caller.person().filter(|person| person.organization_id == agent_organization_id);
    bindings.extend(
        person.and_then(|person| person.salesforce_user_id.clone()).map(|id| (USER_BINDING.to_owned(), id.into())),
    );
    bindings
}

impl Service {
    /// Checks a start, and gives the conversation that it asks for. Nothing is stored yet.
    pub(crate) async fn propose(&self, permit: &Permit<Chat>, input: &ConversationInput) -> Result<Conversation> {
        let (agent, caller) = (permit.agent(), permit.caller());
        FaultCode::Forbidden.unless(
            caller.conversation_id.is_none(),
            "",
            "A conversation token cannot start another conversation.",
        )?;
        if input.version_id.is_some() || input.dry_run {
            permit.to::<Edit>()?;
        }
        let is_host = permit.rights().allows(Action::Host);
        let host_context = host_context(input.host_context.clone(), "input.hostContext")?;
        let at_home = caller.organization_id == agent.organization_id;
        let context = ConversationContext {
            organization_id: caller.organization_id.clone(),
            environment: caller.environment.clone(),
            salesforce_org_id: caller.salesforce_org_id.clone().filter(|_| at_home),
            group_key: input.group_key.clone().map(memory::group_key),
            bindings: bindings(
                caller,
                &agent.organization_id,
                if is_host { &host_context } else { const { &Bindings::new() } },
            ),
            host_context,
            is_host,
            is_visitor: caller.is_visitor(),
            version_id: input.version_id.as_ref().map(|id| id.0.clone()),
            dry_run: input.dry_run,
            revision: input.revision,
            consultation: None,
        };
        // A repeated key gives its run even while the agent is paused. Anything new is refused as it is stored.
        let may_repeat =
            input.idempotency_key.is_some() && context.version_id.is_none() && agent.status != AgentStatus::Active;
        let version = match agent.deployed_version_id.as_ref().filter(|_| may_repeat) {
            Some(id) => self.load_version(id).await?,
            None => self.answering_version(permit, &context).await?,
        };
        let document = &version.document;

        let mut faults = Faults::under("input");
        faults.text("groupKey", &input.group_key, 1, 255);
        faults.require(
            input.group_key.is_none() || agent.memory == MemoryMode::Shared,
            "groupKey",
            "A group key needs an agent whose memory is shared.",
        );
        faults.require(
            input.group_key.is_some() || !document.require_group_key,
            "groupKey",
            "This agent needs a group key.",
        );
        faults.require(
            input.idempotency_key.is_none() || input.message.is_some(),
            "idempotencyKey",
            "An idempotency key needs a message.",
        );
        if input.group_key.is_some() && !is_host && at_home {
            faults.add(FaultCode::Forbidden, "groupKey", Action::Host.refusal());
        }
        if agent.memory == MemoryMode::PerPerson
            && caller.person().is_none()
            && !context.is_test()
            && !caller.is_visitor()
        {
            faults.add(
                FaultCode::Forbidden,
                "agentId",
                "This agent remembers each person, so it needs a person's own credential.",
            );
        }
        faults.finish()?;

        let mut conversation = Conversation::new(permit, context)?;
        conversation.row.memory_scope = self.memory_scope(permit, &conversation.context, document).await?;
        let resumes = agent.continuity_hours.is_some() && conversation.row.memory_scope.is_some();
        conversation.row.continuity_key = resumes.then(|| conversation.fingerprint());
        Ok(conversation)
    }

    /// The lasting memory that a conversation may use under this document.
    pub(super) async fn memory_scope(
        &self,
        permit: &Permit<Chat>,
        context: &ConversationContext,
        document: &Document,
    ) -> Result<Option<String>> {
        let scope = |group, person| memory::scope(&context.organization_id, &context.environment, group, person);
        Ok(match permit.agent().memory {
            _ if context.is_test() || context.is_visitor || context.consultation.is_some() => None,
            MemoryMode::None => None,
            MemoryMode::PerPerson => permit.caller().person().map(|person| scope(None, Some(&person.id))),
            MemoryMode::Shared if context.group_key.is_some() => Some(scope(context.group_key.as_deref(), None)),
            MemoryMode::Shared => {
                // What was read under one caller's bounds must not reach everyone.
                let ceiling_binds = self
                    .integrations_of(&permit.agent().id)
                    .await?
                    .iter()
                    .any(|linked| has_binds(&linked.account.settings.ceiling));
                (!document.binds_host_context() && !ceiling_binds).then(|| scope(None, None))
            }
        })
    }

    /// The version that a new message of this conversation goes to.
    pub(crate) async fn answering_version(
        &self,
        permit: &Permit<Chat>,
        context: &ConversationContext,
    ) -> Result<std::sync::Arc<crate::versions::Version>> {
        let agent = permit.agent();
        let closed = |why: &str| FaultCode::Conflict.because(format!("This agent {why}."));
        let id = match (&context.version_id, &agent.deployed_version_id, agent.status) {
            (Some(id), ..) => id,
            (None, None, _) => return Err(closed("has no deployed version")),
            (None, Some(id), status)
                if status == AgentStatus::Active || (context.dry_run && context.consultation.is_none()) =>
            {
                id
            }
            (None, _, AgentStatus::Archived) => return Err(closed("is archived")),
            _ => return Err(closed("is paused")),
        };
        let version = self.load_version(id).await?;
        match context.revision {
            _ if version.row.agent_id != agent.id => Err(crate::Error::missing("version")),
            None => Ok(version),
            Some(revision) => {
                let row = ambit_entity::version::Model { revision, ..version.row.clone() };
                Ok(std::sync::Arc::new(crate::versions::Version { document: self.document(id, revision).await?, row }))
            }
        }
    }
}
