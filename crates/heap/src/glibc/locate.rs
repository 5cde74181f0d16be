//! Finding `main_arena` without its symbol.

use object::LittleEndian as LE;
use unspool_target::{Target, TargetFile};

use super::arena::{self, LAST_BIN, Layout};
use crate::ranges::{Span, span};
use crate::reader::{Reader, file_name};
use crate::window::Window;

/// Where a process has glibc's malloc. None of this changes while it runs.
#[derive(Debug)]
pub struct Malloc {
    pub(super) main_arena: u64,
    pub(super) layout: Layout,
    /// The initialized data of the C library, or of the program that contains it.
    pub(super) data: Span,
    /// How far from its thread pointer a thread's static variables can lie.
    pub(super) static_tls: u64,
}

impl Malloc {
    /// Searches the data of each program and library, the likeliest first.
    pub fn locate(target: &Target) -> Option<Self> {
        let reader = Reader::new(target);
        let mut files: Vec<_> = target.programs().collect();
        files.sort_by_key(|file| {
            let is_libc = ["libc.so", "libc-2."].iter().any(|n| file_name(file).starts_with(n));
            (!is_libc, target.executable().is_none_or(|main| main.index != file.index))
        });
        // A debugger's core gives no permissions for what it leaves out, but it keeps all data.
        let mappings = files.iter().flat_map(|file| target.mappings_of(file));
        mappings.filter(|mapping| mapping.writable).map(span).find_map(|data| {
            let (main_arena, layout) = search(&reader, &data)?;
            let static_tls = files.iter().map(|file| tls_size(target, file)).sum();
            Some(Self { main_arena, layout, data, static_tls })
        })
    }
}

fn search(reader: &Reader, data: &Span) -> Option<(u64, Layout)> {
    let mut window = Window::new(reader.target);
    for at in (data.start.saturating_add(LAST_BIN + 24)..data.end).step_by(8) {
        if window.word(at)? != at - 16 || !arena::has_bins_at(reader, at - LAST_BIN) {
            continue;
        }
        // Only the start of an arena shows what lies before its bins, and `next` points to one.
        let bins = at - LAST_BIN;
        let next = reader.pointer(bins + arena::NEXT);
        let layout = next.and_then(|next| Layout::of(reader, next)).or_else(|| {
            arena::in_aligned_heaps(reader).find_map(|other| Layout::of(reader, other))
        });
        if let Some(layout) = layout {
            return Some((bins.checked_sub(layout.bins())?, layout));
        }
    }
    None
}

fn tls_size(target: &Target, file: &TargetFile) -> u64 {
    const UNKNOWN: u64 = 4096;
    let Ok(binary) = target.binary(file) else { return UNKNOWN };
    let mut headers = binary.elf.program_headers().iter();
    let tls = headers.find(|header| header.p_type.get(LE) == object::elf::PT_TLS);
    tls.map_or(0, |tls| tls.p_memsz.get(LE).saturating_add(tls.p_align.get(LE)).min(1 << 30))
}
