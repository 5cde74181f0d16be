//! How likely each thing that looks like an mmapped chunk is to be one. No sign is proof.

use rustc_hash::{FxHashMap, FxHashSet};

use super::headers::Chunk;
use crate::graph::roots::data;
use crate::ranges::{Ranges, span, touched};
use crate::reader::{ADDRESS_BITS, Reader};
use crate::window::Window;

/// malloc maps smaller blocks only if it is told to, or if `realloc` shrinks one.
const DEFAULT_THRESHOLD: u64 = 128 << 10;

/// A score for each of `chunks`, which are in order of address. It is positive for a likely one.
pub fn weigh(reader: &Reader, arenas: &Ranges, chunks: &[Chunk]) -> Vec<i64> {
    let mappings = reader.target.mappings().iter().map(span);
    let edges: FxHashSet<u64> =
        mappings.chain(arenas.spans()).flat_map(|it| [it.start, it.end]).collect();
    let starts: FxHashSet<u64> = chunks.iter().map(|chunk| chunk.mapping.start).collect();
    let ends: FxHashSet<u64> = chunks.iter().map(|chunk| chunk.mapping.end).collect();
    let held = pointed_to(reader, chunks);
    let mut covered = 0;
    let score = |chunk: &Chunk| {
        let (start, end) = (chunk.mapping.start, chunk.mapping.end);
        let is_inside_another = start < covered;
        covered = covered.max(end);
        let signs = [
            (held[&chunk.block], 4),
            (chunk.mapped() >= DEFAULT_THRESHOLD, 2),
            (edges.contains(&start) || ends.contains(&start), 2),
            (edges.contains(&end) || starts.contains(&end), 2),
            (is_inside_another, -3),
        ];
        signs.into_iter().filter(|(is_seen, _)| *is_seen).map(|(_, weight)| weight).sum::<i64>() - 3
    };
    chunks.iter().map(score).collect()
}

/// For each block, whether the program has its address, as it has of all that it means to free.
fn pointed_to(reader: &Reader, chunks: &[Chunk]) -> FxHashMap<u64, bool> {
    let mut blocks: FxHashMap<_, _> = chunks.iter().map(|chunk| (chunk.block, false)).collect();
    let Some((first, last)) = chunks.first().zip(chunks.last()) else { return blocks };
    let (bounds, mut window) = (first.mapping.start..last.mapping.end, Window::new(reader.target));
    let parts = data(reader.target).flat_map(|whole| touched(reader.target, &whole));
    for page in parts.flat_map(|part| part.step_by(4096)) {
        for word in (page..page + 4096).step_by(8).map_while(|at| window.word(at)) {
            let address = word & ADDRESS_BITS;
            if bounds.contains(&address)
                && let Some(is_held) = blocks.get_mut(&address)
            {
                *is_held = true;
            }
        }
    }
    blocks
}
