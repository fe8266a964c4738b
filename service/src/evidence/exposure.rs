//! Which agents could read or change a field at some time, and who could run them.

use std::collections::BTreeSet;
use std::sync::Arc;

use ambit_entity::{GranteeKind, ShareRole, Time, agent, stance, user};
use async_graphql::{ID, SimpleObject};
use sea_orm::{ColumnTrait, QueryFilter, QueryOrder, QueryTrait};

use super::stances::{AgentStance, UserStance, as_of};
use crate::access::{Admin, AgentRecord, Caller, Chat, Member, Permit, Source, Who};
use crate::document::{Permission, is_api_name};
use crate::patch::choices;
use crate::store::like_pattern;
use crate::{FaultCode, Page, Paged, Result, Service, from_json};

choices! {
    /// What kind of caller can run an agent.
    RunnerKind {
        /// A user.
        #[default]
        User,
        /// Another organization's people, and the holders of its share keys.
        Organization,
        /// An agent that may consult it, and so whoever can run that one.
        Agent,
        /// Every user of this server.
        Everyone,
        /// Anonymous visitors, who get only its public grants.
        Visitors,
    }
}

/// A deployed agent whose grants and ceiling both allow an object or a field.
#[derive(SimpleObject)]
pub struct Exposure {
    /// The agent, which may since have been deleted.
    pub agent_id: ID,
    /// Its name then.
    pub name: String,
    /// False if it was paused or archived.
    pub active: bool,
    /// Its deployed version then.
    pub version_id: ID,
    /// That version's revision.
    pub revision: i32,
    /// What it could do.
    pub permissions: BTreeSet<Permission>,
    /// Where.
    pub environments: BTreeSet<String>,
    /// Whether a row filter bounded all of that.
    pub only_some_rows: bool,
}

/// Someone who can run an agent.
#[derive(SimpleObject)]
pub struct Runner {
    /// What they are.
    pub kind: RunnerKind,
    /// Null for everyone, and for visitors.
    pub id: Option<ID>,
    /// Their name.
    pub name: String,
}

impl Service {
    /// `target` is `Object` or `Object.Field`.
    pub async fn exposure(
        &self,
        admin: &Member<Admin>,
        target: &str,
        verbs: &[Permission],
        at: Option<Time>,
        page: &Page,
    ) -> Result<Paged<Exposure>> {
        let target = target.trim().to_ascii_lowercase();
        let (object, field) =
            target.split_once('.').map_or((target.as_str(), None), |(object, field)| (object, Some(field)));
        FaultCode::Invalid.unless(
            is_api_name(object) && field.is_none_or(is_api_name),
            "target",
            "Give an object or a field, such as `Contact.Email`.",
        )?;
        let names = |object: &str| stance::Column::State.like(like_pattern("%", &format!(r#""object":"{object}""#)));
        let select = as_of(admin.organization_id(), "agt", at.unwrap_or_else(Time::now))
            .filter(sea_orm::ExprTrait::or(names(object), names("*")));
        let select =
            select.apply_if(page.key::<String>()?, |select, after| select.filter(stance::Column::SubjectId.gt(after)));
        let mut found = Vec::new();
        for row in select.order_by_asc(stance::Column::SubjectId).all(&self.store.db).await? {
            let AgentStance { name, is_active, version_id, revision, mut lines, .. } = from_json(&row.state)?;
            for line in &mut lines {
                let has_field = line.fields.as_ref().zip(field).is_none_or(|(fields, field)| {
                    field == "id" || fields.iter().any(|named| covers(named, field) || covers(field, named))
                });
                // Deleting a record takes all of its fields.
                line.verbs.retain(|verb| {
                    (has_field || *verb == Permission::Delete) && (verbs.is_empty() || verbs.contains(verb))
                });
            }
            lines.retain(|line| (line.object == object || line.object == "*") && !line.verbs.is_empty());
            found.extend((!lines.is_empty()).then(|| Exposure {
                agent_id: row.subject_id.into(),
                name,
                active: is_active,
                version_id: version_id.into(),
                revision,
                permissions: lines.iter().flat_map(|line| line.verbs.clone()).collect(),
                only_some_rows: lines.iter().all(|line| line.has_filter),
                environments: lines.into_iter().map(|line| line.environment).collect(),
            }));
            if found.len() as u64 >= page.limit()? {
                break;
            }
        }
        page.cut(found, |exposure| exposure.agent_id.0.clone())
    }

    /// The organization's own users are judged by the same rules as a live call.
    pub async fn runners(&self, admin: &Member<Admin>, agent_id: &str, at: Option<Time>) -> Result<Vec<Runner>> {
        let (db, organization_id, at) = (&self.store.db, admin.organization_id(), at.unwrap_or_else(Time::now));
        let Some(row) =
            as_of(organization_id, "agt", at).filter(stance::Column::SubjectId.eq(agent_id)).one(db).await?
        else {
            return Ok(Vec::new());
        };
        let AgentStance { owner_user_id, shares, open_until, .. } = from_json(&row.state)?;
        let shares: Vec<_> =
            shares.iter().map(|(kind, id, role)| crate::agents::new_share(agent_id, *kind, id, *role)).collect();
        let record = Arc::new(AgentRecord {
            row: agent::Model { owner_user_id, ..crate::agents::blank(organization_id, "") },
            shares: shares.clone(),
        });
        let (mut runners, mut own) = (Vec::new(), BTreeSet::from([organization_id.to_owned()]));
        for row in as_of(organization_id, "usr", at).order_by_asc(stance::Column::SubjectId).all(db).await? {
            let UserStance { name, role, disabled } = from_json(&row.state)?;
            let user = user::Model { id: row.subject_id.clone(), role, ..admin.user().clone() };
            let caller = Arc::new(Caller::new(
                Source::Key(String::new()),
                Who::User(Arc::new(user)),
                organization_id.to_owned(),
            ));
            let may = !disabled && Permit::<Chat>::decide(&caller, record.clone()).is_ok();
            runners.extend(may.then(|| Runner {
                kind: RunnerKind::User,
                id: Some(row.subject_id.as_str().into()),
                name,
            }));
            own.insert(row.subject_id);
        }
        let mut others = shares;
        others.retain(|share| share.role != ShareRole::ViewOnly && own.insert(share.grantee_id.clone()));
        let named = crate::agents::named(db, others.clone()).await?;
        runners.extend(others.into_iter().map(|share| {
            Runner {
                kind: match share.grantee_kind {
                    GranteeKind::User => RunnerKind::User,
                    GranteeKind::Organization => RunnerKind::Organization,
                    GranteeKind::Agent => RunnerKind::Agent,
                    GranteeKind::Everyone => RunnerKind::Everyone,
                },
                name: named
                    .iter()
                    .find(|named| named.row.id == share.id)
                    .map_or("Since deleted", |named| &named.grantee_name)
                    .to_owned(),
                id: Some(share.grantee_id).filter(|id| !id.is_empty()).map(ID),
            }
        }));
        runners.extend((at < open_until).then(|| Runner {
            kind: RunnerKind::Visitors,
            id: None,
            name: "Visitors".into(),
        }));
        Ok(runners)
    }
}

/// A compound field covers its parts. They are told by name here, since this asks no org.
pub(super) fn covers(named: &str, field: &str) -> bool {
    let is_part_of_address = |start: &str| {
        field.strip_prefix(start).is_some_and(|part| {
            ["street", "city", "state", "postalcode", "country", "latitude", "longitude"]
                .iter()
                .any(|known| part.starts_with(known))
        })
    };
    let is_part_of_name =
        named == "name" && ["firstname", "middlename", "lastname", "salutation", "suffix"].contains(&field);
    named == field || is_part_of_name || named.strip_suffix("address").is_some_and(is_part_of_address)
}
