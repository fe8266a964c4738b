use crate::support::*;

/// Fifty queries that use fields in every clause, through parents, children and semi-joins.
fn varied_queries() -> Vec<String> {
    let shapes = [
        "SELECT # FROM Contact",
        "SELECT Id FROM Contact WHERE # != null ORDER BY CreatedDate LIMIT 3",
        "SELECT Account.Name, # FROM Contact WHERE Account.Industry != 'x'",
        "SELECT BillingCity, (SELECT # FROM Contacts) FROM Account",
        "SELECT Id FROM Account WHERE Id IN (SELECT AccountId FROM Contact WHERE # = 'a')",
        "SELECT #, COUNT(Id) FROM Contact GROUP BY #",
        "SELECT Subject, Contact.# FROM Case WHERE Status = 'New'",
        "SELECT COUNT() FROM Contact WHERE # LIKE 'a%'",
        "SELECT Amount FROM Opportunity WHERE AccountId IN (SELECT AccountId FROM Contact WHERE # != 'b')",
        "SELECT Id FROM Contact ORDER BY # DESC NULLS LAST",
    ];
    shapes
        .iter()
        .flat_map(|shape| ["Email", "Title", "Phone", "FirstName", "LastName"].map(|field| shape.replace('#', field)))
        .collect()
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339()
}

#[tokio::test]
async fn proposed_grants_pass_all_recorded_work_and_no_field_is_spare() {
    let app = App::start().await;
    let agent = app.crm_agent(json!({"grants": [grant("*", "READ UPDATE")]})).await;
    let all_pass = async || {
        for soql in varied_queries() {
            let used = app.owner.used(&agent, "salesforce_query", json!({ "soql": soql })).await;
            assert_eq!(used["outcome"], "OK", "{used}");
        }
    };
    all_pass().await;
    let draft = app.owner.id("versionCreate", json!({ "fromId": agent.version }), "version { id }").await;
    let narrowed = app
        .owner
        .ok("versionNarrowGrants", json!({ "id": draft }), "version { grants { scope permissions fields } }")
        .await;
    let grants = &narrowed["version"]["grants"];
    assert_eq!(
        each(grants, "/scope/0") + &each(grants, "/permissions/0"),
        "Account Case Contact OpportunityREAD READ READ READ"
    );
    app.owner.ok("versionDeploy", json!({ "id": draft }), "").await;
    all_pass().await;

    let refused = async |grants: &Value| {
        app.owner.ok("grantReplay", json!({"versionId": draft, "grants": grants}), "queries refusedCount").await
    };
    assert_eq!(refused(grants).await, json!({"queries": 50, "refusedCount": 0}));
    for (at, grant) in grants.as_array().unwrap().iter().enumerate() {
        for (field, name) in grant["fields"].as_array().unwrap().iter().enumerate() {
            let mut fewer = grants.clone();
            fewer[at]["fields"].as_array_mut().unwrap().remove(field);
            assert_ne!(refused(&fewer).await["refusedCount"], 0, "{name} of {} is spare", grant["scope"]);
        }
    }
    let account = app.owner.ok("externalAccounts", json!({}), "nodes { id }").await["nodes"][0]["id"].take();
    let ceiling = json!({"accountId": account, "ceiling": [grant("Account Contact Opportunity", "READ")]});
    assert_eq!(app.owner.ok("ceilingReplay", ceiling, "refusedCount").await["refusedCount"], 5);
}

#[tokio::test]
async fn who_could_do_what_and_who_did_outlives_changes_and_conversations() {
    let app = App::start().await;
    let (before, (member, member_id)) = (now(), app.owner.user("MEMBER").await);
    let agent = app.crm_agent(json!({"grants": [grant("Contact", "READ UPDATE")]})).await;
    let id = app.org.id("Contact", "Okafor");
    let run = member
        .ask(
            &agent,
            &call("salesforce_update", json!({"object": "Contact", "records": [{"Id": id, "Title": "=Chief"}]})),
        )
        .await;
    app.owner.ok("approvalDecide", json!({"id": run["pendingApprovals"][0]["id"], "approve": true}), "").await;
    member.settled(&text(&run["id"])).await;
    let then = now();
    app.owner.edit(&agent, json!({"grants": [with(grant("Contact", "READ"), json!({"fields": ["Name"]}))]})).await;
    let exposed = async |at: Option<&String>| {
        let found =
            app.owner.ok("exposure", json!({"target": "contact.email", "asOf": at}), "nodes { permissions }").await;
        each(&found["nodes"], "/permissions")
    };
    assert_eq!(
        [exposed(Some(&before)).await, exposed(Some(&then)).await, exposed(None).await],
        ["", r#"["READ","UPDATE"]"#, ""]
    );

    app.owner.open_to_visitors(&agent, json!({})).await;
    let runners = async |at: Option<&String>| {
        each(&app.owner.ok("agentRunners", json!({"agentId": agent.id, "asOf": at}), "kind").await, "/kind")
    };
    assert_eq!((runners(Some(&then)).await, runners(None).await), ("USER USER".into(), "USER USER VISITORS".into()));

    app.owner.ok("memoryErase", json!({"agentId": agent.id, "memory": {"userId": member_id}}), "").await;
    assert_eq!(app.owner.ok("run", json!({"id": run["id"]}), "id").await, Value::Null);
    let touched = async |at: &String| {
        let filter = json!({"filter": {"recordId": &id[..15], "asOf": at}});
        app.owner.ok("accesses", filter, "nodes { runId requesterId approverId changedFields }").await["nodes"].take()
    };
    let record = touched(&then).await[0].take();
    assert_eq!(
        [&record["runId"], &record["requesterId"], &record["changedFields"]],
        [&run["id"], &json!(member_id), &json!(["Contact.Title"])]
    );
    assert!(record["approverId"].is_string() && touched(&before).await == json!([]));
    assert_has(app.owner.get("/exports/accesses.csv").await.text().await.unwrap(), "Contact.Title");
    assert_eq!(member.get("/exports/accesses.csv").await.status(), 403);
}

#[tokio::test]
async fn autonomy_is_earned_by_approvals_lost_by_an_undo_and_shown_in_trust() {
    let app = App::start().await;
    let agent = app.crm_agent(json!({"grants": [grant("Contact", "READ UPDATE")], "earnAutonomyAfter": 3})).await;
    let report = async |selection| app.owner.ok("agent", json!({ "id": agent.id }), selection).await;
    assert_eq!(report("trust { score }").await["trust"], Value::Null);
    let id = app.org.id("Contact", "Okafor");
    let retitle = async |title: &str| {
        app.owner
            .ask(
                &agent,
                &call("salesforce_update", json!({"object": "Contact", "records": [{"Id": id, "Title": title}]})),
            )
            .await
    };
    let approved = async |title| {
        let run = retitle(title).await;
        app.owner.ok("approvalDecide", json!({"id": run["pendingApprovals"][0]["id"], "approve": true}), "").await;
        app.owner.settled(&text(&run["id"])).await;
    };
    for title in ["a", "b", "c"] {
        approved(title).await;
    }
    let unasked = retitle("d").await;
    assert_eq!((&unasked["status"], app.org.field("Contact", &id, "Title")), (&json!("COMPLETED"), json!("d")));
    app.owner.ok("runUndo", json!({"id": unasked["id"]}), "").await;
    app.owner.ok("replyRate", json!({"runId": unasked["id"], "rating": "DOWN"}), "").await;
    assert_eq!(retitle("e").await["status"], "WAITING");

    let seen =
        report("trust { components { aspect good total evidence } } performance { runs approved ratedDown }").await;
    let parts = &seen["trust"]["components"];
    assert_eq!(
        ["/aspect", "/good", "/total"].map(|part| each(parts, part)),
        ["RELIABILITY BOUNDS APPROVALS FEEDBACK", "4 4 3 0", "4 4 4 1"]
    );
    assert_eq!(parts[2]["evidence"][0], unasked["id"]);
    assert_eq!(seen["performance"], json!([{"runs": 4, "approved": 3, "ratedDown": 1}]));

    for title in ["f", "g", "h"] {
        approved(title).await;
    }
    assert_eq!(report("earnedAutonomy { earned }").await["earnedAutonomy"], json!([{"earned": true}]));
    app.owner.edit(&agent, json!({"profile": "Another."})).await;
    assert_eq!(retitle("i").await["status"], "WAITING", "what was earned was another revision's");
}

#[tokio::test]
async fn a_compound_field_and_its_parts_count_as_one() {
    let app = App::start().await;
    let listing = |field| json!([with(grant("Contact", "READ"), json!({ "fields": [field] }))]);
    let patch = json!({"tools": ["SALESFORCE_DATA"], "grants": listing("FirstName")});
    let (agent, account) = (app.owner.agent(patch).await, app.connect(listing("Name")).await);
    app.owner.ok("integrationAdd", json!({"agentId": agent.id, "accountId": account}), "").await;
    for (target, count) in [("Contact.FirstName", 1), ("Contact.Name", 1), ("Contact.LastName", 0)] {
        let found = app.owner.ok("exposure", json!({ "target": target }), "nodes { name }").await;
        assert_eq!(found["nodes"].as_array().unwrap().len(), count, "{target}");
    }
}
