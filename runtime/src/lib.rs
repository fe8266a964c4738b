//! The agent loop: it takes leased runs from the service, and works each to its end.

mod advisors;
mod history;
mod model;
mod outputs;
mod prompt;
mod safety;
mod tools;
mod turn;

use ambit_models::ToolSpec;
use ambit_service::access::{Chat, Permit};
use ambit_service::{Error, Result, Service};

/// The agent's Salesforce tools, if the caller may call them with no model between.
pub async fn direct_tools(service: &Service, permit: &Permit<Chat>) -> Result<Vec<ToolSpec>> {
    let Some(standing) = service.direct_standing(permit).await? else { return Ok(Vec::new()) };
    let kit = tools::Kit::described(&standing).await?;
    let brief = match kit.connector() {
        Some(connector) => tools::salesforce_brief(&standing, connector).await,
        None => String::new(),
    };
    let mut specs: Vec<ToolSpec> = kit.specs();
    specs.retain(|spec| ["salesforce_", "dataset_"].iter().any(|start| spec.name.starts_with(start)));
    specs.iter_mut().filter(|spec| spec.name == "salesforce_query").for_each(|spec| spec.description += &brief);
    Ok(specs)
}

/// Works on every run that this server leases, each in a task of its own.
pub async fn work(service: Service) {
    while let Some(assignment) = service.next_assignment().await {
        tokio::spawn(Box::pin(async move {
            let id = assignment.run_id().to_owned();
            match async { turn::take(assignment.open().await?).await }.await {
                Ok(()) | Err(Error::LeaseLost) => {}
                // Its lease lapses, and it goes on from its last commit.
                Err(error) => tracing::error!("the run {id} stopped, and will be taken up again: {error}"),
            }
        }));
    }
}
