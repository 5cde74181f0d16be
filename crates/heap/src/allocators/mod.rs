//! The allocators. Each is a folder that finds it in a process, visits its blocks and names its
//! own memory. A process can have several.

mod carrier;
pub mod glibc;
mod jemalloc;
mod mimalloc;
mod musl;
mod pymalloc;
mod slab;
mod tcmalloc;
mod usage;
mod walk;

use unspool_target::Target;

pub use self::usage::{Leftovers, Row, Usage};
use self::walk::Walk;
use crate::Error;
use crate::census::{Census, Found};
use crate::ranges::Ranges;
use crate::reader::Reader;
use crate::usage::{Problem, ProblemKind};

/// Looks for the copies of one allocator, in files only or in memory that does not change. The
/// process is still running then.
type Finder = fn(&Target) -> Vec<Box<dyn Allocator>>;

/// In the order in which they are walked. Those that must search memory come last, so that they can
/// skip what the others have named as theirs.
const FINDERS: &[Finder] =
    &[jemalloc::find, tcmalloc::find, mimalloc::find, musl::find, pymalloc::find, glibc::find];

/// One copy of an allocator in a process.
trait Allocator {
    fn name(&self) -> &'static str;

    /// Tells `walk` of each block, and of the memory that is the allocator's. The process is held
    /// still. An allocator that has not been used tells it nothing.
    fn walk(&self, walk: &mut Walk) -> Result<(), Unknown>;

    /// Whether it can be the one that answers `malloc`.
    fn serves_malloc(&self) -> bool {
        true
    }
}

/// What to call a build of an allocator that cannot be read.
struct Unknown(String);

/// The allocators that a process seems to have.
pub struct Allocators(Vec<Box<dyn Allocator>>);

/// What they hold.
#[derive(Debug, Default)]
pub struct Heap {
    pub usages: Vec<Usage>,
    /// Its blocks are in order of address.
    pub found: Found,
}

impl Allocators {
    pub fn find(target: &Target) -> Self {
        Self(FINDERS.iter().flat_map(|find| find(target)).collect())
    }

    /// Walks them all, in a process that is held still.
    pub fn walk<'a>(
        &self,
        reader: &'a Reader<'a>,
        census: &mut Census<'a>,
        problems: &mut Vec<Problem>,
    ) -> Result<Heap, Error> {
        let (mut heap, mut unknown, mut has_malloc) = (Heap::default(), Vec::new(), false);
        for allocator in &self.0 {
            let taken: Ranges = heap.usages.iter().flat_map(Usage::spans).collect();
            let mut walk = Walk::new(reader, census, taken, allocator.name());
            match allocator.walk(&mut walk) {
                Err(Unknown(name)) => unknown.push(name),
                Ok(()) if walk.usage.spans().next().is_none() => {}
                Ok(()) => {
                    has_malloc |= allocator.serves_malloc();
                    problems.append(&mut walk.problems);
                    heap.found.merge(walk.found);
                    heap.usages.push(walk.usage);
                }
            }
        }
        // A library can bring an allocator for its own use, and leave the rest to the C library's.
        for name in unknown {
            if !has_malloc {
                return Err(Error::UnknownAllocator(name));
            }
            problems.push(ProblemKind::OtherAllocator.anywhere(format!(
                "it seems to have {name} too, which is not supported: its blocks are left out"
            )));
        }
        if heap.usages.is_empty() {
            return Err(Error::NoHeap);
        }
        heap.found.blocks.sort_by_key(|block| block.address);
        Ok(heap)
    }
}
