//! Bounds on one operation, checked before anything whose cost could grow faster than its text.

use std::collections::HashMap;

use async_graphql::parser::types::{ExecutableDocument, Selection, SelectionSet};
use async_graphql::{Name, Request, SchemaBuilder, ServerError, Value};

const DEEPEST_SELECTION: usize = 20;
/// Braces, brackets and parentheses together. The parser recurses on each.
const DEEPEST_TEXT: usize = 64;
/// With every fragment written out.
const MOST_FIELDS: usize = 2000;
/// Fields, each multiplied by the sizes of the lists above it.
const MOST_COMPLEX: usize = 200_000;
const MOST_ALIASES: usize = 200;
const MOST_DIRECTIVES: usize = 8;
const UPLOAD_MARK: &str = "#__graphql_file__:";

pub(crate) fn apply<Q, M, S>(builder: SchemaBuilder<Q, M, S>) -> SchemaBuilder<Q, M, S> {
    builder
        .limit_depth(DEEPEST_SELECTION)
        .limit_complexity(MOST_COMPLEX)
        .limit_aliases(MOST_ALIASES)
        .limit_directives(MOST_DIRECTIVES)
}

/// The complexity of a page. It is capped, so that pages within pages cannot overflow.
pub(crate) fn paged(first: Option<i32>, child_complexity: usize) -> usize {
    (first.unwrap_or(50).clamp(1, 100) as usize).saturating_mul(child_complexity.max(1)).min(MOST_COMPLEX + 1)
}

pub(crate) fn check(request: &mut Request) -> Result<(), ServerError> {
    if nesting(&request.query) > DEEPEST_TEXT {
        return Err(ServerError::new("Query is nested too deep.", None));
    }
    // async-graphql panics on a string that has this mark and no number after it. `plumbing::uploaded` checks the number.
    if unescaped(&request.query).contains(UPLOAD_MARK) || request.variables.values().any(forges_upload) {
        return Err(ServerError::new("A file is sent as a part of a multipart request.", None));
    }
    let document = request.parsed_query()?;
    let mut counter = Counter { document, sizes: HashMap::new() };
    let sets = document.operations.iter().map(|(_, operation)| &operation.node.selection_set.node);
    let sets = sets.chain(document.fragments.values().map(|fragment| &fragment.node.selection_set.node));
    let sizes: Vec<usize> = sets.take(MOST_FIELDS + 1).map(|set| counter.size(set, 0)).collect();
    match sizes.iter().any(|size| *size > MOST_FIELDS)
        || sizes.iter().sum::<usize>() > 4 * MOST_FIELDS
        || sizes.len() > MOST_FIELDS
    {
        true => Err(ServerError::new(
            format!("Query has more than {MOST_FIELDS} fields, or fragments that include each other."),
            None,
        )),
        false => Ok(()),
    }
}

/// The query with each `\u` escape of an ASCII character spelled out.
fn unescaped(query: &str) -> std::borrow::Cow<'_, str> {
    if !query.contains("\\u") {
        return query.into();
    }
    let mut pieces = query.split("\\u");
    let first = pieces.next().unwrap_or_default().to_owned();
    let spell =
        |piece: &str| Some(format!("{}{}", char::from(u8::from_str_radix(piece.get(..4)?, 16).ok()?), piece.get(4..)?));
    pieces.fold(first, |all, piece| all + &spell(piece).unwrap_or_else(|| piece.to_owned())).into()
}

fn forges_upload(value: &Value) -> bool {
    match value {
        Value::String(text) => text.strip_prefix(UPLOAD_MARK).is_some_and(|at| at.parse::<usize>().is_err()),
        Value::List(items) => items.iter().any(forges_upload),
        Value::Object(members) => members.values().any(forges_upload),
        _ => false,
    }
}

fn nesting(text: &str) -> usize {
    let (mut rest, mut depth, mut deepest) = (text.as_bytes(), 0_usize, 0);
    let past = |mut rest: &'_ [u8], ends: &[&[u8]], escape: &[u8]| {
        let length = rest.len();
        while !rest.is_empty() {
            if let Some(end) = ends.iter().find(|end| rest.starts_with(end)) {
                return length - rest.len() + end.len();
            }
            let step = if !escape.is_empty() && rest.starts_with(escape) { escape.len().max(2) } else { 1 };
            rest = rest.get(step..).unwrap_or_default();
        }
        length
    };
    while let [first, after @ ..] = rest {
        rest = match (first, after) {
            (b'"', [b'"', b'"', inside @ ..]) => &inside[past(inside, &[b"\"\"\""], b"\\\"\"\"")..],
            (b'"', inside) => &inside[past(inside, &[b"\""], b"\\")..],
            (b'#', inside) => &inside[past(inside, &[b"\n", b"\r"], b"")..],
            _ => after,
        };
        match first {
            b'{' | b'[' | b'(' => depth += 1,
            b'}' | b']' | b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Counts each fragment once, where writing them out could take for ever.
struct Counter<'a> {
    document: &'a ExecutableDocument,
    sizes: HashMap<&'a Name, usize>,
}

impl<'a> Counter<'a> {
    fn size(&mut self, set: &'a SelectionSet, depth: usize) -> usize {
        if depth > DEEPEST_TEXT {
            return MOST_FIELDS + 1;
        }
        let sizes = set.items.iter().map(|item| match &item.node {
            Selection::Field(field) => 1 + self.size(&field.node.selection_set.node, depth + 1),
            Selection::InlineFragment(fragment) => self.size(&fragment.node.selection_set.node, depth + 1),
            Selection::FragmentSpread(spread) => self.fragment(&spread.node.fragment_name.node, depth + 1),
        });
        sizes.sum::<usize>().min(MOST_FIELDS + 1)
    }

    fn fragment(&mut self, name: &'a Name, depth: usize) -> usize {
        if let Some(size) = self.sizes.get(name) {
            return *size;
        }
        // A fragment that is met again while it is being counted includes itself.
        self.sizes.insert(name, MOST_FIELDS + 1);
        let size =
            self.document.fragments.get(name).map_or(1, |fragment| self.size(&fragment.node.selection_set.node, depth));
        self.sizes.insert(name, size);
        size
    }
}
