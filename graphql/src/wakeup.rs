use ambit_service::records::{Time, webhook};
use ambit_service::wakeups::{self, NewTrigger, Timing, TriggerSettings};
use ambit_service::webhooks::WebhookEvent;
use async_graphql::{Context, ID, Object};

use crate::limits::paged;
use crate::plumbing::{Called, DeletePayload, Result, attempt, connection, page, payload, record};

record! {
    /// How another system wakes an agent. Its runs act as whoever made it.
    Trigger(source: wakeups::Trigger) {
        /// It never changes.
        id: ID = source.row.id.into(),
        /// Where to POST events.
        url: String = source.url,
        /// What it is.
        settings: TriggerSettings = source.settings,
        /// Whether it takes signatures, and no key.
        signed: bool = source.row.sealed.is_some(),
        /// When it was turned off.
        revoked_at: Option<Time> = source.row.revoked_at,
    }
}

record! {
    /// Work that starts later, with nobody watching.
    Schedule(source: wakeups::Schedule) {
        /// It never changes.
        id: ID = source.row.id.into(),
        /// What the agent is told. Empty for one that it made in someone else's conversation.
        instructions: String = source.instructions,
        /// When it runs.
        timing: Timing = source.timing,
        /// Its next run.
        next_at: Time = source.row.next_at,
        /// How many runs are left, if it ends after a number of them.
        runs_left: Option<i32> = source.row.runs_left,
        /// The conversation in which the agent made it, and runs it. Null if each run starts its own.
        conversation_id: Option<ID> = source.row.conversation_id.map(ID),
    }
}

record! {
    /// Where an organization is told of events.
    Webhook(row: webhook::Model) {
        /// It never changes.
        id: ID = row.id.into(),
        /// Where events are posted.
        url: String = row.url,
        /// What it is told of.
        events: Vec<WebhookEvent> = serde_json::from_str(&row.events).unwrap_or_default(),
        /// The only agent whose events it gets.
        agent_id: Option<ID> = row.agent_id.map(ID),
        /// Why its latest delivery failed.
        last_error: Option<String> = row.last_error,
    }
}

connection!(TriggerConnection of Trigger);

payload! {
    /// The result of a change to a trigger.
    TriggerPayload {
        /// The trigger.
        trigger: Trigger,
        /// Its key, shown only when it is made.
        key: String,
    }
    /// A schedule that was made.
    SchedulePayload {
        /// The schedule.
        schedule: Schedule,
    }
    /// A webhook that was made.
    WebhookPayload {
        /// The webhook.
        webhook: Webhook,
        /// What its deliveries are signed with, shown only now.
        secret: String,
    }
}

#[derive(Default)]
pub(crate) struct Queries;

#[Object(name = "WakeupQueries")]
impl Queries {
    /// An agent's triggers, newest first. For editors.
    #[graphql(complexity = "paged(first, child_complexity)")]
    async fn triggers(
        &self,
        ctx: &Context<'_>,
        agent_id: ID,
        first: Option<i32>,
        after: Option<String>,
    ) -> Result<TriggerConnection> {
        Ok(Box::pin(ctx.service().triggers(&ctx.permit(&agent_id).await?, &page(first, after)))
            .await?
            .map(Trigger::of)
            .into())
    }

    /// An agent's schedules, of which it has at most 25. For editors.
    async fn schedules(&self, ctx: &Context<'_>, agent_id: ID) -> Result<Vec<Schedule>> {
        Ok(Box::pin(ctx.service().schedules(&ctx.permit(&agent_id).await?))
            .await?
            .into_iter()
            .map(Schedule::of)
            .collect())
    }

    /// The organization's webhooks. For admins.
    async fn webhooks(&self, ctx: &Context<'_>) -> Result<Vec<Webhook>> {
        Ok(Box::pin(ctx.service().webhooks(&ctx.member()?)).await?.into_iter().map(Webhook::of).collect())
    }
}

#[derive(Default)]
pub(crate) struct Mutations;

#[Object(name = "WakeupMutations")]
impl Mutations {
    /// Makes a trigger. With `signingSecret`, of at least 16 characters, it takes GitHub's signatures in place of a key.
    async fn trigger_create(
        &self,
        ctx: &Context<'_>,
        agent_id: ID,
        input: TriggerSettings,
        #[graphql(secret)] signing_secret: Option<String>,
    ) -> Result<TriggerPayload> {
        attempt(async {
            let NewTrigger { trigger, key } =
                ctx.service().create_trigger(&ctx.permit(&agent_id).await?, input, signing_secret).await?;
            Ok(TriggerPayload::new(Trigger::of(trigger), key))
        })
        .await
    }

    /// Stops a trigger, with those of its runs that have not ended.
    async fn trigger_revoke(&self, ctx: &Context<'_>, id: ID) -> Result<TriggerPayload> {
        attempt(async {
            Ok(TriggerPayload::new(Trigger::of(ctx.service().revoke_trigger(ctx.caller(), &id).await?), None))
        })
        .await
    }

    /// Schedules work for a deployed agent. Each run is a new conversation of the caller's.
    async fn schedule_create(
        &self,
        ctx: &Context<'_>,
        agent_id: ID,
        instructions: String,
        timing: Timing,
    ) -> Result<SchedulePayload> {
        attempt(async {
            Ok(SchedulePayload::new(Schedule::of(
                ctx.service().create_schedule(&ctx.permit(&agent_id).await?, instructions, timing).await?,
            )))
        })
        .await
    }

    /// Ends a schedule.
    async fn schedule_cancel(&self, ctx: &Context<'_>, id: ID) -> Result<DeletePayload> {
        attempt(async {
            ctx.service().cancel_schedule(ctx.caller(), &id).await.map(|()| DeletePayload::new(id.clone()))
        })
        .await
    }

    /// Has events posted to an address, for one agent or for all. For admins.
    async fn webhook_create(
        &self,
        ctx: &Context<'_>,
        url: String,
        events: Vec<WebhookEvent>,
        agent_id: Option<ID>,
    ) -> Result<WebhookPayload> {
        attempt(async {
            let (webhook, secret) =
                ctx.service().create_webhook(&ctx.member()?, url, events, agent_id.map(|id| id.0)).await?;
            Ok(WebhookPayload::new(Webhook::of(webhook), secret))
        })
        .await
    }

    /// Deletes a webhook, with the deliveries that are still being tried.
    async fn webhook_delete(&self, ctx: &Context<'_>, id: ID) -> Result<DeletePayload> {
        attempt(async {
            ctx.service().delete_webhook(&ctx.member()?, &id).await.map(|()| DeletePayload::new(id.clone()))
        })
        .await
    }
}
