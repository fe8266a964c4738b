//! Lists of agents. A page takes the same number of statements whatever its size.

use std::collections::HashMap;
use std::sync::Arc;

use ambit_entity::{AgentStatus, RunStatus, Time, agent, run};
use async_graphql::{ID, InputObject, SimpleObject};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{ColumnTrait, Condition, EntityTrait, Order, QueryFilter, QueryOrder, QuerySelect, QueryTrait};

use crate::access::{Action, Caller, Permit, Rights, See, with_shares};
use crate::patch::choices;
use crate::store::like_pattern;
use crate::{Page, Paged, Result, Service};

/// An agent's newest real run, found at the end of an index.
const LAST_RUN_ID: &str =
    "(SELECT r.id FROM run r WHERE r.agent_id = agent.id AND r.test = FALSE ORDER BY r.id DESC LIMIT 1)";

/// Which agents to list. All that is given must hold.
#[derive(Default, InputObject)]
pub struct AgentFilter {
    /// Any of these. Omitted: all but the archived.
    pub status: Option<Vec<AgentStatus>>,
    /// In this folder.
    pub folder_id: Option<ID>,
    /// True for agents in no folder, and false for those in one.
    pub unfiled: Option<bool>,
    /// With or without public access.
    pub public: Option<bool>,
    /// With or without a trigger that works.
    pub has_triggers: Option<bool>,
    /// With exactly this slug, in the caller's organization.
    pub slug: Option<String>,
}

choices! {
    /// What a list of agents is sorted by.
    AgentOrder {
        /// Newest first.
        #[default]
        Created,
        /// Most lately changed first.
        Updated,
        /// A to Z.
        Name,
        /// Most lately run first, not counting tests.
        LastRun,
        /// By the status's name, A to Z.
        Status,
        /// Highest version number first.
        Version,
    }
}

/// An agent's latest run, not counting tests. It holds nothing of the conversation.
#[derive(Clone, SimpleObject)]
pub struct LastRun {
    /// How it went.
    pub status: RunStatus,
    /// When its message came.
    pub created_at: Time,
}

impl Service {
    pub async fn agents(
        &self,
        caller: &Arc<Caller>,
        search: Option<String>,
        filter: AgentFilter,
        (order, reverse): (AgentOrder, bool),
        page: &Page,
    ) -> Result<Paged<Permit<See>>> {
        use agent::Column;
        let (key, is_number, descending) = match order {
            AgentOrder::Created => (Expr::col(Column::Id), false, true),
            AgentOrder::Updated => (Expr::col(Column::UpdatedAt), true, true),
            AgentOrder::Name => (Expr::col(Column::SortName), false, false),
            AgentOrder::LastRun => (Expr::cust(format!("COALESCE({LAST_RUN_ID}, '')")), false, true),
            AgentOrder::Status => (Expr::col(Column::Status), false, false),
            AgentOrder::Version => (Expr::col(Column::LastVersionNumber), true, true),
        };
        let descending = descending != reverse;
        let direction = if descending { Order::Desc } else { Order::Asc };
        let after = page.key::<(String, String)>()?.map(|(value, id)| {
            let value = if is_number { Expr::val(value.parse::<i64>().unwrap_or(0)) } else { Expr::val(value) };
            let (row, last) = (Expr::tuple([key.clone(), Expr::col(Column::Id)]), Expr::tuple([value, Expr::val(id)]));
            if descending { row.lt(last) } else { row.gt(last) }
        });
        let words = search.unwrap_or_default().to_lowercase();
        let wanted = words
            .split_whitespace()
            .take(16)
            .fold(Condition::all(), |all, word| all.add(Column::SearchText.like(like_pattern("%", word))));
        let wanted = wanted
            .add(filter.status.map_or(Column::Status.ne(AgentStatus::Archived), |any| {
                Column::Status.is_in(<AgentStatus as sea_orm::Iterable>::iter().filter(|status| any.contains(status)))
            }))
            .add_option(filter.folder_id.map(|id| Column::FolderId.eq(id.0)))
            .add_option(
                filter
                    .unfiled
                    .map(|unfiled| if unfiled { Column::FolderId.is_null() } else { Column::FolderId.is_not_null() }),
            )
            .add_option(filter.public.map(|public| Column::Public.eq(public)))
            .add_option(
                filter.slug.map(|slug| Column::Slug.eq(slug).and(Column::OrganizationId.eq(&caller.organization_id))),
            )
            .add_option(filter.has_triggers.map(|has| {
                let not = if has { "" } else { "NOT " };
                Expr::cust(format!(
                    r#"{not}EXISTS (SELECT 1 FROM "trigger" t WHERE t.agent_id = agent.id AND t.revoked_at IS NULL)"#
                ))
            }))
            .add_option(after);

        // The caller's own agents come in the order of an index, and shared ones are few. An OR of the two sorts them all.
        let limit = page.limit()?;
        let sorted = |visible: Condition| {
            let select = agent::Entity::find().filter(visible).filter(wanted.clone());
            select.order_by(key.clone(), direction.clone()).order_by(Column::Id, direction.clone()).limit(limit)
        };
        let firsts = Rights::visible(caller)
            .map(|part| Column::Id.in_subquery(sorted(part).select_only().column(Column::Id).into_query()));
        let [own, shared] = firsts;
        let select = sorted(Condition::any().add(own).add(shared)).expr_as(key.clone().cast_as("text"), "sort_key");
        let rows = select.into_model::<Keyed>().all(&self.store.db).await?;
        let Paged { nodes, has_next_page, end_cursor } =
            page.cut(rows, |keyed| (keyed.0.clone(), keyed.1.id.clone()))?;
        let records = with_shares(&self.store.db, nodes.into_iter().map(|keyed| keyed.1).collect()).await?;
        Ok(Paged {
            nodes: records.into_iter().filter_map(|record| Permit::decide(caller, record).ok()).collect(),
            has_next_page,
            end_cursor,
        })
    }

    /// By agent, for those that the caller may inspect.
    pub async fn last_runs(&self, permits: &[Permit<See>]) -> Result<HashMap<String, LastRun>> {
        let ids =
            permits.iter().filter(|permit| permit.rights().allows(Action::Inspect)).map(|permit| &permit.agent().id);
        let latest =
            agent::Entity::find().select_only().expr(Expr::cust(LAST_RUN_ID)).filter(agent::Column::Id.is_in(ids));
        let runs = run::Entity::find().select_only().columns([
            run::Column::AgentId,
            run::Column::Status,
            run::Column::CreatedAt,
        ]);
        let runs =
            runs.filter(run::Column::Id.in_subquery(latest.into_query())).into_tuple::<(String, RunStatus, Time)>();
        Ok(runs
            .all(&self.store.db)
            .await?
            .into_iter()
            .map(|(id, status, created_at)| (id, LastRun { status, created_at }))
            .collect())
    }
}

struct Keyed(String, agent::Model);

impl sea_orm::FromQueryResult for Keyed {
    fn from_query_result(row: &sea_orm::QueryResult, prefix: &str) -> std::result::Result<Self, sea_orm::DbErr> {
        Ok(Self(row.try_get(prefix, "sort_key")?, agent::Model::from_query_result(row, prefix)?))
    }
}
