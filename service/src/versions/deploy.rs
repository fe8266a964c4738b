//! Which version is live. Every change of that holds the agent's lock, so exactly one is.

use std::sync::Arc;

use ambit_entity::{AgentStatus, Time, VersionStatus, agent, version};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use serde_json::json;

use super::Version;
use super::edit::Locked;
use crate::access::{Admin, Caller, Edit, Inspect, Member, Permit, See};
use crate::agents::touch;
use crate::store::Tx;
use crate::{FaultCode, Page, Paged, Result, Service};

impl Service {
    pub async fn check_deployer(&self, permit: &Permit<Edit>) -> Result<()> {
        let organization = self.organization(&permit.agent().organization_id).await?;
        let may = !organization.settings.only_admins_deploy || permit.caller().is_admin_of(&organization.id);
        FaultCode::Forbidden.unless(may, "", "Only this organization's admins may deploy. Submit a draft to them.")
    }

    pub async fn deploy(
        &self,
        permit: &Permit<Edit>,
        id: &str,
        expected_revision: Option<i32>,
        accept_example: bool,
    ) -> Result<Arc<Version>> {
        self.check_deployer(permit).await?;
        let Locked { tx, agent, row, document } = self.lock_version(permit, id, expected_revision).await?;
        let example = document.example_line().filter(|_| row.status == VersionStatus::Draft);
        if let Some(line) = example.filter(|_| !accept_example) {
            let message = format!(
                "The version still has a template's invented facts: \"{line:.200}\". Remove them, or pass `acknowledgeExample: true`."
            );
            return Err(FaultCode::Conflict.at("acknowledgeExample", message));
        }
        self.check_tested(&tx, &agent, &row).await?;
        let detail = json!({"number": row.number, "revision": row.revision, "withExample": example.is_some()});
        make_live(&tx, permit.caller(), agent, row).await?;
        tx.commit_as(permit, "version.deploy", id, detail).await?;
        self.load_version(id).await
    }

    /// Deploys the version that was live last before this one.
    pub async fn roll_back(&self, permit: &Permit<Edit>) -> Result<Permit<See>> {
        self.check_deployer(permit).await?;
        let tx = self.store.begin_change().await?;
        let agent = tx.lock_agent(permit).await?;
        let archived = version::Entity::find()
            .filter(version::Column::AgentId.eq(&agent.id))
            .filter(version::Column::Status.eq(VersionStatus::Archived));
        let row = archived.order_by_desc(version::Column::Deployment).one(&*tx).await?;
        let row = row.ok_or_else(|| FaultCode::Conflict.because("There is no archived version to go back to."))?;
        let (id, detail) = (row.id.clone(), json!({"number": row.number, "revision": row.revision}));
        make_live(&tx, permit.caller(), agent, row).await?;
        tx.commit_as(permit, "version.roll_back", &id, detail).await?;
        self.permit(permit.caller(), &permit.agent().id).await
    }

    /// Asks the admins to deploy a draft. Saving it again withdraws the request.
    pub async fn submit(
        &self,
        permit: &Permit<Edit>,
        id: &str,
        expected_revision: Option<i32>,
    ) -> Result<Arc<Version>> {
        let Locked { tx, row, .. } = self.lock_version(permit, id, expected_revision).await?;
        FaultCode::Conflict.unless(row.status == VersionStatus::Draft, "id", "Only a draft can be submitted.")?;
        let detail = json!({"number": row.number, "revision": row.revision});
        tx.save(version::Model { submitted_by: permit.caller().identity().map(str::to_owned), ..row }).await?;
        tx.commit_as(permit, "version.submit", id, detail).await?;
        self.load_version(id).await
    }

    pub async fn submitted_versions(
        &self,
        admin: &Member<Admin>,
        page: &Page,
    ) -> Result<Paged<(Permit<Inspect>, Arc<Version>)>> {
        let agents = agent::Entity::find()
            .select_only()
            .column(agent::Column::Id)
            .filter(agent::Column::OrganizationId.eq(admin.organization_id()));
        let select = version::Entity::find()
            .filter(version::Column::SubmittedBy.is_not_null())
            .filter(version::Column::AgentId.in_subquery(agents.into_query()));
        let Paged { nodes: rows, has_next_page, end_cursor } =
            page.newest_first(&self.store.db, select, version::Column::Id).await?;
        let mut nodes = Vec::new();
        for version in self.with_documents(rows).await? {
            nodes.push((self.permit(admin.caller(), &version.row.agent_id).await?, version));
        }
        Ok(Paged { nodes, has_next_page, end_cursor })
    }
}

pub(crate) async fn make_live(tx: &Tx, caller: &Caller, agent: agent::Model, row: version::Model) -> Result<()> {
    // What was earned is evidence about the version that earned it.
    tx.take_back_autonomy(&agent.id, None).await?;
    let archive =
        version::Entity::update_many().col_expr(version::Column::Status, Expr::value(VersionStatus::Archived));
    let archive = archive
        .filter(version::Column::AgentId.eq(&agent.id))
        .filter(version::Column::Status.eq(VersionStatus::Deployed));
    let last = archive.exec_with_returning(&**tx).await?.pop().and_then(|old| old.deployment);
    let (deployment, deployed_by) = (Some(last.unwrap_or(0) + 1), caller.identity().map(str::to_owned));
    let status = if agent.status == AgentStatus::Draft { AgentStatus::Active } else { agent.status };
    touch(tx, agent::Model { status, deployed_version_id: Some(row.id.clone()), ..agent }).await?;
    tx.save(version::Model {
        status: VersionStatus::Deployed,
        deployment,
        deployed_at: Some(Time::now()),
        deployed_by,
        submitted_by: None,
        ..row
    })
    .await
}
