//! What an OTLP server's answer means, by the specification's rules for each transport.
//!
//! Only the answers that it calls retryable are [`Verdict::Unavailable`].

use prost::Message;

use super::proto;
use crate::protocol::answer::{Answer, Verdict, by_status, header, text};
use crate::protocol::grpc::{self, Status};

/// What to tell a user who sends HTTP to a port for gRPC.
pub const IS_GRPC_PORT: &str = "this port speaks gRPC, so use --otlp-grpc or \
    OTEL_EXPORTER_OTLP_PROTOCOL=grpc, or else the HTTP port, which is usually 4318";
/// What to tell a user who sends gRPC to a port for HTTP.
pub const IS_HTTP_PORT: &str = "this port does not answer in gRPC; if it is for HTTP, as 4318 \
    usually is, use --otlp or OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf";
const NO_PIPELINE: &str = "a Collector takes profiles only if it has a pipeline for them";

pub fn judge_http(answer: &Answer) -> (Verdict, String) {
    if grpc::is_spoken_in(answer) {
        return (Verdict::Misdirected, IS_GRPC_PORT.to_owned());
    }
    let (verdict, body) = (by_http_status(answer), answer.body().as_slice());
    if verdict == Verdict::Accepted {
        return judge_success(body);
    }
    let is_protobuf = header(answer, "content-type").is_some_and(|name| name.contains("protobuf"));
    let status = proto::Remark::decode(body).ok().filter(|_| is_protobuf);
    let message = status.map_or_else(|| text(answer), |status| status.message);
    match answer.status().as_u16() {
        404 => (verdict, format!("{message} ({NO_PIPELINE})").trim_start().to_owned()),
        _ => (verdict, message),
    }
}

pub fn judge_grpc(answer: &Answer) -> (Verdict, String) {
    let Some(status) = Status::of(answer) else {
        // A proxy in front of the server answers in plain HTTP when it cannot pass a call on.
        return match by_http_status(answer) {
            _ if grpc::is_spoken_in(answer) => {
                (Verdict::Unavailable, "its answer ended without a gRPC status".to_owned())
            }
            verdict @ (Verdict::Unavailable | Verdict::TooLarge) => (verdict, text(answer)),
            _ if matches!(answer.status().as_u16(), 200..300 | 404 | 405 | 415) => {
                (Verdict::Misdirected, IS_HTTP_PORT.to_owned())
            }
            _ => (Verdict::Misdirected, text(answer)),
        };
    };
    let verdict = match status.code {
        "OK" => return judge_success(&grpc::message(answer).unwrap_or_default()),
        _ if status.is_too_large() => Verdict::TooLarge,
        "RESOURCE_EXHAUSTED" if status.retry_delay.is_some() => Verdict::Unavailable,
        "CANCELLED" | "DEADLINE_EXCEEDED" | "ABORTED" | "OUT_OF_RANGE" | "UNAVAILABLE"
        | "DATA_LOSS" => Verdict::Unavailable,
        "INVALID_ARGUMENT" => Verdict::Refused,
        "UNIMPLEMENTED" => return (Verdict::Misdirected, format!("{status} ({NO_PIPELINE})")),
        "NOT_FOUND" | "PERMISSION_DENIED" | "UNAUTHENTICATED" => Verdict::Misdirected,
        _ => Verdict::Failed,
    };
    (verdict, status.to_string())
}

fn by_http_status(answer: &Answer) -> Verdict {
    match (answer.status().as_u16(), by_status(answer.status())) {
        (429 | 502 | 503 | 504, _) => Verdict::Unavailable,
        (_, Verdict::Unavailable) => Verdict::Failed,
        (_, verdict) => verdict,
    }
}

fn judge_success(response: &[u8]) -> (Verdict, String) {
    let remark = proto::Response::decode(response).ok().and_then(|all| all.partial_success);
    match remark.unwrap_or_default() {
        proto::Remark { number: ..=0, message } => (Verdict::Accepted, message),
        proto::Remark { number, message } => {
            (Verdict::PartlyAccepted, format!("it rejected {number} profiles: {message}"))
        }
    }
}
