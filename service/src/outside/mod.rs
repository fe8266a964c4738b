//! An agent's ways to other systems than Salesforce: the web, endpoints, MCP servers, and the secrets that they take.

mod http;
mod mcp;
mod oauth;
mod secrets;
mod web;

use ambit_entity::agent;
use ambit_sandbox::{Script, Session};
pub use http::{Exchange, Sent};
pub(crate) use mcp::HeldTools;
pub use mcp::McpTool;
pub use oauth::{ServiceInput, ServiceLink, ServiceSettings};
pub use secrets::{SecretChange, Secrets};
pub use web::SearchSettings;

use crate::document::{Document, Tool};
use crate::runs::Standing;
use crate::versions::{Problem, ProblemCode};
use crate::{FaultCode, Result, Service};

impl Service {
    pub(crate) async fn outside_problems(&self, agent: &agent::Model, document: &Document) -> Result<Vec<Problem>> {
        let mut problems = Vec::new();
        let mut unavailable = |field: &str, why: Option<String>| {
            problems.extend(why.map(|why| ProblemCode::ToolUnavailable.at(field, why)))
        };
        if document.has(Tool::Code) {
            unavailable(
                "tools",
                self.sandbox
                    .check()
                    .await
                    .err()
                    .map(|why| format!("This server has no sandbox, so no script runs. {why}")),
            );
            unavailable("pythonPackages", self.sandbox.install_failure(&document.python_packages));
        }
        let cannot_search = document.has(Tool::WebTools) && self.settings.search.is_none();
        unavailable(
            "tools",
            cannot_search.then(|| "This server has no search provider, so Web Tools only reads pages.".into()),
        );

        let of_tools = document
            .http_tools
            .iter()
            .enumerate()
            .map(|(at, tool)| (format!("httpTools.{at}"), &tool.url, &tool.headers));
        let of_servers = document
            .mcp_servers
            .iter()
            .enumerate()
            .map(|(at, server)| (format!("mcpServers.{at}"), &server.url, &server.headers));
        for (field, url, headers) in of_tools.chain(of_servers) {
            let refusal = url.parse().ok().and_then(|url| self.outbound.check(&url).err());
            problems.extend(refusal.map(|why| ProblemCode::ToolUnavailable.at(&field, format!("{why}."))));
            let missing = headers
                .iter()
                .filter_map(|header| header.secret.as_ref())
                .filter(|name| !document.secrets.iter().any(|secret| secret.enabled && secret.name == **name));
            problems.extend(
                missing.map(|name| {
                    ProblemCode::MissingSecret.at(&field, format!("The version has no secret named {name}."))
                }),
            );
        }
        for (at, server) in document.mcp_servers.iter().enumerate() {
            let held = server.operations.iter().filter(|operation| self.held_tools.has(&agent.id, server, operation));
            problems.extend(held.map(|operation| {
                ProblemCode::ToolHeld.at(
                    &format!("mcpServers.{at}"),
                    format!("{} has changed. See `mcpTools`, and accept it again.", operation.name),
                )
            }));
        }
        for link in self
            .links_of(&agent.id)
            .await?
            .iter()
            .filter(|link| link.row.status != ambit_entity::AccountStatus::Connected)
        {
            problems.push(
                ProblemCode::ConnectionLapsed.at("tools", format!("{} needs someone to sign in.", link.settings.label)),
            );
        }
        Ok(problems)
    }
}

impl Standing {
    pub async fn has_sandbox(&self) -> bool {
        self.service.sandbox.check().await.is_ok()
    }

    /// A table that a script wrote is read in a child process like any other file, and then held to the rule for text in cells.
    pub async fn make_inert(&self, name: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
        use ambit_knowledge::{Format, Unusable};
        let (format, name) = (Format::of(name), name.to_owned());
        if !matches!(format, Format::Csv | Format::Sheets) {
            return Ok(bytes);
        }
        if let Err(Unusable::Unreadable(why)) = self.service.read_bytes(format, &bytes).await? {
            return Err(FaultCode::Invalid.because(why));
        }
        tokio::task::spawn_blocking(move || ambit_knowledge::generate::made_inert(&name, bytes))
            .await?
            .map_err(|why| FaultCode::Invalid.because(why))
    }

    /// A visitor's script gets no secret, since the visitor could have it printed in a form that no mask knows.
    pub async fn start_script(&self, code: String) -> Result<Session> {
        let variables = if self.conversation.context.is_visitor { Default::default() } else { self.secrets().await?.0 };
        let script = Script {
            code,
            variables,
            files: self.file_names().await?,
            packages: self.document.python_packages.clone(),
        };
        self.service.sandbox.start(script).await.map_err(|why| FaultCode::Conflict.because(why))
    }
}
