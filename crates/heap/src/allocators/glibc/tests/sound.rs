//! Heaps that glibc can make.

use super::world::*;
use crate::allocators::glibc::Malloc;
use crate::reader::Reader;
use crate::usage::ProblemKind::*;

const VERSIONS: [u64; 8] = [17, 23, 26, 27, 30, 32, 42, 43];
const MIB: u64 = 1 << 20;

#[test]
fn every_version_with_every_kind_of_chunk() {
    for version in VERSIONS {
        let chunks = "c u48 t48 q32 f128 u32 t48 t1040 q64 q32 f20000 u96 q176 u32";
        let (mut world, _) = World::with_main(version, 0x21000, chunks);
        for heap in [THREAD_HEAP, THREAD_HEAP - (8 << 30)] {
            world.add_thread();
            let end = world.thread_heap(heap..heap + 0x21000, None, chunks)[14];
            world.top(heap + 48, end..heap + 0x21000);
        }
        world.mmapped(MAPS..MAPS + MIB, 0);
        let heap = world.assert_found(&[]);
        let arena_size = world.system_field(MAIN) + 16 - MAIN;
        assert_eq!(heap.main_arena, MAIN..MAIN + arena_size);
        let starts = [THREAD_HEAP - (8 << 30), THREAD_HEAP, BRK];
        assert_eq!(heap.arena_spans, starts.map(|start| start..start + 0x21000));
        assert_eq!(heap.in_use().bytes, world.used.values().sum::<u64>());
    }
}

#[test]
fn an_arena_can_be_unused() {
    let mut world = World::new(36);
    assert!(world.assert_found(&[]).spans().spans().next().is_none());
    let mut with_map = world.clone();
    with_map.mmapped(MAPS..MAPS + MIB, 0);
    assert!(with_map.assert_found(&[]).spans().spans().next().is_some());
    let end = world.thread_heap(THREAD_HEAP..THREAD_HEAP + 0x21000, None, "u32")[1];
    world.top(THREAD_ARENA, end..THREAD_HEAP + 0x21000);
    assert!(world.assert_found(&[]).spans().spans().next().is_some());
}

#[test]
fn a_free_chunk_can_give_back_the_pages_after_its_links() {
    for before in [4048, 4064] {
        let (world, _) = World::with_main(36, 0x21000, &format!("u{before} f8240 u32"));
        let pages = if before == 4048 { 2 } else { 1 };
        assert_eq!(world.assert_found(&[]).arenas[0].trimmable, pages * 4096);
    }
}

#[test]
fn a_threads_arena_goes_on_in_other_heaps() {
    // Huge pages make heaps of other alignments. What was left of the top becomes part of the fence.
    for (alignment, rest) in [(64 * MIB, 16), (8 * MIB, 32), (4096 * MIB, 16)] {
        let (mut world, mut previous) = (World::with_main(36, 0x21000, "u32").0, None);
        let heaps = [0, 1, 3].map(|index| THREAD_HEAP + index * alignment);
        for heap in heaps {
            let span = heap..heap + 0x8000;
            let end = world.thread_heap(span.clone(), previous, "u64 f4096 u32")[3];
            if heap == heaps[2] {
                world.top(THREAD_ARENA, end..span.end);
            } else {
                world.lay(THREAD_ARENA, end, &format!("u{}", span.end - end - rest - 16));
                world.process.put(span.end - 8 - rest, &[rest | 1]);
                world.process.put(span.end - 8, &[1]);
            }
            previous = Some(heap);
        }
        assert_eq!(world.assert_found(&[]).arena_spans[..3], heaps.map(|it| it..it + 0x8000));
    }
}

/// Ends a stretch of the main arena at `end` with so many `posts`, after a chunk at `at`.
fn fence(world: &mut World, at: u64, end: u64, posts: u64) {
    world.lay(MAIN, at, &format!("u{}", end - at - posts * 16));
    (1..=posts).for_each(|post| world.process.put(end - post * 16 + 8, &[17]));
}

#[test]
fn the_main_arena_goes_on_after_what_others_took_or_elsewhere() {
    for (version, base, posts) in [(36, BRK, 2), (17, BRK + 8, 3), (36, BRK + 0x7f8, 2)] {
        let mut world = World::new(version);
        world.set_base(base);
        let end = world.stretch(base..BRK + 0x2000, "u64 f512 u32")[3];
        fence(&mut world, end, BRK + 0x2000, posts);

        // Data that others keep there can look like the start of a stretch.
        let decoys = [[0, 33, 0, 0, 0, 0], [1, 0x101, 0, 0, 0, 0], [0, 0x100, 0, 17, 0, 17]];
        world.process.put(BRK + 0x2010, decoys.as_flattened());
        world.process.put(BRK + 0x2160 - 0x20, &[1, 33]);
        world.process.mapped.push(BRK + 0x2000..BRK + 0x4000);
        world.grow(MAIN, 0x2000);
        let end = world.lay(MAIN, BRK + 0x2160, "u48 u32")[2];
        let mut in_line = world.clone();
        in_line.top(MAIN, end..BRK + 0x4000);
        in_line.assert_found(&[]);

        fence(&mut world, end, BRK + 0x4000, 2);
        for start in [MAPS + (8 << 30), MAPS] {
            let end = world.stretch(start..start + MIB, "u80 f512 u32")[3];
            match start {
                MAPS => world.top(MAIN, end..start + MIB),
                _ => fence(&mut world, end, start + MIB, 2),
            }
        }
        assert_eq!(world.assert_found(&[]).arena_spans.len(), 4);
    }
}

#[test]
fn mmapped_chunks_are_found_in_merged_mappings_and_behind_their_alignment() {
    for version in [36, 43] {
        let (mut world, _) = World::with_main(version, 0x21000, "u32");
        let offsets = [0, 16, 48, 4080, 0x1_0000 - 16, 112];
        for (start, offset) in (MAPS..).step_by(MIB as usize).zip(offsets) {
            world.mmapped(start..start + MIB, offset);
        }
        world.assert_found(&[]);

        // One lies in the middle of other memory, and `realloc` has moved one off its alignment.
        let start = MAPS + (8 << 30);
        world.mmapped(start + 0x3000..start + MIB, 0x6000 - 16);
        world.process.mapped.pop();
        world.process.mapped.push(start..start + 2 * MIB);
        // The program's own data can look like a header, and so can other memory.
        world.process.put(MAPS + 0x8000, &[0, 0x1002]);
        for (page, header) in
            [[16, 0x1002], [0, 0x1003], [0, 0x1022], [0, 0x40_0002], [0, 2]].iter().enumerate()
        {
            world.process.put(start + MIB + 0x2000 * page as u64, header);
        }
        assert_eq!(world.assert_found(&[]).mmapped.blocks, 7);
    }
}

#[test]
fn only_the_version_that_overcounts_its_mappings_may() {
    for (version, extra, is_sound) in [(43, 32, true), (36, 4096, false), (43, -4096, false)] {
        let (mut world, _) = World::with_main(version, 0x21000, "u32");
        world.mmapped(MAPS..MAPS + MIB, 0);
        let world = world.with(PARAMETERS + 16, &[MIB.strict_add_signed(extra), 2 * MIB]);
        world.assert_found(if is_sound { &[] } else { &[(MmappedMismatch, 0)] });
    }
}

#[test]
fn glibcs_totals_are_told_from_other_data() {
    let (mut world, _) = World::with_main(36, 0x21000, "u32");
    world.mmapped(MAPS..MAPS + MIB, 0);
    let usual = 65536 << 32;
    // Each is wrong in one way, and comes last, where it would win a tie.
    for decoy in [
        [usual | 2, 2 | 2 << 32, 8192, 8192, BRK],
        [7 << 32 | 2, 2, 8192, 8192, BRK],
        [7 << 32 | 2, 2 | 1 << 32, 8192, 8192, BRK],
        [usual | 2, 2, 8192, 8192, BRK + 4096],
        [usual, 2, 8192, 8192, BRK],
        [usual | 2, 2, 8208, 12288, BRK],
        [usual | 2, 2, 8192, 8208, BRK],
        [usual | 2, 2, 4096, 8192, BRK],
        [usual | 3, 2, 12288, 12288, BRK],
        [usual | 2, 2, 12288, 8192, BRK],
    ] {
        world.with(PARAMETERS + 0x100, &decoy).assert_found(&[]);
    }
    for far in [MAIN - (66 << 10), MAIN + (64 << 10)] {
        let elsewhere = world.with(far, &[usual | 1, 1, MIB, MIB, BRK]);
        elsewhere.with(PARAMETERS, &[0; 5]).assert_found(&[(MmappedMismatch, 0)]);
    }
    let without = world.with(PARAMETERS, &[0; 5]);
    for decoy in [[7 << 32 | 1, 1 | 1 << 32, MIB, MIB, BRK + 4096], [usual | 1, 1, MIB, MIB, 4096]]
    {
        without.with(PARAMETERS, &decoy).assert_found(&[(MmappedMismatch, 0)]);
    }
    let (mut newest, _) = World::with_main(43, 0x21000, "u32");
    newest.mmapped(MAPS..MAPS + MIB, 0);
    newest.with(PARAMETERS + 0x100, &[usual, 0, 4096, 4096, BRK]).assert_found(&[]);
    // `mallopt` has changed the limit, and the fields before these have an odd number of halves.
    let tuned = [1 << 32, 7 | 1 << 32, 1, MIB, MIB, BRK];
    without.with(MAIN + (60 << 10), &tuned).assert_found(&[]);
}

#[test]
fn the_tcache_of_a_thread_that_is_gone_must_add_up() {
    for version in [26, 36, 42] {
        let (world, places) = World::with_main(version, 0x21000, "c t32 t48 t48 u32");
        let gone = world.with(THREAD_POINTER - 72, &[0]);
        assert_eq!(gone.assert_found(&[]).lost_tcaches, [world.tcache]);
        assert_eq!(world.assert_found(&[]).lost_tcaches, [0; 0]);
        let (mut short, mut broken) = (gone.clone(), gone.clone());
        short.link(places[3], 0);
        broken.link(places[1], BRK + 8);
        for doubtful in [short, broken] {
            assert_eq!(doubtful.walk().used.len(), 5);
        }
    }
}

#[test]
fn a_tcache_can_have_a_remainder_and_large_bins() {
    let (world, _) = World::with_main(36, 0x21000, "c672 t32 u32");
    world.assert_found(&[]);
    World::with_main(42, 0x21000, "c t1040 t2048 t1536 u32").0.assert_found(&[]);
}

#[test]
fn a_heap_can_be_one_page_and_start_with_a_cached_chunk() {
    let (mut world, _) = World::with_main(17, 4096, "q32 u32");
    world.assert_found(&[]);
    // Aligning its end can lose less than a chunk.
    world.grow(MAIN, 16);
    world.assert_found(&[]);
    world.grow(MAIN, 16);
    assert_eq!(world.walk().problems(), [(CorruptArena, MAIN)]);
}

#[test]
fn only_a_cache_with_chunks_shows_where_other_threads_have_theirs() {
    for first in ["c u656 u32", "c t32 t48 u32"] {
        let (mut world, at) = World::with_main(36, 0x21000, first);
        world.add_thread();
        let end = world.thread_heap(THREAD_HEAP..THREAD_HEAP + 0x21000, None, "c t64 u32")[3];
        world.top(THREAD_ARENA, end..THREAD_HEAP + 0x21000);
        // A pointer to zeros looks like one to an empty cache, and one thread can point to another's.
        let (thread, block) = if first.contains('t') { (1, at[0]) } else { (0, at[1]) };
        let decoy = world.with(world.process.thread_pointers[thread] - 16, &[block + 16]);
        assert_eq!(decoy.assert_found(&[]).lost_tcaches, [0; 0], "{first}");
    }
}

#[test]
fn what_was_located_says_where_a_threads_variables_are() {
    let (world, _) = World::with_main(36, 0x21000, "u32");
    let target = world.process.dump();
    let malloc = Malloc::locate(&target).unwrap();
    let storage = malloc.static_area.around(&Reader::new(&target), THREAD_POINTER);
    assert_eq!(storage, THREAD_POINTER - 4096 - 64..THREAD_POINTER);
}
