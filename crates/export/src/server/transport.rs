//! A request on the wire: in gRPC over HTTP/2, or else over HTTP/1.1.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use unspool_http::{Client, Failure, HeaderMap, HeaderValue, Uri};

use super::url::Url;
use crate::protocol::{Answer, IS_GRPC_PORT, IS_HTTP_PORT, NEEDS_TLS, Protocol, grpc, wants_tls};

/// Pyroscope describes each series that failed, with its labels.
const MAX_ANSWER_BYTES: usize = 8 << 20;

/// The body and the headers that carry a message.
pub struct Request {
    protocol: Protocol,
    headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Request {
    /// Adds the protocol's own headers to `headers`.
    pub fn new(protocol: Protocol, mut headers: HeaderMap, message: Vec<u8>, gzip: bool) -> Self {
        let is_grpc = protocol == Protocol::OtlpGrpc;
        let encoding = (if is_grpc { "grpc-encoding" } else { "content-encoding" }, "gzip");
        for (name, value) in protocol.headers().iter().chain(gzip.then_some(&encoding)) {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        let message = if gzip { compress(&message) } else { message };
        let body = if is_grpc { grpc::frame(&message, gzip) } else { message };
        Self { protocol, headers, body }
    }

    pub fn send(&self, http: &Client, url: &Uri) -> Result<Answer, Failure> {
        if self.protocol == Protocol::OtlpGrpc {
            return http.post_http2(url, &self.headers, &self.body, MAX_ANSWER_BYTES);
        }
        let (head, body) = http.post(url, &self.headers, &self.body)?.into_parts();
        let mut content = Vec::new();
        // The status has come, so the server has decided, whether or not the rest follows.
        let _ = body.into_reader().take(MAX_ANSWER_BYTES as u64).read_to_end(&mut content);
        Ok(Answer::from_parts(head, content))
    }
}

/// Advice for the user, if a port that gave no answer in `protocol` speaks something close to it.
///
/// A server hangs up on the wrong transport without saying why. So this tries the other one, with
/// a request that holds no profile and no header of the user's.
pub fn diagnose(http: &Client, protocol: Protocol, url: &Url) -> Option<&'static str> {
    let ask = |other: Protocol, origin: &str| {
        let url = format!("{origin}{}", other.path()).parse().ok()?;
        Some(Request::new(other, HeaderMap::new(), Vec::new(), false).send(http, &url))
    };
    let (other, advice) = match protocol {
        Protocol::Otlp => (Protocol::OtlpGrpc, IS_GRPC_PORT),
        Protocol::OtlpGrpc => (Protocol::Otlp, IS_HTTP_PORT),
        Protocol::Pyroscope | Protocol::Parca => return None,
    };
    match ask(other, &url.origin)? {
        Ok(answer) if wants_tls(&answer) => Some(NEEDS_TLS),
        Ok(answer) => (other == Protocol::Otlp || grpc::is_spoken_in(&answer)).then_some(advice),
        // TLS has a proxy of its own, or none.
        Err(_) if http.has_proxy_for(&url.server) => None,
        Err(_) => {
            // A certificate shows that the port speaks TLS, whether or not it is trusted.
            let address =
                url.origin.strip_prefix("http://").filter(|_| url.request.port().is_some())?;
            let outcome = ask(Protocol::OtlpGrpc, &format!("https://{address}"))?;
            matches!(outcome, Ok(_) | Err(Failure::Certificate(_))).then_some(NEEDS_TLS)
        }
    }
}

fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("memory takes any write")
}
