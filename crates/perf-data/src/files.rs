//! Finding the very files that the recorded processes had mapped.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashMap;
use unspool_binary::{Binary, BuildId, DebugSearch, Root};
use unspool_symbols::{Allowance, JitProcess, PerfMap};
use unspool_target::{Backing, own_vdso};
use unspool_unwind::Contents;

use crate::features::Features;
use crate::records::Mapped;
use crate::starts::Starts;

const VDSO: &str = "[vdso]";

/// A file as the recording knows it: its path, and its build ID or else its inode.
type Key = (PathBuf, Option<BuildId>, Option<u64>);

pub struct Files<'a> {
    features: &'a Features<'a>,
    is_from_here: bool,
    written: Option<SystemTime>,
    pub starts: Starts,
    pub search: &'a Arc<DebugSearch>,
    known: FxHashMap<Key, Contents>,
    /// The build IDs of the files that were not found. A path that had several has none.
    missing: FxHashMap<PathBuf, Option<BuildId>>,
}

impl<'a> Files<'a> {
    pub fn new(
        features: &'a Features<'a>,
        written: Option<SystemTime>,
        search: &'a Arc<DebugSearch>,
    ) -> Self {
        let (starts, known, missing) = Default::default();
        Self {
            features,
            is_from_here: features.is_from_here(),
            written,
            starts,
            search,
            known,
            missing,
        }
    }

    pub fn contents(&mut self, mapped: &Mapped) -> Contents {
        let (path, inode) = match &mapped.mapping.backing {
            Backing::File { path, .. }
                if path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") =>
            {
                return Contents::Generated;
            }
            Backing::File { path, id, .. } => (&**path, id.map(|id| id.inode)),
            Backing::Vdso => (Path::new(VDSO), None),
            Backing::Anonymous => return Contents::Generated,
        };
        let id = mapped.build_id.as_ref().or_else(|| self.features.build_id(path));
        let key = (path.to_owned(), id.cloned(), inode);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let found = match id {
            Some(id) => self.by_build_id(path, id),
            None => self.unchanged(path, inode),
        };
        let contents = match found {
            Some(found) => {
                let search = Some(self.search.clone());
                Contents::Module(unspool_runtimes::module(
                    Binary { path: path.into(), ..found },
                    search,
                ))
            }
            None => {
                let known = self.missing.entry(path.into()).or_insert(id.cloned());
                *known = known.take().filter(|known| Some(known) == id);
                Contents::Missing
            }
        };
        self.known.entry(key).or_insert(contents).clone()
    }

    /// The build ID of a file that was not found.
    pub fn wanted_build(&self, path: &Path) -> Option<&BuildId> {
        self.missing.get(path)?.as_ref()
    }

    /// The names that a process has given its generated code, if it ran on this machine.
    pub fn perf_map(&self, pid: i32) -> Option<PerfMap> {
        let (root, uid) = (Arc::new(Root::new("/").ok()?), rustix::process::geteuid().as_raw());
        let started = self.written.and_then(|written| self.starts.before(pid, written));
        let started = started.unwrap_or(UNIX_EPOCH);
        let pid = pid.try_into().ok().filter(|_| self.is_from_here)?;
        let mut map = PerfMap::new(JitProcess { root, pid, uid, started });
        // Its lines have no times, so an address that has had two names gets neither.
        if !map.refresh(&Allowance::default(), || 1) {
            return None;
        }
        // A later map is not refused, since Java's is commonly written after the recording.
        let path = format!("/tmp/perf-{pid}.map");
        let modified = Path::new(&path).metadata().and_then(|it| it.modified()).ok();
        if modified.zip(self.written).is_some_and(|(modified, written)| modified > written) {
            tracing::warn!(
                "{path} was written after the recording, so its names are wrong if another process \
                 has had that ID since"
            );
        }
        Some(map)
    }

    fn by_build_id(&self, path: &Path, id: &BuildId) -> Option<Binary> {
        // A debug file alone has neither code nor unwind information.
        let is_right = |found: &Binary| {
            let has_code = found.elf.segments().iter().any(|it| it.executable && it.file_size > 0);
            // perf keeps at most 20 bytes of an ID.
            has_code && found.elf.build_id().is_some_and(|own| own.0.starts_with(&id.0))
        };
        let in_perfs_cache = || {
            let hex = id.to_string();
            let folder =
                unspool_caller::home()?.join(".debug/.build-id").join(&hex[..2]).join(&hex[2..]);
            Binary::open(folder.join(if path == VDSO { "vdso" } else { "elf" }), None).ok()
        };
        (self.at(path).filter(is_right))
            .or_else(|| in_perfs_cache().filter(is_right))
            .or_else(|| self.search.same_build(path, id).filter(is_right))
    }

    /// The file at `path`, if nothing suggests that it has changed since the recording.
    fn unchanged(&self, path: &Path, inode: Option<u64>) -> Option<Binary> {
        let is_older = || {
            let found = path.metadata().ok()?;
            let is_same = inode.is_none_or(|inode| inode == found.ino());
            Some(
                is_same
                    && self
                        .written
                        .is_none_or(|written| found.modified().is_ok_and(|it| it <= written)),
            )
        };
        // Whoever names a sysroot says that it holds the right files.
        let is_vouched_for = self.search.sysroot.is_some() && path != VDSO;
        let is_trusted =
            is_vouched_for || self.is_from_here && (path == VDSO || is_older() == Some(true));
        self.at(path).filter(|_| is_trusted)
    }

    fn at(&self, path: &Path) -> Option<Binary> {
        match path == VDSO {
            true => Some(Binary { elf: own_vdso()?, path: path.into(), root: None }),
            false => Binary::open(path, self.search.sysroot.as_ref()).ok(),
        }
    }
}
