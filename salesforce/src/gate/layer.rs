//! What one list of rules says about objects and fields.

use std::sync::LazyLock;

use regex::Regex;

use super::{Bindings, Reason, Rule, Stop, Verb, level, refuse};
use crate::describe::{Field, Object, Schema};
use crate::soql::Condition;

/// Formulas may read formulas. Past this depth, one counts as closed.
const DEEPEST_FORMULA: usize = 6;

/// Views whose rows are other objects' records. Their fields open only by name.
const MIRROR_OBJECTS: [&str; 5] =
    ["RecentlyViewed", "ActivityHistory", "OpenActivity", "NoteAndAttachment", "CombinedAttachment"];

static EVERYTHING: LazyLock<[Rule; 1]> = LazyLock::new(|| [Rule::everything()]);

#[derive(Clone, Copy)]
pub(crate) struct Layer<'a> {
    pub rules: &'a [Rule],
    pub schema: &'a Schema,
    pub bindings: &'a Bindings,
    /// Starts a refusal: "… not allow".
    pub subject: &'static str,
}

impl<'a> Layer<'a> {
    pub fn rules_for(&self, object: &str, verb: Verb) -> impl Iterator<Item = &'a Rule> {
        self.rules.iter().filter(move |rule| rule.applies(object, verb))
    }

    pub fn reads(&self, object: &str) -> bool {
        self.rules_for(object, Verb::Read).next().is_some()
    }

    pub fn forbids<T>(&self, what: impl std::fmt::Display) -> Result<T, Stop> {
        refuse(Reason::NotGranted, format!("{} not allow {what}", self.subject))
    }

    /// The answer is the same whether or not the object exists.
    pub fn require(&self, object: &str, verb: Verb) -> Result<(), Stop> {
        match self.rules_for(object, verb).next() {
            Some(_) => Ok(()),
            None => self.forbids(format_args!("{verb} on {object}.")),
        }
    }

    pub fn describe(&self, name: &str) -> Result<&'a Object, Stop> {
        let is_name = name.len() <= 120 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match self.schema.get(name) {
            Some(Some(object)) => Ok(object),
            None if is_name && !name.is_empty() => Err(Stop::Describe(name.to_owned())),
            _ => refuse(Reason::UnknownName, format!("There is no object named {name}.")),
        }
    }

    /// Whether some rule lets the verb use the field, on some rows.
    pub fn opens(&self, object: &Object, field: &Field, verb: Verb) -> Result<bool, Stop> {
        Ok(!self.covering(object, &[field], verb)?.is_empty())
    }

    /// `opens`, made quick for asking of each of an object's fields.
    pub fn opening(&self, object: &'a Object, verb: Verb) -> impl Fn(&Field) -> Result<bool, Stop> {
        let rules: Vec<&Rule> = self.rules_for(&object.name, verb).collect();
        move |field| Ok(!self.covering_among(rules.iter().copied(), object, &[field], verb)?.is_empty())
    }

    /// The rules that each cover all of the fields. Rules never lend fields to each other.
    pub fn covering(&self, object: &Object, fields: &[&Field], verb: Verb) -> Result<Vec<&'a Rule>, Stop> {
        self.covering_among(self.rules_for(&object.name, verb), object, fields, verb)
    }

    fn covering_among(
        &self,
        candidates: impl Iterator<Item = &'a Rule>,
        object: &Object,
        fields: &[&Field],
        verb: Verb,
    ) -> Result<Vec<&'a Rule>, Stop> {
        let mut rules = Vec::new();
        for rule in candidates {
            if all(fields, |field| self.covers(rule, object, field, verb, 0))? {
                rules.push(rule);
            }
        }
        Ok(rules)
    }

    /// The rules' row filters with names resolved and values bound, or `None` if any rule has none.
    pub fn row_filters(&self, object: &'a Object, rules: &[&Rule]) -> Result<Option<Vec<Condition>>, Stop> {
        let Some(mut filters) = rules.iter().map(|rule| rule.filter.clone()).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        // Whoever wrote a rule may filter by what the rule itself does not show.
        let author = Layer { rules: &*EVERYTHING, ..*self };
        for filter in &mut filters {
            level::resolve_filter(&author, object, filter).or_else(|stop| match stop {
                Stop::Refused(refusal) if refusal.reason != Reason::Unbound => refuse(
                    refusal.reason,
                    format!("A row filter on {} does not fit the org's schema. An admin must mend it.", object.name),
                ),
                other => Err(other),
            })?;
        }
        filters.sort_by_cached_key(ToString::to_string);
        filters.dedup();
        Ok(Some(filters))
    }

    fn covers(&self, rule: &Rule, object: &Object, field: &Field, verb: Verb, depth: usize) -> Result<bool, Stop> {
        if field.name == "Id" || rule.names(&field.name) {
            return Ok(true);
        }
        if rule.fields.is_some() {
            let mut parts = object.components(field).peekable();
            let by_parts = parts.peek().is_some() && parts.all(|part| rule.names(&part.name));
            return Ok(by_parts || field.compound_field_name.as_ref().is_some_and(|compound| rule.names(compound)));
        }
        if verb != Verb::Read && !is_person_field(object, field) {
            return Ok(true);
        }
        let mirrored = mirrored(object, field);
        if (mirrored.is_empty() && !field.calculated && !MIRROR_OBJECTS.contains(&object.name.as_str()))
            || self.rules_for("*", verb).any(Rule::is_whole)
        {
            return Ok(true);
        }
        if depth == DEEPEST_FORMULA {
            return Ok(false);
        }
        if !mirrored.is_empty() && !field.calculated {
            let names =
                |rule: &Rule, field: &str| rule.filter.is_none() && (rule.fields.is_none() || rule.names(field));
            return Ok(mirrored
                .iter()
                .all(|(source, field)| self.rules_for(source, verb).any(|rule| names(rule, field))));
        }
        // A roll-up has no formula, so describe does not say what it reads.
        let Some(formula) = field.calculated_formula.as_ref().filter(|_| mirrored.is_empty()) else { return Ok(false) };
        all(&formula_paths(formula), |path| self.covers_source(rule, object, path, depth + 1))
    }

    /// A formula's source on the same row is judged by the same rule. On another row, every row must be readable.
    fn covers_source(&self, rule: &Rule, object: &Object, path: &str, depth: usize) -> Result<bool, Stop> {
        let Some((relationship, rest)) = path.split_once('.') else {
            return object.field(path).map_or(Ok(false), |field| self.covers(rule, object, field, Verb::Read, depth));
        };
        let Some(lookup) = object.lookup(relationship) else { return Ok(false) };
        let [target] = lookup.reference_to.as_slice() else { return Ok(false) };
        if self.covers(rule, object, lookup, Verb::Read, depth)? {
            for rule in self.rules_for(target, Verb::Read).filter(|rule| rule.filter.is_none()) {
                if self.covers_source(rule, self.describe(target)?, rest, depth)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

fn all<T>(items: &[T], mut test: impl FnMut(&T) -> Result<bool, Stop>) -> Result<bool, Stop> {
    items.iter().try_fold(true, |all, item| Ok(all && test(item)?))
}

/// The names in a formula that are not functions, constants, text or comments.
pub(crate) fn formula_paths(formula: &str) -> Vec<&str> {
    static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(
            r#"(?s)"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|/\*.*?\*/|[0-9][0-9.]*|([$A-Za-z][A-Za-z0-9_.:]*)(\s*\()?"#,
        )
        .ok()
    });
    let Some(token) = &*TOKEN else { return vec![formula] };
    let names = token.captures_iter(formula).filter_map(|found| match (found.get(1)?.as_str(), found.get(2)) {
        // These two read records that their arguments do not name.
        (function, Some(_)) => {
            ["VLOOKUP", "PREDICT"].iter().any(|f| f.eq_ignore_ascii_case(function)).then_some(function)
        }
        (name, None) => {
            (!["true", "false", "null"].iter().any(|constant| constant.eq_ignore_ascii_case(name))).then_some(name)
        }
    });
    names.collect()
}

fn is_person_field(object: &Object, field: &Field) -> bool {
    object.name == "Account" && (field.name.ends_with("__pc") || (field.name.starts_with("Person") && !field.custom))
}

/// Standard fields that show another object's field, though describe does not flag them.
pub(crate) fn mirrored(object: &Object, field: &Field) -> Vec<(&'static str, String)> {
    const MEMBER_FIELDS: [&str; 21] = [
        "Name",
        "Salutation",
        "FirstName",
        "LastName",
        "Title",
        "Street",
        "City",
        "State",
        "PostalCode",
        "Country",
        "Email",
        "Phone",
        "Fax",
        "MobilePhone",
        "Description",
        "DoNotCall",
        "HasOptedOutOfEmail",
        "HasOptedOutOfFax",
        "LeadSource",
        "CompanyOrAccount",
        "LeadOrContactOwnerId",
    ];
    match (object.name.as_str(), field.name.as_str()) {
        ("Case", "ContactMobile") => vec![("Contact", "MobilePhone".into())],
        ("Case", name @ ("ContactEmail" | "ContactPhone" | "ContactFax")) => {
            vec![("Contact", name.replace("Contact", ""))]
        }
        ("CampaignMember", "CompanyOrAccount") => vec![("Lead", "Company".into()), ("Account", "Name".into())],
        ("CampaignMember", name) if MEMBER_FIELDS.contains(&name) => {
            vec![("Contact", name.into()), ("Lead", name.into())]
        }
        (_, name) if is_person_field(object, field) => {
            vec![(
                "Contact",
                name.strip_prefix("Person").filter(|_| !name.ends_with("__pc")).unwrap_or(name).replace("__pc", "__c"),
            )]
        }
        _ => Vec::new(),
    }
}
