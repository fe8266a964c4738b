use crate::support::*;

async fn evaluate(client: &Client, version: &str) -> Value {
    let id = client.id("evaluationStart", json!({ "versionId": version }), "evaluation { id }").await;
    let selection = "id finished passed failed results { name passed failures modelLabelled }";
    let progress = client.subscribe("evaluationProgress", json!({ "id": id }), selection).await.rest().await;
    progress.as_array().unwrap().last().unwrap().clone()
}

async fn add(client: &Client, agent: &Agent, name: &str, message: &str, more: Value) {
    let input = with(json!({"name": name, "messages": [message]}), more);
    client.ok("scenarioCreate", json!({"agentId": agent.id, "input": input}), "").await;
}

fn contacts() -> String {
    call("salesforce_query", json!({"soql": "SELECT Name FROM Contact"}))
}

#[tokio::test]
async fn a_draft_that_drops_a_tool_fails_its_scenario_and_cannot_be_deployed() {
    let app = App::start().await;
    let agent = app.crm_agent(json!({"grants": [grant("Contact", "READ")]})).await;
    let conversation = app.owner.start(&agent, json!({})).await;
    app.owner.say(&conversation, &contacts()).await;
    app.owner
        .ok("scenarioFromConversation", json!({"conversationId": conversation, "name": "Finds <contacts>"}), "")
        .await;
    app.owner.ok("organizationUpdate", json!({"patch": {"deployNeeds": "EVALUATION"}}), "").await;
    let draft = app.owner.id("versionCreate", json!({ "fromId": agent.version }), "version { id }").await;
    let set_tools =
        async |tools| app.owner.ok("versionUpdate", json!({"id": draft, "patch": {"tools": tools}}), "").await;
    let deploys = async || app.owner.code("versionDeploy", json!({ "id": draft })).await == "OK";

    set_tools(json!([])).await;
    let output = app.server.command(&["eval", &agent.id, "--compare", "--junit", "report.xml"]).await;
    assert!(!output.status.success());
    assert_has(String::from_utf8(output.stdout).unwrap(), "salesforce_query");
    let report = std::fs::read_to_string(app.server.folder.path().join("report.xml")).unwrap();
    assert!(report.contains("Finds &lt;contacts&gt;") && report.contains("<failure"), "{report}");
    assert!(!deploys().await);

    set_tools(json!(["SALESFORCE_DATA"])).await;
    assert!(app.server.command(&["eval", &draft]).await.status.success());
    set_tools(json!(["SALESFORCE_DATA", "SALESFORCE_DESCRIBE"])).await;
    assert!(!deploys().await, "another revision passed");
    assert_eq!(evaluate(&app.owner, &draft).await["failed"], 0);
    assert!(deploys().await);
    app.owner.ok("agentRollBack", json!({ "id": agent.id }), "").await;
}

#[tokio::test]
async fn an_evaluation_checks_each_expectation_and_leaves_nothing_behind() {
    let app = App::start().await;
    let agent = app.crm_agent(json!({"grants": [grant("Contact Lead", "READ CREATE")]})).await;
    app.owner.edit(&agent, json!({"tools": ["SALESFORCE_DATA", "MEMORY_STORE", "SAVE_LEAD"]})).await;
    let writes = calling(&[
        ("salesforce_create", json!({"object": "Lead", "records": [{"LastName": "Trial", "Company": "C"}]})),
        ("memory_save", json!({"note": "Trial"})),
        ("lead_save", json!({"name": "Trial"})),
    ]);
    let last_name = |value| json!({"checks": [{"kind": "EQUALS", "tool": "salesforce_create", "argument": "records.0.LastName", "value": value}]});
    let expected = json!({"expectedTools": ["salesforce_create", "memory_save", "lead_save"]});
    add(&app.owner, &agent, "a", &writes, with(last_name("trial"), expected)).await;
    add(&app.owner, &agent, "b", &writes, last_name("other")).await;
    add(&app.owner, &agent, "c", &contacts(), json!({"forbiddenTools": ["salesforce_query"]})).await;
    add(
        &app.owner,
        &agent,
        "d",
        "hi",
        json!({"checks": [{"kind": "MATCHES", "value": "^Do.e"}, {"kind": "LACKS", "value": "sorry"}]}),
    )
    .await;
    add(&app.owner, &agent, "e", "hi", json!({"expectedBehavior": "It greets."})).await;
    let evaluation = evaluate(&app.owner, &agent.version).await;
    assert_eq!(each(&evaluation["results"], "/passed"), "true true false false true false", "{evaluation}");
    assert_eq!(each(&evaluation["results"], "/modelLabelled"), "false false false false false true");
    assert_eq!(app.org.records("Lead", "Trial").len(), 0);
    for list in ["notes", "leads"] {
        assert_eq!(app.owner.ok(list, json!({ "agentId": agent.id }), "nodes { id }").await["nodes"], json!([]));
    }
    let again = evaluate(&app.owner, &agent.version).await;
    let compared = app
        .owner
        .ok("evaluationComparison", json!({"fromId": evaluation["id"], "toId": again["id"]}), "to { passed }")
        .await;
    assert_eq!(each(&compared, "/to/passed"), each(&evaluation["results"], "/passed"));

    let replies = async |client: &Client| {
        each(&client.ok("evaluation", json!({"id": again["id"]}), "results { reply }").await["results"], "/reply")
    };
    assert_has(replies(&app.owner).await, "Done.");
    assert_lacks(replies(&app.owner.user("BUILDER").await.0).await, "Done.");

    let bundle = app.owner.ok("versionExport", json!({ "id": agent.version }), "bundle").await["bundle"].take();
    let stranger = app.server.stranger().await.0;
    let copy = stranger.id("agentImport", json!({"input": {"bundle": bundle}}), "agent { id }").await;
    assert_eq!(
        each(&stranger.ok("scenarios", json!({ "agentId": copy }), "name").await, "/name"),
        "Answers a greeting a b c d e"
    );
}

#[tokio::test]
async fn the_architect_drafts_with_its_callers_rights_and_no_wide_grant() {
    let app = App::start().await;
    let (account, (builder, _)) = (app.connect(json!([grant("Contact", "READ")])).await, app.owner.user("ADMIN").await);
    app.owner.draft(json!({"name": "Ambit Architect"})).await;
    let conversation = builder.id("architectStart", json!({}), "conversation { id }").await;
    let using = async |tool, arguments| builder.say(&conversation, &call(tool, arguments)).await["toolCalls"][0].take();
    assert_has(
        &using("connection_describe", json!({"connectionId": account, "object": "Contact"})).await["result"],
        "Email",
    );
    let sketch = |grant| json!({"name": "Finder", "profile": "Find people.", "tools": ["SALESFORCE_DATA"], "grants": [grant], "connectionId": account});
    assert_ne!(using("agent_draft", sketch(grant("*", "READ"))).await["outcome"], "OK");
    let drafted = using("agent_draft", sketch(with(grant("Contact", "READ"), json!({"fields": ["Name"]})))).await;
    assert_eq!(drafted["outcome"], "OK", "{drafted}");
    let made =
        builder.ok("agents", json!({"search": "Finder"}), "nodes { id deployedVersion { id } }").await["nodes"].take();
    assert_eq!(each(&made, "/deployedVersion"), "null");
    using("scenario_create", json!({"agentId": made[0]["id"], "scenario": {"name": "Finds", "messages": ["Who?"]}}))
        .await;
    assert_eq!(
        each(&builder.ok("scenarios", json!({"agentId": made[0]["id"]}), "name").await, "/name"),
        "Answers a greeting Finds"
    );
    let offered = each(&app.model.last()["tools"], "/function/name");
    assert!(!["deploy", "share", "ceiling"].iter().any(|power| offered.contains(power)), "{offered}");
}

#[tokio::test]
async fn a_result_keeps_no_words_of_an_erased_conversation() {
    let mut app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    app.model.answer(|_| whole([word("FAIL, Quixote")]));
    add(&app.owner, &agent, "a", "hi", json!({"expectedBehavior": "It greets."})).await;
    assert_has(String::from_utf8(app.server.command(&["eval", &agent.id]).await.stdout).unwrap(), "Quixote");
    app.owner.ok("organizationUpdate", json!({"patch": {"conversationRetentionDays": 1}}), "").await;
    let id = evaluate(&app.owner, &agent.version).await["id"].take();
    app.server.kill();
    app.server.sql("UPDATE conversation SET active_at = 0").await;
    app.server.restart();
    let results =
        async || app.owner.ok("evaluation", json!({ "id": id }), "results { name failures reply verdict }").await;
    eventually("the words were erased", async || !results().await.to_string().contains("Quixote")).await;
    assert_has(results().await, "not as expected");
    // This fails unless it finds a row.
    let is_clean =
        "NOT EXISTS (SELECT 1 FROM trial_words) AND NOT EXISTS (SELECT 1 FROM trial WHERE result LIKE '%Quixote%')";
    app.server.sql(&format!("UPDATE trial SET script = script WHERE {is_clean}")).await;
}
