//! The model of a server with no key. It is no language model: it calls the agent's tools, and quotes
//! the part of their results that shares the most words with the question.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{Call, Message, Reply, Request, ToolResult, Usage};

const NOTICE: &str = "(Offline mode: no language model is set up, so I only quote what my tools return.)";
const MOST_ROWS: usize = 5;
/// Words are compared by their first letters, so that "contacts" meets "contact".
const STEM_CHARS: usize = 5;

pub(crate) fn reply(request: &Request, on_text: &mut dyn FnMut(&str)) -> Reply {
    let question = request.messages.iter().rev().find_map(|message| match message {
        Message::Person(text) => Some(text.as_str()),
        _ => None,
    });
    let question = question.unwrap_or_default();
    let (calls, results) = match request.messages.last() {
        Some(Message::Results(results)) => (Vec::new(), results.as_slice()),
        _ => (plan(request, question), [].as_slice()),
    };
    if calls.is_empty() {
        format!("{NOTICE}\n\n{}", quote(question, results)).split_inclusive(' ').for_each(on_text);
    }
    Reply { calls, usage: Some(Usage::default()), ..Reply::default() }
}

/// A tool's name and its arguments as JSON, or SOQL, are sent as they are. Any other question goes to every dataset and
/// to the files.
fn plan(request: &Request, question: &str) -> Vec<Call> {
    let soql = question.find("SELECT ").map(|at| question[at..].trim_end_matches(['.', '?', '`', ' ', '\n']));
    let soql = soql.filter(|_| request.tools.iter().any(|tool| tool.name == "salesforce_query"));
    let spelled_out = spelled_out(question).filter(|(name, _)| request.tools.iter().any(|tool| tool.name == *name));
    let arguments = |tool: &str| -> Option<Value> {
        if let Some((name, arguments)) = &spelled_out {
            return (*name == tool).then(|| arguments.clone());
        }
        match (tool, soql) {
            ("salesforce_query", Some(soql)) => Some(json!({ "soql": soql })),
            ("knowledge_search", None) => Some(json!({ "query": question })),
            (_, None) if tool.starts_with("dataset_") => Some(json!({})),
            _ => None,
        }
    };
    let calls = request.tools.iter().filter_map(|tool| {
        let id = format!("{}_{}", tool.name, request.messages.len());
        Some(Call { id, tool: tool.name.clone(), arguments: arguments(&tool.name)?.to_string(), ..Call::default() })
    });
    calls.collect()
}

fn spelled_out(question: &str) -> Option<(&str, Value)> {
    let (before, json) = question.split_at(question.find('{')?);
    let arguments = serde_json::Deserializer::from_str(json).into_iter().next()?.ok()?;
    Some((before.split_whitespace().next_back()?, arguments))
}

/// A row of a table under its header, or a passage.
struct Excerpt<'a> {
    tool: &'a str,
    header: Option<&'a str>,
    text: &'a str,
    words: HashSet<String>,
}

fn quote(question: &str, results: &[ToolResult]) -> String {
    if let [only] = results
        && (only.tool == "salesforce_query" || spelled_out(question).is_some_and(|(name, _)| name == only.tool))
    {
        return format!("From {}:\n\n{}", only.tool, only.text);
    }
    let excerpts: Vec<Excerpt> = results.iter().flat_map(excerpts).collect();
    let mut asked: Vec<String> = words(question).into_iter().collect();
    asked.sort();
    let rarity = |word: &String| {
        let holders = excerpts.iter().filter(|excerpt| excerpt.words.contains(word)).count();
        (1.0 + excerpts.len() as f64 / holders.max(1) as f64).ln()
    };
    let weights: Vec<(&String, f64)> = asked.iter().map(|word| (word, rarity(word))).collect();
    let score = |excerpt: &Excerpt| -> f64 {
        weights.iter().filter(|(word, _)| excerpt.words.contains(*word)).map(|(_, weight)| weight).sum()
    };
    let best = excerpts.iter().rev().max_by(|a, b| score(a).total_cmp(&score(b)));
    let Some(best) = best.filter(|best| score(best) > 0.0) else {
        return match results {
            [] => "This agent has no dataset or searchable file to quote from.".into(),
            _ => "Nothing that they returned shares a word with your question.".into(),
        };
    };
    let Some(header) = best.header else {
        return format!("From {}:\n\n{}", best.tool, best.text);
    };
    let rows = excerpts.iter().filter(|row| row.tool == best.tool && score(row) >= score(best));
    let rows: Vec<&str> = rows.take(MOST_ROWS).map(|row| row.text).collect();
    format!("From {}:\n\n{header}\n{}", best.tool, rows.join("\n"))
}

fn excerpts(result: &ToolResult) -> Vec<Excerpt<'_>> {
    let excerpt = |header: Option<_>, text| {
        let words = words(&format!("{} {text}", header.unwrap_or_default()));
        Excerpt { tool: &result.tool, header, text, words }
    };
    if result.tool == "knowledge_search" {
        return result.text.split("\n\n---\n\n").map(|passage| excerpt(None, passage)).collect();
    }
    // A table is a line of totals, a header and its rows.
    let mut lines = result.text.lines().skip(1);
    let header = lines.next();
    lines.map(|row| excerpt(header, row)).collect()
}

fn words(text: &str) -> HashSet<String> {
    const COMMON: [&str; 14] =
        ["the", "and", "are", "for", "who", "what", "how", "our", "which", "does", "can", "with", "have", "you"];
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 2).map(str::to_lowercase);
    words.filter(|word| !COMMON.contains(&word.as_str())).map(|word| word.chars().take(STEM_CHARS).collect()).collect()
}
