//! A comparison as a table, and as files.

use std::fmt::Write as _;
use std::io::{self, Write};

use super::{AFTER, BEFORE, CHANGE, Change, Diff, FunctionChange};
use crate::format::{folded, html, svg};
use crate::{Format, text};

impl Diff {
    /// Writes a differential flame graph, folded stacks with two weights, or, in the other formats,
    /// a profile whose values are the changes.
    pub fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        let profile = &self.profile;
        match format {
            Format::Html => html::write_diff(self, out),
            Format::Svg => svg::write(profile, &[BEFORE, AFTER], out),
            Format::Folded => folded::write(profile, &[BEFORE, AFTER], out),
            Format::Pprof | Format::Firefox => format.write(profile, CHANGE, out),
            Format::Callgrind => {
                let mut both = profile.without_samples();
                both.restart(profile.metrics()[..CHANGE].to_vec());
                both.absorb(
                    profile,
                    |both, _, frame| vec![both.add_frame(frame)],
                    |v| v[..CHANGE].to_vec(),
                );
                format.write(&both, AFTER, out)
            }
        }
    }

    /// A change as its size and its percentage, such as `+120` and `+4.0%`. It is "new" or "gone"
    /// only if the `whole` that it is part of is.
    pub fn describe(&self, change: Change, whole: Change) -> (String, String) {
        let sign = if change.delta() > 0 { "+" } else { "" };
        let percent = match change.percent() {
            _ if change.delta() == 0 => "0%".to_owned(),
            _ if change.before == 0 => if whole.before == 0 { "new" } else { "from 0" }.to_owned(),
            _ if change.after == 0 && whole.after == 0 => "gone".to_owned(),
            percent => format!("{percent:+.*}%", if percent.abs() < 10.0 { 2 } else { 1 }),
        };
        (format!("{sign}{}", self.metric().display(change.delta())), percent)
    }

    /// `functions` under a heading, safe for a terminal, and no wider than `columns`.
    /// A change within sampling noise is marked `~`.
    pub fn table(&self, functions: &[FunctionChange], columns: Option<usize>) -> String {
        let cells = |change: Change, whole| {
            let (delta, percent) = self.describe(change, whole);
            let mark = if change.is_noise { "~" } else { "" };
            [self.metric().display(change.before), format!("{mark}{delta}"), percent]
        };
        let heading =
            ["own before", "change", "%", "total before", "change", "%"].map(String::from);
        let rows = (functions.iter()).map(|f| {
            ([f.own, f.total].map(|it| cells(it, f.total)).concat(), f.is_estimate, &*f.name)
        });
        let rows: Vec<_> =
            [(heading.to_vec(), false, "function")].into_iter().chain(rows).collect();
        let width = |column: usize| {
            rows.iter().map(|row| row.0[column].chars().count()).fold(0, usize::max)
        };
        let widths: Vec<_> = (0..heading.len()).map(width).collect();
        let used = widths.iter().map(|width| width + 2).sum();
        let room = columns.map_or(usize::MAX, |columns| columns.saturating_sub(used).max(20));

        let mut table = String::new();
        for (cells, is_estimate, name) in &rows {
            let cells = cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}"));
            let (cells, mark) =
                (Vec::from_iter(cells).join("  "), text::estimate_mark(*is_estimate));
            let _ = writeln!(table, "{cells}{mark} {}", text::fitted(name, room));
        }
        table + text::estimate_legend(functions.iter().any(|function| function.is_estimate))
    }
}
