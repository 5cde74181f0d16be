//! What the compiler has recorded of where each stretch of machine code comes from.

use unspool_target::Memory;

use super::bytes::Reads;

const MAX_BYTES: u32 = 1 << 20;

/// What a stretch of machine code was made from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The IL at this offset.
    Offset(u32),
    Prologue,
    Epilogue,
    Unknown,
}

/// The offset at which each stretch starts, in order, with its source.
pub type Bounds = Vec<(u32, Source)>;

/// Those in the JIT's debug data at `address`, which other parts can precede.
pub fn of_jit(memory: &dyn Memory, release: u32, address: u64) -> Option<Bounds> {
    const HAS_PATCHPOINTS: u8 = 1;
    const HAS_INLINING: u8 = 2;
    let flags = memory.u8_at(address).filter(|it| it & !(HAS_PATCHPOINTS | HAS_INLINING) == 0)?;
    let mut at = address + 1;
    if flags & HAS_PATCHPOINTS != 0 {
        // It has the number of locals, 20 more bytes, and the place of each local.
        at += if release >= 10 { 16 } else { 8 };
        at += 24 + 4 * memory.offset_at(at)?;
    }
    if flags & HAS_INLINING != 0 {
        at += 4 + memory.offset_at(at)?;
    }
    read(memory, release, at)
}

/// Those in the debug data at `address`. It has two sizes, the bounds, and then the variables.
pub fn read(memory: &dyn Memory, release: u32, address: u64) -> Option<Bounds> {
    let header = (0..8).map_while(|index| memory.u8_at(address + index)).collect::<Vec<_>>();
    let mut sizes = Nibbles { bytes: &header, at: 0 };
    let (length, _) = (sizes.next().filter(|&it| it <= MAX_BYTES)?, sizes.next()?);
    decode(&memory.bytes_at(address + sizes.at.div_ceil(2) as u64, length.into())?, release)
}

fn decode(bytes: &[u8], release: u32) -> Option<Bounds> {
    let (mut numbers, mut bounds, mut offset) = (Nibbles { bytes, at: 0 }, Bounds::new(), 0u32);
    let mut add = |step, source: u32, is_call: bool| {
        offset = offset.checked_add(step)?;
        let source = match source {
            0 => Source::Epilogue,
            1 => Source::Prologue,
            2 => Source::Unknown,
            _ => Source::Offset(source - 3),
        };
        // An entry for a call stands for one instruction, within the stretch of its statement.
        bounds.extend((!is_call).then_some((offset, source)));
        Some(())
    };
    let count = numbers.next()? as usize;
    if release < 10 {
        for _ in 0..count {
            let (step, source) = (numbers.next()?, numbers.next()?);
            add(step, source, numbers.next()? & 0x10 != 0)?;
        }
        return Some(bounds);
    }
    // Each entry is two bits of flags, and then the two numbers in as many bits as are given here.
    let mut width = || numbers.next().filter(|&less_one| less_one < 32).map(|it| it as usize + 1);
    let (step_bits, source_bits) = (width()?, width()?);
    let mut at = 8 * numbers.at.div_ceil(2);
    let mut field = |width: usize| {
        at += width;
        let bit = |index: usize| Some(u32::from(bytes.get(index / 8)? >> (index % 8) & 1));
        (at - width..at).rev().try_fold(0, |all, index| Some(all << 1 | bit(index)?))
    };
    for _ in 0..count {
        let flags = field(2)?;
        add(field(step_bits)?, field(source_bits)?, flags & 1 != 0)?;
    }
    Some(bounds)
}

/// Numbers with three bits in each nibble, the highest first. The fourth says that more follow.
struct Nibbles<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Iterator for Nibbles<'_> {
    type Item = u32;

    fn next(&mut self) -> Option<u32> {
        let mut value = 0u32;
        loop {
            let nibble = self.bytes.get(self.at / 2)? >> (self.at % 2 * 4);
            self.at += 1;
            value = value.checked_mul(8)? | u32::from(nibble & 7);
            if nibble & 8 == 0 {
                return Some(value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use unspool_testkit::damaged;

    use super::super::bytes::FileBytes;
    use super::*;

    #[test]
    fn damaged_bounds_do_no_harm() {
        // Both have a prologue, and a statement at IL offset 4 that starts 5 bytes in.
        let samples: [(u32, &[u8]); 2] =
            [(9, b"\0\x04\x02\x21\x75\x02"), (10, b"\0\x04\x22\x02\x22\xf6")];
        for (release, sound) in samples {
            let expected = [(0, Source::Prologue), (5, Source::Offset(4))];
            assert_eq!(of_jit(&FileBytes(sound), release, 0).unwrap(), expected);
            damaged(&sound.repeat(4), 2000, |bytes| drop(of_jit(&FileBytes(&bytes), release, 0)));
        }
    }
}
