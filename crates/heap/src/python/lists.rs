//! The arrays of lists, which have old pointers beyond their last items.

use super::Runtime;
use crate::census::Block;
use crate::ranges::Span;
use crate::reader::{ADDRESS_BITS, Reader};
use crate::types::Type;

/// The part that is in use of the array of each list among `blocks`, in order of address.
pub fn used_items(
    reader: &Reader,
    runtime: Runtime,
    blocks: &[Block],
    types: &[Type],
) -> Vec<Span> {
    let used = |list: u64| {
        let [count, items] = reader.words(list + runtime.header)?;
        (items != 0 && items <= ADDRESS_BITS).then(|| items..items + 8 * count.min(1 << 40))
    };
    let mut all: Vec<_> = Type::objects("list", types, blocks).filter_map(used).collect();
    all.sort_unstable_by_key(|items| items.start);
    all
}
