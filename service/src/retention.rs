//! Erasing what an organization no longer keeps.

use std::time::Duration;

use ambit_entity::{Time, access, agent, conversation, note, organization, run, stance};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};
use serde_json::json;

use crate::audit::Actor;
use crate::people::OrganizationSettings;
use crate::store::Tx;
use crate::{Result, Service, first_id, from_json};

const EVERY: Duration = Duration::from_secs(3600);
/// So that no commit holds up a chat for long.
const AT_ONCE: u64 = 200;

impl Service {
    pub(crate) async fn keep_tidy(self) {
        loop {
            if let Err(error) = self.erase_expired().await {
                tracing::error!("cannot erase old conversations: {error}");
            }
            self.library.wake(true);
            tokio::time::sleep(EVERY).await;
        }
    }

    /// Their consultations, files and passing notes go with them.
    pub(crate) async fn erase_conversations(&self, tx: &mut Tx, mut ids: Vec<String>) -> Result<()> {
        ids.extend(self.consultations_of(tx, ids.clone()).await?);
        for ids in ids.chunks(1000) {
            self.abandon_runs(tx, run::Column::ConversationId.is_in(ids)).await?;
            let agents = conversation::Entity::find()
                .select_only()
                .column(conversation::Column::AgentId)
                .filter(conversation::Column::Id.is_in(ids));
            let passing = note::Column::Scope.is_in(ids.iter().map(|id| format!("conversation/{id}")));
            note::Entity::delete_many()
                .filter(note::Column::AgentId.in_subquery(agents.into_query()))
                .filter(passing)
                .exec(&**tx)
                .await?;
            conversation::Entity::delete_many().filter(conversation::Column::Id.is_in(ids)).exec(&**tx).await?;
        }
        Ok(())
    }

    async fn erase_expired(&self) -> Result<()> {
        let before = |days: i32| Time::now().plus_seconds(i64::from(days) * -86_400);
        for row in organization::Entity::find().all(&self.store.db).await? {
            let settings: OrganizationSettings = from_json(&row.settings)?;
            if let Some(days) = settings.conversation_retention_days {
                while self.erase_idle(&row.id, before(days)).await? {}
            }
            if let Some(days) = settings.access_retention_days {
                while self.erase_accesses(&row.id, before(days)).await? {}
            }
        }
        Ok(())
    }

    /// Gives whether there were any.
    async fn erase_idle(&self, organization_id: &str, before: Time) -> Result<bool> {
        let agents = agent::Entity::find()
            .select_only()
            .column(agent::Column::Id)
            .filter(agent::Column::OrganizationId.eq(organization_id));
        let idle = conversation::Entity::find()
            .select_only()
            .column(conversation::Column::Id)
            .filter(conversation::Column::ActiveAt.lt(before))
            // One that a schedule or a follow-up will wake is still in use.
            .filter(sea_orm::sea_query::Expr::cust(
                "NOT EXISTS (SELECT 1 FROM alarm WHERE alarm.conversation_id = conversation.id)",
            ));
        let found = idle.clone().filter(conversation::Column::AgentId.in_subquery(agents.into_query())).limit(AT_ONCE);
        let ids: Vec<String> = found.into_tuple().all(&self.store.db).await?;
        if ids.is_empty() {
            return Ok(false);
        }
        let mut tx = self.store.begin_change().await?;
        // A message may have come since.
        let ids: Vec<String> =
            idle.filter(conversation::Column::Id.is_in(ids)).lock_exclusive().into_tuple().all(&*tx).await?;
        let (actor, detail) =
            (Actor { caller: None, organization_id, agent_id: None }, json!({ "conversations": ids.len() }));
        self.erase_conversations(&mut tx, ids).await?;
        tx.commit_as(actor, "retention.erase", organization_id, detail).await.map(|()| true)
    }

    async fn erase_accesses(&self, organization_id: &str, before: Time) -> Result<bool> {
        let old = access::Entity::find()
            .select_only()
            .column(access::Column::Id)
            .filter(access::Column::OrganizationId.eq(organization_id));
        let old = old.filter(access::Column::Id.lt(first_id("call", before))).limit(AT_ONCE).into_query();
        let tx = self.store.begin().await?;
        let erased =
            access::Entity::delete_many().filter(access::Column::Id.in_subquery(old)).exec(&*tx).await?.rows_affected;
        if erased == 0 {
            let ended = stance::Entity::delete_many().filter(stance::Column::OrganizationId.eq(organization_id));
            ended.filter(stance::Column::Until.lt(before)).exec(&*tx).await?;
        }
        tx.commit().await.map(|()| erased > 0)
    }
}
