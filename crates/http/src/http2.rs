//! One request over HTTP/2, which gRPC needs and ureq does not speak.
//!
//! Each request has a connection and an event loop of its own, on the calling thread. So nothing
//! runs between requests, no request meets a connection that has gone stale, and a load balancer
//! can give each one to another server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use ureq::http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header};
use ureq::{Proxy, ProxyProtocol};

use crate::client::{Failure, USER_AGENT};
use crate::origin::Origin;

/// A tunnel is given up if the proxy's answer is longer than this.
const MAX_PROXY_BYTES: usize = 16 << 10;
/// These describe an HTTP/1.1 connection, and HTTP/2 forbids them.
const OF_CONNECTION: [&str; 4] = ["connection", "keep-alive", "proxy-connection", "upgrade"];

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// How to reach a server.
pub struct Route {
    pub server: Origin,
    pub proxy: Option<Proxy>,
    pub tls: Arc<ClientConfig>,
}

impl Route {
    /// Makes the request, and takes at most about `limit` bytes of the answer's headers or body.
    pub fn exchange(
        &self,
        request: Request<&[u8]>,
        limit: usize,
        timeout: Option<Duration>,
    ) -> Result<Response<Vec<u8>>, Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let answer = runtime.block_on(async {
            let work = async { exchange(self.connect().await?, request, limit).await };
            tokio::time::timeout(timeout.unwrap_or(Duration::MAX), work).await
        });
        // A lookup of the host's name cannot be cancelled, and must not hold up the caller.
        runtime.shutdown_background();
        answer.unwrap_or(Err(Failure::Timeout))
    }

    async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let stream = match &self.proxy {
            Some(proxy) => self.tunnel(proxy).await?,
            None => dial(&self.server.host, self.server.port).await?,
        };
        if !self.server.is_tls {
            return Ok(stream);
        }
        self.encrypt(stream, &self.server.host, b"h2").await
    }

    /// Asks `proxy` for a connection to the server.
    async fn tunnel(&self, proxy: &Proxy) -> io::Result<Box<dyn Stream>> {
        let mut stream = dial(proxy.host(), proxy.port()).await?;
        if proxy.protocol() == ProxyProtocol::Https {
            stream = self.encrypt(stream, proxy.host(), b"http/1.1").await?;
        }
        let target = format!("{}:{}", self.server.host, self.server.port);
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some(user) = proxy.username() {
            let login = STANDARD.encode(format!("{user}:{}", proxy.password().unwrap_or_default()));
            request += &format!("Proxy-Authorization: Basic {login}\r\n");
        }
        stream.write_all(format!("{request}User-Agent: {USER_AGENT}\r\n\r\n").as_bytes()).await?;
        stream.flush().await?;
        // Byte by byte, since whatever follows the empty line comes from the server.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_PROXY_BYTES {
            head.push(stream.read_u8().await?);
        }
        let status =
            String::from_utf8_lossy(&head).split_whitespace().nth(1).map(str::parse::<u16>);
        match status {
            Some(Ok(200..=299)) => Ok(stream),
            Some(Ok(status)) => Err(io::Error::other(format!("the proxy answered {status}"))),
            _ => Err(io::Error::other("the proxy did not answer in HTTP")),
        }
    }

    async fn encrypt(
        &self,
        stream: Box<dyn Stream>,
        host: &str,
        protocol: &[u8],
    ) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(bare(host).to_owned()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(self.tls.clone());
        Ok(Box::new(connector.with_alpn(vec![protocol.to_vec()]).connect(name, stream).await?))
    }
}

/// A POST of `body`. As in HTTP/1.1, a `Host` among `headers` says which site is meant.
pub fn post<'a>(url: &Uri, headers: &HeaderMap, body: &'a [u8]) -> Option<Request<&'a [u8]>> {
    let (mut url, mut headers) = (url.clone().into_parts(), headers.clone());
    if let Some(host) = headers.remove(header::HOST) {
        url.authority = Some(host.as_bytes().try_into().ok()?);
    }
    OF_CONNECTION.into_iter().for_each(|name| drop(headers.remove(name)));
    headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
    let mut request = Request::builder().method(Method::POST).uri(url).body(body).ok()?;
    *request.headers_mut() = headers;
    Some(request)
}

async fn exchange(
    stream: Box<dyn Stream>,
    request: Request<&[u8]>,
    limit: usize,
) -> Result<Response<Vec<u8>>, Failure> {
    let mut builder = h2::client::Builder::new();
    builder.enable_push(false).max_header_list_size(limit.try_into().unwrap_or(u32::MAX));
    let (mut client, connection) = builder.handshake::<_, io::Cursor<Vec<u8>>>(stream).await?;
    tokio::spawn(connection);
    let (head, body) = request.into_parts();
    let (answer, mut upload) = client.send_request(Request::from_parts(head, ()), false)?;
    upload.send_data(io::Cursor::new(body.to_vec()), true)?;

    let (mut head, mut download) = answer.await?.into_parts();
    // A server that refuses a request may reset it after its answer. That answer still counts.
    let mut body = Vec::new();
    while let Some(Ok(chunk)) = download.data().await {
        body.extend_from_slice(&chunk);
        if body.len() > limit {
            return Ok(Response::from_parts(head, body));
        }
        let _ = download.flow_control().release_capacity(chunk.len());
    }
    head.headers.extend(download.trailers().await.ok().flatten().unwrap_or_default());
    Ok(Response::from_parts(head, body))
}

async fn dial(host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect((bare(host), port)).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

/// An IPv6 address has brackets only in a URL.
fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

impl From<h2::Error> for Failure {
    fn from(error: h2::Error) -> Self {
        Self::Other(if error.is_io() { error.to_string() } else { format!("HTTP/2: {error}") })
    }
}
