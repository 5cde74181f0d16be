//! Owns the files and decompressed sections that the parsed tables borrow from.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::sync::Arc;

use typed_arena::Arena;
use unspool_binary::{Binary, DebugSearch, Elf};

pub(super) struct Store {
    pub binary: Binary,
    pub search: Arc<DebugSearch>,
    /// A larger `.debug_info` is not read.
    pub dwarf_limit: u64,
    /// Whether the sections that say where variables are get read.
    pub has_variables: bool,
    debug: OnceCell<Option<Binary>>,
    mini: OnceCell<Option<Elf>>,
    files: Arena<Arc<Elf>>,
    watched: RefCell<Vec<Binary>>,
    sections: Arena<Vec<u8>>,
    section_bytes: Cell<usize>,
}

impl Store {
    pub fn new(binary: Binary, search: Arc<DebugSearch>, dwarf_limit: u64) -> Self {
        Self {
            watched: vec![binary.clone()].into(),
            binary,
            search,
            dwarf_limit,
            has_variables: false,
            debug: OnceCell::new(),
            mini: OnceCell::new(),
            files: Arena::new(),
            sections: Arena::new(),
            section_bytes: 0.into(),
        }
    }

    pub fn debug_file(&self) -> Option<&Binary> {
        let find = || self.search.debug_file(&self.binary).inspect(|found| self.watch(found));
        self.debug.get_or_init(find).as_ref()
    }

    /// The file whose `.symtab` is the best to be had.
    pub fn symbol_file(&self) -> &Elf {
        let own = &*self.binary.elf;
        let has_symbols = |elf: &&Elf| !elf.symbols().is_empty();
        let debug = self.debug_file().map(|debug| &*debug.elf).filter(has_symbols);
        let mini = || self.mini.get_or_init(|| own.mini_debug_info()).as_ref();
        debug.or(Some(own).filter(has_symbols)).or_else(mini).unwrap_or(own)
    }

    /// Keeps one more file for as long as the store lives.
    pub fn keep(&self, file: Binary) -> &Elf {
        self.watch(&file);
        self.files.alloc(file.elf)
    }

    /// The section's decompressed bytes, or none.
    pub fn section<'a>(&'a self, elf: &'a Elf, name: &str) -> &'a [u8] {
        match elf.section(name).map(|section| section.data) {
            Some(Cow::Borrowed(bytes)) => bytes,
            Some(Cow::Owned(bytes)) => self.own(bytes),
            None => &[],
        }
    }

    /// Like [`Self::section`], for a file that is not kept.
    pub fn copy_section(&self, elf: &Elf, name: &str) -> &[u8] {
        elf.section(name).map_or(&[], |section| self.own(section.data.into_owned()))
    }

    /// A file in use that is no longer what it was.
    pub fn changed_file(&self) -> Option<PathBuf> {
        let watched = self.watched.borrow();
        watched.iter().find(|file| file.elf.has_changed()).map(|file| file.path.clone())
    }

    /// The size of the sections that are held in memory.
    pub fn heap_bytes(&self) -> usize {
        self.section_bytes.get()
    }

    pub fn release_pages(&self) {
        self.watched.borrow().iter().for_each(|file| file.elf.release_pages());
    }

    /// Keeps `bytes` for as long as the store lives.
    pub fn own(&self, bytes: Vec<u8>) -> &[u8] {
        self.section_bytes.update(|total| total + bytes.len());
        self.sections.alloc(bytes)
    }

    fn watch(&self, file: &Binary) {
        self.watched.borrow_mut().push(file.clone());
    }
}
