//! Requests.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::ClientConfig;
use ureq::http::{HeaderMap, Response, Uri};
use ureq::{Agent, Body, Proxy, RequestBuilder};

use crate::error::Error;
use crate::http2::{self, Route};
use crate::origin::Origin;
use crate::proxy::Proxies;
use crate::tls::{self, TlsFiles};

const MAX_REDIRECTS: usize = 10;
pub(crate) const USER_AGENT: &str = concat!("unspool/", env!("CARGO_PKG_VERSION"));

/// How long each step of a request may take. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    /// Finding the host, and then again connecting to it.
    pub connect: Option<Duration>,
    /// Waiting for the next bytes.
    pub silence: Option<Duration>,
    /// The whole request, with its answer.
    pub whole: Option<Duration>,
}

/// Why a request got no answer. An answer is no failure, whatever its status.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// One of the [`Timeouts`] has passed.
    #[error("it did not answer in time")]
    Timeout,
    /// The server has shown a certificate that is not trusted, or not valid for it.
    #[error("{0}")]
    Certificate(String),
    /// Anything else.
    #[error("{0}")]
    Other(String),
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::Timeout,
            ureq::Error::Io(cause) => match cause.get_ref().and_then(|it| it.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => Self::Certificate(cause.to_string()),
                _ => Self::Other(cause.to_string()),
            },
            // Its own message would quote the URL, with any password.
            ureq::Error::BadUri(_) => Self::bad_url(),
            error => Self::Other(error.to_string()),
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        ureq::Error::from(error).into()
    }
}

impl Failure {
    fn bad_url() -> Self {
        Self::Other("its URL is not a well-formed http:// or https:// URL".to_owned())
    }
}

/// Makes requests. It keeps HTTP/1.1 connections open between them.
#[derive(Debug)]
pub struct Client {
    agent: Agent,
    proxies: Proxies,
    /// The agent's TLS settings in the form that HTTP/2 needs, once it has needed them.
    http2_tls: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Client {
    /// Reads the files of `tls` as they are now.
    pub fn new(tls: &TlsFiles, proxies: Proxies, timeouts: Timeouts) -> Result<Self, Error> {
        let config = Agent::config_builder()
            .user_agent(USER_AGENT)
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .tls_config(tls.load()?)
            .timeout_resolve(timeouts.connect)
            .timeout_connect(timeouts.connect)
            .timeout_per_read(timeouts.silence)
            .timeout_global(timeouts.whole);
        Ok(Self { agent: config.build().new_agent(), proxies, http2_tls: OnceLock::new() })
    }

    /// Sends `body`. A redirect is not followed, since it could lead to a host that nobody named.
    pub fn post(
        &self,
        url: &Uri,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Response<Body>, Failure> {
        Ok(self.prepare(self.agent.post(url), url, Some(headers))?.send(body)?)
    }

    /// Like [`Self::post`], over HTTP/2. The answer's trailers are added to its headers, and its
    /// body is cut off soon after `limit` bytes. Of the timeouts, only the whole request's applies.
    pub fn post_http2(
        &self,
        url: &Uri,
        headers: &HeaderMap,
        body: &[u8],
        limit: usize,
    ) -> Result<Response<Vec<u8>>, Failure> {
        let (config, server) = (self.agent.config(), Origin::of(url).ok_or_else(Failure::bad_url)?);
        let tls = self.http2_tls.get_or_init(|| tls::for_rustls(config.tls_config())).clone();
        let tls = tls.map_err(|why| Failure::Other(why.to_string()))?;
        let request = http2::post(url, headers, body)
            .ok_or_else(|| Failure::Other("its Host header names no host".to_owned()))?;
        let route = Route { proxy: self.proxy(&server)?, server, tls };
        route.exchange(request, limit, config.timeouts().global)
    }

    /// Whether requests to `server` have to go through a proxy.
    pub fn has_proxy_for(&self, server: &Origin) -> bool {
        !matches!(self.proxies.choose(server), Ok(None))
    }

    /// Follows redirects. Each step takes its own proxy, and only `url`'s server sees `headers`.
    pub fn get(&self, url: &str, headers: &HeaderMap) -> Result<Response<Body>, Failure> {
        let first: Uri = url.parse().map_err(|_| Failure::bad_url())?;
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let headers = Some(headers).filter(|_| Origin::of(&url) == Origin::of(&first));
            let response = self.prepare(self.agent.get(&url), &url, headers)?.call()?;
            let location = response.headers().get("location").and_then(|it| it.to_str().ok());
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok(response);
            };
            url = resolve(&url, location).ok_or_else(Failure::bad_url)?;
        }
        Err(ureq::Error::TooManyRedirects.into())
    }

    fn prepare<B>(
        &self,
        request: RequestBuilder<B>,
        url: &Uri,
        headers: Option<&HeaderMap>,
    ) -> Result<RequestBuilder<B>, Failure> {
        let server = Origin::of(url).ok_or_else(Failure::bad_url)?;
        let request = request.config().proxy(self.proxy(&server)?).build();
        let headers = headers.into_iter().flatten();
        Ok(headers.fold(request, |request, (name, value)| request.header(name, value)))
    }

    fn proxy(&self, server: &Origin) -> Result<Option<Proxy>, Failure> {
        self.proxies.choose(server).map_err(|why| Failure::Other(why.to_string()))
    }
}

/// The URL that a `Location` header means in an answer from `base`.
fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority) = (base.scheme_str()?, base.authority()?);
    let has_scheme = location.split(['/', '?']).next()?.ends_with(':');
    let url = match location.as_bytes() {
        _ if has_scheme => location.to_owned(),
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{scheme}://{authority}{location}"),
        _ => format!("{scheme}://{authority}{}/{location}", base.path().rsplit_once('/')?.0),
    };
    url.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_redirect_keeps_a_login_only_on_its_own_server() {
        let base = "https://u:p@a:1/x/y?q".parse().unwrap();
        for (location, expected) in [
            ("http://b/z", "http://b/z"),
            ("//b/z", "https://b/z"),
            ("/z?next=http://b", "https://u:p@a:1/z?next=http://b"),
            ("z", "https://u:p@a:1/x/z"),
        ] {
            assert_eq!(super::resolve(&base, location).unwrap().to_string(), expected);
        }
    }
}
