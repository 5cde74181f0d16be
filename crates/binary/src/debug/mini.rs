//! MiniDebugInfo: a small ELF file with the stripped symbols, packed into `.gnu_debugdata`.

use std::io::{self, Write};

use crate::Elf;

const MAX_UNPACKED: usize = 256 << 20;

impl Elf {
    /// The file packed into `.gnu_debugdata`, whose `.symtab` has the functions that `.dynsym` lacks.
    pub fn mini_debug_info(&self) -> Option<Elf> {
        let packed = self.section(".gnu_debugdata")?;
        let mut unpacked = Bounded(Vec::new());
        lzma_rs::xz_decompress(&mut &*packed.data, &mut unpacked).ok()?;
        Elf::from_bytes(unpacked.0).ok()
    }
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_UNPACKED {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
