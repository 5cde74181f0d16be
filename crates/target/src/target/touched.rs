//! Which pages hold anything. Programs reserve far more address space than they use.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use unspool_binary::ProcessAddress;

use super::{Source, Target};
use crate::Process;

/// The bits of a `pagemap` entry for a page that is present, or swapped out.
const IN_USE: u64 = 3 << 62;

impl Target {
    /// The parts of `range` that a live process has in memory or in swap, or that a core stores.
    /// Where that cannot be told, it is all of `range`.
    pub fn touched(&self, range: Range<ProcessAddress>) -> Vec<Range<ProcessAddress>> {
        match &self.source {
            Source::Core(core) => core.stored(range),
            Source::Live { process, .. } => {
                in_page_map(*process, &range, self.page_size()).unwrap_or_else(|| vec![range])
            }
        }
    }
}

fn in_page_map(
    process: Process,
    range: &Range<ProcessAddress>,
    page: u64,
) -> Option<Vec<Range<ProcessAddress>>> {
    let map = File::open(process.thread_file(process.live_thread().ok()?, "pagemap")).ok()?;
    let (mut number, end) = (range.start.0 / page, range.end.0.div_ceil(page));
    let mut buffer = vec![[0; 8]; end.saturating_sub(number).min(8192) as usize];
    let mut parts: Vec<Range<ProcessAddress>> = Vec::new();
    while number < end {
        let entries = &mut buffer[..(end - number).min(8192) as usize];
        map.read_exact_at(entries.as_flattened_mut(), number * 8).ok()?;
        for entry in entries {
            let start = ProcessAddress(number * page);
            let part = start.max(range.start)..start.plus(page).min(range.end);
            match parts.last_mut() {
                _ if u64::from_le_bytes(*entry) & IN_USE == 0 => {}
                Some(last) if last.end == part.start => last.end = part.end,
                _ => parts.push(part),
            }
            number += 1;
        }
    }
    Some(parts)
}
