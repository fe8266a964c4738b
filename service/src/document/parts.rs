//! The smaller parts of a document.

use async_graphql::{Enum, InputObject, SimpleObject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::patch::choices;

choices! {
    /// How much thinking an agent does.
    Approach {
        /// Quickest and cheapest.
        Fast,
        /// For work of several steps.
        Balanced,
        /// Most capable, and dearest.
        #[default]
        Thorough,
    }

    /// How long replies are.
    ReplyLength {
        /// One to three sentences, within 2,048 tokens.
        Short,
        /// What the question needs, within 4,096 tokens.
        #[default]
        Medium,
        /// In full detail, within 16,384 tokens.
        Long,
    }

    /// Which tool calls wait for an approval, from the strictest level to the freest.
    Autonomy {
        /// Every call, reading included.
        ApproveAll,
        /// Every change outside Ambit, and any call whose risk is high.
        #[default]
        ApproveChanges,
        /// Calls whose risk is high.
        ApproveHighRisk,
        /// None.
        FullAuto,
    }

    /// Who may decide an approval.
    Approvers {
        /// Anyone who may edit the agent.
        #[default]
        Editors,
        /// The admins of the agent's organization.
        Admins,
    }

    /// How much harm a tool call can do.
    Risk {
        /// Reading, and notes.
        #[default]
        Low,
        /// Creating and updating records.
        Medium,
        /// Deleting records, and running Flows or Apex.
        High,
    }

    /// What becomes of messages that no longer fit.
    HistoryMode {
        /// They are left out.
        #[default]
        Window,
        /// A model sums them up.
        Summary,
        /// Those that best match the new message are brought back.
        Retrieval,
    }

    /// The type of a custom action's property.
    PropertyType {
        /// Text.
        #[default]
        String,
        /// A whole number.
        Integer,
        /// Any number.
        Number,
        /// True or false.
        Boolean,
        /// A list.
        Array,
    }

    /// What is done about text that looks like an attempt to steer the model.
    InjectionAction {
        /// Nothing. The text is not examined.
        Allow,
        /// The model is warned, and the run is flagged.
        #[default]
        Warn,
        /// The suspect words are taken out.
        Redact,
        /// A message ends the run, and a tool's result is withheld.
        Block,
    }

    /// A kind of sensitive value.
    Sensitive {
        /// Payment card numbers, by their checksum.
        #[default]
        Card,
        /// Passwords, one-time codes, and keys of well-known shapes.
        Secret,
        /// IBANs by their checksum, and numbers labelled as bank accounts.
        Bank,
        /// US Social Security numbers, and India's Aadhaar and PAN.
        NationalId,
        /// E-mail addresses.
        Email,
        /// Phone numbers.
        Phone,
    }
}

/// The kinds of automation that an agent can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum AutomationKind {
    /// An autolaunched Flow.
    Flow,
    /// An Apex class with an invocable method.
    Apex,
}

/// Another agent to consult.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "AdvisorInput")]
pub struct Advisor {
    /// The advisor.
    pub agent_id: String,
    /// Tells this agent when to consult it.
    pub when: String,
    /// Put before the advisor's own instructions.
    pub instructions: Option<String>,
    /// Off keeps it without using it.
    #[serde(default = "yes")]
    #[graphql(default_with = "yes()")]
    pub enabled: bool,
}

/// A command for the page that hosts the agent. The model sees it as the tool `action_NAME`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "CustomActionInput")]
pub struct CustomAction {
    /// Small letters, digits and `_`.
    pub name: String,
    /// Tells the agent when to use it.
    pub description: String,
    /// Its arguments.
    #[serde(default)]
    #[graphql(default)]
    pub properties: Vec<ActionProperty>,
    /// Off keeps it without using it.
    #[serde(default = "yes")]
    #[graphql(default_with = "yes()")]
    pub enabled: bool,
}

/// One argument of an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "ActionPropertyInput")]
pub struct ActionProperty {
    /// Letters, digits and `_`.
    pub name: String,
    /// The type of its value.
    #[serde(default, rename = "type")]
    #[graphql(default, name = "type")]
    pub kind: PropertyType,
    /// What it means.
    pub description: Option<String>,
    /// Whether it must be given.
    #[serde(default)]
    #[graphql(default)]
    pub required: bool,
}

/// A Flow or an invocable Apex class. The model sees it as the tool `flow_NAME` or `apex_NAME`, in small letters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "SalesforceActionInput")]
pub struct SalesforceAction {
    /// Flow or Apex.
    pub kind: AutomationKind,
    /// Its API name.
    pub name: String,
    /// Tells the agent when to run it.
    pub description: String,
    /// The only inputs that the agent may give.
    #[serde(default)]
    #[graphql(default)]
    pub inputs: Vec<ActionProperty>,
}

/// Another risk than the usual one for a tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "RiskOverrideInput")]
pub struct RiskOverride {
    /// The call's name, such as `salesforce_update`.
    pub tool: String,
    /// Its risk in this agent.
    pub risk: Risk,
}

/// An address that replies may link to, exactly as it is written here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "TrustedUrlInput")]
pub struct TrustedUrl {
    /// It starts with `https://`.
    pub url: String,
    /// Tells the agent what is there.
    pub description: String,
    /// From 1 to 100. Higher ones are listed first.
    #[serde(default = "middling")]
    #[graphql(default_with = "middling()")]
    pub priority: i32,
    /// Off keeps it without using it.
    #[serde(default = "yes")]
    #[graphql(default_with = "yes()")]
    pub enabled: bool,
}

/// A check by a model or by another agent. Give one of the two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "ScreenInput")]
pub struct Screen {
    /// How to judge a message.
    pub prompt: Option<String>,
    /// An agent that judges it. It must be shared with this one.
    pub agent_id: Option<String>,
}

/// The checks on what goes in and out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "SafetyInput")]
pub struct Safety {
    /// Judges each message before the agent sees it.
    pub incoming: Option<Screen>,
    /// Judges each reply before anyone sees it, so replies are not streamed.
    pub outgoing: Option<Screen>,
    /// What is masked in messages and tool results before the model reads them.
    #[serde(default = "cards_and_secrets")]
    #[graphql(default_with = "cards_and_secrets()")]
    pub hide_from_model: Vec<Sensitive>,
    /// What is done about suspected prompt injection, which patterns find.
    #[serde(default)]
    #[graphql(default)]
    pub injection: InjectionAction,
    /// From 0 to 1. A message that patterns score this abusive or more is blocked. Null turns it off.
    pub moderation_threshold: Option<f64>,
}

impl Default for Safety {
    fn default() -> Self {
        let hide_from_model = cards_and_secrets();
        Self {
            incoming: None,
            outgoing: None,
            hide_from_model,
            injection: InjectionAction::Warn,
            moderation_threshold: None,
        }
    }
}

impl SalesforceAction {
    /// As a connection lists it, and as its REST resource ends.
    pub fn path(&self) -> String {
        format!("{}/{}", if self.kind == AutomationKind::Flow { "flow" } else { "apex" }, self.name)
    }
}

pub(super) fn yes() -> bool {
    true
}

pub(super) fn middling() -> i32 {
    50
}

fn cards_and_secrets() -> Vec<Sensitive> {
    vec![Sensitive::Card, Sensitive::Secret]
}
