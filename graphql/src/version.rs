use std::sync::Arc;

use ambit_service::access::{Edit, Inspect, Need, Permit, See};
use ambit_service::agents::ChatWindow;
use ambit_service::document::{Document, VersionPatch};
use ambit_service::records::{Time, VersionStatus};
use ambit_service::versions::{self, Change, Guard, Problem};
use ambit_service::{Error, FaultCode};
use async_graphql::{Context, ID, InputObject, Object, SimpleObject};

use crate::agent::Agent;
use crate::knowledge::KnowledgeFile;
use crate::limits::paged;
use crate::plumbing::{Ability, Called, DeletePayload, Result, attempt, connection, found, page, payload, record};

pub(crate) struct Version {
    permit: Permit<See>,
    version: Arc<versions::Version>,
}

/// What the caller may do with a version.
#[derive(SimpleObject)]
struct VersionAbilities {
    /// Save it. For the deployed one, with `live: true`.
    edit: Ability,
    /// Deploy it.
    deploy: Ability,
    /// Submit it to the admins.
    submit: Ability,
    /// Delete it.
    delete: Ability,
}

record! {
    /// One save of a version. It never changes.
    Revision(revision: versions::Revision) {
        /// Counted from 1 in each version.
        number: i32 = revision.number,
        /// The user who saved it.
        author_id: Option<ID> = revision.author_id.map(ID),
        /// When.
        created_at: Time = revision.created_at,
        /// What was saved.
        configuration: Arc<Document> = revision.document,
    }
}

/// One end of a diff.
#[derive(InputObject)]
struct RevisionInput {
    /// The version.
    version_id: ID,
    /// Its revision. Omitted: the latest.
    revision: Option<i32>,
}

connection!(VersionConnection of Version);
connection!(RevisionConnection of Revision);

payload! {
    /// The result of a change to a version.
    VersionPayload {
        /// The version as it is now.
        version: Version,
    }
}

impl VersionPayload {
    pub fn of(permit: &Permit<Edit>, version: Arc<versions::Version>) -> Self {
        Self::new(Version::new(permit, version))
    }
}

impl Version {
    pub fn new<N: Need>(permit: &Permit<N>, version: Arc<versions::Version>) -> Self {
        Self { permit: permit.seen(), version }
    }

    fn inspected<T>(&self, value: Option<T>) -> Option<T> {
        value.filter(|_| self.permit.to::<Inspect>().is_ok())
    }
}

/// A version at its latest revision. For a caller who may only run the agent, its configuration is an error.
#[Object]
impl Version {
    /// It never changes.
    async fn id(&self) -> ID {
        ID::from(&self.version.row.id)
    }

    /// Counted from 1 in each agent.
    async fn number(&self) -> i32 {
        self.version.row.number
    }

    /// Where it stands.
    async fn status(&self) -> VersionStatus {
        self.version.row.status
    }

    /// Its latest revision, which is the value for `expectedRevision`.
    async fn revision(&self) -> i32 {
        self.version.row.revision
    }

    /// Its agent.
    async fn agent(&self, ctx: &Context<'_>) -> Result<Agent> {
        Ok(Agent::new(ctx.permit(&self.version.row.agent_id).await?))
    }

    /// When it was started.
    async fn created_at(&self) -> Time {
        self.version.row.created_at
    }

    /// When it was last deployed.
    async fn deployed_at(&self) -> Option<Time> {
        self.version.row.deployed_at
    }

    /// The user who last deployed it.
    async fn deployed_by(&self) -> Option<ID> {
        self.inspected(self.version.row.deployed_by.as_ref().map(ID::from))
    }

    /// The user who has asked the admins to deploy this revision.
    async fn submitted_by(&self) -> Option<ID> {
        self.inspected(self.version.row.submitted_by.as_ref().map(ID::from))
    }

    /// Its files.
    async fn knowledge_files(&self, ctx: &Context<'_>) -> Result<Vec<KnowledgeFile>> {
        Ok(ctx
            .service()
            .files(&self.permit.to()?, &self.version)
            .await?
            .iter()
            .cloned()
            .map(KnowledgeFile::of)
            .collect())
    }

    /// Its secrets, without their values.
    async fn secrets(&self, ctx: &Context<'_>) -> Result<Vec<ambit_service::document::SecretRef>> {
        Ok(ctx.service().version_secrets(&self.permit.to()?, &self.version).await?)
    }

    /// What its chat window would show.
    async fn chat_window(&self, ctx: &Context<'_>) -> Result<ChatWindow> {
        Ok(ctx.service().version_window(&self.permit.to()?, &self.version).await?)
    }

    /// What will not work as meant. It asks no org.
    async fn problems(&self, ctx: &Context<'_>) -> Result<Vec<Problem>> {
        Ok(Box::pin(ctx.service().problems(&self.permit.to()?, &self.version)).await?)
    }

    /// The names in its grants and datasets that do not fit the org's schema or the gate. For editors.
    #[graphql(complexity = 2000)]
    async fn schema_problems(&self, ctx: &Context<'_>) -> Result<Vec<Problem>> {
        Ok(Box::pin(ctx.service().check_against_orgs(&self.permit.to()?, &self.version)).await?)
    }

    /// Its saves, newest first.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn revisions(
        &self,
        ctx: &Context<'_>,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<RevisionConnection> {
        Ok(ctx
            .service()
            .revisions(&self.permit.to()?, &self.version, &page(first, after))
            .await?
            .map(Revision::of)
            .into())
    }

    /// What the caller may do with it.
    async fn viewer_can(&self, ctx: &Context<'_>) -> Result<VersionAbilities> {
        let (service, status, edit) = (ctx.service(), self.version.row.status, || self.permit.to::<Edit>());
        let unless = |stops: bool, why: &str| {
            edit().and(if stops { Err(FaultCode::Conflict.because(why)) } else { Ok::<_, Error>(()) })
        };
        let is_deployed = status == VersionStatus::Deployed;
        Ok(VersionAbilities {
            edit: Ability::of(async { service.check_editable(&edit()?, status).await }.await)?,
            deploy: Ability::of(
                async { service.check_deployer(&edit()?).await }
                    .await
                    .and(unless(is_deployed, "It is deployed already.")),
            )?,
            submit: Ability::of(unless(status != VersionStatus::Draft, "Only a draft can be submitted."))?,
            delete: Ability::of(async { service.check_deletable(&edit()?, &self.version).await }.await)?,
        })
    }

    #[graphql(flatten)]
    async fn configuration(&self, ctx: &Context<'_>) -> Result<Arc<Document>> {
        Ok(ctx.service().configuration(&self.permit.to()?, &self.version).await?)
    }
}

#[derive(Default)]
pub(crate) struct Queries;

#[Object(name = "VersionQueries")]
impl Queries {
    /// One version.
    async fn version(&self, ctx: &Context<'_>, id: ID) -> Result<Option<Version>> {
        found(ctx.version::<Inspect>(&id).await.map(|(permit, version)| Version::new(&permit, version)))
    }

    /// How two revisions differ, field by field. They may be of different versions or agents.
    async fn version_diff(&self, ctx: &Context<'_>, from: RevisionInput, to: RevisionInput) -> Result<Vec<Change>> {
        Ok(ctx.service().diff(ctx.caller(), [(&from.version_id, from.revision), (&to.version_id, to.revision)]).await?)
    }

    /// Drafts that builders have asked to have deployed. For admins.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn submitted_versions(
        &self,
        ctx: &Context<'_>,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<VersionConnection> {
        let versions = ctx.service().submitted_versions(&ctx.member()?, &page(first, after)).await?;
        Ok(versions.map(|(permit, version)| Version::new(&permit, version)).into())
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

#[Object(name = "VersionMutations")]
impl Mutations {
    /// Starts a draft from another version's latest revision.
    async fn version_create(
        &self,
        ctx: &Context<'_>,
        from_id: ID,
        expected_revision: Option<i32>,
    ) -> Result<VersionPayload> {
        attempt(async {
            let (permit, _) = ctx.version(&from_id).await?;
            Ok(VersionPayload::of(&permit, ctx.service().create_version(&permit, &from_id, expected_revision).await?))
        })
        .await
    }

    /// Saves a revision. A stale `expectedRevision` is a CONFLICT. The deployed version changes only with `live: true`.
    async fn version_update(
        &self,
        ctx: &Context<'_>,
        id: ID,
        patch: Box<VersionPatch>,
        expected_revision: Option<i32>,
        #[graphql(default)] live: bool,
        #[graphql(default)] confirm_salesforce_system: bool,
    ) -> Result<VersionPayload> {
        attempt(async {
            let (permit, _) = ctx.version(&id).await?;
            let guard = Guard { expected_revision, live };
            Ok(VersionPayload::of(
                &permit,
                ctx.service().update_version(&permit, &id, guard, *patch, confirm_salesforce_system).await?,
            ))
        })
        .await
    }

    /// Makes it the one that answers, and archives the one that did. An archived version may be deployed again.
    async fn version_deploy(
        &self,
        ctx: &Context<'_>,
        id: ID,
        expected_revision: Option<i32>,
        #[graphql(default)] acknowledge_example: bool,
    ) -> Result<VersionPayload> {
        attempt(async {
            let (permit, _) = ctx.version(&id).await?;
            Ok(VersionPayload::of(
                &permit,
                ctx.service().deploy(&permit, &id, expected_revision, acknowledge_example).await?,
            ))
        })
        .await
    }

    /// Asks the admins to deploy a draft. Saving it again withdraws the request.
    async fn version_submit(
        &self,
        ctx: &Context<'_>,
        id: ID,
        expected_revision: Option<i32>,
    ) -> Result<VersionPayload> {
        attempt(async {
            let (permit, _) = ctx.version(&id).await?;
            Ok(VersionPayload::of(&permit, ctx.service().submit(&permit, &id, expected_revision).await?))
        })
        .await
    }

    /// Deletes a version that is not deployed, with the files that no other version has.
    async fn version_delete(&self, ctx: &Context<'_>, id: ID, expected_revision: Option<i32>) -> Result<DeletePayload> {
        attempt(async {
            ctx.service()
                .delete_version(&ctx.version(&id).await?.0, &id, expected_revision)
                .await
                .map(|()| DeletePayload::new(id.clone()))
        })
        .await
    }
}
