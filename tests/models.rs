use std::time::{Duration, Instant};

use crate::support::*;

const MORE_MODELS: &str = "
[models.spare]\nprovider = 'openai-compatible'\nurl = 'MODEL'\nname = 'spare'\ntemperature = false
[models.small]\nprovider = 'openai-compatible'\nurl = 'MODEL'\nname = 'small'\ncontext_tokens = 8000
[models.claude]\nprovider = 'anthropic'\nurl = 'MODEL'\nname = 'claude-test'\nkey = 'server-key'
input_price = 1.0\noutput_price = 5.0\ncached_input_price = 0.1\ncache_write_price = 2.0
[models.gemini]\nprovider = 'gemini'\nurl = 'MODEL'\nname = 'gemini-3-test'\nkey = 'server-key'\ninput_price = 1.0\noutput_price = 5.0
[limits]\nfirst_token_seconds = 3\nmodel_call_seconds = 4";

async fn searcher(app: &App, patch: Value) -> Agent {
    let agent = app.owner.agent(patch).await;
    app.owner.upload(&agent.version, "a.txt", "alpha beta").await;
    agent
}

fn fragment(index: Value, id: Option<&str>, name: Option<&str>, arguments: &str) -> Frame {
    let mut call = json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    call.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    delta(json!({ "tool_calls": [call] }))
}

#[tokio::test]
async fn streamed_calls_come_out_once_however_they_are_numbered() {
    let app = App::start().await;
    let (agent, tool) = (searcher(&app, json!({})).await, Some("knowledge_search"));
    let numberings = [
        ([json!(0), json!(0)], [Some("a"), Some("b")]),
        ([json!(1), json!(2)], [Some("a"), Some("b")]),
        ([Value::Null, Value::Null], [Some("a"), Some("b")]),
        ([Value::Null, Value::Null], [None, None]),
    ];
    for (indexes, ids) in numberings {
        let pieces = |at: usize, word: &str| {
            [
                fragment(indexes[at].clone(), ids[at], tool, "{\"query\":"),
                fragment(indexes[at].clone(), None, None, &format!("\"{word}\"}}")),
            ]
        };
        app.model.first([whole([pieces(0, "alpha"), pieces(1, "beta")].concat())]);
        let run = app.owner.ask(&agent, "hi").await;
        assert_eq!(
            (each(&run["toolCalls"], "/arguments/query"), each(&run["toolCalls"], "/outcome")),
            ("alpha beta".into(), "OK OK".into()),
            "{indexes:?}"
        );
        let request = app.model.last();
        assert_eq!(
            each(&messages(&request, "assistant").next().unwrap()["tool_calls"], "/id"),
            each(&messages(&request, "tool").cloned().collect(), "/tool_call_id")
        );
    }
}

#[tokio::test]
async fn each_dialect_of_chat_completions_gives_the_same_reply() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": null});
    let raw = |text: &str| Frame::Raw(text.into());
    let last =
        json!({"choices": [{"delta": {"content": "Grüße"}, "finish_reason": "stop"}], "usage": usage, "error": null});
    let counted = |usage| Frame::Data(json!({"choices": [], "usage": usage}));
    let dialects = [
        Answer::Stream(vec![raw("ping: 1\n\n"), Frame::Data(last.clone())]),
        billed(
            [counted(json!({"prompt_tokens": 100})), word("Grüße")],
            json!({"prompt_tokens": 0, "completion_tokens": 10}),
        ),
        billed([word("Grüße")], json!({"prompt_tokens": 100, "completion_tokens": 2, "total_tokens": 110})),
        Answer::Stream(vec![Frame::Data(last.clone()), raw("data: [DONE]")]),
        Answer::Stream(
            format!(": hello\r\n\r\nid: 1\r\ndata:{last}\r\n\r\ndata: [DONE]\r\n\r\n")
                .chars()
                .map(|c| Frame::Raw(c.into()))
                .collect(),
        ),
        whole([
            Frame::Data(json!({"choices": [], "usage": null})),
            delta(json!({"content": null, "reasoning_content": "Hm", "tool_calls": null})),
            word("Grüße"),
        ]),
        whole([delta(
            json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"type": "text", "text": "Grüße"}]}),
        )]),
    ];
    for (at, dialect) in dialects.into_iter().enumerate() {
        app.model.first([dialect]);
        let run = app.owner.ask(&agent, "hi").await;
        assert_eq!((&run["reply"], each(&run["steps"], "/costUsd").as_str()), (&json!("Grüße"), "0.00015"), "{at}");
    }
    for (fault, said) in [
        (Frame::Data(json!({"error": {"message": "Too busy"}})), "Too busy"),
        (raw("data: <html>\n\n"), "not understood"),
    ] {
        app.model.first([whole([word("Half"), fault])]);
        let run = app.owner.ask(&agent, "hi").await;
        assert_has(&run["steps"][0]["error"], said);
        assert_eq!(run["reply"], "Done.");
    }
}

#[tokio::test]
async fn a_model_gets_its_own_name_and_the_cap_that_it_knows() {
    let models = [
        ("a", "openai-compatible", "house-high", "max_tokens"),
        ("b", "openai-compatible", "gpt-5.5", "max_completion_tokens"),
        ("c", "openai", "local", "max_tokens"),
    ];
    let settings = models.map(|(id, provider, name, _)| {
        format!("[models.{id}]\nprovider = '{provider}'\nurl = 'MODEL?version=1'\nname = '{name}'\n")
    });
    let app = App::with(&settings.concat()).await;
    for (id, _, name, cap) in models {
        app.owner.ask(&app.owner.agent(json!({"model": id, "maxOutputTokens": 300})).await, "hi").await;
        let request = app.model.last();
        assert_eq!(request["path"], "/v1/chat/completions?version=1");
        let caps: Vec<_> = request.as_object().unwrap().iter().filter(|(key, _)| key.starts_with("max_")).collect();
        assert_eq!((&request["model"], caps), (&json!(name), vec![(&cap.to_owned(), &json!(300))]));
    }
}

#[tokio::test]
async fn words_before_a_pause_are_not_held_back() {
    let app = App::start().await;
    let (begun, never) = (Latch::default(), Latch::default());
    app.model.first([whole([
        word("One "),
        Frame::Wait(begun.clone()),
        word("two "),
        Frame::Pause(5),
        word("three "),
        Frame::Wait(never),
    ])]);
    let run = app.owner.send(&app.owner.start(&app.owner.agent(json!({})).await, json!({})).await, "hi").await;
    let (mut events, mut shown) = (app.owner.run_events(&run, &Value::Null).await, String::new());
    while !shown.contains("three") {
        shown += &text(&events.until("TextDelta").await["text"]);
        begun.open();
    }
    assert_eq!(shown.trim(), "One two three");
}

#[tokio::test]
async fn bad_calls_are_errors_for_the_model_and_steps_are_limited() {
    let app = App::start().await;
    let agent =
        searcher(&app, json!({"maxSteps": 6, "actions": [{"name": "refresh", "description": "Reloads."}]})).await;
    let calls = [
        ("action_refresh", json!("")),
        ("knowledge_search", json!("{\"query\": ")),
        ("knowledge_search", json!({})),
        ("teleport", json!({})),
    ];
    let run = app.owner.ask(&agent, &calling(&calls)).await;
    assert_eq!(
        (each(&run["toolCalls"], "/outcome").as_str(), &run["status"]),
        ("OK FAILED FAILED FAILED", &json!("COMPLETED"))
    );
    assert_eq!(
        messages(&app.model.last(), "assistant").next().unwrap()["tool_calls"][0]["function"]["arguments"],
        "{}"
    );
    let search = [("knowledge_search", json!({"query": "alpha"}))];
    let endless = app.owner.ask(&agent, &rounds(&[search.as_slice(); 20])).await;
    assert_eq!((&endless["stopReason"], endless["steps"].as_array().unwrap().len()), (&json!("STEP_LIMIT"), 3));
}

#[tokio::test]
async fn failures_are_retried_and_then_go_to_the_backup() {
    let app = App::with(MORE_MODELS).await;
    let agent = app.owner.agent(json!({"temperature": 0.5})).await;
    app.model.first([Answer::Status(429, "1")]);
    let began = Instant::now();
    let run = app.owner.ask(&agent, "hi").await;
    assert!(began.elapsed() >= Duration::from_secs(1), "Retry-After is honoured");
    assert_eq!((&run["reply"], each(&run["steps"], "/costUsd").as_str()), (&json!("Done."), "0 0.00015"));

    let latch = Latch::default();
    app.model.first([Answer::Stream(vec![word("Half a "), Frame::Wait(latch.clone())])]);
    let run = app.owner.send(&app.owner.start(&agent, json!({})).await, "hi").await;
    let mut events = app.owner.run_events(&run, &Value::Null).await;
    let shown = text(&events.until("TextDelta").await["text"]);
    latch.open();
    assert_eq!(streamed(&shown, &events.rest().await), "Done.");
    assert_eq!(each(&app.owner.settled(&run).await["steps"], "/estimated"), "true false");

    app.model.answer(|_| Answer::Status(400, ""));
    let refused = app.owner.ask(&agent, "hi").await;
    assert_eq!(
        (&refused["stopReason"], &refused["reply"], &refused["costUsd"], each(&refused["steps"], "/model").as_str()),
        (&json!("MODEL_ERROR"), &Value::Null, &json!("0"), "main")
    );

    app.owner.edit(&agent, json!({"backupModel": "spare", "actions": [{"name": "a", "description": "A."}]})).await;
    app.model.answer(|request| if request["model"] == "main" { Answer::Status(503, "0") } else { obey(request) });
    assert_eq!(
        each(&app.owner.ask(&agent, &call("action_a", json!({}))).await["steps"], "/model"),
        "main main main spare spare"
    );
    assert_eq!(app.model.last()["temperature"], Value::Null);
}

#[tokio::test]
async fn a_call_has_deadlines_for_its_first_token_and_its_end() {
    let app = App::with(MORE_MODELS).await;
    let never = || Frame::Wait(Latch::default());
    app.model.first([whole([never()]), whole([word("Slow "), never()])]);
    let run = app.owner.ask(&app.owner.agent(json!({})).await, "hi").await;
    assert_eq!(
        each(&run["steps"], "/error"),
        "the model did not begin within 3 seconds the model did not finish within 4 seconds null"
    );
}

/// The frames are those of the streaming and extended thinking pages of Anthropic's Messages API.
#[tokio::test]
async fn anthropic_gets_its_thinking_back_unchanged_after_a_restart() {
    let mut app = App::with(MORE_MODELS).await;
    let agent = searcher(&app, json!({"model": "claude", "autonomy": "APPROVE_ALL"})).await;
    app.owner.ok("modelKeyCreate", json!({"provider": "anthropic", "key": "their-key"}), "").await;
    let message = |blocks: Vec<(Value, Vec<Value>)>, reason: &str| {
        let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 100, "output_tokens": 1});
        let mut frames = vec![
            json!({"type": "message_start", "message": {"id": "msg_1", "role": "assistant", "content": [], "usage": usage}}),
            json!({"type": "ping"}),
        ];
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            frames.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            frames.extend(
                deltas.into_iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
            );
            frames.push(json!({"type": "content_block_stop", "index": index}));
        }
        frames.extend([
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 20}}),
            json!({"type": "message_stop"}),
        ]);
        Answer::Stream(frames.into_iter().map(Frame::Data).collect())
    };
    let thinking = vec![
        json!({"type": "thinking_delta", "thinking": "Look it up."}),
        json!({"type": "signature_delta", "signature": "sig=="}),
    ];
    let input = ["{\"query\"", ": \"alpha\"}"].map(|piece| json!({"type": "input_json_delta", "partial_json": piece}));
    let blocks = vec![
        (json!({"type": "thinking", "thinking": ""}), thinking),
        (json!({"type": "redacted_thinking", "data": "opaque=="}), vec![]),
        (json!({"type": "tool_use", "id": "toolu_1", "name": "knowledge_search", "input": {}}), input.into()),
    ];
    let reply = vec![(json!({"type": "text", "text": ""}), vec![json!({"type": "text_delta", "text": "Found."})])];
    app.model.first([message(blocks, "tool_use"), message(reply, "end_turn")]);
    let waiting = app.owner.ask(&agent, "hi").await;
    app.server.restart();
    app.owner.ok("approvalDecide", json!({"id": waiting["pendingApprovals"][0]["id"], "approve": true}), "").await;
    let run = app.owner.settled(&text(&waiting["id"])).await;
    assert_eq!((&run["reply"], each(&run["steps"], "/costUsd").as_str()), (&json!("Found."), "0.00041 0.00041"));

    let request = app.model.last();
    let returned = json!([
        {"type": "thinking", "thinking": "Look it up.", "signature": "sig=="},
        {"type": "redacted_thinking", "data": "opaque=="},
        {"type": "tool_use", "id": "toolu_1", "name": "knowledge_search", "input": {"query": "alpha"}},
    ]);
    assert_eq!(request["messages"][1], json!({"role": "assistant", "content": returned}));
    assert_eq!(
        (&request["messages"][2]["content"][0]["type"], &request["messages"][2]["content"][0]["tool_use_id"]),
        (&json!("tool_result"), &json!("toolu_1"))
    );
    assert_eq!(
        (&request["path"], &request["headers"]["x-api-key"], &request["max_tokens"]),
        (&json!("/v1/messages"), &json!("their-key"), &json!(4096))
    );
    assert_eq!(request["system"][0]["cache_control"], json!({"type": "ephemeral"}));
    assert_has(request["messages"].as_array().unwrap().last().unwrap(), "cache_control");
    assert_eq!(request["tools"][0]["input_schema"]["required"], json!(["query"]));
}

/// The frames are those of the function calling and thought signature pages of the Gemini API.
#[tokio::test]
async fn gemini_gets_its_signature_back_and_a_cut_stream_is_no_reply() {
    let app = App::with(MORE_MODELS).await;
    let agent = searcher(&app, json!({"model": "gemini"})).await;
    let usage =
        json!({"promptTokenCount": 100, "candidatesTokenCount": 10, "thoughtsTokenCount": 30, "totalTokenCount": 140});
    let chunk = |part: Value, reason: Value| {
        let candidate = with(json!({"content": {"role": "model", "parts": [part]}, "index": 0}), reason);
        Answer::Stream(vec![Frame::Data(json!({"candidates": [candidate], "usageMetadata": usage}))])
    };
    let (call, stop) =
        (json!({"name": "knowledge_search", "args": {"query": "alpha"}}), || json!({"finishReason": "STOP"}));
    app.model.first([
        chunk(json!({"functionCall": call, "thoughtSignature": "sig=="}), stop()),
        chunk(json!({"text": "Half "}), json!({})),
        chunk(json!({"text": "Found."}), stop()),
    ]);
    let run = app.owner.ask(&agent, "hi").await;
    assert_eq!(
        (&run["reply"], &run["steps"][0]["costUsd"], each(&run["steps"], "/estimated").as_str()),
        (&json!("Found."), &json!("0.0003"), "false true false")
    );
    let request = app.model.last();
    assert_has(&request["path"], "/models/gemini-3-test:streamGenerateContent");
    let parts = request["contents"][1]["parts"].as_array().unwrap();
    assert_eq!(
        (parts.len(), &parts[0]["thoughtSignature"], &parts[0]["functionCall"]["args"]),
        (1, &json!("sig=="), &call["args"]),
        "{request}"
    );
    assert_eq!(request["contents"][2]["parts"][0]["functionResponse"]["name"], "knowledge_search");
    assert_eq!(
        (&request["headers"]["x-goog-api-key"], &request["generationConfig"]["maxOutputTokens"]),
        (&json!("server-key"), &json!(4096))
    );
}

#[tokio::test]
async fn chat_completions_asks_for_usage_with_the_right_key() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    let key = app
        .owner
        .id(
            "modelKeyCreate",
            json!({"provider": "openai-compatible", "key": "version-key", "agentId": agent.id}),
            "modelKey { id }",
        )
        .await;
    app.owner.ok("modelKeyCreate", json!({"provider": "openai-compatible", "key": "organization-key"}), "").await;
    for (patch, expected) in
        [(json!({}), "Bearer organization-key"), (json!({ "modelKeyId": key }), "Bearer version-key")]
    {
        app.owner.edit(&agent, patch).await;
        app.owner.ask(&agent, "hi").await;
        let request = app.model.last();
        assert_eq!(
            (&request["path"], &request["stream_options"]),
            (&json!("/v1/chat/completions"), &json!({"include_usage": true}))
        );
        assert_eq!(request["headers"]["authorization"], expected);
    }
    let thief = app.owner.agent(json!({ "modelKeyId": key })).await;
    assert_eq!(
        (app.owner.problems(&thief).await.as_str(), &app.owner.ask(&thief, "hi").await["stopReason"]),
        ("MISSING_SECRET", &json!("MODEL_ERROR"))
    );
}

#[tokio::test]
async fn history_is_a_window_or_is_retrieved() {
    let app = App::start().await;
    for (mode, recalls) in [("WINDOW", false), ("RETRIEVAL", true)] {
        let agent = app.owner.agent(json!({"history": mode, "historyMessages": 2})).await;
        let conversation = app.owner.start(&agent, json!({})).await;
        for message in ["my parrot is called Zuzu", "second", "third", "what is my parrot called?"] {
            app.owner.say(&conversation, message).await;
        }
        let request = app.model.last();
        assert_eq!(each(&messages(&request, "user").cloned().collect(), "/content"), "third what is my parrot called?");
        assert_eq!(request.to_string().contains("Zuzu"), recalls);
    }
}

#[tokio::test]
async fn what_does_not_fit_is_cut_or_summed_up_and_calls_keep_their_results() {
    let app = App::with(MORE_MODELS).await;
    let agent = app.owner.agent(json!({"model": "small", "maxOutputTokens": 1000, "history": "SUMMARY"})).await;
    let words = ["alpha", "beta", "gamma", "delta"];
    for word in words {
        app.owner.upload(&agent.version, &format!("{word}.txt"), format!("{word} ").repeat(340)).await;
    }
    let round = std::sync::atomic::AtomicUsize::new(0);
    app.model.answer(move |request| match request["tools"].is_null() {
        true => whole([word("THE SUMMARY")]),
        false => match words.get(round.fetch_add(1, std::sync::atomic::Ordering::SeqCst)) {
            Some(query) => whole([fragment(
                json!(0),
                Some(query),
                Some("knowledge_search"),
                &json!({ "query": query }).to_string(),
            )]),
            None => obey(request),
        },
    });
    let run = app.owner.ask(&agent, "the question").await;
    assert_has(each(&run["steps"], "/purpose"), "SUMMARY");
    let request = app.model.last();
    assert_has(&request["messages"][1], "THE SUMMARY");
    assert_eq!(request["messages"][2]["content"], "the question");
    let results: Value = messages(&request, "tool").cloned().collect();
    assert!(
        each(&results, "/tool_call_id").ends_with("gamma delta") && !each(&results, "/tool_call_id").contains("alpha")
    );
    assert_eq!(
        each(&messages(&request, "assistant").cloned().collect(), "/tool_calls/0/id"),
        each(&results, "/tool_call_id")
    );
    assert_lacks(&results, "is cut");

    app.owner.upload(&agent.version, "long.txt", (0..5000).map(|n| format!("omega {n} ")).collect::<String>()).await;
    app.model.answer(obey);
    assert_eq!(
        app.owner.ask(&agent, &calling(&[(); 2].map(|()| ("knowledge_search", json!({"query": "omega"}))))).await["status"],
        "COMPLETED"
    );
    assert_has(messages(&app.model.last(), "tool").next().unwrap(), "[The rest is cut");
    let length = |request: &Value| {
        request["messages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|message| message["content"].as_str().map_or(0, str::len))
            .sum::<usize>()
    };
    assert!(app.model.requests().iter().all(|request| length(request) <= 7000));
}

#[tokio::test]
async fn an_empty_reply_fails_and_an_outlandish_call_spoils_nothing() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    app.model.first([whole([])]);
    assert_eq!(app.owner.ask(&agent, "hi").await["stopReason"], "MODEL_ERROR");
    let deep = format!("{}{}", r#"{"a":"#.repeat(126) + "1", "}".repeat(126));
    app.model.first([whole([fragment(json!(0), Some("odd id!"), Some("no such.tool"), &deep)])]);
    let conversation = app.owner.start(&agent, json!({})).await;
    for _ in 0..2 {
        assert_eq!(app.owner.say(&conversation, "hi").await["status"], "COMPLETED");
    }
    assert_lacks(app.model.last(), "odd id!");
}
