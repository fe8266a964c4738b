//! The audit log. An entry is written in the same transaction as its change, and never altered.

use ambit_entity::{Time, audit_entry};
use async_graphql::{ID, InputObject};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryTrait};
use serde_json::Value;

use crate::access::{Admin, Caller, Member, Need, Permit, Rank, Source};
use crate::store::Tx;
use crate::{Page, Paged, Result, Service, new_id};

/// Which entries to list. All that is given must hold.
#[derive(Default, InputObject)]
pub struct AuditFilter {
    /// An action such as `version.deploy`, or its start, such as `version.`.
    pub action: Option<String>,
    /// The user or share that acted.
    pub actor_id: Option<ID>,
    /// The agent concerned.
    pub agent_id: Option<ID>,
    /// What was acted on.
    pub target_id: Option<ID>,
    /// At or after this time.
    pub since: Option<Time>,
    /// Before this time.
    pub until: Option<Time>,
}

/// Who acts, and in whose log that goes.
pub(crate) struct Actor<'a> {
    pub caller: Option<&'a Caller>,
    pub organization_id: &'a str,
    pub agent_id: Option<&'a str>,
}

impl<'a, N: Need> From<&'a Permit<N>> for Actor<'a> {
    fn from(permit: &'a Permit<N>) -> Self {
        Self {
            caller: Some(permit.caller()),
            organization_id: &permit.agent().organization_id,
            agent_id: Some(&permit.agent().id),
        }
    }
}

impl<'a, R: Rank> From<&'a Member<R>> for Actor<'a> {
    fn from(member: &'a Member<R>) -> Self {
        Self { caller: Some(member.caller()), organization_id: member.organization_id(), agent_id: None }
    }
}

impl Tx {
    pub(crate) async fn audit<'a>(
        &self,
        actor: impl Into<Actor<'a>>,
        action: &str,
        target_id: &str,
        detail: Value,
    ) -> Result<()> {
        let Actor { caller, organization_id, agent_id } = actor.into();
        let entry = audit_entry::Model {
            id: new_id("aud"),
            organization_id: organization_id.to_owned(),
            actor_id: caller.and_then(Caller::identity).map(str::to_owned),
            credential_id: caller.and_then(|caller| match &caller.source {
                Source::Key(id) | Source::Trigger(id) | Source::Issued { issuer_id: id, .. } => Some(id.clone()),
                Source::Public(_) | Source::Agent(_) => None,
            }),
            action: action.to_owned(),
            target_id: target_id.to_owned(),
            agent_id: agent_id.map(str::to_owned),
            detail: detail.to_string(),
            created_at: Time::now(),
        };
        Box::pin(self.record_stances(&entry)).await?;
        self.insert(entry).await
    }

    /// Logs the change, and commits both.
    pub(crate) async fn commit_as<'a>(
        self,
        actor: impl Into<Actor<'a>>,
        action: &str,
        target_id: &str,
        detail: Value,
    ) -> Result<()> {
        self.audit(actor, action, target_id, detail).await?;
        self.commit().await
    }
}

impl Service {
    pub async fn audit_log(
        &self,
        admin: &Member<Admin>,
        filter: AuditFilter,
        page: &Page,
    ) -> Result<Paged<audit_entry::Model>> {
        use audit_entry::Column;
        let select = audit_entry::Entity::find()
            .filter(Column::OrganizationId.eq(admin.organization_id()))
            .apply_if(filter.action, |select, start| {
                select.filter(Column::Action.like(crate::store::like_pattern("", &start)))
            })
            .apply_if(filter.actor_id, |select, id| select.filter(Column::ActorId.eq(id.0)))
            .apply_if(filter.agent_id, |select, id| select.filter(Column::AgentId.eq(id.0)))
            .apply_if(filter.target_id, |select, id| select.filter(Column::TargetId.eq(id.0)))
            .apply_if(filter.since, |select, time| select.filter(Column::CreatedAt.gte(time)))
            .apply_if(filter.until, |select, time| select.filter(Column::CreatedAt.lt(time)));
        page.newest_first(&self.store.db, select, Column::Id).await
    }
}
