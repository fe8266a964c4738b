//! Cutting text into passages.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use serde::{Deserialize, Serialize};
use text_splitter::{MarkdownSplitter, TextSplitter};

/// Long enough to hold an answer, and short enough that five fit any model's context.
const PASSAGE_CHARS: std::ops::Range<usize> = 1000..1600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passage {
    /// A page or a slide, counted from 1.
    pub page: Option<u32>,
    /// A section's heading, or a sheet's name.
    pub heading: Option<String>,
    pub text: String,
}

impl Passage {
    /// PostgreSQL stores no NUL.
    fn new(text: &str, page: Option<u32>, heading: Option<&str>) -> Self {
        let heading = heading.map(|heading| heading.chars().filter(|c| *c != '\0').take(200).collect());
        Self { page, heading, text: text.replace('\0', "") }
    }

    /// What is indexed and embedded: the text, under its heading.
    pub fn titled(&self) -> String {
        match &self.heading {
            Some(heading) if !self.text.starts_with('#') => format!("{heading}\n{}", self.text),
            _ => self.text.clone(),
        }
    }
}

pub(crate) fn plain(text: &str, page: Option<u32>, heading: Option<&str>) -> Vec<Passage> {
    TextSplitter::new(PASSAGE_CHARS).chunks(text).map(|text| Passage::new(text, page, heading)).collect()
}

/// A passage never spans two sections, so that its heading is true of all of it.
pub(crate) fn markdown(text: &str, page: Option<u32>) -> Vec<Passage> {
    let mut sections: Vec<(usize, Option<String>)> = vec![(0, None)];
    let (mut in_heading, mut has_body) = (false, false);
    for (event, range) in Parser::new(text).into_offset_iter() {
        match event {
            Event::Start(Tag::Heading { .. }) => {
                // A heading with nothing under it stays with the section that follows.
                let start = if has_body { range.start } else { sections.pop().map_or(0, |(start, _)| start) };
                sections.push((start, Some(String::new())));
                (in_heading, has_body) = (true, false);
            }
            Event::End(TagEnd::Heading(_)) => in_heading = false,
            Event::Text(words) | Event::Code(words) if in_heading => {
                if let Some((_, Some(heading))) = sections.last_mut() {
                    heading.push_str(&words);
                }
            }
            _ => has_body |= !in_heading,
        }
    }
    let splitter = MarkdownSplitter::new(PASSAGE_CHARS);
    let ends = sections.iter().skip(1).map(|(start, _)| *start).chain([text.len()]);
    let mut passages = Vec::new();
    for ((start, heading), end) in sections.iter().zip(ends) {
        passages.extend(splitter.chunks(&text[*start..end]).map(|text| Passage::new(text, page, heading.as_deref())));
    }
    passages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_passages_carry_their_own_heading() {
        let passages = markdown(
            "# Guide\n\n## Returns\n\nThirty days.\n\n```\n# not a heading\n```\n\nShipping\n---\nFree.",
            None,
        );
        let headings: Vec<_> = passages.iter().map(|passage| passage.heading.as_deref().unwrap()).collect();
        assert_eq!(headings, ["Returns", "Shipping"]);
        assert!(passages[0].text.starts_with("# Guide") && passages[0].text.contains("not a heading"));
    }

    #[test]
    fn splitting_loses_no_word() {
        let pieces = ["# ", "\n", "\n\n", "word ", "naïve ", "健康", "```", "- ", "| a | b |", "> ", "=\n", "<p>"];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let text: String = (0..random.usize(..900)).map(|_| random.choice(pieces).unwrap()).collect();
            let letters = |text: &str| text.chars().filter(|c| c.is_alphanumeric()).collect::<String>();
            for passages in [markdown(&text, None), plain(&text, None, None)] {
                assert_eq!(passages.iter().map(|passage| letters(&passage.text)).collect::<String>(), letters(&text));
            }
        }
    }
}
