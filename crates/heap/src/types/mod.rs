//! What a block holds, as far as its first words tell.

mod cxx;

use rustc_hash::FxHashMap;
use unspool_target::Target;

use self::cxx::Vtables;
use crate::census::Block;
use crate::ranges::{Ranges, Span, span};
use crate::reader::Reader;
use crate::window::Head;
use crate::{python, swift};

/// How many answers are kept. A heap can hold any number of words that only look promising.
const REMEMBERED: usize = 1 << 20;
/// A block has room for this many numbers of types.
const MOST_TYPES: usize = (1 << 24) - 1;

/// A place in [`Types::all`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeId(pub u32);

#[derive(Debug, Default)]
pub struct Type {
    pub name: String,
    /// How far into its block an object starts.
    pub start: u64,
    /// Whether the two words before that are links of a collector's.
    pub has_links: bool,
    /// Where in its block it has a pointer that does not hold what it points to.
    pub weak: Option<u64>,
    pub fields: Fields,
}

/// Where in its block an object's fields end. What follows is left over from an earlier block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fields {
    #[default]
    Unknown,
    Fixed(u64),
    /// After `fixed` bytes come as many words as the bits of `mask` say in the word `count_at`.
    Items {
        count_at: u64,
        mask: u64,
        fixed: u64,
    },
}

impl Type {
    /// Where in its block it has a collector's links. They hold nothing, nor does a pointer to them.
    #[inline]
    pub fn links(&self) -> Span {
        if self.has_links { self.start - 16..self.start } else { 0..0 }
    }

    /// The address of each object among `blocks` whose type is the one of `all` that has `name`.
    pub fn objects<'a>(
        name: &str,
        all: &'a [Self],
        blocks: &'a [Block],
    ) -> impl Iterator<Item = u64> + 'a {
        let found = (0..).map(TypeId).zip(all).find(|(_, own)| own.name == name);
        found.into_iter().flat_map(move |(id, own)| {
            blocks
                .iter()
                .filter(move |it| it.type_id() == Some(id))
                .map(|it| it.address + own.start)
        })
    }
}

/// The languages other than C++ whose objects a process can have.
#[derive(Clone, Copy, Default)]
pub struct Languages {
    pub swift: bool,
    pub python: Option<python::Runtime>,
}

impl Languages {
    pub fn of(target: &Target) -> Self {
        Self { swift: swift::is_present(target), python: python::Runtime::find(target) }
    }
}

/// What a word in a block's head has turned out to mean.
#[derive(Clone, Copy)]
struct Meaning {
    id: TypeId,
    /// Where in a block such an object starts, and the size of the smallest block that can hold one.
    start: u64,
    smallest: u64,
    /// Whether a reference count must follow. Swift's own tables hold pointers to classes too.
    is_counted: bool,
}

pub struct Types<'a> {
    pub all: Vec<Type>,
    reader: &'a Reader<'a>,
    files: Ranges,
    vtables: Vtables,
    swift: Option<swift::Names<'a>>,
    python: Option<python::Runtime>,
    /// By a block's first word, and by the address of a Python class.
    native: FxHashMap<u64, Option<Meaning>>,
    classes: FxHashMap<u64, Option<Meaning>>,
    by_name: FxHashMap<String, TypeId>,
}

impl<'a> Types<'a> {
    pub fn new(reader: &'a Reader<'a>, languages: Languages) -> Self {
        let target: &Target = reader.target;
        let files = target.programs().flat_map(|file| target.mappings_of(file)).map(span).collect();
        let (swift, python) =
            (languages.swift.then(|| swift::Names::new(reader)), languages.python);
        let (all, vtables, native, classes, by_name) = Default::default();
        Self { all, reader, files, vtables, swift, python, native, classes, by_name }
    }

    #[inline]
    pub fn of(&mut self, size: u64, head: &Head) -> Option<TypeId> {
        if let Some(id) = self.python.and_then(|python| self.of_python(python, size, head)) {
            return Some(id);
        }
        let [first, second, ..] = *head;
        (first.is_multiple_of(8) && first >= 4096).then(|| self.of_native(size, first, second))?
    }

    fn of_native(&mut self, size: u64, first: u64, second: u64) -> Option<TypeId> {
        let may_be_swift = self.swift.is_some() && swift::is_reference_count(second);
        if !may_be_swift && self.files.around(first).is_none() {
            return None;
        }
        let found = self.native.get(&first).copied().unwrap_or_else(|| self.learn(first));
        let fits = |it: &Meaning| it.smallest <= size && (may_be_swift || !it.is_counted);
        found.filter(fits).map(|found| found.id)
    }

    fn of_python(&mut self, python: python::Runtime, size: u64, head: &Head) -> Option<TypeId> {
        python.candidates(head).take_while(|&(start, _)| start < size).find_map(|(start, class)| {
            let found = self.classes.get(&class).copied();
            let found = found.unwrap_or_else(|| self.learn_class(python, class))?;
            let fits = found.start == start && found.smallest <= size;
            (fits && !python.is_no_count(self.reader, head[start as usize / 8])).then_some(found.id)
        })
    }

    fn learn(&mut self, word: u64) -> Option<Meaning> {
        self.reader.mapping(word)?;
        let class = self.vtables.class(self.reader, word).map(|name| (name, 8));
        let is_counted = class.is_none();
        let found =
            class.or_else(|| self.swift.as_mut()?.of_object(word)).and_then(|(name, smallest)| {
                let id = self.add(Type { name, ..Type::default() })?;
                Some(Meaning { id, start: 0, smallest, is_counted })
            });
        remember(&mut self.native, word, found)
    }

    fn learn_class(&mut self, python: python::Runtime, address: u64) -> Option<Meaning> {
        self.reader.mapping(address)?;
        let found = python.class(self.reader, address).and_then(|(new, smallest)| {
            Some(Meaning { start: new.start, id: self.add(new)?, smallest, is_counted: false })
        });
        remember(&mut self.classes, address, found)
    }

    /// Types of one name count as one.
    fn add(&mut self, new: Type) -> Option<TypeId> {
        let next = Some(self.all.len()).filter(|&count| count < MOST_TYPES)?;
        let id = *self.by_name.entry(new.name.clone()).or_insert(TypeId(next as u32));
        match self.all.get_mut(id.0 as usize) {
            Some(known) => {
                known.has_links &= new.has_links && known.start == new.start;
                known.fields =
                    if known.fields == new.fields { new.fields } else { Fields::Unknown };
            }
            None => self.all.push(new),
        }
        Some(id)
    }
}

fn remember(
    known: &mut FxHashMap<u64, Option<Meaning>>,
    word: u64,
    found: Option<Meaning>,
) -> Option<Meaning> {
    if known.len() >= REMEMBERED {
        known.clear();
    }
    known.insert(word, found);
    found
}
