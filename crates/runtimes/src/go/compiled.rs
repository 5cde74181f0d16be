//! Rules for functions with Go's usual frame, from the frame's size at each instruction.

use std::ops::Range;

use unspool_binary::{Arch, Elf, ElfAddress, GoFunction};
use unspool_unwind::infer::{Effect, decode};
use unspool_unwind::{Base, Cfa, Location, Rule, Sink};

use super::{ARM64_SPARE, callee, is_injected};

pub(super) fn compile(elf: &Elf, function: &GoFunction<'_>, sink: Sink<'_>) {
    let (arch, name) = (elf.arch(), function.name());
    if name == "runtime.newstack" {
        end_at_the_scheduler(elf, function, sink);
    }
    let injected = is_injected(name);
    let rule = |size, has_saved_fp| match function.writes_stack_pointer() {
        true => Rule::UNSUPPORTED,
        false => frame_rule(arch, size, has_saved_fp, injected),
    };
    for (Range { start, end }, size) in function.frame_sizes() {
        let size = i64::from(size);
        if size > 0 && elf.bytes_at(start).is_some_and(|code| saves_frame_pointer(arch, code)) {
            sink(start..start.plus(1), rule(size, false));
        }
        if let Some((last, rest)) = split_release(elf, size, end) {
            sink(last..end, Rule::after_pushing(arch, rest));
        }
        sink(start..end, rule(size, size > 0));
    }
}

fn frame_rule(arch: Arch, size: i64, has_saved_fp: bool, injected: bool) -> Rule {
    let saved = |offset| Location::SavedAt(Base::Cfa, offset);
    let (cfa, return_address, fp) = match arch {
        Arch::X86_64 => (size + 8, saved(-8), saved(-16)),
        Arch::Arm64 if size == 0 => {
            (0, Location::Equals(Base::Register(arch.return_address()), 0), Location::Lost)
        }
        // The frame pointer lies just below the frame.
        Arch::Arm64 => (size, saved(-size), saved(-size - 8)),
    };
    let cfa = Cfa::at(arch.stack_pointer(), cfa);
    let fp = has_saved_fp.then_some((arch.frame_pointer(), fp));
    match injected {
        true => injected_rule(arch, cfa, return_address, fp),
        false => Rule::new(cfa, fp.into_iter().chain([(arch.return_address(), return_address)])),
    }
}

/// The rule for a function whose call was staged by a signal handler.
pub(super) fn injected_rule(
    arch: Arch,
    cfa: Cfa,
    address: Location,
    saves: impl IntoIterator<Item = (u8, Location)>,
) -> Rule {
    let (saves, link) = (saves.into_iter(), arch.return_address());
    match arch {
        Arch::X86_64 => Rule::new(cfa, saves.chain([(link, address)])),
        // The handler pushes the link register, which the interrupted function may still need.
        Arch::Arm64 => {
            let pushed = [
                (link, Location::SavedAt(Base::Cfa, 0)),
                (arch.stack_pointer(), Location::Equals(Base::Cfa, 16)),
                (ARM64_SPARE, address),
            ];
            Rule::new(cfa, saves.filter(|save| save.0 != ARM64_SPARE).chain(pushed))
                .returning_through(ARM64_SPARE)
        }
    }
    .interrupting()
}

/// Whether `code` starts with the store that follows the making of a frame.
fn saves_frame_pointer(arch: Arch, code: &[u8]) -> bool {
    match arch {
        // mov [rsp + n], rbp
        Arch::X86_64 => matches!(code, [0x48, 0x89, 0x2c | 0x6c | 0xac, 0x24, ..]),
        // stur x29, [sp, #-8]
        Arch::Arm64 => code.starts_with(&0xf81f_83fd_u32.to_le_bytes()),
    }
}

/// Older releases free a large arm64 frame in two additions, which `pcsp` counts as one. Finds the
/// second of those that end at `end`, and what it frees.
fn split_release(elf: &Elf, size: i64, end: ElfAddress) -> Option<(ElfAddress, i64)> {
    if elf.arch() != Arch::Arm64 || size < 4096 {
        return None;
    }
    let freed = |back: u64| match decode(elf, end.plus(back.wrapping_neg()))?.effects[..] {
        [Effect::Add { to: 31, from: 31, amount }] => Some(amount),
        _ => None,
    };
    let (first, second) = (freed(8)?, freed(4)?);
    (first + second == size).then_some((end.plus(4u64.wrapping_neg()), second))
}

/// A goroutine is also preempted through `newstack`. From those calls on, the thread has let go of
/// it and may have picked another, so the frames belong to the scheduler alone.
fn end_at_the_scheduler(elf: &Elf, function: &GoFunction<'_>, sink: Sink<'_>) {
    let (Some(table), Range { start: mut at, end }) = (elf.go_table(), function.addresses()) else {
        return;
    };
    while let Some(instruction) = decode(elf, at).filter(|_| at < end) {
        let next = at.plus(instruction.length);
        if let Some("runtime.gopreempt_m" | "runtime.goschedImpl" | "runtime.preemptPark") =
            callee(elf, table, at)
        {
            sink(at.plus(1)..next, Rule::ROOT);
        }
        at = next;
    }
}
