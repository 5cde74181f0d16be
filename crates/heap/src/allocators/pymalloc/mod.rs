//! CPython's allocator for small objects. The names are those of its `obmalloc.c`.
//!
//! It maps arenas and cuts them into aligned pools, each with blocks of one size. The list of arenas
//! has moved from version to version, and each interpreter can have its own. A pool's header has
//! not changed, and says enough to be recognized. So the pools are searched for directly.

use unspool_target::Target;

use super::slab::{Slab, Slot};
use super::{Allocator, Row, Unknown, Walk};
use crate::python;
use crate::ranges::touched;

/// The size of a pool from 3.10 on, and before that.
const LARGE_POOL: u64 = 16 << 10;
const SMALL_POOL: u64 = 4 << 10;
const HEADER: u64 = 48;
const ALIGNMENT: u64 = 16;
const CLASSES: u64 = 32;

struct Pymalloc;

pub(super) fn find(target: &Target) -> Vec<Box<dyn Allocator>> {
    python::Runtime::find(target).map(|_| Box::new(Pymalloc) as _).into_iter().collect()
}

/// A `pool_header`.
struct Pool {
    address: u64,
    length: u64,
    block_size: u64,
    /// How many blocks have been cut from it, and how many of them are in use.
    blocks: u64,
    used: u64,
    first_free: u64,
}

impl Pool {
    fn read(walk: &Walk, address: u64) -> Option<Self> {
        let [count, first_free, _, _, indices, offsets] = walk.reader.sparse_words(address)?;
        let block_size = (Some(indices >> 32).filter(|&class| class < CLASSES)? + 1) * ALIGNMENT;
        // `nextoffset` is where the next block would be cut, and `maxnextoffset` the last such place.
        let (next, length) = (offsets % (1 << 32), (offsets >> 32) + block_size);
        let cut = next.checked_sub(HEADER).filter(|cut| cut.is_multiple_of(block_size))?;
        let (blocks, used) = (cut / block_size, count % (1 << 32));
        let is_sound = [SMALL_POOL, LARGE_POOL].contains(&length) && next <= length && blocks >= 2;
        is_sound.then_some(Self { address, length, block_size, blocks, used, first_free })
    }
}

/// The pools at multiples of `step`, in order of address.
fn pools(walk: &Walk, step: u64) -> Vec<Pool> {
    let parts = walk.anonymous().into_iter().flat_map(|span| touched(walk.target, &span));
    let places =
        parts.flat_map(|part| (part.start.next_multiple_of(step)..part.end).step_by(step as usize));
    places.filter_map(|address| Pool::read(walk, address)).collect()
}

impl Allocator for Pymalloc {
    fn name(&self) -> &'static str {
        "pymalloc"
    }

    fn serves_malloc(&self) -> bool {
        false
    }

    fn walk(&self, walk: &mut Walk) -> Result<(), Unknown> {
        let (mut all, mut idle) = (pools(walk, LARGE_POOL), 0);
        if all.first().is_some_and(|pool| pool.length == SMALL_POOL) {
            all = pools(walk, SMALL_POOL);
        }
        for pool in all {
            walk.own(pool.address..pool.address + pool.length);
            if pool.used == 0 {
                idle += pool.length;
                continue;
            }
            let mut slab = Slab::new(walk, pool.address + HEADER, pool.block_size, pool.blocks);
            let free = slab.follow(walk, pool.first_free, Slot::Free, |link| link);
            slab.check(walk, free, pool.used);
            slab.finish(walk);
        }
        walk.usage.rows.push(Row { name: "free, in whole pools", bytes: idle });
        Ok(())
    }
}
