//! What V8 keeps in order to turn an optimized frame back into the interpreter's.
//!
//! At each call, and at each check that can fail, a *translation* lists the frames to make, and the
//! values in them. Maglev has no other positions for its code until V8 14, and rough ones then.

use unspool_binary::{Arch, ElfAddress};
use unspool_unwind::infer::{Flow, decode_generated};

use super::positions::take_number;

/// A call that can return to code which has been thrown away meanwhile. V8 then changes the return
/// address to `exit`. Both addresses are offsets in the code.
#[derive(Clone, Copy)]
pub struct Safepoint {
    pub after_call: u32,
    pub exit: u32,
    /// Its entry in the deoptimization data.
    index: u32,
}

/// Reads the safepoint table, with which optimized code's `metadata` starts.
pub fn safepoints(metadata: &[u8], major_version: u32, is_maglev: bool) -> Option<Vec<Safepoint>> {
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
    // From V8 13 the header starts with the frame's size, which Maglev used to have at its end.
    let first = if major_version >= 13 { 4 } else { 0 };
    let header = if is_maglev { 16 } else { first + 8 };
    let [count, form] = [first, first + 4].map(|at| metadata.get(at..at + 4).map(number));
    let (count, form) = (count?, form?);
    let [registers, pc, index] = [1, 4, 7].map(|bit| (form >> bit & 7) as usize);
    if form & 1 == 0 || pc == 0 {
        return None;
    }
    let size = 2 * pc + index + registers + usize::from(is_maglev);
    let safepoint = |entry: &[u8]| {
        Some(Safepoint {
            after_call: number(&entry[..pc]),
            index: number(&entry[pc..][..index]).checked_sub(1)?,
            exit: number(&entry[pc + index..][..pc]).checked_sub(1)?,
        })
    };
    let entries = metadata.get(header..)?.chunks_exact(size).take(count as usize);
    Some(entries.filter_map(safepoint).collect())
}

/// An interpreter's frame: its function's index among the code's literals, and its bytecode offset.
pub type Call = (usize, i32);

/// The translations of one function's code.
pub struct Translations {
    arch: Arch,
    /// How many operands each operation has, as a digit.
    operands: &'static [u8],
    bytes: Vec<u8>,
    /// The offset of the last byte of each call and each check, and where its translation starts.
    points: Vec<(u32, u32)>,
}

/// The first two operations start an interpreter's frame, and the last repeats earlier ones.
const OPERANDS_IN_12: &[u8] = b"5333213432103311111111111111111101111121";
const OPERANDS_FROM_13: &[u8] = b"643321343331003311101111111111111111101111121";
/// How many instructions can lie between a slow path's call and its jump back.
const LONGEST_TAIL: usize = 32;

impl Translations {
    /// Each of the `entries` has where its translation starts, and the offset of its exit.
    pub fn new(
        (arch, major_version): (Arch, u32),
        bytes: Vec<u8>,
        entries: &[(u32, u32)],
        safepoints: &[Safepoint],
        code: &[u8],
    ) -> Option<Self> {
        let operands = match major_version {
            12 => OPERANDS_IN_12,
            13 | 14 => OPERANDS_FROM_13,
            _ => return None,
        };
        let call = |it: &Safepoint| {
            Some((it.after_call.checked_sub(1)?, entries.get(it.index as usize)?.0))
        };
        let mut points: Vec<_> = safepoints.iter().filter_map(call).collect();
        let mut exits: Vec<_> = entries.iter().map(|&(start, exit)| (exit, start)).collect();
        exits.sort_unstable();
        for (last, target) in branches(arch, code) {
            if let Ok(index) = exits.binary_search_by_key(&target, |(exit, _)| *exit) {
                points.push((last, exits[index].1));
            }
        }
        points.sort_unstable();
        Some(Self { arch, operands, bytes, points })
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.points)
    }

    /// The calls that are running at `offset` in `code`, outermost first. Between two points, they
    /// are those that both have. `next` is the offset of the next instruction.
    pub fn calls(&self, code: &[u8], offset: u32, next: u32) -> Option<Vec<Call>> {
        let following = |offset| self.points.partition_point(|(point, _)| *point < offset);
        let index = following(offset);
        let point = self.points.get(index);
        if let Some(&(_, start)) = point.filter(|(point, _)| *point == offset) {
            return self.translate(start);
        }
        let limit = point.map_or(u32::MAX, |(point, _)| *point);
        let index = self.jump_back(code, next, limit).map_or(index, following);
        let mut calls = self.translate(self.points.get(index)?.1)?;
        let before = index.checked_sub(1).and_then(|index| self.translate(self.points[index].1));
        let before = before.unwrap_or_default();
        // An inlined call is the same one if it is made from the same place.
        let same = calls.iter().zip(&before).take_while(|(one, other)| one == other).count();
        calls.truncate(same + 1);
        Some(calls)
    }

    /// Slow paths lie after the rest of the code, and each ends with a jump back to its place.
    fn jump_back(&self, code: &[u8], mut offset: u32, limit: u32) -> Option<u32> {
        for _ in 0..LONGEST_TAIL {
            let bytes = code.get(offset as usize..).filter(|_| offset <= limit)?.first_chunk()?;
            let instruction = decode_generated(self.arch, bytes, ElfAddress(offset.into()))?;
            match instruction.flow {
                Flow::Jump(target) => {
                    return u32::try_from(target.0).ok().filter(|&it| it < offset);
                }
                Flow::Return(_) | Flow::Unknown => return None,
                _ => offset += instruction.length as u32,
            }
        }
        None
    }

    fn translate(&self, start: u32) -> Option<Vec<Call>> {
        let mut own = self.bytes.get(start as usize..)?;
        let (_, [distance, _, count]) = self.operation(&mut own)?;
        // It can repeat runs of an earlier translation's operations, at the same places.
        let mut earlier = self.bytes.get(u64::from(start).checked_sub(distance)? as usize..)?;
        let (mut calls, mut frames, mut behind, mut repeats) = (Vec::new(), 0, 1, 0);
        while frames < count >> 1 {
            let (operation, [offset, function, _]) = match repeats {
                0 => self.operation(&mut own)?,
                _ => self.operation(&mut earlier)?,
            };
            match usize::from(operation).checked_sub(self.operands.len() - 1) {
                Some(_) if repeats > 0 => return None,
                Some(extra) => {
                    (0..std::mem::take(&mut behind))
                        .try_for_each(|_| self.operation(&mut earlier).map(drop))?;
                    repeats = if extra == 0 { offset } else { extra as u64 - 1 };
                    continue;
                }
                None if repeats > 0 => repeats -= 1,
                None => behind += 1,
            }
            // A signed operand has its sign in its lowest bit. Only a function's entry is negative.
            if operation < 2 {
                calls.push((
                    (function >> 1) as usize,
                    if offset & 1 == 1 { -1 } else { (offset >> 1) as i32 },
                ));
            }
            // The next two are frames of built-ins, which count as JavaScript's.
            frames += u64::from(operation < 4);
        }
        Some(calls)
    }

    /// An operation, and its first operands.
    fn operation(&self, bytes: &mut &[u8]) -> Option<(u8, [u64; 3])> {
        let (operation, mut operands) = (*bytes.split_off_first()?, [0; 3]);
        for index in 0..self.operands.get(usize::from(operation)).map_or(0, |digit| digit - b'0') {
            let number = take_number(bytes)?;
            if let Some(operand) = operands.get_mut(usize::from(index)) {
                *operand = number;
            }
        }
        Some((operation, operands))
    }
}

/// What may be a long jump, with the offset of its last byte and of its target. Only one that leads
/// right to an exit is used, so x86-64's instructions need not be told apart.
fn branches(arch: Arch, code: &[u8]) -> impl Iterator<Item = (u32, u32)> {
    let step = if arch == Arch::Arm64 { 4 } else { 1 };
    (0u32..).zip(code.array_windows()).step_by(step).filter_map(
        move |(at, bytes): (_, &[u8; 16])| match (arch, *bytes) {
            (Arch::X86_64, [0x0f, 0x80..=0x8f, a, b, c, d, ..]) => {
                Some((at + 5, (at + 6).wrapping_add(u32::from_le_bytes([a, b, c, d]))))
            }
            (Arch::Arm64, [_, _, _, top, ..]) if top & 0x1c == 0x14 => {
                match decode_generated(arch, bytes, ElfAddress(at.into()))?.flow {
                    Flow::Branch(target) => Some((at + 3, target.0 as u32)),
                    _ => None,
                }
            }
            _ => None,
        },
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_tables_can_be_read(
            bytes in prop::collection::vec(0..48u8, 0..200),
            code: Vec<u8>,
            major in 12..14u32,
            offset in 0..8u32,
        ) {
            prop_assert!(safepoints(&code, major, offset < 4).unwrap_or_default().len() <= code.len());
            let call = Safepoint { after_call: 4, exit: 9, index: 0 };
            let all = Translations::new((Arch::X86_64, major), bytes, &[(offset, 9)], &[call], &code);
            prop_assert!(all.unwrap().calls(&code, offset, offset).unwrap_or_default().len() < 24);
        }
    }
}
