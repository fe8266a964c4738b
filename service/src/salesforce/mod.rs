//! Connections to Salesforce orgs, and an agent's way through them.

mod accounts;
mod callback;
mod connector;
mod editors;
mod integrations;
mod journal;
mod sign_in;
mod tokens;

pub use accounts::{Account, AccountInput, AccountPatch, AccountSettings};
pub(crate) use callback::callback_id;
pub use connector::Connector;
pub use editors::{Finding, RecordTable, SalesforceField, SalesforceObject, SoqlRefusal, Verdict};
pub use integrations::Integration;
pub(crate) use integrations::load_integrations;
pub use journal::{RecordChange, Undone};
pub(crate) use tokens::Orgs;

use crate::{Error, FaultCode};

/// The user of a sign-in that is everyone's.
const EVERYONE: &str = "";

/// For an editor or an admin, an org's error is theirs to mend.
impl From<ambit_salesforce::Error> for Error {
    fn from(error: ambit_salesforce::Error) -> Self {
        let code = if matches!(error, ambit_salesforce::Error::Refused(_)) {
            FaultCode::Forbidden
        } else {
            FaultCode::Conflict
        };
        code.because(error.to_string())
    }
}
