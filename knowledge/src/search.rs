//! Searching some of the index's sources.
//!
//! Postings are read only where those sources' passages lie, and every statistic is counted there too. So other
//! sources cost a search no time, and change no score.

use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use tantivy::postings::Postings;
use tantivy::schema::{IndexRecordOption, Value};
use tantivy::{DocAddress, DocSet, Searcher, TERMINATED, TantivyDocument, Term};

use crate::encoder::{Vector, similarity};
use crate::index::{Fields, ORDINAL};
use crate::rank::{add_term, damping, rarity};
use crate::terms::{EXACT, analyzer, query_terms, terms};
use crate::{Index, IndexError, Passage};

/// How much the whole file's score, and a word of its name, count beside the passage's own.
const FILE_WEIGHT: f32 = 1.0;
const NAME_WEIGHT: f32 = 0.7;
/// Meaning's share of a fused score.
const MEANING_WEIGHT: f32 = 0.5;
/// A passage that shares no word with the query must be at least this alike.
const LEAST_SIMILARITY: f32 = 0.2;

pub struct Source {
    pub id: String,
    pub name: String,
    /// Those of its passages that have been embedded, from the first.
    pub vectors: Arc<[Vector]>,
}

#[derive(Clone, Debug)]
pub struct Hit {
    /// Its position among the scope's sources.
    pub source: usize,
    pub ordinal: u32,
    pub passage: Passage,
    pub score: f32,
}

/// Where some sources' passages lie in one state of the index. Passages are numbered in that order.
pub struct Scope {
    searcher: Searcher,
    fields: Fields,
    sources: Vec<Source>,
    /// By segment: each stretch of documents, and the number of its first passage.
    stretches: Vec<Vec<(Range<u32>, u32)>>,
    places: Vec<(DocAddress, u32)>,
    source_of: Vec<u32>,
    passage_damping: Vec<f32>,
    source_damping: Vec<f32>,
    named: HashMap<String, Vec<u32>>,
    missing: Vec<String>,
}

impl Index {
    /// No two sources may have the same id.
    pub fn scope(&self, sources: Vec<Source>) -> Result<Scope, IndexError> {
        let (searcher, fields) = (self.reader.searcher(), self.fields);
        let (mut stretches, mut places, mut source_of) = (Vec::new(), Vec::new(), Vec::new());
        let (mut lengths, mut source_lengths, mut is_here) =
            (Vec::new(), vec![0.0; sources.len()], vec![false; sources.len()]);
        for (segment, number) in searcher.segment_readers().iter().zip(0..) {
            let (inverted, mut documents) = (segment.inverted_index(fields.source)?, Vec::new());
            for (source, at) in sources.iter().zip(0_u32..) {
                let term = Term::from_field_text(fields.source, &source.id);
                let Some(mut postings) = inverted.read_postings(&term, IndexRecordOption::Basic)? else { continue };
                while postings.doc() != TERMINATED {
                    documents.extend((!segment.is_deleted(postings.doc())).then_some((postings.doc(), at)));
                    postings.advance();
                }
            }
            documents.sort_unstable();
            let (norms, ordinals) = (segment.get_fieldnorms_reader(fields.terms)?, segment.fast_fields().u64(ORDINAL)?);
            let mut own = Vec::new();
            for stretch in documents.chunk_by(|a, b| a.0 + 1 == b.0) {
                own.push((stretch[0].0..stretch[0].0 + stretch.len() as u32, places.len() as u32));
                for &(document, source) in stretch {
                    let length = norms.fieldnorm(document) as f32;
                    places.push((DocAddress::new(number, document), ordinals.first(document).unwrap_or(0) as u32));
                    source_of.push(source);
                    lengths.push(length);
                    source_lengths[source as usize] += length;
                    is_here[source as usize] = true;
                }
            }
            stretches.push(own);
        }
        let (mut named, mut analyzer) = (HashMap::<String, Vec<u32>>::new(), analyzer());
        for (source, at) in sources.iter().zip(0..) {
            for term in terms(&mut analyzer, source.name.rsplit_once('.').map_or(&source.name, |(stem, _)| stem)) {
                named.entry(term).or_default().push(at);
            }
        }
        named.values_mut().for_each(Vec::dedup);
        let missing =
            sources.iter().zip(is_here).filter(|(_, is_here)| !is_here).map(|(source, _)| source.id.clone()).collect();
        let (passage_damping, source_damping) = (damping(&lengths), damping(&source_lengths));
        Ok(Scope {
            searcher,
            fields,
            sources,
            stretches,
            places,
            source_of,
            passage_damping,
            source_damping,
            named,
            missing,
        })
    }
}

impl Scope {
    /// The sources of which the index has no passage.
    pub fn missing(&self) -> &[String] {
        &self.missing
    }

    pub fn passages(&self) -> usize {
        self.places.len()
    }

    pub fn has_vectors(&self) -> bool {
        self.sources.iter().any(|source| !source.vectors.is_empty())
    }

    /// The best passages. One that holds a part number or a record Id of the query comes before any that does not.
    pub fn search(&self, query: &str, meaning: Option<&Vector>, limit: usize) -> Result<Vec<Hit>, IndexError> {
        let (mut scores, exact) = self.by_keyword(query)?;
        let best = scores.iter().copied().fold(f32::EPSILON, f32::max);
        if let Some(meaning) = meaning {
            self.fuse(&mut scores, best, meaning);
        }
        exact.into_iter().for_each(|at| scores[at as usize] += if meaning.is_some() { 1.0 } else { best });
        // The worst is on top. Scores above zero sort as their bits do, and ties go by file and place.
        let (mut top, mut floor) = (BinaryHeap::with_capacity(limit + 1), f32::MIN_POSITIVE);
        for (at, score) in scores.into_iter().enumerate() {
            if score >= floor {
                top.push((std::cmp::Reverse(score.to_bits()), self.source_of[at], self.places[at].1, at));
                if top.len() > limit
                    && let Some((worst, ..)) = top.pop()
                {
                    floor = f32::from_bits(worst.0);
                }
            }
        }
        let hits = top.into_sorted_vec().into_iter().map(|(score, source, ordinal, at)| {
            let document: TantivyDocument = self.searcher.doc(self.places[at].0)?;
            let text = |field| document.get_first(field).and_then(|value| value.as_str()).map(str::to_owned);
            let page = document.get_first(self.fields.page).and_then(|page| page.as_u64()?.try_into().ok());
            let passage =
                Passage { page, heading: text(self.fields.heading), text: text(self.fields.text).unwrap_or_default() };
            Ok(Hit { source: source as usize, ordinal, passage, score: f32::from_bits(score.0) })
        });
        hits.collect()
    }

    /// Each passage's score, and the passages that hold an exact term, once for each.
    fn by_keyword(&self, query: &str) -> Result<(Vec<f32>, Vec<u32>), IndexError> {
        let (mut scores, mut exact, mut counts) = (vec![0.0; self.places.len()], Vec::new(), Vec::new());
        let [mut file_scores, mut name_scores] = [(); 2].map(|()| vec![0.0; self.sources.len()]);
        let mut file_counts = vec![0; self.sources.len()];
        for word in query_terms(query) {
            self.count(&word, &mut counts)?;
            add_term(&mut scores, &self.passage_damping, &counts);
            exact.extend(counts.iter().take(if word.starts_with(EXACT) { usize::MAX } else { 0 }).map(|(at, _)| *at));
            counts.iter().for_each(|&(at, count)| file_counts[self.source_of[at as usize] as usize] += count);
            counts.clear();
            counts.extend((0..).zip(file_counts.iter_mut().map(std::mem::take)).filter(|(_, count)| *count > 0));
            add_term(&mut file_scores, &self.source_damping, &counts);
            let named = self.named.get(&word).map_or(&[][..], Vec::as_slice);
            named
                .iter()
                .for_each(|at| name_scores[*at as usize] += NAME_WEIGHT * rarity(named.len(), self.sources.len()));
        }
        for (score, source) in scores.iter_mut().zip(&self.source_of) {
            let by_file = if *score > 0.0 { FILE_WEIGHT * file_scores[*source as usize] } else { 0.0 };
            *score += by_file + name_scores[*source as usize];
        }
        Ok((scores, exact))
    }

    /// Fills `counts` with each passage that holds the word, and how often it does.
    fn count(&self, word: &str, counts: &mut Vec<(u32, u32)>) -> Result<(), IndexError> {
        counts.clear();
        let term = Term::from_field_text(self.fields.terms, word);
        for (segment, stretches) in
            self.searcher.segment_readers().iter().zip(&self.stretches).filter(|(_, own)| !own.is_empty())
        {
            let postings =
                segment.inverted_index(self.fields.terms)?.read_postings(&term, IndexRecordOption::WithFreqs)?;
            let Some(mut postings) = postings else { continue };
            for (documents, first) in stretches {
                let mut document =
                    if postings.doc() < documents.start { postings.seek(documents.start) } else { postings.doc() };
                while document < documents.end {
                    counts.push((first + document - documents.start, postings.term_freq()));
                    document = postings.advance();
                }
            }
        }
        Ok(())
    }

    /// Brings both kinds of score to at most 1, and mixes them. A passage that is not embedded yet goes by keyword.
    fn fuse(&self, scores: &mut [f32], best: f32, meaning: &Vector) {
        let alike = self.places.iter().zip(&self.source_of).map(|((_, ordinal), source)| {
            self.sources[*source as usize].vectors.get(*ordinal as usize).map(|vector| similarity(vector, meaning))
        });
        let alike: Vec<Option<f32>> = alike.collect();
        let (least, most) = alike
            .iter()
            .flatten()
            .fold((0.0_f32, f32::EPSILON), |(least, most), one| (least.min(*one), most.max(*one)));
        for (score, alike) in scores.iter_mut().zip(alike) {
            let keyword = *score / best;
            *score = match alike {
                Some(alike) if keyword > 0.0 || alike >= LEAST_SIMILARITY => {
                    (1.0 - MEANING_WEIGHT) * keyword + MEANING_WEIGHT * (alike - least) / (most - least)
                }
                _ => keyword,
            };
        }
    }
}
