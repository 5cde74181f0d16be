//! The source file of each static function, from `.symtab`. Without DWARF, nothing else tells two
//! of one name apart.

use std::cell::OnceCell;
use std::sync::Arc;

use object::elf::{STB_LOCAL, STT_FILE, STT_FUNC};
use rustc_hash::{FxHashMap, FxHashSet};
use unspool_binary::{ElfAddress, Symbol, SymbolTable};

use crate::demangle::without_clone_suffixes;

const SOURCE_ENDINGS: [&str; 6] = [".c", ".cc", ".cpp", ".cxx", ".c++", ".C"];

/// A function's name, after the index of its file if it is static.
type ScopedName<'a> = (Option<u32>, &'a [u8]);

pub(super) struct Statics<'a> {
    table: SymbolTable<'a>,
    /// In order of address, each with an index into `files`.
    functions: Vec<(ElfAddress, u32)>,
    files: Vec<Arc<str>>,
    /// Read only if a local symbol may be a piece of a function that is not static.
    names: OnceCell<FxHashSet<ScopedName<'a>>>,
}

impl<'a> Statics<'a> {
    pub fn new(table: SymbolTable<'a>) -> Self {
        let (mut functions, mut files) = (Vec::new(), Vec::new());
        let mut repeats = FxHashMap::<_, u32>::default();
        for (symbol, is_static) in scoped(table) {
            if symbol.entry().st_type() == STT_FILE {
                // The table has no folders, so the second `util.c` becomes `util.c#2`.
                let name = String::from_utf8_lossy(symbol.versioned_name());
                files.push(
                    match *repeats.entry(name.clone()).and_modify(|n| *n += 1).or_insert(1) {
                        1 => name.into(),
                        count => format!("{name}#{count}").into(),
                    },
                );
            } else if is_static {
                functions.push((symbol.address(), files.len() as u32 - 1));
            }
        }
        functions.sort_unstable();
        Self { table, functions, files, names: OnceCell::new() }
    }

    pub fn heap_bytes(&self) -> usize {
        let names = self.names.get().map_or(0, FxHashSet::capacity);
        size_of_val(&self.functions[..]) + 64 * self.files.len() + size_of::<ScopedName>() * names
    }

    /// The name of the file that defines `symbol`, if it is a static function.
    pub fn file_of(&self, symbol: Symbol<'a>) -> Option<Arc<str>> {
        let found = self.functions.binary_search_by_key(&symbol.address(), |it| it.0).ok()?;
        let file = self.functions[found].1;
        let name = std::str::from_utf8(symbol.name()).ok()?;
        let whole = without_clone_suffixes(name);
        // A piece such as `parse.cold` is local even if `parse` is not. So are the specialized
        // copies of a template, which several files may each have.
        let is_shared = || match whole.starts_with("_Z") {
            true => !whole.starts_with("_ZL") && !whole.contains("_GLOBAL__N"),
            false => self.has_name(None, whole) && !self.has_name(Some(file), whole),
        };
        let is_static = symbol.entry().st_bind() == STB_LOCAL && (whole == name || !is_shared());
        is_static.then(|| self.files[file as usize].clone())
    }

    fn has_name(&self, file: Option<u32>, name: &'a str) -> bool {
        let all = || {
            let mut files = 0;
            let entry = |(symbol, is_static): (Symbol<'a>, bool)| {
                files += u32::from(symbol.entry().st_type() == STT_FILE);
                (is_static.then(|| files - 1), symbol.name())
            };
            scoped(self.table).map(entry).collect()
        };
        self.names.get_or_init(all).contains(&(file, name.as_bytes()))
    }
}

/// The files and functions of `table`, and whether each is a static function in C or C++. A file's
/// local symbols follow the symbol that names it.
fn scoped(table: SymbolTable<'_>) -> impl Iterator<Item = (Symbol<'_>, bool)> {
    let mut in_source = false;
    table.defined().filter_map(move |symbol| match symbol.entry().st_type() {
        STT_FILE => {
            let name = symbol.versioned_name();
            in_source = SOURCE_ENDINGS.iter().any(|ending| name.ends_with(ending.as_bytes()));
            Some((symbol, false))
        }
        STT_FUNC => Some((symbol, in_source && symbol.entry().st_bind() == STB_LOCAL)),
        _ => None,
    })
}
