//! Joins what the symbol tables, the PLT, DWARF and Go's table each know about an address.

use std::cell::OnceCell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_binary::{Elf, ElfAddress, GoFunction, Symbol};
use unspool_profile::Kind;
use unspool_profile::text::Variable;

use super::dwarf::Dwarf;
use super::entries::UnwindEntries;
use super::index::SymbolIndex;
use super::plt::{Plt, Target};
use super::statics::Statics;
use super::store::Store;
use super::{FrameState, FunctionRange, variables};
use crate::SourceFrame;
use crate::demangle::{demangle, function_name, is_mangled};

pub(super) struct Sources<'a> {
    store: &'a Store,
    index: OnceCell<SymbolIndex<'a>>,
    plt: OnceCell<Plt<'a>>,
    dwarf: OnceCell<Option<Dwarf<'a>>>,
    entries: OnceCell<Option<UnwindEntries<'a>>>,
    statics: OnceCell<Statics<'a>>,
    /// Demangling costs more than the rest of a lookup, so each symbol is demangled once.
    names: FxHashMap<&'a [u8], Arc<str>>,
    texts: FxHashSet<Arc<str>>,
}

/// Estimates of the memory that a file's names take, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub symbols: usize,
    pub dwarf: usize,
}

impl Footprint {
    pub fn total(self) -> usize {
        self.symbols + self.dwarf
    }
}

impl<'a> Sources<'a> {
    pub fn new(store: &'a Store) -> Self {
        let (index, plt, dwarf, entries, statics, names, texts) = Default::default();
        Self { store, index, plt, dwarf, entries, statics, names, texts }
    }

    pub fn footprint(&self) -> Footprint {
        const BYTES_PER_NAME: usize = 160;
        let names = (self.names.len() + self.texts.len()) * BYTES_PER_NAME;
        let dwarf = self.dwarf.get().and_then(Option::as_ref).map_or(0, Dwarf::heap_bytes);
        let tables = self.index.get().map_or(0, SymbolIndex::heap_bytes)
            + self.statics.get().map_or(0, Statics::heap_bytes)
            + self.entries.get().and_then(Option::as_ref).map_or(0, UnwindEntries::heap_bytes);
        Footprint { symbols: names + tables, dwarf }
    }

    pub fn entries(&self) -> Option<&UnwindEntries<'a>> {
        self.entries.get_or_init(|| UnwindEntries::new(self.elf())).as_ref()
    }

    /// Gets ready for [`Self::frames`] at each of `addresses`.
    pub fn read_ahead(&self, addresses: &[ElfAddress]) {
        let go = self.elf().go_table();
        let is_go = |at| go.and_then(|go| go.function_at(at)).is_some_and(|it| it.is_go());
        let mut native = addresses.iter().copied().filter(|&at| !is_go(at)).peekable();
        if native.peek().is_some()
            && let Some(dwarf) = self.dwarf()
        {
            dwarf.read_ahead(native);
        }
    }

    pub fn frames(&mut self, address: ElfAddress) -> Vec<SourceFrame> {
        let Some(function) = self.elf().go_table().and_then(|go| go.function_at(address)) else {
            return self.native_frames(address);
        };
        if function.is_go() {
            return self.go_frames(&function, address, Kind::Go);
        }
        let frames = self.native_frames(address);
        if frames.is_empty() { self.go_frames(&function, address, Kind::Native) } else { frames }
    }

    pub fn checksum(&self, address: ElfAddress, path: &std::path::Path) -> Option<[u8; 16]> {
        self.dwarf()?.checksum(address, path)
    }

    fn go_frames(
        &mut self,
        function: &GoFunction,
        address: ElfAddress,
        kind: Kind,
    ) -> Vec<SourceFrame> {
        let frames = function.frames_at(address);
        let count = frames.len();
        let frames = frames.into_iter().enumerate().map(|(depth, frame)| SourceFrame {
            function: Some(intern(&mut self.texts, frame.function)),
            file: frame.file.map(|path| intern(&mut self.texts, path)),
            line: frame.line,
            inlined: depth + 1 < count,
            kind,
            ..SourceFrame::default()
        });
        frames.collect()
    }

    fn native_frames(&mut self, address: ElfAddress) -> Vec<SourceFrame> {
        let symbol = self.index().covering(address).or_else(|| self.sizeless_symbol(address));
        if symbol.is_none()
            && let Some(name) = self.plt().entry_at(address).and_then(|to| self.plt_name(to))
        {
            return vec![SourceFrame::named(name.into())];
        }
        let dwarf = self.dwarf.get_or_init(|| Dwarf::load(self.store));
        let mut scopes = dwarf.as_ref().map_or(Vec::new(), |dwarf| dwarf.scopes(address));
        if scopes.is_empty() && symbol.is_some() {
            scopes.push(Default::default());
        }
        // A mangled name in DWARF is exact. A plain one may be unqualified, or a private alias.
        if let Some(outer) = scopes.last_mut().filter(|outer| !outer.name.is_some_and(is_mangled)) {
            outer.name = symbol.map(|symbol| symbol.name()).or(outer.name);
        }
        if let Some(outer) = scopes.last_mut().filter(|outer| outer.defined_in.is_none()) {
            let statics = || Statics::new(self.store.symbol_file().symbols());
            outer.defined_in = symbol.and_then(|it| self.statics.get_or_init(statics).file_of(it));
        }
        let count = scopes.len();
        let frames = scopes.into_iter().enumerate().map(|(depth, scope)| SourceFrame {
            function: scope.name.map(|name| {
                self.names.entry(name).or_insert_with(|| function_name(name).into()).clone()
            }),
            file: scope.file.map(|path| intern(&mut self.texts, path)),
            line: scope.line,
            defined_in: scope.defined_in,
            first_line: scope.first_line,
            inlined: depth + 1 < count,
            kind: Kind::Native,
        });
        frames.collect()
    }

    /// The symbol without a size at which the unwind entry around `address` starts.
    fn sizeless_symbol(&self, address: ElfAddress) -> Option<Symbol<'a>> {
        let start = self.entries()?.start_of(address)?;
        self.index()
            .covering(start)
            .filter(|symbol| symbol.address() == start && symbol.size() == 0)
    }

    pub fn find(&self, name: &str) -> Option<(ElfAddress, u64)> {
        let symbol = self.elf().find_symbol(name);
        let symbol = symbol.or_else(|| self.store.symbol_file().symbols().find(name))?;
        Some((symbol.address(), symbol.size()))
    }

    pub fn variables(&self, frames: &[FrameState<'_>]) -> Vec<Vec<Variable>> {
        self.dwarf().map(|dwarf| variables::of_frame(dwarf, frames)).unwrap_or_default()
    }

    pub fn variable_at(&self, address: ElfAddress) -> Option<(String, u64, u64)> {
        let all = self
            .store
            .symbol_file()
            .symbols()
            .defined()
            .chain(self.elf().dynamic_symbols().defined());
        let mut variables =
            all.filter(|symbol| symbol.entry().st_type() == object::elf::STT_OBJECT);
        variables.find_map(|symbol| {
            let offset = address.offset_from(symbol.address()).filter(|&it| it < symbol.size())?;
            Some((function_name(symbol.name()), offset, symbol.size()))
        })
    }

    pub fn functions(&self) -> Vec<FunctionRange> {
        let symbols = self.index().all().map(|(range, symbol)| {
            let name = demangle(&String::from_utf8_lossy(symbol.name())).into_owned();
            FunctionRange { range, name }
        });
        let stubs =
            self.plt().entries().filter(|(at, _)| self.index().covering(at.start).is_none());
        let stubs =
            stubs.filter_map(|(range, to)| Some(FunctionRange { range, name: self.plt_name(to)? }));
        let mut functions: Vec<_> = symbols.chain(stubs).collect();
        if let Some(go) = self.elf().go_table() {
            let is_go = |address| go.function_at(address).is_some_and(|it| it.is_go());
            functions.retain(|function| !is_go(function.range.start));
            let lacks_symbol =
                |it: &GoFunction| self.index().covering(it.addresses().start).is_none();
            let listed = go.functions().filter(|it| it.is_go() || lacks_symbol(it));
            functions.extend(
                listed.map(|it| FunctionRange { range: it.addresses(), name: it.name().into() }),
            );
        }
        functions.sort_by_key(|function| function.range.start);
        functions
    }

    fn plt_name(&self, target: Target<'a>) -> Option<String> {
        let symbol = match target {
            Target::Symbol(name) => name,
            Target::Resolver(address) => self.index().resolved_by(address)?.name(),
        };
        Some(function_name(symbol) + "@plt")
    }

    fn elf(&self) -> &'a Elf {
        &self.store.binary.elf
    }

    fn dwarf(&self) -> Option<&Dwarf<'a>> {
        self.dwarf.get_or_init(|| Dwarf::load(self.store)).as_ref()
    }

    fn index(&self) -> &SymbolIndex<'a> {
        self.index.get_or_init(|| SymbolIndex::new(self.elf(), self.store.symbol_file()))
    }

    fn plt(&self) -> &Plt<'a> {
        self.plt.get_or_init(|| Plt::new(self.elf()))
    }
}

fn intern(known: &mut FxHashSet<Arc<str>>, text: &str) -> Arc<str> {
    known.get(text).cloned().unwrap_or_else(|| {
        let text = Arc::<str>::from(text);
        known.insert(text.clone());
        text
    })
}
