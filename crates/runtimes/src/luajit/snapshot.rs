//! A trace's snapshots: the states in which it can hand back to the interpreter.

use super::shared::{Heap, field};

/// References to a trace's instructions count from here, and those to its constants down.
pub const BIAS: u64 = 0x8000;

const IS_FRAME: u64 = 1 << 16;
const IS_CONTINUATION: u64 = 1 << 17;
/// The comparisons are the first operations of the intermediate code.
const LAST_COMPARISON: u8 = 9;

/// The calls in one snapshot.
pub struct Snapshot {
    /// The bytecode to run next.
    pub pc: u64,
    /// What joins each inlined call to its caller, leaf first.
    pub links: Vec<u64>,
    /// Whether it was taken for a test. Then `pc` is the outcome that the trace does not follow.
    pub is_test: bool,
}

/// How one version of `lj_jit.h` lays out a `SnapShot`: its size, the width of the first member,
/// and the offset of `nent`.
const FORMATS: [(usize, usize, usize); 3] = [(12, 4, 10), (12, 4, 8), (8, 2, 6)];

/// Reads the snapshots of the trace whose object is `trace`, in the first format that adds up.
pub fn read(heap: Heap<'_>, trace: &[u8]) -> Option<Vec<Snapshot>> {
    let width = heap.layout.reference_size as usize;
    let ir = 4 * width;
    FORMATS.into_iter().find_map(|(size, offset_width, entries_at)| {
        let (count, map_length) = match offset_width {
            4 => (field(trace, width + 2, 2)?, field(trace, ir + 12, 4)?),
            _ => (field(trace, ir + 12, 2)?, field(trace, ir + 14, 2)?),
        };
        let headers = heap.bytes(field(trace, ir + 16, 8)?, count as usize * size)?;
        let map_length = (map_length <= count * 512).then_some(map_length as usize)?;
        let map = heap.bytes(field(trace, ir + 24, 8)?, 4 * map_length)?;
        let (ir, start) = (field(trace, ir, 8)?, |header| field(header, 0, offset_width));

        let headers = headers.chunks_exact(size);
        let ends = headers.clone().skip(1).map(start).chain([Some(map_length as u64)]);
        let snapshots = headers.zip(ends).map(|(header, end)| {
            let words = map.get(4 * start(header)? as usize..4 * end? as usize)?;
            let (entries, rest) = words.split_at_checked(4 * usize::from(header[entries_at]))?;
            let first = field(header, offset_width, 2)?;
            let is_test = first < field(trace, width + 4, 4)?
                && heap.word(ir, 8 * first as i64)?.to_le_bytes()[5] <= LAST_COMPARISON;
            let (pc, links) = calls(heap, ir, entries, rest)?;
            Some(Snapshot { pc, links, is_test })
        });
        snapshots.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
    })
}

fn calls(heap: Heap<'_>, ir: u64, entries: &[u8], rest: &[u8]) -> Option<(u64, Vec<u64>)> {
    let words = |bytes: &[u8]| -> Vec<u64> {
        bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into()).collect()
    };
    let entries = words(entries);
    // The checks here are what tells one format from another.
    entries.is_sorted_by(|low, high| low >> 24 < high >> 24).then_some(())?;
    let frames = entries.iter().rev().filter(|&entry| entry & (IS_FRAME | IS_CONTINUATION) != 0);
    if !heap.layout.is_gc64() {
        let rest = words(rest);
        let (&pc, links) = rest.split_first()?;
        let inlined = frames.filter(|&entry| entry >> 24 != 0).count();
        return (pc % 4 == 0 && links.len() == inlined).then(|| (pc, links.to_vec()));
    }
    // Slot 1 is the base frame's own link. A constant's value follows its instruction.
    let links = frames.filter(|&entry| entry >> 24 > 1);
    let links = links.map(|entry| heap.word(ir, 8 * ((entry & 0xffff) as i64 + 1)));
    Some((u64::from_le_bytes(rest.try_into().ok()?) >> 8, links.collect::<Option<_>>()?))
}
