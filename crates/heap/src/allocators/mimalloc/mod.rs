//! mimalloc 2 and 3. The names of structures and fields are those of its `types.h`.
//!
//! Both keep blocks of one size in a page, which is made of slices of 64 KiB. Version 2 describes
//! its pages in the headers of segments, and version 3 finds them through a map.

mod page;
mod page_map;
mod segments;
mod slices;

use unspool_target::Target;

use super::carrier::Carrier;
use super::{Allocator, Unknown, Walk};

const SLICE: u64 = 64 << 10;

struct Mimalloc {
    carrier: Carrier,
    /// CPython has a copy from 3.13 on, which most of its builds never use.
    is_in_python: bool,
}

pub(super) fn find(target: &Target) -> Vec<Box<dyn Allocator>> {
    let new = |carrier: Carrier| -> Box<dyn Allocator> {
        let is_in_python = carrier.has_mark(target, b"PYTHONMALLOC");
        Box::new(Mimalloc { carrier, is_in_python })
    };
    Carrier::all(target, &["libmimalloc"], &[b"mimalloc: "]).into_iter().map(new).collect()
}

impl Allocator for Mimalloc {
    fn name(&self) -> &'static str {
        "mimalloc"
    }

    fn walk(&self, walk: &mut Walk) -> Result<(), Unknown> {
        let is_known = match page_map::find(walk, &self.carrier) {
            Some(map) => page_map::walk(walk, map),
            None => match segments::find(walk) {
                // Nothing says whose a segment is, so the first copy has walked them all.
                all if all.is_empty() => self.is_in_python || segments::are_taken(walk),
                all => segments::walk(walk, &all),
            },
        };
        self.carrier.report_threads_inside(walk, &["mi_"]);
        let unknown = || Unknown(format!("an unknown build of mimalloc in {}", self.carrier.name));
        is_known.then_some(()).ok_or_else(unknown)
    }
}
