//! What a server's answer means.

use unspool_http::{Response, StatusCode};

pub type Answer = Response<Vec<u8>>;

/// What to do after an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    /// The server kept some of it, and does not say which. Sending it again would count that twice.
    PartlyAccepted,
    /// Send it again, for as long as it takes.
    Unavailable,
    /// Set it aside. The fault may lie with the server, or with this request.
    Failed,
    /// Set it aside. The URL or the credentials are wrong, or a proxy has lost its server.
    Misdirected,
    /// Send it in halves.
    TooLarge,
    /// This request will never be accepted.
    Refused,
}

/// What a status means in HTTP itself, and in Connect, which maps its codes onto these.
pub fn by_status(status: StatusCode) -> Verdict {
    match status.as_u16() {
        200..=299 => Verdict::Accepted,
        400 | 422 => Verdict::Refused,
        413 => Verdict::TooLarge,
        409 | 500 => Verdict::Failed,
        408 | 429 | 499 | 502..=599 => Verdict::Unavailable,
        _ => Verdict::Misdirected,
    }
}

/// What to tell a user who has left the `s` out of `https://`.
pub const NEEDS_TLS: &str = "this port needs TLS, so use https://";

/// Whether `answer` is how Go's servers or nginx turn away a request that is not encrypted. Their
/// status is 400, which otherwise means that the profile is invalid.
pub fn wants_tls(answer: &Answer) -> bool {
    let complaints = ["request to an HTTPS server", "sent to HTTPS port"];
    answer.status() == 400 && complaints.iter().any(|words| text(answer).contains(words))
}

pub fn header<'a>(answer: &'a Answer, name: &str) -> Option<&'a str> {
    answer.headers().get(name)?.to_str().ok()
}

pub fn text(answer: &Answer) -> String {
    String::from_utf8_lossy(answer.body()).trim().to_owned()
}
