//! What is known of an agent: what it did at the gate, what it could do at any time, and how well it has worked.

mod accesses;
mod autonomy;
mod exposure;
mod narrowing;
mod stances;
mod trust;

pub(crate) use accesses::GatePassage;
pub use accesses::{Access, AccessFilter, Evidence, Use};
pub use autonomy::Streak;
pub use exposure::{Exposure, Runner};
pub use narrowing::{GrantProposal, Replay};
pub use trust::{Performance, Trust};
