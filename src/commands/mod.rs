//! The commands other than `serve`.

pub mod agent;
pub mod audit;
pub mod chat;
pub mod data;
pub mod demo;
pub mod doctor;
pub mod eval;
pub mod extract;
pub mod salesforce;
