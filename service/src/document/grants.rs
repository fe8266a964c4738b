//! Grants and datasets, and how they become the gate's rules.

use ambit_salesforce::gate::{Duplicates, Rule, Verb};
use ambit_salesforce::soql;
use async_graphql::{InputObject, SimpleObject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::parts::{middling, yes};
use crate::error::Faults;
use crate::patch::choices;

choices! {
    /// A system that grants apply to.
    Platform {
        /// A Salesforce org.
        #[default]
        Salesforce,
    }

    /// What may be done to records.
    Permission {
        /// Query and search them.
        #[default]
        Read,
        /// Create them.
        Create,
        /// Change them.
        Update,
        /// Delete them.
        Delete,
    }

    /// What happens when one of the org's duplicate rules matches a record.
    DuplicateHandling {
        /// The save fails, and the agent is told that it was a duplicate.
        #[default]
        Report,
        /// The save fails, and the agent is told the same as if it had worked.
        Hide,
        /// It is saved past rules that only alert. Rules that block are hidden.
        Allow,
    }
}

/// Access to some objects. Grants never lend fields or rows to each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "GrantInput")]
pub struct Grant {
    /// Where it applies.
    #[serde(default)]
    #[graphql(default)]
    pub platform: Platform,
    /// Object names, or `*`.
    pub scope: Vec<String>,
    /// What may be done to them.
    pub permissions: Vec<Permission>,
    /// Only these fields, and `Id`. Omitted: all that show no other object's data.
    pub fields: Option<Vec<String>>,
    /// A SOQL condition that rows must meet. It may bind host context as `:name`.
    pub row_filter: Option<String>,
    /// Values that created records always get, such as `{"LeadSource": "Chat"}`.
    pub fixed_values: Option<Value>,
    /// Whether the org's assignment rules run. They never do under a row filter.
    #[serde(default)]
    #[graphql(default)]
    pub run_assignment_rules: bool,
    /// What the agent learns of duplicates.
    #[serde(default)]
    #[graphql(default)]
    pub duplicates: DuplicateHandling,
    /// How many records a conversation may create under this grant with no approval.
    #[serde(default)]
    #[graphql(default)]
    pub unattended_creates: i32,
    /// Also for anonymous visitors. A ceiling ignores this.
    #[serde(default)]
    #[graphql(default)]
    pub public: bool,
    /// Only in this environment.
    pub environment: Option<String>,
    /// Off keeps it without using it.
    #[serde(default = "yes")]
    #[graphql(default_with = "yes()")]
    pub enabled: bool,
}

/// Data that the agent is pointed to. It gives no access beyond the grants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "DatasetInput")]
pub struct Dataset {
    /// Where the data is.
    #[serde(default)]
    #[graphql(default)]
    pub platform: Platform,
    /// SOQL, which may bind host context; or SOQL with words in it, from which the agent writes its own.
    pub source: String,
    /// Tells the agent what the data is.
    pub description: String,
    /// From 1 to 100. Higher ones are listed first.
    #[serde(default = "middling")]
    #[graphql(default_with = "middling()")]
    pub priority: i32,
    /// Only in this environment.
    pub environment: Option<String>,
    /// Off keeps it without using it.
    #[serde(default = "yes")]
    #[graphql(default_with = "yes()")]
    pub enabled: bool,
}

impl Dataset {
    pub fn is_soql(&self) -> bool {
        soql::parse(&self.source).is_ok()
    }

    pub fn applies_in(&self, environment: &str) -> bool {
        self.enabled && self.environment.as_ref().is_none_or(|only| only == environment)
    }
}

impl Grant {
    /// A filter that does not parse voids its grant.
    fn rule(&self) -> Option<Rule> {
        let verb = |permission: &Permission| match permission {
            Permission::Read => Verb::Read,
            Permission::Create => Verb::Create,
            Permission::Update => Verb::Update,
            Permission::Delete => Verb::Delete,
        };
        Some(Rule {
            objects: self.scope.clone(),
            verbs: self.permissions.iter().map(verb).collect(),
            fields: self.fields.clone(),
            filter: self.row_filter.as_deref().map(soql::parse_condition).transpose().ok()?,
            fixed: self.fixed_values.as_ref().and_then(Value::as_object).cloned().unwrap_or_default(),
            run_assignment_rules: self.run_assignment_rules,
            duplicates: match self.duplicates {
                DuplicateHandling::Report => Duplicates::Report,
                DuplicateHandling::Hide => Duplicates::Hide,
                DuplicateHandling::Allow => Duplicates::Allow,
            },
            unattended_creates: self.unattended_creates.unsigned_abs(),
        })
    }
}

/// The rules that hold in an environment. For visitors, only the public ones.
pub(crate) fn rules(grants: &[Grant], environment: &str, for_visitor: bool) -> Vec<Rule> {
    let holds = |grant: &&Grant| {
        grant.enabled
            && (grant.public || !for_visitor)
            && grant.environment.as_ref().is_none_or(|only| only == environment)
    };
    grants.iter().filter(holds).filter_map(Grant::rule).collect()
}

pub fn is_api_name(name: &str) -> bool {
    name.len() <= 120
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub(crate) fn check_grants(faults: &mut Faults, list: &str, grants: &[Grant]) {
    for (at, grant) in grants.iter().enumerate() {
        let field = |name: &str| format!("{list}.{at}.{name}");
        let names_objects = !grant.scope.is_empty() && grant.scope.iter().all(|name| name == "*" || is_api_name(name));
        faults.require(names_objects, &field("scope"), "List objects by API name, one to an item, or give `*`.");
        faults.require(!grant.permissions.is_empty(), &field("permissions"), "Give at least one permission.");
        faults.require(
            grant.fields.iter().flatten().all(|name| is_api_name(name)),
            &field("fields"),
            "List fields by API name, with no paths.",
        );
        let is_narrowed = grant.fields.is_some() || grant.row_filter.is_some() || grant.fixed_values.is_some();
        faults.require(
            !is_narrowed || grant.scope.iter().all(|name| name != "*"),
            &field("scope"),
            "Fields, row filters and fixed values need named objects.",
        );
        if let Some(Err(error)) = grant.row_filter.as_deref().map(soql::parse_condition) {
            faults.require(false, &field("rowFilter"), format!("This is not a SOQL condition: {error}."));
        }
        let is_flat = |values: &Value| {
            values
                .as_object()
                .is_some_and(|values| values.values().all(|value| !value.is_object() && !value.is_array()))
        };
        faults.require(
            grant.fixed_values.as_ref().is_none_or(is_flat),
            &field("fixedValues"),
            "Give an object with one value for each field.",
        );
        faults.range(&field("unattendedCreates"), grant.unattended_creates, 0, 200);
        faults.identifier(&field("environment"), &grant.environment, '-', 40);
    }
}

impl super::Document {
    /// Whether what it reads depends on who is asking, or about which record.
    pub(crate) fn binds_host_context(&self) -> bool {
        has_binds(&self.grants) || self.datasets.iter().any(|dataset| dataset.enabled && is_bound(&dataset.source))
    }
}

pub(crate) fn has_binds(grants: &[Grant]) -> bool {
    grants.iter().any(|grant| grant.enabled && grant.row_filter.as_deref().is_some_and(is_bound))
}

/// A colon before a letter. One inside a string counts too, which errs on the side of remembering less.
fn is_bound(soql: &str) -> bool {
    soql.split(':').skip(1).any(|after| after.trim_start().starts_with(|c: char| c.is_ascii_alphabetic()))
}
