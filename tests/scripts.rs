use crate::support::*;

async fn run(app: &App, agent: &Agent, code: &str) -> Value {
    app.owner.used(agent, "code_run", json!({ "code": code })).await
}

#[tokio::test]
async fn a_script_that_overreaches_is_stopped_and_the_next_one_works() {
    let app = App::with("[code]\nseconds = 3\nmemory_mb = 256\ndisk_mb = 8").await;
    let agent = app.owner.agent(json!({"tools": ["CODE"]})).await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let scripts = [
        (format!("import os; os.listdir({:?})", app.server.data()), "FileNotFoundError"),
        (format!("open('/proc/{}/environ').read()", app.server.pid()), "FileNotFoundError"),
        (
            format!(
                "import socket; socket.create_connection(('127.0.0.1', {}))",
                listener.local_addr().unwrap().port()
            ),
            "Errno",
        ),
        ("import os\nwhile True: os.fork()".into(), "Errno"),
        ("held = []\nwhile True: held.append(bytearray(1 << 20))".into(), "MemoryError"),
        ("out = open('big', 'wb')\nwhile True: out.write(bytes(1 << 20))".into(), "No space"),
        ("import time; time.sleep(1e6)".into(), "3 seconds"),
    ];
    for (script, cause) in scripts {
        let stopped = run(&app, &agent, &script).await;
        assert_ne!(stopped["outcome"], "OK", "{script}");
        assert_has(&stopped["result"], cause);
        assert_has(&run(&app, &agent, "print(6 * 7)").await["result"], "42");
    }
    assert!(listener.accept().is_err());
    assert!(text(&run(&app, &agent, "print('x' * 10_000_000)").await["result"]).len() < 100_000);
    assert_lacks(run(&app, &agent, "import os; print(os.environ)").await, "AMBIT_");
}

#[tokio::test]
async fn with_no_sandbox_code_is_a_problem_and_is_not_offered() {
    let app = App::with("[code]\nbubblewrap = '/nowhere/bwrap'").await;
    let agent = app.owner.agent(json!({"tools": ["CODE"]})).await;
    assert_has(app.owner.problems(&agent).await, "TOOL_UNAVAILABLE");
    assert_ne!(run(&app, &agent, "print(1)").await["outcome"], "OK");
    assert_lacks(&app.model.last()["tools"], "code_run");
}

#[tokio::test]
async fn a_script_meets_the_gate_the_approvals_and_the_ledger() {
    let app = App::start().await;
    let agent = app.crm_agent(json!({"grants": [grant("Contact", "READ UPDATE")]})).await;
    app.owner.edit(&agent, json!({"tools": ["CODE", "AI_CODE", "SALESFORCE_DATA"]})).await;
    app.owner.upload(&agent.version, "who.txt", "Okafor").await;
    let find = "import ambit\nrows = ambit.query(f\"SELECT Id, Title FROM Contact WHERE LastName = '{open('who.txt').read()}'\")\n";
    assert_has(&run(&app, &agent, &format!("{find}print(rows[0]['Title'])")).await["result"], "Head of Logistics");
    let refused = run(&app, &agent, "import ambit; ambit.query('SELECT Id FROM Lead')").await;
    assert!(refused["outcome"] != "OK" && app.org.requests("Lead").is_empty(), "{refused}");

    let asked =
        app.owner.ask(&agent, &call("code_run", json!({"code": "import ambit; print(ambit.ask('Hello'))"}))).await;
    assert_has(each(&asked["steps"], "/purpose"), "TOOL");

    let change = format!("{find}ambit.update('Contact', [{{'Id': rows[0]['Id'], 'Title': 'Chief'}}])");
    let waiting = app.owner.ask(&agent, &call("code_run", json!({ "code": change }))).await;
    assert_eq!((&waiting["status"], app.org.records("Contact", "Chief").len()), (&json!("WAITING"), 0));
    app.owner.ok("approvalDecide", json!({"id": waiting["pendingApprovals"][0]["id"], "approve": true}), "").await;
    assert_eq!(app.owner.settled(&text(&waiting["id"])).await["status"], "COMPLETED");
    assert_eq!(app.org.records("Contact", "Chief").len(), 1);
}

#[tokio::test]
async fn a_secret_reaches_a_script_and_nothing_else() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({"tools": ["CODE"]})).await;
    app.owner
        .ok(
            "secretSet",
            json!({"versionId": agent.version, "name": "TOKEN", "value": "open-sesame-77", "live": true}),
            "",
        )
        .await;
    let script = "import base64, os; token = os.environ['TOKEN']\nprint(len(token), token, base64.b64encode(b'me:x' + token.encode()))";
    assert_has(&run(&app, &agent, script).await["result"], "14 ");
    let bundle = app.owner.ok("versionExport", json!({ "id": agent.version }), "bundle").await;
    let seen = [run(&app, &agent, script).await, json!(app.model.requests()), bundle, app.server.log().into()];
    assert_lacks(json!(seen), "open-sesame");
    assert_lacks(json!(seen), "wZW4tc2VzYW1l");
    let visitor = app.owner.open_to_visitors(&agent, json!({})).await;
    let (conversation, browser) = visitor.start_with_token(&agent, json!({})).await;
    browser.say(&conversation, &call("code_run", json!({ "code": script }))).await;
    assert_lacks(app.model.last(), "14 ");
}

#[tokio::test]
async fn a_secret_in_a_packed_file_is_found() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({"tools": ["CODE", "FILE_GENERATION"]})).await;
    let secret = json!({"versionId": agent.version, "name": "TOKEN", "value": "open-sesame-77", "live": true});
    app.owner.ok("secretSet", secret, "").await;
    let script = "import os, zipfile
for name, text in [('clean.zip', 'nothing'), ('leaky.zip', os.environ['TOKEN'])]:
    with zipfile.ZipFile(name, 'w', zipfile.ZIP_DEFLATED) as file:
        file.writestr('sheet.xml', f'<c>{text}</c>' * 50)";
    let result = run(&app, &agent, script).await["result"].take();
    assert_has(&result, "can download clean.zip");
    assert_has(&result, "leaky.zip was not kept. It holds a secret");
}
