//! What a file's relocations and its tables of ops say. Each release numbers its ops anew.

use std::borrow::Cow;

use unspool_binary::{Arch, Elf, ElfAddress};

/// An op's type has nine bits.
const MAX_OPS: u64 = 512;

pub struct Tables<'a> {
    elf: &'a Elf,
    relocations: Cow<'a, [u8]>,
    op_names: Vec<ElfAddress>,
    op_functions: Vec<ElfAddress>,
}

impl<'a> Tables<'a> {
    pub fn of(elf: &'a Elf) -> Self {
        let relocations = elf.section(".rela.dyn").map(|section| section.data).unwrap_or_default();
        let mut tables = Self { elf, relocations, op_names: Vec::new(), op_functions: Vec::new() };
        tables.op_names = tables.pointers("PL_op_name").unwrap_or_default();
        tables.op_functions = tables.pointers("PL_ppaddr").unwrap_or_default();
        tables
    }

    /// The number of the op called `name`.
    pub fn op(&self, name: &str) -> Option<u16> {
        let rest = |&at: &ElfAddress| self.elf.bytes_at(at)?.strip_prefix(name.as_bytes());
        let is_it = |at| rest(at).is_some_and(|rest| rest.first() == Some(&0));
        self.op_names.iter().position(is_it).map(|number| number as u16)
    }

    /// Where the function that runs that op starts.
    pub fn op_function(&self, name: &str) -> Option<ElfAddress> {
        self.op_functions.get(usize::from(self.op(name)?)).copied()
    }

    /// Where the loader puts the address of the variable called `name`, if it does.
    pub fn slot_of(&self, name: &str) -> Option<ElfAddress> {
        let global_data = if self.elf.arch() == Arch::Arm64 { 1025 } else { 6 };
        let symbols = self.elf.dynamic_symbols();
        let is_named = |index| symbols.get(index).is_some_and(|it| it.name() == name.as_bytes());
        let is_it = |info: u64| info as u32 == global_data && is_named((info >> 32) as usize);
        self.relocations().find(|&[_, info, _]| is_it(info)).map(|[slot, ..]| ElfAddress(slot))
    }

    /// Each one's place, its symbol and type, and its addend.
    fn relocations(&self) -> impl Iterator<Item = [u64; 3]> {
        let entries = self.relocations.as_chunks::<8>().0.as_chunks::<3>().0;
        entries.iter().map(|entry| entry.map(u64::from_le_bytes))
    }

    /// The array of pointers called `name`. Some linkers leave its values only in the relocations.
    fn pointers(&self, name: &str) -> Option<Vec<ElfAddress>> {
        let symbol = self.elf.find_symbol(name)?;
        let words = self.elf.bytes_at(symbol.address())?.as_chunks::<8>().0.iter();
        let words = words.take((symbol.size() / 8).min(MAX_OPS) as usize);
        let mut pointers: Vec<_> = words.map(|&it| ElfAddress(u64::from_le_bytes(it))).collect();
        let symbols = self.elf.dynamic_symbols();
        for [place, info, addend] in self.relocations() {
            let index = place.wrapping_sub(symbol.address().0) / 8;
            if let Some(pointer) = pointers.get_mut(index as usize) {
                let base = symbols.get((info >> 32) as usize).map(|it| it.address());
                *pointer = base.unwrap_or(ElfAddress(0)).plus(addend);
            }
        }
        Some(pointers)
    }
}
