//! The rules that every saved document keeps.

use std::collections::HashSet;

use super::grants::is_api_name;
use super::{ActionProperty, Document, Tool, check_grants};
use crate::error::Faults;
use crate::{FaultCode, Limits};

impl Document {
    pub(crate) fn check(&self, limits: &Limits, faults: &mut Faults) {
        faults.text("profile", &self.profile, 1, limits.profile_chars);
        let texts = [
            ("facts", &self.facts, limits.profile_chars),
            ("startupInstructions", &self.startup_instructions, limits.profile_chars),
            ("welcomeMessage", &self.welcome_message, 500),
            ("disclaimer", &self.disclaimer, 1000),
            ("nickname", &self.nickname, 100),
            ("chatTitle", &self.chat_title, 100),
            ("replyLanguage", &self.reply_language, 50),
            ("usageGuide", &self.usage_guide, 1000),
        ];
        texts.into_iter().for_each(|(field, text, most)| faults.text(field, text, 0, most));
        let is_tag = |tag: &String| {
            tag.len() <= 35
                && tag
                    .split('-')
                    .all(|part| (2..=8).contains(&part.len()) && part.chars().all(|c| c.is_ascii_alphanumeric()))
        };
        faults.require(
            self.chat_language.as_ref().is_none_or(is_tag),
            "chatLanguage",
            "Give a language tag, such as `en` or `pt-BR`.",
        );

        let numbers = [
            ("approvalHours", Some(self.approval_hours), 1, 72),
            ("maxSteps", Some(self.max_steps), 1, 50),
            ("maxRecordsPerRun", Some(self.max_records_per_run), 1, 10_000),
            ("historyMessages", Some(self.history_messages), 2, 1000),
            ("maxOutputTokens", self.max_output_tokens, 1, 1_000_000),
            ("conversationMaxSteps", self.conversation_max_steps, 1, 1_000_000),
            ("conversationMaxMinutes", self.conversation_max_minutes, 1, 1_000_000),
        ];
        numbers.into_iter().for_each(|(field, value, least, most)| faults.range(field, value, least, most));
        faults.range("restingPace", self.resting_pace, 0.0, 1.0);
        faults.range("earnAutonomyAfter", self.earn_autonomy_after, 3, 1000);
        let is_colour = |colour: &String| crate::pattern!("^#[0-9A-Fa-f]{6}$").is_match(colour);
        faults.require(
            self.brand_color.as_ref().is_none_or(is_colour),
            "brandColor",
            "Give a colour such as `#0b5cab`.",
        );
        faults.require(self.brand_logo_url.as_ref().is_none_or(|url| is_https(url)), "brandLogoUrl", NOT_HTTPS);
        faults.range("temperature", self.temperature, 0.0, 2.0);
        faults.range("conversationLimitUsd", self.conversation_limit_usd, 0.0, 1e6);
        faults.range("safety.moderationThreshold", self.safety.moderation_threshold, 0.0, 1.0);
        for (field, screen) in [("safety.incoming", &self.safety.incoming), ("safety.outgoing", &self.safety.outgoing)]
        {
            let Some(screen) = screen else { continue };
            faults.require(screen.prompt.is_some() != screen.agent_id.is_some(), field, "Give a prompt or an agent.");
            faults.text(&format!("{field}.prompt"), &screen.prompt, 1, limits.profile_chars);
        }
        self.check_lists(limits, faults);
        self.check_outside(faults);
        super::check_fields(faults, "taskFields", &self.task_fields);
        paths("leadCriteria", &self.lead_criteria).for_each(|(path, criterion)| faults.text(&path, criterion, 1, 300));
    }

    fn check_lists(&self, limits: &Limits, faults: &mut Faults) {
        let lengths = [
            ("grants", self.grants.len()),
            ("datasets", self.datasets.len()),
            ("salesforceActions", self.salesforce_actions.len()),
            ("advisors", self.advisors.len()),
            ("actions", self.actions.len()),
            ("riskOverrides", self.risk_overrides.len()),
            ("trustedUrls", self.trusted_urls.len()),
            ("variables", self.variables.len()),
            ("suggestedPrompts", self.suggested_prompts.len()),
            ("secrets", self.secrets.len()),
            ("pythonPackages", self.python_packages.len()),
            ("allowedHosts", self.allowed_hosts.len()),
            ("httpTools", self.http_tools.len()),
            ("mcpServers", self.mcp_servers.len()),
            ("leadCriteria", self.lead_criteria.len()),
        ];
        for (field, _) in lengths.into_iter().filter(|(_, length)| *length > limits.list_items) {
            faults.add(
                FaultCode::LimitReached,
                field,
                format!("A version has at most {} of these.", limits.list_items),
            );
        }
        check_grants(faults, "grants", &self.grants);
        for (path, dataset) in paths("datasets", &self.datasets) {
            faults.text(&format!("{path}.source"), &dataset.source, 1, 20_000);
            faults.text(&format!("{path}.description"), &dataset.description, 1, 1000);
            faults.range(&format!("{path}.priority"), dataset.priority, 1, 100);
            faults.identifier(&format!("{path}.environment"), &dataset.environment, '-', 40);
        }
        for (path, action) in paths("salesforceActions", &self.salesforce_actions) {
            faults.require(
                is_api_name(&action.name) && action.name.len() <= 59,
                &format!("{path}.name"),
                "Give an API name of up to 59 characters.",
            );
            faults.text(&format!("{path}.description"), &action.description, 1, 1000);
            check_properties(faults, &format!("{path}.inputs"), &action.inputs);
        }
        for (path, action) in paths("actions", &self.actions) {
            faults.identifier(&format!("{path}.name"), &action.name, '_', 50);
            faults.text(&format!("{path}.description"), &action.description, 1, 1000);
            check_properties(faults, &format!("{path}.properties"), &action.properties);
        }
        for (path, advisor) in paths("advisors", &self.advisors) {
            faults.text(&format!("{path}.agentId"), &advisor.agent_id, 1, 100);
            faults.text(&format!("{path}.when"), &advisor.when, 1, 1000);
            faults.text(&format!("{path}.instructions"), &advisor.instructions, 0, 8000);
        }
        for (path, risk) in paths("riskOverrides", &self.risk_overrides) {
            faults.require(
                Tool::is_function(&risk.tool),
                &format!("{path}.tool"),
                "No tool has this name. `toolCatalogue` lists them.",
            );
        }
        for (path, trusted) in paths("trustedUrls", &self.trusted_urls) {
            faults.require(is_https(&trusted.url), &format!("{path}.url"), NOT_HTTPS);
            faults.text(&format!("{path}.description"), &trusted.description, 1, 1000);
            faults.range(&format!("{path}.priority"), trusted.priority, 1, 100);
        }
        paths("variables", &self.variables).for_each(|(path, variable)| variable.check(faults, &path));
        paths("suggestedPrompts", &self.suggested_prompts).for_each(|(path, prompt)| faults.text(&path, prompt, 1, 80));
        check_distinct(faults, "variables", self.variables.iter().map(|variable| variable.key.clone()));
        check_distinct(faults, "actions", self.actions.iter().map(|action| action.name.clone()));
        check_distinct(faults, "advisors", self.advisors.iter().map(|advisor| advisor.agent_id.clone()));
        check_distinct(faults, "riskOverrides", self.risk_overrides.iter().map(|risk| risk.tool.clone()));
        check_distinct(
            faults,
            "salesforceActions",
            self.salesforce_actions.iter().map(|action| action.path().to_lowercase()),
        );
    }
}

const NOT_HTTPS: &str = "Give a whole address that starts with https://.";

fn is_https(url: &str) -> bool {
    url.starts_with("https://") && url.len() <= 2000 && url::Url::parse(url).is_ok()
}

pub(super) fn paths<'a, T>(list: &'a str, items: &'a [T]) -> impl Iterator<Item = (String, &'a T)> {
    items.iter().enumerate().map(move |(at, item)| (format!("{list}.{at}"), item))
}

fn check_properties(faults: &mut Faults, list: &str, properties: &[ActionProperty]) {
    for (path, property) in paths(list, properties) {
        faults.require(
            is_api_name(&property.name),
            &format!("{path}.name"),
            "It takes letters, digits and `_`, starting with a letter.",
        );
        faults.text(&format!("{path}.description"), &property.description, 0, 1000);
    }
    check_distinct(faults, list, properties.iter().map(|property| property.name.clone()));
}

pub(super) fn check_distinct(faults: &mut Faults, list: &str, names: impl Iterator<Item = String>) {
    let mut seen = HashSet::new();
    for (at, name) in names.enumerate() {
        faults.require(seen.insert(name), &format!("{list}.{at}"), "An earlier item has the same name.");
    }
}
