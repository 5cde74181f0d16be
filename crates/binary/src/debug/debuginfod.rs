//! A client for servers that have files by build ID: debuginfod's, and NVIDIA's.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rustix::fs::MemfdFlags;
use unspool_http::HeaderMap;
use unspool_http::headers::{self, Source};

use super::cache::Cache;
use super::download::{Downloader, Failure};
use super::{Binary, nvidia};
use crate::{BuildId, Elf, Root};

const MAX_CACHE_BYTES: u64 = 4 << 30;
const MISS_LIFETIME: Duration = Duration::from_secs(600);
const MAX_LISTING_BYTES: u64 = 1 << 20;
const MAX_ID_BYTES: usize = 64;
/// A server is given up once this many files in a row have failed.
const MAX_FAILURES: u32 = 3;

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
    /// Where elfutils keeps what other tools have downloaded. It is only read.
    elfutils_cache: Option<PathBuf>,
    downloader: Downloader,
}

#[derive(Debug)]
struct Server {
    url: String,
    headers: HeaderMap,
    failures: AtomicU32,
}

impl Server {
    fn new(url: &str, headers: HeaderMap) -> Self {
        let scheme = if url.contains("://") { "" } else { "http://" };
        Self { url: format!("{scheme}{}", url.trim_end_matches('/')), headers, failures: 0.into() }
    }

    fn is_alive(&self) -> bool {
        self.failures.load(Relaxed) < MAX_FAILURES
    }
}

impl Default for Debuginfod {
    fn default() -> Self {
        Self::new("")
    }
}

impl Debuginfod {
    /// The servers at `urls`, which are separated by spaces. Downloads are not kept.
    pub fn new(urls: &str) -> Self {
        let variable = |name: &str| (name == "DEBUGINFOD_URLS").then(|| urls.to_owned());
        Self::from_variables(&variable, None)
    }

    /// Follows elfutils' variables and the proxy's, with the user's cache.
    pub fn from_environment() -> Self {
        Self::from_variables(&|name| std::env::var(name).ok(), unspool_caller::cache_folder())
    }

    /// The same, with the variables that `variable` gives. `own_cache` is unspool's cache folder.
    pub fn from_variables(
        variable: &dyn Fn(&str) -> Option<String>,
        own_cache: Option<PathBuf>,
    ) -> Self {
        let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let file = variable("DEBUGINFOD_HEADERS_FILE").map(|path| Source::HeaderFile(path.into()));
        let headers = headers::gather(file.as_slice()).unwrap_or_else(|error| {
            tracing::warn!("ignoring DEBUGINFOD_HEADERS_FILE: {error}");
            HeaderMap::new()
        });
        let urls = variable("DEBUGINFOD_URLS").unwrap_or_default();
        // The list may also hold settings for other clients, such as `ima:enforcing`.
        let urls = urls.split_whitespace().filter(|url| !url.starts_with("ima:"));
        let (folder, elfutils_cache) = match variable("DEBUGINFOD_CACHE_PATH") {
            Some(path) => (Some(Path::new(&path).join("unspool")), Some(path.into())),
            None => {
                let beside = own_cache.as_ref().map(|own| own.with_file_name("debuginfod_client"));
                (own_cache.map(|own| own.join("debuginfod")), beside)
            }
        };
        Self {
            servers: urls.map(|url| Server::new(url, headers.clone())).collect(),
            nvidia: None,
            cache: folder.map(|folder| Cache { folder, max_bytes: MAX_CACHE_BYTES }),
            elfutils_cache,
            downloader: Downloader::new(&variable),
        }
    }

    /// Keeps up to `max_bytes` of downloads and misses in `folder`, which nothing else may use.
    pub fn with_cache(self, folder: PathBuf, max_bytes: u64) -> Self {
        Self { cache: Some(Cache { folder, max_bytes }), ..self }
    }

    /// Also asks NVIDIA's symbol server, at `url`, about NVIDIA's libraries.
    pub fn with_nvidia(self, url: &str) -> Self {
        Self { nvidia: Some(Server::new(url, HeaderMap::new())), ..self }
    }

    /// Refuses files over `max_bytes`, and gives up on a server that is silent for `timeout`.
    pub fn with_limits(mut self, max_bytes: u64, timeout: Duration) -> Self {
        (self.downloader.max_bytes, self.downloader.silence) = (max_bytes, Some(timeout));
        self
    }

    /// Whether there is anyone to ask.
    pub fn has_servers(&self) -> bool {
        !self.servers.is_empty() || self.nvidia.is_some()
    }

    /// A flag that ends the download under way, and keeps others from starting.
    pub fn canceller(&self) -> &Arc<AtomicBool> {
        &self.downloader.cancelled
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
        let from_elfutils = || {
            let folder = Root::new(self.elfutils_cache.as_ref()?).ok()?;
            checked(folder.open(format!("{id}/{kind}")).ok()?, id)
        };
        let download = || {
            let mut alive = servers.iter().filter(|server| server.is_alive());
            alive.find_map(|server| self.ask(server, id, &name, || locate(server)))
        };
        let elf =
            unspool_caller::as_caller(|| Ok(cached().or_else(from_elfutils).or_else(download)));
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
        url: impl Fn() -> Result<String, Failure>,
    ) -> Option<Elf> {
        let miss = format!("{name}.{:08x}.miss", crc32fast::hash(server.url.as_bytes()));
        let cache = self.cache.as_ref();
        let age = || cache?.open(&miss)?.metadata().ok()?.modified().ok()?.elapsed().ok();
        if self.canceller().load(Relaxed) || age().is_some_and(|age| age < MISS_LIFETIME) {
            return None;
        }
        let shown = without_password(&server.url);
        let outcome = self.downloader.retrying(|| self.download(&url()?, server, id, name));
        let count = |failures| server.failures.fetch_add(failures, Relaxed);
        match outcome {
            Ok(_) | Err(Failure::NotFound) => server.failures.store(0, Relaxed),
            Err(Failure::File(ref why)) => tracing::warn!("cannot use {name} from {shown}: {why}"),
            Err(Failure::Passing(ref why)) if count(1) + 1 < MAX_FAILURES => {
                tracing::warn!("cannot get {name} from {shown}: {why}");
            }
            Err(Failure::Passing(ref why) | Failure::Server(ref why)) => {
                if count(MAX_FAILURES) <= MAX_FAILURES {
                    tracing::warn!("giving up on the symbol server {shown}: {why}");
                }
            }
        }
        if let Err(Failure::NotFound) = outcome {
            cache?.keep(cache?.draft()?, &miss);
        }
        outcome.ok()
    }

    /// The URL of the symbol file in one of the folders of NVIDIA's server.
    fn listed_file(&self, folder: &str) -> Result<String, Failure> {
        let (url, mut page) = (format!("{folder}/index.html"), Vec::new());
        self.downloader.copy(&url, &HeaderMap::new(), MAX_LISTING_BYTES, &mut page)?;
        let name = nvidia::symbol_file(&page).ok_or(Failure::NotFound)?;
        Ok(format!("{folder}/{name}"))
    }

    fn download(&self, url: &str, from: &Server, id: &BuildId, name: &str) -> Result<Elf, Failure> {
        let draft = self.cache.as_ref().and_then(Cache::draft);
        let file = draft.as_ref().map_or_else(unnamed_file, |draft| draft.as_file().try_clone());
        let mut file = file.map_err(|error| Failure::File(error.to_string()))?;
        self.downloader.copy(url, &from.headers, self.downloader.max_bytes, &mut file)?;
        let elf = checked(file, id).ok_or(Failure::File("it is not that build".into()))?;
        if let (Some(cache), Some(draft)) = (&self.cache, draft) {
            cache.keep(draft, name);
        }
        Ok(elf)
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
