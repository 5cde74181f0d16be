//! Lays out heaps as each version of glibc does, and remembers what it put there.

use std::collections::BTreeMap;

use super::core_file::{LIBC_DATA, Process};
use crate::allocators::glibc::{ArenaUsage, Heap, Malloc};
use crate::ranges::{Ranges, Span};
use crate::usage::{Hex, ProblemKind};

pub const MAIN: u64 = LIBC_DATA.start + 0x2_0000;
/// `mp_.n_mmaps`.
pub const PARAMETERS: u64 = MAIN - 0x800;
pub const BRK: u64 = 0x5000_0000;
pub const THREAD_HEAP: u64 = 0x7e00_0000_0000;
pub const THREAD_ARENA: u64 = THREAD_HEAP + 48;
pub const THREAD_POINTER: u64 = 0x7d00_0000_2000;
pub const MAPS: u64 = 0x6000_0000_0000;

#[derive(Clone)]
pub struct World {
    pub process: Process,
    /// The minor version of glibc.
    pub version: u64,
    /// The usable size of each block in use.
    pub used: BTreeMap<u64, u64>,
    /// The block of the latest tcache.
    pub tcache: u64,
    arenas: Vec<ArenaUsage>,
}

/// What a walk finds.
pub struct Found {
    pub heap: Heap,
    pub used: BTreeMap<u64, u64>,
}

impl World {
    /// A process whose main arena has no memory yet.
    pub fn new(version: u64) -> Self {
        let (process, used) = Default::default();
        let mut world = Self { process, version, used, tcache: 0, arenas: Vec::new() };
        world.add_thread();
        world.add_arena(MAIN);
        world.process.put(PARAMETERS, &[65536 << 32]);
        world
    }

    /// One whose main arena is `size` bytes at [`BRK`], with these [chunks](Self::lay) and a top.
    pub fn with_main(version: u64, size: u64, chunks: &str) -> (Self, Vec<u64>) {
        let mut world = Self::new(version);
        world.set_base(BRK);
        let places = world.stretch(BRK..BRK + size, chunks);
        world.top(MAIN, places[places.len() - 1]..BRK + size);
        (world, places)
    }

    pub fn set_base(&mut self, base: u64) {
        self.process.put(PARAMETERS + if self.version < 24 { 40 } else { 32 }, &[base]);
    }

    pub fn add_thread(&mut self) {
        let pointer = THREAD_POINTER - (self.process.thread_pointers.len() << 32) as u64;
        self.process.mapped.push(pointer - 0x2000..pointer + 0x1000);
        self.process.thread_pointers.push(pointer);
    }

    /// The address of an arena's `top`, which the bins follow.
    pub fn top_field(&self, arena: u64) -> u64 {
        arena + [88, 96, 8][usize::from(self.version >= 27) + usize::from(self.version >= 43)]
    }

    pub fn next_field(&self, arena: u64) -> u64 {
        self.top_field(arena) + 16 + 127 * 16 + 16
    }

    pub fn system_field(&self, arena: u64) -> u64 {
        self.next_field(arena) + if self.version >= 23 { 24 } else { 16 }
    }

    fn usage(&mut self, arena: u64) -> &mut ArenaUsage {
        self.arenas.iter_mut().find(|usage| usage.address.0 == arena).unwrap()
    }

    fn add_arena(&mut self, arena: u64) {
        for head in (self.top_field(arena)..).step_by(16).take(127) {
            self.process.put(head + 16, &[head, head]);
        }
        let next = if arena == MAIN { MAIN } else { self.process.get(self.next_field(MAIN)) };
        self.process.put(self.next_field(arena), &[next, 0, u64::from(self.version >= 23)]);
        self.process.put(self.next_field(MAIN), &[arena]);
        self.arenas.push(ArenaUsage { address: Hex(arena), ..ArenaUsage::default() });
    }

    /// Counts `bytes` as taken from the kernel.
    pub fn grow(&mut self, arena: u64, bytes: u64) {
        self.process.add(self.system_field(arena), bytes);
        self.usage(arena).system += bytes;
    }

    /// Gives the main arena `span`, and lays `chunks` at its start.
    pub fn stretch(&mut self, span: Span, chunks: &str) -> Vec<u64> {
        self.process.mapped.push(span.start & !4095..span.end.next_multiple_of(4096));
        self.grow(MAIN, span.end - span.start);
        self.lay(MAIN, span.start.next_multiple_of(16), chunks)
    }

    /// Adds a heap to a thread's arena, or with no `previous` heap makes that arena.
    pub fn thread_heap(&mut self, span: Span, previous: Option<u64>, chunks: &str) -> Vec<u64> {
        let arena = previous.map_or(span.start + 48, |previous| self.process.get(previous));
        let mut start = span.start + 48;
        if previous.is_none() {
            self.add_arena(arena);
            start = (self.system_field(arena) + 16).next_multiple_of(16);
        }
        self.process.put(span.start, &[arena, previous.unwrap_or(0), span.end - span.start]);
        self.grow(arena, span.end - span.start);
        self.process.mapped.push(span);
        self.lay(arena, start, chunks)
    }

    /// Lays chunks side by side, and returns their addresses and their end. Each is a letter and a
    /// size: `u`sed, `f`ree, in a `t`cache or in a `q`uick bin. `c` alone is the last thread's tcache.
    pub fn lay(&mut self, arena: u64, mut at: u64, chunks: &str) -> Vec<u64> {
        let (mut places, mut follows_used) = (vec![at], true);
        for chunk in chunks.split_whitespace() {
            let (kind, size) = chunk.split_at(1);
            let size = size.parse().unwrap_or(self.tcache_size());
            let is_foreign = arena != MAIN && kind != "f";
            self.process
                .put(at + 8, &[size | u64::from(follows_used) | u64::from(is_foreign) << 2]);
            match kind {
                "f" => self.free(arena, at, size),
                "t" if self.version >= 26 => self.cache(arena, at, size),
                "q" if self.version < 43 => {
                    self.push(self.top_field(arena) - 80 + (size - 32) / 2, at, at);
                    self.usage(arena).fastbins.count(size);
                }
                _ => {
                    self.used.insert(at + 16, size - 8);
                    self.usage(arena).in_use.count(size - 8);
                }
            }
            if kind == "c" && self.version >= 26 {
                self.start_tcache(at + 16);
            }
            (at, follows_used) = (at + size, kind != "f");
            places.push(at);
        }
        places
    }

    fn free(&mut self, arena: u64, chunk: u64, size: u64) {
        let head = self.top_field(arena) + size / 16 % 126 * 16;
        let first = self.process.get(head + 16);
        self.process.put(chunk + 16, &[first, head]);
        self.process.put(first + 24, &[chunk]);
        self.process.put(head + 16, &[chunk]);
        self.process.put(chunk + size, &[size]);
        self.usage(arena).free.count(size);
        let is_spare = |page: &u64| *page >= chunk + 48 && page + 4096 <= chunk + size;
        let pages = (chunk & !4095..chunk + size).step_by(4096).filter(is_spare).count();
        self.usage(arena).trimmable += pages as u64 * 4096;
    }

    /// How many bins a tcache has, and the bytes of each one's count.
    fn tcache_shape(&self) -> (u64, u64) {
        (if self.version >= 42 { 76 } else { 64 }, if self.version >= 30 { 2 } else { 1 })
    }

    fn tcache_size(&self) -> u64 {
        let (bins, width) = self.tcache_shape();
        (bins * (width + 8) + 8).next_multiple_of(16)
    }

    fn start_tcache(&mut self, block: u64) {
        self.tcache = block;
        self.process.put(self.process.thread_pointers.last().unwrap() - 72, &[block]);
        if self.version >= 42 {
            self.process.write(block, &[7, 0].repeat(76));
        }
    }

    /// Where the latest tcache has the count of `bin`, and its list.
    pub fn tcache_bin(&self, bin: u64) -> (u64, u64) {
        let (bins, width) = self.tcache_shape();
        (self.tcache + bin * width, self.tcache + bins * width + bin * 8)
    }

    fn cache(&mut self, arena: u64, chunk: u64, size: u64) {
        let (count, head) = self.tcache_bin(((size - 32) / 16).min(64));
        let old = (self.process.get(count & !7) >> (count % 8 * 8)) as u8;
        self.process.write(count, &[if self.version >= 42 { old - 1 } else { old + 1 }]);
        self.push(head, chunk, chunk + 16);
        self.usage(arena).tcache.count(size);
    }

    fn push(&mut self, head: u64, chunk: u64, link: u64) {
        self.link(chunk, self.process.get(head));
        self.process.put(head, &[link]);
    }

    /// Has a cached chunk lead to `next`.
    pub fn link(&mut self, chunk: u64, next: u64) {
        let key = if self.version >= 32 { (chunk + 16) >> 12 } else { 0 };
        self.process.put(chunk + 16, &[next ^ key]);
    }

    pub fn top(&mut self, arena: u64, span: Span) {
        self.process.put(self.top_field(arena), &[span.start]);
        self.process.put(span.start + 8, &[(span.end - span.start) | 1]);
        self.usage(arena).top = span.end - span.start;
    }

    /// Adds a mapping whose one chunk lies `offset` into it, as after `memalign`.
    pub fn mmapped(&mut self, span: Span, offset: u64) {
        let (whole, spare) = (span.end - span.start, if self.version >= 43 { 16 } else { 0 });
        for offset in [0, offset] {
            self.process.put(span.start + offset, &[offset, (whole - offset - spare) | 2]);
        }
        self.process.put(span.start + offset + 16, &[7, 9]);
        self.used.insert(span.start + offset + 16, whole - offset - 16 - spare / 2);
        for (field, amount) in [(0, 1), (8, 1), (16, whole), (24, whole)] {
            self.process.add(PARAMETERS + field, amount);
        }
        self.process.mapped.push(span);
    }

    /// A copy with `words` written at `address`.
    pub fn with(&self, address: u64, words: &[u64]) -> Self {
        let mut world = self.clone();
        world.process.put(address, words);
        world
    }

    #[track_caller]
    pub fn walk(&self) -> Found {
        let target = self.process.dump();
        let malloc = Malloc::locate(&target).expect("no arena was found");
        let (heap, used) = malloc.read(
            &target,
            &Ranges::default(),
            |used: &mut BTreeMap<_, _>, address, size, head| {
                assert_eq!(used.insert(address, size), None);
                let words = [address, address + 8].map(|at| self.process.get(at));
                assert!(head[..2] == words || !self.process.left_out.is_empty());
            },
        );
        Found { heap, used }
    }

    /// Checks that a walk finds just what was laid out, and just these problems.
    #[track_caller]
    pub fn assert_found(&self, problems: &[(ProblemKind, u64)]) -> Heap {
        let found = self.walk();
        assert_eq!(found.problems(), problems, "2.{}: {:#?}", self.version, found.heap.problems);
        assert_eq!(found.used, self.used, "2.{}", self.version);
        assert_eq!(format!("{:?}", found.heap.arenas), format!("{:?}", self.arenas));
        found.heap
    }
}

impl Found {
    /// Each one's kind, and its address or zero.
    pub fn problems(&self) -> Vec<(ProblemKind, u64)> {
        let problems = self.heap.problems.iter();
        problems.map(|problem| (problem.kind, problem.address.unwrap_or_default().0)).collect()
    }
}
