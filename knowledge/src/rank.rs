//! BM25, and ranking by it a few texts that are in memory, such as one memory's notes.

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
    let mut analyzer = analyzer();
    let texts: Vec<Vec<String>> = texts.into_iter().map(|text| terms(&mut analyzer, text)).collect();
    let damping = damping(&texts.iter().map(|text| text.len() as f32).collect::<Vec<_>>());
    let mut scores = vec![0.0_f32; texts.len()];
    for word in query_terms(query) {
        let counts = texts.iter().map(|text| text.iter().filter(|term| **term == word).count() as u32);
        add_term(&mut scores, &damping, &(0..).zip(counts).filter(|(_, count)| *count > 0).collect::<Vec<_>>());
    }
    let mut order: Vec<usize> = (0..texts.len()).filter(|at| scores[*at] > 0.0).collect();
    order.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    order
}
