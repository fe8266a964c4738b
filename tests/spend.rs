use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::join_all;

use crate::support::*;

#[tokio::test]
async fn two_hundred_runs_at_once_stay_within_a_dollar_and_use_most_of_it() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({"maxOutputTokens": 19_000})).await;
    app.owner.ok("agentUpdate", json!({"id": agent.id, "patch": {"monthlyLimitUsd": 1}}), "").await;
    let micro_dollars = Arc::new(AtomicU64::new(0));
    let counted = micro_dollars.clone();
    app.model.answer(move |request| {
        let output = 2000 + request.to_string().bytes().map(u64::from).sum::<u64>() % 17 * 1000;
        counted.fetch_add(200 + output * 5, Ordering::SeqCst);
        billed([Frame::Pause(50), word("Done.")], json!({"prompt_tokens": 200, "completion_tokens": output}))
    });
    let start = |n| json!({"input": {"agentId": agent.id, "message": format!("message {n}")}});
    for run in join_all((0..200).map(|n| app.owner.id("conversationStart", start(n), "run { id }"))).await {
        let run = app.owner.settled(&run).await;
        assert!(run["status"] == "COMPLETED" || run["stopReason"] == "SPEND_LIMIT", "{run}");
    }
    let spent = micro_dollars.load(Ordering::SeqCst);
    println!("the model's own count: ${}", spent as f64 / 1e6);
    assert!((800_000..=1_000_000).contains(&spent), "{spent}");
    let ledger = app.owner.ok("agent", json!({ "id": agent.id }), "spentThisMonthUsd").await;
    assert_eq!(ledger["spentThisMonthUsd"], (spent as f64 / 1e6).to_string());
}

#[tokio::test]
async fn every_way_in_is_on_one_ledger_and_meets_the_same_refusal() {
    let app = App::start().await;
    let (advisor, (_, partner)) = (app.owner.agent(json!({})).await, app.server.stranger().await);
    let agent = app.owner.agent(json!({"advisors": [{"agentId": advisor.id, "when": "Always"}]})).await;
    app.owner.share(&advisor, json!({ "agentId": agent.id }), "CONSULT_ONLY").await;
    let share = app.owner.share(&agent, json!({ "organizationId": partner }), "RUN_ONLY").await;
    let key = app
        .owner
        .holding(&app.owner.ok("shareKeyCreate", json!({"shareId": share, "label": "k"}), "secret").await["secret"]);
    let visitor = app.owner.open_to_visitors(&agent, json!({})).await;
    let everyone = async |message: &str| {
        let mut runs = Vec::new();
        for caller in [&app.owner, &key, &visitor] {
            let (conversation, browser) = caller.start_with_token(&agent, json!({})).await;
            runs.push(browser.say(&conversation, message).await);
        }
        Value::from(runs)
    };
    let consult = call("advisor_consult", json!({"advisor": advisor.id, "question": "hi"}));
    assert_eq!(each(&everyone(&consult).await, "/costUsd"), "0.00045 0.00045 0.00045");
    let usage = app.owner.ok("usage", json!({}), "nodes { agentId versionId model calls costUsd inputTokens }").await;
    let row = json!({"agentId": agent.id, "versionId": agent.version, "model": "main", "calls": 6, "costUsd": "0.0009", "inputTokens": 600});
    assert_eq!((&usage["nodes"][0], &usage["nodes"][1]["calls"]), (&row, &json!(3)));
    assert_eq!(
        app.owner.ok("agent", json!({ "id": agent.id }), "spentThisMonthUsd").await["spentThisMonthUsd"],
        "0.00135"
    );

    app.owner.ok("organizationUpdate", json!({"patch": {"monthlyLimitUsd": 0}}), "").await;
    assert_eq!(each(&everyone("hi").await, "/stopReason"), "SPEND_LIMIT SPEND_LIMIT SPEND_LIMIT");
    assert_eq!(app.model.requests().len(), 9);
    app.owner.ok("organizationUpdate", json!({"patch": {"monthlyLimitUsd": 1}}), "").await;
    app.server.sql("UPDATE ledger SET cost = 999999999 WHERE version_id = ''").await;
    assert_eq!(app.owner.ask(&agent, "hi").await["stopReason"], "SPEND_LIMIT");
    app.server.sql("UPDATE ledger SET period = '2001-01' WHERE version_id = ''").await;
    assert_eq!(app.owner.ask(&agent, "hi").await["status"], "COMPLETED", "another month's spend does not count");
}

#[tokio::test]
async fn a_conversation_has_limits_of_cost_steps_and_time() {
    let app = App::with("[models.unpriced]\nprovider = 'openai-compatible'\nurl = 'MODEL'\nname = 'unpriced'").await;
    app.model.answer(|_| billed([word("Done.")], json!({"prompt_tokens": 100, "completion_tokens": 4000})));
    for (patch, reason) in [
        (json!({"conversationLimitUsd": 0.05}), "SPEND_LIMIT"),
        (json!({"conversationMaxSteps": 2}), "STEP_LIMIT"),
        (json!({"conversationMaxMinutes": 5}), "TIME_LIMIT"),
    ] {
        let conversation = app.owner.start(&app.owner.agent(patch).await, json!({})).await;
        for _ in 0..2 {
            assert_eq!(app.owner.say(&conversation, "hi").await["status"], "COMPLETED");
        }
        app.server.sql("UPDATE conversation SET created_at = created_at - 301000").await;
        assert_eq!(app.owner.say(&conversation, "hi").await["stopReason"], reason);
    }
    // The limit comes late, and is lifted for a while: every turn counts all the same.
    let agent = app.owner.agent(json!({})).await;
    let conversation = app.owner.start(&agent, json!({})).await;
    for most in [Value::Null, json!(6), json!(6), Value::Null, json!(6), json!(6)] {
        app.owner.edit(&agent, json!({ "conversationMaxSteps": most })).await;
        assert_eq!(app.owner.say(&conversation, "hi").await["status"], "COMPLETED");
    }
    assert_eq!(app.owner.say(&conversation, "hi").await["stopReason"], "STEP_LIMIT");

    let agent = app.owner.agent(json!({"model": "unpriced", "conversationLimitUsd": 1})).await;
    assert_eq!(app.owner.problems(&agent).await, "UNPRICED_MODEL");
    assert_has(&app.owner.ask(&agent, "hi").await["error"], "has no price");
}

#[tokio::test]
async fn deleting_an_agent_does_not_erase_a_call_that_is_out() {
    let app = App::start().await;
    app.model.first([whole([word("Working "), Frame::Wait(Latch::default())])]);
    let agent = app.owner.agent(json!({})).await;
    let run = app.owner.send(&app.owner.start(&agent, json!({})).await, "hi").await;
    app.owner.run_events(&run, &Value::Null).await.until("TextDelta").await;
    app.owner.ok("agentDelete", json!({ "id": agent.id }), "").await;
    assert_has(app.owner.ok("viewer", json!({}), "organization { spentThisMonthUsd }").await, "\"0.02");
}
