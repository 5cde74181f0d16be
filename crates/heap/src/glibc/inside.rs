//! Threads caught inside malloc. A tcache takes no lock, nor does a program with one thread.

use unspool_binary::{ProcessAddress, Symbol};
use unspool_target::Target;

use super::Malloc;
use crate::usage::{Problem, ProblemKind};

/// Parts of the names of malloc's functions, and whole names without their prefixes.
const PARTS: [&str; 5] = ["malloc", "memalign", "tcache", "int_free", "int_realloc"];
const NAMES: [&str; 5] = ["free", "cfree", "calloc", "realloc", "unlink_chunk"];

/// A warning for each thread whose next instruction is in one of malloc's functions.
pub fn threads_inside(target: &Target, malloc: &Malloc) -> Vec<Problem> {
    let inside = |pc: ProcessAddress| {
        let file = target.file_at(pc)?;
        target
            .file_at(ProcessAddress(malloc.main_arena))
            .filter(|libc| libc.index == file.index)?;
        let (elf, pc) =
            (&target.binary(file).ok()?.elf, pc.0.wrapping_sub(target.load_bias(file)?));
        // A stripped library names only what it exports. Private functions precede their callers.
        let symbols = elf.symbols().defined().chain(elf.dynamic_symbols().defined());
        let ahead = symbols.filter(|s| s.size() > 0 && s.address().0.saturating_add(s.size()) > pc);
        ahead.min_by_key(Symbol::address).filter(|symbol| is_part_of_malloc(symbol.name()))
    };
    let running = target.threads().iter().filter(|thread| thread.system_call.is_none());
    running
        .filter(|thread| thread.registers.as_ref().is_some_and(|r| inside(r.pc).is_some()))
        .map(|thread| {
            let tid = thread.tid;
            let message = format!("thread {tid} was inside malloc; a few blocks may be wrong");
            ProblemKind::InsideMalloc.anywhere(message)
        })
        .collect()
}

fn is_part_of_malloc(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    let name = name.split('.').next().unwrap_or_default();
    let name = name.trim_start_matches('_').trim_start_matches("libc_");
    PARTS.iter().any(|part| name.contains(part)) || NAMES.contains(&name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn mallocs_functions_are_told_by_name() {
        let is_part = |name: &str| super::is_part_of_malloc(name.as_bytes());
        assert_eq!(["__libc_free", "_int_malloc", "unlink_chunk.isra.0"].map(is_part), [true; 3]);
        assert_eq!(["memset", "freeaddrinfo"].map(is_part), [false; 2]);
    }
}
