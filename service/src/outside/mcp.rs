//! The MCP client. A model is shown only what an editor accepted, and a tool that has changed since is not called.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_graphql::SimpleObject;
use parking_lot::Mutex;
use rmcp::model::CallToolRequestParams;
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::{Map, Value};

use super::{Secrets, Sent};
use crate::access::{Edit, Permit};
use crate::document::{McpOperation, McpServer, Risk};
use crate::error::Faults;
use crate::runs::Standing;
use crate::versions::{Guard, Version};
use crate::{Error, FaultCode, Result, Service, digest};

const CONNECT_PATIENCE: Duration = Duration::from_secs(20);
const CALL_PATIENCE: Duration = Duration::from_secs(120);
const LARGEST_MESSAGE: usize = 10 << 20;
/// After this, the model may try again, in case the server has taken its change back.
const HELD_FOR: Duration = Duration::from_secs(3600);

/// The accepted tools that this server has found to differ. Each call compares again, so this only saves the model a try.
#[derive(Default)]
pub(crate) struct HeldTools(Mutex<HashMap<String, Instant>>);

/// A tool as its MCP server describes it now.
#[derive(SimpleObject)]
pub struct McpTool {
    /// The server's name for it.
    pub name: String,
    /// What the model would be told of it.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
    /// The value for `mcpToolAccept`, which stands for the two fields above.
    pub fingerprint: String,
    /// Whether the version has accepted it as it is now.
    pub accepted: bool,
    /// Whether it has changed since the version accepted it.
    pub held: bool,
}

fn fingerprint(description: &str, parameters: &Value) -> String {
    let mut parameters = parameters.clone();
    parameters.sort_all_objects();
    digest(&[description, &parameters.to_string()])
}

impl HeldTools {
    fn key(agent_id: &str, server: &McpServer, operation: &McpOperation) -> String {
        digest(&[agent_id, &server.url, &operation.name, &fingerprint(&operation.description, &operation.parameters)])
    }

    pub fn has(&self, agent_id: &str, server: &McpServer, operation: &McpOperation) -> bool {
        self.0.lock().get(&Self::key(agent_id, server, operation)).is_some_and(|since| since.elapsed() < HELD_FOR)
    }
}

impl Service {
    pub async fn mcp_tools(&self, permit: &Permit<Edit>, version: &Version, name: &str) -> Result<Vec<McpTool>> {
        let server = version
            .document
            .mcp_servers
            .iter()
            .find(|server| server.name == name)
            .ok_or_else(|| Error::missing("MCP server"))?;
        let mut secrets = self.secrets_of(&permit.agent().id, &[&version.document], None).await?;
        Ok(self.connect_mcp(&permit.agent().id, server, &mut secrets).await?.1)
    }

    /// `seen` is the fingerprint of what the editor read.
    pub async fn accept_mcp_tool(
        &self,
        permit: &Permit<Edit>,
        (version, guard): (&Version, Guard),
        (server, name): (&str, &str),
        risk: Risk,
        seen: Option<&str>,
    ) -> Result<Arc<Version>> {
        let tool = self
            .mcp_tools(permit, version, server)
            .await?
            .into_iter()
            .find(|tool| tool.name == name)
            .ok_or_else(|| Error::missing("tool"))?;
        FaultCode::Conflict.unless(
            seen.is_none_or(|seen| seen == tool.fingerprint),
            "fingerprint",
            "The tool has changed since you read it.",
        )?;
        let locked = self.lock_for_edit(permit, &version.row.id, guard).await?;
        let mut document = (*locked.document).clone();
        let server = document
            .mcp_servers
            .iter_mut()
            .find(|own| own.name == server)
            .ok_or_else(|| Error::missing("MCP server"))?;
        server.operations.retain(|operation| operation.name != name);
        server.operations.push(McpOperation {
            name: tool.name,
            risk,
            description: tool.description,
            parameters: tool.parameters,
        });
        self.revise(permit, locked, document, Faults::under("")).await
    }

    async fn connect_mcp(
        &self,
        agent_id: &str,
        server: &McpServer,
        secrets: &mut Secrets,
    ) -> Result<(RunningService<RoleClient, ()>, Vec<McpTool>)> {
        let url = server.url.parse().map_err(anyhow::Error::from)?;
        let (http, mut headers) = (
            self.outbound.client_for(&url)?.clone(),
            self.headers_for(agent_id, &url, &server.headers, secrets).await?,
        );
        let headers = headers.drain().filter_map(|(name, value)| Some((name?, value))).collect();
        // A request that is sent again on a new session could repeat a change.
        let config = StreamableHttpClientTransportConfig::with_uri(server.url.as_str())
            .custom_headers(headers)
            .reinit_on_expired_session(false);
        let config = config.max_sse_event_size(LARGEST_MESSAGE).max_json_response_size(LARGEST_MESSAGE);
        let connect = async {
            let client = ().serve(StreamableHttpClientTransport::with_client(http, config)).await?;
            let tools = client.list_all_tools().await?;
            anyhow::Ok((client, tools))
        };
        let connected = tokio::time::timeout(CONNECT_PATIENCE, connect).await.unwrap_or_else(|late| Err(late.into()));
        let failure = |error: anyhow::Error| {
            FaultCode::Conflict.because(format!(
                "The MCP server {} did not answer: {:.300}",
                server.name,
                secrets.mask(error.to_string())
            ))
        };
        let (client, tools) = connected.map_err(failure)?;
        let tools = tools.into_iter().map(|tool| {
            let (description, parameters) =
                (tool.description.unwrap_or_default().into_owned(), Value::from((*tool.input_schema).clone()));
            let (now, own) = (
                fingerprint(&description, &parameters),
                server.operations.iter().find(|operation| operation.name == tool.name),
            );
            let held = own.is_some_and(|own| fingerprint(&own.description, &own.parameters) != now);
            if let Some(key) = own.map(|own| HeldTools::key(agent_id, server, own)) {
                let mut all = self.held_tools.0.lock();
                if held {
                    all.insert(key, Instant::now())
                } else {
                    all.remove(&key)
                };
            }
            McpTool {
                name: tool.name.into_owned(),
                description,
                parameters,
                fingerprint: now,
                accepted: own.is_some() && !held,
                held,
            }
        });
        Ok((client, tools.collect()))
    }
}

impl Standing {
    pub fn is_held(&self, server: &McpServer, operation: &McpOperation) -> bool {
        self.service.held_tools.has(&self.run.agent_id, server, operation)
    }

    /// Gives whether it worked, and its text. An error means that the tool was not called.
    pub async fn call_mcp(
        &self,
        server: &McpServer,
        name: &str,
        arguments: Map<String, Value>,
    ) -> Result<Sent<(bool, String)>> {
        let mut secrets = self.secrets().await?;
        let (client, tools) = self.service.connect_mcp(&self.run.agent_id, server, &mut secrets).await?;
        let is_unchanged = tools.iter().any(|tool| tool.name == name && tool.accepted);
        FaultCode::Forbidden.unless(
            is_unchanged,
            "",
            "This tool has changed on its server, and is held until an editor accepts it.",
        )?;
        let call = client.call_tool(CallToolRequestParams::new(name.to_owned()).with_arguments(arguments));
        Ok(match tokio::time::timeout(CALL_PATIENCE, call).await {
            Ok(Ok(result)) => {
                let texts = result.content.iter().map(|block| {
                    let block = serde_json::json!(block);
                    let text =
                        ["/text", "/resource/text", "/uri"].into_iter().find_map(|part| block.pointer(part)?.as_str());
                    text.unwrap_or("[something that is not text]").to_owned()
                });
                let text = Some(texts.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty());
                let text = text.or(result.structured_content.map(|content| content.to_string())).unwrap_or_default();
                Sent::Answered((result.is_error != Some(true), secrets.mask(text)))
            }
            Ok(Err(ServiceError::McpError(error))) => Sent::Answered((false, secrets.mask(error.message.into_owned()))),
            _ => Sent::Unknown,
        })
    }
}
