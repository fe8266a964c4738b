//! Lists as CSV, a page at a time. Each page is read under the caller's rights as they are then.

use std::sync::Arc;

use ambit_knowledge::generate::{BYTE_ORDER_MARK, csv_line};
use futures::Stream;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ConversationFilter, TaskState};
use crate::access::{Caller, Member, See};
use crate::audit::Actor;
use crate::evidence::AccessFilter;
use crate::{FaultCode, Page, Paged, Result, Service};

#[derive(Clone, Copy, Debug, Deserialize)]
pub enum Export {
    #[serde(rename = "conversations.csv")]
    Conversations,
    #[serde(rename = "leads.csv")]
    Leads,
    #[serde(rename = "accesses.csv")]
    Accesses,
}

impl Service {
    /// The first page is read before this returns, so a refusal comes before any bytes.
    pub async fn export_csv(
        &self,
        caller: &Arc<Caller>,
        kind: Export,
        agent_id: Option<String>,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let (service, caller, mut page) = (self.clone(), caller.clone(), Page { first: Some(100), after: None });
        let (header, mut rows) = self.export_page(&caller, kind, agent_id.as_deref(), &page).await?;
        let actor =
            Actor { caller: Some(&caller), organization_id: &caller.organization_id, agent_id: agent_id.as_deref() };
        self.store
            .begin()
            .await?
            .commit_as(actor, "export.csv", &caller.organization_id, json!({ "kind": format!("{kind:?}") }))
            .await?;
        Ok(async_stream::try_stream! {
            yield [BYTE_ORDER_MARK.as_bytes(), &csv_line(&header.into_iter().map(Value::from).collect::<Vec<_>>())].concat();
            loop {
                yield rows.nodes.iter().filter_map(Value::as_array).flat_map(|cells| csv_line(cells)).collect();
                page.after = rows.end_cursor.take().filter(|_| rows.has_next_page);
                if page.after.is_none() {
                    break;
                }
                rows = service.export_page(&service.reauthenticate(&caller).await?, kind, agent_id.as_deref(), &page).await?.1;
            }
        })
    }

    async fn export_page(
        &self,
        caller: &Arc<Caller>,
        kind: Export,
        agent_id: Option<&str>,
        page: &Page,
    ) -> Result<(Vec<String>, Paged<Value>)> {
        let names = |names: &str| names.split(',').map(str::to_owned).collect::<Vec<_>>();
        Ok(match kind {
            Export::Leads => {
                let rows = self.leads(caller, agent_id, None, page).await?.map(|super::Lead { row, details: of }| {
                    json!([
                        row.id,
                        row.created_at.utc(),
                        row.agent_id,
                        row.conversation_id,
                        row.test,
                        row.score,
                        of.name,
                        of.company,
                        of.email,
                        of.phone,
                        of.need,
                        of.budget,
                        of.timeline
                    ])
                });
                (names("Id,Saved,Agent,Conversation,Test,Score,Name,Company,Email,Phone,Need,Budget,Timeline"), rows)
            }
            Export::Accesses => {
                let filter = AccessFilter { agent_id: agent_id.map(Into::into), ..Default::default() };
                let rows = self.accesses(&Member::of(caller)?, filter, page).await?.map(|it| {
                    let (ceiling, uses) = (json!(it.ceiling), json!(it.uses));
                    json!([
                        it.id,
                        it.created_at.utc(),
                        it.agent_id,
                        it.run_id,
                        it.requester_id,
                        it.approver_id,
                        it.version_id,
                        it.revision,
                        it.account_id,
                        ceiling,
                        it.tool,
                        it.outcome,
                        it.test,
                        uses,
                        it.changed_fields.join(" "),
                        it.record_ids.join(" ")
                    ])
                });
                (
                    names(
                        "Id,Time,Agent,Run,Requester,Approver,Version,Revision,Connection,Ceiling,Tool,Outcome,Test,Uses,Changed fields,Records",
                    ),
                    rows,
                )
            }
            Export::Conversations => {
                let permit = self
                    .permit::<See>(
                        caller,
                        agent_id.ok_or_else(|| FaultCode::Invalid.at("agentId", "Name an agent with `agentId`."))?,
                    )
                    .await?;
                let sights = self.conversations(&permit, true, &ConversationFilter::default(), page).await?;
                let shown = permit.agent().current_version_id();
                let fields = self.load_version(shown).await?.document.task_fields.clone();
                let rows = sights.try_map(|sight| {
                    let (row, task) = (&sight.conversation.row, TaskState::of(&sight, &sight.conversation.row)?);
                    let known = json!([
                        row.id,
                        row.created_at.utc(),
                        row.active_at.utc(),
                        row.starter_id,
                        sight.conversation.context.is_test(),
                        sight.context()?.0,
                        task.handover,
                        task.handover_reason,
                        task.fields
                    ]);
                    Ok(known
                        .as_array()
                        .into_iter()
                        .flatten()
                        .cloned()
                        .chain(fields.iter().map(|field| json!(task.fields.get(&field.name))))
                        .collect())
                })?;
                let header =
                    names("Id,Started,Last message,Started by,Test,Group key,Handover,Handover reason,All fields");
                (header.into_iter().chain(fields.iter().map(|field| format!("Field: {}", field.name))).collect(), rows)
            }
        })
    }
}
