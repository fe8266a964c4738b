//! Making versions, and saving revisions of them.

use std::sync::Arc;

use ambit_entity::{Time, VersionStatus, agent, revision, secret, version};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};
use serde_json::json;

use super::{Version, differences};
use crate::access::{Caller, Edit, Permit};
use crate::agents::touch;
use crate::document::{Document, Tool, VersionPatch};
use crate::error::Faults;
use crate::knowledge::Held;
use crate::store::Tx;
use crate::{FaultCode, Result, Service, new_id, to_json};

/// What the caller believes of the version that they are changing.
#[derive(Clone, Copy, Default)]
pub struct Guard {
    pub expected_revision: Option<i32>,
    /// They mean to change it even though it is deployed.
    pub live: bool,
}

/// A version under its agent's lock.
pub(crate) struct Locked {
    pub tx: Tx,
    pub agent: agent::Model,
    pub row: version::Model,
    pub document: Arc<Document>,
}

impl Faults {
    pub(crate) fn confirm_system(&mut self, document: &Document, confirmed: bool) {
        let message = "Salesforce System ignores the grants. Pass `confirmSalesforceSystem: true` to turn it on.";
        self.require(confirmed || !document.has(Tool::SalesforceSystem), "tools", message);
    }
}

impl Tx {
    /// Adds a draft. The caller saves the agent.
    pub(crate) async fn add_version(
        &self,
        author: &Caller,
        agent: &mut agent::Model,
        document: &Document,
        files: &[Held],
    ) -> Result<String> {
        agent.last_version_number += 1;
        agent.latest_version_id = new_id("ver");
        let mut row = version::Model {
            files_hash: 0,
            id: agent.latest_version_id.clone(),
            agent_id: agent.id.clone(),
            number: agent.last_version_number,
            status: VersionStatus::Draft,
            revision: 1,
            deployment: None,
            deployed_at: None,
            deployed_by: None,
            submitted_by: None,
            created_at: Time::now(),
        };
        self.add_revision(author, &row, document).await?;
        self.hold(&mut row, 1, files).await?;
        self.insert(row).await?;
        Ok(agent.latest_version_id.clone())
    }

    async fn add_revision(&self, author: &Caller, version: &version::Model, document: &Document) -> Result<()> {
        let (version_id, agent_id, author_id) =
            (version.id.clone(), version.agent_id.clone(), author.identity().map(str::to_owned));
        let (number, document) = (version.revision, to_json(document)?);
        self.insert(revision::Model { version_id, number, agent_id, document, author_id, created_at: Time::now() })
            .await
    }
}

impl Service {
    pub async fn create_version(
        &self,
        permit: &Permit<Edit>,
        from_id: &str,
        expected_revision: Option<i32>,
    ) -> Result<Arc<Version>> {
        let Locked { tx, mut agent, row, document } = self.lock_version(permit, from_id, expected_revision).await?;
        let files = Held::at(&*tx, from_id, row.revision).await?;
        let id = tx.add_version(permit.caller(), &mut agent, &document, &files).await?;
        let detail = json!({"number": agent.last_version_number, "fromId": from_id, "fromRevision": row.revision});
        touch(&tx, agent).await?;
        tx.commit_as(permit, "version.create", &id, detail).await?;
        self.load_version(&id).await
    }

    pub async fn update_version(
        &self,
        permit: &Permit<Edit>,
        id: &str,
        guard: Guard,
        patch: VersionPatch,
        confirm_system: bool,
    ) -> Result<Arc<Version>> {
        let locked = self.lock_for_edit(permit, id, guard).await?;
        let (mut document, mut faults) = ((*locked.document).clone(), Faults::under("patch"));
        patch.apply(&mut document, &mut faults);
        faults.confirm_system(&document, confirm_system || locked.document.has(Tool::SalesforceSystem));
        let models = [
            ("model", &document.model, &locked.document.model),
            ("backupModel", &document.backup_model, &locked.document.backup_model),
        ];
        for (field, id, _) in models.into_iter().filter(|(_, new, old)| new != old) {
            faults.require(
                id.as_ref().is_none_or(|id| self.models.get(id).is_some()),
                field,
                "There is no such model. `modelCatalogue` lists them.",
            );
        }
        self.revise(permit, locked, document, faults).await
    }

    /// The version's revisions stay, since runs name them.
    pub async fn delete_version(&self, permit: &Permit<Edit>, id: &str, expected_revision: Option<i32>) -> Result<()> {
        let version = self.load_version(id).await?;
        if version.row.agent_id == permit.agent().id {
            self.check_deletable(permit, &version).await?;
        }
        let Locked { mut tx, mut agent, mut row, .. } = self.lock_version(permit, id, expected_revision).await?;
        agent.latest_version_id = latest_without(&*tx, &row).await?;
        let files = tx.let_go(&mut row, None).await?;
        self.release_files(&mut tx, files).await?;
        release_secrets(&tx, &row, &Document::default()).await?;
        version::Entity::delete_by_id(id).exec(&*tx).await?;
        touch(&tx, agent).await?;
        tx.commit_as(permit, "version.delete", id, json!({ "number": row.number })).await
    }

    pub async fn check_deletable(&self, permit: &Permit<Edit>, version: &Version) -> Result<()> {
        // An earlier version is what a rollback needs.
        if version.row.status == VersionStatus::Archived {
            self.check_deployer(permit).await?;
        }
        latest_without(&self.store.db, &version.row).await.map(drop)
    }

    /// Why the caller may not change this version, even with `live`.
    pub async fn check_editable(&self, permit: &Permit<Edit>, status: VersionStatus) -> Result<()> {
        // A rollback must bring back what was live, and nothing else.
        FaultCode::Conflict.unless(
            status != VersionStatus::Archived,
            "id",
            "An archived version cannot change. Start a new version from it.",
        )?;
        if status == VersionStatus::Deployed {
            let rules = &self.organization(&permit.agent().organization_id).await?.settings;
            let refusal = "This organization forbids live edits. Start a new version.";
            FaultCode::Forbidden.unless(rules.allow_live_edits, "live", refusal)?;
            let refusal =
                "This organization deploys only tested revisions, so it allows no live edit. Start a new version.";
            FaultCode::Forbidden.unless(
                rules.deploy_needs == crate::evaluations::DeployNeeds::Nothing,
                "live",
                refusal,
            )?;
            self.check_deployer(permit).await?;
        }
        Ok(())
    }

    pub(crate) async fn lock_version(
        &self,
        permit: &Permit<Edit>,
        id: &str,
        expected_revision: Option<i32>,
    ) -> Result<Locked> {
        let tx = self.store.begin_change().await?;
        let agent = tx.lock_agent(permit).await?;
        let row =
            tx.lock(version::Entity::find_by_id(id).filter(version::Column::AgentId.eq(&agent.id)), "version").await?;
        let is_current = expected_revision.is_none_or(|expected| expected == row.revision);
        FaultCode::Conflict.unless(
            is_current,
            "expectedRevision",
            format!("The version is at revision {} now.", row.revision),
        )?;
        // The revision may be from a job of the same group, whose commit can still fail. So it is not cached.
        let stored = tx.lock(revision::Entity::find_by_id((row.id.clone(), row.revision)), "revision").await?;
        Ok(Locked { document: Arc::new(crate::from_json(&stored.document)?), tx, agent, row })
    }

    pub(crate) async fn lock_for_edit(&self, permit: &Permit<Edit>, id: &str, guard: Guard) -> Result<Locked> {
        let locked = self.lock_version(permit, id, guard.expected_revision).await?;
        self.check_editable(permit, locked.row.status).await?;
        let message = "This version is deployed. Pass `live: true` to change it in place, or start a new version.";
        FaultCode::Conflict.unless(guard.live || locked.row.status != VersionStatus::Deployed, "live", message)?;
        Ok(locked)
    }

    pub(crate) async fn revise(
        &self,
        permit: &Permit<Edit>,
        locked: Locked,
        mut document: Document,
        mut faults: Faults,
    ) -> Result<Arc<Version>> {
        let Locked { tx, agent, row, document: before } = locked;
        document.turn_on_tools(&before);
        document.check(&self.limits, &mut faults);
        faults.finish()?;
        // What an admin is asked to deploy must be what was submitted.
        let row = version::Model { revision: row.revision + 1, submitted_by: None, ..row };
        tx.add_revision(permit.caller(), &row, &document).await?;
        tx.save(row.clone()).await?;
        if row.status == VersionStatus::Deployed {
            tx.take_back_autonomy(&agent.id, None).await?;
        }
        if before.secrets != document.secrets {
            release_secrets(&tx, &row, &document).await?;
        }
        touch(&tx, agent).await?;
        let mut fields: Vec<String> = differences(&*before, &document)?
            .into_iter()
            .filter_map(|change| change.field.into_iter().next())
            .collect();
        fields.dedup();
        let detail = json!({"revision": row.revision, "live": row.status == VersionStatus::Deployed, "fields": fields});
        tx.commit_as(permit, "version.update", &row.id, detail).await?;
        if document.has(Tool::Code) && (document.python_packages != before.python_packages || !before.has(Tool::Code)) {
            let (service, packages) = (self.clone(), document.python_packages.clone());
            tokio::spawn(async move { service.sandbox.install(&packages).await });
        }
        Ok(Arc::new(Version { row, document: Arc::new(document) }))
    }
}

/// Erases the agent's secrets that neither `document` nor any other version names.
async fn release_secrets(tx: &Tx, version: &version::Model, document: &Document) -> Result<()> {
    let mut kept = document.secrets.clone();
    let others = version::Entity::find()
        .filter(version::Column::AgentId.eq(&version.agent_id))
        .filter(version::Column::Id.ne(&version.id));
    for other in others.all(&**tx).await? {
        let stored = tx.lock(revision::Entity::find_by_id((other.id, other.revision)), "revision").await?;
        kept.extend(crate::from_json::<Document>(&stored.document)?.secrets);
    }
    let kept: std::collections::HashSet<String> = kept.into_iter().map(|secret| secret.id).collect();
    let own = secret::Entity::delete_many()
        .filter(secret::Column::AgentId.eq(&version.agent_id))
        .filter(secret::Column::ConversationId.is_null());
    Ok(own.filter(secret::Column::Id.is_not_in(kept)).exec(&**tx).await.map(drop)?)
}

/// The version that would be the agent's latest if this one were deleted.
async fn latest_without(db: &impl sea_orm::ConnectionTrait, row: &version::Model) -> Result<String> {
    FaultCode::Conflict.unless(
        row.status != VersionStatus::Deployed,
        "id",
        "The deployed version cannot be deleted.",
    )?;
    let others = version::Entity::find()
        .filter(version::Column::AgentId.eq(&row.agent_id))
        .filter(version::Column::Id.ne(&row.id));
    let newest = others.order_by_desc(version::Column::Number).one(db).await?;
    Ok(newest.ok_or_else(|| FaultCode::Conflict.at("id", "An agent's only version cannot be deleted."))?.id)
}
