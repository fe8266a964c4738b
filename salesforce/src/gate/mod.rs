//! The gate: what a query or a change may touch, by object, field and row.
//!
//! A policy has two layers, the version's grants and the connection's ceiling. A query passes the grants
//! first. The result, with the grants' row filters in it, then passes the ceiling, so that an editor's row
//! filter cannot test a field that the ceiling hides.

mod bind;
mod layer;
mod level;
mod paths;
mod reply;
mod rule;

use std::collections::BTreeMap;

pub(crate) use bind::typed;
pub(crate) use layer::{Layer, formula_paths, mirrored};
pub use reply::Reach;
pub use rule::{Duplicates, Rule, Verb};
use serde_json::Value;

use crate::describe::{Child, Field, Object, Schema};
use crate::soql::{self, Query};

/// Values that `:name` stands for.
pub type Bindings = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub grants: Vec<Rule>,
    pub ceiling: Vec<Rule>,
    pub bindings: Bindings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Syntax,
    Unsupported,
    UnknownName,
    NotGranted,
    Unbound,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
}

impl From<soql::SyntaxError> for Refusal {
    fn from(error: soql::SyntaxError) -> Self {
        Self { reason: Reason::Syntax, message: format!("This is not valid SOQL: {error}.") }
    }
}

/// Why the gate has no answer. It does no I/O, so it asks for each describe that it lacks.
#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    Refused(Refusal),
    Describe(String),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub(crate) fn refuse<T>(reason: Reason, message: impl Into<String>) -> Result<T, Stop> {
    Err(Stop::Refused(Refusal { reason, message: message.into() }))
}

/// A query that has passed the gate. Only the gate can make one, and only one can be sent.
#[derive(Clone, Debug)]
pub struct Checked {
    query: Query,
    reach: Reach,
}

impl Checked {
    pub fn query(&self) -> &Query {
        &self.query
    }

    pub fn reach(&self) -> &Reach {
        &self.reach
    }
}

impl Policy {
    pub fn check(&self, schema: &Schema, mut query: Query) -> Result<Checked, Stop> {
        let [grants, ceiling] = self.layers(schema);
        // Nothing is described that either layer forbids.
        for layer in [&grants, &ceiling] {
            layer.require(&query.from.path, Verb::Read)?;
        }
        let mut reach = Reach::default();
        level::check(&grants, &ceiling, &mut query, &mut reach)?;
        level::check(&ceiling, &ceiling, &mut query, &mut Reach::default())?;
        Ok(Checked { query, reach })
    }

    /// Whether both layers have a rule for the verb on the object.
    pub fn allows(&self, object: &str, verb: Verb) -> bool {
        [&self.grants, &self.ceiling].iter().all(|rules| rules.iter().any(|rule| rule.applies(object, verb)))
    }

    /// `allows` for any of the verbs, made quick for asking of many objects.
    pub fn allowing(&self, verbs: &[Verb]) -> impl Fn(&str) -> bool + use<> {
        let named = |rules: &[Rule], verb| -> std::collections::HashSet<String> {
            rules
                .iter()
                .filter(|rule| rule.verbs.contains(verb))
                .flat_map(|rule| &rule.objects)
                .map(|name| name.to_ascii_lowercase())
                .collect()
        };
        let layers = Vec::from_iter(verbs.iter().map(|verb| [named(&self.grants, verb), named(&self.ceiling, verb)]));
        move |object| {
            let object = object.to_ascii_lowercase();
            layers.iter().any(|both| both.iter().all(|names| names.contains("*") || names.contains(&object)))
        }
    }

    /// The object as the agent may know it: its usable fields, and its readable children.
    pub fn visible(&self, schema: &Schema, name: &str) -> Result<Object, Stop> {
        let layers = self.layers(schema);
        let verbs: Vec<Verb> = Verb::ALL.into_iter().filter(|verb| self.allows(name, *verb)).collect();
        if verbs.is_empty() {
            layers.iter().try_for_each(|layer| layer.require(name, Verb::Read))?;
        }
        let object = layers[0].describe(name)?;
        let mut fields = Vec::new();
        let [reads, creates, updates] = [Verb::Read, Verb::Create, Verb::Update].map(|verb| {
            let [granted, within_ceiling] = layers.each_ref().map(|layer| layer.opening(object, verb));
            move |field| Ok::<_, Stop>(granted(field)? && within_ceiling(field)?)
        });
        for field in &object.fields {
            let (createable, updateable) = (field.createable && creates(field)?, field.updateable && updates(field)?);
            if createable || updateable || reads(field)? {
                let reference_to = field.reference_to.iter().filter(|target| self.allows(target, Verb::Read));
                let reference_to = reference_to.cloned().collect();
                fields.push(Field { createable, updateable, reference_to, calculated_formula: None, ..field.clone() });
            }
        }
        let readable = |child: &&Child| child.relationship_name.is_some() && self.allows(&child.object, Verb::Read);
        Ok(Object {
            queryable: verbs.contains(&Verb::Read),
            createable: object.createable && verbs.contains(&Verb::Create),
            updateable: object.updateable && verbs.contains(&Verb::Update),
            deletable: object.deletable && verbs.contains(&Verb::Delete),
            fields,
            child_relationships: object.child_relationships.iter().filter(readable).cloned().collect(),
            positions: Default::default(),
            ..object.clone()
        })
    }

    /// The same ceiling, under grants that allow everything.
    pub fn ceiling_only(&self) -> Self {
        Self { grants: vec![Rule::everything()], ceiling: self.ceiling.clone(), bindings: self.bindings.clone() }
    }

    pub(crate) fn layers<'a>(&'a self, schema: &'a Schema) -> [Layer<'a>; 2] {
        [(&self.grants, "This agent's grants do"), (&self.ceiling, "The connection's ceiling does")]
            .map(|(rules, subject)| Layer { rules, schema, bindings: &self.bindings, subject })
    }
}
