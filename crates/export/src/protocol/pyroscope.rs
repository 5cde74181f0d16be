//! `push.v1.PusherService/Push`, from Pyroscope's `api/push/v1/push.proto`.

use std::cmp::Reverse;

use prost::Message;
use rustc_hash::FxHashMap;
use unspool_profile::{Profile, label};

use super::answer::{Answer, Verdict, by_status, text};
use super::part::{Body, Part};
use super::series::{self, Label, RawSample, Series};
use crate::copy::Extract;
use crate::label_names::built_in;

/// Pyroscope refuses a series with over 30 labels, and two are for `__name__` and `__delta__`.
const MAX_LABELS: usize = 28;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

pub fn encode(part: &Part<'_>) -> Body {
    let (mut series, unpacked) = series::encode(part);
    // Pyroscope would take allocations for Go's running totals, and subtract the last profile.
    for Series { labels, .. } in series.iter_mut().filter(|_| part.metric.is_of_allocations()) {
        labels.push(Label { name: "__delta__".into(), value: "false".into() });
        labels.sort();
    }
    let raw = |Series { labels, sample }| RawProfileSeries { labels, samples: vec![sample] };
    let request = PushRequest { series: series.into_iter().map(raw).collect() };
    Body { bytes: request.encode_to_vec(), unpacked }
}

pub fn judge(answer: &Answer) -> (Verdict, String) {
    // Connect answers a request over its size limit with 429, as if a later try could succeed.
    const TOO_LARGE: [&str; 2] = ["is larger than configured max", "http.MaxBytesReader limit"];
    let message = text(answer);
    match by_status(answer.status()) {
        Verdict::Unavailable if TOO_LARGE.iter().any(|sign| message.contains(sign)) => {
            (Verdict::TooLarge, message)
        }
        verdict => (verdict, message),
    }
}

/// `profile` without the labels for which a series has no room, as when a Go program sets many.
///
/// The built-in ones stay, and then those that most samples share. So the agent's own, which every
/// sample has, come before a program's.
pub fn fit_labels(profile: Profile) -> Profile {
    let labels = |id| profile.labels(id).filter(|it| !matches!(it.0, label::PID | label::TID));
    if profile.samples().all(|sample| labels(sample.labels).count() <= MAX_LABELS) {
        return profile;
    }
    let mut uses = FxHashMap::<_, usize>::default();
    for pair in profile.samples().flat_map(|sample| labels(sample.labels)) {
        *uses.entry(pair).or_default() += 1;
    }
    let mut copy = Extract::new(&profile, profile.metrics());
    let mut fitted = FxHashMap::default();
    for sample in profile.samples() {
        let kept = *fitted.entry(sample.labels).or_insert_with(|| {
            let mut all: Vec<_> = labels(sample.labels).collect();
            all.sort_by_cached_key(|pair| (built_in(pair.0).is_none(), Reverse(uses[pair])));
            copy.profile.add_labels(all.into_iter().take(MAX_LABELS))
        });
        let stack = copy.stack(sample.stack);
        copy.profile.add_sample(stack, kept, sample.values);
    }
    copy.profile
}
