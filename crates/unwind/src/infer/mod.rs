//! Rules for code that has no unwind information, worked out from its instructions.
//!
//! musl, start-up files, lld's PLTs and much assembly have none. The code is run on symbols: on
//! to its return, or else from its function's start. The walker checks what such a rule finds.

mod arm64;
mod caller;
mod departures;
mod generated;
mod height;
mod machine;
mod mend;
mod stubs;
mod x86;

use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashSet;
use unspool_binary::{Arch, Elf, ElfAddress};

pub use self::caller::{Interrupted, follows_call};
pub(crate) use self::departures::{after_clone, jump_to_handler};
pub use self::generated::decode_generated;
pub(crate) use self::generated::{Step, Verdict};
pub(crate) use self::height::frame_pointer_height;
use self::machine::Machine;
pub use self::machine::{Effect, Flow, Instruction, ReturnAddress};
pub(crate) use self::mend::mend;
pub(crate) use self::stubs::holds_signal_return;
use crate::Rule;

/// How many instructions one search may run.
const BUDGET: usize = 20_000;
/// How far back to look for a function's start where there are no symbols.
const LOOK_BACK: u64 = 4096;

/// The rule at the instruction at `address`, which follows a call if `is_return`.
pub(crate) fn rule(elf: &Elf, address: ElfAddress, is_return: bool) -> Option<Rule> {
    let rule = stubs::rule(elf, address, is_return)
        .or_else(|| in_clone(elf, address).filter(|_| !is_return))
        .or_else(|| from_return(elf, address, is_return))
        .or_else(|| is_in_entry(elf, address, is_return).then_some(Rule::ROOT))
        .or_else(|| from_start(elf, address, is_return))
        .or_else(|| has_frame_pointer(elf, address).then_some(Rule::FRAME_POINTER));
    rule.map(Rule::inferred)
}

/// The instruction at `address`.
pub fn decode(elf: &Elf, address: ElfAddress) -> Option<Instruction> {
    decode_bytes(elf.arch(), elf.bytes_at(address)?, address)
}

fn decode_bytes(arch: Arch, code: &[u8], address: ElfAddress) -> Option<Instruction> {
    match arch {
        Arch::X86_64 => x86::decode(code, address),
        Arch::Arm64 => arm64::decode(code, address),
    }
}

/// Where the instruction at `address` leads, if it is a direct call.
pub fn call_target(elf: &Elf, address: ElfAddress) -> Option<ElfAddress> {
    let distance = match (elf.arch(), elf.bytes_at(address)?) {
        (Arch::X86_64, &[0xe8, a, b, c, d, ..]) => i64::from(i32::from_le_bytes([a, b, c, d])) + 5,
        (Arch::Arm64, &[a, b, c, d @ 0x94..=0x97, ..]) => {
            i64::from(i32::from_le_bytes([a, b, c, d]) << 6 >> 4)
        }
        _ => return None,
    };
    Some(address.plus(distance as u64))
}

/// Runs every path from `start`, each instruction once, until `visit` has an answer. It sees the
/// state before each instruction.
fn explore<T>(
    elf: &Elf,
    start: ElfAddress,
    machine: Machine,
    visit: impl FnMut(ElfAddress, &Instruction, &Machine) -> Option<T>,
) -> Option<T> {
    explore_with(|address| decode(elf, address), BUDGET, start, machine, visit)
}

fn explore_with<T>(
    mut decode: impl FnMut(ElfAddress) -> Option<Instruction>,
    budget: usize,
    start: ElfAddress,
    machine: Machine,
    mut visit: impl FnMut(ElfAddress, &Instruction, &Machine) -> Option<T>,
) -> Option<T> {
    let mut seen = FxHashSet::default();
    let mut paths = vec![(start, machine)];
    while let Some((mut address, mut machine)) = paths.pop() {
        while seen.len() < budget && seen.insert(address) {
            let Some(instruction) = decode(address) else { break };
            if let Some(answer) = visit(address, &instruction, &machine) {
                return Some(answer);
            }
            if machine.has_left_function(&instruction) {
                break;
            }
            machine.run(&instruction);
            address = match instruction.flow {
                Flow::Next | Flow::Call => address.plus(instruction.length),
                Flow::Jump(target) => target,
                Flow::Branch(target) => {
                    paths.push((target, machine.clone()));
                    address.plus(instruction.length)
                }
                Flow::Return(_) | Flow::Unknown => break,
            };
        }
    }
    None
}

fn in_clone(elf: &Elf, address: ElfAddress) -> Option<Rule> {
    let (shared, rule) = after_clone(elf, ElfAddress(address.0.saturating_sub(16))..address)?;
    shared.contains(&address).then_some(rule)
}

fn from_return(elf: &Elf, address: ElfAddress, is_return: bool) -> Option<Rule> {
    let mut machine = Machine::new(elf.arch());
    if is_return {
        machine.call();
    }
    explore(elf, address, machine, |_, instruction, machine| match instruction.flow {
        Flow::Return(register) => machine.rule_before_return(register),
        _ => None,
    })
}

/// Whether `address` is in the code that a program or a loader starts with, before its first jump.
fn is_in_entry(elf: &Elf, address: ElfAddress, is_return: bool) -> bool {
    let mut at = elf.entry();
    let mut has_called = false;
    for _ in 0..48 {
        if at == address {
            // The function before the entry can end in a call.
            return has_called || !is_return;
        }
        let Some(instruction) = decode(elf, at) else { break };
        let is_straight = matches!(instruction.flow, Flow::Next | Flow::Call | Flow::Branch(_));
        if !is_straight || has_called && instruction.is_between_functions {
            break;
        }
        has_called = instruction.flow == Flow::Call;
        let calls_next = elf.bytes_at(at).is_some_and(|code| code.starts_with(b"\xe8\0\0\0\0"));
        at = at.plus(instruction.length);
        // musl's `_start` can end right where the function that it calls begins.
        if calls_next {
            return is_return && at == address;
        }
    }
    false
}

/// In code that leaves the frame pointer alone, that is some caller's, and following it would skip
/// frames. So it is followed only where the code ahead uses it.
fn has_frame_pointer(elf: &Elf, address: ElfAddress) -> bool {
    let visit = |_, instruction: &Instruction, machine: &Machine| {
        machine.uses_first_frame_pointer(instruction).then_some(())
    };
    explore(elf, address, Machine::new(elf.arch()), visit).is_some()
}

fn from_start(elf: &Elf, address: ElfAddress, is_return: bool) -> Option<Rule> {
    let run = |start, is_certain| {
        explore(elf, start, Machine::new(elf.arch()), |at, _, machine| {
            (at == address).then(|| machine.rule_since_entry(is_certain))
        })
    };
    let inside = ElfAddress(address.0.wrapping_sub(is_return.into()));
    if let Some(start) = symbol_start(elf, inside) {
        return run(start, true)?;
    }
    let looks_like_start = |&start: &ElfAddress| {
        let code = elf.bytes_at(ElfAddress(start.0.wrapping_sub(8))).and_then(<[u8]>::first_chunk);
        code.is_some_and(|code| match elf.arch() {
            Arch::X86_64 => x86::looks_like_start(code),
            Arch::Arm64 => start.0.is_multiple_of(4) && arm64::looks_like_start(code),
        })
    };
    let earlier = (address.0.saturating_sub(LOOK_BACK)..=inside.0).rev().map(ElfAddress);
    // The nearest start that leads here decides: an earlier function may merely run on into it.
    earlier.filter(looks_like_start).take(4).find_map(|start| run(start, false))?
}

/// The start of the function that holds `address`.
fn symbol_start(elf: &Elf, address: ElfAddress) -> Option<ElfAddress> {
    let parsed = elf.parse().ok()?;
    let symbols = parsed.symbols().chain(parsed.dynamic_symbols());
    let holders = symbols.filter(|symbol| {
        let inside = address.0.wrapping_sub(symbol.address());
        // The cold part of a function is entered by a jump, with its frame already made.
        symbol.kind() == SymbolKind::Text
            && inside < symbol.size()
            && !symbol.name().is_ok_and(|name| name.contains(".cold"))
    });
    holders.map(|symbol| ElfAddress(symbol.address())).min()
}
