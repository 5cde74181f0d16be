//! A code object's table of lines, in its three formats. CPython's `Objects/lnotab_notes.txt` and
//! `InternalDocs/code_objects.md` describe them.

/// The line of each run of bytecode.
#[derive(Debug, PartialEq, Eq)]
pub struct Lines {
    first: u32,
    /// Where each run ends, in bytes. Code that the compiler adds has no line.
    runs: Vec<(u32, Option<u32>)>,
}

impl Lines {
    /// Decodes the table of a function that starts at the line `first`, as far as it is sound.
    pub fn new(table: &[u8], first: u32, minor_version: u64) -> Self {
        let mut lines = Self { first, runs: Vec::new() };
        match minor_version {
            9 => lines.add_increments(table),
            10 => lines.add_ranges(table),
            _ => drop(lines.add_locations(table)),
        }
        lines
    }

    /// The line at `position` bytes into the bytecode. The outer `None` says that there is no
    /// such position.
    pub fn at(&self, position: i32) -> Option<Option<u32>> {
        // A frame that has not started stands one instruction before its first.
        let Ok(position) = u32::try_from(position) else {
            return (position >= -2).then_some(Some(self.first));
        };
        // Tools strip the table, or leave it out.
        if self.runs.is_empty() {
            return Some(None);
        }
        let run = self.runs.partition_point(|&(end, _)| end <= position);
        self.runs.get(run).map(|&(_, line)| line)
    }

    fn push(&mut self, bytes: u32, line: Option<u32>) {
        let end = self.runs.last().map_or(0, |&(end, _)| end).saturating_add(bytes);
        self.runs.pop_if(|(_, last)| *last == line);
        self.runs.push((end, line));
    }

    /// 3.9: after so many bytes, the line changes by so much.
    fn add_increments(&mut self, table: &[u8]) {
        let mut line = self.first;
        for &[bytes, change] in table.as_chunks().0 {
            self.push(bytes.into(), Some(line));
            line = line.wrapping_add_signed((change as i8).into());
        }
        self.push(u32::MAX, Some(line));
    }

    /// 3.10: the line changes by so much, for the next so many bytes.
    fn add_ranges(&mut self, table: &[u8]) {
        let mut line = self.first;
        for &[bytes, change] in table.as_chunks().0 {
            let change = Some(change as i8).filter(|&change| change != i8::MIN);
            line = line.wrapping_add_signed(change.unwrap_or(0).into());
            self.push(bytes.into(), change.map(|_| line));
        }
    }

    /// From 3.11: entries of varying length, with columns. Only an entry's first byte has its top
    /// bit set.
    fn add_locations(&mut self, table: &[u8]) -> Option<()> {
        let mut line = self.first;
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let (head, rest) = entry.split_first()?;
            let form = head >> 3 & 15;
            line = line.wrapping_add_signed(match form {
                10..=12 => i32::from(form) - 10,
                13 | 14 => signed_varint(rest)?,
                _ => 0,
            });
            self.push(2 * (u32::from(head & 7) + 1), (form != 15).then_some(line));
        }
        Some(())
    }
}

/// Six bits in each byte, lowest first, and the sign in the lowest of all.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)?;
    let value =
        bytes[..=last].iter().rev().fold(0, |value, &byte| value << 6 | i32::from(byte & 63));
    Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_format_has_long_jumps_and_gaps() {
        let at =
            |table: &[u8], minor| [-2, 0, 2, 4, 6].map(|at| Lines::new(table, 10, minor).at(at));
        let line = |line| Some(Some(line));
        assert_eq!(at(&[2, 127, 0, 73, 2, 0xff], 9), [10, 10, 210, 209, 209].map(line));
        let expected = [line(10), line(210), Some(None), line(209), None];
        assert_eq!(at(&[0, 127, 2, 73, 2, 0x80, 2, 0xff], 10), expected);
        assert_eq!(at(&[0xe8, 0x50, 6, 0xf8, 0xf0, 3, 0, 1, 1], 11), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_table_gives_runs_in_order(table: Vec<u8>, first: u32, minor in 9..12u64) {
            prop_assert!(Lines::new(&table, first, minor).runs.is_sorted_by_key(|&(end, _)| end));
        }
    }
}
