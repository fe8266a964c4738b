use ambit_service::document::{Grant, Permission};
use ambit_service::evidence::{Access, AccessFilter, Exposure, GrantProposal, Replay, Runner};
use ambit_service::records::Time;
use ambit_service::versions::Guard;
use async_graphql::{Context, ID, Object};

use crate::limits::paged;
use crate::plumbing::{Called, Result, attempt, connection, page};
use crate::version::VersionPayload;

connection!(AccessRecordConnection of Access);
connection!(ExposureConnection of Exposure);

#[derive(Default)]
pub(crate) struct Queries;

#[Object(name = "EvidenceQueries")]
impl Queries {
    /// The narrowest form of a version's grants that would have allowed its agent's recorded work. For editors.
    #[graphql(complexity = 20000)]
    async fn grant_proposal(&self, ctx: &Context<'_>, version_id: ID, since: Option<Time>) -> Result<GrantProposal> {
        let (permit, version) = ctx.version(&version_id).await?;
        Ok(Box::pin(ctx.service().propose_grants(&permit, &version, since)).await?)
    }

    /// The agent's recorded queries that `grants`, or else the version's own, would refuse. It reads no record. For editors.
    #[graphql(complexity = 20000)]
    async fn grant_replay(&self, ctx: &Context<'_>, version_id: ID, grants: Option<Vec<Grant>>) -> Result<Replay> {
        let (permit, version) = ctx.version(&version_id).await?;
        Ok(Box::pin(ctx.service().replay_grants(&permit, &version, grants)).await?)
    }

    /// The same for a connection's new ceiling, over all of its agents. For admins.
    #[graphql(complexity = 20000)]
    async fn ceiling_replay(&self, ctx: &Context<'_>, account_id: ID, ceiling: Vec<Grant>) -> Result<Replay> {
        Ok(Box::pin(ctx.service().replay_ceiling(&ctx.member()?, &account_id, ceiling)).await?)
    }

    /// The deployed agents that can do any of `permissions`, or else anything, to `Object` or `Object.Field`. For admins.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn exposure(
        &self,
        ctx: &Context<'_>,
        target: String,
        permissions: Option<Vec<Permission>>,
        as_of: Option<Time>,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<ExposureConnection> {
        Ok(Box::pin(ctx.service().exposure(
            &ctx.member()?,
            &target,
            &permissions.unwrap_or_default(),
            as_of,
            &page(first, after),
        ))
        .await?
        .into())
    }

    /// Who can run a deployed agent. For admins.
    #[graphql(complexity = 1000)]
    async fn agent_runners(&self, ctx: &Context<'_>, agent_id: ID, as_of: Option<Time>) -> Result<Vec<Runner>> {
        Ok(Box::pin(ctx.service().runners(&ctx.member()?, &agent_id, as_of)).await?)
    }

    /// The organization's calls to the gate, newest first, such as those that touched one record. For admins.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn accesses(
        &self,
        ctx: &Context<'_>,
        filter: Option<AccessFilter>,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<AccessRecordConnection> {
        Ok(Box::pin(ctx.service().accesses(&ctx.member()?, filter.unwrap_or_default(), &page(first, after)))
            .await?
            .into())
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

#[Object(name = "EvidenceMutations")]
impl Mutations {
    /// Saves `grantProposal` as a draft's grants. Salesforce System gives way to Salesforce Data.
    async fn version_narrow_grants(
        &self,
        ctx: &Context<'_>,
        id: ID,
        since: Option<Time>,
        expected_revision: Option<i32>,
    ) -> Result<VersionPayload> {
        attempt(async {
            let (permit, version) = ctx.version(&id).await?;
            Ok(VersionPayload::of(
                &permit,
                ctx.service().narrow_grants(&permit, &version, Guard { expected_revision, live: false }, since).await?,
            ))
        })
        .await
    }
}
