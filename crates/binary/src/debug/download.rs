//! Getting one file from a server, within the limits that elfutils' variables set.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use unspool_http::{Client, HeaderMap, Proxies, Timeouts, TlsFiles};

use crate::Root;

const MAX_CONNECT_TIME: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Why a server did not deliver.
pub enum Failure {
    NotFound,
    /// This file cannot be had, but the next one may.
    File(String),
    /// The server or the way to it has a fault that may pass.
    Passing(String),
    /// The server is not worth asking again.
    Server(String),
}

impl From<unspool_http::Failure> for Failure {
    fn from(failure: unspool_http::Failure) -> Self {
        match failure {
            // The user has waited long enough.
            unspool_http::Failure::Timeout => Self::Server(failure.to_string()),
            _ => Self::Passing(failure.to_string()),
        }
    }
}

#[derive(Debug)]
pub struct Downloader {
    pub max_bytes: u64,
    /// How long a server may send nothing. It may be unpacking a package before it answers.
    pub silence: Option<Duration>,
    max_time: Option<Duration>,
    retries: u64,
    proxies: Proxies,
    client: OnceLock<Result<Client, unspool_http::Error>>,
    pub cancelled: Arc<AtomicBool>,
}

impl Downloader {
    /// As in elfutils, a limit of zero or less is no limit.
    pub fn new(variable: &dyn Fn(&str) -> Option<String>) -> Self {
        let number = |name, default: u64| {
            let Some(text) = variable(name) else { return default };
            let number = text.trim().parse::<i64>().map(|number| number.max(0) as u64);
            number.unwrap_or_else(|_| {
                tracing::warn!("ignoring {name}, since it is not a whole number");
                default
            })
        };
        let limit = |name, default| Some(number(name, default)).filter(|&limit| limit > 0);
        let seconds = |seconds: u64| Duration::from_secs(seconds.min(u32::MAX.into()));
        Self {
            max_bytes: limit("DEBUGINFOD_MAXSIZE", 2 << 30).unwrap_or(i64::MAX as u64),
            silence: limit("DEBUGINFOD_TIMEOUT", 90).map(seconds),
            max_time: limit("DEBUGINFOD_MAXTIME", 600).map(seconds),
            retries: number("DEBUGINFOD_RETRY_LIMIT", 2),
            proxies: Proxies::new(variable),
            client: OnceLock::new(),
            cancelled: Arc::default(),
        }
    }

    /// Repeats `attempt` while its failure may pass, up to the limit.
    pub fn retrying<T>(&self, attempt: impl Fn() -> Result<T, Failure>) -> Result<T, Failure> {
        let mut pause = FIRST_PAUSE;
        for _ in 0..self.retries {
            match attempt() {
                Err(Failure::Passing(why)) if !self.cancelled.load(Relaxed) => {
                    tracing::debug!("asking a symbol server again, after: {why}");
                }
                outcome => return outcome,
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        attempt()
    }

    /// Writes what is at `url` to `sink`, unless it is over `max_bytes`.
    pub fn copy(
        &self,
        url: &str,
        headers: &HeaderMap,
        max_bytes: u64,
        sink: &mut dyn Write,
    ) -> Result<(), Failure> {
        let mut source: Box<dyn Read> = match url.strip_prefix("file://") {
            Some(path) => Box::new(open(path)?),
            None => Box::new(self.get(url, headers, max_bytes)?),
        };
        let (mut buffer, mut total) = (vec![0; 1 << 16], 0);
        while let count @ 1.. = source.read(&mut buffer).map_err(unspool_http::Failure::from)? {
            if self.cancelled.load(Relaxed) {
                return Err(Failure::Server("interrupted".into()));
            }
            total += count as u64;
            if total > max_bytes {
                return Err(too_large(max_bytes));
            }
            sink.write_all(&buffer[..count]).map_err(|error| Failure::File(error.to_string()))?;
        }
        Ok(())
    }

    fn get(
        &self,
        url: &str,
        headers: &HeaderMap,
        max_bytes: u64,
    ) -> Result<impl Read + use<>, Failure> {
        let client = self.client.get_or_init(|| {
            let connect = self.silence.map(|silence| silence.min(MAX_CONNECT_TIME));
            let timeouts = Timeouts { connect, silence: self.silence, whole: self.max_time };
            Client::new(&TlsFiles::default(), self.proxies.clone(), timeouts)
        });
        let client = client.as_ref().map_err(|error| Failure::Server(error.to_string()))?;
        let mut headers = headers.clone();
        // elfutils' server then answers 406, and need not send what would be refused.
        headers.insert("x-debuginfod-maxsize", max_bytes.into());
        let (head, body) = client.get(url, &headers)?.into_parts();
        match head.status.as_u16() {
            200 if body.content_length().is_none_or(|length| length <= max_bytes) => {
                Ok(body.into_reader())
            }
            200 | 406 => Err(too_large(max_bytes)),
            // Servers on object storage answer 403 for a file that they lack.
            403 | 404 | 410 => Err(Failure::NotFound),
            408 | 429 | 500.. => Err(Failure::Passing(head.status.to_string())),
            _ => Err(Failure::Server(head.status.to_string())),
        }
    }
}

fn open(path: &str) -> Result<File, Failure> {
    Root::open_own(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Failure::NotFound,
        _ => Failure::File(error.to_string()),
    })
}

fn too_large(max_bytes: u64) -> Failure {
    Failure::File(format!("it is over {max_bytes} bytes; raise DEBUGINFOD_MAXSIZE"))
}
