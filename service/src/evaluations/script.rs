//! What a scenario says, and whether a conversation met it.

use async_graphql::{InputObject, SimpleObject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Limits;
use crate::document::Tool;
use crate::error::Faults;
use crate::patch::choices;
use crate::runs::{ToolCall, ToolOutcome};

choices! {
    /// How a text is tested. Only MATCHES minds letter case.
    CheckKind {
        /// It holds the value.
        #[default]
        Contains,
        /// It does not hold the value.
        Lacks,
        /// It is the value.
        Equals,
        /// The value is a regular expression that is found in it.
        Matches,
    }
}

/// A test of the last reply, or of a tool's arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(name = "ScenarioCheck", input_name = "ScenarioCheckInput")]
pub struct Check {
    /// How it tests.
    #[serde(default)]
    #[graphql(default)]
    pub kind: CheckKind,
    /// What it looks for.
    pub value: String,
    /// Tests this tool's arguments in place of the reply. One call must pass, and for LACKS all.
    pub tool: Option<String>,
    /// Tests one argument, such as `soql` or `records.0.Status`, in place of all as JSON.
    pub argument: Option<String>,
}

/// A conversation to try, and what must hold of it. Every run of it must also complete.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(name = "ScenarioScript", input_name = "ScenarioInput")]
pub struct Script {
    /// Unique in its agent.
    pub name: String,
    /// What the person says, in turn. From 1 to 50.
    pub messages: Vec<String>,
    /// What the host would say of the page or the record.
    pub host_context: Option<Value>,
    /// Each must run, or be simulated.
    pub expected_tools: Option<Vec<String>>,
    /// None may even be tried.
    pub forbidden_tools: Option<Vec<String>>,
    /// Each must pass.
    pub checks: Option<Vec<Check>>,
    /// In words. A model judges it, so its verdict is model-labelled.
    pub expected_behavior: Option<String>,
}

impl Check {
    fn passes(&self, text: &str) -> bool {
        let (small, value) = (text.to_lowercase(), self.value.to_lowercase());
        match self.kind {
            CheckKind::Contains => small.contains(&value),
            CheckKind::Lacks => !small.contains(&value),
            CheckKind::Equals => small.trim() == value.trim(),
            CheckKind::Matches => regex::Regex::new(&self.value).is_ok_and(|pattern| pattern.is_match(text)),
        }
    }

    fn failure(&self, reply: &str, calls: &[ToolCall]) -> Option<String> {
        let Some(tool) = &self.tool else {
            return (!self.passes(reply)).then(|| format!("The reply fails {:?} {:?}.", self.kind, self.value));
        };
        let pointer = self.argument.as_ref().map(|path| format!("/{}", path.replace('.', "/"))).unwrap_or_default();
        let values = calls.iter().filter(|call| call.tool == *tool).filter_map(|call| call.arguments.pointer(&pointer));
        let mut results =
            values.map(|value| self.passes(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
        let passes =
            if self.kind == CheckKind::Lacks { results.all(|passes| passes) } else { results.any(|passes| passes) };
        (!passes).then(|| format!("The arguments of {tool} fail {:?} {:?}.", self.kind, self.value))
    }
}

impl Script {
    pub(crate) fn check(&self, limits: &Limits, faults: &mut Faults) {
        faults.text("name", &self.name, 1, 100);
        faults.require((1..=50).contains(&self.messages.len()), "messages", "A scenario has 1 to 50 messages.");
        self.messages
            .iter()
            .take(50)
            .enumerate()
            .for_each(|(at, text)| faults.text(&format!("messages.{at}"), text, 1, limits.message_chars));
        faults.text("expectedBehavior", &self.expected_behavior, 1, 4000);
        if let Err(error) = crate::runs::host_context(self.host_context.clone(), "") {
            faults.require(false, "hostContext", error.to_string());
        }
        let checks = self.checks.as_deref().unwrap_or_default();
        faults.at_most("checks", checks.len(), 100);
        // A misspelt name would make a scenario pass for ever.
        let mut name = |field: String, tool: &String| {
            faults.require(Tool::is_function(tool), &field, "No tool has this name. `toolCatalogue` lists them.")
        };
        for (list, tools) in [("expectedTools", &self.expected_tools), ("forbiddenTools", &self.forbidden_tools)] {
            tools.iter().flatten().enumerate().for_each(|(at, tool)| name(format!("{list}.{at}"), tool));
        }
        checks
            .iter()
            .enumerate()
            .for_each(|(at, check)| check.tool.iter().for_each(|tool| name(format!("checks.{at}.tool"), tool)));
        for (at, check) in checks.iter().enumerate().take(100) {
            faults.text(&format!("checks.{at}.value"), &check.value, 1, 2000);
            let is_valid = check.kind != CheckKind::Matches || regex::Regex::new(&check.value).is_ok();
            faults.require(is_valid, &format!("checks.{at}.value"), "This is not a regular expression.");
            faults.require(
                check.argument.is_none() || check.tool.is_some(),
                &format!("checks.{at}.tool"),
                "An argument needs its tool.",
            );
        }
    }

    pub(super) fn failures(&self, reply: &str, calls: &[ToolCall]) -> Vec<String> {
        let has_run = |tool: &String| {
            calls.iter().any(|call| {
                call.tool == *tool && matches!(call.outcome, Some(ToolOutcome::Ok | ToolOutcome::Simulated))
            })
        };
        let missing = self
            .expected_tools
            .iter()
            .flatten()
            .filter(|tool| !has_run(tool))
            .map(|tool| format!("{tool} was expected, and did not run."));
        let tried = self.forbidden_tools.iter().flatten().filter(|tool| calls.iter().any(|call| call.tool == **tool));
        let checks = self.checks.iter().flatten().filter_map(|check| check.failure(reply, calls));
        missing.chain(tried.map(|tool| format!("{tool} is forbidden, and was tried."))).chain(checks).collect()
    }
}
