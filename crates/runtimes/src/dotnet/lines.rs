//! The line of each stretch of a method's machine code.
//!
//! The JIT records no source for much of the code that it has inlined. A stack trace gives such
//! code the method's first line. Here it gets the line of the statement that leads into it, if only
//! one does.

use std::collections::BTreeMap;
use std::sync::Arc;

use unspool_binary::{Arch, ElfAddress};
use unspool_target::Memory;
use unspool_unwind::infer::{Flow, decode_generated};

use super::bounds::{Bounds, Source};
use super::bytes::Reads;
use super::pdb::Point;

/// How many instructions of one method are followed.
const BUDGET: usize = 50_000;

/// A file, and a line in it.
pub type Line = (Arc<str>, u32);
/// The offset at which each stretch starts, in order.
pub type Lines = Vec<(u32, Option<Line>)>;

/// A method's machine code.
pub struct Code<'a> {
    pub arch: Arch,
    pub memory: &'a dyn Memory,
    pub address: u64,
}

impl Code<'_> {
    pub fn lines(&self, bounds: Bounds, points: &[Point]) -> Lines {
        // Of several stretches at one offset, all but the last are empty.
        let (mut lines, mut last) = (BTreeMap::new(), None);
        for (offset, source) in bounds {
            let point = match source {
                Source::Prologue => points.first(),
                // It belongs to the statement that returns.
                Source::Epilogue => last,
                Source::Unknown => None,
                Source::Offset(offset) => {
                    let after = points.partition_point(|point| point.offset <= offset);
                    points.get(after.saturating_sub(1))
                }
            };
            last = point.or(last);
            lines.insert(offset, point.map(|point| (point.file.clone(), point.line)));
        }
        let reached = self.follow(&lines).unwrap_or_default();
        for (&offset, (end, line)) in &reached {
            lines.entry(*end).or_insert(None);
            lines.insert(offset, line.clone());
        }
        let mut lines = Vec::from_iter(lines);
        lines.dedup_by(|next, last| next.1 == last.1);
        lines.shrink_to_fit();
        lines
    }

    /// The end and the line of each instruction that has none in `lines`, by its offset.
    fn follow(
        &self,
        lines: &BTreeMap<u32, Option<Line>>,
    ) -> Option<BTreeMap<u32, (u32, Option<Line>)>> {
        let is_unknown = |at| lines.range(..=at).next_back().is_some_and(|it| it.1.is_none());
        // The last stretch has no end. Mostly it holds the calls that throw, which many lines share.
        let size = *lines.keys().next_back()?;
        lines.range(..size).find(|(_, line)| line.is_none())?;
        let (mut budget, mut waiting) = (0..BUDGET, Vec::new());
        let mut reached = BTreeMap::<u32, (u32, Option<Line>)>::new();
        for ((&start, line), &end) in lines.iter().zip(lines.keys().skip(1)) {
            let mut at = start;
            while at < end && line.is_some() {
                let (after, next) = self.step(at).filter(|_| budget.next().is_some())?;
                waiting.extend(next.filter(|&it| is_unknown(it)).map(|it| (it, line.clone())));
                at = after;
            }
        }
        while let Some((at, line)) = waiting.pop() {
            let line = match reached.get(&at) {
                _ if at >= size => continue,
                None => line,
                Some((_, old)) if old.is_none() || *old == line => continue,
                Some(_) => None,
            };
            let (after, next) = self.step(at).filter(|_| budget.next().is_some())?;
            waiting.extend(next.filter(|&it| is_unknown(it)).map(|it| (it, line.clone())));
            reached.insert(at, (after, line));
        }
        Some(reached)
    }

    /// The end of the instruction at `offset`, and those that can come next.
    fn step(&self, offset: u32) -> Option<(u32, impl Iterator<Item = u32> + use<>)> {
        let bytes = self.memory.array_at(self.address + u64::from(offset))?;
        let instruction = decode_generated(self.arch, &bytes, ElfAddress(offset.into()))?;
        let end = offset.checked_add(instruction.length as u32)?;
        let next = match instruction.flow {
            Flow::Next | Flow::Call => [Some(end), None],
            Flow::Jump(target) => [None, target.0.try_into().ok()],
            Flow::Branch(target) => [Some(end), target.0.try_into().ok()],
            Flow::Return(_) | Flow::Unknown => [None, None],
        };
        Some((end, next.into_iter().flatten()))
    }
}
