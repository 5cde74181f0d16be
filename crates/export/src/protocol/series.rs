//! A profile as series: sets of labels, each with a pprof file. Pyroscope and Parca both take these.

use std::borrow::Cow;
use std::time::Duration;

use prost::Message;
use unspool_profile::text::shortened;
use unspool_profile::{LabelsId, Profile, label};

use super::part::{Part, Piece, SeriesLabels};
use crate::copy::Extract;
use crate::label_names::{MAX_VALUE_BYTES, series_name};

/// `LabelPair` to Pyroscope, and `Label` to Parca.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Label {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    pub raw_profile: Vec<u8>,
}

pub struct Series {
    /// Sorted.
    pub labels: Vec<Label>,
    pub sample: RawSample,
}

/// A server indexes every distinct set of labels for as long as it keeps data, so the IDs of
/// processes and threads are left out.
pub fn series_labels(profile: &Profile, labels: LabelsId) -> SeriesLabels<'_> {
    let shared = profile.labels(labels).filter_map(|(key, value)| match key {
        label::PID | label::TID => None,
        label::THREAD => Some((key, Cow::from(without_numbers(value)))),
        _ => Some((key, value.into())),
    });
    shared.collect()
}

/// A series for each piece of `part`, and their size when unpacked.
pub fn encode(part: &Part<'_>) -> (Vec<Series>, usize) {
    let name = match part.metric {
        _ if part.is_cpu() => "process_cpu",
        metric if metric.is_of_allocations() => "memory",
        metric => &metric.name,
    };
    // Both servers refuse a name that starts with a digit, as `9p:9p_client_req` does.
    let name = if name.starts_with(char::is_numeric) { &format!("_{name}") } else { name };
    let series = part.pieces.iter().map(|piece| {
        let mut labels = series_labels(part.profile, piece.rows[0].labels);
        if !labels.iter().any(|label| label.0 == label::SERVICE) {
            labels.push((label::SERVICE, "unknown_service".into()));
        }
        labels.push(("__name__", name.into()));
        let mut labels: Vec<_> = labels.iter().map(|(key, value)| pair((key, value))).collect();
        labels.sort();
        // Two of a program's own keys can have one spelling here.
        labels.dedup_by(|a, b| a.name == b.name);
        Series { labels, sample: RawSample { raw_profile: pprof(part, piece) } }
    });
    let series: Vec<_> = series.collect();
    let size = |Series { labels, sample }: &Series| {
        labels.iter().map(Label::encoded_len).sum::<usize>() + unpacked_size(&sample.raw_profile)
    };
    let unpacked = series.iter().map(size).sum();
    (series, unpacked)
}

/// The samples get no labels of their own, which Parca drops.
fn pprof(part: &Part<'_>, piece: &Piece<'_>) -> Vec<u8> {
    let mut extract = Extract::new(part.profile, [part.metric.clone()]);
    let labels = extract.profile.add_labels([]);
    for row in piece.rows {
        let stack = extract.stack(row.stack);
        extract.profile.add_sample(stack, labels, &[row.value]);
    }
    let mut profile = extract.profile;
    if !part.metric.is_of_allocations() {
        // A profile's type is named for its period, so waits and events need one too.
        profile.period = profile.period.or(Some(Duration::from_nanos(1)));
    } else if !part.metric.name.starts_with("alloc") {
        // A server would take memory that has a duration for a rate.
        profile.duration = None;
    }
    profile.start = Some(piece.start);
    let mut file = Vec::new();
    profile.write_pprof_to_merge(&mut file).expect("memory takes any write");
    file
}

fn pair((key, value): (&str, &str)) -> Label {
    let characters = if value.len() > MAX_VALUE_BYTES { MAX_VALUE_BYTES / 4 } else { usize::MAX };
    Label { name: series_name(key), value: shortened(value, characters).into_owned() }
}

/// A gzip file ends with it.
fn unpacked_size(gzip: &[u8]) -> usize {
    gzip.last_chunk().map_or(0, |&size| u32::from_le_bytes(size) as usize)
}

/// Gives the threads of a pool one name, and so one series.
fn without_numbers(thread: &str) -> String {
    let mut name = String::with_capacity(thread.len());
    let mut rest = thread;
    while let Some(separator) = rest.find(['-', '_', '/', ':', '#', ' ']) {
        let (head, tail) = rest.split_at(separator + 1);
        rest = tail.trim_start_matches(|c: char| c.is_ascii_digit());
        name.extend([head, if rest.len() < tail.len() { "N" } else { "" }]);
    }
    name + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_s_threads_share_a_name_and_versions_stay() {
        let names = ["pool-1-thread-12", "Thread-5 (run)", "kworker/3:1H", "python3.11", "é-", ""];
        let expected =
            ["pool-N-thread-N", "Thread-N (run)", "kworker/N:NH", "python3.11", "é-", ""];
        assert_eq!(names.map(without_numbers), expected);
    }
}
