//! The tools that a version can turn on.

use strum::VariantArray;

use crate::patch::choices;

choices! {
    /// Something that an agent can do besides replying.
    Tool {
        /// Reads and changes records, within the grants.
        #[default]
        SalesforceData,
        /// Reads the shape of granted objects, and never a record.
        SalesforceDescribe,
        /// Reads and changes all that the connection's ceiling allows. Grants do not apply.
        SalesforceSystem,
        /// Searches the version's files.
        KnowledgeBase,
        /// Saves and searches notes.
        MemoryStore,
        /// Consults the version's advisors.
        ConsultAgent,
        /// Runs Python in a sandbox.
        Code,
        /// Lets scripts call the agent's model.
        AiCode,
        /// Asks the person for a secret, which does not pass through the chat.
        AskSecrets,
        /// Reads trusted pages, and searches the web.
        WebTools,
        /// Makes spreadsheets, documents, slides and charts.
        FileGeneration,
        /// Hands over a text to edit, and reads it back.
        EditableDrafts,
        /// Looks at attached pictures.
        ImageReading,
        /// Starts work later, once or again and again.
        Scheduling,
        /// Wakes itself later in the same conversation.
        CheckBack,
        /// Holds a reply, or speaks up after a quiet spell.
        Heartbeat,
        /// Hands a conversation to the team.
        Handover,
        /// Saves leads.
        SaveLead,
        /// Drafts other agents, with the rights of the person who is talking.
        Architect,
    }
}

/// A tool, as a builder's screen shows it.
#[derive(async_graphql::SimpleObject)]
pub struct ToolInfo {
    /// The value for `Version.tools`.
    pub tool: Tool,
    /// The heading that it goes under.
    pub group: &'static str,
    /// Its name for people.
    pub label: &'static str,
    /// What it does.
    pub description: &'static str,
    /// The calls that it gives the model, as approval rules name them.
    pub calls: Vec<&'static str>,
    /// Whether it can change anything outside Ambit.
    pub makes_changes: bool,
    /// Whether the agent needs a Salesforce connection for it.
    pub needs_connection: bool,
    /// Whether turning it on takes `confirmSalesforceSystem`.
    pub needs_confirmation: bool,
    /// What turns it on by itself.
    pub turned_on_by: Option<&'static str>,
}

const DATA_CALLS: &[&str] = &[
    "salesforce_query",
    "salesforce_search",
    "salesforce_create",
    "salesforce_update",
    "salesforce_upsert",
    "salesforce_delete",
];

impl Tool {
    pub fn catalogue() -> Vec<ToolInfo> {
        Self::VARIANTS.iter().map(|tool| tool.info()).collect()
    }

    pub fn info(self) -> ToolInfo {
        let (group, label, description, calls): (_, _, _, &[&str]) = match self {
            Self::SalesforceData => {
                ("Salesforce", "Salesforce Data", "Finds and changes records, within the agent's grants.", DATA_CALLS)
            }
            Self::SalesforceDescribe => (
                "Salesforce",
                "Salesforce Describe",
                "Reads the fields and rules of granted objects.",
                &["salesforce_describe"],
            ),
            Self::SalesforceSystem => (
                "Salesforce",
                "Salesforce System",
                "Reaches all that the connection allows, whatever the grants say.",
                DATA_CALLS,
            ),
            Self::KnowledgeBase => (
                "Knowledge",
                "Knowledge Base",
                "Searches and reads the files of the version.",
                &["knowledge_search", "knowledge_read"],
            ),
            Self::MemoryStore => (
                "Memory",
                "Memory Store",
                "Keeps notes. With no memory they last one conversation.",
                &["memory_save", "memory_search"],
            ),
            Self::ConsultAgent => ("Runtime", "Consult Agent", "Asks the version's advisors.", &["advisor_consult"]),
            Self::Code => ("Runtime", "Code", "Runs Python in a sandbox.", &["code_run", "web_request"]),
            Self::AiCode => ("Runtime", "AI-Enabled Code", "Lets scripts call the agent's model.", &["model_ask"]),
            Self::AskSecrets => ("Runtime", "Ask for Secrets", "Takes a secret outside the chat.", &["secret_ask"]),
            Self::WebTools => {
                ("Knowledge", "Web Tools", "Reads trusted pages, and searches the web.", &["web_read", "web_search"])
            }
            Self::FileGeneration => ("Files", "File Generation", "Makes files that people download.", &["file_create"]),
            Self::EditableDrafts => {
                ("Files", "Editable Drafts", "Hands over a text to edit.", &["draft_create", "draft_read"])
            }
            Self::ImageReading => {
                ("Files", "Image Reading", "Looks at an attached picture when it needs to.", &["image_read"])
            }
            Self::Scheduling => (
                "Time",
                "Scheduling",
                "Starts work later, with nobody watching.",
                &["schedule_create", "schedule_list", "schedule_cancel"],
            ),
            Self::CheckBack => ("Time", "Check Back Later", "Follows up in the same conversation.", &["followup_set"]),
            Self::Heartbeat => {
                ("Time", "Heartbeat", "Keeps a human pace with people who are signed in.", &["heartbeat_wait"])
            }
            Self::Handover => ("Tasks", "Hand Over", "Hands the conversation to the team.", &["task_hand_over"]),
            Self::SaveLead => ("Tasks", "Save a Lead", "Saves and scores a lead.", &["lead_save"]),
            Self::Architect => (
                "Runtime",
                "Architect",
                "Drafts agents. It never deploys or shares.",
                &["connection_list", "connection_describe", "agent_draft", "scenario_create"],
            ),
        };
        let turned_on_by = match self {
            Self::KnowledgeBase => Some("Adding a file."),
            Self::ConsultAgent => Some("Adding an advisor."),
            Self::WebTools => Some("Adding a trusted URL."),
            Self::Code => Some("AI-Enabled Code."),
            _ => None,
        };
        let (makes_changes, needs_connection) = (calls == DATA_CALLS || self == Self::Code, group == "Salesforce");
        let needs_confirmation = self == Self::SalesforceSystem;
        ToolInfo {
            tool: self,
            group,
            label,
            description,
            calls: calls.into(),
            makes_changes,
            needs_connection,
            needs_confirmation,
            turned_on_by,
        }
    }

    /// Whether a model can be offered a call of this name.
    pub fn is_function(name: &str) -> bool {
        let is_made_up = ["dataset_", "action_", "flow_", "apex_", "http_", "mcp_", "task_record"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        is_made_up || Self::VARIANTS.iter().any(|tool| tool.info().calls.contains(&name))
    }
}
