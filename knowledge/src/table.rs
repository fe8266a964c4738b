//! Rows as passages. Each value goes with its column's name, and is kept as it was written.

use crate::passages::{Passage, plain};

/// The separator and the header are told from this many rows.
const SAMPLE_ROWS: usize = 50;

type Row = Vec<String>;

pub(crate) fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<csv::StringRecord>> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.as_bytes())
        .into_records()
}

/// The separator is the one that cuts the most rows into the same number of cells.
pub(crate) fn csv_rows(text: &str) -> Result<Vec<Row>, String> {
    // Excel reads and writes such a first line.
    let text = text
        .split_once('\n')
        .filter(|(first, _)| first.len() == 5 && first.starts_with("sep="))
        .map_or(text, |(_, rest)| rest);
    let fit = |separator: &u8| {
        let widths: Vec<usize> = records(text, *separator).take(SAMPLE_ROWS).flatten().map(|row| row.len()).collect();
        let sharing = |width: &usize| (widths.iter().filter(|other| *other == width).count(), *width);
        widths.iter().filter(|width| **width > 1).map(sharing).max()
    };
    let separator = b"|\t;,".iter().copied().max_by_key(fit).unwrap_or(b',');
    let rows = records(text, separator).map(|row| Ok(row?.iter().map(str::to_owned).collect()));
    rows.collect::<csv::Result<_>>().map_err(|error| format!("The table is damaged: {error}"))
}

pub(crate) fn passages(mut rows: Vec<Row>, sheet: Option<&str>) -> Vec<Passage> {
    let filled = |row: &Row| row.iter().filter(|cell| !cell.trim().is_empty()).count();
    rows.retain(|row| filled(row) > 0);
    let widest = rows.iter().take(SAMPLE_ROWS).map(filled).max().unwrap_or(0);
    let header = rows.iter().position(|row| filled(row) * 2 > widest).unwrap_or(0);
    // What stands above the header is a title. A header with nothing under it is only text.
    let (above, body) = rows.split_at(if widest < 2 || header + 1 == rows.len() { rows.len() } else { header });
    let lines = |rows: &[Row], names: &[String]| -> String {
        let line = |row: &Row| {
            let cells = row.iter().map(|cell| cell.trim()).enumerate().filter(|(_, cell)| !cell.is_empty());
            let cells =
                cells.map(|(at, cell)| match names.get(at).map(|name| name.trim()).filter(|name| !name.is_empty()) {
                    Some(name) => format!("{name}: {cell}"),
                    None => cell.to_owned(),
                });
            cells.collect::<Vec<_>>().join("; ") + "\n"
        };
        rows.iter().map(line).collect()
    };
    // A name shows only beside a value, so one with no value under it is kept as text.
    let is_used = |at: usize| body[1..].iter().any(|row| row.get(at).is_some_and(|cell| !cell.trim().is_empty()));
    let unused: Row = body
        .first()
        .into_iter()
        .flatten()
        .enumerate()
        .filter(|(at, _)| !is_used(*at))
        .map(|(_, name)| name.clone())
        .collect();
    let body = body.split_first().map(|(names, rows)| lines(rows, names)).unwrap_or_default();
    [lines(above, &[]) + &lines(&[unused], &[]), body].iter().flat_map(|text| plain(text, None, sheet)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_a_table_gives_the_same_rows() {
        let cells = ["00501", "NA", "1,5", "a;b", "say \"hi\"", "Zürich", "two words"];
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..500 {
            let width = random.usize(2..6);
            let mut rows: Vec<Row> = vec![(0..width).map(|at| format!("column{at}")).collect()];
            rows.extend(
                (0..random.usize(1..9)).map(|_| (0..width).map(|_| random.choice(cells).unwrap().into()).collect()),
            );
            let mut writer =
                csv::WriterBuilder::new().delimiter(random.choice(*b",;\t|").unwrap()).from_writer(Vec::new());
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let text = random.choice(["", "Prices\n\n"]).unwrap().to_owned()
                + str::from_utf8(&writer.into_inner().unwrap()).unwrap();
            assert_eq!(passages(csv_rows(&text).unwrap(), None).last(), passages(rows, None).last(), "{text}");
        }
    }
}
