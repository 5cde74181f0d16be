//! An ELF file as far as the process's own memory holds it.

use unspool_binary::{Elf, ProcessAddress};

use crate::{Mapping, Memory};

const MAX_IMAGE: u64 = 1 << 30;

/// The headers and build ID of the ELF file that starts at `address`. Cores keep the first page of
/// each file for this purpose.
pub fn header_at(memory: &dyn Memory, address: ProcessAddress) -> Option<Elf> {
    if memory.read_u32(address)? != u32::from_le_bytes(*b"\x7fELF") {
        return None;
    }
    let mut page = vec![0; 4096];
    memory.read(address, &mut page)?;
    Elf::from_bytes(page).ok()
}

/// Puts a file together from its mappings, if all its code is there. That gives its unwind
/// information and dynamic symbols, but nothing that was never loaded.
pub fn image_in_memory<'a>(
    memory: &dyn Memory,
    mappings: impl DoubleEndedIterator<Item = &'a Mapping>,
) -> Option<Elf> {
    let mut image = Vec::new();
    let mut budget = MAX_IMAGE;
    // Neighbouring segments share a page of the file. Relocation changed the later one's copy.
    for mapping in mappings.rev().filter(|mapping| mapping.readable) {
        let start = mapping.file_offset()?.0;
        let end = start.checked_add(mapping.size()).filter(|&end| end <= MAX_IMAGE)?;
        budget = budget.checked_sub(mapping.size())?;
        memory.read(mapping.range.start.plus(mapping.size().checked_sub(1)?), &mut [0])?;
        if image.is_empty() {
            image = vec![0; end as usize];
        }
        image.resize(image.len().max(end as usize), 0);
        memory.read(mapping.range.start, &mut image[start as usize..end as usize])?;
    }
    Elf::from_bytes(image).ok()
}
