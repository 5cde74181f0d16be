//! MiniDebugInfo: a small ELF file with the stripped symbols, packed into `.gnu_debugdata`.

use std::io::Read;

use lzma_rust2::XzReader;

use crate::Elf;

const MAX_UNPACKED: u32 = 256 << 20;

impl Elf {
    /// The file packed into `.gnu_debugdata`, whose `.symtab` has the functions that `.dynsym` lacks.
    pub fn mini_debug_info(&self) -> Option<Elf> {
        let packed = self.section(".gnu_debugdata")?;
        let reader = XzReader::new_mem_limit(&*packed.data, false, MAX_UNPACKED >> 10);
        let mut unpacked = Vec::new();
        let size = reader.take(MAX_UNPACKED.into()).read_to_end(&mut unpacked).ok()?;
        Elf::from_bytes(unpacked).ok().filter(|_| size < MAX_UNPACKED as usize)
    }
}
