//! `.debug_info`, which is decompressed whole only if it has to be. It is the largest section, and
//! a profile needs only a few of the C library's thousands of units.

use std::cell::{Cell, OnceCell};
use std::io::{self, BufReader, Read, Take};

use gimli::DebugInfoOffset;
use unspool_binary::Elf;

use super::store::Store;

const NAME: &str = ".debug_info";
/// Each pass starts from the beginning. Once passes have gone over this many bytes, the whole is kept.
const MAX_PASSED_BYTES: u64 = 256 << 20;

pub(super) struct Info<'a> {
    store: &'a Store,
    elf: &'a Elf,
    whole: OnceCell<&'a [u8]>,
    passed_bytes: Cell<u64>,
    /// Whether its size and its checksum are right. The first pass goes on to the end to see.
    is_sound: OnceCell<bool>,
}

impl<'a> Info<'a> {
    pub fn new(store: &'a Store, elf: &'a Elf) -> Self {
        let (whole, passed_bytes, is_sound) = Default::default();
        Self { store, elf, whole, passed_bytes, is_sound }
    }

    pub fn whole(&self) -> &'a [u8] {
        self.whole.get_or_init(|| self.store.section(self.elf, NAME))
    }

    /// The units at these rising `offsets`, from one pass that keeps nothing else. There are none
    /// if [`Self::whole`] is the better way to them.
    pub fn units(&self, offsets: impl Iterator<Item = DebugInfoOffset>) -> Option<Vec<&'a [u8]>> {
        if self.whole.get().is_some() || self.passed_bytes.get() > MAX_PASSED_BYTES {
            return None;
        }
        // A byte more is asked for, so that the decompressor comes to its checksum.
        let size = self.elf.section_size(NAME)?;
        let stream = BufReader::with_capacity(128 << 10, self.elf.unpack_section(NAME)?);
        let mut stream = stream.take(size + 1);
        let position = |stream: &Take<_>| size + 1 - stream.limit();
        let units = offsets.map(|offset| {
            let gap = (offset.0 as u64).checked_sub(position(&stream))?;
            io::copy(&mut stream.by_ref().take(gap), &mut io::sink()).ok()?;
            read_unit(&mut stream)
        });
        let units: Option<Vec<_>> = units.collect();
        self.passed_bytes.update(|bytes| bytes + position(&stream));
        let units = units?;
        let check = || io::copy(&mut stream, &mut io::sink()).is_ok() && position(&stream) == size;
        let keep = |unit| self.store.own(unit);
        self.is_sound.get_or_init(check).then(|| units.into_iter().map(keep).collect())
    }
}

fn read_unit(stream: &mut impl Read) -> Option<Vec<u8>> {
    let mut unit = vec![0; 4];
    stream.read_exact(&mut unit).ok()?;
    // The highest values stand for other formats, such as 64-bit DWARF.
    let length = Some(u32::from_le_bytes(*unit.as_array()?)).filter(|&it| it < 0xffff_fff0)?;
    stream.take(length.into()).read_to_end(&mut unit).ok()?;
    unit.shrink_to_fit();
    Some(unit)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use object::{Object, ObjectSection};
    use unspool_binary::Binary;
    use unspool_testkit::Scratch;

    use super::*;
    use crate::FileSymbols;

    #[test]
    fn batches_name_what_single_lookups_do_and_keep_only_their_own_units() {
        let scratch = Scratch::new();
        scratch.build(
            "for n in a b c d e f; do
               (seq -f 'struct s%g { int field; };' 2000
                echo \"int $n(int x) { return x * 3; } asm(\\\"bare_$n: nop\\\");\") >$n.c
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
            let bare = batched.find("bare_e").unwrap().0;
            assert_eq!(batched.lookup_all(&[bare])[0][0].line, None);
            let size = singly.binary().elf.section_size(".debug_info").unwrap() as usize;
            let saved = singly.footprint().dwarf - batched.footprint().dwarf;
            assert!(saved.abs_diff(size / 2) < size / 20, "{saved} of {size}");
        }

        // Only the checksum, at the very end, shows that this one is damaged.
        let mut bytes = std::fs::read(scratch.path("zlib")).unwrap();
        let elf = Elf::from_bytes(bytes.clone()).unwrap();
        let parsed = elf.parse().unwrap();
        let (start, length) = parsed.section_by_name(NAME).unwrap().file_range().unwrap();
        bytes[(start + length - 1) as usize] ^= 1;
        scratch.write("damaged", bytes);
        let binary = Binary::open(scratch.path("damaged"), None).unwrap();
        let mut damaged = FileSymbols::new(binary, Arc::default());
        let (first, _) = damaged.find("a").unwrap();
        let frame = damaged.lookup_all(&[first]).remove(0).remove(0);
        assert_eq!((frame.function.as_deref(), frame.line), (Some("a"), None));
    }
}
