//! How much of a process's resident size is its heap, and what the rest is.

use std::collections::HashMap;

use serde::Serialize;
use unspool_binary::ProcessAddress;
use unspool_target::{Backing, Target};

use crate::glibc::Heap;
use crate::ranges::{Ranges, Span, span, touched};

/// Resident bytes. A core does not record them, so there they are the bytes that it stores.
#[derive(Debug, Default, Serialize)]
pub struct Resident {
    pub total: u64,
    pub arenas: u64,
    pub mmapped: u64,
    pub stacks: u64,
    pub files: u64,
    pub other: u64,
}

impl Resident {
    pub fn of(target: &Target, heap: &Heap) -> Self {
        let sizes: Option<HashMap<ProcessAddress, u64>> = (target.process())
            .map(|process| process.resident_sizes().unwrap_or_default().into_iter().collect());
        let arenas: Ranges = heap.arena_spans.iter().cloned().collect();
        let mmapped: Ranges = heap.mmapped_spans.iter().cloned().collect();
        let threads = target.threads().iter().filter_map(|thread| thread.registers.as_ref());
        let pointers = threads.filter_map(|registers| registers.get(target.arch.stack_pointer()));
        let stacks: Ranges =
            pointers.filter_map(|at| target.mapping_at(ProcessAddress(at))).map(span).collect();
        let stored = |span: Span| touched(target, &span).map(|p| p.end - p.start).sum::<u64>();

        let mut resident = Self::default();
        for mapping in target.mappings() {
            let whole = span(mapping);
            let size = match &sizes {
                Some(sizes) => sizes.get(&mapping.range.start).copied().unwrap_or(0),
                None => stored(whole.clone()),
            };
            // The kernel merges neighbouring mappings, so one can be partly malloc's.
            let mut rest = size;
            for (own, sum) in [(&arenas, &mut resident.arenas), (&mmapped, &mut resident.mmapped)] {
                let share = |part: Span| if part == whole { size } else { stored(part) };
                let share = own.inside(&whole).map(share).sum::<u64>().min(rest);
                (*sum, rest) = (*sum + share, rest - share);
            }
            match mapping.backing {
                Backing::Anonymous if stacks.around(whole.start).is_some() => {
                    resident.stacks += rest
                }
                Backing::Anonymous => resident.other += rest,
                Backing::File { .. } | Backing::Vdso => resident.files += rest,
            }
            resident.total += size;
        }
        resident
    }
}
