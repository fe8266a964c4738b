//! What a run may do at this step. It is made afresh from the run's stored principal.

use std::sync::Arc;

use ambit_entity::{event, run};
use ambit_models::Model;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};

use super::{Conversation, Entry};
use crate::access::{Chat, Edit, Permit};
use crate::document::{Document, Tool};

use crate::people::Organization;
use crate::{Error, FaultCode, Result, Service, from_json};

pub struct Standing {
    pub(crate) service: Service,
    pub(crate) run: run::Model,
    pub permit: Permit<Chat>,
    pub conversation: Arc<Conversation>,
    /// The revision that the run was accepted under.
    pub document: Arc<Document>,
    /// The one that is deployed now. A test has none.
    pub(crate) deployed: Option<Arc<crate::versions::Version>>,
    pub organization: Arc<Organization>,
}

impl Standing {
    pub(crate) async fn of(service: &Service, run: &run::Model, conversation: &Arc<Conversation>) -> Result<Self> {
        service.store.catch_up().await?;
        let caller = service.resolve(&from_json(&run.principal)?).await.map_err(|error| match error {
            Error::Unauthenticated => FaultCode::Forbidden.because("The caller's credential is no longer valid."),
            other => other,
        })?;
        let permit = service.permit::<Chat>(&caller, &run.agent_id).await?;
        let deployed = match (&conversation.context.version_id, &permit.agent().deployed_version_id) {
            (None, Some(id)) => Some(service.load_version(id).await?),
            _ => permit.to::<Edit>().map(|_| None)?,
        };
        Ok(Self {
            document: service.document(&run.version_id, run.revision).await?,
            organization: service.organization(&permit.agent().organization_id).await?,
            service: service.clone(),
            run: run.clone(),
            conversation: conversation.clone(),
            permit,
            deployed,
        })
    }

    pub fn documents(&self) -> Vec<&Document> {
        [&self.document]
            .into_iter()
            .chain(self.deployed.iter().map(|version| &version.document))
            .map(AsRef::as_ref)
            .collect()
    }

    /// Whether the run's revision, the deployed one and the organization all allow the tool.
    pub fn has(&self, tool: Tool) -> bool {
        // Salesforce System stands in for Salesforce Data.
        let allowed = |tool| !self.organization.settings.disabled_tools.contains(&tool);
        let is_on = |document: &Document, tool| document.has(tool) && allowed(tool);
        let has = |document: &&Document| {
            is_on(document, tool)
                || (tool == Tool::SalesforceData && allowed(tool) && is_on(document, Tool::SalesforceSystem))
        };
        self.documents().iter().all(has)
    }

    pub async fn model(&self, backup: bool) -> Result<std::result::Result<Arc<Model>, String>> {
        Ok(self
            .service
            .choose_model(self.permit.agent(), &self.document, backup)
            .await?
            .map_err(|problem| problem.message))
    }

    /// Whether a person is talking, who is signed in.
    pub fn has_person(&self) -> bool {
        self.permit.caller().person().is_some()
    }

    /// The entries of the runs from `position` up to this one, each with its position and sequence number.
    pub async fn history(&self, position: i32) -> Result<Vec<((i32, i32), Arc<Entry>)>> {
        if self.run.position == 1 {
            return Ok(Vec::new());
        }
        let (db, earlier) = (&self.service.store.db, position..self.run.position);
        let rows = event::Entity::find().filter(event::Column::ConversationId.eq(&self.run.conversation_id));
        let rows = rows.filter(event::Column::Position.between(earlier.start, earlier.end - 1));
        let rows =
            Box::pin(rows.order_by_asc(event::Column::Position).order_by_asc(event::Column::Seq).all(db)).await?;
        let entries = rows.into_iter().map(|row| Ok(((row.position, row.seq), Arc::new(from_json(&row.entry)?))));
        entries.collect()
    }
}
