//! Telling other systems of events, signed as Standard Webhooks.

use std::sync::Arc;
use std::time::Duration;

use ambit_entity::{Time, webhook};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, Mac};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};
use serde_json::{Value, json};

use crate::access::{Admin, Member, See};
use crate::error::Faults;
use crate::jobs::Task;
use crate::patch::choices;
use crate::store::Tx;
use crate::{Error, FaultCode, Result, Service, from_json, new_id, to_json};

const MOST_WEBHOOKS: usize = 100;
const PATIENCE: Duration = Duration::from_secs(15);

choices! {
    /// What a webhook can be told of. Dry runs tell of nothing.
    WebhookEvent {
        /// `run.ended`
        #[default]
        RunEnded,
        /// `approval.requested`
        ApprovalRequested,
        /// `handover.requested`
        HandoverRequested,
        /// `lead.saved`
        LeadSaved,
    }
}

pub(crate) fn signature(secret: &[u8], message: &[u8]) -> Result<Hmac<sha2::Sha256>> {
    Ok(Hmac::new_from_slice(secret).map_err(|error| anyhow::anyhow!(error))?.chain_update(message))
}

impl Service {
    pub async fn webhooks(&self, admin: &Member<Admin>) -> Result<Vec<webhook::Model>> {
        Ok(of(admin.organization_id()).all(&self.store.db).await?)
    }

    /// Also gives its signing secret, this once.
    pub async fn create_webhook(
        &self,
        admin: &Member<Admin>,
        url: String,
        events: Vec<WebhookEvent>,
        agent_id: Option<String>,
    ) -> Result<(webhook::Model, String)> {
        let mut faults = Faults::under("");
        faults.address("url", &url, &self.outbound);
        faults.require(!events.is_empty(), "events", "Name at least one event.");
        if let Some(id) = &agent_id {
            let is_own =
                self.permit::<See>(admin.caller(), id).await?.agent().organization_id == admin.organization_id();
            faults.require(is_own, "agentId", "This agent is another organization's.");
        }
        faults.at_most("", self.webhooks(admin).await?.len() + 1, MOST_WEBHOOKS);
        faults.finish()?;
        let (id, secret, organization_id) =
            (new_id("whk"), rand::random::<[u8; 32]>(), admin.organization_id().to_owned());
        let sealed = self.vault.seal(&id, &secret)?;
        let row = webhook::Model {
            id,
            organization_id,
            agent_id,
            url,
            events: to_json(&events)?,
            sealed,
            last_error: None,
            created_at: Time::now(),
        };
        let tx = self.store.begin_change().await?;
        tx.insert(row.clone()).await?;
        // The path of such an address is often a secret.
        let host = row.url.parse().ok().map(|url| ambit_outbound::authority(&url));
        tx.commit_as(admin, "webhook.create", &row.id, json!({"host": host, "events": events})).await?;
        Ok((row, format!("whsec_{}", STANDARD.encode(secret))))
    }

    pub async fn delete_webhook(&self, admin: &Member<Admin>, id: &str) -> Result<()> {
        let tx = self.store.begin_change().await?;
        tx.lock(of(admin.organization_id()).filter(webhook::Column::Id.eq(id)), "webhook").await?;
        webhook::Entity::delete_by_id(id).exec(&*tx).await?;
        tx.commit_as(admin, "webhook.delete", id, json!({})).await
    }

    /// Adds a delivery for each webhook that wants the event to the job that makes it true.
    pub(crate) async fn emit(
        &self,
        tx: &mut Tx,
        (organization_id, agent_id): (&str, &str),
        event: WebhookEvent,
        data: impl Fn() -> Value,
    ) -> Result<()> {
        let load = || async { Ok(Arc::from(of(organization_id).all(&self.store.db).await?)) };
        for webhook in self.caches.webhooks.get(&self.store, &organization_id.to_owned(), load).await?.iter() {
            if webhook.agent_id.as_ref().is_none_or(|only| only == agent_id)
                && from_json::<Vec<WebhookEvent>>(&webhook.events)?.contains(&event)
            {
                let (kind, mut data) = (heck::AsSnakeCase(format!("{event:?}")).to_string().replace('_', "."), data());
                data["agentId"] = agent_id.into();
                let body = json!({"type": kind, "timestamp": Time::now().utc(), "data": data}).to_string();
                Box::pin(self.add_job(
                    tx,
                    new_id("msg"),
                    &Task::Deliver { webhook_id: webhook.id.clone(), body },
                    Time::now(),
                ))
                .await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn deliver(&self, webhook_id: &str, message_id: &str, body: String) -> Result<()> {
        let webhook = webhook::Entity::find_by_id(webhook_id)
            .one(&self.store.db)
            .await?
            .ok_or_else(|| Error::missing("webhook"))?;
        let (secret, seconds) = (self.vault.unseal::<Vec<u8>>(&webhook.id, &webhook.sealed)?, Time::now().0 / 1000);
        let signed = signature(&secret, format!("{message_id}.{seconds}.{body}").as_bytes())?.finalize().into_bytes();
        let send = async {
            let request =
                self.outbound.request(reqwest::Method::POST, webhook.url.parse().map_err(anyhow::Error::from)?)?;
            let request = request.header("webhook-id", message_id).header("webhook-timestamp", seconds);
            let request = request
                .header("webhook-signature", format!("v1,{}", STANDARD.encode(signed)))
                .header("content-type", "application/json");
            let status =
                request.timeout(PATIENCE).body(body).send().await.map_err(ambit_outbound::Error::from)?.status();
            FaultCode::Conflict.unless(status.is_success(), "", format!("It answered {status}."))
        };
        let result = send.await;
        let last_error = result.as_ref().err().map(ToString::to_string);
        if last_error != webhook.last_error {
            let (tx, note) = (self.store.begin().await?, webhook::Entity::update_many());
            note.col_expr(webhook::Column::LastError, Expr::value(last_error))
                .filter(webhook::Column::Id.eq(webhook_id))
                .exec(&*tx)
                .await?;
            tx.commit().await?;
        }
        result
    }
}

fn of(organization_id: &str) -> sea_orm::Select<webhook::Entity> {
    webhook::Entity::find()
        .filter(webhook::Column::OrganizationId.eq(organization_id))
        .order_by_asc(webhook::Column::Id)
}
