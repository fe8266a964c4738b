//! Starting points for new agents. Each is a file in `templates/`.

use async_graphql::SimpleObject;
use serde::Deserialize;

use crate::document::Document;

const FILES: [&str; 7] = [
    include_str!("../../templates/blank.toml"),
    include_str!("../../templates/support-desk.toml"),
    include_str!("../../templates/lead-qualifier.toml"),
    include_str!("../../templates/account-researcher.toml"),
    include_str!("../../templates/case-summariser.toml"),
    include_str!("../../templates/data-steward.toml"),
    include_str!("../../templates/architect.toml"),
];

/// A starting point for a new agent.
#[derive(Deserialize, SimpleObject)]
#[serde(deny_unknown_fields)]
pub struct Template {
    /// The value for `AgentCreateInput.template`.
    pub id: String,
    /// Its name for people.
    pub name: String,
    /// What the agent does.
    pub description: String,
    /// Invented facts, marked "(example)", that `withExample` adds.
    pub example: Option<String>,
    /// The first version's configuration.
    pub configuration: Document,
    /// The scenarios that the agent starts with.
    #[serde(default)]
    pub scenarios: Vec<crate::evaluations::Script>,
}

pub fn templates() -> Vec<Template> {
    FILES.into_iter().filter_map(|file| toml::from_str(file).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_template_is_valid_and_marks_its_example() {
        for file in FILES {
            let template: Template = toml::from_str(file).unwrap();
            let document = Document { facts: template.example, ..template.configuration };
            let mut faults = crate::error::Faults::under("");
            document.check(&crate::Limits::default(), &mut faults);
            template.scenarios.iter().for_each(|script| script.check(&crate::Limits::default(), &mut faults));
            assert!(!template.scenarios.is_empty());
            faults.finish().unwrap();
            assert_eq!(document.example_line().is_some(), !["blank", "architect"].contains(&template.id.as_str()));
        }
    }
}
