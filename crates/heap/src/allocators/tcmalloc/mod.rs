//! gperftools' tcmalloc. The names of structures and fields are those of its `src` folder.
//!
//! All its memory is in spans of pages, and a map leads from each page to the record of its span.
//! A span in use is one large block, or a slab of small ones with a list of those that are free.
//! The blocks that wait in a cache look used there, so the caches are subtracted.

mod caches;
mod spans;
mod statics;

use unspool_target::Target;

use self::spans::{Location, PageMap, Record};
use self::statics::Statics;
use super::carrier::Carrier;
use super::slab::{Slab, Slot};
use super::{Allocator, Row, Unknown, Walk};
use crate::usage::ProblemKind;

/// A variable that gperftools reads, and a file of Google's own tcmalloc, which is another allocator.
const MARKS: [&[u8]; 2] = [b"TCMALLOC_TRANSFER_NUM_OBJ", b"tcmalloc/tcmalloc.cc"];
/// The debugging build puts a header of its own before each block.
const DEBUGGING: &[u8] = b"TCMALLOC_PAGE_FENCE";

struct Tcmalloc {
    carrier: Carrier,
    is_debugging: bool,
}

pub(super) fn find(target: &Target) -> Vec<Box<dyn Allocator>> {
    let new = |carrier: Carrier| -> Box<dyn Allocator> {
        Box::new(Tcmalloc { is_debugging: carrier.has_mark(target, DEBUGGING), carrier })
    };
    Carrier::all(target, &["libtcmalloc"], &MARKS).into_iter().map(new).collect()
}

impl Allocator for Tcmalloc {
    fn name(&self) -> &'static str {
        "tcmalloc"
    }

    fn walk(&self, walk: &mut Walk) -> Result<(), Unknown> {
        let unknown = |kind| Unknown(format!("{kind} build of tcmalloc in {}", self.carrier.name));
        if self.is_debugging {
            return Err(unknown("the debugging"));
        }
        let statics = Statics::find(walk, &self.carrier).ok_or_else(|| unknown("an unknown"))?;
        let pointers = self.carrier.pointers(walk);
        let map = PageMap::find(walk, &statics, &pointers).ok_or_else(|| unknown("an unknown"))?;
        let cached = caches::blocks(walk, &statics, &pointers);
        let mut idle = 0;
        map.each_span(walk, &pointers, |walk, record| match record.location {
            Location::InUse => count(walk, &map, &statics, record, &cached),
            Location::Free => idle += record.pages << map.page_bits,
            Location::Returned => {}
        });
        walk.usage.variables.push(statics.central_span());
        walk.usage.rows.push(Row { name: "free, in whole pages", bytes: idle });
        self.carrier.report_threads_inside(walk, &["tcmalloc", "tc_"]);
        Ok(())
    }
}

fn count(walk: &mut Walk, map: &PageMap, statics: &Statics, record: &Record, cached: &[u64]) {
    let (start, length) = (record.first << map.page_bits, record.pages << map.page_bits);
    match statics.sizes.get(record.class) {
        Some(0) => walk.in_use(start, length),
        // A span counts its blocks in 16 bits.
        Some(&size) if length / size <= 1 << 16 => {
            let mut slab = Slab::new(walk, start, size, length / size);
            let free = slab.follow(walk, record.objects, Slot::Free, |link| link);
            slab.check(walk, free, record.used);
            slab.subtract(cached);
            slab.finish(walk);
        }
        _ => {
            let message =
                format!("the span at {start:#x} has a corrupt size class, and is left out");
            walk.report(ProblemKind::CorruptArena, start, message);
            walk.usage.unwalked += length;
        }
    }
}
