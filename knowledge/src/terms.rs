//! Text to search terms. Passages and queries go the same way, so any text is a valid query.

use std::sync::LazyLock;

use tantivy::tokenizer::{
    AsciiFoldingFilter, Language, LowerCaser, SimpleTokenizer, Stemmer, StopWordFilter, TextAnalyzer,
};
use unicode_normalization::UnicodeNormalization;

const LONGEST_TERM_BYTES: usize = 80;
const MOST_QUERY_TERMS: usize = 256;
/// Starts the term of a whole part number or record Id. No word has it.
pub(crate) const EXACT: char = '=';

pub(crate) fn analyzer() -> TextAnalyzer {
    static ANALYZER: LazyLock<TextAnalyzer> = LazyLock::new(|| {
        let builder = TextAnalyzer::builder(SimpleTokenizer::default()).filter(LowerCaser).filter(AsciiFoldingFilter);
        let stop_words = StopWordFilter::new(Language::English).unwrap_or_else(|| StopWordFilter::remove([]));
        builder.filter(stop_words).filter(Stemmer::new(Language::English)).build()
    });
    ANALYZER.clone()
}

/// Each of a query's terms, once.
pub(crate) fn query_terms(query: &str) -> Vec<String> {
    let mut terms = terms(&mut analyzer(), query);
    terms.truncate(MOST_QUERY_TERMS);
    terms.sort_unstable();
    terms.dedup();
    terms
}

pub(crate) fn terms(analyzer: &mut TextAnalyzer, text: &str) -> Vec<String> {
    let mut terms = Vec::new();
    let mut spaced = String::with_capacity(text.len());
    let (mut previous, mut in_colour_code) = (None, false);
    for c in text.nfkc() {
        if is_unspaced(c) {
            // Scripts written without spaces are indexed by each character and each pair.
            terms.push(c.to_string());
            terms.extend(previous.replace(c).map(|previous| String::from_iter([previous, c])));
            spaced.push(' ');
        } else if c == '\x1b' || in_colour_code {
            in_colour_code = c == '\x1b' || c.is_ascii_digit() || matches!(c, '[' | ';');
            previous = None;
            spaced.push(' ');
        } else if !matches!(c, '\u{ad}' | '\u{200b}'..='\u{200d}' | '\u{feff}') {
            previous = None;
            spaced.push(if matches!(c, '\u{2010}'..='\u{2015}') { '-' } else { c });
        }
    }
    // Markdown escapes the underscore in a part number, and may make some of one bold.
    let is_part = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | '\\' | '*');
    terms.extend(spaced.split(|c| !is_part(c)).filter_map(exact));
    analyzer.token_stream(&spaced).process(&mut |token| {
        if token.text.len() <= LONGEST_TERM_BYTES {
            terms.push(token.text.clone());
        }
    });
    terms
}

/// A part number is the same with or without its marks. A record Id is its first 15 characters, whose case counts.
fn exact(word: &str) -> Option<String> {
    if !(5..=LONGEST_TERM_BYTES).contains(&word.len()) || word.bytes().filter(u8::is_ascii_digit).count() < 3 {
        return None;
    }
    let bare: String = word.chars().filter(char::is_ascii_alphanumeric).collect();
    let is_amount = word.trim_end_matches('.').parse::<f64>().is_ok() && word.trim_end_matches('.').contains('.');
    match bare.len() {
        15 | 18 if word.trim_end_matches('.') == bare && bare.contains(|c: char| c.is_ascii_alphabetic()) => {
            Some(format!("{EXACT}{}", &bare[..15]))
        }
        5.. if !is_amount => Some(format!("{EXACT}{}", bare.to_ascii_lowercase())),
        _ => None,
    }
}

/// Kana, Han and Hangul.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{2ffff}')
}
