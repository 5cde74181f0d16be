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

    /// Kotlin copies an inline function into its caller, with lines past the end of the file. This
    /// gives them the line of the call, from the class's source map (JSR 45).
    pub fn move_inlined_to_their_calls(&mut self, source_map: &str) {
        let rows = source_map.lines().skip_while(|row| *row != "*S KotlinDebug");
        let rows = rows.skip_while(|row| *row != "*L").skip(1);
        for (call, copies) in rows.map_while(source_map_row) {
            let copied = self.0.iter_mut().filter(|row| copies.contains(&row.1.into()));
            copied.for_each(|row| row.1 = call);
        }
    }
}

/// `LINE#FILE,COUNT:FIRST,STEP`, where only the line and the first copy must be there.
fn source_map_row(row: &str) -> Option<(u16, std::ops::Range<u32>)> {
    fn counted(text: &str) -> Option<(&str, u32)> {
        text.split_once(',').map_or(Some((text, 1)), |(it, count)| Some((it, count.parse().ok()?)))
    }
    let (source, copy) = row.split_once(':')?;
    let ((source, count), (first, step)) = (counted(source)?, counted(copy)?);
    let first: u32 = first.parse().ok()?;
    let line = source.split('#').next()?.parse().ok()?;
    Some((line, first..first.saturating_add(count.saturating_mul(step))))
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

    #[test]
    fn kotlins_inlined_lines_become_those_of_their_calls() {
        let mut lines = Lines([(0, 5), (1, 20), (2, 22), (3, 23), (4, 25)].into());
        let map = "SMAP\nA.kt\nKotlin\n*S Kotlin\n*F\n+ 1 A.kt\nAKt\n*L\n1#1,19:1\n1549#2:20\n\
                   *S KotlinDebug\n*F\n+ 1 A.kt\nAKt\n*L\n6#1:20,3\n8#1,2:23\n*E\n";
        lines.move_inlined_to_their_calls(map);
        assert_eq!(lines.0.iter().map(|row| row.1).collect::<Vec<_>>(), [5, 6, 6, 8, 25]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_bytes_give_a_line_that_fits_or_none(table: Vec<u8>, row in "[0-9#,:]{0,24}", at: u32) {
            let mut lines = Lines::parse(Numbers::new(&table, 21)).unwrap_or_default();
            lines.move_inlined_to_their_calls(&format!("*S KotlinDebug\n*L\n{row}"));
            prop_assert!(lines.at(at).is_none_or(|line| line <= u16::MAX.into()));
        }
    }
}
