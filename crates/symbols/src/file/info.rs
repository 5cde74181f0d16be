//! `.debug_info`, which is decompressed whole only if it has to be. It is the largest section, and
//! a profile needs only a few of the C library's thousands of units.

use std::cell::{Cell, OnceCell};
use std::io::{self, BufReader, Read};

use gimli::DebugInfoOffset;
use unspool_binary::Elf;

use super::store::Store;

const NAME: &str = ".debug_info";
/// Each pass starts from the beginning. Once passes have gone over this many bytes, the whole is kept.
const MAX_PASSED_BYTES: usize = 256 << 20;

pub(super) struct Info<'a> {
    store: &'a Store,
    elf: &'a Elf,
    whole: OnceCell<&'a [u8]>,
    passed_bytes: Cell<usize>,
}

impl<'a> Info<'a> {
    pub fn new(store: &'a Store, elf: &'a Elf) -> Self {
        Self { store, elf, whole: OnceCell::new(), passed_bytes: 0.into() }
    }

    pub fn whole(&self) -> &'a [u8] {
        self.whole.get_or_init(|| self.store.section(self.elf, NAME))
    }

    /// A pass over it, unless [`Self::whole`] is the better way to its units.
    pub fn pass(&self) -> Option<Pass<'a, '_, impl Read + use<'a>>> {
        if self.whole.get().is_some() || self.passed_bytes.get() > MAX_PASSED_BYTES {
            return None;
        }
        let stream = BufReader::with_capacity(128 << 10, self.elf.unpack_section(NAME)?);
        Some(Pass { info: self, stream, position: 0 })
    }
}

/// Decompresses the section from its start, and keeps only the units that are asked for.
pub(super) struct Pass<'a, 'i, R> {
    info: &'i Info<'a>,
    stream: R,
    position: usize,
}

impl<'a, R: Read> Pass<'a, '_, R> {
    /// The unit at `offset`, which lies after the last one. A failure is the end of the pass.
    pub fn unit(&mut self, offset: DebugInfoOffset) -> Option<&'a [u8]> {
        let gap = offset.0.checked_sub(self.position)?;
        self.info.passed_bytes.update(|bytes| bytes.saturating_add(gap));
        io::copy(&mut self.stream.by_ref().take(gap as u64), &mut io::sink()).ok()?;
        let mut unit = vec![0; 4];
        self.stream.read_exact(&mut unit).ok()?;
        // The highest values stand for other formats, such as 64-bit DWARF.
        let length = Some(u32::from_le_bytes(*unit.as_array()?)).filter(|&it| it < 0xffff_fff0)?;
        self.stream.by_ref().take(length.into()).read_to_end(&mut unit).ok()?;
        unit.shrink_to_fit();
        self.position = offset.0 + unit.len();
        Some(self.info.store.own(unit))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use unspool_binary::Binary;
    use unspool_testkit::Scratch;

    use crate::FileSymbols;

    #[test]
    fn batches_name_what_single_lookups_do_and_keep_only_their_own_units() {
        let scratch = Scratch::new();
        scratch.build(
            "for n in a b c d e f; do
               (seq -f 'struct s%g { int field; };' 2000
                echo \"int $n(int x) { return x * 3; }\") >$n.c
             done
             gcc -g -O1 -fno-eliminate-unused-debug-types -shared -fPIC ?.c -o plain",
        );
        for format in ["zlib", "zstd"] {
            scratch.build(&format!("objcopy --compress-debug-sections={format} plain {format}"));
            let open = || {
                FileSymbols::new(Binary::open(scratch.path(format), None).unwrap(), Arc::default())
            };
            let (mut singly, mut batched) = (open(), open());
            // The second batch goes back, and has a unit that is known already.
            for batch in [["e", "c"], ["a", "e"]] {
                let addresses = batch.map(|name| singly.find(name).unwrap().0);
                let expected = addresses.map(|address| singly.lookup(address));
                assert!(expected.iter().all(|frames| frames[0].line == Some(2001)));
                assert_eq!(batched.lookup_all(&addresses), expected);
            }
            let size = singly.binary().elf.section_size(".debug_info").unwrap() as usize;
            let saved = singly.footprint().dwarf - batched.footprint().dwarf;
            assert!(saved.abs_diff(size / 2) < size / 20, "{saved} of {size}");
        }
    }
}
