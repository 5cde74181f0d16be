//! Finding `main_arena` without its symbol.

use unspool_target::Target;

use super::arena::{self, LAST_BIN, Layout};
use crate::ranges::{Span, span};
use crate::reader::{Reader, file_name};
use crate::tls::StaticArea;
use crate::window::Window;

/// Eight for each of the most processors that Linux supports.
const MOST_ARENAS: usize = 8 * 8192;

/// Where a process has glibc's malloc. None of this changes while it runs.
#[derive(Debug)]
pub struct Malloc {
    pub(super) main_arena: u64,
    pub(super) layout: Layout,
    /// The initialized data of the C library, or of the program that contains it.
    pub(super) data: Span,
    pub(super) static_area: StaticArea,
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
        // Of two copies of a library, the one that was loaded first lies higher.
        let mappings = files.iter().flat_map(|file| target.mappings_of(file).rev());
        mappings.filter(|mapping| mapping.writable).map(span).find_map(|data| {
            let (main_arena, layout) = search(&reader, &data)?;
            Some(Self { main_arena, layout, data, static_area: StaticArea::of(target) })
        })
    }

    /// Whether the same library has been loaded a second time, and has a heap there too.
    pub fn has_copy(&self, target: &Target) -> bool {
        let reader = Reader::new(target);
        let name = reader.file(self.main_arena).map(file_name);
        let files = target.programs().filter(|file| Some(file_name(file)) == name);
        let data =
            files.flat_map(|file| target.mappings_of(file)).filter(|it| it.writable).map(span);
        data.filter(|data| *data != self.data).any(|data| search(&reader, &data).is_some())
    }
}

/// An empty bin before a filled one looks much like the last bin, so the ring of arenas decides.
fn search(reader: &Reader, data: &Span) -> Option<(u64, Layout)> {
    let mut window = Window::new(reader.target);
    let mut unproven: Option<(u64, Layout)> = None;
    for at in (data.start.saturating_add(LAST_BIN + 24)..data.end).step_by(8) {
        let Some(word) = window.word(at) else { break };
        if word != at - 16 || !arena::has_bins_at(reader, at - LAST_BIN) {
            continue;
        }
        // Only the start of an arena shows what lies before its bins, and `next` points to one.
        let bins = at - LAST_BIN;
        let next = reader.pointer(bins + arena::NEXT);
        let layout = next.and_then(|next| Layout::of(reader, next)).or_else(|| {
            arena::in_aligned_heaps(reader).find_map(|other| Layout::of(reader, other))
        });
        let Some(layout) = layout else { continue };
        let Some(address) = bins.checked_sub(layout.bins()) else { continue };
        if is_in_ring(reader, address, layout) {
            return Some((address, layout));
        }
        // The ring may be broken. Of the empty bins of one arena, the highest is the last.
        if unproven.is_none_or(|(earlier, _)| address <= earlier + LAST_BIN) {
            unproven = Some((address, layout));
        }
    }
    unproven
}

/// Whether `next` leads from `address` back to it.
fn is_in_ring(reader: &Reader, address: u64, layout: Layout) -> bool {
    let next = |at: &u64| reader.pointer(at + layout.bins() + arena::NEXT);
    std::iter::successors(next(&address), next).take(MOST_ARENAS).any(|at| at == address)
}
