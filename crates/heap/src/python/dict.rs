//! Dictionaries whose keys are names, as those of modules and classes are.

use super::Runtime;
use crate::reader::Reader;

/// No namespace has more names, and no name is longer.
const MOST_ENTRIES: u64 = 1 << 20;
const LONGEST_NAME: u64 = 256;

pub struct Entry {
    pub name: String,
    /// Where the dictionary stores the address of its value.
    pub slot: u64,
}

impl Runtime {
    /// The entries of the dictionary at `dict` whose keys are strings of ASCII.
    pub(super) fn entries<'a>(
        self,
        reader: &'a Reader,
        dict: u64,
    ) -> impl Iterator<Item = Entry> + 'a {
        let (first, width, count) = self.table(reader, dict).unwrap_or_default();
        // An entry ends with its key and its value.
        (1..=count.min(MOST_ENTRIES)).filter_map(move |number| {
            let slot = first + number * width - 8;
            Some(Entry { name: self.string(reader, reader.pointer(slot - 8)?)?, slot })
        })
    }

    /// The string that the dictionary at `dict` has for `name`.
    pub(super) fn string_in(self, reader: &Reader, dict: u64, name: &str) -> Option<String> {
        let entry = self.entries(reader, dict).find(|entry| entry.name == name)?;
        self.string(reader, reader.pointer(entry.slot)?)
    }

    /// Where its entries start, the size of each, and their number. They follow a table of indices.
    fn table(self, reader: &Reader, dict: u64) -> Option<(u64, u64, u64)> {
        // A dictionary that shares its keys has its values elsewhere.
        reader.word(dict + self.header + 24).filter(|&values| values == 0)?;
        let keys = reader.pointer(dict + self.header + 16)?;
        let [_, sizes, _, fourth, fifth] = reader.words(keys)?;
        if self.has_new_keys {
            // `dk_log2_index_bytes`, and `dk_kind`, which is zero if the entries have hashes.
            let [_, index_bits, kind, ..] = sizes.to_le_bytes();
            let indices = 1 << Some(index_bits).filter(|&bits| bits < 32)?;
            return Some((keys + 32 + indices, if kind == 0 { 24 } else { 16 }, fourth));
        }
        let width = match sizes {
            ..=0xff => 1,
            0x100..=0xffff => 2,
            0x1_0000..=0xffff_ffff => 4,
            _ => return None,
        };
        Some((keys + 40 + sizes * width, 24, fifth))
    }

    /// Only a string of ASCII has its text right behind its fields.
    fn string(self, reader: &Reader, string: u64) -> Option<String> {
        let class = reader.pointer(string + self.header - 8)?;
        self.flags(reader, class).filter(|flags| flags & super::IS_STRING != 0)?;
        let length =
            reader.word(string + self.header).filter(|it| (1..=LONGEST_NAME).contains(it))?;
        let is_whole = |text: &String| text.len() as u64 == length && text.is_ascii();
        reader.text(string + self.text).filter(is_whole)
    }
}
