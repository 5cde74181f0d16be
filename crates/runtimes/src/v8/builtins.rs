//! What is found in V8's file by its shape, since a stripped file has no symbols for it.

use std::ops::Range;

use memchr::memmem;
use unspool_binary::{Elf, ElfAddress};
use unspool_unwind::FrameSection;

/// The built-ins take about 2 MiB. A much larger gap is a program without unwind information.
const SIZES: Range<u64> = 1 << 20..8 << 20;

/// The built-ins and the bytecode handlers. V8's own compiler made them, and left no unwind
/// information, so they are the largest gap in the file's.
pub fn find(elf: &Elf) -> Option<Range<ElfAddress>> {
    let gap = FrameSection::eh_frame(elf)?.largest_gap(elf)?;
    SIZES.contains(&(gap.end.0 - gap.start.0)).then_some(gap)
}

/// The size of each bytecode, with operands of one, two and four bytes.
pub struct BytecodeSizes([Vec<u8>; 3]);

impl BytecodeSizes {
    /// The table has a row for each scale. The first bytecodes are four prefixes, and breakpoints
    /// with no to four operands.
    pub fn find(elf: &Elf) -> Option<Self> {
        let start = |scale: u8| [0, 0, 0, 0, 0, 1, 2, 3, 4].map(|operands| 1 + operands * scale);
        // Some linkers put constants in the segment of the code, but most keep them apart.
        let mut segments = elf.segments().to_vec();
        segments.sort_by_key(|segment| (segment.executable, std::cmp::Reverse(segment.file_size)));
        let first = start(1);
        let contents = segments.iter().filter_map(|segment| elf.bytes_at(segment.address));
        let mut found =
            contents.flat_map(|bytes| memmem::find_iter(bytes, &first).map(|at| &bytes[at..]));
        found.find_map(|table| {
            let table = table.get(..3 * 256)?;
            let count = memmem::find(&table[..256 + first.len()], &start(2))?;
            let row = |index: usize| table[index * count..][..count].to_vec();
            let rows = [0, 1, 2].map(row);
            rows[2].starts_with(&start(4)).then_some(Self(rows))
        })
    }

    /// The offset of each instruction in `bytecode`.
    pub fn offsets(&self, bytecode: &[u8]) -> impl Iterator<Item = u32> {
        let next = move |&offset: &u32| {
            let size = match *bytecode.get(offset as usize..)? {
                [prefix @ (0 | 1), scaled, ..] => {
                    1 + u32::from(*self.0[usize::from(prefix) + 1].get(usize::from(scaled))?)
                }
                [plain, ..] => (*self.0[0].get(usize::from(plain))?).into(),
                [] => return None,
            };
            Some(offset + size.max(1))
        };
        std::iter::successors(Some(0), next)
    }
}
