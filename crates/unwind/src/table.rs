//! A file's rules in compact form: interned rules, and four-byte rows in chunks.

use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use unspool_binary::ElfAddress;

use crate::Rule;

/// A chunk covers `1 << CHUNK_BITS` bytes of code.
pub const CHUNK_BITS: u32 = crate::types::CHUNK_BITS;

/// Which chunk of a file an address lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChunkIndex(pub u64);

impl ChunkIndex {
    /// The chunk that holds `address`.
    pub fn of(address: ElfAddress) -> Self {
        Self(address.0 >> CHUNK_BITS)
    }

    /// The addresses in this chunk.
    pub fn addresses(self) -> Range<ElfAddress> {
        let start = self.0 << CHUNK_BITS;
        ElfAddress(start)..ElfAddress(start.saturating_add(1 << CHUNK_BITS))
    }
}

/// One of a file's distinct rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleId(pub u16);

impl RuleId {
    /// No rule is known yet.
    pub const NONE: Self = Self(0);
    const UNSUPPORTED: Self = Self(1);
}

/// A rule, and where in its chunk it starts to hold. It holds up to the next row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The distance from the chunk's start.
    pub offset: u16,
    /// The rule.
    pub rule: RuleId,
}

/// The distinct rules of one file.
pub(crate) struct Rules(IndexSet<Rule, FxBuildHasher>);

impl Default for Rules {
    fn default() -> Self {
        Self(IndexSet::from_iter([Rule::UNSUPPORTED]))
    }
}

impl Rules {
    pub fn intern(&mut self, rule: Rule) -> RuleId {
        let has_room = self.0.len() < usize::from(u16::MAX);
        let index =
            if has_room { Some(self.0.insert_full(rule).0) } else { self.0.get_index_of(&rule) };
        index.map_or(RuleId::UNSUPPORTED, |index| RuleId(index as u16 + 1))
    }

    pub fn get(&self, id: RuleId) -> Option<Rule> {
        self.0.get_index(usize::from(id.0).checked_sub(1)?).copied()
    }
}

/// A chunk that is being compiled, and its file's rules.
pub(crate) struct Filler<'a> {
    pub chunk: &'a mut Chunk,
    pub rules: &'a mut Rules,
}

impl Filler<'_> {
    /// See [`Chunk::fill`].
    pub fn fill(&mut self, addresses: Range<ElfAddress>, rule: Rule) {
        self.chunk.fill(addresses, self.rules.intern(rule));
    }
}

/// The rows for one stretch of a file's code.
#[derive(Clone, Debug)]
pub struct Chunk {
    index: ChunkIndex,
    rows: Vec<Row>,
}

impl Chunk {
    pub(crate) fn new(index: ChunkIndex) -> Self {
        let mut rows = Vec::with_capacity(2048);
        rows.push(Row { offset: 0, rule: RuleId::NONE });
        Self { index, rows }
    }

    pub(crate) fn addresses(&self) -> Range<ElfAddress> {
        self.index.addresses()
    }

    /// Its rows in order. The first is at offset zero.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.rows.capacity() * size_of::<Row>()
    }

    pub(crate) fn shrink(&mut self) {
        self.rows.shrink_to_fit();
    }

    pub(crate) fn find(&self, address: ElfAddress) -> RuleId {
        self.rows[self.position(self.offset(address))].rule
    }

    /// Gives `rule` to those `addresses` that lie in this chunk and have no rule yet.
    pub(crate) fn fill(&mut self, addresses: Range<ElfAddress>, rule: RuleId) {
        let (mut start, end) = (self.offset(addresses.start), self.offset(addresses.end));
        // Most rows follow straight on from the one before, which has another rule.
        if let [.., before, last] = &mut self.rows[..]
            && (u32::from(last.offset), last.rule) == (start, RuleId::NONE)
            && (before.rule != rule && start < end && end < 1 << CHUNK_BITS)
        {
            last.rule = rule;
            return self.rows.push(Row { offset: end as u16, rule: RuleId::NONE });
        }
        while start < end {
            let at = self.position(start);
            let next = self.rows.get(at + 1).map_or(1 << CHUNK_BITS, |row| row.offset.into());
            if self.rows[at].rule == RuleId::NONE {
                if end < next {
                    self.rows.insert(at + 1, Row { offset: end as u16, rule: RuleId::NONE });
                }
                if u32::from(self.rows[at].offset) < start {
                    self.rows.insert(at + 1, Row { offset: start as u16, rule });
                } else if at > 0 && self.rows[at - 1].rule == rule {
                    self.rows.remove(at);
                } else {
                    self.rows[at].rule = rule;
                }
            }
            start = next;
        }
    }

    /// How far `address` is into this chunk, clamped to its ends.
    fn offset(&self, address: ElfAddress) -> u32 {
        address.offset_from(self.index.addresses().start).unwrap_or(0).min(1 << CHUNK_BITS) as u32
    }

    fn position(&self, offset: u32) -> usize {
        match self.rows.last() {
            // Rows are mostly added in order.
            Some(last) if u32::from(last.offset) <= offset => self.rows.len() - 1,
            _ => self.rows.partition_point(|row| u32::from(row.offset) <= offset) - 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Cfa;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_first_rule_given_to_an_address_holds(
            fills in prop::collection::vec((0..48u64, 0..12u64, 1..4u16), 0..20),
        ) {
            // The steps straddle both ends of the chunk.
            let at = |step: u64| ElfAddress((1 << CHUNK_BITS) - 0x4000 + step * 0x800);
            let mut chunk = Chunk::new(ChunkIndex(1));
            for &(start, length, rule) in &fills {
                chunk.fill(at(start)..at(start + length), RuleId(rule));
            }
            for step in 8..40 {
                let first = fills.iter().find(|(start, length, _)| (*start..start + length).contains(&step));
                let expected = first.map_or(RuleId::NONE, |fill| RuleId(fill.2));
                prop_assert_eq!(chunk.find(at(step)), expected);
                prop_assert_eq!(chunk.find(at(step).plus(0x7ff)), expected);
            }
        }
    }

    #[test]
    fn rules_past_the_last_id_are_unsupported() {
        let mut rules = Rules::default();
        let rule = |offset| Rule::new(Cfa::at(7, offset), []);
        let ids: Vec<_> = (0..70_000).map(|offset| rules.intern(rule(offset))).collect();
        assert_eq!(rules.get(ids[65_533]), Some(rule(65_533)));
        assert_eq!(rules.get(ids[65_534]), Some(Rule::UNSUPPORTED));
        assert_eq!(rules.intern(rule(5)), ids[5]);
    }
}
