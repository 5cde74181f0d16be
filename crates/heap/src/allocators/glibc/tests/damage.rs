//! Heaps that a program has overwritten, and cores that lack some of theirs.

use super::core_file::LIBC_DATA;
use super::world::*;
use crate::usage::ProblemKind::{self, *};

const SIZE: u64 = 0x21000;

/// The problems of a walk, how many blocks it lists, and how many bytes it leaves out.
fn outcome(world: &World) -> (Vec<(ProblemKind, u64)>, usize, u64) {
    let found = world.walk();
    let unwalked = found.heap.arenas.iter().map(|arena| arena.unwalked).sum();
    (found.problems(), found.used.len(), unwalked)
}

fn message(world: &World) -> String {
    world.walk().heap.problems.swap_remove(0).message
}

fn with_thread(chunks: &str) -> (World, Vec<u64>) {
    let (mut world, _) = World::with_main(36, SIZE, "c");
    let places = world.thread_heap(THREAD_HEAP..THREAD_HEAP + SIZE, None, chunks);
    world.top(THREAD_ARENA, places[places.len() - 1]..THREAD_HEAP + SIZE);
    (world, places)
}

#[test]
fn an_impossible_size_ends_the_walk_of_its_heap() {
    let (world, at) = World::with_main(36, SIZE, "u64 u64 u64 u64");
    for field in [64 | 8 | 1, 64 | 2 | 1, 64 | 4 | 1, 17, 1, 128 + 16 + 1, 1 << 40 | 1] {
        let damaged = world.with(at[2] + 8, &[field]);
        let expected = (vec![(CorruptChunk, at[2] + 16)], 2, SIZE - 128);
        assert_eq!(outcome(&damaged), expected, "{field:#x}");
        let suspects =
            format!("{field:#x}, as after an overflow, or else the one at {:#x}", at[1] + 16);
        assert!(message(&damaged).contains(&suspects));
    }
    let (world, at) = with_thread("u64 u64 u64");
    for field in [17, 1, THREAD_HEAP + SIZE - at[1] - 16 + 5] {
        let expected = (vec![(CorruptChunk, at[1] + 16)], 2, THREAD_HEAP + SIZE - at[1]);
        assert_eq!(outcome(&world.with(at[1] + 8, &[field])), expected, "{field:#x}");
    }
}

#[test]
fn a_possible_size_is_doubted_where_it_is_at_odds_with_the_rest() {
    let (world, at) = with_thread("u64 u64 t64 u64 q64 u64");
    let blamed = |index: usize| vec![(CorruptChunk, at[index] + 16)];
    for (index, field, blocks, blames_previous) in [
        (1, 64 | 4, 5, true),
        (1, 64 | 1, 5, false),
        (1, 128 | 5, 5, false),
        (3, 192 | 5, 4, false),
    ] {
        let damaged = world.with(at[index] + 8, &[field]);
        assert_eq!(outcome(&damaged), (blamed(index), blocks, 0), "{field:#x}");
        assert_eq!(message(&damaged).contains("or else"), blames_previous, "{field:#x}");
    }
    // It leads to no other chunk.
    let rest = THREAD_HEAP + SIZE - at[1];
    assert_eq!(outcome(&world.with(at[1] + 8, &[32 | 4])), (blamed(1), 2, rest));
}

#[test]
fn a_size_that_hides_a_free_chunk_shows_in_the_lists() {
    let (world, at) = World::with_main(36, SIZE, "u64 f128 u64 f256 u64");
    let mut damaged = world.with(at[0] + 8, &[256 | 1]).with(at[3] + 8, &[256 | 1]);
    assert_eq!(outcome(&damaged), (vec![(CorruptArena, MAIN)], 2, 0));
    // An arena that is being changed has no need to add up.
    damaged.process.write(MAIN, &[1]);
    assert_eq!(outcome(&damaged).0, [(InsideMalloc, MAIN)]);
}

#[test]
fn the_top_has_to_end_with_a_page_of_its_heap() {
    let (world, at) = World::with_main(36, SIZE, "u64");
    let size = SIZE - 64;
    for field in [size, size - 16 + 1, size + 4096 + 1] {
        world.with(at[1] + 8, &[field]).assert_found(&[(CorruptChunk, at[1] + 16)]);
    }
}

#[test]
fn a_list_is_followed_as_far_as_it_makes_sense() {
    for version in [30, 36] {
        let (world, at) = World::with_main(version, SIZE, "c t32 t32 t32 q48 q48 q48 u32 u64");
        for (chunk, next, kind, name) in [
            (2, at[3] + 16, LoopingList, "tcache list loops"),
            (2, at[8] + 40, CorruptList, "tcache list is corrupt"),
            (2, at[8] + 16, CorruptList, "tcache list is corrupt"),
            (5, at[6], LoopingList, "fastbin loops"),
            (5, u64::MAX - 15, CorruptList, "fastbin is corrupt"),
            (5, MAPS, CorruptList, "fastbin is corrupt"),
        ] {
            // A block holds what would be the size of a chunk at an odd address.
            let mut damaged = world.with(at[8] + 32, &[33]);
            damaged.link(at[chunk], next);
            let (problems, blocks, _) = outcome(&damaged);
            assert_eq!((problems.len(), problems[0].0, blocks), (1, kind, 4), "{name}");
            assert!(kind == LoopingList || problems[0].1 == at[chunk] + 16);
            assert!(message(&damaged).contains(name), "{}", message(&damaged));
        }
    }
}

#[test]
fn a_link_between_free_chunks_has_to_be_returned() {
    let (world, at) = World::with_main(36, SIZE, "u64 f128 u64 f128 u64 f128 u64");
    world.with(at[1] + 24, &[at[5]]).assert_found(&[(CorruptList, at[3] + 16)]);
    let (two, at_two) = World::with_main(36, SIZE, "u64 f128 u64 f256 u64");
    let link = |index: usize| two.process.get(at_two[index] + 16);
    let crossed = two.with(at_two[1] + 16, &[link(3)]).with(at_two[3] + 16, &[link(1)]);
    crossed.assert_found(&[(CorruptList, at_two[1] + 16), (CorruptList, at_two[3] + 16)]);
    world.with(at[3] + 16, &[u64::MAX]).assert_found(&[(CorruptList, at[3] + 16)]);
}

#[test]
fn a_few_bins_can_be_corrupt() {
    let (world, _) = World::with_main(36, SIZE, "u64");
    let bins = world.top_field(MAIN) + 16;
    for links in [[BRK + 8, BRK], [BRK, BRK + 8], [BRK + 8, BRK + 8]] {
        let with = |count| world.with(bins + 32, &links.repeat(count));
        assert_eq!(outcome(&with(4)).1, 1);
        assert!(crate::allocators::glibc::Malloc::locate(&with(5).process.dump()).is_none());
    }
}

#[test]
fn a_tcache_with_a_few_faults_is_still_the_threads() {
    let (world, at) = World::with_main(36, SIZE, "c t32 t48 t64 u32");
    let with_counts = |bins: &[(u64, u8)]| {
        let mut world = world.clone();
        bins.iter()
            .for_each(|&(bin, count)| world.process.write(world.tcache_bin(bin).0, &[count]));
        outcome(&world).1
    };
    assert_eq!(with_counts(&[(0, 0), (9, 1)]), 2);
    assert_eq!(with_counts(&[(0, 0), (9, 1), (10, 1)]), 5);
    // A list that starts badly is reported, unless its count says that it is empty.
    let head = |bin| world.tcache_bin(bin).1;
    let reported = (vec![(CorruptList, head(2))], 3, 0);
    assert_eq!(outcome(&world.with(head(2), &[at[2] + 16])), reported);
    world.with(head(9), &[at[2] + 16]).assert_found(&[]);
    assert_eq!(outcome(&world.with(head(9), &[at[2] + 16; 3])).1, 5);
}

#[test]
fn a_thread_without_registers_is_reported() {
    for pointer in [0, u64::MAX] {
        let (mut world, _) = World::with_main(36, SIZE, "c t32 u32");
        world.process.thread_pointers.push(pointer);
        world.assert_found(&[(NoRegisters, 0)]);
    }
}

#[test]
fn arenas_are_found_by_their_alignment_where_the_ring_is_broken() {
    let (world, _) = with_thread("u64");
    for next in [0, BRK, u64::MAX] {
        world.with(world.next_field(MAIN), &[next]).assert_found(&[(CorruptArena, MAIN)]);
    }
    let looping = world.with(world.next_field(THREAD_ARENA), &[THREAD_ARENA]);
    looping.assert_found(&[(CorruptArena, THREAD_ARENA)]);
}

#[test]
fn a_threads_heap_is_not_believed_about_its_size_or_its_predecessor() {
    let (world, _) = with_thread("u64");
    for (field, word) in [(8, THREAD_HEAP), (8, BRK), (16, 2 * SIZE)] {
        let heap = world.with(THREAD_HEAP + field, &[word]).assert_found(&[]);
        assert_eq!(heap.arena_spans, [THREAD_HEAP..THREAD_HEAP + SIZE, BRK..BRK + SIZE]);
    }
}

#[test]
fn memory_that_an_arena_counts_and_nothing_leads_to_is_reported() {
    let (world, _) = with_thread("u64");
    for arena in [MAIN, THREAD_ARENA] {
        let mut world = world.clone();
        world.grow(arena, 4096);
        assert_eq!(outcome(&world), (vec![(CorruptArena, arena)], 2, 4096));
        assert!(message(&world).starts_with("4096 bytes"));
    }
    let mut world = world;
    world.process.mapped.retain(|span| span.start != BRK);
    let (problems, _, unwalked) = outcome(&world);
    assert_eq!((problems[0], unwalked), ((CorruptArena, MAIN), SIZE));
}

#[test]
fn a_walk_goes_on_after_a_hole_with_the_first_convincing_chunk() {
    let small = "u32 ".repeat(40);
    let (mut world, at) = World::with_main(36, SIZE, &format!("u64 u4096 u8192 {small}"));
    world.process.leave_out(BRK + 0x1000..BRK + 0x3000);
    // Data in the block that the hole cuts.
    world.process.put(BRK + 0x3000, &[0, 33, 0, 0, 0, 9]);
    assert_eq!(outcome(&world), (vec![(Unreadable, at[1])], 41, at[3] - at[1]));
    assert_eq!(world.walk().heap.first_hole(), Some(BRK + 0x1000..BRK + 0x3000));
}

#[test]
fn between_holes_a_few_chunks_convince() {
    for (count, found) in [(3, 1), (4, 5)] {
        let chunks = format!("u8192 {} u8192 u8192 u32", "u32 ".repeat(count));
        let (mut world, _) = World::with_main(36, SIZE, &format!("u4096 {chunks}"));
        world.process.leave_out(BRK + 0x1000..BRK + 0x3000);
        world.process.leave_out(BRK + 0x4000..BRK + 0x7000);
        assert_eq!(outcome(&world).1, found);
    }
}

#[test]
fn a_list_that_leads_into_a_hole_is_not_corrupt() {
    for first in [4096 - 16, 4096, 8192 - 16] {
        let (mut world, _) = World::with_main(36, SIZE, &format!("u{first} q32 u8192 u32"));
        world.process.leave_out(BRK + 0x1000..BRK + 0x2000);
        let (problems, ..) = outcome(&world);
        assert!(problems.iter().all(|problem| problem.0 == Unreadable), "{problems:?}");
        assert!(message(&world).contains("which the core lacks"));
    }
    let (mut world, _) = World::with_main(36, SIZE, "u4096 f128 u8192 f128 u32");
    world.process.leave_out(BRK + 0x1000..BRK + 0x2000);
    assert_eq!(outcome(&world).0, [(Unreadable, BRK)]);
}

#[test]
fn a_gap_that_a_debugger_leaves_is_a_hole_unless_it_is_wide() {
    for (gap, is_hole) in [(1 << 30, true), ((1 << 30) + 4096, false)] {
        let (mut world, _) = World::with_main(36, SIZE, "u32");
        world.process.mapped.extend([MAPS - 4096..MAPS, MAPS + gap..MAPS + gap + 4096]);
        world.process.mapped.push(LIBC_DATA.end + 4096..LIBC_DATA.end + 8192);
        assert_eq!(world.walk().heap.holes.spans().count(), usize::from(is_hole));
    }
}
