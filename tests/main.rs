//! Acts as callers do, against the real program and a real database. Only the model and Salesforce are scripted.
//!
//! With `AMBIT_TEST_POSTGRES` set to a server's URL, each test gets a database of its own there.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod access_table;
mod advisors;
mod agents;
mod approvals;
mod bundles;
mod connections;
mod desk;
mod durability;
mod evaluations;
mod evidence;
mod gate;
mod invocations;
mod issuers;
mod knowledge;
mod memory;
mod models;
mod program;
mod recorded;
mod safety;
mod schema;
mod scripts;
mod sharing;
mod spend;
mod support;
mod transport;
mod versions;
mod wakeups;
mod writes;
