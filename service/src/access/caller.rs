//! A verified caller.

use std::net::IpAddr;
use std::sync::Arc;

use ambit_entity::{OrganizationRole, Time, share, user};
use serde::{Deserialize, Serialize};

pub(crate) const DEFAULT_ENVIRONMENT: &str = "production";

/// What a caller's standing rests on. Tokens and runs keep this, and it is resolved again at each use.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// An API key, a share key or a preview link.
    Key(String),
    Issued {
        issuer_id: String,
        user_id: String,
    },
    /// The public access of this agent.
    Public(String),
    /// This agent, consulting another.
    Agent(String),
    /// This trigger, which acts as whoever made it.
    Trigger(String),
}

impl Source {
    /// What its requests are counted under.
    pub(crate) fn id(&self) -> &str {
        let (Self::Key(id) | Self::Issued { user_id: id, .. } | Self::Public(id) | Self::Agent(id) | Self::Trigger(id)) =
            self;
        id
    }
}

#[derive(Clone)]
pub enum Who {
    User(Arc<user::Model>),
    /// The grantee organization of this share, through a share key.
    Partner(Arc<share::Model>),
    Visitor {
        agent_id: String,
    },
    Agent {
        id: String,
    },
}

/// Where a request came from.
#[derive(Clone, Default)]
pub struct Client {
    pub address: Option<IpAddr>,
    pub origin: Option<String>,
}

#[derive(Clone)]
pub struct Caller {
    pub(crate) source: Source,
    pub(crate) who: Who,
    pub(crate) organization_id: String,
    /// An admin has marked the credential as one that may name records and groups.
    pub(crate) is_host: bool,
    pub(crate) environment: String,
    /// The Salesforce org that vouches for the caller.
    pub(crate) salesforce_org_id: Option<String>,
    /// A conversation token reaches this conversation and nothing else.
    pub(crate) conversation_id: Option<String>,
    pub(crate) expires_at: Option<Time>,
    pub(crate) last_used_at: Option<Time>,
    pub(crate) client: Client,
}

impl Caller {
    pub(crate) fn new(source: Source, who: Who, organization_id: String) -> Self {
        Self {
            source,
            who,
            organization_id,
            is_host: false,
            environment: DEFAULT_ENVIRONMENT.into(),
            salesforce_org_id: None,
            conversation_id: None,
            expires_at: None,
            last_used_at: None,
            client: Client::default(),
        }
    }

    pub fn who(&self) -> &Who {
        &self.who
    }

    /// The user whose own credential this is. A conversation token has none.
    pub fn user(&self) -> Option<&Arc<user::Model>> {
        match &self.who {
            Who::User(user) if self.conversation_id.is_none() => Some(user),
            _ => None,
        }
    }

    /// The person who is talking. Keys of service users and of shares are not persons.
    pub(crate) fn person(&self) -> Option<&Arc<user::Model>> {
        match &self.who {
            Who::User(user) if !user.service => Some(user),
            _ => None,
        }
    }

    pub fn conversation_id(&self) -> Option<&str> {
        self.conversation_id.as_deref()
    }

    pub fn environment(&self) -> &str {
        &self.environment
    }

    pub fn is_host(&self) -> bool {
        self.is_host
    }

    pub fn is_visitor(&self) -> bool {
        matches!(self.who, Who::Visitor { .. })
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Time::now())
    }

    pub(crate) fn is_admin_of(&self, organization_id: &str) -> bool {
        self.user().is_some_and(|user| user.role >= OrganizationRole::Admin && user.organization_id == organization_id)
    }

    /// Who owns what this caller starts. Visitors share a credential, so they own nothing but by a token.
    pub(crate) fn identity(&self) -> Option<&str> {
        match &self.who {
            Who::User(user) => Some(&user.id),
            Who::Partner(share) => Some(&share.id),
            Who::Agent { id } => Some(id),
            Who::Visitor { .. } => None,
        }
    }
}
