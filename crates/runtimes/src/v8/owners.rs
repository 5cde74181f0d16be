//! The function that owns some bytecode.
//!
//! A walk that is finished late cannot trust a frame's closure, which the collector soon moves. The
//! frame's bytecode stays, but does not point back. So the pages that are known to hold functions
//! are searched for one that points to it.

use std::collections::VecDeque;

use memchr::memmem;
use unspool_unwind::FunctionCache;

use super::function;
use super::heap::Heap;
use crate::types::v8::V8_SHARED_DATA;

/// The size of a page of V8's heap, and how many are searched.
const PAGE: u64 = 256 << 10;
const MAX_PAGES: usize = 24;

#[derive(Default)]
pub struct Owners {
    /// The newest is first.
    pages: VecDeque<u64>,
    /// By the pointer to the bytecode, and by the newest page at the time of the search.
    found: FunctionCache<Option<u64>>,
}

impl Owners {
    /// Notes that functions are allocated near `pointer`.
    pub fn note(&mut self, pointer: u64) {
        let page = pointer / PAGE * PAGE;
        if !self.pages.contains(&page) {
            self.pages.truncate(MAX_PAGES - 1);
            self.pages.push_front(page);
        }
    }

    /// The pointer to the `SharedFunctionInfo` that has `bytecode`.
    pub fn of(&mut self, bytecode: u64, heap: Heap<'_>) -> Option<u64> {
        let array = heap.object_of(bytecode, heap.layout.types.bytecode)?;
        let types = &heap.layout.types;
        self.note(bytecode);
        // From V8 12 bytecode has pages of its own, and a wrapper among the functions.
        if heap.layout.major >= 12 {
            self.note(array.word(16));
        }
        let holder = |pointer: u64, kind, field: u64| {
            let in_page = |&page: &u64| {
                let (bytes, wanted) = (heap.bytes(page, PAGE)?, pointer.to_le_bytes());
                let found = memmem::find_iter(&bytes, &wanted).map(|at| page + at as u64);
                let mut objects = found.map(|at| at.wrapping_sub(field) | 1);
                objects.find(|&object| heap.object_of(object, kind).is_some())
            };
            self.pages.iter().find_map(in_page)
        };
        // Sparkplug may have compiled it since, and then its code comes in between.
        let shared = |data| holder(data, types.shared, V8_SHARED_DATA.into());
        let compiled = || holder(bytecode, types.code, heap.layout.code.data);
        let search = || Some(shared(bytecode).or_else(|| shared(compiled()?)));
        let owner = (*self.found.get_or_read(bytecode, self.pages[0], search)?)?;
        let data = heap.object_of(owner, types.shared)?.word(V8_SHARED_DATA.into());
        (function::bytecode(data, heap)?.address == array.address).then_some(owner)
    }
}
