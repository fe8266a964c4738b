use crate::support::*;

#[tokio::test]
async fn a_teammate_takes_over_and_gives_back() {
    let app = App::start().await;
    let fields = json!([{"name": "order", "type": "NUMBER"}, {"name": "topic"}]);
    let agent = app.owner.agent(json!({"tools": ["HANDOVER"], "taskFields": fields})).await;
    let visitor = app.owner.open_to_visitors(&agent, json!({})).await;
    let (conversation, browser) = visitor.start_with_token(&agent, json!({})).await;
    let plan = rounds(&[
        &[("task_record", json!({"order": "many"}))],
        &[("task_record", json!({"order": 42, "topic": "=1+1"}))],
        &[("task_hand_over", json!({"reason": "Wants a refund"}))],
    ]);
    browser.say(&conversation, &plan).await;
    let waiting = "conversations(everyones: true, filter: {handover: [WAITING]}) { nodes { handoverReason fields } }";
    let queue =
        async || app.owner.ok("agent", json!({ "id": agent.id }), waiting).await["conversations"]["nodes"].take();
    assert_eq!(queue().await, json!([{"handoverReason": "Wants a refund", "fields": {"order": 42, "topic": "=1+1"}}]));
    assert_eq!(
        browser.ok("conversation", json!({ "id": conversation }), "handoverReason").await["handoverReason"],
        Value::Null
    );

    let asked = app.model.requests().len();
    browser.say(&conversation, "Anyone there?").await;
    assert_eq!(
        browser.code("handoverReply", json!({"conversationId": conversation, "text": "Yes"})).await,
        "FORBIDDEN"
    );
    app.owner.ok("handoverReply", json!({"conversationId": conversation, "text": "It is refunded."}), "").await;
    eventually("the reply showed", async || {
        each(&browser.transcript(&conversation).await, "/author").ends_with("PERSON TEAMMATE")
    })
    .await;
    assert_eq!((queue().await, app.model.requests().len()), (json!([]), asked));
    app.owner.ok("handoverResolve", json!({ "conversationId": conversation }), "").await;
    assert_eq!(browser.say(&conversation, "Thanks").await["reply"], "Done.");
    assert_has(app.model.last(), "It is refunded.");
    assert_has(
        app.owner.get(&format!("/exports/conversations.csv?agentId={}", agent.id)).await.text().await.unwrap(),
        "'=1+1",
    );
}

#[tokio::test]
async fn an_agent_that_runs_out_of_steps_hands_over() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({"tools": ["HANDOVER"], "taskFields": [{"name": "topic"}], "maxSteps": 2})).await;
    let (conversation, round) = (app.owner.start(&agent, json!({})).await, [("task_record", json!({"topic": "t"}))]);
    app.owner.say(&conversation, &rounds(&[&round[..]; 5])).await;
    assert_eq!(app.owner.ok("conversation", json!({ "id": conversation }), "handover").await["handover"], "WAITING");
}

#[tokio::test]
async fn a_lead_is_scored_written_through_the_gate_and_kept_past_its_conversation() {
    let mut app = App::start().await;
    let agent = app.crm_agent(json!({"grants": [grant("Lead", "CREATE")]})).await;
    let patch = json!({"tools": ["SAVE_LEAD", "SALESFORCE_DATA"], "leadsToSalesforce": true, "leadCriteria": ["Has a budget", "Decides"]});
    app.owner.edit(&agent, patch).await;
    let run = app
        .owner
        .ask(&agent, &call("lead_save", json!({"name": "Sam Buyer", "company": "@Acme", "criteriaMet": [1]})))
        .await;
    assert_eq!(app.org.records("Lead", "@Acme").len(), 0);
    app.owner.ok("approvalDecide", json!({"id": run["pendingApprovals"][0]["id"], "approve": true}), "").await;
    app.owner.settled(&text(&run["id"])).await;
    assert_eq!(app.org.records("Lead", "@Acme").len(), 1);

    app.owner.ok("organizationUpdate", json!({"patch": {"conversationRetentionDays": 1}}), "").await;
    let recent = app.owner.ask(&agent, "hi").await;
    app.server.kill();
    let old = format!("(SELECT conversation_id FROM run WHERE id = '{}')", text(&run["id"]));
    app.server.sql(&format!("UPDATE conversation SET active_at = 0 WHERE id = {old}")).await;
    app.server.restart();
    eventually("the old conversation was erased", async || {
        app.owner.ok("run", json!({"id": run["id"]}), "id").await.is_null()
    })
    .await;
    assert_eq!(app.owner.settled(&text(&recent["id"])).await, recent);
    assert_eq!(app.owner.ok("leads", json!({}), "nodes { score }").await["nodes"], json!([{"score": 3}]));
    assert_has(app.owner.get("/exports/leads.csv").await.text().await.unwrap(), "'@Acme");
}

#[tokio::test]
async fn conversations_are_found_by_the_state_of_a_run() {
    let app = App::start().await;
    let (agent, other) = (app.owner.agent(json!({})).await, app.owner.agent(json!({})).await);
    let mut expected = Vec::new();
    for status in ["COMPLETED", "FAILED", "CANCELLED", "RUNNING"] {
        for agent in [&other, &agent] {
            let answer = match status {
                "COMPLETED" => whole([word("Done.")]),
                "FAILED" => Answer::Status(400, ""),
                _ => whole([Frame::Wait(Latch::default())]),
            };
            let (conversation, asked) = (app.owner.start(agent, json!({})).await, app.model.requests().len());
            app.model.answer(move |_| answer.clone());
            let run = app.owner.send(&conversation, "hi").await;
            eventually("the model was asked", async || app.model.requests().len() > asked).await;
            match status {
                "RUNNING" => {}
                "CANCELLED" => drop(app.owner.ok("runCancel", json!({ "id": run }), "").await),
                _ => drop(app.owner.settled(&run).await),
            }
            expected.push((status, conversation));
        }
    }
    for (status, conversation) in expected.into_iter().skip(1).step_by(2) {
        let selection = format!("conversations(filter: {{runStatus: {status}}}) {{ nodes {{ id }} }}");
        let found = app.owner.ok("agent", json!({ "id": agent.id }), &selection).await;
        assert_eq!(each(&found["conversations"]["nodes"], "/id"), conversation, "{status}");
    }
}
