//! Tool calls that wait for a person.

use std::collections::HashSet;
use std::sync::Arc;

use ambit_entity::{ApprovalStatus, Time, agent, approval, run};
use ambit_salesforce::write::Edit;
use futures::Stream;
use sea_orm::{ColumnTrait, Condition, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Conversation, Lease, Run, Sight, ToolCall};
use crate::access::{Action, Caller, Member, Permit, Rights, See, Viewer};
use crate::audit::Actor;
use crate::document::Risk;
use crate::error::Faults;
use crate::privacy::masked_if;
use crate::salesforce::RecordChange;
use crate::store::Tx;
use crate::{Error, FaultCode, Page, Paged, Result, Service, from_json, new_id, to_json};

const BATCH: u64 = 200;

/// A call as its approver sees it, with the rules that held when it was proposed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    pub call: ToolCall,
    pub risk: Risk,
    pub edits: Vec<Edit>,
    /// Why it waits.
    pub why: String,
    pub admins_only: bool,
    pub requester_may_confirm: bool,
    pub approve_on_timeout: bool,
    pub hours: i32,
}

pub struct Approval {
    pub row: approval::Model,
    pub proposal: Arc<Proposal>,
    pub permit: Permit<See>,
}

/// What has become of a proposal, for the run that made it.
pub struct Decision {
    pub status: ApprovalStatus,
    pub proposal: Proposal,
    pub corrected: Option<Value>,
    pub reason: Option<String>,
    pub decided_by: Option<String>,
}

impl Proposal {
    pub(super) fn row(&self, run: &run::Model, conversation: &Conversation) -> Result<approval::Model> {
        Ok(approval::Model {
            id: new_id("apr"),
            run_id: run.id.clone(),
            agent_id: run.agent_id.clone(),
            requester_id: conversation.row.starter_id.clone(),
            status: ApprovalStatus::Pending,
            proposal: to_json(self)?,
            corrected_arguments: None,
            reason: None,
            decided_by: None,
            expires_at: Time::now().plus_seconds(i64::from(self.hours) * 3600),
            created_at: Time::now(),
        })
    }
}

impl Approval {
    fn read(row: approval::Model, permit: Permit<See>) -> Result<Self> {
        Ok(Self { proposal: Arc::new(from_json(&row.proposal)?), row, permit })
    }

    /// It takes a user's own credential. A conversation token or a share key never decides.
    pub fn may_decide(&self) -> bool {
        let caller = self.permit.caller();
        let Some(user) = caller.user() else { return false };
        let is_approver = match self.proposal.admins_only {
            true => caller.is_admin_of(&self.permit.agent().organization_id),
            false => self.permit.rights().allows(Action::Edit),
        };
        let is_requester =
            !user.service && user.id == self.row.requester_id && self.permit.rights().allows(Action::Chat);
        is_approver || (is_requester && self.proposal.requester_may_confirm)
    }

    /// A record's present values may be more than the agent can read, so only an approver sees them.
    pub fn changes(&self) -> Option<Vec<RecordChange>> {
        self.may_decide().then(|| self.proposal.edits.iter().map(RecordChange::from).collect())
    }
}

impl Tx {
    pub(super) async fn has_pending_approval(&self, run_id: &str) -> Result<bool> {
        Ok(pending().filter(approval::Column::RunId.eq(run_id)).one(&**self).await?.is_some())
    }
}

fn pending() -> sea_orm::Select<approval::Entity> {
    approval::Entity::find().filter(approval::Column::Status.eq(ApprovalStatus::Pending))
}

impl Lease {
    pub async fn decision(&self, approval_id: &str) -> Result<Decision> {
        let row =
            approval::Entity::find_by_id(approval_id).one(&self.service().store.db).await?.ok_or(Error::LeaseLost)?;
        let corrected = row.corrected_arguments.as_deref().map(from_json).transpose()?;
        Ok(Decision {
            status: row.status,
            proposal: from_json(&row.proposal)?,
            corrected,
            reason: row.reason,
            decided_by: row.decided_by,
        })
    }
}

impl Service {
    /// Those that the caller may decide, newest first.
    pub async fn pending_approvals(
        &self,
        member: &Member<Viewer>,
        agent_id: Option<&str>,
        page: &Page,
    ) -> Result<Paged<Approval>> {
        let [own, shared] = Rights::visible(member.caller());
        let visible =
            agent::Entity::find().select_only().column(agent::Column::Id).filter(Condition::any().add(own).add(shared));
        let select = pending().filter(approval::Column::AgentId.in_subquery(visible.into_query()));
        let select = select.apply_if(agent_id, |select, id| select.filter(approval::Column::AgentId.eq(id)));
        let (mut found, mut before) = (Vec::new(), page.key::<String>()?);
        loop {
            let batch = select.clone().apply_if(before, |select, id| select.filter(approval::Column::Id.lt(id)));
            let rows = batch.order_by_desc(approval::Column::Id).limit(BATCH).all(&self.store.db).await?;
            before = rows.get(BATCH as usize - 1).map(|last| last.id.clone());
            for row in rows {
                let permit = self.permit(member.caller(), &row.agent_id).await?;
                found.extend(Some(Approval::read(row, permit)?).filter(Approval::may_decide));
            }
            if before.is_none() || found.len() as u64 >= page.limit()? {
                return page.cut(found, |approval| approval.row.id.clone());
            }
        }
    }

    /// Every approval that the caller may decide, once each: first those that are pending, then new ones.
    pub fn approval_requests(&self, member: &Member<Viewer>) -> impl Stream<Item = Result<Approval>> + use<> {
        let (service, caller) = (self.clone(), member.caller().clone());
        async_stream::try_stream! {
            let _seat = service.take_seat(&caller)?;
            let (mut standing, mut requests) = (service.store.epoch.subscribe(), service.hub.approvals.subscribe());
            let mut given = HashSet::new();
            loop {
                let member = Member::of(&service.reauthenticate(&caller).await?)?;
                let (mut page, mut still_pending, mut new) = (Page { first: Some(100), after: None }, HashSet::new(), Vec::new());
                loop {
                    let Paged { nodes, has_next_page, end_cursor } = service.pending_approvals(&member, None, &page).await?;
                    still_pending.extend(nodes.iter().map(|approval| approval.row.id.clone()));
                    new.extend(nodes.into_iter().filter(|approval| !given.contains(&approval.row.id)));
                    page.after = end_cursor;
                    if !has_next_page {
                        break;
                    }
                }
                given = still_pending;
                for approval in new.into_iter().rev() {
                    yield approval;
                }
                tokio::select! {
                    _ = requests.changed() => {}
                    () = service.standing_changes(&caller, &mut standing) => {}
                }
            }
        }
    }

    /// Approvals of a run, for someone who sees the run. An approver sees only those that are theirs to decide.
    pub async fn approvals_of(&self, run: &Run, id: Option<&str>) -> Result<Vec<Approval>> {
        let select =
            id.map_or_else(pending, approval::Entity::find_by_id).filter(approval::Column::RunId.eq(&run.row.id));
        let mut approvals = Vec::new();
        for row in select.order_by_asc(approval::Column::Id).all(&self.store.db).await? {
            let approval = Approval::read(row, run.sight.permit.clone())?;
            if run.sight.reads || approval.may_decide() {
                approvals.push(Approval { proposal: masked_if(run.sight.masks, approval.proposal)?, ..approval });
            }
        }
        Ok(approvals)
    }

    pub async fn decide(
        &self,
        caller: &Arc<Caller>,
        id: &str,
        approve: bool,
        corrected: Option<Value>,
        reason: Option<String>,
    ) -> Result<Run> {
        let row =
            approval::Entity::find_by_id(id).one(&self.store.db).await?.ok_or_else(|| Error::missing("approval"))?;
        let permit = self.permit::<See>(caller, &row.agent_id).await.map_err(|error| error.naming("approval"))?;
        let approval = Approval::read(row, permit)?;
        let conversation = self.load_conversation(&self.run_row(&approval.row.run_id).await?.conversation_id).await?;
        let sight = Sight::of_approver(approval.permit.clone(), conversation);
        if !approval.may_decide() {
            let may_know = sight.reads || approval.permit.rights().allows(Action::Edit);
            return Err(if may_know {
                FaultCode::Forbidden.because("You may not decide this approval.")
            } else {
                Error::missing("approval")
            });
        }
        let mut faults = Faults::under("");
        faults.require(
            corrected.as_ref().is_none_or(|arguments| approve && arguments.is_object()),
            "arguments",
            "Corrected arguments are a JSON object, and go with an approval.",
        );
        faults.text("reason", &reason, 0, 1000);
        faults.finish()?;
        corrected.iter().try_for_each(|arguments| super::conversation::check_depth(arguments, "arguments"))?;
        let verdict = approval::Model {
            status: if approve { ApprovalStatus::Approved } else { ApprovalStatus::Rejected },
            corrected_arguments: corrected.map(|arguments| arguments.to_string()),
            reason,
            decided_by: caller.identity().map(str::to_owned),
            ..approval.row.clone()
        };
        self.store_verdict(verdict, (&approval.permit).into()).await?;
        Ok(Run::new(self.stored_run(&approval.row.run_id).await?, sight))
    }

    pub(super) async fn expire_approvals(&self) -> Result<()> {
        for row in
            pending().filter(approval::Column::ExpiresAt.lt(Time::now())).limit(BATCH).all(&self.store.db).await?
        {
            let approves = from_json::<Proposal>(&row.proposal)?.approve_on_timeout;
            let (status, agent) = (
                if approves { ApprovalStatus::Approved } else { ApprovalStatus::Rejected },
                self.agent_record(&row.agent_id).await?,
            );
            let actor =
                Actor { caller: None, organization_id: &agent.row.organization_id, agent_id: Some(&agent.row.id) };
            match self
                .store_verdict(approval::Model { status, reason: Some("Nobody decided in time.".into()), ..row }, actor)
                .await
            {
                Ok(()) | Err(Error::Rejected(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn store_verdict(&self, verdict: approval::Model, actor: Actor<'_>) -> Result<()> {
        let mut tx = self.store.begin().await?;
        let run = tx.lock(run::Entity::find_by_id(&verdict.run_id), "approval").await?;
        let current = tx.lock(approval::Entity::find_by_id(&verdict.id), "approval").await?;
        FaultCode::Conflict.unless(
            current.status == ApprovalStatus::Pending,
            "id",
            "This approval has been decided already.",
        )?;
        tx.save(verdict.clone()).await?;
        if !tx.has_pending_approval(&verdict.run_id).await? {
            self.wake_run(&mut tx, &verdict.run_id).await?;
        }
        let tool = from_json::<Proposal>(&verdict.proposal)?.call.tool;
        if verdict.decided_by.is_some() && !run.test {
            tx.count_verdict(
                &run.agent_id,
                &tool,
                verdict.status == ApprovalStatus::Approved && verdict.corrected_arguments.is_none(),
            )
            .await?;
        }
        let detail = json!({"runId": verdict.run_id, "tool": tool, "status": verdict.status, "corrected": verdict.corrected_arguments.is_some()});
        tx.commit_as(actor, "approval.decide", &verdict.id, detail).await
    }
}
