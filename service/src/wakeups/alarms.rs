//! Schedules, follow-ups and heartbeats. Each is a row that says when to wake an agent next.

use std::sync::Arc;
use std::time::Duration;

use ambit_entity::alarm::{Column, Entity, Model};
use ambit_entity::{Time, agent};
use sea_orm::{ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Timing;
use crate::access::{Caller, Edit, Permit};
use crate::document::Tool;
use crate::error::Faults;
use crate::runs::{Entry, Lease};
use crate::store::Tx;
use crate::{Error, FaultCode, Result, Service, from_json, new_id, to_json};

const POLL_EVERY: Duration = Duration::from_secs(1);
const MOST_SCHEDULES: u64 = 25;
/// An agent that only ever wakes itself stops after this many turns.
const LONGEST_CHAIN: u32 = 24;

#[derive(Serialize, Deserialize)]
struct Purpose {
    /// The tool that set it, which must still be on. An editor's has none.
    tool: Option<Tool>,
    text: String,
    depth: u32,
    /// A heartbeat is moot once the conversation has gone past this run.
    position: i32,
}

pub struct Schedule {
    pub row: Model,
    pub instructions: String,
    pub timing: Timing,
}

impl Schedule {
    fn read(row: Model) -> Result<Self> {
        Ok(Self { instructions: from_json::<Purpose>(&row.purpose)?.text, timing: from_json(&row.timing)?, row })
    }
}

fn schedules_of(agent_id: &str) -> sea_orm::Select<Entity> {
    Entity::find().filter(Column::AgentId.eq(agent_id)).filter(Column::IsSchedule.eq(true)).order_by_asc(Column::Id)
}

fn new_schedule(agent_id: &str, principal: String, purpose: Purpose, mut timing: Timing) -> Result<Model> {
    let (mut faults, now) = (Faults::under(""), Time::now());
    faults.text("instructions", &purpose.text, 1, 8000);
    faults.move_to("timing");
    let (next_at, agent_id, purpose) = (timing.start(now, faults)?, agent_id.to_owned(), to_json(&purpose)?);
    Ok(Model {
        id: new_id("sch"),
        agent_id,
        conversation_id: None,
        principal,
        purpose,
        timing: to_json(&timing)?,
        is_schedule: true,
        runs_left: timing.runs,
        next_at,
        created_at: now,
    })
}

async fn add_schedule(tx: &Tx, row: Model) -> Result<()> {
    tx.lock(agent::Entity::find_by_id(&row.agent_id), "agent").await?;
    let has_room = schedules_of(&row.agent_id).count(&**tx).await? < MOST_SCHEDULES;
    FaultCode::LimitReached.unless(has_room, "", format!("An agent has at most {MOST_SCHEDULES} schedules."))?;
    tx.insert_once([row]).await
}

impl Service {
    /// What a conversation's own schedule says is for those who may read that conversation.
    pub async fn schedules(&self, permit: &Permit<Edit>) -> Result<Vec<Schedule>> {
        let mut schedules = Vec::new();
        for row in schedules_of(&permit.agent().id).all(&self.store.db).await? {
            let mut schedule = Schedule::read(row)?;
            if let Some(id) = &schedule.row.conversation_id
                && !self.sight(permit.caller(), id).await.is_ok_and(|sight| sight.is_own)
            {
                schedule.instructions.clear();
            }
            schedules.push(schedule);
        }
        Ok(schedules)
    }

    /// Each of its runs is a new conversation of the caller's.
    pub async fn create_schedule(
        &self,
        permit: &Permit<Edit>,
        instructions: String,
        timing: Timing,
    ) -> Result<Schedule> {
        self.propose(&permit.to()?, &Default::default()).await?;
        let purpose = Purpose { tool: None, text: instructions, depth: 0, position: 0 };
        let row = new_schedule(&permit.agent().id, to_json(&permit.caller().source)?, purpose, timing)?;
        let tx = self.store.begin().await?;
        add_schedule(&tx, row.clone()).await?;
        tx.commit_as(permit, "schedule.create", &row.id, json!({ "nextAt": row.next_at.utc() })).await?;
        Schedule::read(row)
    }

    pub async fn cancel_schedule(&self, caller: &Arc<Caller>, id: &str) -> Result<()> {
        let row = Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("schedule"))?;
        let permit = self.permit::<Edit>(caller, &row.agent_id).await.map_err(|error| error.naming("schedule"))?;
        let tx = self.store.begin().await?;
        Entity::delete_by_id(id).exec(&*tx).await?;
        tx.commit_as(&permit, "schedule.cancel", id, json!({})).await
    }

    pub(crate) async fn keep_waking(self) {
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            let due = Entity::find()
                .filter(Column::NextAt.lte(Time::now()))
                .order_by_asc(Column::NextAt)
                .limit(200)
                .all(&self.store.db)
                .await;
            for result in futures::future::join_all(due.unwrap_or_default().iter().map(|alarm| self.ring(alarm))).await
            {
                result.unwrap_or_else(|error| tracing::warn!("an alarm failed, and will be tried again: {error}"));
            }
        }
    }

    /// The run is stored first, and the alarm moves on after. A crash between the two finds the same run again.
    async fn ring(&self, alarm: &Model) -> Result<()> {
        let has_run = match self.start_alarm_run(alarm).await {
            Ok(has_run) => has_run,
            // Its user may be enabled again, and a schedule's text is worth keeping in any case.
            Err(Error::Unauthenticated) => {
                tracing::warn!("the wake-up {} was skipped, since the credential that made it is not valid", alarm.id);
                false
            }
            Err(Error::Rejected(_)) => false,
            Err(error) => return Err(error),
        };
        let runs_left = alarm.runs_left.map(|left| left - i32::from(has_run));
        let next =
            from_json::<Timing>(&alarm.timing)?.after(alarm.next_at, Time::now()).filter(|_| runs_left != Some(0));
        let tx = self.store.begin().await?;
        match (tx.lock(Entity::find_by_id(&alarm.id).filter(Column::NextAt.eq(alarm.next_at)), "alarm").await, next) {
            (Err(error), _) if error.is_not_found() => return Ok(()),
            (row, Some(next_at)) => tx.save(Model { next_at, runs_left, ..row? }).await?,
            (row, None) => {
                Entity::delete_by_id(row?.id).exec(&*tx).await?;
            }
        }
        tx.commit().await
    }

    async fn start_alarm_run(&self, alarm: &Model) -> Result<bool> {
        let (permit, purpose) = (
            self.waking_permit(&from_json(&alarm.principal)?, &alarm.agent_id).await?,
            from_json::<Purpose>(&alarm.purpose)?,
        );
        if let Some((tool, id)) = purpose.tool.zip(alarm.conversation_id.as_ref()) {
            let conversation = crate::runs::Conversation::read(self.stored_conversation(id).await?)?;
            let is_on = self.answering_version(&permit, &conversation.context).await?.document.has(tool)
                && !self.organization(&permit.agent().organization_id).await?.settings.disabled_tools.contains(&tool);
            if !is_on || (tool == Tool::Heartbeat && conversation.row.last_position > purpose.position) {
                return Ok(false);
            }
        }
        let cause = match purpose.tool {
            Some(Tool::CheckBack) => "your own follow-up",
            Some(Tool::Heartbeat) => "a quiet spell",
            _ => "a schedule",
        };
        let entry = Entry::Woken {
            cause: cause.into(),
            text: purpose.text,
            is_input: purpose.tool.is_none(),
            depth: purpose.depth + 1,
        };
        self.wake(&permit, alarm.conversation_id.as_deref(), entry, &[&alarm.id, &alarm.next_at.0.to_string()])
            .await
            .map(|_| true)
    }
}

impl Lease {
    pub async fn schedules(&self) -> Result<Vec<Schedule>> {
        let own = schedules_of(&self.run.agent_id).filter(Column::ConversationId.eq(&self.run.conversation_id));
        own.all(&self.service().store.db).await?.into_iter().map(Schedule::read).collect()
    }

    /// Its runs go to this conversation. The same call makes the same schedule.
    pub async fn schedule(&mut self, call_id: &str, instructions: String, timing: Timing) -> Result<Schedule> {
        FaultCode::Forbidden.unless(self.depth() == 0, "", "A run that nobody asked for cannot make a schedule.")?;
        let row = new_schedule(
            &self.run.agent_id,
            self.run.principal.clone(),
            self.purpose(Tool::Scheduling, instructions),
            timing,
        )?;
        let row = Model {
            id: call_id.replace("call", "sch"),
            conversation_id: Some(self.run.conversation_id.clone()),
            ..row
        };
        let tx = self.write().await?;
        add_schedule(&tx, row.clone()).await?;
        self.commit(tx).await?;
        Schedule::read(row)
    }

    pub async fn unschedule(&mut self, id: &str) -> Result<()> {
        let tx = self.write().await?;
        let gone =
            Entity::delete_by_id(id).filter(Column::ConversationId.eq(&self.run.conversation_id)).exec(&*tx).await?;
        FaultCode::NotFound.unless(gone.rows_affected > 0, "", "This conversation has no such schedule.")?;
        self.commit(tx).await
    }

    /// A conversation has one alarm of each of these tools, so this replaces the last.
    pub async fn wake_later(&mut self, tool: Tool, seconds: i64, note: String) -> Result<()> {
        FaultCode::LimitReached.unless(
            self.depth() < LONGEST_CHAIN,
            "",
            "You have woken yourself too many times in a row.",
        )?;
        let (run, now, tx) = (&self.run, Time::now(), self.write().await?);
        let row = Model {
            id: format!("{tool:?}_{}", run.conversation_id),
            agent_id: run.agent_id.clone(),
            conversation_id: Some(run.conversation_id.clone()),
            principal: run.principal.clone(),
            purpose: to_json(&self.purpose(tool, note))?,
            timing: "{}".into(),
            is_schedule: false,
            runs_left: None,
            next_at: now.plus_seconds(seconds),
            created_at: now,
        };
        Entity::delete_by_id(&row.id).exec(&*tx).await?;
        tx.insert(row).await?;
        self.commit(tx).await
    }

    fn purpose(&self, tool: Tool, text: String) -> Purpose {
        Purpose { tool: Some(tool), text, depth: self.depth(), position: self.run.position }
    }

    fn depth(&self) -> u32 {
        self.entries().first().map_or(0, |entry| if let Entry::Woken { depth, .. } = &**entry { *depth } else { 0 })
    }
}
