//! A result that comes after its Flow has stopped waiting, as a platform event.

use serde_json::json;

use super::Connector;
use crate::runs::{Outcome, Standing};
use crate::{FaultCode, Result, Service};

const EVENT: &str = "Ambit_Result__e";
const LONGEST_FIELD: usize = 131_072;

pub(crate) fn callback_id(run_id: &str) -> String {
    format!("callback_{run_id}")
}

pub(super) fn check_listed(account: &super::Account) -> Result<()> {
    let is_listed =
        account.settings.actions.iter().any(|listed| listed.eq_ignore_ascii_case(&format!("event/{EVENT}")));
    FaultCode::Conflict.unless(!account.row.per_person, "callback", "A callback needs a shared connection.")?;
    FaultCode::Forbidden.unless(is_listed, "callback", format!("The connection's actions do not list event/{EVENT}."))
}

impl Service {
    /// Before a message is accepted, so that its caller is never left waiting for an event that cannot come.
    pub(crate) async fn check_callback(&self, permit: &crate::access::Permit<crate::access::Chat>) -> Result<()> {
        use crate::access::Action::Host;
        let is_own_host =
            permit.rights().allows(Host) && permit.caller().organization_id == permit.agent().organization_id;
        FaultCode::Forbidden.unless(is_own_host, "callback", Host.refusal())?;
        let integrations = self.integrations_of(&permit.agent().id).await?;
        let linked = integrations.iter().find(|linked| linked.environment == permit.caller().environment);
        check_listed(
            &linked
                .ok_or_else(|| {
                    FaultCode::Conflict.at("callback", "A callback needs the agent to have a Salesforce connection.")
                })?
                .account,
        )
    }

    /// For runs whose results their caller has been given.
    pub async fn cancel_callbacks(&self, outcomes: &[&Outcome]) -> Result<()> {
        let ids: Vec<String> =
            outcomes.iter().filter(|outcome| outcome.calls_back).map(|outcome| callback_id(&outcome.run.id)).collect();
        if ids.is_empty() { Ok(()) } else { self.drop_jobs(ids).await }
    }

    pub(crate) async fn call_back(&self, run_id: &str) -> Result<()> {
        let run = self.run_row(run_id).await?;
        let conversation = self.load_conversation(&run.conversation_id).await?;
        let standing = Standing::of(self, &run, &conversation).await?;
        let Connector { org, account, .. } = standing.connector().await?;
        check_listed(&account)?;
        let Outcome { reply, error, outputs, .. } =
            self.outcome(&self.run(standing.permit.caller(), run_id).await?).await?;
        let cut = |text: Option<String>| text.map(|text| text[..text.floor_char_boundary(LONGEST_FIELD)].to_owned());
        let fields = json!({
            "Run_Id__c": run.id, "Conversation_Id__c": run.conversation_id, "Agent_Id__c": run.agent_id,
            "Record_Id__c": conversation.context.host_context.get("sfdc_record_id"), "Status__c": run.status,
            "Reply__c": cut(reply), "Outputs__c": json!(outputs).to_string(), "Error__c": cut(error),
        });
        Ok(org.publish(EVENT, fields).await?)
    }
}
