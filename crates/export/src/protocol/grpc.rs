//! gRPC's frames and statuses, which gRPC-Web shares.
//!
//! A body is a series of frames: a byte of flags, a length in four bytes, and that many bytes.

use std::io::Read;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use flate2::read::GzDecoder;
use percent_encoding::percent_decode_str;
use prost::Message;

use super::answer::{Answer, header};

/// The flag of a message that is compressed.
const COMPRESSED: u8 = 1;
/// The flag of the frame that holds gRPC-Web's trailers.
const TRAILERS: u8 = 0x80;
/// What an answer's message may unpack to.
const MAX_MESSAGE_BYTES: u64 = 1 << 20;

/// The name of each status code.
#[rustfmt::skip]
const CODES: [&str; 17] = [
    "OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND",
    "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED",
    "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
];
/// No code stands for a message over the limit. These are the words of gRPC's libraries for Go and
/// C++, for Java, and for Rust.
const TOO_LARGE: [&str; 3] = ["larger than max", "exceeds maximum size", "length too large"];

/// `google.rpc.Status`.
#[derive(Message)]
struct Details {
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

#[derive(Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

/// How a call has ended.
pub struct Status {
    /// Its name, such as `UNAVAILABLE`.
    pub code: &'static str,
    pub message: String,
    /// The wait that the server asks for before the call is made again.
    pub retry_delay: Option<Duration>,
}

impl Status {
    /// `None` if `answer` has none. Either it is not gRPC's, or it was cut short.
    pub fn of(answer: &Answer) -> Option<Self> {
        let in_body = frames(answer).find(|(flags, _)| flags & TRAILERS != 0);
        let in_body = String::from_utf8_lossy(in_body.unwrap_or_default().1);
        let field = |name: &str| {
            let mut fields = in_body.lines().filter_map(|line| line.split_once(':'));
            let trailer = fields.find(|field| field.0.eq_ignore_ascii_case(name));
            trailer.map(|field| field.1.trim()).or(header(answer, name))
        };
        let code = CODES.get(field("grpc-status")?.parse::<usize>().ok()?).unwrap_or(&"UNKNOWN");
        let message = percent_decode_str(field("grpc-message").unwrap_or_default());
        let retry_delay = field("grpc-status-details-bin").and_then(retry_delay);
        Some(Self { code, message: message.decode_utf8_lossy().into_owned(), retry_delay })
    }

    /// Whether the request was over the server's limit.
    pub fn is_too_large(&self) -> bool {
        matches!(self.code, "RESOURCE_EXHAUSTED" | "OUT_OF_RANGE")
            && TOO_LARGE.iter().any(|words| self.message.contains(words))
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "gRPC status {}: {}", self.code, self.message)
    }
}

/// The body of a request that holds `message`.
pub fn frame(message: &[u8], is_compressed: bool) -> Vec<u8> {
    let flags = if is_compressed { COMPRESSED } else { 0 };
    [&[flags][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// Whether the content of `answer` is gRPC's, by its own account.
pub fn is_spoken_in(answer: &Answer) -> bool {
    header(answer, "content-type").is_some_and(|name| name.starts_with("application/grpc"))
}

/// The message in `answer`, unpacked. A server may compress it if the request was compressed.
pub fn message(answer: &Answer) -> Option<Vec<u8>> {
    let (flags, content) = frames(answer).next()?;
    if flags & COMPRESSED == 0 {
        return Some(content.to_vec());
    }
    let mut message = Vec::new();
    GzDecoder::new(content).take(MAX_MESSAGE_BYTES).read_to_end(&mut message).ok()?;
    Some(message)
}

/// The flags and the content of each whole frame.
fn frames(answer: &Answer) -> impl Iterator<Item = (u8, &[u8])> {
    let mut body = answer.body().as_slice();
    std::iter::from_fn(move || {
        let (&[flags, length @ ..], rest) = body.split_first_chunk::<5>()?;
        let content;
        (content, body) = rest.split_at_checked(u32::from_be_bytes(length) as usize)?;
        Some((flags, content))
    })
}

fn retry_delay(details: &str) -> Option<Duration> {
    let details = STANDARD_NO_PAD.decode(details.trim_end_matches('=')).ok()?;
    let details = Details::decode(&*details).ok()?.details;
    let info = details.iter().find(|any| any.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&*info.value).ok()?.retry_delay.unwrap_or_default();
    Some(Duration::new(delay.seconds.max(0) as u64, delay.nanos.clamp(0, 999_999_999) as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_answer_is_read_or_refused() {
        let retry_delay = Some(Delay { seconds: 2, nanos: 500_000_000 });
        let value = RetryInfo { retry_delay }.encode_to_vec();
        let any = Any { type_url: "type.googleapis.com/google.rpc.RetryInfo".into(), value };
        let details = STANDARD_NO_PAD.encode(Details { details: vec![any] }.encode_to_vec());
        let trailers = format!(
            "grpc-status: 14\r\ngrpc-message: a%20b\r\ngrpc-status-details-bin: {details}\r\n"
        );
        let mut body = [frame(b"hi", false), frame(trailers.as_bytes(), false)].concat();
        body[7] = TRAILERS;
        let status = Status::of(&Answer::new(body.clone())).unwrap();
        assert_eq!(status.to_string(), "gRPC status UNAVAILABLE: a b");
        assert_eq!(status.retry_delay, Some(Duration::from_millis(2500)));
        unspool_testkit::damaged(&body, 2000, |body| {
            let answer = Answer::new(body.to_vec());
            assert!(message(&answer).is_none_or(|message| message.len() < body.len()));
            assert!(Status::of(&answer).is_none_or(|status| CODES.contains(&status.code)));
        });
    }
}
