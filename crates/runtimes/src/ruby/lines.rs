//! The line of each word of an iseq's bytecode.
//!
//! An iseq has an entry for each run of instructions, and a table that gives the number of entries
//! that start at or before each word:
//!
//! ```text
//! 6 words      the counts for the first 54 words, in seven bits each
//! 10 words     for each further 512: the count before them, partial counts, and a bit for each
//! ```

const DIRECT: u32 = 54;
const PER_BLOCK: u32 = 512;
const BLOCK_WORDS: u32 = 10;
/// An entry is a line, a node's ID and some flags.
pub const ENTRY_BYTES: u64 = 12;

/// Where each run of one line starts, in order.
#[derive(Debug, PartialEq)]
pub struct Lines(Vec<(u32, i32)>);

impl Lines {
    /// The size of the table for this many words of bytecode.
    pub fn table_bytes(size: u32) -> u64 {
        let blocks = size.saturating_sub(DIRECT).div_ceil(PER_BLOCK);
        8 * u64::from(size.min(DIRECT).div_ceil(9) + BLOCK_WORDS * blocks)
    }

    /// `table` is not used if there is only one entry. Gives nothing if the two do not agree.
    pub fn new(entries: &[u8], table: &[u8], size: u32) -> Option<Self> {
        let entries = entries.as_chunks::<{ ENTRY_BYTES as usize }>().0;
        let line = |count: u64| {
            Some(i32::from_le_bytes(*entries.get(count.checked_sub(1)? as usize)?.first_chunk()?))
        };
        if entries.len() <= 1 {
            return Some(Self(line(1).map(|line| (0, line)).into_iter().collect()));
        }
        let word = |index: u32| Some(u64::from_le_bytes(*table.as_chunks().0.get(index as usize)?));
        let (mut runs, mut count) = (Vec::<(u32, i32)>::new(), 0);
        for position in 0..size {
            count = match position.checked_sub(DIRECT) {
                None => word(position / 9)? >> (position % 9 * 7) & 0x7f,
                Some(rest) => {
                    let block = DIRECT / 9 + rest / PER_BLOCK * BLOCK_WORDS;
                    count + (word(block + 2 + rest % PER_BLOCK / 64)? >> (rest % 64) & 1)
                }
            };
            let line = line(count)?;
            if runs.last().is_none_or(|&(_, last)| last != line) {
                runs.push((position, line));
            }
        }
        Some(Self(runs))
    }

    /// The line of the word at `position`, if it has one.
    pub fn at(&self, position: u32) -> Option<u32> {
        let runs = &self.0[..self.0.partition_point(|&(start, _)| start <= position)];
        runs.last()?.1.try_into().ok().filter(|&line| line != 0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_tables_give_lines_in_order_or_nothing(
            entries in vec(any::<u8>(), 0..200),
            table in vec(prop_oneof![Just(0), Just(1), any::<u8>()], 0..300),
            size in 0u32..2000,
        ) {
            if let Some(lines) = Lines::new(&entries, &table, size) {
                prop_assert!(lines.0.is_sorted_by(|a, b| a.0 < b.0));
                prop_assert_ne!(lines.at(size), Some(0));
            }
        }
    }
}
