//! Memory that a core leaves out, as after `madvise(MADV_DONTDUMP)`.

use unspool_binary::ProcessAddress;
use unspool_target::{Backing, Mapping, Memory, Target};

use crate::ranges::{Ranges, Span, span};

/// A debugger writes no segment for what it leaves out. A wider gap is taken to be unmapped.
const WIDEST_GAP: u64 = 1 << 30;

/// The holes in the anonymous memory of `target`. A live process has none.
pub fn find(target: &Target) -> Ranges {
    if target.process().is_some() {
        return Ranges::default();
    }
    let is_data = |mapping: &Mapping| mapping.writable && mapping.backing == Backing::Anonymous;
    let is_empty = |part: &Span| target.read_u64(ProcessAddress(part.start)).is_none();
    let mappings = target.mappings();
    let empty = mappings.iter().filter(|mapping| is_data(mapping)).map(span).filter(is_empty);
    let neighbours = mappings.windows(2).filter(|pair| is_data(&pair[0]) && is_data(&pair[1]));
    let gaps = neighbours.map(|pair| span(&pair[0]).end..span(&pair[1]).start);
    empty.chain(gaps.filter(|gap| gap.end.saturating_sub(gap.start) <= WIDEST_GAP)).collect()
}
