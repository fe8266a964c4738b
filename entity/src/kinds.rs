//! Enumerations that are stored in columns. Callers see the same ones.

/// Stored and exported under the names that GraphQL gives them.
macro_rules! kinds {
    ($($(#[doc = $doc:literal])* $name:ident { $($(#[doc = $note:literal])* $variant:ident,)* })*) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(sea_orm::EnumIter, sea_orm::DeriveActiveEnum, async_graphql::Enum)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[sea_orm(rs_type = "String", db_type = "Text", rename_all = "SCREAMING_SNAKE_CASE")]
        #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
        pub enum $name { $($(#[doc = $note])* $variant,)* }
    )*};
}

kinds! {
    /// What a user may do in their organization. Each role includes those before it.
    OrganizationRole {
        /// Sees agents and their settings.
        Viewer,
        /// Runs agents.
        Member,
        /// Creates, edits and tests agents.
        Builder,
        /// Manages people, connections and every agent.
        Admin,
        /// Also manages other owners.
        Owner,
    }

    /// What a stored secret stands for.
    CredentialKind {
        /// A user.
        ApiKey,
        /// An organization that an agent is shared with.
        ShareKey,
        /// An anonymous visitor to one agent.
        PreviewLink,
    }

    /// Whether an agent takes messages.
    AgentStatus {
        /// It has no deployed version yet.
        Draft,
        /// It answers with its deployed version.
        Active,
        /// Only editors' tests run.
        Paused,
        /// Paused, and left out of lists unless asked for.
        Archived,
    }

    /// What an agent keeps between conversations.
    MemoryMode {
        /// Nothing.
        None,
        /// One memory for each calling organization, or for each group key.
        Shared,
        /// One memory for each person.
        PerPerson,
    }

    /// Where a version stands.
    VersionStatus {
        /// Never deployed.
        Draft,
        /// The one that answers conversations.
        Deployed,
        /// Deployed before.
        Archived,
    }

    /// What a share allows.
    ShareRole {
        /// Everything, including sharing and deleting.
        FullControl,
        /// Changing the configuration, and chatting.
        EditAndRun,
        /// Chatting, without seeing the configuration.
        RunOnly,
        /// Seeing the configuration, without chatting.
        ViewOnly,
        /// Being consulted by the agent that it is shared with.
        ConsultOnly,
    }

    /// Whom a share names.
    GranteeKind {
        /// One user.
        User,
        /// Everyone in an organization, each up to their own role.
        Organization,
        /// Another agent.
        Agent,
        /// Every user of this server, each up to their own role.
        Everyone,
    }

    /// How a connection gets its tokens.
    OAuthFlow {
        /// A person signs in once, with PKCE, and Ambit keeps a refresh token.
        WebServer,
        /// Ambit signs an assertion with the app's private key.
        JwtBearer,
        /// The app's key and secret, acting as its run-as user.
        ClientCredentials,
    }

    /// Whether a connection works.
    AccountStatus {
        /// Nobody has signed in yet.
        Pending,
        /// The last sign-in worked, or none was needed yet.
        Connected,
        /// The org refused the last sign-in.
        Lapsed,
    }

    /// Where a file's indexing stands.
    KnowledgeStatus {
        /// Kept, and not indexed.
        Stored,
        /// Being read and indexed.
        Indexing,
        /// Found by searches.
        Searchable,
        /// It holds no text. `reason` says more.
        NotSearchable,
        /// It could not be read. `reason` says why.
        Error,
    }

    /// Where a run stands.
    RunStatus {
        /// Stored, and waiting for its turn.
        Queued,
        /// A server is working on it.
        Running,
        /// Waiting for an approval.
        Waiting,
        /// It replied.
        Completed,
        /// It stopped early. `stopReason` says why.
        Failed,
        /// Someone cancelled it.
        Cancelled,
    }

    /// Why a run failed.
    StopReason {
        /// The next model call did not fit a spending limit.
        SpendLimit,
        /// It used all of its steps.
        StepLimit,
        /// The conversation is past its time limit.
        TimeLimit,
        /// A safety check stopped it, or its caller may no longer run the agent.
        Blocked,
        /// No model gave a whole reply.
        ModelError,
    }

    /// How a file came into a conversation.
    ConversationFileKind {
        /// It came with a message.
        Attachment,
        /// The agent made it.
        Generated,
        /// The agent wrote it, and the person may edit it.
        Draft,
    }
    /// Where a conversation stands that its agent has handed to the team.
    HandoverStatus {
        /// The person waits for a teammate.
        Waiting,
        /// A teammate wrote last.
        Answered,
        /// The agent answers again.
        Resolved,
    }
    /// What someone thought of a reply.
    Rating {
        /// It helped.
        Up,
        /// It did not.
        Down,
    }
    /// Where an approval stands.
    ApprovalStatus {
        /// Nobody has decided.
        Pending,
        /// The call may run.
        Approved,
        /// The call will not run.
        Rejected,
    }
}

impl RunStatus {
    pub const OPEN: [Self; 3] = [Self::Queued, Self::Running, Self::Waiting];
}
