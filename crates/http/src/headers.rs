//! The headers that a user adds to each request. Any of their values may be a secret.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use crate::error::{Result, error};

const MAX_FILE_BYTES: u64 = 64 << 10;
/// Headers that the protocol itself sets.
const RESERVED: [&str; 4] =
    ["content-type", "content-length", "content-encoding", "transfer-encoding"];
/// Hiding a shorter word would only garble a message.
const MIN_SECRET_BYTES: usize = 3;

/// Where headers come from. A later source replaces an earlier one's header.
pub enum Source {
    /// One header.
    Header {
        /// Where it was given, for a message.
        origin: String,
        /// Its name.
        name: String,
        /// Its value.
        value: String,
    },
    /// A file with a header on each line.
    HeaderFile(PathBuf),
    /// A file with a bearer token.
    TokenFile(PathBuf),
}

impl Source {
    /// Authorization by a token.
    pub fn bearer(origin: String, token: &str) -> Self {
        Self::Header { origin, name: "authorization".into(), value: format!("Bearer {token}") }
    }

    /// Authorization by a name and a password.
    pub fn basic(origin: String, (user, password): &(String, String)) -> Self {
        let value = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
        Self::Header { origin, name: "authorization".into(), value }
    }

    /// Parses `Name: value` or `Name=value`.
    pub fn line(origin: String, line: &str) -> Result<Self> {
        let Some((name, value)) = line.split_once([':', '=']) else {
            return Err(error!("{origin} is not NAME: VALUE"));
        };
        Ok(Self::Header { origin, name: name.trim().into(), value: value.trim().into() })
    }

    fn add_to(&self, headers: &mut HeaderMap) -> Result<()> {
        match self {
            Self::Header { origin, name, value } => {
                let name = HeaderName::try_from(name)
                    .map_err(|_| error!("{origin} has a name that no header can have"))?;
                if RESERVED.contains(&name.as_str()) {
                    return Err(error!("{origin} sets {name}, which is the protocol's to set"));
                }
                let value = HeaderValue::try_from(value).ok().filter(|_| value.is_ascii());
                let mut value = value
                    .ok_or_else(|| error!("{origin} has a character that no header can hold"))?;
                value.set_sensitive(true);
                headers.insert(name, value);
                Ok(())
            }
            Self::HeaderFile(path) => (read(path)?.lines().map(str::trim).zip(1..))
                .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
                .try_for_each(|(line, number)| {
                    Self::line(format!("line {number} of {}", path.display()), line)?
                        .add_to(headers)
                }),
            Self::TokenFile(path) => match read(path)?.trim() {
                "" => Err(error!("{} holds no token", path.display())),
                token => Self::bearer(path.display().to_string(), token).add_to(headers),
            },
        }
    }
}

/// The headers of `sources`, with their files as they are now.
pub fn gather(sources: &[Source]) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    sources.iter().try_for_each(|source| source.add_to(&mut headers))?;
    Ok(headers)
}

fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|cause| error!("cannot read {}: {cause}", path.display()))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(error!("{} is too large to go into headers", path.display()));
    }
    // Some editors begin a file with a byte order mark.
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Takes each word of the headers' values, and each of `others`, out of `message`, since a server
/// may quote what it was sent.
pub fn redact(message: &str, headers: &HeaderMap, others: &[&str]) -> String {
    let values = headers.values().filter_map(|value| value.to_str().ok());
    let words = values.flat_map(str::split_whitespace).filter(|w| !["Bearer", "Basic"].contains(w));
    let mut secrets: Vec<_> = words.chain(others.iter().copied()).collect();
    secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
    // One secret may hold another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().fold(message.to_owned(), |message, secret| message.replace(secret, "…"))
}
