//! What a block holds, as far as its first words tell.

mod cxx;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use unspool_target::Target;

use self::cxx::Vtables;
use crate::ranges::{Ranges, span};
use crate::reader::Reader;
use crate::swift;

/// How many answers are kept. A heap can hold any number of words that only look promising.
const REMEMBERED: usize = 1 << 20;

/// A place in the list of names that [`Types::into_names`] returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeId(pub u32);

pub struct Types<'a> {
    reader: &'a Reader<'a>,
    files: Ranges,
    vtables: Vtables,
    swift: Option<swift::Names<'a>>,
    /// By first word: the type, and how large a block it needs.
    known: FxHashMap<u64, Option<(TypeId, u64)>>,
    names: IndexSet<String>,
}

impl<'a> Types<'a> {
    pub fn new(reader: &'a Reader<'a>, has_swift: bool) -> Self {
        let target: &Target = reader.target;
        let files = target.programs().flat_map(|file| target.mappings_of(file)).map(span).collect();
        let swift = has_swift.then(|| swift::Names::new(reader));
        let (vtables, known, names) = Default::default();
        Self { reader, files, vtables, swift, known, names }
    }

    #[inline]
    pub fn of(&mut self, size: u64, [first, second]: [u64; 2]) -> Option<TypeId> {
        if !first.is_multiple_of(8) || first < 4096 {
            return None;
        }
        let may_be_swift = self.swift.is_some() && swift::is_reference_count(second);
        if !may_be_swift && self.files.around(first).is_none() {
            return None;
        }
        let found = self.known.get(&first).copied().unwrap_or_else(|| self.learn(first));
        found.filter(|&(_, needed)| needed <= size).map(|(id, _)| id)
    }

    fn learn(&mut self, word: u64) -> Option<(TypeId, u64)> {
        self.reader.mapping(word)?;
        let class = self.vtables.class(self.reader, word).map(|name| (name, 8));
        let found = class.or_else(|| self.swift.as_mut()?.of_object(word));
        let found = found.map(|(name, size)| (TypeId(self.names.insert_full(name).0 as u32), size));
        if self.known.len() >= REMEMBERED {
            self.known.clear();
        }
        self.known.insert(word, found);
        found
    }

    pub fn into_names(self) -> Vec<String> {
        self.names.into_iter().collect()
    }
}
