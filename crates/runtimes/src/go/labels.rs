//! Where a goroutine keeps the labels that `runtime/pprof` gives it.

use unspool_binary::{Elf, GoFunction};
use unspool_unwind::infer::{Effect, decode};

/// The linker leaves it out of a program that sets no labels.
pub(super) const SETTER: &str = "runtime/pprof.runtime_setProfLabel";

/// The offset of `labels` in `g`, which the setter's only store outside its stack gives.
pub(super) fn offset(elf: &Elf, setter: &GoFunction<'_>) -> Option<u32> {
    /// The write barrier's buffer is filled at lower offsets.
    const LEAST: i64 = 128;
    let mut at = setter.addresses().start;
    while at < setter.addresses().end {
        let instruction = decode(elf, at)?;
        for effect in instruction.effects {
            if let Effect::Store { base, offset: offset @ LEAST.., .. } = effect
                && base != elf.arch().stack_pointer()
            {
                return offset.try_into().ok();
            }
        }
        at = at.plus(instruction.length);
    }
    None
}

/// Whether the labels are a slice, and not a map. That needs the release to be known.
pub(super) fn is_list(elf: &Elf) -> Option<bool> {
    let (_, rest) = elf.go_version()?.split_once("go1.")?;
    let minor: u32 = rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    Some(minor >= 24)
}
