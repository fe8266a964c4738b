//! The files that an agent makes. Text in a cell stays text.

use std::io::Cursor;

use calamine::Reader;
use office_oxide::format::DocumentFormat;
use serde::Deserialize;
use serde_json::Value;

pub use crate::chart::ChartKind;
use crate::{Format, chart, office, table};

/// What a file holds. Its name's extension says which part is needed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Content {
    /// Markdown, for a document or slides.
    pub text: Option<String>,
    /// The first is the header.
    pub rows: Option<Vec<Vec<Value>>>,
    pub chart: Option<ChartKind>,
}

pub fn file(name: &str, content: Content) -> Result<Vec<u8>, String> {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase()).unwrap_or_default();
    let rows = || content.rows.as_deref().filter(|rows| !rows.is_empty()).ok_or("This kind of file needs `rows`.");
    let text = || content.text.as_deref().ok_or("This kind of file needs `text`.");
    match extension.as_str() {
        "xlsx" => spreadsheet(rows()?).map_err(|error| format!("The rows do not fit a spreadsheet: {error}")),
        "csv" => Ok(BYTE_ORDER_MARK.bytes().chain(rows()?.iter().flat_map(|row| csv_line(row))).collect()),
        "svg" => chart::draw(content.chart.unwrap_or_default(), content.text.as_deref().unwrap_or_default(), rows()?)
            .map(String::into_bytes),
        "docx" => document(text()?, DocumentFormat::Docx),
        "pptx" => document(text()?, DocumentFormat::Pptx),
        "md" | "txt" => Ok(text()?.into()),
        _ => Err("The name must end in .xlsx, .csv, .docx, .pptx, .svg, .md or .txt.".into()),
    }
}

/// Without it, Excel reads a CSV in a code page.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(crate) fn shown(cell: &Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Text that a spreadsheet would run as a formula gets an apostrophe before it. Text is always quoted, so that
/// a program that expects another separator cuts no cell.
pub fn csv_line(cells: &[Value]) -> Vec<u8> {
    separated_line(cells, b',')
}

fn separated_line(cells: &[Value], separator: u8) -> Vec<u8> {
    let inert = |cell: &Value| {
        let text = shown(cell);
        let is_number = text.starts_with('-') && text.parse::<f64>().is_ok_and(f64::is_finite);
        let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
        if is_formula && !is_number { format!("'{text}") } else { text }
    };
    let mut writer = csv::WriterBuilder::new()
        .delimiter(separator)
        .quote_style(csv::QuoteStyle::Always)
        .terminator(csv::Terminator::CRLF)
        .from_writer(Vec::new());
    // Writing to memory cannot fail.
    let _ = writer.write_record(cells.iter().map(inert));
    writer.into_inner().unwrap_or_default()
}

/// A table that a script wrote by itself is held to the same rule.
pub fn made_inert(name: &str, bytes: Vec<u8>) -> Result<Vec<u8>, String> {
    match Format::of(name) {
        Format::Csv => {
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            let in_header =
                |separator: &u8| table::records(&text, *separator).flatten().next().map(|names| names.len());
            let separator = b"|;\t,".iter().copied().max_by_key(in_header).unwrap_or(b',');
            let mut inert = BYTE_ORDER_MARK.as_bytes().to_vec();
            for row in table::records(&text, separator) {
                let row = row.map_err(|error| format!("The table is damaged: {error}"))?;
                inert.extend(separated_line(&Vec::from_iter(row.iter().map(Value::from)), separator));
            }
            Ok(inert)
        }
        Format::Sheets => {
            office::check_package(&bytes)?;
            let damaged = |error: calamine::XlsxError| format!("It is not an .xlsx file: {error}");
            let mut book = calamine::Xlsx::new(Cursor::new(&bytes)).map_err(damaged)?;
            for sheet in book.sheet_names() {
                let mut cells = book.worksheet_cells_reader(&sheet).map_err(damaged)?;
                while let Some(cell) = cells.next_formula().map_err(damaged)? {
                    if !cell.get_value().is_empty() {
                        return Err(
                            "It holds a formula. Write values, or use ambit.create_file, which keeps text as text."
                                .into(),
                        );
                    }
                }
            }
            drop(book);
            Ok(bytes)
        }
        _ => Ok(bytes),
    }
}

fn spreadsheet(rows: &[Vec<Value>]) -> Result<Vec<u8>, rust_xlsxwriter::XlsxError> {
    let mut book = rust_xlsxwriter::Workbook::new();
    let sheet =
        book.add_worksheet().set_row_format(0, &rust_xlsxwriter::Format::new().set_bold())?.set_freeze_panes(1, 0)?;
    for (cells, row) in rows.iter().zip(0..) {
        for (cell, column) in cells.iter().zip(0..=u16::MAX) {
            match (cell, cell.as_f64()) {
                (Value::Bool(flag), _) => sheet.write_boolean(row, column, *flag)?,
                // A spreadsheet keeps 15 digits.
                (_, Some(number)) if number.abs() < 1e15 => sheet.write_number(row, column, number)?,
                _ => sheet.write_string(row, column, shown(cell))?,
            };
        }
    }
    sheet.set_autofit_max_width(500).autofit();
    book.save_to_buffer()
}

fn document(markdown: &str, format: DocumentFormat) -> Result<Vec<u8>, String> {
    let mut bytes = Cursor::new(Vec::new());
    office_oxide::create::create_from_markdown_to_writer(markdown, format, &mut bytes)
        .map_err(|error| error.to_string())?;
    Ok(bytes.into_inner())
}
