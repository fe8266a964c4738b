use reqwest::Method;

use crate::support::*;

async fn trigger(app: &App, agent: &Agent, input: Value, secret: Option<&str>) -> (String, Client) {
    let arguments =
        json!({"agentId": agent.id, "input": with(json!({"name": "shop"}), input), "signingSecret": secret});
    let made = app.owner.ok("triggerCreate", arguments, "trigger { id } key").await;
    (text(&made["trigger"]["id"]), app.server.client(made["key"].as_str().unwrap_or_default()))
}

async fn fire(sender: &Client, id: &str, header: (&str, &str), body: &str) -> (u16, Value) {
    let request = sender.request(Method::POST, &format!("/triggers/{id}")).header(header.0, header.1);
    let response = request.body(body.to_owned()).send().await.unwrap();
    (response.status().as_u16(), response.json::<Value>().await.unwrap()["runId"].take())
}

#[tokio::test]
async fn a_trigger_starts_one_run_for_each_event_up_to_its_ceiling() {
    let mut app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    let (id, sender) = trigger(&app, &agent, json!({"perHour": 3}), None).await;
    let send = async |event| fire(&sender, &id, ("idempotency-key", event), "An order came.").await;
    let first = send("1").await;
    assert_eq!((first.0, &app.owner.settled(&text(&first.1)).await["reply"]), (202, &json!("Done.")));
    app.server.restart();
    assert_eq!(send("1").await, first);
    assert_eq!(fire(&app.owner, &id, ("idempotency-key", "2"), "x").await.0, 401);
    app.owner.ok("agentPause", json!({ "id": agent.id }), "").await;
    assert_eq!(send("2").await.0, 409);
    assert_eq!(app.model.requests().len(), 1);
    app.owner.ok("agentResume", json!({ "id": agent.id }), "").await;
    assert_eq!([send("2").await.0, send("3").await.0, send("4").await.0], [202, 202, 429]);
    app.owner.ok("triggerRevoke", json!({ "id": id }), "").await;
    assert_eq!(send("5").await.0, 401);
}

#[tokio::test]
async fn a_signed_event_joins_its_conversation_and_the_agent_may_stay_quiet() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    let conversation = app.owner.start(&agent, json!({})).await;
    // The secret, body and signature are the example in GitHub's documentation.
    let signature = ("x-hub-signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17");
    for input in
        [json!({"mode": "ONE_CONVERSATION", "conversationId": conversation}), json!({"mode": "LAST_CONVERSATION"})]
    {
        let (id, sender) = trigger(&app, &agent, input, Some("It's a Secret to Everybody")).await;
        assert_eq!(fire(&sender, &id, signature, "Hello, World?").await.0, 401);
        app.model.first([obey(&json!({"messages": [{"role": "user", "content": call("reply_withhold", json!({}))}]}))]);
        let fired = fire(&sender, &id, signature, "Hello, World!").await;
        assert_eq!(app.owner.settled(&text(&fired.1)).await["status"], "COMPLETED");
        assert_eq!(
            app.owner.ok("run", json!({ "id": fired.1 }), "conversation { id }").await["conversation"]["id"],
            conversation
        );
        assert_eq!(fire(&sender, &id, signature, "Hello, World!").await, fired);
    }
    assert_lacks(app.owner.transcript(&conversation).await, "AGENT");
}

#[tokio::test]
async fn a_follow_up_outlives_a_restart_and_rings_once() {
    let mut app = App::start().await;
    let agent = app.owner.agent(json!({"tools": ["CHECK_BACK"]})).await;
    let conversation = app.owner.start(&agent, json!({})).await;
    for note in ["the first plan", "the parcel"] {
        let run = app.owner.say(&conversation, &call("followup_set", json!({"minutes": 60, "note": note}))).await;
        assert_eq!(each(&run["toolCalls"], "/outcome"), "OK");
    }
    app.server.kill();
    app.server.sql("UPDATE alarm SET next_at = created_at").await;
    app.server.restart();
    let replies = async || each(&app.owner.transcript(&conversation).await, "/author").matches("AGENT").count();
    eventually("it checked back", async || replies().await == 3).await;
    assert_has(messages(&app.model.last(), "user").last().unwrap(), "the parcel");
    app.owner.say(&conversation, "Thanks").await;
    assert_eq!(replies().await, 4);
}

#[tokio::test]
async fn a_heartbeat_holds_its_reply_until_the_person_is_quiet() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({"tools": ["HEARTBEAT"]})).await;
    let conversation = app.owner.start(&agent, json!({})).await;
    let held = app.owner.say(&conversation, &call("heartbeat_wait", json!({"seconds": 5, "hold": true}))).await;
    assert_eq!((&held["status"], &held["reply"]), (&json!("COMPLETED"), &Value::Null));
    eventually("it spoke up", async || each(&app.owner.transcript(&conversation).await, "/author").ends_with("AGENT"))
        .await;
}

#[tokio::test]
async fn a_schedule_outlasts_a_time_in_which_its_maker_was_disabled() {
    let app = App::start().await;
    let ((admin, admin_id), agent) = (app.owner.user("ADMIN").await, app.owner.agent(json!({})).await);
    let schedule = json!({"agentId": agent.id, "instructions": "Report.", "timing": {"everyMinutes": 60, "runs": 5}});
    admin.ok("scheduleCreate", schedule, "").await;
    let ring_with = async |disabled| {
        app.owner.ok("userUpdate", json!({"id": admin_id, "patch": {"disabled": disabled}}), "").await;
        app.server.sql("UPDATE alarm SET next_at = 1000").await;
        let listed = async || app.owner.ok("schedules", json!({ "agentId": agent.id }), "nextAt").await;
        eventually("it moved on", async || !listed().await.to_string().contains("1970-")).await;
        listed().await.as_array().unwrap().len()
    };
    assert_eq!((ring_with(true).await, app.model.requests().len()), (1, 0));
    assert_has(app.server.log(), "was skipped");
    ring_with(false).await;
    eventually("it ran", async || app.model.requests().len() == 1).await;
}
