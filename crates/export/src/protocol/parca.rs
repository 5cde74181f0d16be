//! `WriteRaw`, from Parca's `proto/parca/profilestore/v1alpha1/profilestore.proto`.
//!
//! It goes as gRPC-Web, which Parca serves for its own pages, and which needs only HTTP/1.1.

use prost::Message;

use super::answer::{Answer, Verdict, by_status, text};
use super::grpc::{self, Status};
use super::part::{Body, Part};
use super::series::{self, Label, RawSample, Series};

#[derive(Message)]
struct WriteRawRequest {
    #[prost(message, repeated, tag = "2")]
    series: Vec<RawProfileSeries>,
    /// Addresses are those of the file, not of a process.
    #[prost(bool, tag = "3")]
    normalized: bool,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, optional, tag = "1")]
    labels: Option<LabelSet>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelSet {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
}

pub fn encode(part: &Part<'_>) -> Body {
    let (series, unpacked) = series::encode(part);
    let raw = |Series { labels, sample }| RawProfileSeries {
        labels: Some(LabelSet { labels }),
        samples: vec![sample],
    };
    let request =
        WriteRawRequest { series: series.into_iter().map(raw).collect(), normalized: true };
    Body { bytes: grpc::frame(&request.encode_to_vec(), false), unpacked }
}

pub fn judge(answer: &Answer) -> (Verdict, String) {
    let Some(status) = Status::of(answer) else {
        return match by_status(answer.status()) {
            Verdict::Accepted => (Verdict::Failed, "it has no gRPC status".to_owned()),
            verdict => (verdict, text(answer)),
        };
    };
    let verdict = match status.code {
        "OK" => return (Verdict::Accepted, String::new()),
        _ if status.is_too_large() => Verdict::TooLarge,
        "CANCELLED" | "DEADLINE_EXCEEDED" | "RESOURCE_EXHAUSTED" | "UNAVAILABLE" => {
            Verdict::Unavailable
        }
        "UNKNOWN" | "ABORTED" | "INTERNAL" | "DATA_LOSS" => Verdict::Failed,
        "NOT_FOUND" | "PERMISSION_DENIED" | "UNIMPLEMENTED" | "UNAUTHENTICATED" => {
            Verdict::Misdirected
        }
        _ => Verdict::Refused,
    };
    (verdict, status.to_string())
}
