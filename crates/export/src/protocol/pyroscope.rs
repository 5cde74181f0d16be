//! `push.v1.PusherService/Push`, from Pyroscope's `api/push/v1/push.proto`.

use prost::Message;

use super::part::{Body, Part};
use super::series::{self, Label, RawSample, Series};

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
