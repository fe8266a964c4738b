use crate::support::*;

#[tokio::test]
async fn every_mistake_comes_back_at_once_and_a_patch_tells_null_from_omitted() {
    let app = App::start().await;
    let agent = app.owner.draft(json!({"description": "Kept", "memory": "SHARED"})).await;
    let bad =
        json!({"name": null, "slug": "Not A Slug", "continuityHours": 721, "monthlyLimitUsd": -1, "folderId": "fld_x"});
    let faults = app.owner.faults("agentUpdate", json!({"id": agent.id, "patch": bad})).await;
    assert_eq!(
        faults,
        ["patch.name", "patch.slug", "patch.continuityHours", "patch.monthlyLimitUsd", "patch.folderId"]
    );
    let update = async |patch| {
        app.owner.ok("agentUpdate", json!({"id": agent.id, "patch": patch}), "agent { name slug description }").await["agent"].take()
    };
    assert_eq!(update(json!({"name": "New"})).await, json!({"name": "New", "slug": "helper", "description": "Kept"}));
    assert_eq!(update(json!({"description": null})).await["description"], Value::Null);
    let twin = app.owner.draft(json!({})).await;
    assert_eq!(app.owner.code("agentUpdate", json!({"id": twin.id, "patch": {"slug": "helper"}})).await, "CONFLICT");
}

#[tokio::test]
async fn lists_search_filter_sort_and_page() {
    let app = App::start().await;
    let folder = app.owner.id("folderCreate", json!({"name": "Sales"}), "folder { id }").await;
    assert_eq!(app.owner.code("folderCreate", json!({"name": "sales "})).await, "CONFLICT");
    let run = app.owner.agent_with(json!({"name": "cedar", "description": "100% Ünique"}), json!({})).await;
    app.owner.agent_with(json!({"name": "Alder", "folderId": folder}), json!({})).await;
    app.owner.draft(json!({"name": "Birch"})).await;
    app.owner.ok("agentArchive", json!({"id": app.owner.draft(json!({"name": "Dogwood"})).await.id}), "").await;
    app.owner.ask(&run, "hi").await;
    let names = async |arguments: Value| {
        let (mut names, mut after) = (Vec::new(), Value::Null);
        loop {
            let arguments = with(arguments.clone(), json!({"first": 1, "after": after}));
            let mut page = app.owner.ok("agents", arguments, "nodes { name } pageInfo { hasNextPage endCursor }").await;
            names.push(each(&page["nodes"], "/name"));
            after = page["pageInfo"]["endCursor"].take();
            if page["pageInfo"]["hasNextPage"] == false {
                return names.join(" ");
            }
        }
    };
    let cases = [
        (json!({}), "Birch Alder cedar"),
        (json!({"orderBy": "NAME"}), "Alder Birch cedar"),
        (json!({"orderBy": "UPDATED", "reverse": true}), "cedar Alder Birch"),
        (json!({"orderBy": "LAST_RUN"}), "cedar Birch Alder"),
        (json!({"orderBy": "STATUS"}), "cedar Alder Birch"),
        (json!({"search": "0% üNIQUE"}), "cedar"),
        (json!({"search": "_"}), ""),
        (json!({"filter": {"status": ["DRAFT", "ARCHIVED"]}}), "Dogwood Birch"),
        (json!({"filter": {"folderId": folder}}), "Alder"),
        (json!({"filter": {"public": true}}), ""),
    ];
    for (arguments, expected) in cases {
        assert_eq!(names(arguments.clone()).await, expected, "{arguments}");
    }
    let page = app.owner.ok("agents", json!({}), "nodes { hasUndeployedChanges lastRun { status } }").await;
    assert_eq!(
        (each(&page["nodes"], "/hasUndeployedChanges").as_str(), each(&page["nodes"], "/lastRun/status").as_str()),
        ("true false false", "null null COMPLETED")
    );
    app.owner.ok("folderDelete", json!({ "id": folder }), "").await;
    assert_eq!(names(json!({"filter": {"unfiled": true}})).await, "Birch Alder cedar");
}

#[tokio::test]
async fn a_page_takes_the_same_statements_whatever_its_size() {
    let mut app = App::start().await;
    for _ in 0..50 {
        app.owner.agent(json!({})).await;
    }
    let mut counts = Vec::new();
    for first in [2, 50] {
        app.server.restart_logging("ambit_sql=debug");
        let statements = |log: String| {
            log.lines()
                .filter(|line| {
                    ["agent", "version", "revision", "share", "ledger"]
                        .iter()
                        .any(|table| line.contains(&format!("FROM \"{table}\"")))
                })
                .count()
        };
        let before = statements(app.server.log());
        let selection = "nodes { hasUndeployedChanges spentThisMonthUsd lastRun { status } deployedVersion { number profile } latestVersion { id } }";
        assert_eq!(
            app.owner.ok("agents", json!({ "first": first }), selection).await["nodes"].as_array().unwrap().len(),
            first
        );
        counts.push(statements(app.server.log()) - before);
    }
    assert_eq!(counts, [6, 6]);
}

#[tokio::test]
async fn a_paused_agent_takes_only_tests() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    let conversation = app.owner.start(&agent, json!({})).await;
    app.owner.ok("agentPause", json!({ "id": agent.id }), "").await;
    assert_eq!(app.owner.code("messageSend", json!({"conversationId": conversation, "text": "hi"})).await, "CONFLICT");
    assert_eq!(app.owner.ask_with(&agent, json!({ "versionId": agent.version }), "hi").await["status"], "COMPLETED");
    app.owner.ok("agentResume", json!({ "id": agent.id }), "").await;
    assert_eq!(app.owner.say(&conversation, "hi").await["status"], "COMPLETED");
}

#[tokio::test]
async fn deleting_erases_what_no_copy_still_has() {
    let app = App::start().await;
    let agent = app.owner.agent_with(json!({"memory": "SHARED"}), json!({})).await;
    app.owner.upload(&agent.version, "a.txt", "The vault code is heliotrope.").await;
    let copy = app
        .owner
        .ok("agentDuplicate", json!({ "id": agent.id }), "agent { id name status latestVersion { id } }")
        .await["agent"]
        .take();
    assert_eq!((&copy["name"], &copy["status"]), (&json!("Helper (copy)"), &json!("DRAFT")));
    let conversation = app.owner.start(&agent, json!({})).await;
    let mut events = app.owner.conversation_events(&conversation).await;
    app.owner.ok("agentDelete", json!({ "id": agent.id }), "").await;
    assert_eq!(code_of(&events.response().await.unwrap()), "NOT_FOUND");
    assert_eq!(app.owner.ok("conversation", json!({ "id": conversation }), "id").await, Value::Null);
    assert_has(
        app.owner
            .ok("knowledgeSearch", json!({"versionId": copy["latestVersion"]["id"], "query": "vault"}), "text")
            .await,
        "heliotrope",
    );

    app.owner.ok("agentDelete", json!({ "id": copy["id"] }), "").await;
    let holds_text = |folder: &str| {
        let files = std::fs::read_dir(app.server.data().join(folder)).unwrap();
        files
            .filter_map(|file| std::fs::read(file.ok()?.path()).ok())
            .any(|bytes| String::from_utf8_lossy(&bytes).contains("heliotrop"))
    };
    eventually("the bytes and the index entries were erased", async || !holds_text("files") && !holds_text("index"))
        .await;
}

#[tokio::test]
async fn a_template_with_its_example_deploys_only_when_acknowledged() {
    let app = App::start().await;
    let templates = app.owner.ok("templates", json!({}), "id").await;
    assert_eq!(
        each(&templates, "/id"),
        "blank support-desk lead-qualifier account-researcher case-summariser data-steward architect"
    );
    let account = app.connect(json!([grant("*", "READ CREATE UPDATE")])).await;
    for template in each(&templates, "/id").split(' ').filter(|id| !["blank", "architect"].contains(id)) {
        let agent = app.owner.draft(json!({"template": template, "withExample": true})).await;
        app.owner.ok("integrationAdd", json!({"agentId": agent.id, "accountId": account}), "").await;
        assert_eq!(app.owner.problems(&agent).await, "EXAMPLE_CONTENT");
        assert_eq!(
            app.owner.ok("version", json!({ "id": agent.version }), "schemaProblems { message }").await["schemaProblems"],
            json!([])
        );
        assert_eq!(app.owner.faults("versionDeploy", json!({ "id": agent.version })).await, ["acknowledgeExample"]);
        app.owner.ok("versionDeploy", json!({"id": agent.version, "acknowledgeExample": true}), "").await;
    }
    assert_has(app.owner.ok("auditLog", json!({"first": 1}), "nodes { detail }").await, "\"withExample\":true");
}
