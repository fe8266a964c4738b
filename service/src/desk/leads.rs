//! People who may want to buy. A conversation has at most one.

use std::collections::BTreeSet;
use std::sync::Arc;

use ambit_entity::{Time, lead};
use async_graphql::SimpleObject;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryTrait};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::access::{Admin, Caller, Edit, Inspect, Member, Viewer};
use crate::audit::Actor;
use crate::error::Faults;
use crate::privacy::masked_if;
use crate::runs::{Lease, Standing};
use crate::webhooks::WebhookEvent;
use crate::{Error, Page, Paged, Result, Service, from_json, new_id, to_json};

/// What an agent has learned of a lead.
#[derive(Clone, Default, Serialize, Deserialize, SimpleObject)]
#[serde(rename_all = "camelCase")]
pub struct LeadDetails {
    /// Their name.
    pub name: String,
    /// Their company.
    pub company: Option<String>,
    /// Their e-mail address.
    pub email: Option<String>,
    /// Their phone number.
    pub phone: Option<String>,
    /// What they want.
    pub need: Option<String>,
    /// What they can spend.
    pub budget: Option<String>,
    /// When they want it.
    pub timeline: Option<String>,
    /// The version's criteria that the model found them to meet.
    #[serde(default)]
    pub criteria_met: Vec<String>,
}

pub struct Lead {
    pub row: lead::Model,
    pub details: Arc<LeadDetails>,
}

impl Service {
    /// One agent's, or for an admin all of the organization's, those of deleted agents too. Newest first.
    pub async fn leads(
        &self,
        caller: &Arc<Caller>,
        agent_id: Option<&str>,
        least_score: Option<i32>,
        page: &Page,
    ) -> Result<Paged<Lead>> {
        let (member, mut masks) = (Member::<Viewer>::of(caller)?, false);
        match agent_id {
            Some(id) => masks = self.masks_contacts(&self.permit::<Inspect>(caller, id).await?.seen()).await?,
            None => drop(Member::<Admin>::of(caller)?),
        }
        let select = lead::Entity::find().filter(lead::Column::OrganizationId.eq(member.organization_id()));
        let select = select.apply_if(agent_id, |select, id| select.filter(lead::Column::AgentId.eq(id)));
        let select = select.apply_if(least_score, |select, least| select.filter(lead::Column::Score.gte(least)));
        let leads = page.newest_first(&self.store.db, select, lead::Column::Id).await?;
        leads.try_map(|row| Ok(Lead { details: masked_if(masks, Arc::new(from_json(&row.details)?))?, row }))
    }

    pub async fn delete_lead(&self, member: &Member<Viewer>, id: &str) -> Result<()> {
        let own = lead::Entity::find_by_id(id).filter(lead::Column::OrganizationId.eq(member.organization_id()));
        let row = own.one(&self.store.db).await?.ok_or_else(|| Error::missing("lead"))?;
        if !member.caller().is_admin_of(member.organization_id()) {
            self.permit::<Edit>(member.caller(), &row.agent_id).await.map_err(|error| error.naming("lead"))?;
        }
        let tx = self.store.begin().await?;
        lead::Entity::delete_by_id(id).exec(&*tx).await?;
        tx.commit_as(Actor { agent_id: Some(&row.agent_id), ..member.into() }, "lead.delete", id, json!({})).await
    }
}

impl Lease {
    /// `met` has the numbers, from 1, of the criteria that it meets. Gives whether the conversation had no lead before.
    pub async fn save_lead(
        &mut self,
        standing: &Standing,
        mut details: LeadDetails,
        met: BTreeSet<usize>,
    ) -> Result<bool> {
        let (criteria, mut faults) = (&standing.document.lead_criteria, Faults::under(""));
        faults.text("name", &details.name, 1, 200);
        let LeadDetails { company, email, phone, need, budget, timeline, .. } = &details;
        [company, email, phone, need, budget, timeline].into_iter().for_each(|text| faults.text("", text, 0, 2000));
        faults.finish()?;
        details.criteria_met = met.iter().filter_map(|number| criteria.get(number.checked_sub(1)?).cloned()).collect();
        let score = (!criteria.is_empty())
            .then(|| 1 + (4.0 * details.criteria_met.len() as f64 / criteria.len() as f64).round() as i32);

        let (run, mut tx) = (&self.run, self.write().await?);
        let earlier = lead::Entity::delete_many()
            .filter(lead::Column::ConversationId.eq(&run.conversation_id))
            .exec_with_returning(&*tx)
            .await?
            .pop();
        let (is_new, (id, created_at)) = (
            earlier.is_none(),
            earlier.map_or_else(|| (new_id("led"), Time::now()), |earlier| (earlier.id, earlier.created_at)),
        );
        self.emit(&mut tx, WebhookEvent::LeadSaved, || json!({"leadId": id, "score": score, "lead": details})).await?;
        let (organization_id, agent_id, conversation_id) =
            (standing.organization.id.clone(), run.agent_id.clone(), run.conversation_id.clone());
        tx.insert(lead::Model {
            id,
            organization_id,
            agent_id,
            conversation_id,
            test: run.test,
            details: to_json(&details)?,
            score,
            created_at,
        })
        .await?;
        self.commit(tx).await.map(|()| is_new)
    }
}
