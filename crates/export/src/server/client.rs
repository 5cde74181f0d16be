//! One request, and what became of it.

use std::time::{Duration, SystemTime};

use unspool_http::headers::{self, Source};
use unspool_http::{Failure, HeaderMap, Proxies, Timeouts, TlsFiles};
use unspool_profile::text::shortened;

use super::transport::{Request, diagnose};
use super::url::Url;
use crate::error::Result;
use crate::protocol::{Answer, Body, Failures, Protocol, Verdict, grpc, header};

/// A server that asks for a longer wait has a wrong clock or a wrong setting.
const LONGEST_ASKED: Duration = Duration::from_secs(3600);
const MAX_MESSAGE_CHARACTERS: usize = 300;

pub struct Settings {
    pub protocol: Protocol,
    pub url: Url,
    pub headers: Vec<Source>,
    pub tls: TlsFiles,
    pub proxies: Proxies,
    pub timeout: Option<Duration>,
    pub gzip: bool,
}

/// The outcome of a request.
pub struct Reply {
    pub verdict: Verdict,
    /// Which series failed, where the server keeps the others.
    pub failures: Failures,
    /// For the log. Empty if all is well.
    pub message: String,
    /// How long the server asks to be left alone.
    pub retry_after: Option<Duration>,
    pub bytes_sent: usize,
}

pub struct Client {
    pub settings: Settings,
    http: unspool_http::Client,
    headers: HeaderMap,
    /// Whether the server has ever answered, which shows that the transport is the right one.
    has_answered: bool,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self> {
        let (http, headers) = (connect(&settings)?, headers::gather(&settings.headers)?);
        let Url { origin, server, .. } = &settings.url;
        settings.proxies.check(server)?;
        if !server.is_tls && settings.tls.are_given() {
            tracing::warn!("certificates are not used with {origin}; use https://");
        }
        if headers.contains_key("authorization") && !server.is_tls && !server.is_loopback() {
            tracing::warn!("credentials go to {origin} unencrypted; use https://");
        }
        Ok(Self { settings, http, headers, has_answered: false })
    }

    pub fn post(&mut self, body: Body) -> Reply {
        // Tokens are rotated. While a file is being replaced, the last good one serves.
        match headers::gather(&self.settings.headers) {
            Ok(headers) => self.headers = headers,
            Err(error) => tracing::debug!("{error}"),
        }
        let Settings { protocol, ref url, gzip, .. } = self.settings;
        let request = Request::new(protocol, self.headers.clone(), body.bytes, gzip);
        let mut reply = match request.send(&self.http, &url.request) {
            Ok(answer) => {
                self.has_answered = true;
                self.judge(&answer, request.body.len())
            }
            Err(error) => {
                let is_in_doubt = !self.has_answered && !matches!(error, Failure::Timeout);
                let advice = is_in_doubt.then(|| diagnose(&self.http, protocol, url)).flatten();
                // So are certificates, and an old one shows as a failed connection.
                match connect(&self.settings) {
                    Ok(http) => self.http = http,
                    Err(error) => tracing::debug!("{error}"),
                }
                Reply {
                    verdict: Verdict::Unavailable,
                    failures: Failures::default(),
                    message: advice
                        .map_or_else(|| error.to_string(), |it| format!("{it} ({error})")),
                    retry_after: None,
                    bytes_sent: 0,
                }
            }
        };
        reply.message = self.fit_for_log(&reply.message);
        reply
    }

    fn judge(&self, answer: &Answer, bytes_sent: usize) -> Reply {
        let (verdict, said) = self.settings.protocol.judge(answer);
        let failures = Failures::named_in(&said);
        let message = match (verdict, &*said) {
            (Verdict::Accepted, "") => said,
            (_, "") => answer.status().to_string(),
            _ if answer.status().is_success() => said,
            _ => format!("{}: {said}", answer.status()),
        };
        let asked = header(answer, "retry-after");
        let in_status = || Some(grpc::Status::of(answer)?.retry_delay?.min(LONGEST_ASKED));
        let retry_after =
            asked.and_then(|asked| retry_after(asked, SystemTime::now())).or_else(in_status);
        Reply { verdict, failures, message, retry_after, bytes_sent }
    }

    fn fit_for_log(&self, message: &str) -> String {
        let Url { request, login, .. } = &self.settings.url;
        let query = request.query().unwrap_or_default().split('&');
        let mut secrets: Vec<_> = query.map(|p| p.split_once('=').map_or(p, |p| p.1)).collect();
        secrets.extend(login.iter().flat_map(|(user, password)| [&**user, &**password]));
        let message = headers::redact(message, &self.headers, &secrets);
        shortened(&message, MAX_MESSAGE_CHARACTERS).into_owned()
    }
}

fn connect(Settings { tls, proxies, timeout, .. }: &Settings) -> Result<unspool_http::Client> {
    let timeouts = Timeouts { whole: *timeout, ..Timeouts::default() };
    Ok(unspool_http::Client::new(tls, proxies.clone(), timeouts)?)
}

/// The wait that a `Retry-After` header asks for, in seconds or as a date.
fn retry_after(header: &str, now: SystemTime) -> Option<Duration> {
    let until = || httpdate::parse_http_date(header).ok()?.duration_since(now).ok();
    let asked = header.parse().ok().map(Duration::from_secs).or_else(until);
    asked.map(|wait| wait.min(LONGEST_ASKED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:37 GMT").unwrap();
        let seconds = |header| retry_after(header, now).map(|wait| wait.as_secs());
        assert_eq!(seconds("120"), Some(120));
        assert_eq!(seconds("Sun, 06 Nov 1994 08:50:00 GMT"), Some(23));
        assert_eq!(seconds("18446744073709551615"), Some(3600));
        assert_eq!([seconds("-1"), seconds("Sun, 06 Nov 1994 08:00:00 GMT")], [None, None]);
    }
}
