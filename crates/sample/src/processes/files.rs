//! The files that processes map, each opened once and as soon as it is seen.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_binary::{Binary, DebugSearch, Elf, Error, Root};
use unspool_target::{Backing, FileId, Mapping, open_mapped_file, own_vdso};
use unspool_unwind::{Contents, Module};

/// How many files may stay open although nothing uses them.
const SPARE_FILES: usize = 256;
/// For how long, in a long run. An open file keeps its space on disk, and its file system mounted.
const SPARE_TIME: Duration = Duration::from_secs(60);
/// How much memory the rules of all files may take, in a long run.
const RULE_BYTES: usize = 8 << 20;

pub struct Files {
    /// By the numbers that `stat` gives. An open file keeps its inode, so no other can take them.
    /// With each, when it was last seen in use.
    modules: FxHashMap<FileId, (Arc<Module>, Instant)>,
    /// For a mapping's numbers that are not those of `stat`, the files that have had them. On
    /// btrfs, a file in each subvolume can.
    aliases: FxHashMap<FileId, FxHashSet<FileId>>,
    /// Files in memory that hold a JIT's code. .NET maps another piece of one for every few methods.
    generated: FxHashSet<FileId>,
    vdso: Option<Arc<Module>>,
    search: Arc<DebugSearch>,
    sweep_at: usize,
    warned: FxHashSet<FileId>,
    is_quiet: bool,
}

impl Files {
    pub fn new(search: &DebugSearch) -> Self {
        // A download would hold up sampling, so servers are asked only for names, at the end.
        let search = Arc::new(search.without_servers());
        let vdso = own_vdso().map(|elf| Binary { elf, path: "[vdso]".into(), root: None });
        let vdso = vdso.map(|binary| Arc::new(Module::new(binary, None)));
        Self {
            modules: FxHashMap::default(),
            aliases: FxHashMap::default(),
            generated: FxHashSet::default(),
            vdso,
            search,
            sweep_at: SPARE_FILES,
            warned: FxHashSet::default(),
            is_quiet: false,
        }
    }

    /// Ends the warnings. On a whole machine, most unreadable files are never in a sample.
    pub fn stay_quiet(&mut self) {
        self.is_quiet = true;
    }

    /// What `mapping` holds. `root` is asked for only if its numbers do not name a known file.
    pub fn contents(
        &mut self,
        (pid, tid): (u32, u32),
        mapping: &Mapping,
        root: impl FnOnce() -> Option<Arc<Root>>,
    ) -> Contents {
        let (path, id) = match &mapping.backing {
            Backing::File { path, id: Some(id), .. } => (path, *id),
            // A 32-bit process has another vDSO, and has it below 4 GiB.
            Backing::Vdso if mapping.range.start.0 >> 32 != 0 => {
                return self.vdso.clone().map_or(Contents::Missing, Contents::Module);
            }
            Backing::Anonymous => return Contents::Generated,
            _ => return Contents::Missing,
        };
        if let Some(module) = self.known(id) {
            return Contents::Module(module);
        }
        let is_in_memory = matches!(Contents::of_unreadable(path), Contents::Generated);
        if is_in_memory && self.generated.contains(&id) {
            return Contents::Generated;
        }
        let root = root();
        let module = match open_mapped_file(pid, tid, mapping, root.as_deref()) {
            Ok(file) => self.add(file, id, (path, root)),
            Err(error) => root.and_then(|it| self.seen_before(id, path, &it)).ok_or(error.into()),
        };
        match module {
            Ok(module) => Contents::Module(module),
            Err(Error::NotElf) => {
                let is_kept = is_in_memory && self.generated.len() < SPARE_FILES;
                self.generated.extend(is_kept.then_some(id));
                Contents::Generated
            }
            Err(error) => {
                let contents = Contents::of_unreadable(path);
                let is_news = matches!(contents, Contents::Missing) && !self.is_quiet;
                if is_news && self.warned.len() < SPARE_FILES && self.warned.insert(id) {
                    tracing::warn!("cannot read {}, so stacks end there: {error}", path.display());
                }
                contents
            }
        }
    }

    fn known(&mut self, id: FileId) -> Option<Arc<Module>> {
        let (module, used) = self.modules.get_mut(&id).filter(|it| !it.0.elf().has_changed())?;
        *used = Instant::now();
        Some(module.clone())
    }

    /// The module for `file`, which a mapping knows as `mapped`.
    fn add(
        &mut self,
        file: File,
        mapped: FileId,
        (path, root): (&Path, Option<Arc<Root>>),
    ) -> Result<Arc<Module>, Error> {
        let id = FileId::of(&file)?;
        if let Some(module) = self.known(id) {
            return Ok(module);
        }
        let binary = Binary { elf: Arc::new(Elf::from_file(file)?), path: path.into(), root };
        let module = unspool_runtimes::module(binary, Some(self.search.clone()));
        self.sweep();
        self.modules.insert(id, (module.clone(), Instant::now()));
        if id != mapped {
            self.aliases.entry(mapped).or_default().insert(id);
        }
        Ok(module)
    }

    /// A file that can no longer be opened, but was with these numbers, at this path and root.
    fn seen_before(
        &mut self,
        mapped: FileId,
        path: &Path,
        root: &Arc<Root>,
    ) -> Option<Arc<Module>> {
        let is_same = |id: &&FileId| {
            let binary = self.modules.get(id).map(|(module, _)| module.binary());
            binary.is_some_and(|it| {
                it.path == path && it.root.as_ref().is_some_and(|it| Arc::ptr_eq(it, root))
            })
        };
        let mut same = self.aliases.get(&mapped)?.iter().filter(is_same);
        let only = *same.next().filter(|_| same.next().is_none())?;
        self.known(only)
    }

    /// Closes the files that have long been unused, and gives back the others' pages. The
    /// largest tables are dropped if need be: the kernel has its own copy.
    pub fn trim(&mut self) {
        let now = Instant::now();
        self.generated.clear();
        self.modules.retain(|_, (module, used)| {
            if Arc::strong_count(module) > 1 {
                *used = now;
            }
            now - *used < SPARE_TIME
        });
        self.forget_aliases();
        let mut modules: Vec<_> = self.modules.values().map(|(module, _)| module).collect();
        modules.sort_by_cached_key(|module| module.table_bytes());
        let mut kept = 0;
        for module in modules {
            module.elf().release_pages();
            kept += module.table_bytes();
            if kept > RULE_BYTES {
                module.shed();
            }
        }
    }

    fn forget_aliases(&mut self) {
        self.aliases.retain(|_, files| {
            files.retain(|id| self.modules.contains_key(id));
            !files.is_empty()
        });
    }

    fn sweep(&mut self) {
        if self.modules.len() >= self.sweep_at {
            self.modules.retain(|_, (module, _)| Arc::strong_count(module) > 1);
            self.sweep_at = self.modules.len() + SPARE_FILES;
            self.forget_aliases();
        }
    }
}
