//! Who else may use an agent.

use std::collections::HashMap;
use std::sync::Arc;

use ambit_entity::{
    GranteeKind, ShareRole, Time, agent, credential, integration, model_key, organization, share, user,
};
use async_graphql::{ID, OneofObject};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, ConnectionTrait, EntityTrait, PaginatorTrait, QueryFilter};
use serde_json::json;

use super::touch;
use crate::access::{Builder, Caller, Control, Member, Permit, See};
use crate::audit::Actor;
use crate::people::OrganizationSettings;
use crate::store::Tx;
use crate::{Error, FaultCode, Result, Service, from_json, new_id};

/// Whom to share with. Give exactly one.
#[derive(OneofObject)]
#[graphql(name = "GranteeInput")]
pub enum Grantee {
    /// One user, of any organization.
    UserId(ID),
    /// Everyone in an organization.
    OrganizationId(ID),
    /// An agent, which may then consult this one.
    AgentId(ID),
    /// Every user of this server. It must be true.
    Everyone(bool),
}

pub struct NamedShare {
    pub row: share::Model,
    pub grantee_name: String,
}

pub(crate) fn new_share(agent_id: &str, grantee_kind: GranteeKind, grantee_id: &str, role: ShareRole) -> share::Model {
    let (agent_id, grantee_id) = (agent_id.to_owned(), grantee_id.to_owned());
    share::Model {
        id: new_id("shr"),
        agent_id,
        grantee_kind,
        grantee_id,
        role,
        host: false,
        owning: false,
        created_at: Time::now(),
    }
}

impl Service {
    pub async fn shares(&self, permit: &Permit<Control>) -> Result<Vec<NamedShare>> {
        named(&self.store.db, permit.record().shares.clone()).await
    }

    pub async fn share(&self, caller: &Arc<Caller>, id: &str) -> Result<(Permit<Control>, share::Model)> {
        let share = share::Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("share"))?;
        Ok((self.permit(caller, &share.agent_id).await.map_err(|error| error.naming("share"))?, share))
    }

    pub async fn create_share(
        &self,
        permit: &Permit<Control>,
        grantee: Grantee,
        role: ShareRole,
        host: bool,
    ) -> Result<NamedShare> {
        let agent = permit.agent();
        let (kind, id) = match grantee {
            Grantee::UserId(id) => (GranteeKind::User, id.0),
            Grantee::OrganizationId(id) => (GranteeKind::Organization, id.0),
            Grantee::AgentId(id) => (GranteeKind::Agent, id.0),
            Grantee::Everyone(true) => (GranteeKind::Everyone, String::new()),
            Grantee::Everyone(false) => return Err(FaultCode::Invalid.at("grantee.everyone", "It must be true.")),
        };
        FaultCode::Invalid.unless(
            (kind == GranteeKind::Agent) == (role == ShareRole::ConsultOnly),
            "role",
            "An agent gets Consult Only, and only an agent does.",
        )?;
        FaultCode::Invalid.unless(id != agent.id, "grantee", "An agent cannot consult itself.")?;
        FaultCode::Invalid.unless(
            !host || matches!(kind, GranteeKind::User | GranteeKind::Organization),
            "host",
            "Only a user or an organization can be a host.",
        )?;
        FaultCode::Forbidden.unless(
            !host || permit.caller().is_admin_of(&agent.organization_id),
            "host",
            "Only an admin may mark a host.",
        )?;
        let row = share::Model { host, ..new_share(&agent.id, kind, &id, role) };
        let tx = self.store.begin_change().await?;
        tx.lock_agent(permit).await?;
        let share = named(&*tx, vec![row.clone()])
            .await?
            .pop()
            .ok_or_else(|| FaultCode::NotFound.at("grantee", "There is no such grantee."))?;
        let shares = share::Entity::find().filter(share::Column::AgentId.eq(&agent.id));
        let has_room = shares.count(&*tx).await? < self.limits.list_items as u64;
        FaultCode::LimitReached.unless(
            has_room,
            "",
            format!("An agent has at most {} shares.", self.limits.list_items),
        )?;
        tx.insert(row).await?;
        tx.commit_as(
            permit,
            "share.create",
            &share.row.id,
            json!({"kind": kind, "granteeId": id, "role": role, "host": host}),
        )
        .await?;
        Ok(share)
    }

    /// The owner's entry is a Full Control one that stays, so the last of those stays too.
    pub async fn revoke_share(&self, permit: &Permit<Control>, id: &str) -> Result<NamedShare> {
        let tx = self.store.begin_change().await?;
        let agent = tx.lock_agent(permit).await?;
        let row = tx.lock(share::Entity::find_by_id(id).filter(share::Column::AgentId.eq(&agent.id)), "share").await?;
        FaultCode::Conflict.unless(!row.owning, "id", "The owner's Full Control entry cannot be revoked.")?;
        share::Entity::delete_by_id(id).exec(&*tx).await?;
        revoke_keys(&tx, credential::Column::ShareId.eq(id), &agent.id).await?;
        let detail = json!({"kind": row.grantee_kind, "granteeId": row.grantee_id, "role": row.role});
        let grantee_name =
            named(&*tx, vec![row.clone()]).await?.pop().map(|share| share.grantee_name).unwrap_or_default();
        tx.commit_as(permit, "share.revoke", id, detail).await?;
        Ok(NamedShare { row, grantee_name })
    }

    /// The caller becomes the owner, and the old owner keeps Full Control.
    pub async fn take_ownership(
        &self,
        permit: &Permit<Control>,
        builder: &Member<Builder>,
        acknowledged: bool,
    ) -> Result<Permit<See>> {
        let mut tx = self.store.begin_change().await?;
        let mut agent = tx.lock_agent(permit).await?;
        let (id, user) = (agent.id.clone(), builder.user());
        FaultCode::Conflict.unless(
            agent.owner_user_id.as_ref() != Some(&user.id),
            "",
            "You own this agent already.",
        )?;
        let detail = json!({"from": agent.owner_user_id.as_ref().unwrap_or(&agent.organization_id), "to": user.id});
        if agent.organization_id != user.organization_id {
            let message = "Moving to your organization removes its connections and keys, and erases its conversations and memory.";
            FaultCode::Conflict.unless(acknowledged, "acknowledgeMove", message)?;
            integration::Entity::delete_many().filter(integration::Column::AgentId.eq(&id)).exec(&*tx).await?;
            // Nothing that the old organization vouched or paid for goes along.
            model_key::Entity::delete_many().filter(model_key::Column::AgentId.eq(&id)).exec(&*tx).await?;
            revoke_keys(&tx, credential::Column::AgentId.eq(&id), &id).await?;
            let unmark = share::Entity::update_many().col_expr(share::Column::Host, Expr::value(false));
            unmark.filter(share::Column::AgentId.eq(&id)).exec(&*tx).await?;
            self.erase_history(&mut tx, &id).await?;
            agent.slug = super::lifecycle::free_slug(&tx, &user.organization_id, &agent.slug).await?;
            (agent.organization_id, agent.folder_id, agent.public) = (user.organization_id.clone(), None, false);
            self.move_files(&mut tx, &agent).await?;
            tx.audit(Actor { agent_id: Some(&id), ..builder.into() }, "agent.take_ownership", &id, detail.clone())
                .await?;
        }
        let shares = || share::Column::AgentId.eq(&id);
        share::Entity::update_many()
            .col_expr(share::Column::Owning, Expr::value(false))
            .filter(shares())
            .exec(&*tx)
            .await?;
        let own = share::Entity::delete_many().filter(shares()).filter(share::Column::GranteeId.eq(&user.id));
        own.filter(share::Column::Role.eq(ShareRole::FullControl)).exec(&*tx).await?;
        tx.insert(share::Model { owning: true, ..new_share(&id, GranteeKind::User, &user.id, ShareRole::FullControl) })
            .await?;
        touch(&tx, agent::Model { owner_user_id: Some(user.id.clone()), ..agent }).await?;
        tx.commit_as(permit, "agent.take_ownership", &id, detail).await?;
        self.permit(permit.caller(), &id).await
    }
}

async fn revoke_keys(tx: &Tx, which: Expr, agent_id: &str) -> Result<()> {
    let revoke = credential::Entity::update_many().col_expr(credential::Column::RevokedAt, Expr::value(Time::now()));
    revoke
        .filter(credential::Column::AgentId.eq(agent_id))
        .filter(which)
        .filter(credential::Column::RevokedAt.is_null())
        .exec(&**tx)
        .await?;
    Ok(())
}

/// Leaves out shares whose grantee does not exist.
pub(crate) async fn named(db: &impl ConnectionTrait, shares: Vec<share::Model>) -> Result<Vec<NamedShare>> {
    let ids =
        |kind| shares.iter().filter(move |share| share.grantee_kind == kind).map(|share| share.grantee_id.clone());
    let users = user::Entity::find().filter(user::Column::Id.is_in(ids(GranteeKind::User))).all(db).await?;
    let agents = agent::Entity::find().filter(agent::Column::Id.is_in(ids(GranteeKind::Agent))).all(db).await?;
    let mut names = HashMap::from([((GranteeKind::Everyone, String::new()), "Everyone".to_owned())]);
    names.extend(users.into_iter().map(|user| ((GranteeKind::User, user.id), user.name)));
    names.extend(agents.into_iter().map(|agent| ((GranteeKind::Agent, agent.id), agent.name)));
    for row in organization::Entity::find()
        .filter(organization::Column::Id.is_in(ids(GranteeKind::Organization)))
        .all(db)
        .await?
    {
        names.insert((GranteeKind::Organization, row.id), from_json::<OrganizationSettings>(&row.settings)?.name);
    }
    let name = |row: share::Model| {
        Some(NamedShare { grantee_name: names.get(&(row.grantee_kind, row.grantee_id.clone()))?.clone(), row })
    };
    Ok(shares.into_iter().filter_map(name).collect())
}
