//! One agent asking another. The advisor's turn is a run like any other, under its own grants.

use ambit_entity::{RunStatus, conversation, run};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use super::accept::Asking;
use super::conversation::{Consultation, ConversationContext};
use super::{Conversation, Entry, Lease, Standing, reply_in};
use crate::access::{Chat, Source};
use crate::store::Tx;
use crate::{Error, FaultCode, Result, Service, digest};

const DEEPEST_CHAIN: usize = 2;

pub enum Consulted {
    /// Its reply, or why there is none.
    Ended(std::result::Result<String, String>),
    /// The advisor's run waits for an approval.
    Waiting(String),
}

impl Lease {
    /// The same `key` finds the same consultation again, after a restart or a wait.
    pub async fn consult(
        &mut self,
        standing: &Standing,
        key: &str,
        advisor_id: &str,
        instructions: Option<String>,
        question: String,
    ) -> Result<Consulted> {
        let allowance = self.allowance(standing).await?;
        let (service, own) = (&standing.service, &standing.conversation.context);
        let mut chain = own.consultation.as_ref().map(|asked| asked.chain.clone()).unwrap_or_default();
        chain.push(self.run.agent_id.clone());
        FaultCode::Forbidden.unless(
            !chain.iter().any(|id| id == advisor_id),
            "",
            "Agents may not consult each other in a circle.",
        )?;
        FaultCode::Forbidden.unless(chain.len() <= DEEPEST_CHAIN, "", "Consultations go two levels deep at most.")?;
        let asker = service.resolve(&Source::Agent(self.run.agent_id.clone())).await?;
        let permit = service.permit::<Chat>(&asker, advisor_id).await.map_err(|error| match error {
            Error::Rejected(_) => {
                FaultCode::Forbidden.because("That agent has not been shared with this one at Consult Only.")
            }
            other => other,
        })?;
        let (asker_run_id, payer_id) = (self.run.id.clone(), self.run.payer_id.clone());
        // Host context is not passed on: whoever may name a record to the asker need not be the advisor's host.
        let context = ConversationContext {
            organization_id: standing.organization.id.clone(),
            environment: own.environment.clone(),
            salesforce_org_id: own
                .salesforce_org_id
                .clone()
                .filter(|_| permit.agent().organization_id == standing.organization.id),
            is_visitor: own.is_visitor,
            dry_run: own.dry_run,
            consultation: Some(Consultation {
                asker_run_id,
                chain,
                payer_id,
                instructions,
                allowance,
                for_test: own.is_test(),
            }),
            ..ConversationContext::default()
        };
        let mut conversation = Conversation::new(&permit, context)?;
        // An advisor could otherwise repeat the change whose outcome the asker does not know.
        conversation.row.uncertain = self.conversation.row.uncertain;
        let asking = Asking {
            idempotency: Some((consultation_key(&self.run.id, key), String::new())),
            ..Entry::asked(question).into()
        };
        let (conversation, run) = Box::pin(service.accept(&permit, conversation, true, Some(asking))).await?;
        let id = run.ok_or_else(|| Error::missing("run"))?.id;

        let signal = service.hub.signal(&conversation.row.id);
        let mut changes = signal.sender.subscribe();
        loop {
            let run = service.run_row(&id).await?;
            let reply = match run.status {
                RunStatus::Waiting => return Ok(Consulted::Waiting(id)),
                RunStatus::Completed => {
                    Ok(reply_in(service.entries_of(&run, 0).await?.iter().map(|(_, entry)| &**entry))
                        .unwrap_or_default()
                        .to_owned())
                }
                RunStatus::Failed | RunStatus::Cancelled => {
                    Err(run.error.clone().unwrap_or_else(|| "It was cancelled.".into()))
                }
                RunStatus::Queued | RunStatus::Running => {
                    let _ = tokio::time::timeout(std::time::Duration::from_secs(1), changes.changed()).await;
                    continue;
                }
            };
            let ended = conversation::Entity::find_by_id(&run.conversation_id).one(&service.store.db).await?;
            // Asking again would repeat a change whose outcome the advisor does not know.
            if ended.is_some_and(|ended| ended.uncertain) {
                std::sync::Arc::make_mut(&mut self.conversation).row.uncertain = true;
            }
            self.absorb(run.cost);
            return Ok(Consulted::Ended(reply));
        }
    }

    /// Cancels the consultation that was started under `key`, if there is one.
    pub async fn call_off(&mut self, key: &str) -> Result<()> {
        let service = self.service().clone();
        let mut tx = service.store.begin().await?;
        match tx
            .lock(
                run::Entity::find().filter(run::Column::IdempotencyKey.eq(consultation_key(&self.run.id, key))),
                "run",
            )
            .await
        {
            Err(error) if error.is_not_found() => return Ok(()),
            run => {
                let run = run?;
                // A call that is cut off is charged what it reserved.
                self.absorb(ambit_entity::Money(run.cost.0.saturating_add(run.reserved.0)));
                service.request_cancel(&mut tx, run).await?
            }
        }
        tx.commit().await
    }
}

impl Service {
    /// The conversations that these had with advisors and screens, which hold what was said in them.
    pub(crate) async fn consultations_of(&self, tx: &Tx, mut asking: Vec<String>) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for _ in 0..DEEPEST_CHAIN {
            for ids in std::mem::take(&mut asking).chunks(1000) {
                let runs = run::Entity::find()
                    .select_only()
                    .column(run::Column::Id)
                    .filter(run::Column::ConversationId.is_in(ids));
                let asked = conversation::Entity::find().select_only().column(conversation::Column::Id);
                asking.extend(
                    asked
                        .filter(conversation::Column::AskerRunId.in_subquery(runs.into_query()))
                        .into_tuple::<String>()
                        .all(&**tx)
                        .await?,
                );
            }
            found.extend_from_slice(&asking);
        }
        Ok(found)
    }
}

fn consultation_key(run_id: &str, key: &str) -> String {
    digest(&[run_id, key])
}
