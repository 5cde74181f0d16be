//! CPython's objects, read from outside. Their layout is recognized from the interpreter's own types.
//!
//! ```text
//! | dict and weak references | the collector's links | count | type | ...
//!   if the class manages them  if it is a container    the object starts here
//! ```
//!
//! A free-threaded build has no such links, and four words before an object's fields.

mod dict;
mod globals;
mod lists;

use unspool_target::{Target, TargetFile};

pub use self::globals::{Global, globals};
pub use self::lists::used_items;
use crate::reader::{ADDRESS_BITS, Reader};
use crate::types::{Fields, Type};
use crate::window::Head;

/// The offsets of a type's fields, counted from the end of its header.
const NAME: u64 = 8;
const BASIC_SIZE: u64 = 16;
const ITEM_SIZE: u64 = 24;
const FLAGS: u64 = 152;
const BASE: u64 = 240;
const DICT: u64 = 248;

/// Bits of `tp_flags`.
const INLINE_VALUES: u64 = 1 << 2;
const MANAGED: u64 = 3 << 3;
const HEAP_TYPE: u64 = 1 << 9;
const READY: u64 = 1 << 12;
const HAS_GC: u64 = 1 << 14;
const IS_STRING: u64 = 1 << 28;
const IS_TYPE: u64 = 1 << 31;

/// The names of the types of weak references, which changed in 3.10.
const WEAK: [&str; 6] = [
    "weakref.ReferenceType",
    "weakref.ProxyType",
    "weakref.CallableProxyType",
    "weakref",
    "weakproxy",
    "weakcallableproxy",
];

/// The types that have no objects in them, and frames, which keep old values beyond their stacks.
const WITHOUT_FIELDS: [&str; 5] = ["str", "bytes", "int", "float", "frame"];

/// The CPython in a process.
#[derive(Clone, Copy, Debug)]
pub struct Runtime {
    /// `PyType_Type`.
    type_type: u64,
    /// Up to 3.10, `PyFrame_Type`. A function keeps its last frame, with a count of zero.
    kept_frames: Option<u64>,
    /// The size of `PyObject`.
    header: u64,
    /// Where a string of ASCII has its text.
    text: u64,
    /// Whether it is 3.11 or later, which have other tables of keys.
    has_new_keys: bool,
}

impl Runtime {
    pub fn find(target: &Target) -> Option<Self> {
        let reader = Reader::new(target);
        // A program can have a copy of its library's variable, and then only the copy is used.
        let places = |name: &'static str| {
            let is_library =
                |file: &TargetFile| target.executable().is_none_or(|it| it.index != file.index);
            let libraries = target.programs().filter(move |file| is_library(file));
            let files = target.executable().into_iter().chain(libraries);
            files.filter_map(move |file| {
                let symbol = target.binary(file).ok()?.elf.dynamic_symbols().find(name)?;
                Some(symbol.address().0.wrapping_add(target.load_bias(file)?) & ADDRESS_BITS)
            })
        };
        let type_type = places("PyType_Type").next()?;
        let is_its_own = |header: &u64| reader.word(type_type + header - 8) == Some(type_type);
        let header = [16, 32].into_iter().find(is_its_own)?;
        // Strings lost two fields in 3.12.
        let string_size = reader.word(places("PyUnicode_Type").next()? + header + BASIC_SIZE)?;
        let text = header + if string_size > header + 48 { 32 } else { 24 };
        let has_new_keys = places("Py_Version").next().is_some();
        let kept_frames = places("PyFrame_Type").next().filter(|_| !has_new_keys);
        Some(Self { type_type, kept_frames, header, text, has_new_keys })
    }

    /// Each place in a block at which an object may start, and what would be its type.
    #[inline]
    pub fn candidates(self, head: &Head) -> impl Iterator<Item = (u64, u64)> {
        [0, 2, 4].into_iter().filter_map(move |index| {
            let (is_alive, class) = match (self.header, &head[index..]) {
                // The count has 32 bits. From 3.14, the top 16 bits of its word are flags.
                (16, &[count, class, ..]) => {
                    (count as u32 != 0 && (count >> 32) as u16 == 0, class)
                }
                // The owning thread, its count, and that of the others above two bits of state.
                (_, &[owner, local, shared, class, ..]) => {
                    let is_owner = owner == 0 || (owner >= 4096 && owner.is_multiple_of(8));
                    (is_owner && (local >> 32 != 0 || shared.cast_signed() >> 2 > 0), class)
                }
                _ => return None,
            };
            ((is_alive || Some(class) == self.kept_frames)
                && class >= 4096
                && class.is_multiple_of(8))
            .then_some((8 * index as u64, class))
        })
    }

    /// Whether what would be an object's count of references is itself the address of an object,
    /// as in a list of classes. That can be, where a program is loaded at a low address.
    #[inline]
    pub fn is_no_count(self, reader: &Reader, word: u64) -> bool {
        self.header == 16
            && word >= 1 << 22
            && word.is_multiple_of(8)
            && reader.mapping(word).is_some()
            && reader.pointer(word + 8).is_some_and(|class| self.is_type(reader, class))
    }

    /// The class at `address`, if there is one, and the smallest block that an instance can have.
    pub fn class(self, reader: &Reader, address: u64) -> Option<(Type, u64)> {
        let flags = self.flags(reader, address).filter(|_| self.is_type(reader, address))?;
        let has_links = flags & HAS_GC != 0 && self.header == 16;
        let start = 16 * (u64::from(has_links) + u64::from(flags & MANAGED != 0));
        // Most strings are smaller than their type says, and a few other objects lack a last field.
        let basic_size = reader.word(address + self.header + BASIC_SIZE)?.min(1 << 32);
        let size = if flags & IS_STRING != 0 { self.text } else { basic_size.saturating_sub(8) };
        let mut name = self.name(reader, address)?;
        if flags & HEAP_TYPE != 0
            && !name.contains('.')
            && let Some(module) = self.module_of(reader, address).filter(|it| it != "builtins")
        {
            name = format!("{module}.{name}");
        }
        let base = |class: &u64| reader.pointer(class + self.header + BASE);
        let mut names =
            std::iter::successors(Some(address), base).take(8).map(|it| self.name(reader, it));
        let is_weak = names.any(|name| name.is_some_and(|name| WEAK.contains(&&*name)));
        let weak = is_weak.then_some(start + self.header);
        let (fixed, item) = (start + basic_size, reader.word(address + self.header + ITEM_SIZE)?);
        let fields = match item {
            _ if WITHOUT_FIELDS.contains(&&*name) => Fields::Fixed(start + self.header),
            // The values follow a word whose first byte says how many there is room for.
            0 if flags & INLINE_VALUES != 0 => {
                Fields::Items { count_at: fixed, mask: 0xff, fixed: fixed + 8 }
            }
            0 if flags & IS_TYPE == 0 => Fields::Fixed(fixed),
            // A named tuple of the interpreter's has more items than it counts.
            8 if name == "tuple" => {
                Fields::Items { count_at: start + self.header, mask: u32::MAX.into(), fixed }
            }
            _ => Fields::Unknown,
        };
        Some((Type { name, start, has_links, weak, fields }, start + size.max(self.header)))
    }

    /// A type's type is a subclass of `type`, whose own type is itself.
    fn is_type(self, reader: &Reader, address: u64) -> bool {
        let class_of = |object: &u64| reader.pointer(object + self.header - 8);
        let makes_types =
            |class: &u64| self.flags(reader, *class).is_some_and(|it| it & IS_TYPE != 0);
        let classes = std::iter::successors(class_of(&address), class_of).take(8);
        classes.take_while(makes_types).any(|class| class == self.type_type)
    }

    fn flags(self, reader: &Reader, class: u64) -> Option<u64> {
        reader.word(class + self.header + FLAGS).filter(|flags| flags & READY != 0)
    }

    fn name(self, reader: &Reader, class: u64) -> Option<String> {
        reader.text(reader.pointer(class + self.header + NAME)?).filter(|name| !name.is_empty())
    }

    fn module_of(self, reader: &Reader, class: u64) -> Option<String> {
        self.string_in(reader, reader.pointer(class + self.header + DICT)?, "__module__")
    }
}
