//! `POST /mcp/{agentId}`: an agent, and its Salesforce tools, for any MCP client. Each call is a run.

use std::sync::Arc;
use std::time::Duration;

use ambit_graphql::describe_error;
use ambit_service::access::{Chat, Permit};
use ambit_service::records::RunStatus;
use ambit_service::runs::{ConversationInput, NewMessage, Run, ToolOutcome};
use ambit_service::{Error, FaultCode, Service};
use axum::extract::{Path, Request};
use axum::response::{IntoResponse, Response};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

use super::caller::Authenticated;
use super::{App, LARGEST_BODY, Refusal};

/// Clients give up after a minute.
const PATIENCE: Duration = Duration::from_secs(50);
const READS: [&str; 4] = ["salesforce_query", "salesforce_search", "salesforce_describe", "dataset_"];

#[derive(Clone)]
struct Agent {
    service: Service,
    permit: Permit<Chat>,
}

/// It keeps no session, so any server takes any request.
pub(super) async fn serve(
    app: App,
    Authenticated(caller): Authenticated,
    Path(agent_id): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let agent = Agent { permit: app.service.permit(&caller, &agent_id).await?, service: app.service.clone() };
    // The bearer token and the organization's origins already stand against a rebound host name.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts()
        .disable_allowed_origins();
    let server = StreamableHttpService::new(
        move || Ok(agent.clone()),
        Arc::new(NeverSessionManager::default()),
        config.with_max_request_body_bytes(LARGEST_BODY),
    );
    Ok(Box::pin(server.handle(request)).await.into_response())
}

fn tool(name: &str, description: String, schema: Value) -> Tool {
    let is_read = name == "run_wait" || READS.iter().any(|start| name.starts_with(start));
    Tool::new(name.to_owned(), description, schema.as_object().cloned().unwrap_or_default())
        .with_annotations(ToolAnnotations::new().read_only(is_read))
}

impl ServerHandler for Agent {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("ambit", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let (agent, text) = (self.permit.agent(), |description| json!({"type": "string", "description": description}));
        let properties =
            json!({"message": text("What to ask."), "conversationId": text("To go on with an earlier conversation.")});
        let own = [
            tool(
                "agent_ask",
                format!("Asks the agent {}. {}", agent.name, agent.description.as_deref().unwrap_or_default()),
                json!({"type": "object", "properties": properties, "required": ["message"]}),
            ),
            tool(
                "run_wait",
                "Waits for a call that had not ended.".into(),
                json!({"type": "object", "properties": {"runId": text("Its run.")}, "required": ["runId"]}),
            ),
        ];
        let direct = ambit_runtime::direct_tools(&self.service, &self.permit)
            .await
            .map_err(|error| ErrorData::internal_error(describe_error(&error).1, None))?;
        Ok(ListToolsResult::with_all_items(
            own.into_iter()
                .chain(direct.into_iter().map(|spec| tool(&spec.name, spec.description, spec.parameters)))
                .collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = Box::pin(self.call(&request.name, request.arguments.unwrap_or_default().into())).await;
        Ok(CallToolResponse::Complete(
            result.unwrap_or_else(|error| CallToolResult::error(vec![ContentBlock::text(describe_error(&error).1)])),
        ))
    }
}

impl Agent {
    async fn call(&self, name: &str, arguments: Value) -> Result<CallToolResult, Error> {
        let (service, caller) = (&self.service, self.service.reauthenticate(self.permit.caller()).await?);
        let permit = service.permit::<Chat>(&caller, &self.permit.agent().id).await?;
        let text = |name: &str| {
            arguments[name]
                .as_str()
                .map(str::to_owned)
                .ok_or_else(|| FaultCode::Invalid.because(format!("The argument `{name}` takes text.")))
        };
        let run = match (name, text("conversationId").ok().filter(|id| !id.is_empty())) {
            ("agent_ask", Some(id)) => {
                service.own_conversation(&caller, &id).await?.check_is_about(Some(&permit.agent().id), None, None)?;
                service.send_message(&caller, &id, NewMessage { text: text("message")?, ..Default::default() }).await?
            }
            ("agent_ask", None) => {
                let input = ConversationInput { message: Some(text("message")?), fresh: true, ..Default::default() };
                super::rest::first_run(service.start_conversation(&permit, input).await?)?
            }
            ("run_wait", _) => service.run(&caller, &text("runId")?).await?,
            _ => service.call_tool(&permit, name.to_owned(), arguments).await?,
        };
        self.result(service.settled(run, tokio::time::Instant::now() + PATIENCE, name != "run_wait").await?).await
    }

    async fn result(&self, run: Run) -> Result<CallToolResult, Error> {
        let (outcome, row) = (self.service.outcome(&run).await?, &run.row);
        let mut facts = json!({"conversationId": row.conversation_id, "runId": row.id, "status": row.status});
        outcome.reply.iter().for_each(|reply| facts["reply"] = reply.as_str().into());
        let is_direct = outcome.call.is_some();
        let (has_worked, text) = match (row.status, outcome.call) {
            (RunStatus::Waiting, _) => (
                true,
                format!(
                    "The run {} waits for a person's approval. Call run_wait with that id. Do not repeat the call.",
                    row.id
                ),
            ),
            _ if row.open => {
                (true, format!("The run {} has not ended. Call run_wait with that id. Do not repeat the call.", row.id))
            }
            (_, Some(call)) => (call.outcome == Some(ToolOutcome::Ok), call.result.unwrap_or_default()),
            (RunStatus::Completed, None) => (true, outcome.reply.unwrap_or_default()),
            _ => (false, outcome.error.unwrap_or_else(|| "The run was cancelled.".into())),
        };
        let mut result =
            if has_worked { CallToolResult::success } else { CallToolResult::error }(vec![ContentBlock::text(text)]);
        // Some clients show only this where there is one, so it is left out where it lacks the answer.
        result.structured_content = (!is_direct && has_worked).then_some(facts);
        Ok(result)
    }
}
