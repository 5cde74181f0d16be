//! Names for the addresses of one ELF file, from whichever sources it has.

mod definitions;
mod dwarf;
mod entries;
mod index;
mod info;
mod plt;
mod sources;
mod statics;
mod store;
mod units;
mod variables;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use unspool_binary::{Binary, DebugSearch, ElfAddress};
use unspool_profile::Module;
use unspool_profile::text::Variable;

use self::sources::Sources;
use self::store::Store;
pub use self::variables::FrameState;
use crate::SourceFrame;

self_cell::self_cell! {
    struct Loaded {
        owner: Store,
        #[not_covariant]
        dependent: Sources,
    }
}

/// The names in one file. Nothing is read, searched for or downloaded until it is needed.
pub struct FileSymbols {
    loaded: Loaded,
    changed: bool,
}

/// A stretch of code with a symbol of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionRange {
    /// The addresses that it covers.
    pub range: Range<ElfAddress>,
    /// Its demangled name. A piece that the compiler split off keeps its suffix, such as `.cold`.
    pub name: String,
}

impl FileSymbols {
    /// The names in `binary` and in whatever `search` finds for it.
    pub fn new(binary: Binary, search: Arc<DebugSearch>) -> Self {
        Self::with_limit(binary, search, u64::MAX)
    }

    /// The same, but with no lines and no inlined calls if `.debug_info` has more than `bytes`.
    pub(crate) fn with_limit(binary: Binary, search: Arc<DebugSearch>, bytes: u64) -> Self {
        let loaded = Loaded::new(Store::new(binary, search, bytes), |store| Sources::new(store));
        Self { loaded, changed: false }
    }

    /// Like [`Self::new`], for [`Self::variables`].
    pub fn with_variables(binary: Binary, search: Arc<DebugSearch>) -> Self {
        let mut store = Store::new(binary, search, u64::MAX);
        store.has_variables = true;
        Self { loaded: Loaded::new(store, |store| Sources::new(store)), changed: false }
    }

    /// The variables of each function that [`Self::lookup`] gives for the first of `frames`. The
    /// rest are its callers in this file, which may know what they passed to it.
    pub fn variables(&mut self, frames: &[FrameState<'_>]) -> Vec<Vec<Variable>> {
        self.read(|sources| sources.variables(frames))
    }

    /// The name of the global or static variable that holds `address`, the offset into it, and its size.
    pub fn variable_at(&mut self, address: ElfAddress) -> Option<(String, u64, u64)> {
        self.read(|sources| sources.variable_at(address))
    }

    pub(crate) fn footprint(&self) -> sources::Footprint {
        let mut footprint = self.loaded.with_dependent(|_, sources| sources.footprint());
        footprint.dwarf += self.loaded.borrow_owner().heap_bytes();
        footprint
    }

    /// Stops holding in memory what has been read of its files.
    pub(crate) fn release_pages(&self) {
        self.loaded.borrow_owner().release_pages();
    }

    /// The file that the names are for.
    pub fn binary(&self) -> &Binary {
        &self.loaded.borrow_owner().binary
    }

    /// The functions that `address` lies in, innermost first. Empty if nothing is known.
    pub fn lookup(&mut self, address: ElfAddress) -> Vec<SourceFrame> {
        self.read(|sources| sources.frames(address))
    }

    /// [`Self::lookup`] for each of `addresses`. It is faster, and takes less memory.
    pub fn lookup_all(&mut self, addresses: &[ElfAddress]) -> Vec<Vec<SourceFrame>> {
        let mut frames: Vec<_> = self.read(|sources| {
            sources.read_ahead(addresses);
            addresses.iter().map(|&at| sources.frames(at)).collect()
        });
        frames.resize(addresses.len(), Vec::new());
        frames
    }

    /// The MD5 of the source file at `path`, as it was when the code at `address` was compiled.
    pub fn checksum(&mut self, address: ElfAddress, path: &Path) -> Option<[u8; 16]> {
        self.read(|sources| sources.checksum(address, path))
    }

    /// Where the function around `address` starts, by its unwind entry. A stripped file has those.
    pub fn function_start(&mut self, address: ElfAddress) -> Option<ElfAddress> {
        self.read(|sources| sources.entries()?.start_of(address))
    }

    /// The code that each unwind entry covers, in order of address.
    pub fn unwind_entries(&mut self) -> Vec<Range<ElfAddress>> {
        self.read(|sources| sources.entries().map(|entries| entries.all()).unwrap_or_default())
    }

    /// Given what [`Self::lookup_all`] has found, calls each function that has no name after the
    /// address at which it starts, so that all of its addresses count together.
    pub(crate) fn add_stand_ins(
        &mut self,
        addresses: &[ElfAddress],
        found: &mut [Vec<SourceFrame>],
    ) {
        let start = |sources: &Sources, (&address, frames): (&ElfAddress, &Vec<SourceFrame>)| {
            let is_named = frames.last().is_some_and(|outer| outer.function.is_some());
            if is_named { None } else { sources.entries()?.start_of(address) }
        };
        let starts: Vec<_> = self
            .read(|sources| addresses.iter().zip(&*found).map(|it| start(sources, it)).collect());
        let path = self.binary().path.to_string_lossy();
        for (frames, start) in found.iter_mut().zip(starts) {
            let Some(start) = start else { continue };
            let function = Some(Module::stand_in(&path, start.0).into());
            let outer = frames.pop().unwrap_or_default();
            frames.push(SourceFrame { function, ..outer });
        }
    }

    /// The address and size of the function or variable whose mangled name is `name`. The debug
    /// file is searched for only if the file's own tables lack it.
    pub fn find(&mut self, name: &str) -> Option<(ElfAddress, u64)> {
        self.read(|sources| sources.find(name))
    }

    /// Every function and PLT entry, in order of address. Aliases appear once.
    pub fn functions(&mut self) -> Vec<FunctionRange> {
        self.read(|sources| sources.functions())
    }

    /// What was read counts only if the files were still the same afterwards.
    fn read<T: Default>(&mut self, read: impl FnOnce(&mut Sources) -> T) -> T {
        if self.changed {
            return T::default();
        }
        let result = self.loaded.with_dependent_mut(|_, sources| read(sources));
        let Some(path) = self.loaded.borrow_owner().changed_file() else { return result };
        tracing::warn!("{} changed while it was in use, so it gives no names", path.display());
        self.changed = true;
        T::default()
    }
}
