use crate::support::*;

/// A PDF with one line of text on each page.
fn pdf(pages: &[&str]) -> Vec<u8> {
    let kids: String = (0..pages.len()).map(|at| format!("{} 0 R ", 4 + 2 * at)).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{kids}] /Count {} >>", pages.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
    ];
    for line in pages {
        let content = format!("BT /F1 12 Tf 72 700 Td ({line}) Tj ET");
        objects.push(format!("<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << /Font << /F1 3 0 R >> >> /Contents {} 0 R >>", objects.len() + 2));
        objects.push(format!("<< /Length {} >>\nstream\n{content}\nendstream", content.len()));
    }
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(&objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let size = objects.len() + 1;
    format!("{file}xref\n0 {size}\n{table}trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n", file.len())
        .into_bytes()
}

async fn search(client: &Client, version: &str, query: &str) -> Value {
    client
        .ok("knowledgeSearch", json!({"versionId": version, "query": query}), "file { name } page heading score")
        .await
}

#[tokio::test]
async fn hits_name_their_file_and_page_or_heading() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    app.owner.upload(&agent.version, "Manual.PDF", pdf(&["Unpacking the pump", "Bleeding the valves"])).await;
    app.owner.upload(&agent.version, "faq.md", "# Shipping\nBy sea.\n\n# Refunds\nIn a week at the Café.").await;
    app.owner.upload(&agent.version, "zh.txt", "公司每年为员工提供健康检查").await;
    let utf16: Vec<u8> = "\u{feff}Quarterly ﬁgures\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    app.owner.upload(&agent.version, "wide.txt", utf16).await;
    let cases = [
        ("how do I bleed a valve?", "Manual.PDF 2 null"),
        ("cafe AND (\"refund*", "faq.md null Refunds"),
        ("员工有健康检查吗", "zh.txt null null"),
        ("figures", "wide.txt null null"),
    ];
    for (query, expected) in cases {
        let hits = search(&app.owner, &agent.version, query).await;
        assert_eq!(["/file/name", "/page", "/heading"].map(|part| each(&hits, part)).join(" "), expected);
    }
    let run = app.owner.ask(&agent, &call("knowledge_search", json!({"query": "valves"}))).await;
    assert_eq!(run["sources"], json!([{"fileName": "Manual.PDF", "page": 2}]));
    assert_has(app.model.last(), "Manual.PDF, page 2:\\nBleeding the valves");
}

#[tokio::test]
async fn a_file_that_cannot_be_searched_says_why() {
    let app = App::with("[limits]\nfile_bytes = 5000").await;
    let agent = app.owner.draft(json!({})).await;
    let whole = pdf(&["Some text"]);
    let cases: [(&str, &[u8], &str, &str); 4] = [
        ("cut.pdf", &whole[..whole.len() / 2], "ERROR", "cut short"),
        ("scan.pdf", &pdf(&[""]), "NOT_SEARCHABLE", "pictures"),
        ("fake.pdf", b"hello", "ERROR", "not a PDF"),
        ("latin.txt", b"caf\xe9", "ERROR", "UTF-8"),
    ];
    for (name, bytes, status, reason) in cases {
        let file = app.owner.upload(&agent.version, name, bytes).await;
        assert_eq!(file["status"], status, "{name}");
        assert_has(&file["reason"], reason);
    }
    assert_has(app.owner.problems(&agent).await, "FILE_UNUSABLE");
    let upload = operation("knowledgeFileUpload", &json!({"versionId": agent.version, "file": null}), "");
    assert_eq!(code_of(&app.owner.send_file(upload, "file", "big.txt", &[b'a'; 5001]).await), "LIMIT_REACHED");
}

#[tokio::test]
async fn a_search_sees_one_version_and_outlives_the_index() {
    let mut app = App::start().await;
    let (agent, (stranger, _)) = (app.owner.agent(json!({})).await, app.server.stranger().await);
    let old = app.owner.upload(&agent.version, "old.txt", "price list, first edition").await;
    let draft = app.owner.id("versionCreate", json!({ "fromId": agent.version }), "version { id }").await;
    app.owner.ok("knowledgeFileRemove", json!({"versionId": draft, "id": old["id"]}), "").await;
    app.owner.upload(&draft, "new.txt", "price list, second edition").await;
    let before = search(&app.owner, &agent.version, "price").await;
    assert_eq!(
        (each(&before, "/file/name"), each(&search(&app.owner, &draft, "price").await, "/file/name")),
        ("old.txt".into(), "new.txt".into())
    );
    stranger.upload(&stranger.draft(json!({})).await.version, "theirs.txt", "price price price").await;
    assert_eq!(
        search(&app.owner, &agent.version, "price").await,
        before,
        "not even a score shows another organization's words"
    );

    app.server.kill();
    std::fs::remove_dir_all(app.server.data().join("index")).unwrap();
    app.server.restart();
    eventually("the index was rebuilt", async || search(&app.owner, &agent.version, "price").await == before).await;
    std::fs::remove_dir_all(app.server.data().join("index")).unwrap();
    assert_eq!(app.owner.upload(&draft, "late.txt", "added while serving").await["status"], "SEARCHABLE");
    assert_eq!(search(&app.owner, &agent.version, "price").await, before);
    let download = async |client: &Client| {
        http().get(app.server.url() + &text(&old["downloadPath"])).bearer_auth(&client.token).send().await.unwrap()
    };
    assert_eq!(download(&app.owner).await.text().await.unwrap(), "price list, first edition");
    assert_eq!(download(&stranger).await.status(), 404);
    app.owner
        .ok(
            "knowledgeFileSetSearchable",
            json!({"versionId": agent.version, "id": old["id"], "searchable": false, "live": true}),
            "",
        )
        .await;
    assert_eq!(search(&app.owner, &agent.version, "price").await, json!([]));
}

#[tokio::test]
async fn attachments_reach_the_model_where_the_version_allows_them() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    let conversation = app.owner.start(&agent, json!({})).await;
    let send = operation(
        "messageSend",
        &json!({"conversationId": conversation, "text": "See this", "attachments": [null]}),
        "run { id }",
    );
    let attach =
        async || app.owner.send_file(send.clone(), "attachments.0", "bill.pdf", &pdf(&["Total due 84 euros"])).await;
    assert_eq!(code_of(&attach().await), "FORBIDDEN");
    app.owner.edit(&agent, json!({"allowAttachments": true})).await;
    app.owner.settled(&text(&attach().await["data"]["it"]["run"]["id"])).await;
    assert_has(app.model.last(), "Total due 84 euros");
}
