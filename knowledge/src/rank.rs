//! BM25, and ranking by it a few texts that are in memory, such as one memory's notes.

use std::collections::HashMap;

use crate::terms::{analyzer, query_terms, terms};

const SATURATION: f32 = 1.2;
const LENGTH_WEIGHT: f32 = 0.75;

pub(crate) fn rarity(holders: usize, among: usize) -> f32 {
    (1.0 + (among as f32 - holders as f32 + 0.5) / (holders as f32 + 0.5)).ln()
}

/// For each text, the count of a term at which it gets half of that term's weight.
pub(crate) fn damping(lengths: &[f32]) -> Vec<f32> {
    let mean = lengths.iter().sum::<f32>().max(1.0) / lengths.len().max(1) as f32;
    lengths.iter().map(|length| SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * length / mean)).collect()
}

/// Adds one term's part to the score of each text that holds it. `counts` has each such text's position.
pub(crate) fn add_term(scores: &mut [f32], damping: &[f32], counts: &[(u32, u32)]) {
    let rarity = rarity(counts.len(), scores.len());
    for &(at, count) in counts {
        scores[at as usize] += rarity * count as f32 / (count as f32 + damping[at as usize]);
    }
}

/// The positions of the texts that share a word with the query, best first. Ties keep their order.
pub fn rank<'a>(query: &str, texts: impl IntoIterator<Item = &'a str>) -> Vec<usize> {
    let (mut analyzer, asked) = (analyzer(), query_terms(query));
    // Stemming is the dear part, and most words recur. Each has its number of terms, and which of them are asked for.
    let mut known: HashMap<&str, (usize, Vec<usize>)> = HashMap::new();
    let (mut lengths, mut counts) = (Vec::new(), vec![Vec::<(u32, u32)>::new(); asked.len()]);
    for (at, text) in (0..).zip(texts) {
        let mut length = 0;
        for word in text.split_ascii_whitespace() {
            let (size, hits) = known.entry(word).or_insert_with(|| {
                let terms = terms(&mut analyzer, word);
                (terms.len(), terms.iter().filter_map(|term| asked.binary_search(term).ok()).collect())
            });
            length += *size;
            for &hit in &*hits {
                match counts[hit].last_mut() {
                    Some((holder, count)) if *holder == at => *count += 1,
                    _ => counts[hit].push((at, 1)),
                }
            }
        }
        lengths.push(length as f32);
    }
    let (damping, mut scores) = (damping(&lengths), vec![0.0_f32; lengths.len()]);
    counts.iter().for_each(|counts| add_term(&mut scores, &damping, counts));
    let mut order: Vec<usize> = (0..scores.len()).filter(|at| scores[*at] > 0.0).collect();
    order.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_has_the_terms_of_its_words() {
        let pieces = [
            "Refunds", "the", "AB-1234", "3.50", "東京", "都", "e\u{301}", "\u{301}", "\x1b", "[31m", "\u{ad}", " ",
            " ", "\n", "\t", ".", "-",
        ];
        let (mut random, mut analyzer) = (fastrand::Rng::with_seed(8), analyzer());
        for _ in 0..3000 {
            let text: String = (0..12).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let mut whole = terms(&mut analyzer, &text);
            let mut by_word: Vec<_> =
                text.split_ascii_whitespace().flat_map(|word| terms(&mut analyzer, word)).collect();
            whole.sort();
            by_word.sort();
            assert_eq!(whole, by_word, "{text:?}");
        }
    }

    #[test]
    fn rare_and_repeated_words_rank_first() {
        let texts = ["a refund for shipping", "nothing here", "shipping times vary", "refunds and refunding shipping"];
        assert_eq!(rank("Refund shipping", texts), [3, 0, 2]);
    }
}
