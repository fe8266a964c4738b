//! How each deployed agent and each user stood over time. Every change is audited, so the audit entry keeps this current.

use std::collections::BTreeSet;

use ambit_entity::{
    AgentStatus, CredentialKind, GranteeKind, OrganizationRole, ShareRole, Time, agent, audit_entry, credential,
    organization, revision, stance, user, version,
};
use ambit_salesforce::gate::{Rule, Verb};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, Select};
use serde::{Deserialize, Serialize};

use super::exposure::covers;
use crate::document::{Document, Permission, Tool, rules};
use crate::people::OrganizationSettings;
use crate::store::{Tx, like_pattern};
use crate::{Result, from_json, new_id, to_json};

const STILL_SO: Time = Time(i64::MAX);

#[derive(Serialize, Deserialize)]
pub(super) struct AgentStance {
    pub name: String,
    pub is_active: bool,
    pub version_id: String,
    pub revision: i32,
    pub accounts: Vec<String>,
    pub lines: Vec<Line>,
    pub owner_user_id: Option<String>,
    pub shares: Vec<(GranteeKind, String, ShareRole)>,
    /// Until when anonymous visitors can run it.
    pub open_until: Time,
}

/// What one grant and one line of a ceiling both allow. Names are in small letters.
#[derive(Serialize, Deserialize)]
pub(super) struct Line {
    pub environment: String,
    pub object: String,
    pub verbs: Vec<Permission>,
    pub fields: Option<BTreeSet<String>>,
    pub has_filter: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct UserStance {
    pub name: String,
    pub role: OrganizationRole,
    pub disabled: bool,
}

/// Those of one kind of subject, by its id's prefix.
pub(super) fn as_of(organization_id: &str, kind: &str, at: Time) -> Select<stance::Entity> {
    use stance::Column::{OrganizationId, Since, SubjectId, Until};
    let of_kind = SubjectId.between(format!("{kind}_0"), format!("{kind}_g"));
    stance::Entity::find()
        .filter(OrganizationId.eq(organization_id))
        .filter(of_kind)
        .filter(Since.lte(at))
        .filter(Until.gt(at))
}

fn meet(environment: &str, grant: &Rule, line: &Rule) -> Vec<Line> {
    let small = |names: &Vec<String>| names.iter().map(|name| name.to_ascii_lowercase()).collect::<BTreeSet<_>>();
    let fields =
        [grant.fields.as_ref().map(small), line.fields.as_ref().map(small)].into_iter().flatten().reduce(|a, b| {
            let is_in = |field: &str, names: &BTreeSet<String>| names.iter().any(|named| covers(named, field));
            (&a | &b).into_iter().filter(|field| is_in(field, &a) && is_in(field, &b)).collect()
        });
    let both = |object: String| {
        let verbs: Vec<Permission> = Verb::ALL
            .into_iter()
            .filter(|verb| grant.applies(&object, *verb) && line.applies(&object, *verb))
            .map(Into::into)
            .collect();
        let mut fields = fields.clone();
        fields.iter_mut().for_each(|fields| {
            fields.extend(
                grant.fixed.keys().map(|name| name.to_ascii_lowercase()).filter(|_| verbs != [Permission::Read]),
            )
        });
        (!verbs.is_empty()).then(|| Line {
            environment: environment.to_owned(),
            object,
            verbs,
            fields,
            has_filter: grant.filter.is_some() || line.filter.is_some(),
        })
    };
    (&small(&grant.objects) | &small(&line.objects)).into_iter().filter_map(both).collect()
}

impl Tx {
    pub(crate) async fn record_stances(&self, entry: &audit_entry::Model) -> Result<()> {
        let everyone = || as_of(&entry.organization_id, "agt", Time(STILL_SO.0 - 1));
        let affected = match (entry.action.split_once('.'), &entry.agent_id) {
            (Some(("user", _)), _) => return self.record_user(&entry.target_id).await,
            (
                Some(("agent" | "integration" | "share" | "preview_link", _) | ("version", "deploy" | "roll_back")),
                Some(id),
            ) => return self.record_agent(id).await,
            (Some(("version", "update")), Some(id)) if entry.detail.contains(r#""live":true"#) => {
                return self.record_agent(id).await;
            }
            (Some(("connection", "update" | "delete")), _) => {
                everyone().filter(stance::Column::State.like(like_pattern("%", &entry.target_id)))
            }
            (Some(("organization", "update")), _) if entry.detail.contains("disabledTools") => everyone(),
            _ => return Ok(()),
        };
        for row in affected.all(&**self).await? {
            self.record_agent(&row.subject_id).await?;
        }
        Ok(())
    }

    pub(crate) async fn record_user(&self, id: &str) -> Result<()> {
        let user::Model { organization_id, name, role, disabled, .. } =
            self.lock(user::Entity::find_by_id(id), "user").await?;
        self.set_stance(id, Some((organization_id, to_json(&UserStance { name, role, disabled })?))).await
    }

    async fn record_agent(&self, id: &str) -> Result<()> {
        let agent = match self.lock(agent::Entity::find_by_id(id), "agent").await {
            Err(error) if error.is_not_found() => return self.set_stance(id, None).await,
            agent => agent?,
        };
        let Some(version) =
            version::Entity::find_by_id(agent.deployed_version_id.clone().unwrap_or_default()).one(&**self).await?
        else {
            return Ok(());
        };
        let stored =
            self.lock(revision::Entity::find_by_id((version.id.clone(), version.revision)), "revision").await?;
        let organization = organization::Entity::find_by_id(&agent.organization_id).one(&**self).await?;
        let disabled = organization
            .map(|row| from_json::<OrganizationSettings>(&row.settings))
            .transpose()?
            .unwrap_or_default()
            .disabled_tools;
        let document: Document = from_json(&stored.document)?;
        let has = |tool| document.has(tool) && !disabled.contains(&tool) && !disabled.contains(&Tool::SalesforceData);
        let (integrations, mut lines) = (crate::salesforce::load_integrations(&**self, id).await?, Vec::new());
        for linked in integrations.iter().filter(|_| has(Tool::SalesforceData) || has(Tool::SalesforceSystem)) {
            let (environment, settings) = (&linked.environment, &linked.account.settings);
            let grants = if document.has(Tool::SalesforceSystem) && settings.allow_system {
                vec![Rule::everything()]
            } else {
                rules(&document.grants, environment, false)
            };
            let ceiling = rules(&settings.ceiling, environment, false);
            lines
                .extend(grants.iter().flat_map(|grant| ceiling.iter().flat_map(|line| meet(environment, grant, line))));
        }
        let links = credential::Entity::find()
            .filter(credential::Column::AgentId.eq(id))
            .filter(credential::Column::Kind.eq(CredentialKind::PreviewLink));
        let links = links
            .filter(credential::Column::RevokedAt.is_null())
            .all(&**self)
            .await?
            .into_iter()
            .filter_map(|link| link.expires_at);
        let shares = crate::access::with_shares(&**self, vec![agent.clone()])
            .await?
            .iter()
            .flat_map(|record| record.shares.clone())
            .collect::<Vec<_>>();
        let state = AgentStance {
            name: agent.name,
            is_active: agent.status == AgentStatus::Active,
            version_id: version.id,
            revision: version.revision,
            lines,
            accounts: integrations.iter().map(|linked| linked.account.row.id.clone()).collect(),
            owner_user_id: agent.owner_user_id,
            shares: shares.into_iter().map(|share| (share.grantee_kind, share.grantee_id, share.role)).collect(),
            open_until: links.chain(agent.public.then_some(STILL_SO)).max().unwrap_or_default(),
        };
        self.set_stance(id, Some((agent.organization_id, to_json(&state)?))).await
    }

    /// `now` is the subject's organization and state, unless it is gone.
    async fn set_stance(&self, subject_id: &str, now: Option<(String, String)>) -> Result<()> {
        let current = stance::Entity::find()
            .filter(stance::Column::SubjectId.eq(subject_id))
            .filter(stance::Column::Until.eq(STILL_SO))
            .one(&**self)
            .await?;
        if current.as_ref().map(|row| (row.organization_id.clone(), row.state.clone())) == now {
            return Ok(());
        }
        let since = Time::now();
        if let Some(current) = current {
            stance::Entity::update_many()
                .col_expr(stance::Column::Until, Expr::value(since))
                .filter(stance::Column::Id.eq(current.id))
                .exec(&**self)
                .await?;
        }
        let new = now.map(|(organization_id, state)| stance::Model {
            id: new_id("stn"),
            organization_id,
            subject_id: subject_id.to_owned(),
            since,
            until: STILL_SO,
            state,
        });
        self.insert_once(new).await
    }
}
