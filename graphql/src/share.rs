use ambit_service::agents::{Grantee, KeyOptions, NamedShare};
use ambit_service::records::{CredentialKind, GranteeKind, ShareRole, Time, credential};
use async_graphql::{Context, ID, Object};

use crate::key::KeyStatus;
use crate::plumbing::{Called, Result, attempt, connection, payload, record};

record! {
    /// One grantee's access to an agent. It is never edited: add another, and revoke this one.
    Share(share: NamedShare) {
        /// It never changes.
        id: ID = share.row.id.into(),
        /// What it allows.
        role: ShareRole = share.row.role,
        /// What kind of grantee it names.
        grantee_kind: GranteeKind = share.row.grantee_kind,
        /// The grantee. Null for everyone.
        grantee_id: Option<ID> = Some(share.row.grantee_id).filter(|id| !id.is_empty()).map(ID),
        /// The grantee's name.
        grantee_name: String = share.grantee_name,
        /// Whether the grantee may name records and groups.
        host: bool = share.row.host,
        /// Whether it is the owner's entry, which cannot be revoked.
        is_owner: bool = share.row.owning,
        /// Whether a share key can be made on it.
        can_have_keys: bool = ambit_service::agents::can_have_keys(share.row.grantee_kind, share.row.role),
        /// When it was made.
        created_at: Time = share.row.created_at,
    }
}

record! {
    /// A secret with which a partner's server uses one agent, as the organization that it is shared with.
    ShareKey(row: credential::Model) {
        /// Whether it works.
        status: KeyStatus = KeyStatus::of(&row),
        /// It is not the secret.
        id: ID = row.id.into(),
        /// Its name for people.
        label: String = row.label,
        /// What it is for.
        description: Option<String> = row.description,
        /// The share whose access it has.
        share_id: Option<ID> = row.share_id.map(ID),
        /// Whether it may name records and groups.
        host: bool = row.host,
        /// The environment of its conversations.
        environment: Option<String> = row.environment,
        /// When it stops working.
        expires_at: Option<Time> = row.expires_at,
        /// When it was last used, to the minute.
        last_used_at: Option<Time> = row.last_used_at,
        /// When it was made.
        created_at: Time = row.created_at,
    }
}

record! {
    /// A secret with which anyone chats with an agent, as a visitor, until it expires.
    PreviewLink(row: credential::Model) {
        /// Whether it works.
        status: KeyStatus = KeyStatus::of(&row),
        /// It is not the secret.
        id: ID = row.id.into(),
        /// Its name for people.
        label: String = row.label,
        /// When it stops working.
        expires_at: Option<Time> = row.expires_at,
        /// When it was last used, to the minute.
        last_used_at: Option<Time> = row.last_used_at,
    }
}

connection!(ShareKeyConnection of ShareKey);
connection!(PreviewLinkConnection of PreviewLink);

payload! {
    /// The result of a change to a share.
    SharePayload {
        /// The share.
        share: Share,
    }

    /// The result of a change to a share key.
    ShareKeyPayload {
        /// The key.
        share_key: ShareKey,
        /// Its bearer token, shown only when it is made. It belongs on a server.
        secret: String,
    }

    /// The result of a change to a preview link.
    PreviewLinkPayload {
        /// The link.
        preview_link: PreviewLink,
        /// Its bearer token, shown only when it is made.
        secret: String,
        /// The chat page's address with that token, shown as seldom.
        url: String,
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

#[Object(name = "ShareMutations")]
impl Mutations {
    /// Gives someone access to an agent. Only an admin may set `host`.
    async fn share_create(
        &self,
        ctx: &Context<'_>,
        agent_id: ID,
        grantee: Grantee,
        role: ShareRole,
        #[graphql(default)] host: bool,
    ) -> Result<SharePayload> {
        attempt(async {
            Ok(SharePayload::new(Share::of(
                ctx.service().create_share(&ctx.permit(&agent_id).await?, grantee, role, host).await?,
            )))
        })
        .await
    }

    /// Takes that access away at once, with its keys.
    async fn share_revoke(&self, ctx: &Context<'_>, id: ID) -> Result<SharePayload> {
        attempt(async {
            let (permit, _) = ctx.service().share(ctx.caller(), &id).await?;
            Ok(SharePayload::new(Share::of(ctx.service().revoke_share(&permit, &id).await?)))
        })
        .await
    }

    /// Makes a key on a Run Only or View Only share with an organization. Only an admin may set `host` or `environment`.
    async fn share_key_create(
        &self,
        ctx: &Context<'_>,
        share_id: ID,
        label: String,
        description: Option<String>,
        expires_at: Option<Time>,
        #[graphql(default)] host: bool,
        environment: Option<String>,
    ) -> Result<ShareKeyPayload> {
        attempt(async {
            let (permit, share) = ctx.service().share(ctx.caller(), &share_id).await?;
            let made = ctx
                .service()
                .create_share_key(&permit, &share, KeyOptions { label, description, expires_at, host, environment })
                .await?;
            Ok(ShareKeyPayload::new(ShareKey::of(made.key), made.secret))
        })
        .await
    }

    /// Stops one key at once. Its share and the share's other keys stay.
    async fn share_key_revoke(&self, ctx: &Context<'_>, id: ID) -> Result<ShareKeyPayload> {
        attempt(async {
            Ok(ShareKeyPayload::new(
                ShareKey::of(ctx.service().revoke_agent_key(ctx.caller(), CredentialKind::ShareKey, &id).await?),
                None,
            ))
        })
        .await
    }

    /// Makes a link to the deployed version for visitors. The agent needs a monthly limit.
    async fn preview_link_create(
        &self,
        ctx: &Context<'_>,
        agent_id: ID,
        label: String,
        expires_at: Time,
    ) -> Result<PreviewLinkPayload> {
        attempt(async {
            let options = KeyOptions { label, expires_at: Some(expires_at), ..KeyOptions::default() };
            let made = ctx.service().create_preview_link(&ctx.permit(&agent_id).await?, options).await?;
            let url = ctx.service().chat_url(&agent_id, Some(&made.secret));
            Ok(PreviewLinkPayload::new(PreviewLink::of(made.key), made.secret, url))
        })
        .await
    }

    /// Stops a link at once, with the conversations that it started.
    async fn preview_link_revoke(&self, ctx: &Context<'_>, id: ID) -> Result<PreviewLinkPayload> {
        attempt(async {
            let link = ctx.service().revoke_agent_key(ctx.caller(), CredentialKind::PreviewLink, &id).await?;
            Ok(PreviewLinkPayload::new(PreviewLink::of(link), None, None))
        })
        .await
    }
}
