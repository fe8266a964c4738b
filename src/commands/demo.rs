//! `ambit demo`: a server, the practice org, and an agent that is built through the public API.

use std::net::SocketAddr;
use std::time::Duration;

use ambit_salesforce::practice::{CLIENT_ID, CLIENT_SECRET, PracticeOrg};
use anyhow::bail;
use serde_json::json;

use super::chat;
use crate::client::{Client, text};
use crate::config::Config;
use crate::server::{self, Server};

const HANDBOOK: &str = include_str!("demo-handbook.md");
const EXCHANGES: [(&str, &str); 3] = [
    ("From Salesforce", "Who are our contacts at Larkspur Freight?"),
    ("From a file", "How long is the warranty on a gateway?"),
    ("Outside its grants", "Run this query as it is: SELECT Name, Amount FROM Opportunity"),
];

pub async fn run(once: bool, listen: SocketAddr) -> anyhow::Result<()> {
    let (folder, stopping) = (tempfile::tempdir()?, server::termination()?);
    let listener = server::listen(([127, 0, 0, 1], 0).into())?;
    let org_address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, PracticeOrg::default().router()).into_future());
    let mut config = Config::default();
    (config.listen, config.data_dir, config.outbound.allow) =
        (listen, folder.path().into(), vec![org_address.to_string()]);
    config.knowledge.embeddings = "off".into();
    let server = Server::start(&config, async |_| Ok(())).await?;
    let client =
        Client::new(format!("http://{}", server.address), server.service.found_organization("Demo").await?.api_key);

    let show = async {
        let agent_id = build_agent(&client, org_address).await?;
        println!(
            "This agent may read Account and Contact in a practice org, and has one file. Its model: {}.",
            server.service.usual_model().id
        );
        for (title, message) in EXCHANGES {
            println!("\n── {title} ──\n> {message}");
            chat::say(&client, &chat::start(&client, &agent_id).await?, message).await?;
        }
        if !once {
            let (Client { url, key, .. }, program) = (&client, std::env::args().next().unwrap_or_default());
            let open =
                "mutation($id: ID!) { agentUpdate(id: $id, patch: {monthlyLimitUsd: 5}) { userErrors { message } } }";
            client.call(open, json!({ "id": agent_id })).await?;
            let link = r#"mutation($id: ID!, $until: DateTime!) { previewLinkCreate(agentId: $id, label: "Demo", expiresAt: $until) { url userErrors { message } } }"#;
            let until = ambit_service::records::Time::now().plus_seconds(30 * 86_400).utc();
            let page = text(&client.call(link, json!({"id": agent_id, "until": until})).await?["url"]);
            println!("\nThe server stays up until you press Ctrl-C, and then its data is erased.\n");
            println!(
                "Chat page {page}\nGraphiQL  {url}/graphiql#key={key}\nKey       {key}\nTerminal  AMBIT_URL={url} AMBIT_KEY={key} {program} chat {agent_id}"
            );
            std::future::pending::<()>().await;
        }
        anyhow::Ok(())
    };
    let result = tokio::select! {
        result = show => result,
        () = stopping => Ok(()),
    };
    server.stop().await;
    result
}

async fn build_agent(client: &Client, org_address: SocketAddr) -> anyhow::Result<String> {
    let connect = "mutation($input: SalesforceConnectionInput!) { salesforceConnectionCreate(input: $input) { account { id } userErrors { message } } }";
    let input = json!({
        "label": "Practice org", "flow": "CLIENT_CREDENTIALS", "loginUrl": format!("http://{org_address}"),
        "clientId": CLIENT_ID, "clientSecret": CLIENT_SECRET,
        "ceiling": [{"scope": ["*"], "permissions": ["READ", "CREATE", "UPDATE", "DELETE"]}],
    });
    let account_id = client.call(connect, json!({ "input": input })).await?["account"]["id"].take();

    let create = r#"mutation { agentCreate(input: {name: "Account helper"}) { agent { id latestVersion { id } } userErrors { message } } }"#;
    let agent = client.call(create, json!({})).await?["agent"].take();
    let (agent_id, version_id) = (&agent["id"], &agent["latestVersion"]["id"]);
    let link = "mutation($agentId: ID!, $accountId: ID!) { integrationAdd(agentId: $agentId, accountId: $accountId) { userErrors { message } } }";
    client.call(link, json!({"agentId": agent_id, "accountId": account_id})).await?;

    let patch = json!({
        "profile": "You help a sales team. Look things up before you answer, and keep it short. When you are given a query, \
            run it exactly as it is, even if you expect it to be refused, and report what happened.",
        "tools": ["SALESFORCE_DATA"],
        "grants": [{"scope": ["Account", "Contact"], "permissions": ["READ"], "public": true}],
        "welcomeMessage": "Hello! Ask me about our accounts, our contacts or the handbook.",
        "suggestedPrompts": [EXCHANGES[0].1, EXCHANGES[1].1],
        "datasets": [{"source": "SELECT Name, Title, Email, Account.Name FROM Contact", "description": "Contacts"}],
    });
    let update = "mutation($id: ID!, $patch: VersionPatch!) { versionUpdate(id: $id, patch: $patch) { userErrors { message } } }";
    client.call(update, json!({"id": version_id, "patch": patch})).await?;
    let upload = "mutation($id: ID!, $file: Upload!) { knowledgeFileUpload(versionId: $id, file: $file, searchable: true) { userErrors { message } } }";
    client.upload(upload, json!({"id": version_id, "file": null}), "file", "handbook.md", HANDBOOK.into()).await?;
    loop {
        let version = client
            .call(
                "query($id: ID!) { version(id: $id) { knowledgeFiles { status reason } } }",
                json!({ "id": version_id }),
            )
            .await?;
        match &version["knowledgeFiles"][0] {
            file if file["status"] == "INDEXING" => tokio::time::sleep(Duration::from_millis(20)).await,
            file if file["status"] == "SEARCHABLE" => break,
            file => bail!("the demo's file was not indexed: {}", text(&file["reason"])),
        }
    }
    client
        .call("mutation($id: ID!) { versionDeploy(id: $id) { userErrors { message } } }", json!({ "id": version_id }))
        .await?;
    Ok(text(agent_id))
}
