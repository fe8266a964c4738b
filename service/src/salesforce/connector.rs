//! An agent's one way to an org: a client, with the policy that holds for this call.

use std::sync::Arc;

use ambit_entity::user;
use ambit_salesforce::describe::Object;
use ambit_salesforce::gate::{Bindings, Checked, Policy, Rule, Verb};
use ambit_salesforce::write::{Change, Outcome, Plan};
use ambit_salesforce::{Error as OrgError, Org, Rows, ValidationRule};
use serde_json::{Map, Value};

use super::{Account, Integration};
use crate::document::{Document, SalesforceAction, Tool, rules};
use crate::runs::Standing;
use crate::{FaultCode, Result, Service};

type OrgResult<T> = std::result::Result<T, OrgError>;

#[derive(Clone)]
pub struct Connector {
    pub(crate) org: Arc<Org>,
    pub(crate) policy: Policy,
    pub(crate) account: Arc<Account>,
    /// Empty where the connection acts as one user for everyone.
    pub(crate) user_id: String,
}

/// For whom, and where, a connector is made.
pub(super) struct Occasion<'a> {
    pub environment: &'a str,
    pub person: Option<&'a user::Model>,
    pub is_visitor: bool,
    pub bindings: Bindings,
}

impl Connector {
    pub async fn check(&self, soql: &str) -> OrgResult<Checked> {
        self.org.check(&self.policy, soql).await
    }

    pub async fn query(&self, checked: &Checked, most_rows: usize) -> OrgResult<Rows> {
        self.org.query(checked, most_rows).await
    }

    pub async fn search(&self, term: &str, object: &str, fields: &[String]) -> OrgResult<Rows> {
        self.org.search(&self.policy, term, object, fields).await
    }

    /// The object with only what the policy shows.
    pub async fn describe(&self, name: &str) -> OrgResult<Object> {
        self.org.decide(|schema| self.policy.visible(schema, name)).await
    }

    /// The objects that some verb is allowed on.
    pub async fn objects(&self) -> OrgResult<Vec<Object>> {
        let allows = self.policy.allowing(&Verb::ALL);
        let usable = |object: &&Object| object.queryable && allows(&object.name);
        Ok(self.org.objects().await?.iter().filter(usable).cloned().collect())
    }

    /// The granted objects that the rules name one by one, which takes no request.
    pub fn named_objects(&self) -> Vec<&str> {
        let named = self.policy.grants.iter().chain(&self.policy.ceiling).flat_map(|rule| &rule.objects);
        let allows = self.policy.allowing(&Verb::ALL);
        let mut names: Vec<&str> = named.map(String::as_str).filter(|name| *name != "*" && allows(name)).collect();
        names.sort_by_cached_key(|name| name.to_ascii_lowercase());
        names.dedup_by(|a, b| a.eq_ignore_ascii_case(b));
        names
    }

    pub fn allows_every_object(&self) -> bool {
        Verb::ALL.into_iter().any(|verb| self.policy.allows("*", verb))
    }

    /// Whether the verb is allowed on any object at all.
    pub fn has_verb(&self, verb: Verb) -> bool {
        let rules = self.policy.grants.iter().chain(&self.policy.ceiling).filter(|rule| rule.verbs.contains(&verb));
        let is_in_both = [&self.policy.grants, &self.policy.ceiling]
            .iter()
            .all(|rules| rules.iter().any(|rule| rule.verbs.contains(&verb)));
        is_in_both && rules.flat_map(|rule| &rule.objects).any(|object| self.policy.allows(object, verb))
    }

    /// Rules on fields that the agent cannot see are left out.
    pub async fn validation_rules(&self, object: &Object) -> OrgResult<Vec<ValidationRule>> {
        let is_visible =
            |label: &String| object.fields.iter().any(|field| field.label == *label || field.name == *label);
        let mut rules = self.org.validation_rules(&object.name).await?;
        rules.retain(|rule| rule.field.as_ref().is_none_or(is_visible));
        Ok(rules)
    }

    pub async fn plan(&self, object: &str, change: Change) -> OrgResult<Plan> {
        self.org.plan(&self.policy, object, change).await
    }

    pub async fn apply(&self, plan: &Plan) -> Vec<Outcome> {
        self.org.apply(plan).await
    }

    pub fn lists(&self, action: &SalesforceAction) -> bool {
        self.account.settings.lists(action)
    }

    pub async fn run_action(&self, action: &SalesforceAction, inputs: Map<String, Value>) -> OrgResult<Value> {
        if !self.lists(action) {
            return Err(OrgError::Withheld(format!("The connection does not list {}.", action.path())));
        }
        self.org.run_action(&action.path(), inputs).await
    }

    /// Where links to this org's records start.
    pub fn record_origins(&self) -> [String; 2] {
        let login = &self.account.row.login_url;
        [login.clone(), login.replace(".my.salesforce.com", ".lightning.force.com")]
    }
}

impl Service {
    /// The policy allows only what every one of the documents does.
    pub(super) fn connect(
        &self,
        integrations: &[Integration],
        documents: &[&Document],
        occasion: Occasion,
    ) -> Result<Connector> {
        let Occasion { environment, person, is_visitor, bindings } = occasion;
        let account =
            integrations.iter().find(|linked| linked.environment == environment).map(|linked| linked.account.clone());
        let account = account.ok_or_else(|| {
            FaultCode::Conflict.because(format!("The agent has no Salesforce connection for {environment}."))
        })?;
        let person =
            person.filter(|person| account.row.per_person && person.organization_id == account.row.organization_id);
        let message = "This agent acts with each person's own Salesforce rights, and the caller is not such a person.";
        FaultCode::Forbidden.unless(person.is_some() == account.row.per_person, "", message)?;
        let granted = documents.iter().map(|document| {
            match document.has(Tool::SalesforceSystem) && account.settings.allow_system && !is_visitor {
                true => vec![Rule::everything()],
                false => rules(&document.grants, environment, is_visitor),
            }
        });
        let policy = Policy {
            grants: granted.reduce(common).unwrap_or_default(),
            ceiling: rules(&account.settings.ceiling, environment, false),
            bindings,
        };
        Ok(Connector {
            org: self.org(&account.row, person),
            policy,
            user_id: person.map(|person| person.id.clone()).unwrap_or_default(),
            account,
        })
    }
}

/// The rules of each list that lie within a rule of the other.
fn common(first: Vec<Rule>, second: Vec<Rule>) -> Vec<Rule> {
    if first == second {
        return first;
    }
    let within = |rules: &[Rule], others: &[Rule]| {
        let split = |rule: &Rule| {
            let pairs = rule.objects.iter().flat_map(|object| rule.verbs.iter().map(move |verb| (object, verb)));
            pairs
                .map(|(object, verb)| Rule { objects: vec![object.clone()], verbs: vec![*verb], ..rule.clone() })
                .collect::<Vec<_>>()
        };
        rules.iter().flat_map(split).filter(|rule| others.iter().any(|other| rule.is_within(other))).collect::<Vec<_>>()
    };
    [within(&first, &second), within(&second, &first)].concat()
}

impl Standing {
    /// The run's revision, the revision that is deployed now, and the ceiling as it is now.
    pub async fn connector(&self) -> Result<Connector> {
        let (context, caller) = (&self.conversation.context, self.permit.caller());
        let integrations = self.service.integrations_of(&self.run.agent_id).await?;
        let occasion = Occasion {
            environment: &context.environment,
            person: caller.person().map(AsRef::as_ref),
            is_visitor: context.is_visitor,
            bindings: context.bindings.clone(),
        };
        let connector = self.service.connect(&integrations, &self.documents(), occasion)?;
        if let Some(vouching) = &context.salesforce_org_id {
            let own = match &connector.account.row.salesforce_org_id {
                Some(id) => Some(id.clone()),
                None => connector.org.id().await?,
            };
            FaultCode::Forbidden.unless(
                own.as_ref() == Some(vouching),
                "",
                "The call came from another Salesforce org than the agent's connection.",
            )?;
        }
        Ok(connector)
    }
}
