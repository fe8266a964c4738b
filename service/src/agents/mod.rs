//! Agents: what belongs to one across all of its versions.

mod architect;
mod bundle;
mod folders;
mod lifecycle;
mod list;
mod share_keys;
mod sharing;
mod templates;
mod visitors;

pub use architect::Sketch;
pub use bundle::{Import, Imported, bundle_schema};
pub use lifecycle::{AgentInput, AgentPatch, OwnerKind};
pub(crate) use lifecycle::{blank, touch};
pub use list::{AgentFilter, AgentOrder, LastRun};
pub use share_keys::{KeyOptions, can_have_keys};
pub use sharing::{Grantee, NamedShare};
pub(crate) use sharing::{named, new_share};
pub use templates::{Template, templates};

pub use visitors::{ChatWindow, VisitorPatch, VisitorRules};
