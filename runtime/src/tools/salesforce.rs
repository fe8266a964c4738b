//! The Salesforce tools, and how their results are put to the model.

use std::fmt::Write;

use ambit_salesforce::describe::{Field, Object};
use ambit_salesforce::write::{Change, Edit, Outcome, Plan};
use ambit_salesforce::{Error, Rows};
use ambit_service::Result;
use ambit_service::document::{Permission, SalesforceAction};
use ambit_service::evidence::{Evidence, Use};
use ambit_service::runs::{Lease, Standing, ToolCall, ToolOutcome};
use ambit_service::salesforce::Connector;
use serde_json::{Map, Value};

use super::offers::Kind;
use super::work::{Arguments, Done, Mendable};
use super::{LONGEST_RESULT, UNKNOWN_RESULT};

/// One page of Salesforce's. More would not fit a result.
const MOST_ROWS: usize = 2000;
const MOST_SCRIPT_ROWS: usize = 50_000;
/// The brief is in every request. Objects past it are only named.
const BRIEF_BYTES: usize = 8000;
const MOST_CHOICES: usize = 30;

pub(super) struct OrgTask {
    connector: Connector,
    job: Job,
    is_for_script: bool,
    pub evidence: Evidence,
}

enum Job {
    Query(String),
    Search { text: String, object: String, fields: Vec<String> },
    Describe(Option<String>),
    Write(Plan),
    Automation(SalesforceAction, Map<String, Value>),
}

impl From<Error> for Done {
    fn from(error: Error) -> Self {
        Self::new(
            if matches!(error, Error::Refused(_) | Error::Withheld(_)) {
                ToolOutcome::Refused
            } else {
                ToolOutcome::Failed
            },
            error.to_string(),
        )
    }
}

impl OrgTask {
    /// Also gives whether its grant lets it go ahead unattended.
    pub async fn prepare(
        standing: &Standing,
        connector: Connector,
        kind: &Kind,
        arguments: Arguments<'_>,
        is_for_script: bool,
    ) -> Result<Mendable<(Self, bool)>> {
        let mut evidence = connector.evidence();
        evidence.uses = asked_for(kind, &arguments);
        let job = match job(&connector, kind, &arguments).await {
            Ok(job) => job,
            Err(done) => {
                return Ok(Err(Done {
                    evidence: (done.outcome == ToolOutcome::Refused).then(|| Box::new(evidence)),
                    ..done
                }));
            }
        };
        let mut is_unattended = false;
        if let Job::Write(plan) = &job {
            let ((by_run, created), edits) = (standing.written().await?, plan.edits());
            let most =
                standing.documents().iter().map(|document| document.max_records_per_run as usize).min().unwrap_or(0);
            if by_run + edits.len() > most {
                return Ok(Err(Done::new(
                    ToolOutcome::Refused,
                    format!("One run may change at most {most} records, and this one has changed {by_run}."),
                )));
            }
            evidence.uses.extend(edits.iter().filter(|edit| edit.cascaded).map(|edit| Use {
                object: edit.object.clone(),
                verb: edit.verb.into(),
                fields: Some(Default::default()),
            }));
            is_unattended = edits.iter().all(|edit| created + edits.len() <= edit.unattended_creates as usize);
        }
        Ok(Ok((Self { connector, job, is_for_script, evidence }, is_unattended)))
    }

    pub fn edits(&self) -> &[Edit] {
        if let Job::Write(plan) = &self.job { plan.edits() } else { &[] }
    }

    pub async fn read(&self) -> Done {
        let mut evidence = self.evidence.clone();
        let result = match &self.job {
            Job::Query(soql) => {
                evidence.soql = Some(soql.clone());
                let query = async {
                    let checked = self.connector.check(soql).await?;
                    evidence.uses = Use::reading(checked.reach());
                    self.connector.query(&checked, if self.is_for_script { MOST_SCRIPT_ROWS } else { MOST_ROWS }).await
                };
                query.await.map(|rows| self.shown(rows, &mut evidence))
            }
            Job::Search { text, object, fields } => {
                self.connector.search(text, object, fields).await.map(|rows| self.shown(rows, &mut evidence))
            }
            Job::Describe(Some(name)) => self.describe(name).await.map(|text| Done::new(ToolOutcome::Ok, text)),
            _ => self.connector.objects().await.map(|objects| {
                let usual = objects.iter().filter(|object| object.associate_entity_type.is_none());
                Done::new(ToolOutcome::Ok, usual.map(|object| object.name.as_str()).collect::<Vec<_>>().join(", "))
            }),
        };
        Done {
            evidence: (!matches!(self.job, Job::Describe(_))).then(|| Box::new(evidence)),
            ..result.unwrap_or_else(Done::from)
        }
    }

    /// A script gets all of the rows or none, since it cannot read a note that some are missing.
    fn shown(&self, mut rows: Rows, evidence: &mut Evidence) -> Done {
        let table = (!self.is_for_script).then(|| rows.table(LONGEST_RESULT - 1000));
        let mut is_whole = rows.only_count || rows.records.len() as u64 == rows.total;
        rows.records.iter_mut().for_each(|record| unwrap(record, &mut evidence.record_ids, &mut is_whole));
        match table {
            Some(table) => Done { is_input: true, ..Done::new(ToolOutcome::Ok, table) },
            None if !is_whole => Done::new(
                ToolOutcome::Failed,
                format!(
                    "A script's query gives at most {MOST_SCRIPT_ROWS} rows, and as many of children. Filter or aggregate."
                ),
            ),
            None => {
                let data =
                    if rows.only_count { serde_json::json!([{ "count": rows.total }]) } else { rows.records.into() };
                Done {
                    data: Some(Box::new(data)),
                    ..Done::new(ToolOutcome::Ok, format!("{} rows went to the script.", rows.total))
                }
            }
        }
    }

    /// Commits the intent, acts, and leaves the outcome for the next commit. A cancel does not interrupt it.
    pub async fn change(mut self, lease: &mut Lease, standing: &Standing, call: &ToolCall) -> Result<Done> {
        let edits = self.edits().to_vec();
        self.evidence.record_ids = edits.iter().filter_map(|edit| edit.id.clone()).collect();
        self.evidence.changed =
            edits.iter().flat_map(|edit| edit.after.keys().map(|field| format!("{}.{field}", edit.object))).collect();
        lease.note_access(standing, call, ToolOutcome::Unknown, self.evidence.clone())?;
        let done = self.send(lease).await?;
        Ok(Done { evidence: Some(Box::new(self.evidence)), ..done })
    }

    async fn send(&mut self, lease: &mut Lease) -> Result<Done> {
        if let Job::Automation(action, inputs) = &self.job {
            lease.flush().await?;
            return Ok(match self.connector.run_action(action, inputs.clone()).await {
                Ok(outputs) => Done::new(ToolOutcome::Ok, format!("It ran. Its outputs: {outputs}")),
                Err(Error::Interrupted(_) | Error::Unexpected(_) | Error::Api { status: 500.., .. }) => {
                    Done::new(ToolOutcome::Unknown, UNKNOWN_RESULT)
                }
                Err(error) => error.into(),
            });
        }
        let Job::Write(plan) = &self.job else { return Ok(self.read().await) };
        let journal_id = lease.intend(&self.connector, plan.edits())?;
        lease.flush().await?;
        let outcomes = self.connector.apply(plan).await;
        lease.record_outcomes(journal_id, &outcomes)?;
        self.evidence.record_ids.extend(
            outcomes
                .iter()
                .filter_map(|outcome| if let Outcome::Saved { id } = outcome { Some(id.clone()) } else { None }),
        );
        let (mut text, mut outcome) = (String::new(), ToolOutcome::Failed);
        for (number, (edit, result)) in (1..).zip(plan.edits().iter().zip(&outcomes).filter(|(edit, _)| !edit.cascaded))
        {
            let (line, is_saved) = match result {
                _ if edit.hides(result) => ("received".to_owned(), true),
                Outcome::Saved { id } => (format!("{}d {} {id}", edit.verb, edit.object), true),
                Outcome::Failed { code, message } => (format!("failed, {code}: {message}"), false),
                Outcome::Unknown => (UNKNOWN_RESULT.to_owned(), false),
            };
            outcome = if is_saved { ToolOutcome::Ok } else { outcome };
            let _ = writeln!(text, "Record {number}: {line}");
        }
        Ok(Done::new(
            if outcomes.contains(&Outcome::Unknown) { ToolOutcome::Unknown } else { outcome },
            text.trim_end(),
        ))
    }

    async fn describe(&self, name: &str) -> std::result::Result<String, Error> {
        let object = self.connector.describe(name).await?;
        let rules = match object.createable || object.updateable {
            true => self.connector.validation_rules(&object).await.map_or_else(
                |_| vec!["they cannot be read".into()],
                |rules| rules.into_iter().map(|rule| rule.message).collect(),
            ),
            false => Vec::new(),
        };
        let mut text = outline(&object);
        let children = object
            .child_relationships
            .iter()
            .filter_map(|child| Some(format!("{} ({})", child.relationship_name.as_ref()?, child.object)));
        let types = object
            .record_type_infos
            .iter()
            .filter(|kind| kind.available && !kind.master && object.field("RecordTypeId").is_some());
        let types = types.map(|kind| format!("{} ({})", kind.name, kind.record_type_id.as_deref().unwrap_or_default()));
        for (title, items) in [
            ("Child relationships", children.collect()),
            ("Record types", types.collect()),
            ("Validation rules", rules),
        ] {
            if !Vec::is_empty(&items) {
                let _ = write!(text, "\n{title}: {}", items.join("; "));
            }
        }
        Ok(text)
    }
}

/// Notes each record's Id, and leaves plain data: no attributes, and children as a list.
fn unwrap(value: &mut Value, ids: &mut std::collections::BTreeSet<String>, is_whole: &mut bool) {
    let Some(members) = value.as_object_mut() else { return };
    if let Some(attributes) = members.shift_remove("attributes") {
        ids.extend(
            attributes["url"]
                .as_str()
                .and_then(|url| url.rsplit('/').next())
                .or(members.get("Id").and_then(Value::as_str))
                .map(str::to_owned),
        );
        members.values_mut().for_each(|member| unwrap(member, ids, is_whole));
    } else if let Some(Value::Array(mut children)) = members.shift_remove("records") {
        *is_whole &=
            members.get("totalSize").and_then(Value::as_u64).is_none_or(|total| total == children.len() as u64);
        children.iter_mut().for_each(|child| unwrap(child, ids, is_whole));
        *value = children.into();
    }
}

/// What a change or a search needs of the grants, by its arguments. Only what has the shape of a name is kept.
fn asked_for(kind: &Kind, arguments: &Arguments<'_>) -> Vec<Use> {
    let is_name = |name: &&str| ambit_service::document::is_api_name(name);
    let verbs: &[Permission] = match kind {
        Kind::Create => &[Permission::Create],
        Kind::Update => &[Permission::Update],
        Kind::Upsert => &[Permission::Read, Permission::Create, Permission::Update],
        Kind::Delete => &[Permission::Delete],
        Kind::Search => &[Permission::Read],
        _ => &[],
    };
    let Some(object) = arguments.0.get("object").and_then(Value::as_str).filter(is_name) else { return Vec::new() };
    let records =
        || arguments.0.get("records").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_object);
    let fields = |verb| match (verb, kind) {
        (_, Kind::Search) => None,
        (Permission::Read, _) => Some(
            arguments
                .0
                .get("externalId")
                .and_then(Value::as_str)
                .filter(is_name)
                .map(str::to_owned)
                .into_iter()
                .collect(),
        ),
        _ => Some(records().flat_map(Map::keys).map(String::as_str).filter(is_name).map(str::to_owned).collect()),
    };
    verbs.iter().map(|verb| Use { object: object.to_owned(), verb: *verb, fields: fields(*verb) }).collect()
}

pub(super) fn outline(object: &Object) -> String {
    object.fields.iter().fold(heading(object), |text, field| format!("{text}\n{}", field_line(field, true)))
}

async fn job(connector: &Connector, kind: &Kind, arguments: &Arguments<'_>) -> Mendable<Job> {
    let change = match kind {
        Kind::Create => Change::Create(arguments.get("records")?),
        Kind::Update => Change::Update(arguments.get("records")?),
        Kind::Upsert => {
            Change::Upsert { external_id: arguments.get("externalId")?, records: arguments.get("records")? }
        }
        Kind::Delete => Change::Delete(arguments.get("ids")?),
        Kind::Dataset(soql) => return Ok(Job::Query(soql.clone())),
        Kind::Describe => {
            return Ok(Job::Describe(arguments.get::<Option<String>>("object")?.filter(|name| !name.is_empty())));
        }
        Kind::Search => {
            let fields = arguments.get::<Option<_>>("fields")?.unwrap_or_default();
            return Ok(Job::Search { text: arguments.get("text")?, object: arguments.get("object")?, fields });
        }
        Kind::Automation(action) if !connector.lists(action) => {
            return Err(Done::new(ToolOutcome::Refused, "The connection does not list this action."));
        }
        Kind::Automation(action) => {
            return arguments.check(&action.inputs).map(|()| Job::Automation(action.clone(), arguments.0.clone()));
        }
        _ => return Ok(Job::Query(arguments.get("soql")?)),
    };
    Ok(Job::Write(connector.plan(&arguments.get::<String>("object")?, change).await?))
}

/// The granted schema in brief, and the datasets that are written in words.
pub(crate) async fn brief(standing: &Standing, connector: &Connector) -> String {
    let mut text =
        String::from("\n\nIn Salesforce you may use only what follows. Some objects may be limited to certain rows.");
    let mut is_reachable = true;
    for name in connector.named_objects() {
        let described =
            if is_reachable && text.len() < BRIEF_BYTES { Some(connector.describe(name).await) } else { None };
        // An org that is down is not asked once for each object.
        is_reachable &= !matches!(&described, Some(Err(error)) if !matches!(error, Error::Refused(_)));
        let _ = match described {
            Some(Ok(object)) => {
                let fields: Vec<String> = object.fields.iter().map(|field| field_line(field, false)).collect();
                let children: Vec<&str> =
                    object.child_relationships.iter().filter_map(|child| child.relationship_name.as_deref()).collect();
                let children =
                    if children.is_empty() { String::new() } else { format!(". Children: {}", children.join(", ")) };
                write!(
                    text,
                    "\n- {}: {}{children}",
                    heading(&object),
                    crate::history::cut(&fields.join(", "), BRIEF_BYTES as u64 / 2)
                )
            }
            _ => write!(text, "\n- {name}"),
        };
    }
    if connector.allows_every_object() {
        text += "\n- Any other object of the org.";
    }
    let environment = &standing.conversation.context.environment;
    let mut guides: Vec<_> = standing
        .document
        .datasets
        .iter()
        .filter(|dataset| dataset.applies_in(environment) && !dataset.is_soql())
        .collect();
    guides.sort_by_key(|dataset| std::cmp::Reverse(dataset.priority));
    for dataset in guides {
        let _ = write!(
            text,
            "\n{}. Write your own query for it, along these lines: {}",
            dataset.description.trim_end_matches('.'),
            dataset.source
        );
    }
    text
}

fn heading(object: &Object) -> String {
    let verbs = [
        (object.queryable, "read"),
        (object.createable, "create"),
        (object.updateable, "update"),
        (object.deletable, "delete"),
    ];
    format!(
        "{} ({})",
        object.name,
        verbs.into_iter().filter_map(|(may, verb)| may.then_some(verb)).collect::<Vec<_>>().join(", ")
    )
}

fn field_line(field: &Field, in_full: bool) -> String {
    let mut notes = Vec::new();
    notes.extend(in_full.then(|| field.kind.clone()));
    if let (Some(relationship), false) = (&field.relationship_name, field.reference_to.is_empty()) {
        notes.push(format!(
            "{relationship} to {}",
            field.reference_to.iter().take(MOST_CHOICES).cloned().collect::<Vec<_>>().join("/")
        ));
    }
    notes.extend(field.is_required().then(|| "required".into()));
    notes.extend((in_full && (field.createable || field.updateable)).then(|| "writable".into()));
    let choices: Vec<&str> =
        field.picklist_values.iter().filter(|choice| choice.active).map(|choice| choice.value.as_str()).collect();
    if !choices.is_empty() && (in_full || choices.len() <= 8) {
        let more = if choices.len() > MOST_CHOICES { "|…" } else { "" };
        notes.push(format!("{}{more}", choices[..choices.len().min(MOST_CHOICES)].join("|")));
    }
    if notes.is_empty() { field.name.clone() } else { format!("{} [{}]", field.name, notes.join("; ")) }
}
