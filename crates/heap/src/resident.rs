//! How much of a process's resident size is its heap, and what the rest is.

use std::cell::LazyCell;
use std::collections::HashMap;

use serde::Serialize;
use unspool_binary::ProcessAddress;
use unspool_target::{Backing, Target};

use crate::allocators::Usage;
use crate::ranges::{Ranges, Span, span, touched};

/// Resident bytes. A core does not record them, so there they are the bytes that it stores.
#[derive(Debug, Default, Serialize)]
pub struct Resident {
    pub total: u64,
    /// The memory of all allocators, but for `mmapped`.
    pub arenas: u64,
    pub mmapped: u64,
    pub stacks: u64,
    pub files: u64,
    pub other: u64,
    /// Each allocator's share of `arenas`, and of `mmapped`.
    #[serde(skip)]
    pub by_allocator: Vec<[u64; 2]>,
}

impl Resident {
    pub fn of(target: &Target, usages: &[Usage]) -> Self {
        let sizes: Option<HashMap<ProcessAddress, u64>> = (target.process())
            .map(|process| process.resident_sizes().unwrap_or_default().into_iter().collect());
        let ranges = |spans: &Vec<Span>| spans.iter().cloned().collect::<Ranges>();
        let owned: Vec<_> = usages.iter().map(|it| [&it.memory, &it.mmapped].map(ranges)).collect();
        let threads = target.threads().iter().filter_map(|thread| thread.registers.as_ref());
        let pointers = threads.filter_map(|registers| registers.get(target.arch.stack_pointer()));
        let stacks: Ranges =
            pointers.filter_map(|at| target.mapping_at(ProcessAddress(at))).map(span).collect();

        let mut resident = Self { by_allocator: vec![[0; 2]; usages.len()], ..Self::default() };
        for mapping in target.mappings() {
            let whole = span(mapping);
            let pages = LazyCell::new(|| touched(target, &whole).collect::<Ranges>());
            let stored = |span: Span| pages.inside(&span).map(|it| it.end - it.start).sum::<u64>();
            let size = match &sizes {
                Some(sizes) => sizes.get(&mapping.range.start).copied().unwrap_or(0),
                None => stored(whole.clone()),
            };
            // The kernel merges neighbouring mappings, so one can be partly an allocator's.
            let mut rest = size;
            // A page that has only been read counts as stored, but is not resident. The walk reads
            // many of those in arenas, so the mmapped blocks get their share first.
            for kind in [1, 0] {
                for (own, sum) in owned.iter().zip(&mut resident.by_allocator) {
                    let share = |part: Span| if part == whole { size } else { stored(part) };
                    let share = own[kind].inside(&whole).map(share).sum::<u64>().min(rest);
                    (sum[kind], rest) = (sum[kind] + share, rest - share);
                }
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
        let sum = |kind: usize| resident.by_allocator.iter().map(|own| own[kind]).sum();
        Self { arenas: sum(0), mmapped: sum(1), ..resident }
    }
}
