//! The practice org's REST resources.

use serde_json::{Value, json};

use super::{Fault, OrgState, Request, form};
use crate::soql::{self, Item};

const OPEN_CURSORS: usize = 100;

type Answer = Result<(u16, Value), Fault>;

impl OrgState {
    pub(super) fn answer(&mut self, request: &Request) -> Answer {
        let (path, query) = request.url.split_once('?').unwrap_or((request.url, ""));
        let parameters = form(query.as_bytes());
        let given = |name: &str| parameters.get(name).map_or("", String::as_str);
        let (version, resource) =
            path.strip_prefix("/services/data/v").and_then(|rest| rest.split_once('/')).ok_or_else(Fault::not_found)?;
        let segments: Vec<&str> = resource.trim_end_matches('/').split('/').collect();
        let ok = |body| Ok((200, body));
        match (request.method, segments.as_slice()) {
            ("GET", ["sobjects"]) => {
                let brief = self.data.objects().map(|object| crate::describe::Object {
                    fields: vec![],
                    child_relationships: vec![],
                    ..object.clone()
                });
                ok(json!({"encoding": "UTF-8", "maxBatchSize": 200, "sobjects": brief.collect::<Vec<_>>()}))
            }
            ("GET", ["sobjects", name, "describe"]) => ok(json!(self.data.object(name).ok_or_else(Fault::not_found)?)),
            ("GET", ["query" | "queryAll"]) => {
                let query = parse(given("q"))?;
                let rows = self.data.query(&query)?;
                let batch = request
                    .headers
                    .get("sforce-query-options")
                    .and_then(|options| options.strip_prefix("batchSize=")?.parse().ok());
                match query.select == [Item::Count] {
                    true => ok(json!({"totalSize": rows.len(), "done": true, "records": []})),
                    false => ok(self.first_page(version, rows, batch.unwrap_or(self.page_size).max(1))),
                }
            }
            ("GET", ["query", locator]) => {
                let place = locator.split('-').map(|part| part.parse::<usize>().ok()).collect::<Option<Vec<_>>>();
                let cursor = |id: usize| {
                    self.cursors.iter().find(|(known, _)| *known == id as u64).map(|(_, rows)| rows.clone())
                };
                match place.as_deref() {
                    Some(&[id, size, from]) if let Some(rows) = cursor(id) => {
                        ok(self.page(version, id as u64, &rows, from, size))
                    }
                    _ => Err(Fault::new(400, "INVALID_QUERY_LOCATOR", "invalid query locator")),
                }
            }
            ("GET", ["search"]) => ok(json!({"searchRecords": self.search(given("q"))?})),
            ("GET", ["tooling", "query"]) => {
                let rules = super::writes::VALIDATION_RULES
                    .iter()
                    .filter(|(object, ..)| given("q").contains(&format!("'{object}'")));
                let rules: Vec<Value> = rules
                    .map(|(_, field, message, _)| json!({"ErrorDisplayField": field, "ErrorMessage": message}))
                    .collect();
                ok(json!({"totalSize": rules.len(), "done": true, "records": rules}))
            }
            ("GET", ["sobjects", name, id]) => {
                let query =
                    parse(&format!("SELECT FIELDS(ALL) FROM {name} WHERE Id = {}", soql::Literal::Text((*id).into())))?;
                ok(self.data.query(&query).ok().and_then(|mut rows| rows.pop()).ok_or_else(Fault::not_found)?)
            }
            ("POST", ["sobjects", name]) if name.ends_with("__e") => {
                self.events.push(request.body.clone());
                Ok((201, saved("e00000000000001AAA")))
            }
            ("POST", ["sobjects", name]) => Ok((201, saved(&self.data.create(name, &request.body, request)?))),
            ("PATCH", ["sobjects", name, id]) => {
                self.data.update(name, id, &request.body, request).map(|_| (204, Value::Null))
            }
            ("DELETE", ["sobjects", _, id]) => self.data.delete(id).map(|_| (204, Value::Null)),
            ("PATCH", ["sobjects", name, field, value]) => {
                let value = form(format!("v={value}").as_bytes()).remove("v").unwrap_or_default();
                let (id, created) = self.data.upsert(name, field, &value, request)?;
                Ok((
                    if created { 201 } else { 200 },
                    json!({"id": id, "success": true, "errors": [], "created": created}),
                ))
            }
            ("POST" | "PATCH" | "DELETE", ["composite", "sobjects"]) => {
                ok(self.collection(request, given("ids"), given("allOrNone") == "true"))
            }
            ("POST", ["composite"]) => ok(self.composite(request)),
            ("POST", ["actions", "custom", "flow", "Escalate_Case"]) => {
                let id = request.body["inputs"][0]["caseId"].as_str().unwrap_or_default();
                self.data.update("Case", id, &json!({"Status": "Escalated", "Priority": "High"}), request)?;
                ok(
                    json!([{"actionName": "Escalate_Case", "errors": null, "isSuccess": true, "outputValues": {"status": "Escalated"}}]),
                )
            }
            _ => Err(Fault::not_found()),
        }
    }

    fn first_page(&mut self, version: &str, rows: Vec<Value>, size: usize) -> Value {
        let id = self.cursors.back().map_or(1, |(id, _)| id + 1);
        if rows.len() > size {
            self.cursors.push_back((id, rows.clone()));
            self.cursors.drain(..self.cursors.len().saturating_sub(OPEN_CURSORS));
        }
        self.page(version, id, &rows, 0, size)
    }

    fn page(&mut self, version: &str, id: u64, rows: &[Value], from: usize, size: usize) -> Value {
        let mut records: Vec<Value> = rows.iter().skip(from).take(size).cloned().collect();
        for member in records.iter_mut().filter_map(Value::as_object_mut).flat_map(|record| record.values_mut()) {
            if let Some(Value::Array(children)) = member.get_mut("records").map(Value::take) {
                *member = self.first_page(version, children, size);
            }
        }
        let next = from.saturating_add(size);
        let mut page = json!({"totalSize": rows.len(), "done": next >= rows.len(), "records": records});
        if next < rows.len() {
            page["nextRecordsUrl"] = format!("/services/data/v{version}/query/{id}-{size}-{next}").into();
        }
        page
    }

    /// Takes `FIND {words} … RETURNING Object(fields [WHERE …] [LIMIT n])`, for one object.
    fn search(&self, sosl: &str) -> Result<Vec<Value>, Fault> {
        let parts = sosl
            .strip_prefix("FIND {")
            .and_then(|rest| rest.split_once("} IN ALL FIELDS RETURNING "))
            .and_then(|(words, rest)| {
                let (object, rest) = rest.strip_suffix(')')?.split_once('(')?;
                let (fields, clauses) =
                    rest.split_at(rest.find(" WHERE ").or(rest.find(" LIMIT ")).unwrap_or(rest.len()));
                Some((words.replace('\\', "").to_lowercase(), format!("SELECT {fields} FROM {object}{clauses}")))
            });
        let (words, soql) = parts.ok_or_else(|| {
            Fault::new(400, "MALFORMED_SEARCH", "The practice org searches one object, IN ALL FIELDS.")
        })?;
        self.data.query_among(&parse(&soql)?, |row| {
            let text = row.values().filter_map(Value::as_str).collect::<Vec<_>>().join(" ").to_lowercase();
            words.split_whitespace().all(|word| text.contains(word))
        })
    }

    fn collection(&mut self, request: &Request, ids: &str, all_or_none: bool) -> Value {
        let original = (all_or_none || request.body["allOrNone"] == true).then(|| self.data.clone());
        let records = request.body["records"].as_array().into_iter().flatten();
        let results: Vec<Result<String, Fault>> = match request.method {
            "DELETE" => ids.split(',').map(|id| self.data.delete(id)).collect(),
            method => {
                let save = |record: &Value| {
                    let object = record["attributes"]["type"].as_str().unwrap_or_default();
                    let id = record["Id"].as_str().or(record["id"].as_str()).unwrap_or_default();
                    if method == "POST" {
                        self.data.create(object, record, request)
                    } else {
                        self.data.update(object, id, record, request)
                    }
                };
                records.map(save).collect()
            }
        };
        let rolled_back =
            original.filter(|_| results.iter().any(Result::is_err)).map(|original| self.data = original).is_some();
        let failed = |code, message: &str| json!({"success": false, "errors": [{"statusCode": code, "message": message, "fields": []}]});
        let result = |result: Result<String, Fault>| match result {
            Ok(_) if rolled_back => {
                failed("ALL_OR_NONE_OPERATION_ROLLED_BACK", "Record rolled back because not all records were valid")
            }
            Ok(id) => saved(&id),
            Err(fault) => failed(fault.code, &fault.message),
        };
        results.into_iter().map(result).collect()
    }

    fn composite(&mut self, request: &Request) -> Value {
        let parts = request.body["compositeRequest"].as_array().into_iter().flatten().map(|part| {
            let text = |name: &str| part[name].as_str().unwrap_or_default();
            let headers = part["httpHeaders"].as_object().into_iter().flatten();
            let headers =
                headers.filter_map(|(name, value)| Some((name.to_lowercase(), value.as_str()?.to_owned()))).collect();
            let inner = Request {
                method: text("method"),
                url: text("url"),
                headers,
                body: part["body"].clone(),
                user_id: request.user_id,
            };
            let (status, body) = self.answer(&inner).unwrap_or_else(Fault::reply);
            json!({"body": body, "httpHeaders": {}, "httpStatusCode": status, "referenceId": text("referenceId")})
        });
        json!({"compositeResponse": parts.collect::<Vec<_>>()})
    }
}

fn parse(text: &str) -> Result<soql::Query, Fault> {
    soql::parse(text).map_err(|error| Fault::new(400, "MALFORMED_QUERY", error.to_string()))
}

fn saved(id: &str) -> Value {
    json!({"id": id, "success": true, "errors": []})
}
