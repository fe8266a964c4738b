//! Language models: which ones a server has, what they cost, and how to call one.

mod chat;
mod completions;
mod failure;
mod native;
mod offline;
mod portable;
mod prices;
mod provider;
mod registry;

pub use chat::{Call, Message, Opaque, Reply, Request, ToolResult, ToolSpec, Usage};
pub use failure::Failure;
pub use prices::Prices;
pub use provider::Provider;
pub use registry::{Approaches, Model, ModelSettings, Models, OFFLINE};
