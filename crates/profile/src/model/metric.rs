//! What a profile's values measure.

use std::fmt;

use crate::text;

/// The unit of a metric.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Samples, which are subject to sampling noise.
    Samples,
    /// Things counted exactly, such as threads or calls.
    Count,
    /// Nanoseconds.
    Nanoseconds,
    /// Microseconds.
    Microseconds,
    /// Instructions executed.
    Instructions,
    /// Bytes.
    Bytes,
    /// Blocks of memory.
    Blocks,
    /// A unit from another tool.
    Other(String),
}

impl Unit {
    pub(crate) fn from_name(name: &str) -> Self {
        use Unit::{Blocks, Bytes, Count, Instructions, Microseconds, Nanoseconds, Samples};
        let mut known =
            [Samples, Count, Nanoseconds, Microseconds, Instructions, Bytes, Blocks].into_iter();
        known.find(|unit| unit.name() == name).unwrap_or_else(|| Self::Other(name.to_owned()))
    }

    /// The unit's name, in the plural.
    pub fn name(&self) -> &str {
        match self {
            Self::Samples => "samples",
            Self::Count => "count",
            Self::Nanoseconds => "nanoseconds",
            Self::Microseconds => "microseconds",
            Self::Instructions => "instructions",
            Self::Bytes => "bytes",
            Self::Blocks => "blocks",
            Self::Other(name) => name,
        }
    }

    /// Its length in nanoseconds, if it is a time.
    pub fn nanoseconds(&self) -> Option<u64> {
        match self.name() {
            "nanoseconds" => Some(1),
            "microseconds" => Some(1_000),
            "milliseconds" => Some(1_000_000),
            "seconds" => Some(1_000_000_000),
            _ => None,
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(self.name()))
    }
}

/// One column of a profile's values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metric {
    /// What `--metric` calls it, such as `samples`, `off-cpu` or `bytes`.
    pub name: String,
    /// Its unit.
    pub unit: Unit,
    /// Values are whole multiples of 10<sup>-decimals</sup> units, so that fractions add up exactly.
    pub(crate) decimals: u32,
}

impl Metric {
    pub(crate) const MAX_DECIMALS: u32 = 9;

    /// A metric with whole values.
    pub fn new(name: impl Into<String>, unit: Unit) -> Self {
        Self { name: name.into(), unit, decimals: 0 }
    }

    /// A count of samples.
    pub fn samples() -> Self {
        Self::new("samples", Unit::Samples)
    }

    /// Whether it is one of the metrics of Go's heap profiles, or the peak that unspool adds to them.
    pub fn is_of_allocations(&self) -> bool {
        ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space", "peak_space"]
            .contains(&&*self.name)
    }

    /// The CPU time that samples stand for.
    pub(crate) fn cpu() -> Self {
        Self::new("cpu", Unit::Nanoseconds)
    }

    /// How often a call graph's calls were made.
    pub(crate) fn calls() -> Self {
        Self::new("calls", Unit::Count)
    }

    /// What a format with whole numbers calls `unit`, which is this metric's: `count/1000`.
    pub(crate) fn stored_unit(&self, unit: &str) -> String {
        match self.decimals {
            0 => unit.to_owned(),
            decimals => format!("{unit}/{}", 10_u64.pow(decimals)),
        }
    }

    /// The reverse of [`Self::stored_unit`].
    pub(crate) fn with_stored_unit(name: &str, unit: &str) -> Self {
        let divided =
            |decimals| Some((unit.strip_suffix(&format!("/{}", 10_u64.pow(decimals)))?, decimals));
        let (unit, decimals) = (1..=Self::MAX_DECIMALS).find_map(divided).unwrap_or((unit, 0));
        Self { decimals, ..Self::new(name, Unit::from_name(unit)) }
    }

    /// A value in this metric's unit.
    pub fn in_units(&self, value: i64) -> f64 {
        value as f64 / 10_f64.powi(self.decimals as i32)
    }

    /// A value as an exact decimal number, for programs.
    pub fn exact(&self, value: i64) -> String {
        let one = 10_u64.pow(self.decimals);
        let (whole, fraction) = (value.unsigned_abs() / one, value.unsigned_abs() % one);
        let sign = if value < 0 { "-" } else { "" };
        if fraction == 0 {
            return format!("{sign}{whole}");
        }
        let fraction = format!("{fraction:0width$}", width = self.decimals as usize);
        format!("{sign}{whole}.{}", fraction.trim_end_matches('0'))
    }

    /// A value for people: `1,234`, `1.23 s` or `1.18 MiB`.
    pub fn display(&self, value: i64) -> String {
        match self.unit.nanoseconds() {
            Some(length) => text::nanoseconds(self.in_units(value) * length as f64),
            None if self.unit == Unit::Bytes => text::bytes(self.in_units(value)),
            None => text::grouped(&self.exact(value)),
        }
    }
}
