//! Which addresses a reply may link to.

use std::collections::HashSet;

use ambit_salesforce::RecordId;
use ambit_service::pattern;

/// Marks that end a sentence or close some Markdown, and are no part of the address before them.
pub(super) const TRAILING: [char; 14] = ['.', ',', ';', ':', '!', '?', '*', '_', '~', '\'', '"', ')', ']', '`'];

type Inputs = Box<dyn FnOnce() -> Vec<String> + Send>;

pub(crate) struct TrustedLinks {
    record_origins: Vec<String>,
    /// Most replies have no link, so the conversation's input is read only when one comes.
    inputs: Option<Inputs>,
    seen: HashSet<String>,
}

impl TrustedLinks {
    pub fn new(record_origins: Vec<String>, inputs: impl FnOnce() -> Vec<String> + Send + 'static) -> Self {
        Self { record_origins, inputs: Some(Box::new(inputs)), seen: HashSet::new() }
    }

    pub fn none() -> Self {
        Self::new(Vec::new(), Vec::new)
    }

    /// Browsers drop tabs and line ends from an address, and take a backslash for a slash.
    pub fn allows_all_in(&mut self, text: &str) -> bool {
        let text = text.replace(['\t', '\n', '\r'], "");
        let mut addresses =
            pattern!(r"(?i)(?:https?:|javascript:|www\.|(?:^|[(<\x22'=]) *[/\\]{2})\S+").find_iter(&text);
        // Markdown can spell an address with escapes and entities.
        let mut targets = pattern!(r"\][(:] *<?([^\s)>]*(?:[&\\]|//)[^\s)>]*)").captures_iter(&text);
        addresses.all(|found| self.allows(found.as_str()) || self.allows(found.as_str().trim_end_matches(TRAILING)))
            && targets.all(|target| self.allows(&target[1]))
    }

    pub fn allows(&mut self, url: &str) -> bool {
        for text in self.inputs.take().map(|inputs| inputs()).unwrap_or_default() {
            for found in pattern!(r#"(?i-u:https?://|www\.)[!#-;=?-Z^_a-z~\x{a1}-\x{1fff}]+"#).find_iter(&text) {
                let url = found.as_str();
                let bare = url.trim_end_matches(TRAILING);
                // An address may itself end in a bracket or a mark.
                self.seen.extend((bare.len()..=url.len().min(bare.len() + 3)).map(|end| url[..end].to_owned()));
            }
        }
        self.seen.contains(url)
            || self
                .record_origins
                .iter()
                .filter_map(|origin| url.strip_prefix(origin)?.strip_prefix('/'))
                .any(is_record_path)
    }
}

fn is_record_path(path: &str) -> bool {
    let is_name = |name: &str| name.len() <= 80 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match path.split('/').collect::<Vec<_>>()[..] {
        [id] | ["lightning", "r", id, "view"] => RecordId::parse(id).is_some(),
        ["lightning", "r", object, id, "view"] => is_name(object) && RecordId::parse(id).is_some(),
        _ => false,
    }
}
