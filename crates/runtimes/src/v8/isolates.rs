//! What has been read of each thread's JavaScript.
//!
//! Each worker thread has an isolate, with its own heap and its own numbers for scripts. The next
//! worker often gets the same addresses, so an address and a stamp mean something only in one thread.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_binary::{ProcessAddress, Root};
use unspool_target::Memory;

use super::frames::Known;
use super::function::Functions;
use super::map_files::Maps;
use crate::Walk;

pub struct Isolate {
    pub functions: Functions,
    pub known: Known,
}

pub struct Isolates {
    by_thread: FxHashMap<u32, Isolate>,
    maps: Maps,
}

/// The heap of a thread that has ended.
struct Gone;

impl Memory for Gone {
    fn read(&self, _: ProcessAddress, _: &mut [u8]) -> Option<()> {
        None
    }
}

impl Isolates {
    /// Source maps are looked for below `root`, or else in unspool's own view.
    pub fn new(root: Option<Arc<Root>>) -> Self {
        Self { by_thread: FxHashMap::default(), maps: Maps::new(root) }
    }

    /// The isolate that `walk` ran in, and the memory that can tell more about it.
    pub fn of<'a>(
        &mut self,
        walk: &Walk<'_>,
        memory: &'a dyn Memory,
    ) -> (&mut Isolate, &'a dyn Memory) {
        let (id, is_alive) = (walk.thread.id, walk.thread.is_alive);
        // Threads without JavaScript share one, which stays empty.
        let id = if walk.raw.is_empty() { 0 } else { id };
        if !self.by_thread.contains_key(&id) {
            self.by_thread.retain(|&other, _| other == 0 || is_alive(other));
        }
        let new =
            || Isolate { functions: Functions::new(self.maps.clone()), known: Known::default() };
        (
            self.by_thread.entry(id).or_insert_with(new),
            if id == 0 || is_alive(id) { memory } else { &Gone },
        )
    }
}
