//! The tantivy index. It is a cache of passages that are stored elsewhere.

use std::collections::HashSet;
use std::path::Path;

use tantivy::directory::MmapDirectory;
use tantivy::schema::{FAST, Field, IndexRecordOption, STORED, STRING, Schema, TextFieldIndexing, TextOptions};
use tantivy::store::Compressor;
use tantivy::tokenizer::{PreTokenizedString, TextAnalyzer, Token};
use tantivy::{IndexReader, IndexSettings, IndexWriter, ReloadPolicy, TantivyDocument, Term};

use crate::Passage;
use crate::terms::{analyzer, terms};

pub type IndexError = tantivy::TantivyError;

const WRITER_BYTES: usize = 50_000_000;
pub(crate) const ORDINAL: &str = "ordinal";

#[derive(Clone)]
pub struct Index {
    index: tantivy::Index,
    pub(crate) reader: IndexReader,
    pub(crate) fields: Fields,
}

#[derive(Clone, Copy)]
pub(crate) struct Fields {
    pub source: Field,
    pub ordinal: Field,
    pub terms: Field,
    pub text: Field,
    pub heading: Field,
    pub page: Field,
}

/// Changes that are committed together. It holds threads and memory, and only one can exist at a time.
pub struct Writer {
    index: Index,
    writer: IndexWriter,
    analyzer: TextAnalyzer,
}

impl Index {
    pub fn open(folder: &Path) -> Result<Self, IndexError> {
        let mut schema = Schema::builder();
        let indexing = TextFieldIndexing::default().set_index_option(IndexRecordOption::WithFreqs);
        let fields = Fields {
            source: schema.add_text_field("source", STRING),
            ordinal: schema.add_u64_field(ORDINAL, FAST),
            terms: schema.add_text_field("terms", TextOptions::default().set_indexing_options(indexing)),
            text: schema.add_text_field("text", STORED),
            heading: schema.add_text_field("heading", STORED),
            page: schema.add_u64_field("page", STORED),
        };
        std::fs::create_dir_all(folder)?;
        // A hit is read with its whole block, so blocks are small.
        let settings =
            IndexSettings { docstore_compression: Compressor::None, docstore_blocksize: 4096, ..Default::default() };
        let index = tantivy::Index::builder()
            .schema(schema.build())
            .settings(settings)
            .open_or_create(MmapDirectory::open(folder)?)?;
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        Ok(Self { index, reader, fields })
    }

    pub fn writer(&self) -> Result<Writer, IndexError> {
        Ok(Writer {
            writer: self.index.writer_with_num_threads(1, WRITER_BYTES)?,
            index: self.clone(),
            analyzer: analyzer(),
        })
    }

    /// The sources that have passages here.
    pub fn sources(&self) -> Result<HashSet<String>, IndexError> {
        let mut sources = HashSet::new();
        for segment in self.reader.searcher().segment_readers() {
            let inverted = segment.inverted_index(self.fields.source)?;
            let mut stream = inverted.terms().stream()?;
            while let Some((source, info)) = stream.next() {
                let mut postings = inverted.read_postings_from_terminfo(info, IndexRecordOption::Basic)?;
                let is_alive =
                    segment.alive_bitset().is_none_or(|alive| tantivy::DocSet::count(&mut postings, alive) > 0);
                sources.extend(is_alive.then(|| String::from_utf8_lossy(source).into_owned()));
            }
        }
        Ok(sources)
    }
}

/// Each of these blocks.
impl Writer {
    pub fn remove(&self, source: &str) {
        self.writer.delete_term(Term::from_field_text(self.index.fields.source, source));
    }

    pub fn add(&mut self, source: &str, ordinal: u32, passage: &Passage) -> Result<(), IndexError> {
        let (fields, mut document) = (self.index.fields, TantivyDocument::new());
        document.add_text(fields.source, source);
        document.add_u64(fields.ordinal, ordinal.into());
        document.add_text(fields.text, &passage.text);
        passage.heading.iter().for_each(|heading| document.add_text(fields.heading, heading));
        passage.page.iter().for_each(|page| document.add_u64(fields.page, (*page).into()));
        let tokens = terms(&mut self.analyzer, &passage.titled()).into_iter().enumerate();
        let tokens = tokens.map(|(position, text)| Token { position, text, ..Token::default() }).collect();
        document.add_pre_tokenized_text(fields.terms, PreTokenizedString { text: String::new(), tokens });
        self.writer.add_document(document).map(drop)
    }

    pub fn commit(mut self) -> Result<(), IndexError> {
        self.writer.commit()?;
        // Removed text stays in a segment's files until the segment is written anew.
        let segments = self.index.index.searchable_segment_metas()?.into_iter();
        for id in Vec::from_iter(segments.filter(|segment| segment.has_deletes()).map(|segment| segment.id())) {
            // This fails for one that is already being merged.
            let _ = self.writer.merge(&[id]).wait();
        }
        self.writer.wait_merging_threads()?;
        self.index.reader.reload()
    }
}
