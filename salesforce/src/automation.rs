//! The org's own logic: validation rules, Flows and invocable Apex.

use serde_json::{Map, Value, json};

use crate::soql::Literal;
use crate::{Error, Org};

pub struct ValidationRule {
    pub message: String,
    /// The label of the field that the error is shown beside.
    pub field: Option<String>,
}

impl Org {
    /// The active rules of an object. The connected user needs View Setup.
    pub async fn validation_rules(&self, object: &str) -> Result<Vec<ValidationRule>, Error> {
        let object = Literal::Text(object.to_owned());
        let soql = format!(
            "SELECT ErrorMessage, ErrorDisplayField FROM ValidationRule WHERE EntityDefinition.QualifiedApiName = {object} AND Active = true"
        );
        let reply = self.rest.ask("tooling/query", &soql).await?;
        let rules =
            reply["records"].as_array().ok_or(Error::Unexpected("it is not a query's result"))?.iter().map(|rule| {
                ValidationRule {
                    message: rule["ErrorMessage"].as_str().unwrap_or_default().to_owned(),
                    field: rule["ErrorDisplayField"]
                        .as_str()
                        .filter(|field| *field != "Top of Page")
                        .map(str::to_owned),
                }
            });
        Ok(rules.collect())
    }

    /// Runs `flow/NAME` or `apex/NAME`, and gives its outputs. The caller checks that it may.
    pub async fn publish(&self, event: &str, fields: Value) -> Result<(), Error> {
        self.rest.post(&format!("sobjects/{event}"), fields).await.map(drop)
    }

    pub async fn run_action(&self, action: &str, inputs: Map<String, Value>) -> Result<Value, Error> {
        // An error may quote any record that the Flow touched, so only its code goes on.
        let failed = |status, code: String| Error::Api { status, code, message: "The action failed.".into() };
        let reply = match self.rest.post(&format!("actions/custom/{action}"), json!({ "inputs": [inputs] })).await {
            Err(Error::Api { status, code, .. }) => return Err(failed(status, code)),
            reply => reply?,
        };
        match &reply[0] {
            result if result["isSuccess"] == true => Ok(result["outputValues"].clone()),
            result => Err(failed(400, result["errors"][0]["statusCode"].as_str().unwrap_or("UNKNOWN").to_owned())),
        }
    }
}
