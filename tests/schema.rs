use std::collections::BTreeMap;

use async_graphql::parser::types::{InputValueDefinition, ServiceDocument, TypeKind, TypeSystemDefinition};

use crate::support::*;

/// Compares with a committed file, or with `AMBIT_TEST_BLESS` set writes it.
pub fn assert_committed(path: &str, actual: &str) {
    let path = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("AMBIT_TEST_BLESS").is_some() {
        std::fs::write(&path, actual).unwrap();
    }
    let committed = std::fs::read_to_string(&path).unwrap();
    let first_difference = committed.lines().zip(actual.lines()).find(|(a, b)| a != b);
    assert!(
        committed == actual,
        "{path} is out of date at {first_difference:?}. Review the change, and run with AMBIT_TEST_BLESS=1."
    );
}

/// Every type, field, argument and value, with its type and default, and whether it is described.
fn parts(schema: &ServiceDocument) -> BTreeMap<String, (String, bool)> {
    let mut parts = BTreeMap::new();
    let input = |value: &InputValueDefinition| {
        format!("in {}{}", value.ty, value.default_value.iter().map(|given| format!(" = {given}")).collect::<String>())
    };
    for definition in &schema.definitions {
        let TypeSystemDefinition::Type(definition) = definition else { continue };
        let name = &definition.node.name.node;
        parts.insert(name.to_string(), (String::new(), definition.node.description.is_some()));
        let fields = match &definition.node.kind {
            TypeKind::Object(object) => {
                parts.extend(
                    object
                        .implements
                        .iter()
                        .map(|interface| (format!("{name} implements {interface}"), (String::new(), true))),
                );
                &object.fields
            }
            TypeKind::Interface(interface) => &interface.fields,
            TypeKind::Enum(kind) => {
                parts.extend(kind.values.iter().map(|value| {
                    (format!("{name}.{}", value.node.value), (String::new(), value.node.description.is_some()))
                }));
                continue;
            }
            TypeKind::InputObject(kind) => {
                parts.extend(kind.fields.iter().map(|field| {
                    (format!("{name}.{}", field.node.name), (input(&field.node), field.node.description.is_some()))
                }));
                continue;
            }
            _ => continue,
        };
        for field in fields.iter().map(|field| &field.node) {
            parts.insert(format!("{name}.{}", field.name), (field.ty.to_string(), field.description.is_some()));
            parts.extend(field.arguments.iter().map(|argument| {
                (format!("{name}.{}.{}", field.name, argument.node.name), (input(&argument.node), true))
            }));
        }
    }
    parts
}

#[test]
fn the_committed_schema_is_current() {
    assert_committed("graphql/schema.graphql", &ambit_graphql::schema_text());
}

#[test]
fn every_type_field_and_value_is_described() {
    let bare: Vec<String> =
        parts(&SCHEMA).into_iter().filter(|(_, (_, is_described))| !is_described).map(|(name, _)| name).collect();
    assert_eq!(bare, [""; 0]);
}

#[test]
#[ignore = "reads ../shared/contract.graphql"]
fn an_operation_that_is_valid_under_the_contract_is_valid_here() {
    let contract = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/contract.graphql")).unwrap();
    let (contract, ours) = (parts(&async_graphql::parser::parse_schema(contract).unwrap()), parts(&SCHEMA));
    for (name, (kind, _)) in &contract {
        assert_eq!(ours.get(name).map(|(kind, _)| kind), Some(kind), "{name}");
    }
    for (name, (kind, _)) in ours.iter().filter(|(name, _)| !contract.contains_key(*name)) {
        let extends_contract = name.rsplit_once('.').is_some_and(|(parent, _)| contract.contains_key(parent));
        assert!(
            !(extends_contract && kind.starts_with("in ") && kind.ends_with('!')),
            "{name} is required, and the contract lacks it"
        );
    }
}
