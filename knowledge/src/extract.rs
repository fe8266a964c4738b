//! A file's bytes, as passages that know their page or heading.

use std::path::Path;

use pdf_oxide::PdfDocument;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::passages::{Passage, markdown, plain};
use crate::{office, table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Text,
    Markdown,
    Html,
    Csv,
    Pdf,
    Word,
    Slides,
    Sheets,
    Image,
}

impl Format {
    /// A file of no known kind is tried as text.
    pub fn of(file_name: &str) -> Self {
        let extension = Path::new(file_name).extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        match extension.as_str() {
            "md" | "markdown" => Self::Markdown,
            "html" | "htm" | "xhtml" => Self::Html,
            "csv" | "tsv" => Self::Csv,
            "pdf" => Self::Pdf,
            "docx" | "docm" | "dotx" | "doc" => Self::Word,
            "pptx" | "pptm" | "ppsx" | "ppt" => Self::Slides,
            "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" => Self::Sheets,
            "png" | "jpg" | "jpeg" | "gif" | "webp" | "bmp" | "tif" | "tiff" | "heic" | "svg" => Self::Image,
            _ => Self::Text,
        }
    }
}

/// Why a file gives no passage.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Unusable {
    /// The file is sound, and has nothing to search.
    Empty(String),
    Unreadable(String),
}

impl Unusable {
    pub fn reason(&self) -> &str {
        let (Self::Empty(reason) | Self::Unreadable(reason)) = self;
        reason
    }
}

/// A hostile file can hang this or exhaust memory, so a server calls it in a child process.
pub fn extract(format: Format, bytes: Vec<u8>) -> Result<Vec<Passage>, Unusable> {
    let passages = match format {
        Format::Image => return Err(Unusable::Empty("It is a picture, which has no text to search.".into())),
        Format::Text => decode(&bytes).map(|text| plain(&text, None, None)),
        Format::Markdown => decode(&bytes).map(|text| markdown(&text, None)),
        Format::Html => decode(&bytes).and_then(|text| html(&text)),
        Format::Csv => decode(&bytes).and_then(|text| table::csv_rows(&text)).map(|rows| table::passages(rows, None)),
        Format::Pdf => pdf(bytes),
        Format::Word | Format::Slides | Format::Sheets => office::passages(format, bytes),
    };
    let mut passages = passages.map_err(Unusable::Unreadable)?;
    passages.retain(|passage| !passage.text.trim().is_empty());
    match format {
        _ if !passages.is_empty() => Ok(passages),
        Format::Pdf | Format::Word | Format::Slides => {
            Err(Unusable::Empty("The file holds no text. It may be only pictures.".into()))
        }
        _ => Err(Unusable::Empty("The file holds no text.".into())),
    }
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 with no mark is full of these, and some exports have a stray one.
    if malformed || text.matches('\0').count() * 100 > text.len() {
        let encoding = encoding.name();
        return Err(format!(
            "The file's encoding is not {encoding}. If it is text in a Windows code page, save it as UTF-8. \
             Otherwise save it as PDF, Word, PowerPoint, Excel, CSV or HTML."
        ));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace('\0', " "))
}

fn html(text: &str) -> Result<Vec<Passage>, String> {
    use htmd::element_handler::{Element, Handlers};
    let ended_by = |end: &'static str| {
        move |handlers: &dyn Handlers, element: &Element| {
            Some(format!("{}{end}", handlers.walk_children_content(element.node, element.context).trim()).into())
        }
    };
    // The converter's own tables drop a row's header cell.
    let converter = htmd::HtmlToMarkdown::builder()
        .skip_tags(vec!["script", "style", "svg", "template", "img"])
        .add_handler(vec!["td", "th"], ended_by(" | "))
        .add_handler(vec!["tr", "caption", "thead", "tbody", "tfoot"], ended_by("\n"))
        .add_handler(vec!["table"], |handlers: &dyn Handlers, element: &Element| {
            Some(format!("\n\n{}\n\n", handlers.walk_children_content(element.node, element.context)).into())
        })
        .build();
    Ok(markdown(&converter.convert(text).map_err(|error| format!("The page is damaged: {error}"))?, None))
}

pub(crate) fn holds(bytes: &[u8], marker: &[u8]) -> bool {
    bytes.windows(marker.len()).any(|window| window == marker)
}

fn pdf(bytes: Vec<u8>) -> Result<Vec<Passage>, String> {
    if !holds(&bytes[..bytes.len().min(1024)], b"%PDF-") {
        return Err("The file is not a PDF.".into());
    }
    // The reader gives part of a cut file's text, with no error.
    let end = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0);
    if !holds(&bytes[end.saturating_sub(2048)..], b"%%EOF") {
        return Err("The PDF is cut short. Upload the whole file.".into());
    }
    let damaged = |error: pdf_oxide::Error| format!("The PDF is damaged: {error}");
    let document = PdfDocument::from_bytes(bytes).map_err(damaged)?;
    if document.is_encrypted() && !document.is_authenticated() {
        return Err("The PDF is locked with a password.".into());
    }
    let mut passages = Vec::new();
    for (page, number) in (0..document.page_count().map_err(damaged)?).zip(1..) {
        let text: String = document.extract_text(page).map_err(damaged)?.nfc().collect();
        passages.extend(plain(&text, Some(number), None));
    }
    Ok(passages)
}
