//! Least privilege: the narrowest grants that would have allowed an agent's work, and what a change would refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ambit_entity::{Time, access, gate_query, integration};
use ambit_salesforce::Error as OrgError;
use ambit_salesforce::gate::{Policy, Reach};
use async_graphql::SimpleObject;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::Use;
use super::accesses::Question;
use crate::access::{Action, Admin, Edit, Member, Permit};
use crate::document::{Document, Grant, Permission, Tool, check_grants, rules};
use crate::error::Faults;
use crate::runs::ToolOutcome;
use crate::salesforce::Connector;
use crate::versions::{Guard, Version};
use crate::{FaultCode, Result, Service, first_id, from_json, to_json};

/// Of different queries, the latest.
const MOST_QUERIES: u64 = 5000;
const MOST_LISTED: usize = 200;

/// By object in small letters and verb: the object's name, and the fields unless all are needed.
type Needs = BTreeMap<(String, Permission), (String, Option<BTreeSet<String>>)>;

/// The narrowest grants that would have allowed an agent's recorded work.
#[derive(SimpleObject)]
pub struct GrantProposal {
    /// One for each grant, object and verb that was used, with that grant's row filter and options.
    pub grants: Vec<Grant>,
    /// What it asked for and was refused. None of it is in `grants`, since a refusal may have stopped an attack.
    pub refused: Vec<Use>,
    /// How many different queries it was checked against.
    pub queries: usize,
}

/// What recorded queries would meet under other rules.
#[derive(Default, SimpleObject)]
pub struct Replay {
    /// How many different queries were tried.
    pub queries: usize,
    /// How many of them would now be refused.
    pub refused_count: usize,
    /// Up to 200 of those.
    pub refused: Vec<RefusedQuery>,
}

/// A query that passed, and now would not.
#[derive(SimpleObject)]
pub struct RefusedQuery {
    /// The agent that ran it.
    pub agent_id: String,
    /// The query. For a caller who may not review the agent's conversations, with its values left out.
    pub soql: String,
    /// What the model would be told.
    pub message: String,
}

fn add(needs: &mut Needs, Use { object, verb, fields }: Use) {
    let (_, known) = needs.entry((object.to_ascii_lowercase(), verb)).or_insert((object, Some(BTreeSet::new())));
    *known = known.take().zip(fields).map(|(mut known, fields)| {
        for field in fields.into_iter().filter(|field| !field.eq_ignore_ascii_case("Id")) {
            if !known.iter().any(|other| other.eq_ignore_ascii_case(&field)) {
                known.insert(field);
            }
        }
        known
    });
}

impl Use {
    pub fn reading(reach: &Reach) -> Vec<Self> {
        reach
            .fields()
            .iter()
            .map(|(object, fields)| Self {
                object: object.clone(),
                verb: Permission::Read,
                fields: Some(fields.clone()),
            })
            .collect()
    }
}

/// Each grant, cut down to what is needed of it. It never allows what the grant did not.
fn narrowed(grants: &[Grant], needs: &Needs) -> Vec<Grant> {
    let cut = |grant: &Grant, verb: Permission, object: &String, needed: &Option<BTreeSet<String>>| {
        let applies = grant.enabled
            && grant.permissions.contains(&verb)
            && grant.scope.iter().any(|name| name == "*" || name.eq_ignore_ascii_case(object));
        let is_named = |field: &&String| {
            grant.fields.as_ref().is_none_or(|named| {
                named
                    .iter()
                    .any(|name| super::exposure::covers(&name.to_ascii_lowercase(), &field.to_ascii_lowercase()))
            })
        };
        let fields =
            needed.as_ref().map(|needed| needed.iter().filter(is_named).cloned().collect()).or(grant.fields.clone());
        applies.then(|| Grant { scope: vec![object.clone()], permissions: vec![verb], fields, ..grant.clone() })
    };
    grants
        .iter()
        .flat_map(|grant| needs.iter().filter_map(|((_, verb), (object, needed))| cut(grant, *verb, object, needed)))
        .collect()
}

/// One agent's recorded queries, and the gate to ask about them.
struct Rehearsal {
    connector: Connector,
    environment: String,
}

impl Rehearsal {
    /// What the query reads, or else why it is refused.
    async fn ask(
        &self,
        grants: &[Grant],
        ceiling: &[Grant],
        question: &Question,
    ) -> Result<std::result::Result<Reach, String>> {
        let (grants, ceiling) =
            (rules(grants, &self.environment, question.is_visitor), rules(ceiling, &self.environment, false));
        match self
            .connector
            .org
            .check(&Policy { grants, ceiling, bindings: question.bindings.clone() }, &question.soql)
            .await
        {
            Ok(checked) => Ok(Ok(checked.reach().clone())),
            Err(OrgError::Refused(refusal)) => Ok(Err(refusal.message)),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether each of the queries that read the object still reads just what it did.
    async fn keeps(&self, grants: &[Grant], object: &str, passed: &[(Question, Reach)]) -> Result<bool> {
        for (question, before) in passed.iter().filter(|(_, reach)| reach.fields().contains_key(object)) {
            if !self
                .ask(grants, &self.connector.account.settings.ceiling, question)
                .await?
                .is_ok_and(|reach| reach.fields() == before.fields())
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn grants_of(&self, document: &Document) -> Result<Vec<Grant>> {
        let is_system = document.has(Tool::SalesforceSystem) && self.connector.account.settings.allow_system;
        Ok(if is_system {
            everything()?.into_iter().chain(document.grants.iter().filter(|grant| grant.public).cloned()).collect()
        } else {
            document.grants.clone()
        })
    }
}

fn everything() -> Result<Vec<Grant>> {
    from_json(r#"[{"scope": ["*"], "permissions": ["READ", "CREATE", "UPDATE", "DELETE"]}]"#)
}

impl Service {
    pub async fn propose_grants(
        &self,
        permit: &Permit<Edit>,
        version: &Version,
        since: Option<Time>,
    ) -> Result<GrantProposal> {
        let (agent, from, rehearsal) =
            (permit.agent(), first_id("call", since.unwrap_or_default()), self.rehearsal(permit).await?);
        let (grants, ceiling) =
            (rehearsal.grants_of(&version.document)?, &rehearsal.connector.account.settings.ceiling);
        let (mut needs, mut wanted, mut passed) = (Needs::new(), Needs::new(), Vec::new());
        let calls =
            access::Entity::find().select_only().columns([access::Column::Uses, access::Column::Outcome]).distinct();
        let calls = calls
            .filter(access::Column::AgentId.eq(&agent.id))
            .filter(access::Column::Id.gte(&from))
            .filter(access::Column::OrganizationId.eq(&agent.organization_id));
        for (uses, outcome) in calls.into_tuple::<(String, String)>().all(&self.store.db).await? {
            let list = if outcome == to_json(&ToolOutcome::Refused)? { &mut wanted } else { &mut needs };
            from_json::<Vec<Use>>(&uses)?.into_iter().for_each(|used| add(list, used));
        }
        FaultCode::Conflict.unless(!needs.is_empty(), "", "The agent has no recorded use of Salesforce to go by.")?;
        for question in self.questions(&agent.id, false, &from).await? {
            let reach = rehearsal.ask(&everything()?, ceiling, &Question { is_visitor: false, ..question }).await?;
            reach.iter().flat_map(Use::reading).for_each(|used| add(&mut wanted, used));
        }
        for question in self.questions(&agent.id, true, &from).await? {
            passed.extend(rehearsal.ask(&grants, ceiling, &question).await?.ok().map(|reach| (question, reach)));
        }

        // The gate itself has the last word: a query may need more than it names, as with USING SCOPE, or less.
        for object in passed.iter().flat_map(|(_, reach)| reach.fields().keys()).collect::<BTreeSet<_>>() {
            let key = (object.to_ascii_lowercase(), Permission::Read);
            let with = |needs: &Needs, fields| {
                Needs::from_iter(needs.clone().into_iter().chain([(key.clone(), (object.clone(), fields))]))
            };
            let whole: Needs = needs
                .iter()
                .map(|(other, (name, fields))| {
                    (other.clone(), (name.clone(), fields.clone().filter(|_| *other == key)))
                })
                .collect();
            let Some(mut fields) = needs.get(&key).and_then(|(_, fields)| fields.clone()) else { continue };
            if !rehearsal.keeps(&narrowed(&grants, &whole), object, &passed).await? {
                needs = with(&needs, None);
                continue;
            }
            for field in fields.clone() {
                // A field that no query left on record reads may be needed by one that has been erased.
                let is_on_record = passed
                    .iter()
                    .any(|(_, reach)| reach.fields().get(object).is_some_and(|read| read.contains(&field)));
                let without: BTreeSet<String> = fields.iter().filter(|other| **other != field).cloned().collect();
                if is_on_record
                    && rehearsal
                        .keeps(&narrowed(&grants, &with(&whole, Some(without.clone()))), object, &passed)
                        .await?
                {
                    fields = without;
                }
            }
            needs = with(&needs, Some(fields));
        }
        let refused = wanted.into_iter().filter_map(|(key, (object, fields))| {
            let fields = match needs.get(&key) {
                Some((_, known)) => Some(
                    fields
                        .zip(known.as_ref())
                        .map(|(fields, known)| &fields - known)
                        .filter(|more| !more.is_empty())?,
                ),
                None => fields,
            };
            Some(Use { object, verb: key.1, fields })
        });
        let refused = refused.collect();
        // A row filter on reading also bounds where a change may point a lookup, so dropping it would allow more.
        if needs.keys().any(|(_, verb)| *verb != Permission::Read) {
            let filtered = grants.iter().filter(|grant| grant.row_filter.is_some()).flat_map(|grant| &grant.scope);
            filtered.for_each(|object| {
                add(&mut needs, Use { object: object.clone(), verb: Permission::Read, fields: Some(BTreeSet::new()) })
            });
        }
        // Nothing is known here of what a grant for another environment is for.
        let (here, elsewhere): (Vec<_>, Vec<_>) = grants
            .into_iter()
            .partition(|grant| grant.environment.as_ref().is_none_or(|only| *only == rehearsal.environment));
        Ok(GrantProposal { refused, grants: [narrowed(&here, &needs), elsewhere].concat(), queries: passed.len() })
    }

    /// Salesforce System gives way to Salesforce Data, or the grants would mean nothing.
    pub async fn narrow_grants(
        &self,
        permit: &Permit<Edit>,
        version: &Version,
        guard: Guard,
        since: Option<Time>,
    ) -> Result<Arc<Version>> {
        let grants = self.propose_grants(permit, version, since).await?.grants;
        let guard = Guard { expected_revision: guard.expected_revision.or(Some(version.row.revision)), ..guard };
        let locked = self.lock_for_edit(permit, &version.row.id, guard).await?;
        let tools = locked
            .document
            .tools
            .iter()
            .map(|tool| if *tool == Tool::SalesforceSystem { Tool::SalesforceData } else { *tool })
            .collect();
        let document = Document { grants, tools, ..(*locked.document).clone() };
        self.revise(permit, locked, document, Faults::under("")).await
    }

    /// Against `grants`, or else the version's own.
    pub async fn replay_grants(
        &self,
        permit: &Permit<Edit>,
        version: &Version,
        grants: Option<Vec<Grant>>,
    ) -> Result<Replay> {
        let (rehearsal, mut faults, mut replay) = (self.rehearsal(permit).await?, Faults::under(""), Replay::default());
        grants.iter().for_each(|grants| check_grants(&mut faults, "grants", grants));
        faults.finish()?;
        let grants = grants.map_or_else(|| rehearsal.grants_of(&version.document), Ok)?;
        self.replay(permit, &rehearsal, (&grants, &rehearsal.connector.account.settings.ceiling), &mut replay)
            .await
            .map(|()| replay)
    }

    /// For every agent that uses the connection. Each is judged under its deployed grants.
    pub async fn replay_ceiling(&self, admin: &Member<Admin>, account_id: &str, ceiling: Vec<Grant>) -> Result<Replay> {
        let (account, mut faults, mut replay) =
            (self.account(admin, account_id).await?, Faults::under(""), Replay::default());
        check_grants(&mut faults, "ceiling", &ceiling);
        faults.finish()?;
        for link in integration::Entity::find()
            .filter(integration::Column::AccountId.eq(account_id))
            .all(&self.store.db)
            .await?
        {
            let rehearsal = Rehearsal {
                connector: self.under_ceiling(admin.caller(), account.clone())?,
                environment: link.environment,
            };
            let permit = self.permit(admin.caller(), &link.agent_id).await?;
            let version = self.load_version(permit.agent().current_version_id()).await?;
            self.replay(&permit, &rehearsal, (&rehearsal.grants_of(&version.document)?, &ceiling), &mut replay).await?;
        }
        Ok(replay)
    }

    async fn replay(
        &self,
        permit: &Permit<Edit>,
        rehearsal: &Rehearsal,
        (grants, ceiling): (&[Grant], &[Grant]),
        replay: &mut Replay,
    ) -> Result<()> {
        for question in self.questions(&permit.agent().id, true, "").await? {
            replay.queries += 1;
            let Err(message) = rehearsal.ask(grants, ceiling, &question).await? else { continue };
            replay.refused_count += 1;
            let values = crate::pattern!(r"(?s)'(?:\\.|[^'\\])*'|\b[0-9][0-9A-Z:.+-]*");
            let soql = if permit.rights().allows(Action::Review) {
                question.soql
            } else {
                values.replace_all(&question.soql, "…").into_owned()
            };
            replay.refused.extend((replay.refused.len() < MOST_LISTED).then(|| RefusedQuery {
                agent_id: permit.agent().id.clone(),
                soql,
                message,
            }));
        }
        Ok(())
    }

    async fn rehearsal(&self, permit: &Permit<Edit>) -> Result<Rehearsal> {
        Ok(Rehearsal {
            connector: self.editor_connector(permit, &Document::default(), None).await?,
            environment: permit.caller().environment.clone(),
        })
    }

    async fn questions(&self, agent_id: &str, allowed: bool, from: &str) -> Result<Vec<Question>> {
        use gate_query::Column::{AgentId, Allowed, Id, Question};
        let own = gate_query::Entity::find()
            .select_only()
            .column(Question)
            .filter(AgentId.eq(agent_id))
            .filter(Allowed.eq(allowed))
            .filter(Id.gte(from));
        let rows = own
            .group_by(Question)
            .order_by_desc(Id.max())
            .limit(MOST_QUERIES)
            .into_tuple::<String>()
            .all(&self.store.db)
            .await?;
        rows.iter().map(|row| from_json(row)).collect()
    }
}
