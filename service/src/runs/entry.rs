//! A run's log. Its messages, steps, tool calls and events are all read from these entries.

use ambit_entity::{Money, Time, event, run};
use ambit_models::{Call, Opaque, Usage};
use async_graphql::{Enum, SimpleObject};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Attachment;
use crate::document::Field;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// The first entry of a run that answers a message.
    Asked {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<Attachment>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        outputs: Vec<Field>,
        /// How long its caller waits. A result that they do not get in that time is published to their org.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        callback_after: Option<u32>,
    },
    /// The first entry of a run that a trigger or an alarm started.
    Woken {
        cause: String,
        text: String,
        /// No model shaped the text.
        is_input: bool,
        /// How many runs in a row have each set the alarm for the next.
        depth: u32,
    },
    /// The first entry of a run that only stores a teammate's reply.
    Teammate {
        user_id: String,
        text: String,
    },
    /// A call that no model made: an MCP client's, as a run's first entry, or one that another call has left to be made.
    Called(ToolCall),
    FileAdded(String),
    SecretRequested {
        name: String,
        description: String,
    },
    Outputs(serde_json::Map<String, Value>),
    /// The run ends with no more from the model.
    Quiet,
    /// The first entry of a run that follows the startup instructions.
    Startup,
    Step(Step),
    /// A reply that was not streamed: one that was held for screening, or a notice.
    Said(String),
    /// Once this is stored, a call that `acts` may have had its effect.
    ToolStarted {
        call: ToolCall,
        acts: bool,
    },
    ToolFinished(ToolCall),
    ApprovalRequested {
        approval_id: String,
        call: ToolCall,
    },
    Action {
        name: String,
        arguments: Value,
    },
    /// Stands in for everything up to and including this position and sequence number.
    Summary {
        text: String,
        through: (i32, i32),
    },
    /// What a safety check noticed.
    Flag(String),
    /// The incoming screen has passed the message.
    Screened,
    Ended,
}

/// One attempt at a model call. It takes the place in the log of the text that it streamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub purpose: Purpose,
    pub model: String,
    pub usage: Usage,
    pub cost: Money,
    pub estimated: bool,
    pub millis: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub text: String,
    /// Its text was not streamed, and is not shown.
    pub held: bool,
    pub truncated: bool,
    /// Each with Ambit's own id for it.
    pub calls: Vec<(String, Call)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub opaque: Vec<Opaque>,
}

/// What a model call was for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[graphql(name = "StepPurpose")]
pub enum Purpose {
    /// Answering, or choosing tools.
    #[default]
    Reply,
    /// Judging a message or a reply.
    Screening,
    /// Summing up the history.
    Summary,
    /// Filling in the outputs that a caller asked for.
    Outputs,
    /// Answering a script, or looking at a picture.
    Tool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    pub id: String,
    pub tool: String,
    /// A string, where the model wrote no JSON.
    pub arguments: Value,
    pub outcome: Option<ToolOutcome>,
    /// What the model is told.
    pub result: Option<String>,
    pub millis: Option<u64>,
    /// In a dry run: whether a live one would have waited for an approval.
    pub would_ask: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Source>,
    /// The result holds only what others wrote, so a link in it may be passed on.
    pub is_input: bool,
    /// The call, such as a script's, that made this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<String>,
}

/// How a tool call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ToolOutcome {
    /// It ran.
    Ok,
    /// The gate, a rule or an approver stopped it.
    Refused,
    /// Its arguments were wrong, or it ran into an error.
    Failed,
    /// A dry run only worked out what it would do.
    Simulated,
    /// The run ended first.
    Cancelled,
    /// It was sent, and may or may not have had its effect. It is never sent again.
    Unknown,
}

/// A passage that a search gave the agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject)]
pub struct Source {
    /// The file.
    pub file_id: String,
    /// Its name.
    pub file_name: String,
    /// The page, or the slide.
    pub page: Option<u32>,
    /// The section, or the sheet.
    pub heading: Option<String>,
}

/// Who wrote a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Author {
    /// The caller.
    Person,
    /// The agent.
    Agent,
    /// Someone of the team that the agent handed the conversation to.
    Teammate,
}

impl Step {
    /// Whether it is a whole answer to the conversation, with or without tool calls.
    pub fn is_reply(&self) -> bool {
        self.purpose == Purpose::Reply && self.error.is_none()
    }

    /// The text that subscribers were sent, if the attempt came to an end.
    pub fn shown_text(&self) -> Option<&str> {
        (!self.held && self.error.is_none() && !self.text.is_empty()).then_some(&self.text)
    }
}

impl Entry {
    pub(crate) fn row(&self, run: &run::Model, seq: i32, created_at: Time) -> crate::Result<event::Model> {
        let (conversation_id, position) = (run.conversation_id.clone(), run.position);
        Ok(event::Model {
            conversation_id,
            position,
            seq,
            is_message: self.message().is_some(),
            entry: crate::to_json(self)?,
            created_at,
        })
    }

    pub fn asked(text: String) -> Self {
        Self::Asked { text, attachments: Vec::new(), outputs: Vec::new(), callback_after: None }
    }
    pub fn message(&self) -> Option<(Author, &str)> {
        match self {
            Self::Asked { text, .. } => Some((Author::Person, text)),
            Self::Step(step) => Some((Author::Agent, step.shown_text()?)),
            Self::Said(text) => Some((Author::Agent, text)),
            Self::Teammate { text, .. } => Some((Author::Teammate, text)),
            _ => None,
        }
    }
}

/// The agent's last message.
pub fn reply_in<'a>(entries: impl DoubleEndedIterator<Item = &'a Entry>) -> Option<&'a str> {
    entries.rev().filter_map(Entry::message).find(|(author, _)| *author == Author::Agent).map(|(_, text)| text)
}

impl ToolCall {
    pub fn new(id: &str, call: &Call) -> Self {
        let arguments = call
            .parsed_arguments()
            .ok()
            .filter(|parsed| super::conversation::check_depth(parsed, "").is_ok())
            .unwrap_or_else(|| call.arguments.as_str().into());
        Self { id: id.to_owned(), tool: call.tool.clone(), arguments, ..Self::default() }
    }
}
