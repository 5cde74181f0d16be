//! From a place in a method's bytecode to its line.

use super::numbers::Numbers;

/// Where each line's bytecode starts, and the line, in order of the bytecode.
#[derive(Default)]
pub struct Lines(Box<[(u16, u16)]>);

impl Lines {
    /// Reads HotSpot's form of a class file's table. Each row is a change from the last: five bits
    /// for the bytecode and three for the line, or 255 and two numbers. A zero ends it.
    pub fn parse(mut table: Numbers<'_>) -> Option<Self> {
        let (mut rows, mut row) = (Vec::new(), (0u16, 0u16));
        loop {
            let (index, line) = match table.byte()? {
                0 => break,
                255 => (table.signed()?, table.signed()?),
                byte => (i32::from(byte >> 3), i32::from(byte & 7)),
            };
            row = (row.0.wrapping_add(index as u16), row.1.wrapping_add(line as u16));
            rows.push(row);
        }
        rows.sort_by_key(|row| row.0);
        Some(Self(rows.into()))
    }

    /// Of several rows for one place, the JVM takes the first there, and the last further on.
    pub fn at(&self, index: u32) -> Option<u32> {
        let next = self.0.partition_point(|row| u32::from(row.0) < index);
        let exact = self.0.get(next).filter(|row| u32::from(row.0) == index);
        Some(exact.or_else(|| self.0[..next].last())?.1.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn rows_may_go_back_and_share_a_place() {
        // 0: 40, 12: 41, 4: 39, 12: 42.
        let table = [255, 0, 80, 12 << 3 | 1, 255, 15, 3, 8 << 3 | 3, 0];
        let lines = Lines::parse(Numbers::new(&table, 17)).unwrap();
        assert_eq!([0, 3, 4, 11, 12, 13].map(|at| lines.at(at).unwrap()), [40, 40, 39, 39, 41, 42]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_bytes_give_a_line_of_the_table_or_none(table: Vec<u8>, at: u32) {
            let lines = Lines::parse(Numbers::new(&table, 21)).unwrap_or_default();
            let is_listed = |line| lines.0.iter().any(|row| u32::from(row.1) == line);
            prop_assert!(lines.at(at).is_none_or(is_listed));
        }
    }
}
