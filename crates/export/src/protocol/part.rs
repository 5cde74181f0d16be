//! What goes into one request.

use std::borrow::Cow;
use std::time::SystemTime;

use unspool_profile::{LabelsId, Metric, Profile, StackId, Unit};

/// The labels that make samples one series: a profile that the server stores by itself.
pub type SeriesLabels<'a> = Vec<(&'a str, Cow<'a, str>)>;

#[derive(Clone, Copy)]
pub struct Row {
    pub labels: LabelsId,
    pub stack: StackId,
    pub value: i64,
}

/// A series, or as much of it as fits in a request.
pub struct Piece<'a> {
    /// At least one, in order of their labels.
    pub rows: &'a [Row],
    pub start: SystemTime,
}

pub struct Part<'a> {
    pub profile: &'a Profile,
    /// Samples, nanoseconds, bytes or a count. Its name has only what Pyroscope allows.
    pub metric: &'a Metric,
    /// A request must keep their order, since an answer names them by position.
    pub pieces: Vec<Piece<'a>>,
}

impl Part<'_> {
    /// Whether it counts samples on a CPU.
    pub fn is_cpu(&self) -> bool {
        self.metric.unit == Unit::Samples
    }
}

/// A part in a protocol's form.
pub struct Body {
    pub bytes: Vec<u8>,
    /// Its size once the server has unpacked all in it, which is what servers limit.
    pub unpacked: usize,
}
