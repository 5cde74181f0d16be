//! What arm64 unwind information leaves unsaid, read from the function's code.

use std::ops::Range;

use unspool_binary::{Arch, Elf, ElfAddress};

use super::Sink;
use crate::{Base, Cfa, Location, Rule, infer};

const FP: u8 = 29;
const LR: u8 = 30;
const SP: u8 = 31;

/// How many instructions a compiler may put between saving the frame record and pointing to it.
const RECORD_WINDOW: usize = 64;

/// `mov x2, x29; ldp x29, x30, [x29]`, in libffi's `ffi_call_SYSV`. From here on its unwind
/// information looks for the frame record at SP, where that never is.
const LEAVES_FFI_CALL: &[u8] = b"\xe2\x03\x1d\xaa\xbd\x7b\x40\xa9";

/// One function's rules, in order of address.
pub(super) type Rows = [(Range<ElfAddress>, Rule)];

/// Gives `sink` the rules of `function`: its corrections, and then its `rows`.
pub(super) fn refine(elf: &Elf, function: Range<ElfAddress>, rows: &Rows, sink: Sink<'_>) {
    // glibc's loader says that it has no caller only after its first instruction.
    if function.start == elf.entry() && rows.iter().any(|row| row.1 == Rule::ROOT) {
        return sink(function, Rule::ROOT);
    }
    if let [.., (_, body), (end, _)] = rows
        && elf.bytes_at(end.start).is_some_and(|code| code.starts_with(LEAVES_FFI_CALL))
    {
        let left = end.start.plus(LEAVES_FFI_CALL.len() as u64);
        sink(end.start..left, *body);
        sink(left..end.end, Rule::at_entry(Arch::Arm64));
    }
    let mut before_frame = rows.iter().take_while(|row| row.1.cfa() == Some(Cfa::at(SP, 0)));
    if before_frame.any(|row| is_above_plt_push(&row.1)) {
        return rows.iter().for_each(|row| sink(row.0.clone(), with_plt_push(&row.1)));
    }
    if is_only_for_calls(rows) {
        infer::mend(elf, function.clone(), |address| rule_at(rows, address)?.cfa(), sink);
    }
    // glibc's `clone` says that a new thread has its parent's callers.
    let is_small = function.end.offset_from(function.start).is_some_and(|size| size <= 128);
    if is_small
        && rows.iter().all(|row| row.1.cfa() == Some(Cfa::at(SP, 0)))
        && let Some((shared, rule)) = infer::after_clone(elf, function)
    {
        sink(shared, rule);
    }
    // glibc's `longjmp` and `setcontext` describe the registers in their buffer, all but SP.
    for (addresses, _) in rows.iter().filter(|row| row.1.cfa() == Some(Cfa::at(0, 0))) {
        sink(addresses.clone(), Rule::UNSUPPORTED);
    }
    let has_record = points_to_record(elf, rows);
    for (addresses, rule) in rows {
        let height = record_height(rule).filter(|_| has_record);
        sink(addresses.clone(), height.map_or(*rule, |height| rule.with_frame_record(height)));
    }
}

fn rule_at(rows: &Rows, address: ElfAddress) -> Option<&Rule> {
    rows.get(rows.partition_point(|row| row.0.end <= address)).map(|row| &row.1)
}

/// Whether the return address lies above the CFA. glibc's `_dl_runtime_resolve` has it so, since it
/// does not count the pair that the PLT has pushed.
fn is_above_plt_push(rule: &Rule) -> bool {
    rule.cfa() == Some(Cfa::at(SP, 0))
        && rule.saves().any(|save| save == (LR, Location::SavedAt(Base::Cfa, 8)))
}

fn with_plt_push(rule: &Rule) -> Rule {
    match rule.cfa().filter(|cfa| cfa.base == SP).map(|cfa| cfa.offset + 16) {
        Some(0) => Rule::at_entry(Arch::Arm64),
        Some(size) => Rule::new(Cfa::at(SP, size), [(LR, Location::SavedAt(Base::Cfa, -8))]),
        None => Rule::UNSUPPORTED,
    }
}

/// Whether a frame is made and never left. Up to LLVM 14, and wherever tables are not
/// asynchronous, a prologue is described only at its end and an epilogue not at all.
fn is_only_for_calls(rows: &Rows) -> bool {
    let is_frameless = |row: &&(_, Rule)| row.1.cfa() == Some(Cfa::at(SP, 0));
    let (start, rest) = rows.split_at(rows.iter().take_while(is_frameless).count());
    !start.is_empty() && !rest.is_empty() && !rest.iter().any(|row| is_frameless(&row))
}

/// How far above SP the frame pointer and the link register lie side by side.
fn record_height(rule: &Rule) -> Option<i64> {
    let cfa = rule.cfa().filter(|cfa| *cfa == Cfa::at(SP, cfa.offset))?;
    let slot = |register| match rule.saves().find(|save| save.0 == register)?.1 {
        Location::SavedAt(Base::Cfa, offset) => Some(cfa.offset + offset),
        _ => None,
    };
    slot(FP).filter(|height| slot(LR) == Some(height + 8))
}

/// Whether the function points x29 at its record. One without a frame pointer can save the same
/// pair, and leave x29 pointing at some caller's.
fn points_to_record(elf: &Elf, rows: &Rows) -> bool {
    let saved = rows.iter().find(|row| record_height(&row.1).is_some());
    let Some((Range { start, .. }, _)) = saved else { return false };
    let code = elf.bytes_at(*start).unwrap_or_default().as_chunks().0.iter().take(RECORD_WINDOW);
    code.map(|word| u32::from_le_bytes(*word)).zip((0..).step_by(4)).any(|(word, distance)| {
        // add x29, sp, #n
        word & 0xffc0_03ff == 0x9100_03fd
            && rule_at(rows, start.plus(distance)).and_then(record_height)
                == Some((word >> 10 & 0xfff).into())
    })
}
