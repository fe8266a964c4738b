//! An argument whose variable is left out takes its default, as the specification says. async-graphql gives it null.

use std::collections::HashSet;

use async_graphql::parser::types::{DocumentOperations, Selection, SelectionSet};
use async_graphql::{Name, Request, ServerError};
use async_graphql_value::Value;

/// Takes each such variable out of the operation.
pub(crate) fn drop_variables(request: &mut Request) -> Result<(), ServerError> {
    let given: HashSet<Name> = request.variables.keys().cloned().collect();
    let document = request.parsed_query()?;
    let declared = document
        .operations
        .iter()
        .flat_map(|(_, operation)| &operation.node.variable_definitions)
        .map(|declared| &declared.node);
    let (omitted, others): (Vec<_>, Vec<_>) = declared
        .partition(|it| it.var_type.node.nullable && it.default_value.is_none() && !given.contains(&it.name.node));
    let mut omitted: HashSet<Name> = omitted.into_iter().map(|it| it.name.node.clone()).collect();
    // Two operations that share a fragment may declare one name in two ways.
    for declared in others {
        omitted.remove(&declared.name.node);
    }
    if omitted.is_empty() {
        return Ok(());
    }
    let mut document = document.clone();
    let operations = match &mut document.operations {
        DocumentOperations::Single(only) => vec![only],
        DocumentOperations::Multiple(named) => named.values_mut().collect(),
    };
    for operation in operations {
        operation.node.variable_definitions.retain(|declared| !omitted.contains(&declared.node.name.node));
        drop_from(&mut operation.node.selection_set.node, &omitted);
    }
    document.fragments.values_mut().for_each(|fragment| drop_from(&mut fragment.node.selection_set.node, &omitted));
    request.set_parsed_query(document);
    Ok(())
}

fn drop_from(set: &mut SelectionSet, omitted: &HashSet<Name>) {
    for selection in &mut set.items {
        match &mut selection.node {
            Selection::Field(field) => {
                field.node.arguments.retain_mut(|(_, value)| stays(&mut value.node, omitted));
                drop_from(&mut field.node.selection_set.node, omitted);
            }
            Selection::InlineFragment(fragment) => drop_from(&mut fragment.node.selection_set.node, omitted),
            Selection::FragmentSpread(_) => {}
        }
    }
}

fn stays(value: &mut Value, omitted: &HashSet<Name>) -> bool {
    match value {
        Value::Variable(name) => return !omitted.contains(name),
        Value::Object(fields) => fields.retain(|_, value| stays(value, omitted)),
        Value::List(items) => {
            for item in items {
                if !stays(item, omitted) {
                    *item = Value::Null;
                }
            }
        }
        _ => {}
    }
    true
}
