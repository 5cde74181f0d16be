//! Text in columns.

use std::io::{self, Write};

use unspool_profile::text::{self, grouped, printable};

/// A table that is made before it is written.
#[derive(Debug)]
pub struct Table {
    pub headings: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

pub fn bytes(size: u64) -> String {
    text::bytes(size as f64)
}

pub fn power_of_two(size: u64) -> String {
    bytes(size).replace(".00", "")
}

pub fn count(number: u64) -> String {
    grouped(&number.to_string())
}

/// Like [`write()`], after an empty line.
pub fn write_next(
    out: &mut dyn Write,
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    writeln!(out)?;
    write(out, headings, rows)
}

/// Writes `rows` under `headings`. A heading that starts with `>` has its column set to the right.
pub fn write(
    out: &mut dyn Write,
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let titles = headings.iter().map(|title| title.trim_start_matches('>').to_owned()).collect();
    let clean = |row: Vec<String>| row.iter().map(|cell| printable(cell).into_owned()).collect();
    let rows: Vec<Vec<String>> = [titles].into_iter().chain(rows.into_iter().map(clean)).collect();
    // One very long name must not push every other row apart.
    let width = |column: usize| {
        let widths = rows.iter().filter_map(|row| Some(row.get(column)?.chars().count()));
        widths.max().unwrap_or(0).min(80)
    };
    let widths: Vec<usize> = (0..headings.len()).map(width).collect();
    for row in &rows {
        let cells = row.iter().zip(headings).zip(&widths).map(|((cell, title), &width)| {
            if title.starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}
