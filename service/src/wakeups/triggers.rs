//! How another system wakes an agent. A trigger can do nothing else.

use std::sync::Arc;

use ambit_entity::{Time, conversation, run, trigger};
use async_graphql::{InputObject, SimpleObject};
use hmac::Mac;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::access::{Caller, Chat, Edit, Permit, Source};
use crate::error::Faults;
use crate::patch::choices;
use crate::runs::{Conversation, Entry};
use crate::{Error, FaultCode, Page, Paged, Result, Service, digest, from_json, new_id, to_json, vault};

const HOUR_SECONDS: i64 = 3600;

choices! {
    /// Where a trigger's events go.
    TriggerMode {
        /// Each to a new conversation.
        #[default]
        NewConversation,
        /// To the conversation that the trigger's maker used last, or else a new one.
        LastConversation,
        /// All to one of its maker's conversations.
        OneConversation,
    }
}

/// What a trigger is.
#[derive(Clone, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "TriggerInput")]
pub struct TriggerSettings {
    /// Where events come from, such as `github`. The agent is told this. Letters, digits, dots and dashes.
    pub name: String,
    /// What it is for. The agent is told this too.
    pub description: Option<String>,
    /// Where its events go.
    #[graphql(default)]
    pub mode: TriggerMode,
    /// For ONE_CONVERSATION.
    pub conversation_id: Option<String>,
    /// The most events in any hour, from 1 to 3,600.
    #[graphql(default = 60)]
    pub per_hour: i32,
}

pub struct Trigger {
    pub row: trigger::Model,
    pub settings: TriggerSettings,
    pub url: String,
}

pub struct NewTrigger {
    pub trigger: Trigger,
    /// Absent for one that takes signatures.
    pub key: Option<String>,
}

/// An event, as it came.
pub struct Delivery<'a> {
    pub key: Option<&'a str>,
    /// `sha256=` and an HMAC of the body in hex.
    pub signature: Option<&'a str>,
    pub id: Option<&'a str>,
    pub body: &'a [u8],
}

impl Service {
    pub async fn triggers(&self, permit: &Permit<Edit>, page: &Page) -> Result<Paged<Trigger>> {
        let own = trigger::Entity::find().filter(trigger::Column::AgentId.eq(&permit.agent().id));
        page.newest_first(&self.store.db, own, trigger::Column::Id).await?.try_map(|row| self.read_trigger(row))
    }

    pub async fn create_trigger(
        &self,
        permit: &Permit<Edit>,
        settings: TriggerSettings,
        signing_secret: Option<String>,
    ) -> Result<NewTrigger> {
        let mut faults = Faults::under("");
        faults.text("signingSecret", &signing_secret, 16, 500);
        faults.move_to("input").require(
            crate::pattern!("^[A-Za-z0-9.-]{1,60}$").is_match(&settings.name),
            "name",
            "It takes up to 60 letters, digits, dots and dashes.",
        );
        faults.text("description", &settings.description, 0, 1000);
        faults.range("perHour", settings.per_hour, 1, 3600);
        let is_fixed = settings.mode == TriggerMode::OneConversation;
        faults.require(
            is_fixed == settings.conversation_id.is_some(),
            "conversationId",
            "It goes with ONE_CONVERSATION, which needs it.",
        );
        if let Some(id) = &settings.conversation_id {
            let is_this_agents =
                self.own_conversation(permit.caller(), id).await?.conversation.row.agent_id == permit.agent().id;
            faults.require(is_this_agents, "conversationId", "This conversation is with another agent.");
        }
        faults.finish()?;
        let (id, key) = (new_id("trg"), signing_secret.is_none().then(|| vault::new_secret("amb_trigger_")));
        let row = trigger::Model {
            sealed: signing_secret.map(|secret| self.vault.seal(&id, &secret)).transpose()?,
            key_hash: key.as_ref().map(|key| digest(&[key])),
            id,
            agent_id: permit.agent().id.clone(),
            principal: to_json(&permit.caller().source)?,
            settings: to_json(&settings)?,
            recent: "[]".into(),
            revoked_at: None,
            created_at: Time::now(),
        };
        let tx = self.store.begin().await?;
        tx.insert(row.clone()).await?;
        tx.commit_as(permit, "trigger.create", &row.id, json!(settings)).await?;
        Ok(NewTrigger { trigger: self.read_trigger(row)?, key })
    }

    /// Its runs that have not ended stop at their next step.
    pub async fn revoke_trigger(&self, caller: &Arc<Caller>, id: &str) -> Result<Trigger> {
        let row =
            trigger::Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("trigger"))?;
        let permit = self.permit::<Edit>(caller, &row.agent_id).await.map_err(|error| error.naming("trigger"))?;
        let tx = self.store.begin_change().await?;
        let mut row = tx.lock(trigger::Entity::find_by_id(id), "trigger").await?;
        row.revoked_at.get_or_insert_with(Time::now);
        tx.save(row.clone()).await?;
        tx.commit_as(&permit, "trigger.revoke", id, json!({})).await?;
        self.read_trigger(row)
    }

    /// Gives the id of the event's run, and whether an earlier delivery started it.
    pub async fn fire(&self, id: &str, delivery: Delivery<'_>) -> Result<(String, bool)> {
        let row = trigger::Entity::find_by_id(id).one(&self.store.db).await?.ok_or(Error::Unauthenticated)?;
        let is_genuine = match &row.sealed {
            Some(sealed) => {
                let given = delivery
                    .signature
                    .and_then(|text| hex::decode(text.trim().strip_prefix("sha256=")?).ok())
                    .unwrap_or_default();
                crate::webhooks::signature(self.vault.unseal::<String>(id, sealed)?.as_bytes(), delivery.body)?
                    .verify_slice(&given)
                    .is_ok()
            }
            None => delivery.key.is_some_and(|key| Some(digest(&[key.trim()])) == row.key_hash),
        };
        if !is_genuine {
            return Err(Error::Unauthenticated);
        }
        let permit = self.waking_permit(&Source::Trigger(id.to_owned()), &row.agent_id).await?;
        let text = str::from_utf8(delivery.body)
            .map_err(|_| FaultCode::Invalid.because("An event is UTF-8 text."))?
            .to_owned();
        let mut faults = Faults::under("");
        faults.text("body", &text, 0, self.limits.message_chars);
        faults.finish()?;

        // A signature covers the body alone, so whoever replays one can change any id that came with it.
        let event = if row.sealed.is_some() {
            digest(&[&text])
        } else {
            delivery.id.map_or_else(|| new_id("evt"), str::to_owned)
        };
        if let Some(earlier) = run::Entity::find()
            .filter(run::Column::IdempotencyKey.eq(digest(&[id, &event])))
            .one(&self.store.db)
            .await?
        {
            return Ok((earlier.id, true));
        }
        let TriggerSettings { name, description, mode, conversation_id, per_hour } = from_json(&row.settings)?;
        self.count_event(id, &digest(&[&event])[..16], per_hour).await?;
        let conversation_id = if mode == TriggerMode::LastConversation {
            self.last_conversation(&permit).await?
        } else {
            conversation_id
        };
        let cause = format!(
            "an event from {name}{}",
            description.map(|description| format!(" ({description})")).unwrap_or_default()
        );
        let run = self
            .wake(
                &permit,
                conversation_id.as_deref(),
                Entry::Woken { cause, text, is_input: true, depth: 1 },
                &[id, &event],
            )
            .await?;
        Ok((run.row.id.clone(), false))
    }

    /// Copies of one event that come together count once.
    async fn count_event(&self, id: &str, event: &str, per_hour: i32) -> Result<()> {
        let (tx, now) = (self.store.begin().await?, Time::now());
        let row = tx.lock(trigger::Entity::find_by_id(id), "trigger").await?;
        let mut recent: Vec<(Time, String)> = from_json(&row.recent)?;
        recent.retain(|(at, _)| now < at.plus_seconds(HOUR_SECONDS));
        if recent.iter().any(|(_, counted)| counted == event) {
            return Ok(());
        }
        if let Some((oldest, _)) = recent.first().filter(|_| recent.len() >= per_hour as usize) {
            let seconds = (oldest.plus_seconds(HOUR_SECONDS).0 - now.0).unsigned_abs() / 1000 + 1;
            return Err(Error::Overloaded(format!("This trigger takes {per_hour} events an hour."), seconds));
        }
        recent.push((now, event.to_owned()));
        tx.save(trigger::Model { recent: to_json(&recent)?, ..row }).await?;
        tx.commit().await
    }

    async fn last_conversation(&self, permit: &Permit<Chat>) -> Result<Option<String>> {
        let own = conversation::Entity::find().filter(conversation::Column::AgentId.eq(&permit.agent().id));
        let own = own
            .filter(conversation::Column::StarterId.eq(permit.caller().identity()))
            .order_by_desc(conversation::Column::ActiveAt);
        let own = own
            .limit(100)
            .all(&self.store.db)
            .await?
            .into_iter()
            .map(Conversation::read)
            .collect::<Result<Vec<_>>>()?;
        Ok(own
            .into_iter()
            .find(|own| !own.context.is_test() && own.context.environment == permit.caller().environment)
            .map(|own| own.row.id))
    }

    fn read_trigger(&self, row: trigger::Model) -> Result<Trigger> {
        Ok(Trigger {
            settings: from_json(&row.settings)?,
            url: self.address_of(&format!("/triggers/{}", row.id)).into(),
            row,
        })
    }
}
