//! Calls every root field with every kind of credential, and compares the answers with `access-table.md`.

use std::collections::BTreeSet;

use jsonwebtoken::{Algorithm, EncodingKey, Header};

use crate::support::*;

const HEAD: &str = "# Who may call what

A test makes this table by calling the server. **yes**: it works. **no**: FORBIDDEN. **–**: it looks absent
(null, NOT_FOUND or an empty list). **401**: no valid credential. Any other word is the error that follows once
access has been given.

The agent belongs to the organization of the first five columns, and has public access. The Member started the
conversation, whose token is *Token*, and whose run waits for an approval. *JWT* is another Member. *Stranger*
owns another organization, and the next four are Builders there who hold a share. Rows about users, keys, issuers,
folders and connections name the first organization's. A row that names nothing acts on the caller's own.

";

/// Each root field, its arguments, and what it selects. `$name` is an id of the fixture.
const CALLS: &[(&str, &str)] = &[
    ("viewer", "{}"),
    ("agent", r#"{"id": "$agent"}"#),
    ("agents", r#"{"search": "$slug"}"#),
    ("version", r#"{"id": "$draft"}"#),
    ("versionDiff", r#"{"from": {"versionId": "$version", "revision": 1}, "to": {"versionId": "$draft"}}"#),
    ("submittedVersions", "{}"),
    ("knowledgeSearch", r#"{"versionId": "$version", "query": "words"}"#),
    ("soqlCheck", r#"{"versionId": "$version", "soql": "SELECT Id FROM Lead"}"#),
    ("datasetPreview", r#"{"versionId": "$version", "index": 0}"#),
    ("salesforceObjects", r#"{"agentId": "$agent"}"#),
    ("conversation", r#"{"id": "$conversation"}"#),
    ("run", r#"{"id": "$run"}"#),
    ("pendingApprovals", r#"{"agentId": "$agent"}"#),
    ("notes", r#"{"agentId": "$agent"}"#),
    ("usage", r#"{"agentId": "$agent"}"#),
    ("auditLog", r#"{"filter": {"agentId": "$agent"}}"#),
    ("user", r#"{"id": "$user"}"#),
    ("users", "{}"),
    ("apiKeys", "{}"),
    ("issuers", "{}"),
    ("modelKeys", r#"{"agentId": "$agent"}"#),
    ("folders", "{}"),
    ("externalAccount", r#"{"id": "$account"}"#),
    ("externalAccounts", "{}"),
    ("myAccess", "{}"),
    ("salesforceCallbackUrl", "{}"),
    ("salesforceCheck", r#"{"accountId": "$account"}"#),
    ("toolCatalogue", "{}"),
    ("modelCatalogue", "{}"),
    ("templates", "{}"),
    ("bundleSchema", "{}"),
    ("leads", r#"{"agentId": "$agent"}"#),
    ("scenarios", r#"{"agentId": "$agent"}"#),
    ("evaluation", r#"{"id": "$evaluation"}"#),
    ("evaluations", r#"{"agentId": "$agent"}"#),
    ("evaluationComparison", r#"{"fromId": "$evaluation", "toId": "$evaluation"}"#),
    ("grantProposal", r#"{"versionId": "$version"}"#),
    ("grantReplay", r#"{"versionId": "$version"}"#),
    ("ceilingReplay", r#"{"accountId": "$account", "ceiling": []}"#),
    ("exposure", r#"{"target": "Lead"}"#),
    ("agentRunners", r#"{"agentId": "$agent"}"#),
    ("accesses", r#"{"filter": {"agentId": "$agent"}}"#),
    ("mcpTools", r#"{"versionId": "$version", "server": "none"}"#),
    ("serviceIntegrations", r#"{"agentId": "$agent"}"#),
    ("triggers", r#"{"agentId": "$agent"}"#),
    ("schedules", r#"{"agentId": "$agent"}"#),
    ("webhooks", "{}"),
    ("knowledgeProgress", r#"{"versionId": "$version"}"#),
    ("evaluationProgress", r#"{"id": "$evaluation"}"#),
    ("runEvents", r#"{"runId": "$run"}"#),
    ("conversationEvents", r#"{"conversationId": "$conversation"}"#),
    ("approvalRequests", "{}"),
    ("conversationStart", r#"{"input": {"agentId": "$agent"}}"#),
    ("conversationTokenRenew", r#"{"conversationId": "$conversation"}"#),
    ("messageSend", r#"{"conversationId": "$conversation", "text": "hi"}"#),
    ("architectStart", "{}"),
    ("draftUpdate", r#"{"id": "$text", "text": "t"}"#),
    ("secretProvide", r#"{"conversationId": "$conversation", "name": "KEY", "value": "a long value"}"#),
    ("handoverReply", r#"{"conversationId": "$conversation", "text": "t"}"#),
    ("handoverResolve", r#"{"conversationId": "$conversation"}"#),
    ("runCancel", r#"{"id": "$run"}"#),
    ("replyRate", r#"{"runId": "$run", "rating": "UP"}"#),
    ("leadDelete", r#"{"id": "$newLead"}"#),
    ("scenarioUpdate", r#"{"id": "$newScenario", "input": {"name": "$unique", "messages": ["hi"]}}"#),
    ("evaluationStart", r#"{"versionId": "$version"}"#),
    ("scenarioCreate", r#"{"agentId": "$agent", "input": {"name": "$unique", "messages": ["hi"]}}"#),
    ("scenarioFromConversation", r#"{"conversationId": "$conversation", "name": "$unique"}"#),
    ("scenarioDelete", r#"{"id": "$newScenario"}"#),
    ("versionNarrowGrants", r#"{"id": "$newDraft"}"#),
    ("knowledgeNoteAdd", r#"{"versionId": "$draft", "title": "t", "text": "t"}"#),
    ("secretSet", r#"{"versionId": "$draft", "name": "KEY", "value": "a long value"}"#),
    ("secretRemove", r#"{"versionId": "$newDraft", "name": "KEY"}"#),
    ("mcpToolAccept", r#"{"versionId": "$draft", "server": "none", "tool": "t"}"#),
    (
        "serviceIntegrationAdd",
        r#"{"agentId": "$agent", "settings": {"label": "l", "origins": ["$newOrigin"], "authorizeUrl": "$org", "tokenUrl": "$org", "clientId": "c"}}"#,
    ),
    ("serviceIntegrationReconnect", r#"{"id": "$newService"}"#),
    ("serviceIntegrationRemove", r#"{"id": "$newService"}"#),
    ("triggerCreate", r#"{"agentId": "$agent", "input": {"name": "t"}}"#),
    ("triggerRevoke", r#"{"id": "$newTrigger"}"#),
    ("scheduleCreate", r#"{"agentId": "$agent", "instructions": "i", "timing": {"at": "$tomorrow"}}"#),
    ("scheduleCancel", r#"{"id": "$newSchedule"}"#),
    ("webhookCreate", r#"{"url": "$org", "events": ["HANDOVER_REQUESTED"], "agentId": "$agent"}"#),
    ("webhookDelete", r#"{"id": "$newWebhook"}"#),
    ("runUndo", r#"{"id": "$run"}"#),
    ("approvalDecide", r#"{"id": "$newApproval", "approve": false}"#),
    ("noteCreate", r#"{"agentId": "$agent", "text": "t"}"#),
    ("noteUpdate", r#"{"id": "$newNote", "text": "$unique"}"#),
    ("noteDelete", r#"{"id": "$newNote"}"#),
    ("memoryErase", r#"{"agentId": "$agent", "memory": {"userId": "$user"}}"#),
    ("agentCreate", r#"{"input": {"name": "New"}}"#),
    ("agentUpdate", r#"{"id": "$agent", "patch": {}}"#),
    ("agentPause", r#"{"id": "$agent"}"#),
    ("agentArchive", r#"{"id": "$agent"}"#),
    ("agentResume", r#"{"id": "$agent"}"#),
    ("agentDuplicate", r#"{"id": "$agent"}"#),
    (
        "agentImport",
        r#"{"input": {"agentId": "$agent", "plan": true, "bundle": {"format": 1, "configuration": {}, "agent": {"name": "a", "slug": "a", "memory": "SHARED", "monthlyLimitUsd": 5}}}}"#,
    ),
    ("versionExport", r#"{"id": "$version"}"#),
    ("versionCreate", r#"{"fromId": "$version"}"#),
    ("versionUpdate", r#"{"id": "$draft", "patch": {}}"#),
    ("knowledgeFileUpload", r#"{"versionId": "$draft", "file": null}"#),
    ("knowledgeFileSetSearchable", r#"{"versionId": "$draft", "id": "$file", "searchable": false}"#),
    ("knowledgeFileRemove", r#"{"versionId": "$newDraft", "id": "$file"}"#),
    ("versionSubmit", r#"{"id": "$draft"}"#),
    ("versionDelete", r#"{"id": "$newDraft"}"#),
    ("versionDeploy", r#"{"id": "$draft"}"#),
    ("agentRollBack", r#"{"id": "$agent"}"#),
    ("integrationAdd", r#"{"agentId": "$agent", "accountId": "$account"}"#),
    ("integrationRemove", r#"{"agentId": "$agent", "environment": "$newEnvironment"}"#),
    ("shareCreate", r#"{"agentId": "$agent", "grantee": {"userId": "$newUser"}, "role": "RUN_ONLY"}"#),
    ("shareRevoke", r#"{"id": "$newShare"}"#),
    ("shareKeyCreate", r#"{"shareId": "$share", "label": "k"}"#),
    ("shareKeyRevoke", r#"{"id": "$newShareKey"}"#),
    ("previewLinkCreate", r#"{"agentId": "$agent", "label": "l", "expiresAt": "2999-01-01T00:00:00Z"}"#),
    ("previewLinkRevoke", r#"{"id": "$newLink"}"#),
    ("agentSetPublicAccess", r#"{"id": "$agent", "public": true}"#),
    ("folderCreate", r#"{"name": "$unique"}"#),
    ("folderRename", r#"{"id": "$newFolder", "name": "$unique"}"#),
    ("folderDelete", r#"{"id": "$newFolder"}"#),
    ("organizationUpdate", r#"{"patch": {}}"#),
    ("userCreate", r#"{"input": {"name": "n"}}"#),
    ("userUpdate", r#"{"id": "$user", "patch": {}}"#),
    ("apiKeyCreate", r#"{"input": {"label": "k"}}"#),
    ("apiKeyRevoke", r#"{"id": "$newKey"}"#),
    ("modelKeyCreate", r#"{"provider": "xai", "key": "k"}"#),
    ("modelKeyDelete", r#"{"id": "$newModelKey"}"#),
    ("issuerCreate", r#"{"issuer": "$org", "audience": "$unique"}"#),
    ("issuerUpdate", r#"{"id": "$newIssuer", "settings": {}}"#),
    ("issuerDelete", r#"{"id": "$newIssuer"}"#),
    (
        "salesforceConnectionCreate",
        r#"{"input": {"label": "l", "flow": "WEB_SERVER", "loginUrl": "$org", "clientId": "c", "ceiling": []}}"#,
    ),
    ("salesforceConnectionUpdate", r#"{"id": "$account", "patch": {}}"#),
    ("salesforceConnectionReconnect", r#"{"id": "$account"}"#),
    ("salesforceSignIn", r#"{"accountId": "$newAccount"}"#),
    ("salesforceSignOut", r#"{"accountId": "$newAccount"}"#),
    ("salesforceConnectionDelete", r#"{"id": "$newAccount"}"#),
    ("agentTakeOwnership", r#"{"id": "$newAgent", "acknowledgeMove": true}"#),
    ("agentDelete", r#"{"id": "$newAgent"}"#),
];
const SHARE_ROLES: [&str; 4] = ["FULL_CONTROL", "EDIT_AND_RUN", "RUN_ONLY", "VIEW_ONLY"];

struct Fixture {
    app: App,
    agent: Agent,
    ids: Vec<(&'static str, String)>,
    callers: Vec<(&'static str, Client)>,
    grantees: Vec<String>,
}

impl Fixture {
    async fn build() -> Self {
        let app = App::start().await;
        let owner = &app.owner;
        let patch = json!({"tools": ["SALESFORCE_DATA", "SAVE_LEAD", "EDITABLE_DRAFTS"], "grants": [grant("Lead", "READ CREATE")], "datasets": [{"source": "SELECT Id FROM Lead", "description": "Leads"}]});
        let (agent, account) = (
            owner.agent_with(json!({"memory": "SHARED", "slug": "the-agent"}), patch).await,
            app.connect(json!([grant("*", "READ CREATE")])).await,
        );
        owner.ok("integrationAdd", json!({"agentId": agent.id, "accountId": account}), "").await;
        let file = text(&owner.upload(&agent.version, "a.txt", "words").await["id"]);
        owner
            .ok(
                "secretSet",
                json!({"versionId": agent.version, "name": "KEY", "value": "a long value", "live": true}),
                "",
            )
            .await;
        let draft = owner.id("versionCreate", json!({ "fromId": agent.version }), "version { id }").await;
        owner.ok("versionSubmit", json!({ "id": draft }), "").await;

        let mut callers = vec![("Owner", owner.clone())];
        for (name, role) in [("Admin", "ADMIN"), ("Builder", "BUILDER"), ("Member", "MEMBER"), ("Viewer", "VIEWER")] {
            callers.push((name, owner.user(role).await.0));
        }
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        owner.ok("issuerCreate", json!({"issuer": "i", "audience": "a", "settings": {"certificate": key.public_key_pem(), "createMembers": true}}), "").await;
        let claims = json!({"iss": "i", "aud": "a", "sub": "s", "exp": 9_999_999_999_u64});
        let jwt = jsonwebtoken::encode(
            &Header::new(Algorithm::ES256),
            &claims,
            &EncodingKey::from_ec_der(&key.serialize_der()),
        );
        let ((stranger, _), (_, partner), mut grantees) =
            (app.server.stranger().await, app.server.stranger().await, Vec::new());
        callers.extend([("JWT", owner.holding(&jwt.unwrap().into())), ("Stranger", stranger.clone())]);
        for (name, role) in ["Full Control", "Edit and Run", "Run Only", "View Only"].into_iter().zip(SHARE_ROLES) {
            let (client, id) = stranger.user("BUILDER").await;
            owner.share(&agent, json!({ "userId": id }), role).await;
            callers.push((name, client));
            grantees.push(id);
        }
        let mut share = String::new();
        for (name, role) in [("Run key", "RUN_ONLY"), ("View key", "VIEW_ONLY")] {
            share = owner.share(&agent, json!({ "organizationId": partner }), role).await;
            callers.push((
                name,
                owner.holding(
                    &owner.ok("shareKeyCreate", json!({"shareId": share, "label": "k"}), "secret").await["secret"],
                ),
            ));
        }
        let (conversation, browser) = callers[3].1.start_with_token(&agent, json!({})).await;
        let work = [
            ("draft_create", json!({"name": "d.txt", "text": "t"})),
            ("salesforce_query", json!({"soql": "SELECT Id FROM Lead"})),
        ];
        browser.say(&conversation, &calling(&work)).await;
        let drafted =
            text(&browser.ok("conversation", json!({ "id": conversation }), "files { id }").await["files"][0]["id"]);
        let run = text(&browser.say(&conversation, &Self::new_lead()).await["id"]);
        let visitor = owner.open_to_visitors(&agent, json!({})).await;
        let link = owner
            .ok(
                "previewLinkCreate",
                json!({"agentId": agent.id, "label": "l", "expiresAt": "2999-01-01T00:00:00Z"}),
                "secret",
            )
            .await;
        callers.extend([
            ("Token", browser),
            ("Public", visitor),
            ("Preview", owner.holding(&link["secret"])),
            ("None", app.server.client("")),
        ]);

        let (user, org, slug) = (owner.user("MEMBER").await.1, app.org.url(), "the-agent".to_owned());
        let (id, version) = (agent.id.clone(), agent.version.clone());
        let names = [
            "agent",
            "version",
            "draft",
            "file",
            "account",
            "share",
            "conversation",
            "run",
            "user",
            "org",
            "slug",
            "text",
        ];
        let ids = names
            .into_iter()
            .zip([id, version, draft, file, account, share, conversation, run, user, org, slug, drafted])
            .collect();
        let mut fixture = Self { app, agent, ids, callers, grantees };
        for name in [
            "newNote",
            "newFolder",
            "newModelKey",
            "newAccount",
            "newLead",
            "newScenario",
            "newService",
            "newTrigger",
            "newSchedule",
            "newWebhook",
        ] {
            fixture.make(name).await;
        }
        let evaluation = fixture
            .app
            .owner
            .id("evaluationStart", json!({ "versionId": fixture.agent.version }), "evaluation { id }")
            .await;
        fixture.ids.push(("evaluation", evaluation));
        fixture
    }

    fn new_lead() -> String {
        call("salesforce_create", json!({"object": "Lead", "records": [{"LastName": "L", "Company": "C"}]}))
    }

    /// Keeps a list under its limit.
    async fn thin_out(&self, list: &str, arguments: Value, removal: &str) {
        for item in self.app.owner.ok(list, arguments, "id").await.as_array().unwrap() {
            self.app.owner.ok(removal, item.clone(), "").await;
        }
    }

    /// Things that a call uses up.
    async fn make(&self, name: &str) -> String {
        let (owner, agent, unique) = (&self.app.owner, &self.agent, format!("u{}", fastrand::u64(..)));
        let known = |name: &str| self.ids.iter().find(|(known, _)| *known == name).map(|(_, id)| id.clone());
        let new_user = async || owner.id("userCreate", json!({"input": {"name": "n"}}), "user { id }").await;
        let (tomorrow, origin) =
            ((chrono::Utc::now() + chrono::TimeDelta::days(1)).to_rfc3339(), format!("https://{unique}.example.com"));
        match name {
            "unique" => unique,
            "tomorrow" => tomorrow,
            "newOrigin" => origin,
            "newLead" => {
                owner.ask(agent, &call("lead_save", json!({"name": "L"}))).await;
                text(&owner.ok("leads", json!({}), "nodes { id }").await["nodes"][0]["id"])
            }
            "newScenario" => {
                owner
                    .id(
                        "scenarioCreate",
                        json!({"agentId": agent.id, "input": {"name": unique, "messages": ["hi"]}}),
                        "scenario { id }",
                    )
                    .await
            }
            "newTrigger" => {
                owner.id("triggerCreate", json!({"agentId": agent.id, "input": {"name": "t"}}), "trigger { id }").await
            }
            "newService" => {
                self.thin_out("serviceIntegrations", json!({ "agentId": agent.id }), "serviceIntegrationRemove").await;
                let settings = json!({"label": "l", "origins": [origin], "authorizeUrl": known("org"), "tokenUrl": known("org"), "clientId": "c"});
                owner
                    .id("serviceIntegrationAdd", json!({"agentId": agent.id, "settings": settings}), "service { id }")
                    .await
            }
            "newSchedule" => {
                self.thin_out("schedules", json!({ "agentId": agent.id }), "scheduleCancel").await;
                owner
                    .id(
                        "scheduleCreate",
                        json!({"agentId": agent.id, "instructions": "i", "timing": {"at": tomorrow}}),
                        "schedule { id }",
                    )
                    .await
            }
            "newWebhook" => {
                self.thin_out("webhooks", json!({}), "webhookDelete").await;
                owner
                    .id(
                        "webhookCreate",
                        json!({"url": known("org"), "events": ["HANDOVER_REQUESTED"]}),
                        "webhook { id }",
                    )
                    .await
            }
            "newUser" => new_user().await,
            "newShare" => owner.share(agent, json!({"userId": new_user().await}), "RUN_ONLY").await,
            "newApproval" => text(&self.callers[3].1.ask(agent, &Self::new_lead()).await["pendingApprovals"][0]["id"]),
            "newNote" => owner.id("noteCreate", json!({"agentId": agent.id, "text": unique}), "note { id }").await,
            "newDraft" => owner.id("versionCreate", json!({ "fromId": agent.version }), "version { id }").await,
            "newShareKey" => {
                owner.id("shareKeyCreate", json!({"shareId": known("share"), "label": "k"}), "shareKey { id }").await
            }
            "newLink" => {
                owner
                    .id(
                        "previewLinkCreate",
                        json!({"agentId": agent.id, "label": "l", "expiresAt": "2999-01-01T00:00:00Z"}),
                        "previewLink { id }",
                    )
                    .await
            }
            "newFolder" => owner.id("folderCreate", json!({ "name": unique }), "folder { id }").await,
            "newKey" => {
                owner
                    .id("apiKeyCreate", json!({"input": {"label": "k", "userId": known("user")}}), "apiKey { id }")
                    .await
            }
            "newModelKey" => {
                owner
                    .id(
                        "modelKeyCreate",
                        json!({"provider": "xai", "key": "k", "agentId": agent.id}),
                        "modelKey { id }",
                    )
                    .await
            }
            "newIssuer" => {
                owner.id("issuerCreate", json!({"issuer": known("org"), "audience": unique}), "issuer { id }").await
            }
            "newEnvironment" => {
                (
                    owner
                        .ok(
                            "integrationAdd",
                            json!({"agentId": agent.id, "accountId": known("account"), "environment": unique}),
                            "",
                        )
                        .await,
                    unique,
                )
                    .1
            }
            "newAccount" => {
                let input = json!({"label": "l", "flow": "WEB_SERVER", "perPerson": true, "loginUrl": known("org"), "clientId": "c", "ceiling": []});
                owner.id("salesforceConnectionCreate", json!({ "input": input }), "account { id }").await
            }
            "newAgent" => {
                let made = owner.draft(json!({})).await;
                for (id, role) in self.grantees.iter().zip(SHARE_ROLES) {
                    owner.share(&made, json!({ "userId": id }), role).await;
                }
                made.id
            }
            other => known(other).unwrap(),
        }
    }

    async fn cell(&self, caller: &Client, root: &str, field: &str, template: &str) -> String {
        let mut parts = template.split('$');
        let mut arguments = parts.next().unwrap().to_owned();
        for part in parts {
            let (name, rest) = part.split_at(part.find('"').unwrap());
            arguments += &(self.make(name).await + rest);
        }
        let arguments: Value = serde_json::from_str(&arguments).unwrap();
        let kind = fields_of(root)
            .iter()
            .find(|known| known.node.name.node == field)
            .unwrap()
            .node
            .ty
            .to_string()
            .replace(['[', ']', '!'], "");
        let selection = match kind.as_str() {
            "String" | "JSON" => "",
            page if page.ends_with("Connection") => "nodes { __typename }",
            _ => "__typename",
        };
        let response = match (root, field) {
            ("Subscription", _) => {
                let mut events = caller.subscribe(field, arguments, selection).await;
                // A caller who has no approval to decide is sent nothing.
                let is_silent = field == "approvalRequests"
                    && caller.attempt("pendingApprovals", json!({}), "nodes { id }").await.unwrap()["data"]["it"]["nodes"]
                        == json!([]);
                let patience = std::time::Duration::from_millis(if is_silent { 100 } else { 60_000 });
                tokio::time::timeout(patience, events.response()).await.ok().flatten().unwrap_or_default()
            }
            (_, "knowledgeFileUpload") => {
                caller.send_file(operation(field, &arguments, ""), "file", "b.txt", b"b").await
            }
            _ => caller.attempt(field, arguments, selection).await.unwrap(),
        };
        let answer = &response["data"]["it"];
        match code_of(&response).as_str() {
            "OK" if !answer.is_null() && *answer != json!([]) && answer["nodes"] != json!([]) => "yes".into(),
            "OK" | "NOT_FOUND" => "–".into(),
            "FORBIDDEN" => "no".into(),
            "UNAUTHENTICATED" => "401".into(),
            other => other.to_lowercase(),
        }
    }
}

#[tokio::test]
async fn every_root_field_answers_every_credential_as_the_table_says() {
    let roots = ["Query", "Mutation", "Subscription"];
    let fields: BTreeSet<&str> =
        roots.iter().flat_map(|root| fields_of(root)).map(|field| field.node.name.node.as_str()).collect();
    assert_eq!(fields, CALLS.iter().map(|(field, _)| *field).collect(), "every root field needs a row");
    let fixture = Fixture::build().await;
    let names: Vec<&str> = fixture.callers.iter().map(|(name, _)| *name).collect();
    let mut table = format!("{HEAD}| Field | {} |\n|{}\n", names.join(" | "), " --- |".repeat(names.len() + 1));
    for (field, template) in CALLS {
        let root =
            roots.iter().find(|root| fields_of(root).iter().any(|known| known.node.name.node == *field)).unwrap();
        table += &format!("| `{field}` |");
        for (_, caller) in &fixture.callers {
            table += &format!(" {} |", fixture.cell(caller, root, field, template).await);
        }
        table += "\n";
    }
    crate::schema::assert_committed("tests/access-table.md", &table);
}
