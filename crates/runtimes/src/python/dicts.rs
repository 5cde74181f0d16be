//! Dictionaries, and what is kept in them: attributes and modules.

use super::objects::{Objects, flag};

/// The bits of `tp_flags` that say where an instance keeps its attributes.
const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;
/// In `PyTypeObject`.
const TYPE_DICT_OFFSET: u64 = 272;
/// How many words into an interpreter's state its modules can be.
const MODULES_REACH: u64 = 1536;

impl Objects<'_> {
    /// The keys and values among a dictionary's first `limit` entries.
    pub fn items(&self, dict: u64, limit: u64) -> Option<Vec<(u64, u64)>> {
        let keys = self.has_flag(dict, flag::DICT).then(|| self.pointer(dict, 16))??;
        self.entries(keys, self.pointer(dict, 24), limit)
    }

    /// The value that a dictionary has for a string.
    pub fn get(&self, dict: u64, key: &str) -> Option<u64> {
        self.find(self.items(dict, u64::MAX)?, key)
    }

    /// An instance's own attribute.
    pub fn attribute(&self, object: u64, name: &str) -> Option<u64> {
        let (class, minor) = (self.class(object)?, self.layout.minor_version);
        let flags = self.flags(class);
        if minor < 11 || flags & MANAGED_DICT == 0 {
            let offset = self.field(class, TYPE_DICT_OFFSET).filter(|it| it.cast_signed() > 0)?;
            return self.get(self.word(object, offset)?, name);
        }
        // Until a program asks for the dictionary, there are only values, and the type has the keys.
        let before = |bytes: u64| self.word(object, bytes.wrapping_neg());
        let dict = before(if self.layout.is_free_threaded() { 8 } else { 24 })?;
        let values = match minor {
            11 if dict == 0 => before(32)?,
            12 if dict & 1 == 1 => dict.wrapping_add(1),
            13.. if dict == 0 && flags & INLINE_VALUES != 0 => {
                object.wrapping_add(self.size(class)?)
            }
            _ => return self.get(dict, name),
        };
        let keys = self.pointer(
            class,
            match minor {
                11 => 856,
                12..=14 => 864,
                _ => 872,
            },
        )?;
        self.find(self.entries(keys, Some(values), u64::MAX)?, name)
    }

    /// `sys.modules`. Its place in the interpreter's state changes between releases and builds.
    pub fn modules(&self, interpreter: u64) -> Option<u64> {
        let is_modules = |&dict: &u64| {
            let first = self.items(dict, 16).and_then(|items| self.find(items, "sys"));
            first.and_then(|sys| self.type_name(sys)).is_some_and(|name| name == "module")
        };
        (0..MODULES_REACH).map_while(|index| self.word(interpreter, 8 * index)).find(is_modules)
    }

    /// A global variable of a module that has been imported.
    pub fn global(&self, modules: u64, module: &str, name: &str) -> Option<u64> {
        self.get(self.field(self.get(modules, module)?, 0)?, name)
    }

    fn find(&self, items: Vec<(u64, u64)>, name: &str) -> Option<u64> {
        let is_it = |key| {
            self.length(key) == Some(name.len() as u64)
                && self.text(key).is_some_and(|it| it == name)
        };
        items.into_iter().find(|&(key, _)| is_it(key)).map(|(_, value)| value)
    }

    /// `PyDictKeysObject` is a header, a hash table of indices, and the entries. If there are
    /// `values`, then several dictionaries share the keys.
    fn entries(&self, keys: u64, values: Option<u64>, limit: u64) -> Option<Vec<(u64, u64)>> {
        let shape = self.word(keys, 8)?;
        let (count, start, words) = if self.layout.minor_version <= 10 {
            let index_bytes = match shape {
                ..=0xff => 1,
                0x100..=0xffff => 2,
                _ => 4,
            };
            (self.word(keys, 32)?, shape.checked_mul(index_bytes)?.checked_add(40)?, 3)
        } else {
            // Where all keys are strings, an entry has no hash.
            let words = if shape >> 16 & 0xff == 0 { 3 } else { 2 };
            (self.word(keys, 24)?, 32 + 1u64.checked_shl((shape >> 8 & 0xff) as u32)?, words)
        };
        let entries = self.words(keys.wrapping_add(start), count.min(limit).checked_mul(words)?)?;
        // From 3.13 the values start with their count, which can be less than that of the keys.
        let (first, room) = match values.filter(|_| self.layout.minor_version >= 13) {
            Some(values) => (1, self.word(values, 0)? & 0xff),
            None => (0, u64::MAX),
        };
        let item = |(entry, index): (&[u64], u64)| {
            let &[key, own] = entry.last_chunk()?;
            let value =
                values.map_or(Some(own), |values| self.word(values, 8 * (first + index)))?;
            (key != 0 && value != 0).then_some((key, value))
        };
        Some(entries.chunks(words as usize).zip(0..room).filter_map(item).collect())
    }
}
