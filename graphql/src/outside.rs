#![allow(clippy::too_many_arguments, reason = "they are the fields' arguments")]

use ambit_service::access::{Edit, Permit};
use ambit_service::document::Risk;
use ambit_service::outside::{self, McpTool, SecretChange, ServiceInput, ServiceSettings};
use ambit_service::records::AccountStatus;
use ambit_service::versions::Guard;
use async_graphql::{Context, ID, Object};

use crate::plumbing::{Called, DeletePayload, Result, attempt, payload, record};
use crate::run::{Run, RunPayload};
use crate::version::VersionPayload;

record! {
    /// An agent's account at an OAuth 2 service. It acts as whoever signed in, for everyone who uses the agent.
    ServiceIntegration(link: outside::ServiceLink) {
        /// It never changes.
        id: ID = link.row.id.into(),
        /// Whether it works.
        status: AccountStatus = link.row.status,
        /// The service.
        settings: ServiceSettings = link.settings,
    }
}

payload! {
    /// The result of a change to an account at a service.
    ServiceIntegrationPayload {
        /// The account.
        service: ServiceIntegration,
        /// Where a person signs in, within 15 minutes. They come back to `/oauth/service/callback`.
        authorize_url: String,
    }
}

fn with_next_step(
    ctx: &Context<'_>,
    (permit, link): (Permit<Edit>, outside::ServiceLink),
) -> ambit_service::Result<ServiceIntegrationPayload> {
    let url = ctx.service().service_sign_in_url(&permit, &link)?;
    Ok(ServiceIntegrationPayload::new(ServiceIntegration::of(link), url))
}

#[derive(Default)]
pub(crate) struct Queries;

#[Object(name = "OutsideQueries")]
impl Queries {
    /// The tools that one of a version's MCP servers has now. For editors.
    #[graphql(complexity = 20000)]
    async fn mcp_tools(&self, ctx: &Context<'_>, version_id: ID, server: String) -> Result<Vec<McpTool>> {
        let (permit, version) = ctx.version(&version_id).await?;
        Ok(Box::pin(ctx.service().mcp_tools(&permit, &version, &server)).await?)
    }

    /// An agent's accounts at OAuth 2 services.
    async fn service_integrations(&self, ctx: &Context<'_>, agent_id: ID) -> Result<Vec<ServiceIntegration>> {
        Ok(Box::pin(ctx.service().service_links(&ctx.permit(&agent_id).await?))
            .await?
            .into_iter()
            .map(ServiceIntegration::of)
            .collect())
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

#[Object(name = "OutsideMutations")]
impl Mutations {
    /// Adds a secret to a version, or changes the one of this name. What is omitted is kept.
    async fn secret_set(
        &self,
        ctx: &Context<'_>,
        version_id: ID,
        name: String,
        #[graphql(secret)] value: Option<String>,
        description: Option<String>,
        enabled: Option<bool>,
        expected_revision: Option<i32>,
        #[graphql(default)] live: bool,
    ) -> Result<VersionPayload> {
        attempt(async {
            let ((permit, _), change) =
                (ctx.version(&version_id).await?, SecretChange { name, value, description, enabled });
            Ok(VersionPayload::of(
                &permit,
                ctx.service().set_secret(&permit, (&version_id, Guard { expected_revision, live }), change).await?,
            ))
        })
        .await
    }

    /// Takes a secret out of a version. It is erased once no version has it.
    async fn secret_remove(
        &self,
        ctx: &Context<'_>,
        version_id: ID,
        name: String,
        expected_revision: Option<i32>,
        #[graphql(default)] live: bool,
    ) -> Result<VersionPayload> {
        attempt(async {
            let (permit, _) = ctx.version(&version_id).await?;
            Ok(VersionPayload::of(
                &permit,
                ctx.service().remove_secret(&permit, (&version_id, Guard { expected_revision, live }), &name).await?,
            ))
        })
        .await
    }

    /// Gives a secret that the agent has asked for, for this conversation alone. It starts a run that lets the agent go on.
    async fn secret_provide(
        &self,
        ctx: &Context<'_>,
        conversation_id: ID,
        name: String,
        #[graphql(secret)] value: String,
    ) -> Result<RunPayload> {
        attempt(async {
            Ok(RunPayload::new(Run(ctx.service().provide_secret(ctx.caller(), &conversation_id, &name, value).await?)))
        })
        .await
    }

    /// Lets a version call one tool of an MCP server, as that is described now. With `fingerprint`, only as you read it.
    async fn mcp_tool_accept(
        &self,
        ctx: &Context<'_>,
        version_id: ID,
        server: String,
        tool: String,
        #[graphql(default_with = "Risk::Medium")] risk: Risk,
        fingerprint: Option<String>,
        expected_revision: Option<i32>,
        #[graphql(default)] live: bool,
    ) -> Result<VersionPayload> {
        attempt(async {
            let ((permit, version), guard) = (ctx.version(&version_id).await?, Guard { expected_revision, live });
            Ok(VersionPayload::of(
                &permit,
                ctx.service()
                    .accept_mcp_tool(&permit, (&version, guard), (&server, &tool), risk, fingerprint.as_deref())
                    .await?,
            ))
        })
        .await
    }

    /// Gives an agent an account at an OAuth 2 service. Its requests to the service's origins then carry the token.
    async fn service_integration_add(
        &self,
        ctx: &Context<'_>,
        agent_id: ID,
        settings: ServiceSettings,
        #[graphql(secret)] client_secret: Option<String>,
    ) -> Result<ServiceIntegrationPayload> {
        attempt(async {
            let permit = ctx.permit(&agent_id).await?;
            let link = ctx.service().add_service(&permit, ServiceInput { settings, client_secret }).await?;
            with_next_step(ctx, (permit, link))
        })
        .await
    }

    /// Starts a new sign-in, for an account that has lapsed.
    async fn service_integration_reconnect(&self, ctx: &Context<'_>, id: ID) -> Result<ServiceIntegrationPayload> {
        attempt(async { with_next_step(ctx, ctx.service().service_link(ctx.caller(), &id).await?) }).await
    }

    /// Erases an account's tokens.
    async fn service_integration_remove(&self, ctx: &Context<'_>, id: ID) -> Result<DeletePayload> {
        attempt(async {
            ctx.service().remove_service(ctx.caller(), &id).await.map(|()| DeletePayload::new(id.clone()))
        })
        .await
    }
}
