//! The gate's record. It names objects, fields and records, and holds no value, so it can outlive a conversation.

use std::collections::{BTreeSet, HashMap};

use ambit_entity::{Time, access, ceiling, gate_query, touch};
use ambit_salesforce::RecordId;
use ambit_salesforce::gate::Bindings;
use async_graphql::{ID, InputObject, SimpleObject};
use sea_orm::sea_query::OnConflict;
use sea_orm::{ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter, QuerySelect, QueryTrait};
use serde::{Deserialize, Serialize};

use crate::access::{Admin, Member};
use crate::document::{Grant, Permission};
use crate::runs::{Lease, Standing, ToolCall, ToolOutcome};
use crate::salesforce::Connector;
use crate::store::Tx;
use crate::{FaultCode, Page, Paged, Result, Service, digest, first_id, from_json, to_json};

/// What a call needed of one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject)]
#[graphql(name = "ObjectUse")]
pub struct Use {
    /// The object.
    pub object: String,
    /// What was done to it.
    pub verb: Permission,
    /// The fields, in any clause. Null for a search, which reads them all.
    pub fields: Option<BTreeSet<String>>,
}

/// What a tool knows of one of its calls to the gate.
#[derive(Clone, Default)]
pub struct Evidence {
    account_id: String,
    ceiling: Vec<Grant>,
    pub soql: Option<String>,
    pub uses: Vec<Use>,
    pub record_ids: BTreeSet<String>,
    /// Each as `Object.Field`.
    pub changed: BTreeSet<String>,
    pub approver_id: Option<String>,
}

/// A query, with all that the gate would need to judge it again.
#[derive(Serialize, Deserialize)]
pub(super) struct Question {
    pub soql: String,
    pub bindings: Bindings,
    pub is_visitor: bool,
}

/// The rows of one call, waiting for its run's next commit.
pub(crate) struct GatePassage {
    row: access::Model,
    ceiling: ceiling::Model,
    record_ids: Vec<String>,
    query: Option<gate_query::Model>,
}

/// One call that came to the gate.
#[derive(SimpleObject)]
#[graphql(name = "AccessRecord")]
pub struct Access {
    /// The tool call's id.
    pub id: String,
    /// When.
    pub created_at: Time,
    /// The agent, which may since have been deleted.
    pub agent_id: String,
    /// The run, which may since have been erased.
    pub run_id: String,
    /// Who started the conversation.
    pub requester_id: String,
    /// Who approved the call.
    pub approver_id: Option<String>,
    /// The version that ran.
    pub version_id: String,
    /// Its revision.
    pub revision: i32,
    /// The connection.
    pub account_id: String,
    /// The connection's ceiling at that moment.
    pub ceiling: Vec<Grant>,
    /// The tool's name.
    pub tool: String,
    /// How it ended.
    pub outcome: ToolOutcome,
    /// Whether it was in an editor's test.
    pub test: bool,
    /// What it needed, or for a refused change what it asked for.
    pub uses: Vec<Use>,
    /// The fields that it changed, each as `Object.Field`.
    pub changed_fields: Vec<String>,
    /// The records that it read or changed.
    pub record_ids: Vec<String>,
}

/// Which calls to list. All that is given must hold.
#[derive(Default, InputObject)]
pub struct AccessFilter {
    /// Those that read or changed this record.
    pub record_id: Option<String>,
    /// This agent's.
    pub agent_id: Option<ID>,
    /// At or after this time.
    pub since: Option<Time>,
    /// At or before this time.
    pub as_of: Option<Time>,
}

impl Connector {
    pub fn evidence(&self) -> Evidence {
        Evidence {
            account_id: self.account.row.id.clone(),
            ceiling: self.account.settings.ceiling.clone(),
            ..Evidence::default()
        }
    }
}

impl Lease {
    /// Adds the call to the next commit. A change is noted before it is sent, and again with its outcome.
    pub fn note_access(
        &mut self,
        standing: &Standing,
        call: &ToolCall,
        outcome: ToolOutcome,
        evidence: Evidence,
    ) -> Result<()> {
        let (Evidence { account_id, ceiling, soql, uses, record_ids, changed, approver_id }, run, context) =
            (evidence, &self.run, &self.conversation.context);
        let (grants, id, agent_id) = (to_json(&ceiling)?, call.id.clone(), run.agent_id.clone());
        let question = soql
            .map(|soql| to_json(&Question { soql, bindings: context.bindings.clone(), is_visitor: context.is_visitor }))
            .transpose()?;
        let query = question.map(|question| gate_query::Model {
            id: id.clone(),
            agent_id: agent_id.clone(),
            conversation_id: run.conversation_id.clone(),
            question,
            allowed: outcome != ToolOutcome::Refused,
        });
        let ceiling = ceiling::Model { id: digest(&[&grants]), grants };
        let row = access::Model {
            id,
            organization_id: standing.organization.id.clone(),
            agent_id,
            run_id: run.id.clone(),
            requester_id: self.conversation.row.starter_id.clone(),
            approver_id,
            version_id: run.version_id.clone(),
            revision: run.revision,
            account_id,
            ceiling_id: ceiling.id.clone(),
            tool: call.tool.clone(),
            outcome: to_json(&outcome)?,
            test: run.test,
            uses: to_json(&uses)?,
            changed: to_json(&changed)?,
            created_at: Time::now(),
        };
        let record_ids = record_ids.iter().filter_map(|id| RecordId::parse(id)).map(|id| id.to_string()).collect();
        self.passages.push(GatePassage { row, ceiling, record_ids, query });
        Ok(())
    }
}

impl Tx {
    pub(crate) async fn record_passage(
        &self,
        GatePassage { row, ceiling, record_ids, query }: &GatePassage,
    ) -> Result<()> {
        self.insert_once([ceiling.clone()]).await?;
        let replace = OnConflict::column(access::Column::Id)
            .update_columns([access::Column::Outcome, access::Column::Changed])
            .to_owned();
        access::Entity::insert(row.clone().into_active_model())
            .on_conflict(replace)
            .exec_without_returning(&**self)
            .await?;
        for ids in record_ids.chunks(2000) {
            self.insert_once(
                ids.iter()
                    .map(|id| touch::Model { record_id: id.clone(), access_id: row.id.clone() })
                    .collect::<Vec<_>>(),
            )
            .await?;
        }
        self.insert_once(query.clone()).await
    }
}

impl Service {
    /// Newest first.
    pub async fn accesses(&self, admin: &Member<Admin>, filter: AccessFilter, page: &Page) -> Result<Paged<Access>> {
        use access::Column::{AgentId, Id, OrganizationId};
        let record_id = filter
            .record_id
            .map(|id| {
                RecordId::parse(id.trim())
                    .ok_or_else(|| FaultCode::Invalid.at("filter.recordId", "This is not a record Id."))
            })
            .transpose()?;
        // In the order of the record's own index, so that a page reads no more than its rows.
        let touching = |select: sea_orm::Select<access::Entity>, id: RecordId| {
            let touches = access::Entity::belongs_to(touch::Entity).from(Id).to(touch::Column::AccessId).into();
            let select = select.join(sea_orm::JoinType::InnerJoin, touches);
            sea_orm::QueryOrder::order_by_desc(
                select.filter(touch::Column::RecordId.eq(id.to_string())),
                touch::Column::AccessId,
            )
        };
        // Spelled so that no index serves it, where a narrower filter has one.
        let is_own = match record_id.is_some() || filter.agent_id.is_some() {
            true => {
                sea_orm::ExprTrait::eq(sea_orm::sea_query::Expr::cust("organization_id || ''"), admin.organization_id())
            }
            false => OrganizationId.eq(admin.organization_id()),
        };
        let select = access::Entity::find()
            .filter(is_own)
            .apply_if(record_id, touching)
            .apply_if(filter.agent_id, |select, id| select.filter(AgentId.eq(id.0)))
            .apply_if(filter.since, |select, at| select.filter(access::Column::CreatedAt.gte(at)))
            .apply_if(filter.as_of, |select, at| {
                select.filter(Id.lt(first_id("call", Time(at.0 + 1)))).filter(access::Column::CreatedAt.lte(at))
            });
        let (db, rows) = (&self.store.db, page.newest_first(&self.store.db, select, Id).await?);
        let ceilings = ceiling::Entity::find()
            .filter(ceiling::Column::Id.is_in(rows.nodes.iter().map(|row| &row.ceiling_id)))
            .all(db)
            .await?;
        let ceilings = ceilings
            .into_iter()
            .map(|row| Ok((row.id, from_json(&row.grants)?)))
            .collect::<Result<HashMap<String, Vec<Grant>>>>()?;
        let mut touched = HashMap::<String, Vec<String>>::new();
        for row in touch::Entity::find()
            .filter(touch::Column::AccessId.is_in(rows.nodes.iter().map(|row| &row.id)))
            .all(db)
            .await?
        {
            touched.entry(row.access_id).or_default().push(row.record_id);
        }
        rows.try_map(
            |access::Model {
                 id,
                 agent_id,
                 run_id,
                 requester_id,
                 approver_id,
                 version_id,
                 revision,
                 account_id,
                 ceiling_id,
                 tool,
                 outcome,
                 test,
                 uses,
                 changed,
                 created_at,
                 ..
             }| {
                let (ceiling, record_ids) =
                    (ceilings.get(&ceiling_id).cloned().unwrap_or_default(), touched.remove(&id).unwrap_or_default());
                let (outcome, uses, changed_fields) = (from_json(&outcome)?, from_json(&uses)?, from_json(&changed)?);
                Ok(Access {
                    id,
                    created_at,
                    agent_id,
                    run_id,
                    requester_id,
                    approver_id,
                    version_id,
                    revision,
                    account_id,
                    ceiling,
                    tool,
                    outcome,
                    test,
                    uses,
                    changed_fields,
                    record_ids,
                })
            },
        )
    }
}
