//! The lines of a program that cause a cost, such as memory or system calls.
//!
//! The leaf of such a stack is always the same few functions. A reader wants its *site*: the innermost
//! line of a script, or else the innermost frame that belongs to the program.

use std::cmp::Reverse;
use std::fmt::Write;

use rustc_hash::FxHashMap;

use crate::text::{fitted, percent};
use crate::{Frame, FrameId, Kind, Profile};

const LIBRARY_NAMES: &[&str] = &[
    "std::",
    "__gnu_cxx::",
    "alloc::",
    "core::",
    "hashbrown::",
    "T as ",
    "runtime.",
    "syscall.",
    "internal/",
    "os.",
    "sync.",
    "time.",
    "net.",
    "io.",
    "bufio.",
    "[",
];
const LIBRARY_SOURCES: [&str; 3] = ["/include/c++/", "/rustc/", "<frozen importlib"];
const LIBRARY_FILES: &[&str] = &[
    "libc.so",
    "libc-2.",
    "libpthread",
    "librt.",
    "ld-linux",
    "ld-musl",
    "libstdc++",
    "libc++",
    "libgcc",
    "libgomp",
    "python3",
    "libpython3",
    "[vdso]",
];
/// How the names end of a program's own wrappers, such as `xmalloc` and `g_strdup`.
const WRAPPERS: [&str; 7] =
    ["malloc", "malloc0", "calloc", "realloc", "zalloc", "strdup", "strndup"];

/// A site with less than one part in this many is not worth a line.
const SMALLEST_SHARE: i64 = 200;

impl Profile {
    /// The `rows` largest sites of `metric`, safe for a terminal. Given `columns`, no line is longer.
    pub fn site_table(&self, metric: usize, rows: usize, columns: Option<usize>) -> String {
        let (total, mut table) = (self.total(metric), String::new());
        let room = columns.map_or(usize::MAX, |all| all.saturating_sub(21).max(20));
        for (site, cost) in self.sites(metric).into_iter().take(rows) {
            if cost >= total / SMALLEST_SHARE {
                let (shown, share) = (self.metrics()[metric].display(cost), percent(cost, total));
                let _ = writeln!(table, "{shown:>12} {share:>6}  {}", fitted(&site, room));
            }
        }
        table
    }

    /// Each site and its cost, the largest first.
    fn sites(&self, metric: usize) -> Vec<(String, i64)> {
        let mut by_frame = FxHashMap::<FrameId, i64>::default();
        // Each stack of a probed function ends in that function, and the question is who calls it.
        let is_of_calls = self.metrics()[metric].name.starts_with("uprobe:");
        for sample in self.samples().filter(|sample| sample.values[metric] > 0) {
            let frames = self.stack(sample.stack);
            let depth = if is_of_calls { (frames.len() - 1).max(1) } else { frames.len() };
            *by_frame.entry(self.site(&frames[..depth])).or_default() += sample.values[metric];
        }
        let mut by_name = FxHashMap::<String, i64>::default();
        for (id, cost) in by_frame {
            let (frame, name) = (self.frame(id), self.name(id));
            let site = match frame.file.and_then(|path| path.rsplit('/').next()).zip(frame.line) {
                Some((file, line)) => format!("{name} ({file}:{line})"),
                None => name.into_owned(),
            };
            *by_name.entry(site).or_default() += cost;
        }
        let mut sites: Vec<_> = by_name.into_iter().collect();
        sites.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
        sites
    }

    fn site(&self, frames: &[FrameId]) -> FrameId {
        let innermost =
            |is_it: &dyn Fn(Frame<'_>) -> bool| frames.iter().rfind(|&&id| is_it(self.frame(id)));
        let site = innermost(&|frame| frame.kind.is_script() && !is_in_library_source(&frame))
            .or_else(|| innermost(&|frame| frame.kind != Kind::Kernel && !self.is_library(&frame)))
            .or_else(|| innermost(&|frame| frame.kind != Kind::Kernel));
        *site.unwrap_or(&frames[frames.len() - 1])
    }

    /// Whether a native frame belongs to the system or to the program's language.
    pub(super) fn is_library(&self, frame: &Frame<'_>) -> bool {
        let starts_with_any =
            |name: &str, starts: &[&str]| starts.iter().any(|it| name.starts_with(it));
        // A C++ template's name comes after its return type.
        let path = frame.function.unwrap_or_default().trim_start_matches(['<', '&']);
        let name = path
            .split(['<', '('])
            .next()
            .and_then(|start| start.rsplit(' ').next())
            .unwrap_or(path);
        let file = frame.module.map_or("", |module| self.module(module).file_name());
        [path, name].iter().any(|name| starts_with_any(name, LIBRARY_NAMES))
            || WRAPPERS.iter().any(|ending| name.to_ascii_lowercase().ends_with(ending))
            || is_in_library_source(frame)
            || starts_with_any(file, LIBRARY_FILES)
    }
}

fn is_in_library_source(frame: &Frame<'_>) -> bool {
    frame.file.is_some_and(|file| LIBRARY_SOURCES.iter().any(|part| file.contains(part)))
}
