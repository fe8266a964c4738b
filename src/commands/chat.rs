//! `ambit chat`.

use std::io::{IsTerminal, Write};

use futures::TryStreamExt;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::client::{Client, items, text};

const START: &str = "mutation($agentId: ID!) {
  conversationStart(input: {agentId: $agentId, fresh: true}) {
    conversation { id runs { nodes { id } } agent { chatWindow { welcomeMessage } } }
    userErrors { message }
  }
}";
const SEND: &str = "mutation($id: ID!, $text: String!) { messageSend(conversationId: $id, text: $text) { run { id } userErrors { message } } }";
const EVENTS: &str = "subscription($id: ID!) {
  runEvents(runId: $id) {
    __typename
    ... on TextDelta { text }
    ... on MessageAdded { message { author } }
    ... on ToolFinished { call { tool outcome } }
    ... on ApprovalRequested { approval { id call { tool arguments } } }
    ... on RunEnded { run { status error } }
  }
}";

pub async fn run(client: &Client, agent: &str) -> anyhow::Result<()> {
    let conversation_id = start(client, &text(&super::agent::find(client, agent).await?["id"])).await?;
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    loop {
        if std::io::stdin().is_terminal() {
            print!("\n> ");
            std::io::stdout().flush()?;
        }
        match lines.next_line().await? {
            Some(line) if line.trim().is_empty() => {}
            Some(line) => say(client, &conversation_id, &line).await?,
            None => return Ok(()),
        }
    }
}

/// Starts a conversation, and shows what the agent opens with.
pub async fn start(client: &Client, agent_id: &str) -> anyhow::Result<String> {
    let conversation = client.call(START, json!({ "agentId": agent_id })).await?["conversation"].take();
    let welcome = text(&conversation["agent"]["chatWindow"]["welcomeMessage"]);
    if !welcome.is_empty() {
        println!("{welcome}");
    }
    for run in items(&conversation["runs"]["nodes"]) {
        show(client, &text(&run["id"])).await?;
    }
    Ok(text(&conversation["id"]))
}

pub async fn say(client: &Client, conversation_id: &str, message: &str) -> anyhow::Result<()> {
    let sent = client.call(SEND, json!({"id": conversation_id, "text": message})).await?;
    show(client, &text(&sent["run"]["id"])).await
}

async fn show(client: &Client, run_id: &str) -> anyhow::Result<()> {
    let mut events = std::pin::pin!(client.subscribe(EVENTS, json!({ "id": run_id })).await?);
    while let Some(event) = events.try_next().await? {
        match event["__typename"].as_str().unwrap_or_default() {
            "TextDelta" => print!("{}", text(&event["text"])),
            "TextReset" => println!("\n[that reply broke off]"),
            "MessageAdded" if event["message"]["author"] == "AGENT" => println!(),
            "ToolFinished" => println!("[{}: {}]", text(&event["call"]["tool"]), text(&event["call"]["outcome"])),
            "ApprovalRequested" => {
                let (approval, call) = (text(&event["approval"]["id"]), &event["approval"]["call"]);
                println!("[{} {} waits for the approval {approval}]", text(&call["tool"]), call["arguments"]);
            }
            "RunEnded" if event["run"]["status"] != "COMPLETED" => {
                println!("[{} {}]", text(&event["run"]["status"]), text(&event["run"]["error"]))
            }
            _ => {}
        }
        std::io::stdout().flush()?;
    }
    Ok(())
}
