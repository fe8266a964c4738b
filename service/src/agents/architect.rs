//! The built-in agent that drafts others. All that it can do is here, and none of it deploys, shares or sets a ceiling.

use ambit_entity::{agent, version};
use ambit_salesforce::describe::Object;
use async_graphql::MaybeUndefined::Value as Given;
use sea_orm::EntityTrait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::AgentInput;
use super::lifecycle::{blank, insert};
use crate::access::{Builder, Chat, Edit, Member, Permit};
use crate::document::{Grant, Tool, VersionPatch};
use crate::error::Faults;
use crate::evaluations::Script;
use crate::runs::Standing;
use crate::{Error, FaultCode, Page, Result, Service};

/// What the Architect may set of an agent.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Sketch {
    /// To change a draft that you made earlier.
    agent_id: Option<String>,
    name: String,
    description: Option<String>,
    /// Its instructions.
    profile: String,
    welcome_message: Option<String>,
    #[serde(default)]
    tools: Vec<Tool>,
    /// Each names its objects and lists its fields.
    #[serde(default)]
    grants: Vec<Grant>,
    connection_id: Option<String>,
}

impl Sketch {
    pub fn schemas() -> [Value; 2] {
        let settings = schemars::generate::SchemaSettings::openapi3()
            .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
        let mut generator = settings.into_generator();
        [generator.root_schema_for::<Self>().to_value(), generator.root_schema_for::<Script>().to_value()]
    }
}

impl Service {
    /// The organization's Architect, which is made on first use.
    pub async fn architect(&self, builder: &Member<Builder>) -> Result<Permit<Chat>> {
        // Known by an id that nobody can choose, unlike a name or a slug.
        let id = format!("agt_000000000000{:.20}", crate::digest(&[builder.organization_id(), "architect"]));
        if let Some(row) = agent::Entity::find_by_id(&id).one(&self.store.db).await? {
            return self.permit(builder.caller(), &row.id).await;
        }
        let template = super::templates()
            .into_iter()
            .find(|template| template.id == "architect")
            .ok_or_else(|| Error::missing("template"))?;
        let row = agent::Model {
            id,
            description: Some(template.description),
            ..blank(builder.organization_id(), &template.name)
        };
        let tx = self.store.begin_change().await?;
        let mut row = insert(&tx, row, Faults::under("")).await?;
        let version_id = tx.add_version(builder.caller(), &mut row, &template.configuration, &[]).await?;
        let (id, version) = (row.id.clone(), tx.lock(version::Entity::find_by_id(version_id), "version").await?);
        crate::versions::make_live(&tx, builder.caller(), row, version).await?;
        let row = tx.lock(agent::Entity::find_by_id(id), "agent").await?;
        self.finish_creating(tx, builder, row, "agent.create").await?.to()
    }
}

impl Standing {
    pub fn builder(&self) -> Result<Member<Builder>> {
        Member::of(self.permit.caller())
    }

    pub async fn list_connections(&self) -> Result<Value> {
        let accounts = self.service.accounts(&self.builder()?, &Page::default()).await?.nodes;
        Ok(accounts.iter().map(|account| json!({"id": account.row.id, "label": account.settings.label, "ceiling": account.settings.ceiling})).collect())
    }

    /// What the connection's ceiling allows: one object with its fields, or all without.
    pub async fn describe_connection(&self, id: &str, object: Option<&str>) -> Result<Vec<Object>> {
        let builder = self.builder()?;
        let connector = self.service.under_ceiling(builder.caller(), self.service.account(&builder, id).await?)?;
        Ok(match object {
            Some(name) => vec![connector.describe(name).await?],
            None => connector.objects().await?,
        })
    }

    /// Gives the agent's id, and what is wrong with it.
    pub async fn draft_agent(&self, sketch: Sketch) -> Result<(String, Vec<String>)> {
        let (service, builder) = (&self.service, self.builder()?);
        let Sketch { agent_id, name, description, profile, welcome_message, tools, grants, connection_id } = sketch;
        let is_narrow = |grant: &Grant| grant.fields.is_some() && !grant.public && grant.unattended_creates == 0;
        FaultCode::Forbidden.unless(
            grants.iter().all(is_narrow),
            "",
            "Each grant must list its fields, and be neither public nor unattended.",
        )?;
        FaultCode::Forbidden.unless(
            !tools.contains(&Tool::SalesforceSystem),
            "",
            "Only a person may turn on Salesforce System.",
        )?;
        let patch = VersionPatch {
            profile: Given(profile),
            welcome_message: welcome_message.map_or(Default::default(), Given),
            tools: Given(tools),
            grants: Given(grants),
            ..Default::default()
        };
        // Checked first, so that a mistake leaves no agent behind.
        let (mut document, mut faults) = (Default::default(), Faults::under(""));
        patch.clone().apply(&mut document, &mut faults);
        document.check(&service.limits, &mut faults);
        faults.finish()?;
        if let Some(id) = &connection_id {
            service.account(&builder, id).await?;
        }
        let permit = match agent_id {
            Some(id) => self.undeployed(&id).await?,
            None => {
                let (owner, memory, approach) =
                    (super::OwnerKind::User, ambit_entity::MemoryMode::None, Default::default());
                let input = AgentInput {
                    name,
                    description,
                    owner,
                    memory,
                    approach,
                    slug: None,
                    folder_id: None,
                    template: None,
                    with_example: false,
                };
                service.create_agent(&builder, input).await?.to()?
            }
        };
        let version = service
            .update_version(&permit, &permit.agent().latest_version_id, Default::default(), patch, false)
            .await?;
        if let Some(id) = connection_id {
            service.add_integration(&permit, &id, None).await?;
        }
        let problems =
            [service.problems(&permit.to()?, &version).await?, service.check_against_orgs(&permit, &version).await?];
        Ok((permit.agent().id.clone(), problems.into_iter().flatten().map(|problem| problem.message).collect()))
    }

    pub async fn draft_scenario(&self, agent_id: &str, script: Script) -> Result<()> {
        self.service.save_scenario(&self.undeployed(agent_id).await?, None, script).await.map(drop)
    }

    /// It touches only the person's own agents that have never been deployed.
    async fn undeployed(&self, id: &str) -> Result<Permit<Edit>> {
        let (builder, permit) = (self.builder()?, self.service.permit::<Edit>(self.permit.caller(), id).await?);
        let is_draft = permit.agent().deployed_version_id.is_none()
            && permit.agent().owner_user_id.as_ref() == Some(&builder.user().id);
        FaultCode::Forbidden
            .unless(is_draft, "", "You may change only this person's own agents that have never been deployed.")
            .map(|()| permit)
    }
}
