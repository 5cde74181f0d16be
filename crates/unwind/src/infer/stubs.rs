//! Short, well-known pieces of code that break the rules of calls, recognized by their bytes.

use std::ops::Range;

use unspool_binary::{Arch, Elf, ElfAddress};

use crate::Rule;

/// The `rt_sigreturn` system call, as each C library, Go and the vDSO make it.
fn signal_returns(arch: Arch) -> &'static [&'static [u8]] {
    match arch {
        Arch::X86_64 => &[b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"],
        Arch::Arm64 => &[b"\x68\x11\x80\xd2\x01\0\0\xd4"],
    }
}

/// What the first function of a thread or a context returns to.
fn roots(arch: Arch) -> &'static [&'static [u8]] {
    match arch {
        Arch::X86_64 => &[
            // musl's clone: the `exit` system call.
            b"\x89\xc7\x31\xc0\xb0\x3c\x0f\x05",
            // glibc's makecontext: `mov rsp, rbx; mov rdi, [rsp]`, with and without `endbr64`.
            b"\x48\x89\xdc\x48\x8b\x3c\x24",
            b"\xf3\x0f\x1e\xfa\x48\x89\xdc\x48\x8b\x3c\x24",
        ],
        // musl's clone, from its `blr` and after it.
        Arch::Arm64 => {
            &[b"\x20\0\x3f\xd6\xa8\x0b\x80\xd2\x01\0\0\xd4", b"\xa8\x0b\x80\xd2\x01\0\0\xd4"]
        }
    }
}

/// Whether the function in `range` is no more than a signal trampoline, after an optional `nop`.
pub(crate) fn holds_signal_return(elf: &Elf, range: &Range<ElfAddress>) -> bool {
    (0..=4).any(|skip| starts_with_any(elf, range.start.plus(skip), signal_returns(elf.arch())))
}

pub(super) fn rule(elf: &Elf, address: ElfAddress, is_return: bool) -> Option<Rule> {
    // A thread can also stand in the middle of a trampoline, or at its end while in the kernel.
    let in_signal_return = signal_returns(elf.arch()).iter().any(|code| {
        let reach = if is_return { 0 } else { code.len() as u64 };
        (0..=reach).any(|back| starts_with_any(elf, before(address, back), &[code]))
    });
    if in_signal_return {
        Some(Rule::SIGNAL)
    } else if elf.arch() == Arch::Arm64
        && (is_in_musl_start(elf, address, is_return) || is_end_of_context(elf, address))
        || starts_with_any(elf, address, roots(elf.arch()))
    {
        Some(Rule::ROOT)
    } else if is_return {
        None
    } else {
        lazy_plt_depth(elf, address).map(|bytes| Rule::after_pushing(elf.arch(), bytes))
    }
}

/// Whether this is where arm64's `makecontext` has a function return to in glibc 2.36, which does not
/// mark it as a root: a `nop` or a landing pad, and then `mov x0, x19; cbnz x0, setcontext`.
fn is_end_of_context(elf: &Elf, address: ElfAddress) -> bool {
    let code = elf.bytes_at(address).unwrap_or_default();
    matches!(code, [0x1f | 0x5f, 0x20 | 0x24, 0x03, 0xd5, 0xe0, 0x03, 0x13, 0xaa, low, _, _, 0xb5, ..] if low & 31 == 0)
}

/// Whether this is the function of musl that calls `main`. On arm64 `_start` reaches it by tail
/// calls, and so leaves no frame.
fn is_in_musl_start(elf: &Elf, address: ElfAddress, is_return: bool) -> bool {
    const LENGTH: u64 = 12;
    let word =
        |at| elf.bytes_at(at).and_then(<[u8]>::first_chunk).map(|it| u32::from_le_bytes(*it));
    let is = |at, mask, value| word(at).is_some_and(|word| word & mask == value);
    let inside = before(address, if is_return { 4 } else { 0 });
    // It ends with `blr main; bl exit`.
    let is_last = |&at: &ElfAddress| {
        is(at, 0xfc00_0000, 0x9400_0000) && is(before(at, 4), 0xffff_fc1f, 0xd63f_0000)
    };
    // Before that it finds the environment, with `add xN, x2, w1, sxtw #3`.
    let finds_environment = |&at: &ElfAddress| is(at, 0xffff_ffe0, 0x8b21_cc40);
    let last = (0..LENGTH).map(|n| inside.plus(4 * n)).find(is_last);
    let first =
        last.and_then(|last| (0..LENGTH).map(|n| before(last, 4 * n)).find(finds_environment));
    first.is_some_and(|first| first <= inside)
}

/// How much a PLT has pushed on its way to the loader, which takes it off again.
fn lazy_plt_depth(elf: &Elf, address: ElfAddress) -> Option<i64> {
    let code = |back| elf.bytes_at(before(address, back)).unwrap_or_default();
    match elf.arch() {
        Arch::X86_64 => {
            // An entry is `push INDEX; jmp HEADER`, and the header `push [GOT+8]; jmp [GOT+16]`.
            let is_entry = |code: &[u8]| {
                matches!(code, [0x68, _, _, _, _, 0xe9, ..] | [0x68, _, _, _, _, 0xf2, 0xe9, ..])
            };
            let is_header = |code: &[u8]| {
                matches!(
                    code,
                    [0xff, 0x35, _, _, _, _, 0xff, 0x25, ..]
                        | [0xff, 0x35, _, _, _, _, 0xf2, 0xff, ..]
                )
            };
            let after_landing_pad = code(0).strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code(0));
            match () {
                () if is_entry(after_landing_pad) => Some(0),
                () if is_entry(code(5)) || is_header(code(0)) => Some(8),
                () => is_header(code(6)).then_some(16),
            }
        }
        Arch::Arm64 => {
            // The header is `stp x16, x30, [sp, #-16]!`, three instructions and `br x17`.
            let is_header = |back| code(back).starts_with(b"\xf0\x7b\xbf\xa9");
            match () {
                () if is_header(0) || code(0).starts_with(b"\x5f\x24\x03\xd5\xf0\x7b\xbf\xa9") => {
                    Some(0)
                }
                () => [4, 8, 12, 16].into_iter().any(is_header).then_some(16),
            }
        }
    }
}

fn before(address: ElfAddress, bytes: u64) -> ElfAddress {
    ElfAddress(address.0.wrapping_sub(bytes))
}

fn starts_with_any(elf: &Elf, address: ElfAddress, patterns: &[&[u8]]) -> bool {
    elf.bytes_at(address)
        .is_some_and(|code| patterns.iter().any(|pattern| code.starts_with(pattern)))
}
