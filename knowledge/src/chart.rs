//! Charts, as SVG.

use plotters::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use crate::generate::shown;

const SIZE: (u32, u32) = (900, 520);
const MOST_POINTS: usize = 10_000;
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
];

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChartKind {
    #[default]
    Bar,
    Line,
}

/// Each row after the header has a label, then a number for each series.
pub(crate) fn draw(kind: ChartKind, title: &str, rows: &[Vec<Value>]) -> Result<String, String> {
    let Some((header, rows)) = rows.split_first().filter(|(header, rows)| {
        (2..=COLOURS.len() + 1).contains(&header.len()) && (1..=MOST_POINTS).contains(&rows.len())
    }) else {
        return Err(format!(
            "A chart needs a header, and up to {MOST_POINTS} rows that each have a label and 1 to {} numbers.",
            COLOURS.len()
        ));
    };
    let number = |row: &Vec<Value>, column| {
        let text = row.get(column).map(shown).unwrap_or_default();
        text.trim()
            .parse()
            .ok()
            .filter(|number: &f64| number.abs() < 1e30)
            .ok_or(format!("{text:.40?} is not a number."))
    };
    let series = (1..header.len()).map(|column| {
        Ok((printable(&header[column]), rows.iter().map(|row| number(row, column)).collect::<Result<_, _>>()?))
    });
    let series: Vec<(String, Vec<f64>)> = series.collect::<Result<_, String>>()?;
    let labels: Vec<String> = rows.iter().map(|row| row.first().map(printable).unwrap_or_default()).collect();
    let mut svg = String::new();
    plot(&mut svg, kind, &printable(&title.into()), &labels, &series).map_err(|error| error.to_string())?;
    Ok(svg)
}

fn printable(cell: &Value) -> String {
    shown(cell).chars().filter(|c| !c.is_control()).take(80).collect()
}

fn plot(
    svg: &mut String,
    kind: ChartKind,
    title: &str,
    labels: &[String],
    series: &[(String, Vec<f64>)],
) -> anyhow::Result<()> {
    let (low, high) = series
        .iter()
        .flat_map(|(_, values)| values)
        .fold((0.0_f64, 1e-9_f64), |(low, high), value| (low.min(*value), high.max(*value)));
    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let mut builder = ChartBuilder::on(&area);
    builder.caption(title, ("sans-serif", 24)).margin(16).x_label_area_size(40).y_label_area_size(80);
    let room_for_legend = (high - low) * (0.1 + 0.08 * series.len() as f64);
    let mut chart = builder.build_cartesian_2d(-0.5..labels.len() as f64 - 0.5, low * 1.1..high + room_for_legend)?;
    let letters = (120 / labels.len().max(1)).max(12);
    let longest = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0).min(letters);
    let ticks = if labels.len() > 12 { (120 / (longest + 3)).min(12) } else { labels.len() };
    let cut = |label: &String| {
        if label.chars().count() > letters { format!("{label:.0$}…", letters - 1) } else { label.clone() }
    };
    let label =
        |x: &f64| labels.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6).map(cut).unwrap_or_default();
    chart
        .configure_mesh()
        .disable_x_mesh()
        .light_line_style(WHITE)
        .label_style(("sans-serif", 15))
        .x_labels(ticks + 1)
        .x_label_formatter(&label)
        .y_label_formatter(&|y| ((y * 1e9).round() / 1e9).to_string())
        .draw()?;
    let width = 0.8 / series.len() as f64;
    for (at, ((name, values), colour)) in series.iter().zip(COLOURS).enumerate() {
        let points = values.iter().enumerate().map(|(x, y)| (x as f64, *y));
        let left = at as f64 * width - 0.4;
        let drawn = match kind {
            ChartKind::Line => chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?,
            ChartKind::Bar => chart.draw_series(
                points.map(|(x, y)| Rectangle::new([(x + left, 0.0), (x + left + width, y)], colour.filled())),
            )?,
        };
        drawn.label(name).legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 12, y + 5)], colour.filled()));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}
