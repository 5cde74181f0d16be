//! V8's tables from offsets in code to positions in a script.

use super::builtins::BytecodeSizes;

/// A place in the source.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position(pub u64);

impl Position {
    /// How many characters of its script come before it, if that is known.
    pub fn character(self) -> Option<u32> {
        let is_external = self.0 & 1 == 1;
        ((self.0 >> 1) as u32 & 0x3fff_ffff).checked_sub(1).filter(|_| !is_external)
    }

    /// The number of the inlined call that it lies in.
    pub fn inlined_call(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Each position holds from its offset up to the next one. A function's entry is at -1.
#[derive(Debug, Default, PartialEq)]
pub struct Positions(Vec<(i32, Position)>);

impl Positions {
    /// Reads a source position table: pairs of differences, in the offset and in the position.
    pub fn parse(table: &[u8], major_version: u32) -> Self {
        let (mut numbers, mut offset, mut position) = (numbers(table), -1i32, 0u64);
        let next = || {
            let (first, second) = (numbers.next()?, numbers.next()?);
            // The low bits say whether it is a statement, and from V8 14 whether it can have a
            // breakpoint. Before that the first is a sign, which leaves the same bits above it.
            offset = offset.wrapping_add((first >> if major_version >= 14 { 2 } else { 1 }) as i32);
            position = position.wrapping_add(second >> 1 ^ (second & 1).wrapping_neg());
            Some((offset, Position(position)))
        };
        Self(std::iter::from_fn(next).collect())
    }

    /// The positions in Sparkplug's code for a function that has these. `lengths` gives the length of
    /// the prologue, and then that of the code for each bytecode.
    pub fn in_baseline(&self, lengths: &[u8], bytecode: &[u8], sizes: &BytecodeSizes) -> Self {
        let offsets = std::iter::once(-1).chain(sizes.offsets(bytecode).map(u32::cast_signed));
        let (mut start, mut all) = (0i32, Vec::new());
        for (offset, length) in offsets.zip(numbers(lengths)) {
            all.push((start, self.at(offset)));
            start = start.wrapping_add(length as i32);
        }
        all.dedup_by_key(|(_, position)| *position);
        Self(all)
    }

    pub fn at(&self, offset: i32) -> Position {
        let after = self.0.partition_point(|(start, _)| *start <= offset);
        after.checked_sub(1).map_or_else(Position::default, |index| self.0[index].1)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// Numbers of seven bits to a byte, lowest first.
pub fn numbers(mut bytes: &[u8]) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || take_number(&mut bytes))
}

pub fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_bytes_can_be_read(bytes: Vec<u8>, major in 11..15u32, offset: i32) {
            prop_assert!(Positions::parse(&bytes, major).at(offset).character() < Some(1 << 30));
        }
    }
}
