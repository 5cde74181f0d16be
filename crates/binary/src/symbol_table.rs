//! An ELF file's symbol tables and dynamic relocations, read in place.

use object::elf::{self, DynamicTag, Rela64, SectionType, Sym64};
use object::read::elf::{FileHeader, GnuHashTable, HashTable, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, Pod, SectionIndex};

use crate::{Elf, ElfAddress};

type Header = elf::FileHeader64<LE>;

/// `.symtab` or `.dynsym`. Empty where the file has none, or a damaged one.
#[derive(Clone, Copy, Debug, Default)]
pub struct SymbolTable<'a> {
    entries: &'a [Sym64<LE>],
    strings: &'a [u8],
    /// The loader's index of `.dynsym`, from its start to the end of its segment.
    gnu_hash: Option<&'a [u8]>,
}

/// An entry of a [`SymbolTable`].
#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    entry: &'a Sym64<LE>,
    strings: &'a [u8],
}

impl<'a> SymbolTable<'a> {
    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The entry that a relocation refers to by `index`.
    pub fn get(&self, index: usize) -> Option<Symbol<'a>> {
        Some(Symbol { entry: self.entries.get(index)?, strings: self.strings })
    }

    /// The symbols that the file itself defines.
    pub fn defined(&self) -> impl Iterator<Item = Symbol<'a>> + use<'a> {
        self.numbered().map(|(_, symbol)| symbol)
    }

    /// The same, each with its index.
    pub fn numbered(&self) -> impl Iterator<Item = (usize, Symbol<'a>)> + use<'a> {
        let strings = self.strings;
        let all = self.entries.iter().map(move |entry| Symbol { entry, strings }).enumerate();
        all.filter(|(_, symbol)| symbol.entry.st_shndx.get(LE) != elf::SHN_UNDEF)
    }

    /// The symbol defined as `name`, a global one before a local one. Without the loader's index,
    /// this scans the table.
    pub fn find(&self, name: &str) -> Option<Symbol<'a>> {
        let candidates = Self { entries: self.chain_of(name).unwrap_or(self.entries), ..*self };
        let named = candidates.defined().filter(|symbol| symbol.is_called(name.as_bytes()));
        named.min_by_key(|symbol| symbol.entry.st_bind() == elf::STB_LOCAL)
    }

    /// The entries whose names have the same bucket as `name` in the loader's index.
    fn chain_of(&self, name: &str) -> Option<&'a [Sym64<LE>]> {
        let words = self.gnu_hash?.as_chunks().0;
        let word = |index: usize| words.get(index).map(|&it| u32::from_le_bytes(it) as usize);
        // A header and a Bloom filter come first, then the buckets, and then a word for each entry.
        let (count, first, buckets) = (word(0)?, word(1)?, 4 + 2 * word(2)?);
        let start = word(buckets + (elf::gnu_hash(name.as_bytes()) as usize).checked_rem(count)?)?;
        if start == 0 {
            return Some(&[]);
        }
        let chain = words.get(buckets + count + start.checked_sub(first)?..)?;
        self.entries.get(start..=start + chain.iter().position(|hash| hash[0] & 1 == 1)?)
    }
}

impl<'a> Symbol<'a> {
    /// Whether its name starts with `prefix`. That is quicker than finding where the name ends.
    pub fn has_prefix(&self, prefix: &[u8]) -> bool {
        let start = self.entry.st_name.get(LE) as usize;
        self.strings.get(start..).is_some_and(|name| name.starts_with(prefix))
    }

    /// Its name as stored, with the `@VERSION` that `.symtab` may add.
    pub fn versioned_name(&self) -> &'a [u8] {
        let rest = self.name_onwards();
        memchr::memchr(0, rest).map_or(&[], |end| &rest[..end])
    }

    /// Its name, mangled, without a version.
    pub fn name(&self) -> &'a [u8] {
        let name = self.versioned_name();
        memchr::memchr(b'@', name).map_or(name, |end| &name[..end])
    }

    /// Its address. For a thread-local variable, its offset in the file's TLS block.
    pub fn address(&self) -> ElfAddress {
        ElfAddress(self.entry.st_value.get(LE))
    }

    /// Its size, which hand-written assembly often leaves at zero.
    pub fn size(&self) -> u64 {
        self.entry.st_size.get(LE)
    }

    /// The entry itself, for its type, binding and section.
    pub fn entry(&self) -> &'a Sym64<LE> {
        self.entry
    }

    fn name_onwards(&self) -> &'a [u8] {
        self.strings.get(self.entry.st_name.get(LE) as usize..).unwrap_or_default()
    }

    fn is_called(&self, name: &[u8]) -> bool {
        matches!(self.name_onwards().strip_prefix(name), Some([0 | b'@', ..]))
    }
}

impl Elf {
    /// Its `.symtab`, which stripping removes.
    pub fn symbols(&self) -> SymbolTable<'_> {
        self.symbol_section(elf::SHT_SYMTAB).unwrap_or_default()
    }

    /// Its `.dynsym`, found through the program headers if no section header leads to it.
    pub fn dynamic_symbols(&self) -> SymbolTable<'_> {
        let table = self.symbol_section(elf::SHT_DYNSYM).or_else(|| self.loaded_symbols());
        SymbolTable { gnu_hash: self.dynamic_bytes(elf::DT_GNU_HASH), ..table.unwrap_or_default() }
    }

    /// The symbol that this file defines as `name` (mangled), in either table.
    pub fn find_symbol(&self, name: &str) -> Option<Symbol<'_>> {
        self.dynamic_symbols().find(name).or_else(|| self.symbols().find(name))
    }

    /// The first value of `tag` in the dynamic segment.
    pub fn dynamic_value(&self, tag: DynamicTag) -> Option<u64> {
        let mut headers = self.program_headers().iter();
        let entries = headers.find_map(|header| header.dynamic(LE, self.bytes()).ok()?)?;
        let mut entries = entries.iter().take_while(|entry| entry.d_tag.get(LE) != elf::DT_NULL);
        entries.find(|entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE))
    }

    /// The relocations of the slots that lazy PLT entries jump through.
    pub fn plt_relocations(&self) -> &[Rela64<LE>] {
        let table = self.dynamic_array(elf::DT_JMPREL, elf::DT_PLTRELSZ);
        table.or_else(|| self.relocation_section(b".rela.plt")).unwrap_or_default()
    }

    /// The other relocations applied at start-up, less the long run of relative ones.
    pub fn symbolic_relocations(&self) -> &[Rela64<LE>] {
        let table = self.dynamic_array(elf::DT_RELA, elf::DT_RELASZ);
        let table = table.or_else(|| self.relocation_section(b".rela.dyn")).unwrap_or_default();
        let relative = self.dynamic_value(elf::DT_RELACOUNT).unwrap_or(0);
        table.get(relative as usize..).unwrap_or_default()
    }

    fn relocation_section(&self, name: &[u8]) -> Option<&[Rela64<LE>]> {
        let (_, section) = self.section_headers().section_by_name(LE, name)?;
        section.data_as_array(LE, self.bytes()).ok()
    }

    fn symbol_section(&self, kind: SectionType) -> Option<SymbolTable<'_>> {
        let (sections, data) = (self.section_headers(), self.bytes());
        let table = sections.iter().find(|section| section.sh_type(LE) == kind)?;
        let strings = sections.section(SectionIndex(table.sh_link(LE) as usize)).ok()?;
        let entries = table.data_as_array(LE, data).ok()?;
        Some(SymbolTable { entries, strings: strings.data(LE, data).ok()?, gnu_hash: None })
    }

    /// Only the hash tables say how many dynamic symbols there are.
    fn loaded_symbols(&self) -> Option<SymbolTable<'_>> {
        let classic = || HashTable::<Header>::parse(LE, self.dynamic_bytes(elf::DT_HASH)?).ok();
        let gnu = || GnuHashTable::<Header>::parse(LE, self.dynamic_bytes(elf::DT_GNU_HASH)?).ok();
        let count = match classic() {
            Some(table) => table.symbol_table_length(),
            None => {
                gnu().map(|table| table.symbol_table_length(LE).unwrap_or(table.symbol_base()))?
            }
        };
        let bytes = self.dynamic_bytes(elf::DT_SYMTAB)?;
        let (entries, _) = object::slice_from_bytes(bytes, count as usize).ok()?;
        let strings = self.dynamic_array(elf::DT_STRTAB, elf::DT_STRSZ)?;
        Some(SymbolTable { entries, strings, gnu_hash: None })
    }

    fn dynamic_bytes(&self, start: DynamicTag) -> Option<&[u8]> {
        self.bytes_at(ElfAddress(self.dynamic_value(start)?))
    }

    pub(crate) fn dynamic_array<T: Pod>(
        &self,
        start: DynamicTag,
        size: DynamicTag,
    ) -> Option<&[T]> {
        let bytes = self.dynamic_bytes(start)?.get(..self.dynamic_value(size)? as usize)?;
        object::slice_from_all_bytes(bytes).ok()
    }

    /// Its section headers. Empty where they are missing or damaged.
    pub fn section_headers(&self) -> object::read::elf::SectionTable<'_, Header> {
        let header = Header::parse(self.bytes());
        header.and_then(|header| header.sections(LE, self.bytes())).unwrap_or_default()
    }

    /// Whether the file holds the contents of a section called `name`, compressed or not.
    pub fn has_section(&self, name: &str) -> bool {
        let sections = self.section_headers();
        let holds = |name: &str| {
            let section = sections.section_by_name(LE, name.as_bytes());
            section.and_then(|(_, section)| section.file_range(LE)).is_some_and(|(_, n)| n > 0)
        };
        holds(name) || name.strip_prefix(".debug_").is_some_and(|n| holds(&format!(".zdebug_{n}")))
    }
}
