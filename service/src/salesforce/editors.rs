//! What an editor or an admin may ask of an org while building an agent.

use std::sync::Arc;

use ambit_salesforce::Error as OrgError;
use ambit_salesforce::describe::Object;
use ambit_salesforce::gate::{Policy, Reason, Rule, Verb};
use async_graphql::{Enum, SimpleObject};
use serde_json::{Value, json};

use super::connector::Occasion;
use super::{Account, Connector, Integration};
use crate::access::{Admin, Caller, Edit, Member, Permit};
use crate::document::{Document, Tool, rules};
use crate::versions::{Problem, ProblemCode, Version};
use crate::{FaultCode, Result, Service};

const PREVIEW_ROWS: usize = 20;

/// What the gate would do with a query.
#[derive(SimpleObject)]
#[graphql(name = "SoqlVerdict")]
pub struct Verdict {
    /// Whether it would be sent.
    pub allowed: bool,
    /// What would be sent.
    pub soql: Option<String>,
    /// Why it would not.
    pub refusal: Option<SoqlRefusal>,
    /// What the model would be told.
    pub message: Option<String>,
}

/// Why the gate refuses a query.
#[derive(Clone, Copy, PartialEq, Eq, Enum)]
#[graphql(remote = "Reason")]
pub enum SoqlRefusal {
    /// It is not SOQL.
    Syntax,
    /// It is valid SOQL that the gate never sends, such as FOR VIEW.
    Unsupported,
    /// It names what the org does not have.
    UnknownName,
    /// It reaches outside the grants or the ceiling.
    NotGranted,
    /// A `:name` has no value of the right type.
    Unbound,
}

/// The first rows of a dataset.
#[derive(SimpleObject)]
pub struct RecordTable {
    /// How many rows there are in all.
    pub total: u64,
    /// Up to 20 rows, as Salesforce gives them.
    pub records: Vec<Value>,
    /// Those rows as the model would read them.
    pub text: String,
}

/// An object that a grant may name.
#[derive(SimpleObject)]
pub struct SalesforceObject {
    /// Its API name.
    pub name: String,
    /// Its name for people.
    pub label: String,
    /// Whether it is a custom object.
    pub custom: bool,
    /// The fields that the ceiling allows. Empty in a list of objects.
    pub fields: Vec<SalesforceField>,
}

/// A field that a grant may name.
#[derive(SimpleObject)]
pub struct SalesforceField {
    /// Its API name.
    pub name: String,
    /// Its name for people.
    pub label: String,
    /// Salesforce's name for its type.
    #[graphql(name = "type")]
    pub kind: String,
    /// Whether the org and the ceiling let it be set on a new record.
    pub createable: bool,
    /// Whether they let it be changed.
    pub updateable: bool,
    /// Whether it is a formula or a roll-up, which may show another object's data.
    pub calculated: bool,
    /// The objects that it may point at.
    pub reference_to: Vec<String>,
    /// A picklist's values.
    pub values: Vec<String>,
}

/// What one read-only test of a connection showed.
#[derive(SimpleObject)]
#[graphql(name = "ConnectionFinding")]
pub struct Finding {
    /// What Ambit assumes of Salesforce.
    pub assumption: String,
    /// Whether it held. Null if this org could not show it.
    pub holds: Option<bool>,
    /// What was seen.
    pub detail: String,
}

impl From<Object> for SalesforceObject {
    fn from(Object { name, label, custom, fields, .. }: Object) -> Self {
        let fields = fields.into_iter().map(|field| SalesforceField {
            values: field
                .picklist_values
                .into_iter()
                .filter(|choice| choice.active)
                .map(|choice| choice.value)
                .collect(),
            name: field.name,
            label: field.label,
            kind: field.kind,
            createable: field.createable,
            updateable: field.updateable,
            calculated: field.calculated,
            reference_to: field.reference_to,
        });
        Self { name, label, custom, fields: fields.collect() }
    }
}

impl Service {
    pub async fn check_soql(
        &self,
        permit: &Permit<Edit>,
        version: &Version,
        soql: &str,
        host_context: Option<Value>,
    ) -> Result<Verdict> {
        // Text that is not SOQL needs no connection to say so.
        let checked = match ambit_salesforce::soql::parse(soql) {
            Err(error) => Err(OrgError::Refused(error.into())),
            Ok(_) => self.editor_connector(permit, &version.document, host_context).await?.check(soql).await,
        };
        match checked {
            Ok(checked) => {
                Ok(Verdict { allowed: true, soql: Some(checked.query().to_string()), refusal: None, message: None })
            }
            Err(OrgError::Refused(refusal)) => Ok(Verdict {
                allowed: false,
                soql: None,
                refusal: Some(refusal.reason.into()),
                message: Some(refusal.message),
            }),
            Err(error) => Err(error.into()),
        }
    }

    /// It reads records, so it is logged.
    pub async fn preview_dataset(
        &self,
        permit: &Permit<Edit>,
        version: &Version,
        at: usize,
        host_context: Option<Value>,
    ) -> Result<RecordTable> {
        let dataset = version
            .document
            .datasets
            .get(at)
            .ok_or_else(|| FaultCode::NotFound.at("index", "There is no such dataset."))?;
        let connector = self.editor_connector(permit, &version.document, host_context).await?;
        self.store
            .begin()
            .await?
            .commit_as(permit, "dataset.preview", &version.row.id, json!({ "source": dataset.source }))
            .await?;
        let rows = connector.query(&connector.check(&dataset.source).await?, PREVIEW_ROWS).await?;
        Ok(RecordTable { text: rows.table(usize::MAX), total: rows.total, records: rows.records })
    }

    /// For a grant picker: what the ceiling allows. With a name, that object and its fields.
    pub async fn grantable(&self, permit: &Permit<Edit>, name: Option<&str>) -> Result<Vec<SalesforceObject>> {
        let connector = self.editor_connector(permit, &Document::default(), None).await?;
        let connector = Connector { policy: connector.policy.ceiling_only(), ..connector };
        let objects = match name {
            Some(name) => vec![connector.describe(name).await?],
            None => connector.objects().await?,
        };
        Ok(objects.into_iter().map(Into::into).collect())
    }

    pub async fn check_against_orgs(&self, permit: &Permit<Edit>, version: &Version) -> Result<Vec<Problem>> {
        Ok(self
            .schema_problems(permit.caller(), &version.document, &self.integrations_of(&permit.agent().id).await?)
            .await)
    }

    pub async fn check_connection(&self, admin: &Member<Admin>, account: &Account) -> Result<Vec<Finding>> {
        FaultCode::Conflict.unless(
            !account.row.per_person || admin.caller().person().is_some(),
            "",
            "A per-person connection is checked as a person.",
        )?;
        let org = self.org(&account.row, account.row.per_person.then(|| admin.user()));
        Ok(org
            .probe()
            .await?
            .into_iter()
            .map(|(assumption, holds, detail)| Finding { assumption: assumption.into(), holds, detail })
            .collect())
    }

    /// Tests the names in grants and datasets against the org of the caller's environment, or else the first.
    pub(crate) async fn schema_problems(
        &self,
        caller: &Arc<Caller>,
        document: &Document,
        integrations: &[Integration],
    ) -> Vec<Problem> {
        let Some(linked) =
            integrations.iter().find(|linked| linked.environment == caller.environment).or(integrations.first())
        else {
            return Vec::new();
        };
        let environment = &linked.environment;
        let occasion = Occasion {
            environment,
            person: caller.person().map(AsRef::as_ref),
            is_visitor: false,
            bindings: Default::default(),
        };
        let Ok(connector) = self.connect(integrations, &[document], occasion) else { return Vec::new() };
        let mut problems = Vec::new();
        let mut note = |field: String, result: std::result::Result<(), OrgError>| match result {
            Err(OrgError::Refused(refusal)) if refusal.reason == Reason::Unbound => {}
            Err(OrgError::Refused(refusal)) => problems.push(ProblemCode::SchemaMismatch.at(&field, refusal.message)),
            Err(error) => problems.push(ProblemCode::ConnectionLapsed.at(&field, error.to_string())),
            Ok(()) => {}
        };
        let mut listed = std::collections::HashSet::new();
        for (at, grant) in document.grants.iter().enumerate() {
            for rule in rules(std::slice::from_ref(grant), environment, false) {
                // Describing each of a long list would use up the org's API calls.
                let is_plain = rule.fields.is_none() && rule.filter.is_none() && rule.fixed.is_empty();
                let is_long = is_plain && rule.objects.len() > 10;
                if is_long && listed.is_empty() {
                    listed.extend(connector.objects().await.unwrap_or_default().into_iter().map(|object| object.name));
                }
                for object in
                    rule.objects.iter().filter(|object| *object != "*" && !(is_long && listed.contains(*object)))
                {
                    note(format!("grants.{at}"), check_names(&connector, &rule, object).await);
                }
            }
        }
        let has_data = document.has(Tool::SalesforceData) || document.has(Tool::SalesforceSystem);
        for (at, dataset) in document
            .datasets
            .iter()
            .enumerate()
            .filter(|(_, dataset)| has_data && dataset.applies_in(environment) && dataset.is_soql())
        {
            note(format!("datasets.{at}.source"), connector.check(&dataset.source).await.map(drop));
        }
        problems
    }

    /// For a builder who has no agent yet.
    pub(crate) fn under_ceiling(&self, caller: &Caller, account: Arc<Account>) -> Result<Connector> {
        let (environment, person) = (&caller.environment, caller.person().map(AsRef::as_ref));
        let occasion = Occasion { environment, person, is_visitor: false, bindings: Default::default() };
        let connector = self.connect(&[Integration { environment: environment.clone(), account }], &[], occasion)?;
        Ok(Connector { policy: connector.policy.ceiling_only(), ..connector })
    }

    pub(crate) async fn editor_connector(
        &self,
        permit: &Permit<Edit>,
        document: &Document,
        host_context: Option<Value>,
    ) -> Result<Connector> {
        let caller = permit.caller();
        let bindings = crate::runs::bindings(
            caller,
            &permit.agent().organization_id,
            &crate::runs::host_context(host_context, "hostContext")?,
        );
        let occasion = Occasion {
            environment: &caller.environment,
            person: caller.person().map(AsRef::as_ref),
            is_visitor: false,
            bindings,
        };
        self.connect(&self.integrations_of(&permit.agent().id).await?, &[document], occasion)
    }
}

async fn check_names(connector: &Connector, rule: &Rule, object: &str) -> std::result::Result<(), OrgError> {
    let ceiling = connector.policy.ceiling_only();
    let visible = connector.org.decide(|schema| ceiling.visible(schema, object)).await?;
    if let Some(name) = rule.fields.iter().flatten().chain(rule.fixed.keys()).find(|name| visible.field(name).is_none())
    {
        let message = format!("The org has no field {object}.{name} that the ceiling allows.");
        return Err(OrgError::Refused(ambit_salesforce::gate::Refusal { reason: Reason::UnknownName, message }));
    }
    if rule.filter.is_some() && ceiling.allows(object, Verb::Read) {
        let policy = Policy { grants: vec![Rule { verbs: vec![Verb::Read], ..rule.clone() }], ..ceiling };
        connector.org.check(&policy, &format!("SELECT Id FROM {object}")).await?;
    }
    Ok(())
}
