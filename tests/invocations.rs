use reqwest::Method;

use crate::support::*;

async fn invoke(client: &Client, batch: Value) -> Value {
    let response = client.request(Method::POST, "/v1/invocations").json(&batch).send().await.unwrap();
    response.json::<Value>().await.unwrap()["results"].take()
}

#[tokio::test]
async fn a_batch_runs_all_at_once_in_order_and_a_repeat_calls_no_model() {
    let app = App::start().await;
    let (agent, latch) = (app.owner.agent(json!({})).await, Latch::default());
    let held = latch.clone();
    app.model.answer(move |request| {
        whole([Frame::Wait(held.clone()), word(&text(&messages(request, "user").last().unwrap()["content"]))])
    });
    let requests: Vec<Value> = (0..200)
        .map(|at| json!({"agentId": agent.id, "message": format!("m{at}"), "idempotencyKey": format!("k{at}")}))
        .collect();
    let batch = json!({"requests": requests, "waitSeconds": 100});
    let all_asked = async {
        eventually("all 200 were with the model", async || app.model.requests().len() == 200).await;
        latch.open();
    };
    let (results, ()) = tokio::join!(invoke(&app.owner, batch.clone()), all_asked);
    assert_eq!(each(&results, "/reply"), each(&batch["requests"], "/message"));
    assert_eq!((&invoke(&app.owner, batch.clone()).await, app.model.requests().len()), (&results, 200));

    app.owner.ok("agentPause", json!({ "id": agent.id }), "").await;
    assert_eq!(invoke(&app.owner, batch).await, results);
    let new = json!({"agentId": agent.id, "message": "hi", "idempotencyKey": "new"});
    assert_eq!(each(&invoke(&app.owner, json!({ "requests": [new] })).await, "/status"), "REJECTED");
}

#[tokio::test]
async fn one_bad_request_spares_the_rest_and_a_group_key_shares_memory() {
    let app = App::start().await;
    let agent = app.owner.agent_with(json!({"memory": "SHARED"}), json!({"tools": ["MEMORY_STORE"]})).await;
    let asking = |more: Value| with(json!({"agentId": agent.id, "message": "hi"}), more);
    let requests = [
        asking(json!({"agentId": "agt_none"})),
        asking(json!({"groupKey": "g"})),
        json!(7),
        asking(json!({"groupKey": "g"})),
        asking(json!({"callback": true})),
    ];
    let results = invoke(&app.owner, json!({ "requests": requests })).await;
    assert_eq!(each(&results, "/status"), "REJECTED COMPLETED REJECTED COMPLETED REJECTED");
    assert_ne!(results[1]["conversationId"], results[3]["conversationId"]);
    app.owner
        .ok("noteCreate", json!({"agentId": agent.id, "memory": {"groupKey": "g"}, "text": "Likes tea"}), "")
        .await;
    for (key, is_known) in [("g", true), ("h", false)] {
        invoke(&app.owner, json!({"requests": [asking(json!({ "groupKey": key }))]})).await;
        assert_eq!(app.model.last().to_string().contains("Likes tea"), is_known);
    }
    for batch in [
        json!({"requests": vec![asking(json!({})); 201]}),
        json!({"requests": [asking(json!({}))], "waitSeconds": 111}),
    ] {
        assert_eq!(app.owner.request(Method::POST, "/v1/invocations").json(&batch).send().await.unwrap().status(), 400);
    }
}

#[tokio::test]
async fn outputs_have_their_types_or_the_run_fails() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    let outputs = json!([{"name": "urgent", "type": "BOOLEAN"}, {"name": "days", "type": "NUMBER"}, {"name": "queue", "type": "CHOICE", "choices": ["Billing", "Repairs"]}]);
    let batch = json!({"requests": [{"agentId": agent.id, "message": "hi", "outputs": outputs}]});
    let filled = |queue: &str| whole([word(&json!({"urgent": true, "days": 3, "queue": queue}).to_string())]);
    app.model.first([whole([word("Soon.")]), filled("Other"), filled("Repairs")]);
    let result = invoke(&app.owner, batch.clone()).await[0].take();
    assert_eq!(each(&result["outputs"], "/textValue"), "true 3 Repairs");
    assert_eq!(
        (&result["outputs"][0]["booleanValue"], result["outputs"][1]["numberValue"].as_f64()),
        (&json!(true), Some(3.0))
    );
    app.model.answer(move |_| filled("Other"));
    assert_eq!(each(&invoke(&app.owner, batch).await, "/status"), "FAILED");

    let visitor = app.owner.open_to_visitors(&agent, json!({})).await;
    app.model.answer(obey);
    assert_eq!(
        invoke(&visitor, json!({"requests": [{"agentId": agent.id, "message": "hi"}]})).await[0]["reply"],
        "Done."
    );
}

#[tokio::test]
async fn a_text_output_carries_no_composed_address() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    let batch =
        json!({"requests": [{"agentId": agent.id, "message": "hi", "outputs": [{"name": "summary", "type": "TEXT"}]}]});
    let cases = [
        ("a<b or c=d, at [1]: 10:30", "COMPLETED"),
        ("![a](//example.com/?d=1)", "FAILED"),
        ("![a][r]\n\n[r]: //example.com/?d=1", "FAILED"),
        ("![a](https&#58;//example.com/?d=1)", "FAILED"),
        ("<img src=x onerror=go()>", "FAILED"),
    ];
    for (summary, status) in cases {
        let filled = whole([word(&json!({ "summary": summary }).to_string())]);
        app.model.first([whole([word("Soon.")]), filled.clone(), filled.clone(), filled]);
        assert_eq!(each(&invoke(&app.owner, batch.clone()).await, "/status"), status, "{summary}");
    }
}

#[tokio::test]
async fn a_late_result_can_be_polled_and_is_published_after_a_restart() {
    let mut app = App::start().await;
    let (agent, account) = (app.owner.agent(json!({})).await, app.connect(json!([])).await);
    app.owner
        .ok("salesforceConnectionUpdate", json!({"id": account, "patch": {"actions": ["event/Ambit_Result__e"]}}), "")
        .await;
    app.owner.ok("integrationAdd", json!({"agentId": agent.id, "accountId": account}), "").await;
    app.model.first([whole([Frame::Wait(Latch::default())])]);
    let request = json!({"agentId": agent.id, "message": "hi", "recordId": "500000000000001AAA", "callback": true});
    let early = invoke(&app.owner, json!({"requests": [request], "waitSeconds": 0})).await[0].take();
    assert!(early["reply"].is_null(), "{early}");
    eventually("the model was asked", async || app.model.requests().len() == 1).await;
    app.server.restart();
    let polled = app.owner.get(&format!("/v1/runs/{}?waitSeconds=60", text(&early["runId"]))).await;
    assert_eq!(polled.json::<Value>().await.unwrap()["reply"], "Done.");
    eventually("the event was published", async || !app.org.practice.state().events.is_empty()).await;
    let events = json!(app.org.practice.state().events);
    assert_eq!(
        ["/Record_Id__c", "/Status__c", "/Reply__c"].map(|field| each(&events, field)),
        ["500000000000001AAA", "COMPLETED", "Done."]
    );
}
