//! What a team does with an agent's conversations: tasks, handovers, feedback, leads and exports.

mod export;
mod leads;
mod tasks;

pub use export::Export;
pub use leads::{Lead, LeadDetails};
pub use tasks::{ConversationFilter, TaskState};
