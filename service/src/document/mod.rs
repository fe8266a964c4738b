//! A version's configuration, as one typed document. Validation, diff, copy, export and templates all work on it.

mod check;
mod fields;
mod grants;
mod outside;
mod parts;
mod tools;
mod variables;

pub(crate) use fields::check_fields;
pub use fields::{Field, FieldType};
pub use grants::{Dataset, DuplicateHandling, Grant, Permission, Platform, is_api_name};
pub(crate) use grants::{check_grants, has_binds, rules};
pub use outside::*;
pub use parts::*;
pub use tools::{Tool, ToolInfo};
pub(crate) use variables::placeholders;
pub use variables::{Variable, VariableType};

use crate::patch::patchable;

/// Marks the invented facts that a template may bring.
pub const EXAMPLE_MARK: &str = "(example)";

patchable! {
    /// Everything that a version sets, as one revision saved it.
    Document as "Configuration",
    /// Changes to a version. An omitted field is kept, null clears it, and a list replaces the list.
    VersionPatch,
    required {
        /// The agent's instructions. `{{key}}` stands for a variable.
        profile: String = "You are a helpful assistant.".into(),
        /// How much thinking it does. The server maps each approach to a model.
        approach: Approach = Approach::Thorough,
        /// How long its replies are.
        reply_length: ReplyLength = ReplyLength::Medium,
        /// Which tool calls wait for an approval.
        autonomy: Autonomy = Autonomy::ApproveChanges,
        /// Who may decide an approval.
        approvers: Approvers = Approvers::Editors,
        /// Whether a signed-in person may approve what they themselves asked for.
        requester_may_confirm: bool = false,
        /// How long an approval waits, from 1 to 72 hours.
        approval_hours: i32 = 72,
        /// Whether a call that nobody decided in time goes ahead. Otherwise it is rejected.
        approve_on_timeout: bool = false,
        /// Whether saving a note waits for an approval.
        approve_notes: bool = false,
        /// The most model calls and tool calls for one message, from 1 to 50.
        max_steps: i32 = 25,
        /// The most Salesforce records that one run may change, from 1 to 10,000.
        max_records_per_run: i32 = 50,
        /// What becomes of messages that no longer fit.
        history: HistoryMode = HistoryMode::Window,
        /// How many earlier messages the model sees whole, from 2 to 1,000.
        history_messages: i32 = 30,
        /// Whether a conversation must have a group key.
        require_group_key: bool = false,
        /// Whether people may attach files to their messages.
        allow_attachments: bool = false,
        /// Whether Viewers see phone numbers, e-mail addresses and card numbers masked. On in the latest or the
        /// deployed version is on.
        hide_contact_details: bool = false,
        /// Screening, redaction and heuristics. It is replaced whole.
        safety: Safety = Safety::default(),
        /// Whether anyone who may run it may also call its Salesforce tools over MCP. Editors always may.
        mcp_tools: bool = false,
        /// For Heartbeat: from 0, slow, to 1, brisk.
        resting_pace: f64 = 0.5,
        /// Whether a saved lead is also created in Salesforce, under the grants and the rules on approval.
        leads_to_salesforce: bool = false,
    }
    optional {
        /// Facts that it may answer from, always in its instructions.
        facts: String,
        /// What it does when a conversation begins, before anyone has typed.
        startup_instructions: String,
        /// The chat window's first message, up to 500 characters. Variables work here too.
        welcome_message: String,
        /// Shown under the chat, up to 1,000 characters. It may hold Markdown links.
        disclaimer: String,
        /// What it calls itself. Null uses the agent's name.
        nickname: String,
        /// The chat window's title. Null uses the agent's name.
        chat_title: String,
        /// A language tag, such as `pt-BR`, for the chat window's own words. Null follows the page.
        chat_language: String,
        /// The language that it always replies in. Null follows the person.
        reply_language: String,
        /// A note for teammates, up to 1,000 characters.
        usage_guide: String,
        /// An id from `modelCatalogue`, in place of the approach's model.
        model: String,
        /// The model that takes over a message when the first one fails.
        backup_model: String,
        /// One of the agent's own model keys, in place of the organization's or the server's.
        model_key_id: String,
        /// From 0 to 2. It is not sent to a model that takes none.
        temperature: f64,
        /// The most tokens of one model call, reasoning included. Null follows `replyLength`.
        max_output_tokens: i32,
        /// The most that one conversation may cost, advisors included.
        conversation_limit_usd: f64,
        /// The most steps in one conversation.
        conversation_max_steps: i32,
        /// How long after its start a conversation stops answering.
        conversation_max_minutes: i32,
        /// The chat window's main colour, as `#rrggbb`.
        brand_color: String,
        /// The https address of the chat window's logo.
        brand_logo_url: String,
        /// A tool stops asking once people have approved it unchanged this many times in a row, from 3 to 1,000.
        earn_autonomy_after: i32,
    }
    lists {
        /// What it can do. Adding a file, a trusted URL or an advisor turns on the tool that uses it.
        tools: Tool,
        /// What it may touch in Salesforce. No grant means no access.
        grants: Grant,
        /// Queries that it is given, each within its grants.
        datasets: Dataset,
        /// Flows and invocable Apex that it may run, if the connection lists them too.
        salesforce_actions: SalesforceAction,
        /// Other agents that it may consult. Each must also be shared with it.
        advisors: Advisor,
        /// Commands that it may send to the page that hosts it.
        actions: CustomAction,
        /// Other risks than the usual ones for some tool calls.
        risk_overrides: RiskOverride,
        /// Addresses that it may read, and that its replies may link to.
        trusted_urls: TrustedUrl,
        /// Values for `{{key}}` in its instructions and welcome message.
        variables: Variable,
        /// Starter questions, each up to 80 characters.
        suggested_prompts: String,
        /// What its scripts can import, such as `pandas` or `scipy==1.14.1`. Only wheels are installed.
        python_packages: String,
        /// The hosts that its scripts may send requests to, such as `api.example.com`.
        allowed_hosts: String,
        /// Endpoints that it may call as tools.
        http_tools: HttpTool,
        /// MCP servers, each with the operations that it may use.
        mcp_servers: McpServer,
        /// Up to 10 details that it records of each conversation.
        task_fields: Field,
        /// What makes a good lead. A lead's score follows from how many of these it meets.
        lead_criteria: String,
    }
    kept {
        secrets: SecretRef,
    }
}

impl Document {
    pub fn has(&self, tool: Tool) -> bool {
        self.tools.contains(&tool)
    }

    /// The first line of a template's invented facts that is still here.
    pub fn example_line(&self) -> Option<&str> {
        self.facts.iter().flat_map(|facts| facts.lines()).find(|line| line.contains(EXAMPLE_MARK))
    }

    pub fn output_cap(&self) -> u32 {
        // Reasoning counts towards the cap, so even a short reply needs room.
        let usual = match self.reply_length {
            ReplyLength::Short => 2048,
            ReplyLength::Medium => 4096,
            ReplyLength::Long => 16_384,
        };
        self.max_output_tokens.map_or(usual, i32::unsigned_abs)
    }

    /// Turns on the tools that what was just added needs.
    pub(crate) fn turn_on_tools(&mut self, before: &Self) {
        let gains_url = self.trusted_urls.iter().any(|new| before.trusted_urls.iter().all(|old| old.url != new.url));
        let gains_ai = self.has(Tool::AiCode) && !before.has(Tool::AiCode);
        let gains_advisor =
            self.advisors.iter().any(|new| before.advisors.iter().all(|old| old.agent_id != new.agent_id));
        let needed = [(gains_url, Tool::WebTools), (gains_ai, Tool::Code), (gains_advisor, Tool::ConsultAgent)];
        self.tools.extend(needed.into_iter().filter_map(|(is_needed, tool)| is_needed.then_some(tool)));
        if !self.has(Tool::Code) {
            self.tools.retain(|tool| *tool != Tool::AiCode);
        }
        self.tools.sort();
        self.tools.dedup();
    }
}
