//! The flags that give headers and certificates, and which server each is for.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use unspool_http::Origin;
use unspool_http::headers::Source;

use crate::error::{Result, error};

/// The values of those flags. One that begins with `URL=` is for the server at that URL alone.
#[derive(Default)]
pub struct ServerFlags {
    /// Each is `Name: value`.
    pub headers: Vec<OsString>,
    /// Files with one such header on each line.
    pub header_files: Vec<OsString>,
    /// A file with a bearer token.
    pub token_files: Vec<OsString>,
    /// The authorities to trust instead of the system's, in PEM.
    pub ca_certs: Vec<OsString>,
    /// The agent's own certificate, in PEM.
    pub client_certs: Vec<OsString>,
    /// Its key.
    pub client_keys: Vec<OsString>,
}

/// What the flags say for one server.
pub struct OwnFlags {
    pub headers: Vec<Source>,
    pub ca_cert: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
}

impl ServerFlags {
    /// Fails if it is not clear which of `all` servers a credential is for.
    pub(super) fn for_server(&self, server: &Origin, all: &[&Origin]) -> Result<OwnFlags> {
        let choice = Choice { server, all };
        let files = choice.values("--header-file", &self.header_files)?;
        let mut headers: Vec<_> =
            files.into_iter().map(|(_, path)| Source::HeaderFile(path.into())).collect();
        headers.extend(choice.file("--token-file", &self.token_files)?.map(Source::TokenFile));
        for (position, line) in choice.values("--header", &self.headers)? {
            let origin = format!("--header number {position}");
            headers.push(Source::line(origin, &line.to_string_lossy())?);
        }
        Ok(OwnFlags {
            headers,
            ca_cert: choice.file(CA_CERT, &self.ca_certs)?,
            client_cert: choice.file("--client-cert", &self.client_certs)?,
            client_key: choice.file("--client-key", &self.client_keys)?,
        })
    }
}

/// The one flag that is no credential, and so may be for every server at once.
const CA_CERT: &str = "--ca-cert";

struct Choice<'a> {
    server: &'a Origin,
    all: &'a [&'a Origin],
}

impl Choice<'_> {
    /// The values of `flag` that are for this server, each with its position from 1.
    fn values<'a>(&self, flag: &str, given: &'a [OsString]) -> Result<Vec<(usize, &'a OsStr)>> {
        let mut own = Vec::new();
        for (text, position) in given.iter().zip(1..) {
            let (owner, value) = match split_url(text) {
                Some((owner, value)) => (owner, value),
                None if flag == CA_CERT || self.all.iter().all(|other| *other == self.server) => {
                    (Some(self.server.clone()), &**text)
                }
                None => {
                    return Err(error!(
                        "there are several servers, so say which one {flag} is for: \
                         write {flag} URL=…, and repeat it for each server that needs it"
                    ));
                }
            };
            if !self.all.iter().any(|server| Some(*server) == owner.as_ref()) {
                return Err(error!(
                    "the URL in {flag} number {position} is none of the servers; \
                     its scheme, host and port must be the same"
                ));
            }
            own.extend((owner.as_ref() == Some(self.server)).then_some((position, value)));
        }
        Ok(own)
    }

    fn file(&self, flag: &str, given: &[OsString]) -> Result<Option<PathBuf>> {
        match self.values(flag, given)?[..] {
            [] => Ok(None),
            [(_, path)] => Ok(Some(path.into())),
            _ => Err(error!("{flag} is given twice for one server")),
        }
    }
}

/// Splits `URL=VALUE`. The server is `None` if the URL is not well formed.
fn split_url(text: &OsStr) -> Option<(Option<Origin>, &OsStr)> {
    let bytes = text.as_bytes();
    let (url, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == b'=')?);
    let url = String::from_utf8_lossy(url).to_ascii_lowercase();
    (url.starts_with("http://") || url.starts_with("https://"))
        .then(|| (Origin::parse(&url), OsStr::from_bytes(&rest[1..])))
}
