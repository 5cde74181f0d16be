//! `WriteRaw`, from Parca's `proto/parca/profilestore/v1alpha1/profilestore.proto`.
//!
//! It goes as gRPC-Web, which Parca serves for its own pages, and which needs only HTTP/1.1.

use percent_encoding::percent_decode_str;
use prost::Message;

use super::answer::{Answer, Verdict, by_status, header, text};
use super::part::{Body, Part};
use super::series::{self, Label, RawSample, Series};

/// The bit that marks a frame of trailers.
const TRAILERS: u8 = 0x80;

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
    let message = request.encode_to_vec();
    Body { bytes: [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat(), unpacked }
}

pub fn judge(answer: &Answer) -> (Verdict, String) {
    let trailers = String::from_utf8_lossy(trailers(answer.body()).unwrap_or_default());
    let field = |name: &str| {
        let mut fields = trailers.lines().filter_map(|line| line.split_once(':'));
        let trailer = fields.find(|field| field.0.eq_ignore_ascii_case(name));
        trailer.map(|field| field.1.trim()).or(header(answer, name))
    };
    let Some(code) = field("grpc-status").and_then(|code| code.parse::<u32>().ok()) else {
        return match by_status(answer.status()) {
            Verdict::Accepted => (Verdict::Failed, "it has no gRPC status".to_owned()),
            verdict => (verdict, text(answer)),
        };
    };
    let message = percent_decode_str(field("grpc-message").unwrap_or_default()).decode_utf8_lossy();
    let verdict = match code {
        0 => return (Verdict::Accepted, String::new()),
        // RESOURCE_EXHAUSTED also stands for a message over the limit.
        8 if message.contains("larger than max") => Verdict::TooLarge,
        // CANCELLED, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNAVAILABLE
        1 | 4 | 8 | 14 => Verdict::Unavailable,
        // UNKNOWN, ABORTED, INTERNAL, DATA_LOSS
        2 | 10 | 13 | 15 => Verdict::Failed,
        // NOT_FOUND, PERMISSION_DENIED, UNIMPLEMENTED, UNAUTHENTICATED
        5 | 7 | 12 | 16 => Verdict::Misdirected,
        _ => Verdict::Refused,
    };
    (verdict, format!("gRPC status {code}: {message}"))
}

fn trailers(mut body: &[u8]) -> Option<&[u8]> {
    loop {
        let (&[flags, length @ ..], rest) = body.split_first_chunk::<5>()?;
        let frame;
        (frame, body) = rest.split_at_checked(u32::from_be_bytes(length) as usize)?;
        if flags & TRAILERS != 0 {
            return Some(frame);
        }
    }
}
