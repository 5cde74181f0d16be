//! One interval's profile on its way to one server, and how much of it is still to go.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use unspool_profile::{LabelsId, Metric, Profile, Unit};

use super::part::{Part, Piece, Row, SeriesLabels};
use crate::copy::Extract;

/// Pyroscope's default limit for one profile.
const MAX_SAMPLES: usize = 16_000;
/// Servers take two profiles of one series and one moment for copies, and keep one. So each piece
/// of a series starts this much later than the one before.
const STEP: Duration = Duration::from_millis(1);

pub struct Interval {
    profile: Profile,
    metric: Metric,
    series: Vec<Series>,
    /// The requests that are still to be made, the next one last.
    unsent: Vec<Vec<Span>>,
}

struct Series {
    rows: Vec<Row>,
    /// The start of its next piece.
    start: SystemTime,
}

/// Some rows of one series.
struct Span {
    series: usize,
    rows: Range<usize>,
}

impl Interval {
    /// Fails unless `profile` is one that a sampler made. A stack of more than `max_depth` frames
    /// keeps its leaves, and is marked as incomplete.
    pub fn new(
        mut profile: Profile,
        series_labels: fn(&Profile, LabelsId) -> SeriesLabels<'_>,
        max_depth: usize,
    ) -> Option<Self> {
        let Metric { name, unit, .. } = &profile.metrics()[0];
        let plain_name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let (metric, scale) = match unit {
            Unit::Samples => profile.period.map(|_| (Metric::samples(), 1))?,
            Unit::Count | Unit::Bytes => (Metric::new(plain_name, unit.clone()), 1),
            time => (Metric::new(plain_name, Unit::Nanoseconds), time.nanoseconds()?),
        };
        let start = profile.start?;
        let mut rows: Vec<_> = (profile.samples())
            .map(|sample| Row {
                labels: sample.labels,
                stack: sample.stack,
                value: sample.values[0].saturating_mul(scale as i64),
            })
            .collect();
        for row in &mut rows {
            let frames = profile.stack(row.stack);
            if frames.len() > max_depth {
                let leaves = frames[frames.len() + 1 - max_depth..].to_vec();
                row.stack = profile.add_stack(leaves, Some("too-deep"));
            }
        }
        rows.sort_by_key(|row| row.labels);
        let mut by_labels = BTreeMap::<_, Vec<Row>>::new();
        for rows in rows.chunk_by(|a, b| a.labels == b.labels) {
            by_labels.entry(series_labels(&profile, rows[0].labels)).or_default().extend(rows);
        }
        let series: Vec<_> = by_labels.into_values().map(|rows| Series { rows, start }).collect();
        let whole = |(series, all): (_, &Series)| Span { series, rows: 0..all.rows.len() };
        let spans: Vec<_> = series.iter().enumerate().map(whole).collect();
        let unsent = Some(spans).filter(|spans| !spans.is_empty()).into_iter().collect();
        Some(Self { profile, metric, series, unsent })
    }

    pub fn is_finished(&self) -> bool {
        self.unsent.is_empty()
    }

    /// The next part to send, with at most `max_series` series.
    pub fn part(&mut self, max_series: usize) -> Option<Part<'_>> {
        let is_too_large = |spans: &Vec<Span>| {
            spans.len() > max_series
                || spans.iter().map(|span| span.rows.len()).sum::<usize>() > MAX_SAMPLES
        };
        while self.unsent.last().is_some_and(is_too_large) && self.split_part() {}
        let pieces = self.unsent.last()?.iter().map(|span| self.piece(span)).collect();
        Some(Part { profile: &self.profile, metric: &self.metric, pieces })
    }

    /// Moves on from the pieces of that part for whose position `is_settled` holds. Returns whether
    /// there were any.
    pub fn settle(&mut self, is_settled: impl Fn(usize) -> bool) -> bool {
        let spans = self.unsent.pop().unwrap_or_default().into_iter().enumerate();
        let (settled, left): (Vec<_>, Vec<_>) = spans.partition(|span| is_settled(span.0));
        settled.iter().for_each(|(_, span)| self.series[span.series].start += STEP);
        if !left.is_empty() {
            self.unsent.push(left.into_iter().map(|(_, span)| span).collect());
        }
        !settled.is_empty()
    }

    /// Halves that part, between two series if it can. Fails if it is a single sample.
    pub fn split_part(&mut self) -> bool {
        let Some(first) = self.unsent.last_mut() else { return false };
        let second = match &mut first[..] {
            [Span { rows, .. }] if rows.len() < 2 => return false,
            [Span { series, rows }] => {
                let middle = rows.start.midpoint(rows.end);
                let end = std::mem::replace(&mut rows.end, middle);
                vec![Span { series: *series, rows: middle..end }]
            }
            _ => first.split_off(first.len() / 2),
        };
        self.unsent.insert(self.unsent.len() - 1, second);
        true
    }

    /// A profile of only what is still to go.
    pub fn remainder(&self) -> Profile {
        let mut extract = Extract::new(&self.profile, [self.metric.clone()]);
        for piece in self.unsent.iter().rev().flatten().map(|span| self.piece(span)) {
            extract.profile.start = extract.profile.start.max(Some(piece.start));
            for rows in piece.rows.chunk_by(|a, b| a.labels == b.labels) {
                let labels = extract.profile.add_labels(self.profile.labels(rows[0].labels));
                for row in rows {
                    let stack = extract.stack(row.stack);
                    extract.profile.add_sample(stack, labels, &[row.value]);
                }
            }
        }
        extract.profile
    }

    fn piece(&self, span: &Span) -> Piece<'_> {
        let series = &self.series[span.series];
        Piece { rows: &series.rows[span.rows.clone()], start: series.start }
    }
}
