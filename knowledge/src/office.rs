//! Word, PowerPoint and Excel files.

use std::io::{Cursor, Read};

use calamine::{Data, Reader};
use office_oxide::Document;
use office_oxide::format::DocumentFormat;

use crate::extract::{Format, holds};
use crate::passages::{Passage, markdown};
use crate::table;

const MOST_UNPACKED_MB: u64 = 1000;
const MOST_SEARCHED_MB: u64 = 250;
/// How the older formats begin, and any file that Office has encrypted.
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";

pub(crate) fn passages(format: Format, bytes: Vec<u8>) -> Result<Vec<Passage>, String> {
    let is_compound = bytes.starts_with(COMPOUND_FILE);
    let encrypted: Vec<u8> = "EncryptedPackage".encode_utf16().flat_map(u16::to_le_bytes).collect();
    if is_compound && holds(&bytes, &encrypted) {
        return Err("The file is locked with a password.".into());
    }
    if !is_compound {
        check_package(&bytes)?;
    }
    let kind = match (format, is_compound) {
        (Format::Word, false) => DocumentFormat::Docx,
        (Format::Word, true) => DocumentFormat::Doc,
        (Format::Slides, false) => DocumentFormat::Pptx,
        (Format::Slides, true) => DocumentFormat::Ppt,
        _ => return sheets(&bytes).map_err(damaged),
    };
    let mut document = Document::from_reader(Cursor::new(bytes), kind).map_err(damaged)?.to_ir();
    if format == Format::Word {
        return Ok(markdown(&document.to_markdown(), None));
    }
    let slides = std::mem::take(&mut document.sections).into_iter().zip(1..).flat_map(|(slide, number)| {
        document.sections = vec![slide];
        markdown(&document.to_markdown(), Some(number))
    });
    Ok(slides.collect())
}

fn damaged(error: impl std::fmt::Display) -> String {
    match error.to_string() {
        cause if ["password", "encrypt"].iter().any(|sign| cause.to_lowercase().contains(sign)) => {
            "The file is locked with a password.".into()
        }
        cause => format!("The file is damaged: {cause:.200}"),
    }
}

pub(crate) fn check_package(bytes: &[u8]) -> Result<(), String> {
    if !bytes.starts_with(b"PK") {
        return Err("The file is not the Office file that its name says. Open it, and save it again.".into());
    }
    let package =
        zip::ZipArchive::new(Cursor::new(bytes)).map_err(|_| "The file is cut short. Upload the whole file.")?;
    match package.decompressed_size() {
        Some(size) if size > u128::from(MOST_UNPACKED_MB << 20) => {
            Err(format!("The file unpacks to more than {MOST_UNPACKED_MB} MB."))
        }
        _ => Ok(()),
    }
}

/// Whether a part of a zip file, as Office files are, passes the test. `None` if a part cannot be read whole.
pub fn any_packed_part(bytes: &[u8], test: impl Fn(&[u8]) -> bool) -> Option<bool> {
    let Ok(mut package) = zip::ZipArchive::new(Cursor::new(bytes)) else { return Some(false) };
    let mut room = MOST_SEARCHED_MB << 20;
    for at in 0..package.len() {
        let mut text = Vec::new();
        package.by_index(at).ok()?.take(room).read_to_end(&mut text).ok()?;
        room = Some(room - text.len() as u64).filter(|left| *left > 0)?;
        if test(&text) {
            return Some(true);
        }
    }
    Some(false)
}

fn sheets(bytes: &[u8]) -> Result<Vec<Passage>, calamine::Error> {
    let (mut book, mut passages) = (calamine::open_workbook_auto_from_rs(Cursor::new(bytes))?, Vec::new());
    for name in book.sheet_names() {
        let rows = book.worksheet_range(&name)?.rows().map(|row| row.iter().map(cell).collect()).collect();
        passages.extend(table::passages(rows, Some(&name)));
    }
    Ok(passages)
}

fn cell(data: &Data) -> String {
    match data {
        Data::DateTime(moment) if moment.is_datetime() => {
            let (year, month, day, hour, minute, ..) = moment.to_ymd_hms_milli();
            let (date, time) = (format!("{year}-{month:02}-{day:02}"), format!("{hour:02}:{minute:02}"));
            match moment.as_f64() {
                ..1.0 => time,
                _ if (hour, minute) == (0, 0) => date,
                _ => format!("{date} {time}"),
            }
        }
        other => other.to_string(),
    }
}
