//! An agent's scenarios. They belong to it across its versions.

use std::sync::Arc;

use ambit_entity::{event, scenario};
use sea_orm::sea_query::OnConflict;
use sea_orm::{
    ColumnTrait, ConnectionTrait, EntityTrait, IntoActiveModel, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect,
};
use serde_json::json;

use super::Script;
use crate::access::{Caller, Edit, Permit};
use crate::document::Tool;
use crate::error::Faults;
use crate::runs::{Entry, ToolOutcome};
use crate::store::Tx;
use crate::{Error, FaultCode, Result, Service, from_json, new_id, to_json};

const MOST_SCENARIOS: u64 = 500;

pub struct Scenario {
    pub id: String,
    pub script: Script,
}

fn all_of(agent_id: &str) -> sea_orm::Select<scenario::Entity> {
    scenario::Entity::find().filter(scenario::Column::AgentId.eq(agent_id))
}

async fn load(db: &impl ConnectionTrait, agent_id: &str) -> Result<Vec<Scenario>> {
    let mut rows = all_of(agent_id).all(db).await?;
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    rows.into_iter().map(|row| Ok(Scenario { script: from_json(&row.script)?, id: row.id })).collect()
}

pub(crate) async fn scripts_of(db: &impl ConnectionTrait, agent_id: &str) -> Result<Vec<Script>> {
    Ok(load(db, agent_id).await?.into_iter().map(|scenario| scenario.script).collect())
}

impl Tx {
    /// Each replaces the one of its name.
    pub(crate) async fn put_scenarios(&self, agent_id: &str, scripts: Vec<Script>) -> Result<()> {
        for script in scripts.into_iter().take(MOST_SCENARIOS as usize + 1) {
            let row = scenario::Model {
                id: new_id("scn"),
                agent_id: agent_id.to_owned(),
                script: to_json(&script)?,
                name: script.name,
            };
            let replace = OnConflict::columns([scenario::Column::AgentId, scenario::Column::Name])
                .update_column(scenario::Column::Script)
                .to_owned();
            scenario::Entity::insert(row.into_active_model())
                .on_conflict(replace)
                .exec_without_returning(&**self)
                .await?;
        }
        let fits = all_of(agent_id).count(&**self).await? <= MOST_SCENARIOS;
        FaultCode::LimitReached.unless(fits, "", format!("An agent has at most {MOST_SCENARIOS} scenarios."))
    }
}

impl Service {
    /// By name.
    pub async fn scenarios(&self, permit: &Permit<Edit>) -> Result<Vec<Scenario>> {
        load(&self.store.db, &permit.agent().id).await
    }

    pub async fn scenario_permit(&self, caller: &Arc<Caller>, id: &str) -> Result<Permit<Edit>> {
        let row =
            scenario::Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("scenario"))?;
        self.permit(caller, &row.agent_id).await.map_err(|error| error.naming("scenario"))
    }

    /// Replaces the scenario `id`, or with none makes one.
    pub async fn save_scenario(&self, permit: &Permit<Edit>, id: Option<&str>, script: Script) -> Result<Scenario> {
        let (agent_id, mut faults) = (&permit.agent().id, Faults::under("input"));
        script.check(&self.limits, &mut faults);
        faults.finish()?;
        let tx = self.store.begin().await?;
        tx.lock_agent(permit).await?;
        let named = || all_of(agent_id).filter(scenario::Column::Name.eq(&script.name));
        FaultCode::Conflict.unless(
            named().one(&*tx).await?.is_none_or(|twin| Some(twin.id.as_str()) == id),
            "input.name",
            "Another scenario has this name.",
        )?;
        match id {
            Some(id) => {
                let row = tx.lock(all_of(agent_id).filter(scenario::Column::Id.eq(id)), "scenario").await?;
                tx.save(scenario::Model { name: script.name.clone(), script: to_json(&script)?, ..row }).await?
            }
            None => tx.put_scenarios(agent_id, vec![script.clone()]).await?,
        }
        let saved = tx.lock(named(), "scenario").await?.id;
        tx.commit_as(
            permit,
            if id.is_some() { "scenario.update" } else { "scenario.create" },
            &saved,
            json!({ "name": script.name }),
        )
        .await?;
        Ok(Scenario { id: saved, script })
    }

    pub async fn delete_scenario(&self, caller: &Arc<Caller>, id: &str) -> Result<()> {
        let permit = self.scenario_permit(caller, id).await?;
        let tx = self.store.begin().await?;
        let gone = scenario::Entity::delete_by_id(id).exec_with_returning(&*tx).await?;
        tx.commit_as(&permit, "scenario.delete", id, json!({ "name": gone.map(|gone| gone.name) })).await
    }

    /// It has the conversation's messages and host context, and expects the tools that worked in it.
    pub async fn scenario_from_conversation(
        &self,
        caller: &Arc<Caller>,
        conversation_id: &str,
        name: String,
    ) -> Result<Scenario> {
        let sight = self.conversation(caller, conversation_id).await?;
        let permit = sight.permit.to::<Edit>()?;
        let rows = event::Entity::find().filter(event::Column::ConversationId.eq(conversation_id));
        let (mut messages, mut tools) = (Vec::new(), std::collections::BTreeSet::new());
        for row in rows
            .order_by_asc(event::Column::Position)
            .order_by_asc(event::Column::Seq)
            .limit(10_000)
            .all(&self.store.db)
            .await?
        {
            match from_json(&row.entry)? {
                Entry::Asked { text, .. } if !text.trim().is_empty() => messages.push(text),
                Entry::ToolFinished(call)
                    if matches!(call.outcome, Some(ToolOutcome::Ok | ToolOutcome::Simulated))
                        && Tool::is_function(&call.tool) =>
                {
                    tools.insert(call.tool);
                }
                _ => {}
            }
        }
        let host_context = Some(json!(sight.conversation.context.host_context)).filter(|context| *context != json!({}));
        self.save_scenario(
            &permit,
            None,
            Script {
                name,
                messages,
                host_context,
                expected_tools: Some(tools.into_iter().collect()),
                ..Script::default()
            },
        )
        .await
    }
}
