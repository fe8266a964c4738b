//! Conversations and runs: accepting a message, leasing its run to a worker, and following what happens.

mod accept;
mod approvals;
mod attachments;
mod consult;
mod conversation;
mod entry;
mod files;
mod follow;
mod hub;
mod lease;
mod metered;
mod outcome;
mod queue;
mod sight;
mod standing;

pub(crate) use accept::{Asking, new_run};
pub use accept::{NewMessage, Started, Wishes};
pub use approvals::{Approval, Decision, Proposal};
pub use attachments::Attachment;
pub use consult::Consulted;
pub use conversation::check_depth;
pub use conversation::{Conversation, ConversationInput};
pub(crate) use conversation::{bindings, host_context};
pub use entry::*;
pub use follow::{Event, Happening};
pub(crate) use hub::{Hub, Piece};
pub use lease::{Ending, Lease};
pub use metered::{Called, TextFilter};
pub use outcome::{Outcome, Output};
pub use queue::Assignment;
pub(crate) use queue::{Queue, open_runs};
pub use sight::{Message, Run, Sight};
pub use standing::Standing;
