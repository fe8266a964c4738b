//! Earned autonomy: a tool stops asking once people have approved it unchanged often enough in a row.

use ambit_entity::streak::{Column, Entity, Model};
use async_graphql::SimpleObject;
use sea_orm::sea_query::{Expr, ExprTrait, OnConflict};
use sea_orm::{ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder, QueryTrait};

use crate::access::{Inspect, Permit};
use crate::runs::Standing;
use crate::store::Tx;
use crate::{Result, Service};

/// How far a tool is from acting with no approval.
#[derive(SimpleObject)]
#[graphql(name = "EarnedAutonomy")]
pub struct Streak {
    /// The tool's name.
    pub tool: String,
    /// How often in a row it was approved unchanged since the last deployment, rejection, correction or undo.
    pub approvals: i32,
    /// Whether that is enough for the deployed version.
    pub earned: bool,
}

impl Tx {
    pub(crate) async fn count_verdict(&self, agent_id: &str, tool: &str, is_unchanged: bool) -> Result<()> {
        if !is_unchanged {
            return self.take_back_autonomy(agent_id, Some(tool)).await;
        }
        let add = OnConflict::columns([Column::AgentId, Column::Tool])
            .value(Column::Count, Expr::col((Entity, Column::Count)).add(1))
            .to_owned();
        let row = Model { agent_id: agent_id.to_owned(), tool: tool.to_owned(), count: 1 };
        Ok(Entity::insert(row.into_active_model()).on_conflict(add).exec_without_returning(&**self).await.map(drop)?)
    }

    /// From one tool, or from all.
    pub(crate) async fn take_back_autonomy(&self, agent_id: &str, tool: Option<&str>) -> Result<()> {
        let own = Entity::delete_many()
            .filter(Column::AgentId.eq(agent_id))
            .apply_if(tool, |own, tool| own.filter(Column::Tool.eq(tool)));
        Ok(own.exec(&**self).await.map(drop)?)
    }
}

impl Service {
    pub async fn streaks(&self, permit: &Permit<Inspect>) -> Result<Vec<Streak>> {
        let Some(version_id) = &permit.agent().deployed_version_id else { return Ok(Vec::new()) };
        let needed = self.load_version(version_id).await?.document.earn_autonomy_after;
        let rows = Entity::find()
            .filter(Column::AgentId.eq(&permit.agent().id))
            .order_by_asc(Column::Tool)
            .all(&self.store.db)
            .await?;
        Ok(rows
            .into_iter()
            .map(|row| Streak {
                tool: row.tool,
                approvals: row.count,
                earned: needed.is_some_and(|needed| row.count >= needed),
            })
            .collect())
    }
}

impl Standing {
    /// Never for a visitor, and never in a test, whose version has earned nothing.
    pub async fn has_earned(&self, tool: &str) -> Result<bool> {
        let needed = self
            .documents()
            .iter()
            .map(|document| document.earn_autonomy_after)
            .collect::<Option<Vec<_>>>()
            .and_then(|all| all.into_iter().max());
        let Some(needed) = needed.filter(|_| !self.conversation.context.is_visitor && self.deployed.is_some()) else {
            return Ok(false);
        };
        let streak =
            Entity::find_by_id((self.run.agent_id.clone(), tool.to_owned())).one(&self.service.store.db).await?;
        Ok(streak.is_some_and(|streak| streak.count >= needed))
    }
}
