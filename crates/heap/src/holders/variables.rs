//! The names of a file's variables.

use object::elf::{STT_OBJECT, STT_TLS};
use unspool_symbols::demangle;
use unspool_target::{Target, TargetFile};

use crate::ranges::Span;

/// The plain variables and the thread-local ones, each in order of address, with mangled names.
#[derive(Default)]
pub struct Symbols([Vec<(Span, String)>; 2]);

impl Symbols {
    /// Those in `file`, or if that is stripped, in its debug file too.
    pub fn of(target: &Target, file: &TargetFile) -> Self {
        let mut all = Self::default();
        let Ok(binary) = target.binary(file) else { return all };
        let is_stripped = binary.elf.symbols().is_empty();
        let debug = is_stripped.then(|| target.debug_search().debug_file(binary)).flatten();
        let full = debug.as_ref().unwrap_or(binary).elf.symbols();
        for symbol in binary.elf.dynamic_symbols().defined().chain(full.defined()) {
            let kind = symbol.entry().st_type();
            if (kind == STT_OBJECT || kind == STT_TLS) && symbol.size() > 0 {
                let span = symbol.address().0..symbol.address().0.saturating_add(symbol.size());
                let name = String::from_utf8_lossy(symbol.name()).into_owned();
                all.0[usize::from(kind == STT_TLS)].push((span, name));
            }
        }
        for kind in &mut all.0 {
            // Of several names for one variable, the shortest is most often the public one.
            kind.sort_by_key(|(span, name)| (span.start, name.len()));
            kind.dedup_by_key(|(span, _)| span.start);
        }
        all
    }

    /// The name of the variable at `address`, and for how many bytes from there the answer holds.
    pub fn at(&self, address: u64, is_thread_local: bool) -> (Option<String>, u64) {
        let all = &self.0[usize::from(is_thread_local)];
        let after = all.partition_point(|(span, _)| span.start <= address);
        match all[..after].last().filter(|(span, _)| span.contains(&address)) {
            Some((span, name)) => (Some(without_abi_tags(&demangle(name))), span.end - address),
            None => (None, all.get(after).map_or(u64::MAX, |(span, _)| span.start - address)),
        }
    }
}

/// `names` for `names[abi:cxx11]`. The source has no such tag.
fn without_abi_tags(name: &str) -> String {
    let mut parts = name.split("[abi:");
    let first = parts.next().into_iter();
    first.chain(parts.map(|part| part.split_once(']').map_or(part, |(_, rest)| rest))).collect()
}
