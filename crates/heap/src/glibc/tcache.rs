//! Each thread's `tcache_perthread_struct`, found through its thread-local storage.

use unspool_binary::Arch;
use unspool_target::State;

use super::lists::{Kind, List};
use super::{FLAGS, HEADER, MIN_CHUNK, Malloc};
use crate::ranges::{Span, span};
use crate::reader::{ADDRESS_BITS, Reader};
use crate::usage::{Problem, ProblemKind};

const SMALL_BINS: u64 = 64;

/// An array of counts, and then one of lists.
struct Shape {
    bins: u64,
    count_size: u64,
}

/// From 2.26, from 2.30, and from 2.42, which counts free slots instead of entries.
const SHAPES: [Shape; 3] = [
    Shape { bins: 64, count_size: 1 },
    Shape { bins: 64, count_size: 2 },
    Shape { bins: 76, count_size: 2 },
];

/// The lists in all threads' caches.
pub fn lists(reader: &Reader, malloc: &Malloc, problems: &mut Vec<Problem>) -> Vec<List> {
    let mut lists = Vec::new();
    // The variable is as far from every thread's pointer, so it is searched for only once.
    let mut offset = None;
    for thread in reader.target.threads().iter().filter(|t| t.state != Some(State::Exited)) {
        let pointer = thread.registers.as_ref().map_or(0, |registers| registers.thread_pointer.0);
        if pointer == 0 || pointer > ADDRESS_BITS {
            let message = format!(
                "the registers of thread {} are unknown, so what it has cached counts as in use",
                thread.tid
            );
            problems.push(ProblemKind::NoRegisters.anywhere(message));
            continue;
        }
        let read = |slot| read(reader, reader.pointer(slot)?);
        if let Some(offset) = offset {
            lists.extend(read(pointer.wrapping_add(offset)).into_iter().flatten());
            continue;
        }
        let slots = malloc.thread_storage(reader, pointer).step_by(8);
        let found = slots.filter_map(|slot| Some((slot, read(slot)?)));
        let sound = |own: &[List]| own.iter().filter(|list| starts_well(reader, list)).count();
        if let Some((slot, own)) = found.max_by_key(|(_, own)| (sound(own), own.len())) {
            offset = (sound(&own) > 0).then_some(slot.wrapping_sub(pointer));
            lists.extend(own);
        }
    }
    lists
}

impl Malloc {
    /// Where the thread whose thread pointer is `pointer` has its static variables.
    pub fn thread_storage(&self, reader: &Reader, pointer: u64) -> Span {
        let Some(mapped) = reader.mapping(pointer).map(span) else { return 0..0 };
        let size = self.static_tls + 64;
        match reader.target.arch {
            Arch::Arm64 => pointer..pointer.saturating_add(size).min(mapped.end),
            Arch::X86_64 => (pointer.saturating_sub(size) & !7).max(mapped.start)..pointer,
        }
    }
}

/// The lists of the cache at `address`, if it is one.
fn read(reader: &Reader, address: u64) -> Option<Vec<List>> {
    let size = reader.word(address - 8).filter(|_| address.is_multiple_of(16))? & !FLAGS;
    let shape = SHAPES.iter().find(|shape| {
        // A chunk keeps a remainder that is too small to split off.
        let needed = (shape.bins * (shape.count_size + 8) + 8).next_multiple_of(16);
        size == needed || size == needed + 16
    })?;
    let count = |bin| match shape.count_size {
        1 => reader.bytes(address + bin).map(|[count]| u16::from(count)),
        _ => reader.u16(address + 2 * bin),
    };
    let counts: Vec<u16> = (0..shape.bins).map(count).collect::<Option<_>>()?;
    let when_empty = if shape.bins == SMALL_BINS { 0 } else { *counts.iter().max()? };
    let (mut lists, mut faults) = (Vec::new(), 0);
    for (bin, count) in (0..).zip(counts) {
        let head = address + shape.bins * shape.count_size + 8 * bin;
        let size = (bin < SMALL_BINS).then_some(MIN_CHUNK + 16 * bin);
        let list = List { kind: Kind::Tcache, head, first: reader.word(head)?, size };
        if list.first == 0 {
            faults += u32::from(count != when_empty);
        } else if starts_well(reader, &list) {
            faults += u32::from(count == when_empty);
            lists.push(list);
        } else {
            faults += 1;
            lists.extend((count != when_empty).then_some(list));
        }
    }
    // One bin may be changing, and a few among many may be corrupt.
    (faults <= 1 + lists.len() as u32 / 3).then_some(lists)
}

fn starts_well(reader: &Reader, list: &List) -> bool {
    let size = reader.word(list.first.wrapping_sub(HEADER - 8));
    list.first.is_multiple_of(16)
        && size.is_some_and(|size| list.size.is_none_or(|own| own == size & !FLAGS))
}
