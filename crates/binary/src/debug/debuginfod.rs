//! A client for servers that have files by build ID: debuginfod's, and NVIDIA's.

use std::env;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::fs::MemfdFlags;
use ureq::http::Response;
use ureq::tls::TlsConfig;
use ureq::{Agent, Body};

use super::cache::Cache;
use super::{Binary, nvidia};
use crate::{BuildId, Elf};

const MAX_CACHE_BYTES: u64 = 4 << 30;
const MAX_DOWNLOAD_BYTES: u64 = 2 << 30;
const MAX_DOWNLOAD_TIME: Duration = Duration::from_secs(600);
const MAX_CONNECT_TIME: Duration = Duration::from_secs(5);
/// Servers unpack a package before they answer, which takes a while.
const MAX_SILENCE: Duration = Duration::from_secs(30);
const MISS_LIFETIME: Duration = Duration::from_secs(600);
const MAX_LISTING_BYTES: u64 = 1 << 20;
const MAX_ID_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Artifact<'a> {
    DebugInfo,
    Executable,
    /// The symbols of the library that NVIDIA's server has under this name.
    NvidiaSymbols(&'a str),
}

/// A list of servers. The default is empty, and asks nobody.
#[derive(Debug)]
pub struct Debuginfod {
    servers: Vec<Server>,
    nvidia: Option<Server>,
    cache: Option<Cache>,
    max_bytes: u64,
    timeout: Duration,
    agent: OnceLock<Agent>,
    cancelled: Arc<AtomicBool>,
}

#[derive(Debug)]
struct Server {
    url: String,
    dead: AtomicBool,
}

impl Server {
    fn new(url: &str) -> Self {
        let scheme = if url.contains("://") { "" } else { "http://" };
        Self { url: format!("{scheme}{}", url.trim_end_matches('/')), dead: false.into() }
    }
}

/// Why a server did not deliver.
enum Failure {
    NotFound,
    /// This file cannot be had, but the next one may.
    File(String),
    /// The server is not worth asking again.
    Server(String),
}

impl Default for Debuginfod {
    fn default() -> Self {
        Self::new("")
    }
}

impl Debuginfod {
    /// The servers at `urls`, which are separated by spaces. Downloads are not kept.
    pub fn new(urls: &str) -> Self {
        // The list may also hold settings for other clients, such as `ima:enforcing`.
        let urls = urls.split_whitespace().filter(|url| !url.starts_with("ima:"));
        Self {
            servers: urls.map(Server::new).collect(),
            nvidia: None,
            cache: None,
            max_bytes: MAX_DOWNLOAD_BYTES,
            timeout: MAX_SILENCE,
            agent: OnceLock::new(),
            cancelled: Arc::default(),
        }
    }

    /// Follows `DEBUGINFOD_URLS`, `DEBUGINFOD_TIMEOUT` and `DEBUGINFOD_MAXSIZE`, with the user's cache.
    pub fn from_environment() -> Self {
        let number = |name| env::var(name).ok()?.parse::<u32>().ok().filter(|&n| n > 0);
        let size = env::var("DEBUGINFOD_MAXSIZE").ok().and_then(|size| size.parse().ok());
        let client = Self::new(&env::var("DEBUGINFOD_URLS").unwrap_or_default()).with_limits(
            size.filter(|&size| size > 0).unwrap_or(MAX_DOWNLOAD_BYTES),
            number("DEBUGINFOD_TIMEOUT").map_or(MAX_SILENCE, |n| Duration::from_secs(n.into())),
        );
        match unspool_caller::cache_folder() {
            Some(folder) => client.with_cache(folder.join("debuginfod"), MAX_CACHE_BYTES),
            None => client,
        }
    }

    /// Keeps up to `max_bytes` of downloads and misses in `folder`, which nothing else may use.
    pub fn with_cache(self, folder: PathBuf, max_bytes: u64) -> Self {
        Self { cache: Some(Cache { folder, max_bytes }), ..self }
    }

    /// Also asks NVIDIA's symbol server, at `url`, about NVIDIA's libraries.
    pub fn with_nvidia(self, url: &str) -> Self {
        Self { nvidia: Some(Server::new(url)), ..self }
    }

    /// Refuses files over `max_bytes`, and gives up on a server that is silent for `timeout`.
    pub fn with_limits(self, max_bytes: u64, timeout: Duration) -> Self {
        Self { max_bytes, timeout, ..self }
    }

    /// Whether there is anyone to ask.
    pub fn has_servers(&self) -> bool {
        !self.servers.is_empty() || self.nvidia.is_some()
    }

    /// A flag that ends the download under way, and keeps others from starting.
    pub fn canceller(&self) -> &Arc<AtomicBool> {
        &self.cancelled
    }

    /// The symbols of the library at `path`, if it is NVIDIA's and that server may be asked.
    pub(super) fn fetch_nvidia(&self, path: &Path, id: &BuildId) -> Option<Binary> {
        self.fetch(id, Artifact::NvidiaSymbols(nvidia::library_name(path)?))
    }

    pub(super) fn fetch(&self, id: &BuildId, artifact: Artifact<'_>) -> Option<Binary> {
        let (servers, kind) = match artifact {
            Artifact::DebugInfo => (&self.servers[..], "debuginfo"),
            Artifact::Executable => (&self.servers[..], "executable"),
            Artifact::NvidiaSymbols(_) => (self.nvidia.as_slice(), "sym"),
        };
        if servers.is_empty() || id.0.len() > MAX_ID_BYTES {
            return None;
        }
        let locate = |server: &Server| match artifact {
            Artifact::NvidiaSymbols(library) => {
                self.listed_file(&format!("{}/{library}/{id}", server.url))
            }
            _ => Ok(format!("{}/buildid/{id}/{kind}", server.url)),
        };
        let name = format!("{id}.{kind}");
        let cached = || self.cache.as_ref().and_then(|cache| checked(cache.open(&name)?, id));
        let download = || {
            let mut alive = servers.iter().filter(|server| !server.dead.load(Relaxed));
            alive.find_map(|server| self.ask(server, id, &name, || locate(server)))
        };
        let elf = unspool_caller::as_caller(|| Ok(cached().or_else(download)));
        let elf =
            elf.inspect_err(|error| tracing::warn!("cannot fetch {name}: {error}")).ok()??;
        let path = self.cache.as_ref().map_or(name.clone().into(), |c| c.folder.join(&name));
        Some(Binary { elf: Arc::new(elf), path, root: None })
    }

    fn ask(
        &self,
        server: &Server,
        id: &BuildId,
        name: &str,
        url: impl FnOnce() -> Result<String, Failure>,
    ) -> Option<Elf> {
        let miss = format!("{name}.{:08x}.miss", crc32fast::hash(server.url.as_bytes()));
        let cache = self.cache.as_ref();
        let age = || cache?.open(&miss)?.metadata().ok()?.modified().ok()?.elapsed().ok();
        if self.cancelled.load(Relaxed) || age().is_some_and(|age| age < MISS_LIFETIME) {
            return None;
        }
        let shown = without_password(&server.url);
        match url().and_then(|url| self.download(&url, id, name)) {
            Ok(elf) => return Some(elf),
            Err(Failure::NotFound) => cache?.keep(cache?.draft()?, &miss),
            Err(Failure::File(why)) => tracing::warn!("cannot use {name} from {shown}: {why}"),
            Err(Failure::Server(why)) => {
                if !server.dead.swap(true, Relaxed) {
                    tracing::warn!("giving up on the symbol server {shown}: {why}");
                }
            }
        }
        None
    }

    /// The URL of the symbol file in one of the folders of NVIDIA's server.
    fn listed_file(&self, folder: &str) -> Result<String, Failure> {
        let mut page = self.get(&format!("{folder}/index.html"))?.into_body();
        let page = page.with_config().limit(MAX_LISTING_BYTES).read_to_vec();
        let page = page.map_err(|error| Failure::Server(error.to_string()))?;
        let name = nvidia::symbol_file(&page).ok_or(Failure::NotFound)?;
        Ok(format!("{folder}/{name}"))
    }

    fn get(&self, url: &str) -> Result<Response<Body>, Failure> {
        self.agent().get(url).call().map_err(|error| match error {
            // Servers on object storage answer 403 for a file that they lack.
            ureq::Error::StatusCode(403 | 404 | 410) => Failure::NotFound,
            error => Failure::Server(error.to_string()),
        })
    }

    fn download(&self, url: &str, id: &BuildId, name: &str) -> Result<Elf, Failure> {
        let response = self.get(url)?;
        let too_large = || {
            Failure::File(format!("it is over {} bytes; raise DEBUGINFOD_MAXSIZE", self.max_bytes))
        };
        if response.body().content_length().is_some_and(|length| length > self.max_bytes) {
            return Err(too_large());
        }
        let local = |error: io::Error| Failure::File(error.to_string());
        let draft = self.cache.as_ref().and_then(Cache::draft);
        let file = draft.as_ref().map_or_else(unnamed_file, |draft| draft.as_file().try_clone());
        let mut file = file.map_err(local)?;
        let mut body = response.into_body().into_reader();
        let (mut buffer, mut total) = (vec![0; 1 << 16], 0);
        while let count @ 1.. =
            body.read(&mut buffer).map_err(|error| Failure::Server(error.to_string()))?
        {
            if self.cancelled.load(Relaxed) {
                return Err(Failure::Server("interrupted".into()));
            }
            total += count as u64;
            if total > self.max_bytes {
                return Err(too_large());
            }
            file.write_all(&buffer[..count]).map_err(local)?;
        }
        let elf = checked(file, id).ok_or(Failure::File("it is not that build".into()))?;
        if let (Some(cache), Some(draft)) = (&self.cache, draft) {
            cache.keep(draft, name);
        }
        Ok(elf)
    }

    fn agent(&self) -> &Agent {
        self.agent.get_or_init(|| {
            #[allow(
                deprecated,
                reason = "the other provider needs CMake, and these files are public"
            )]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let connect = Some(self.timeout.min(MAX_CONNECT_TIME));
            Agent::config_builder()
                .tls_config(
                    TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build(),
                )
                .user_agent(concat!("unspool/", env!("CARGO_PKG_VERSION")))
                .timeout_resolve(connect)
                .timeout_connect(connect)
                .timeout_per_read(Some(self.timeout))
                .timeout_global(Some(MAX_DOWNLOAD_TIME))
                .build()
                .new_agent()
        })
    }
}

fn checked(file: File, id: &BuildId) -> Option<Elf> {
    Elf::from_file(file).ok().filter(|elf| elf.build_id() == Some(id))
}

/// Where a download goes when the cache cannot be written.
fn unnamed_file() -> io::Result<File> {
    tempfile::tempfile()
        .or_else(|_| Ok(rustix::fs::memfd_create("debuginfod", MemfdFlags::CLOEXEC)?.into()))
}

fn without_password(url: &str) -> &str {
    url.rsplit_once('@').map_or(url, |(_, host)| host)
}
