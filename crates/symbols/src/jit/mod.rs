//! Names for generated code, from the files that JIT compilers write for perf.

mod jitdump;
mod perf_map;
mod placements;
mod ranges;
mod record;

use std::sync::Arc;

use unspool_profile::Kind;

use crate::{SourceFrame, demangle};

pub use jitdump::JitDump;
pub use perf_map::{JitProcess, MapLine, PerfMap};
pub use ranges::Allowance;

/// Longer names are cut, since their writer chooses how much memory they take.
const MAX_NAME: usize = 4096;

fn text(bytes: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME)]).into()
}

/// Some compilers write mangled symbols.
fn function(name: &str) -> SourceFrame {
    SourceFrame { kind: Kind::Jit, ..SourceFrame::named(demangle(name).into()) }
}
