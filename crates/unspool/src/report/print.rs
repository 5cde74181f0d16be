//! What `report` and `diff` print alike.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde_json::Value;
use unspool_profile::text::printable;
use unspool_profile::{Metric, Unit};

use crate::heading;
use crate::log;

const DEFAULT_ROWS: usize = 20;

pub const ESTIMATED_TOTAL: &str = "The total of what the filters keep is an estimate too.";

#[derive(Args)]
#[command(next_help_heading = heading::PRINT)]
pub struct ListArgs {
    /// List this many functions, or all with 0 [default: 20, and all with --json]
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,

    /// The cost to sort functions by [default: own]
    #[arg(long, value_name = "COST")]
    sort: Option<Sort>,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Sort {
    Own,
    Total,
}

impl ListArgs {
    pub fn is_given(&self) -> bool {
        self.json || self.top.is_some() || self.sort.is_some()
    }

    pub fn by_total(&self) -> bool {
        self.sort == Some(Sort::Total)
    }

    pub fn rows(&self) -> usize {
        match self.top {
            None if !self.json => DEFAULT_ROWS,
            None | Some(0) => usize::MAX,
            Some(rows) => rows,
        }
    }
}

/// Parses `2%` or `2`.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').trim().parse::<f64>().ok();
    number.filter(|n| n.is_finite() && *n >= 0.0).ok_or("expected a percentage such as 2% or 0.5%")
}

/// The terminal's width. Into a file or a pipe, names are written whole.
pub fn columns() -> Option<usize> {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok()?;
    (size.ws_col > 0).then_some(size.ws_col.into())
}

/// A last line for a table that shows only some of its rows.
pub fn more(all: usize, shown: usize) -> String {
    if all > shown { format!("{} more; -n 0 lists them all\n", all - shown) } else { String::new() }
}

pub fn with_unit(metric: &Metric, value: i64) -> String {
    match &metric.unit {
        // In a table, a zero stands without its unit.
        Unit::Bytes if value == 0 => "0 B".to_owned(),
        unit if value == 0 && unit.nanoseconds().is_some() => "0 s".to_owned(),
        unit if *unit == Unit::Bytes || unit.nanoseconds().is_some() => metric.display(value),
        Unit::Count => format!("{} {}", metric.display(value), printable(&metric.name)),
        unit => format!("{} {unit}", metric.display(value)),
    }
}

/// A value in its unit. A whole one stays exact.
pub fn number(metric: &Metric, value: i64) -> Value {
    metric.exact(value).parse().map_or(Value::Null, Value::Number)
}

/// Says where the profiles went.
pub fn written(paths: &[PathBuf]) {
    for path in paths.iter().filter(|path| path.is_file() && !path.starts_with("/dev/stdout")) {
        log::say(&format!("wrote {}", path.display()));
    }
}
