//! Typed values that a model fills in: a conversation's task fields, and a request's outputs.

use async_graphql::{InputObject, SimpleObject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::is_api_name;
use crate::error::Faults;
use crate::patch::choices;

const MOST_FIELDS: usize = 10;
const LONGEST_TEXT: usize = 32_000;

choices! {
    /// What a field holds.
    FieldType {
        /// Any text.
        #[default]
        Text,
        /// A number.
        Number,
        /// Yes or no.
        Boolean,
        /// One of its choices.
        Choice,
    }
}

/// A detail that the agent records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(name = "TaskField", input_name = "TaskFieldInput")]
pub struct Field {
    /// Up to 40 letters, digits and `_`, starting with a letter.
    pub name: String,
    /// What it holds.
    #[serde(default, rename = "type")]
    #[graphql(default, name = "type")]
    pub kind: FieldType,
    /// Tells the agent what it means.
    pub description: Option<String>,
    /// For a choice, 2 to 20 options.
    #[serde(default)]
    #[graphql(default)]
    pub choices: Vec<String>,
}

impl Field {
    pub fn schema(&self) -> Value {
        let mut schema = match self.kind {
            FieldType::Text => json!({ "type": "string" }),
            FieldType::Number => json!({ "type": "number" }),
            FieldType::Boolean => json!({ "type": "boolean" }),
            FieldType::Choice => json!({"type": "string", "enum": self.choices}),
        };
        self.description.iter().for_each(|description| schema["description"] = description.as_str().into());
        schema
    }

    /// The value in this field's type, if it has only one reading as that.
    pub fn read(&self, given: &Value) -> Result<Value, String> {
        let text = given.as_str().map_or_else(|| given.to_string(), |text| text.trim().to_owned());
        let value = match self.kind {
            _ if given.is_null() || given.is_array() || given.is_object() || text.contains('\0') => None,
            FieldType::Text => (text.chars().count() <= LONGEST_TEXT).then(|| text.into()),
            FieldType::Number => text.parse().ok().map(Value::Number),
            FieldType::Boolean => match text.to_lowercase().as_str() {
                "true" | "yes" => Some(true.into()),
                "false" | "no" => Some(false.into()),
                _ => None,
            },
            FieldType::Choice => self
                .choices
                .iter()
                .find(|choice| choice.trim().to_lowercase() == text.to_lowercase())
                .map(|choice| choice.as_str().into()),
        };
        value.ok_or_else(|| format!("`{}` must fit {}.", self.name, self.schema()))
    }
}

pub(crate) fn check_fields(faults: &mut Faults, list: &str, fields: &[Field]) {
    faults.at_most(list, fields.len(), MOST_FIELDS);
    for (path, field) in super::check::paths(list, fields).take(MOST_FIELDS) {
        let message = "It takes up to 40 letters, digits and `_`, starting with a letter.";
        faults.require(is_api_name(&field.name) && field.name.len() <= 40, &format!("{path}.name"), message);
        faults.text(&format!("{path}.description"), &field.description, 0, 1000);
        let fits = field.kind != FieldType::Choice || (2..=20).contains(&field.choices.len());
        faults.require(fits, &format!("{path}.choices"), "A choice has 2 to 20 options.");
        field.choices.iter().take(20).for_each(|choice| faults.text(&format!("{path}.choices"), choice, 1, 255));
    }
    super::check::check_distinct(faults, list, fields.iter().map(|field| field.name.clone()));
}
