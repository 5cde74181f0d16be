//! Greenlets, as gevent and eventlet use them.
//!
//! All of a thread's greenlets run on its one stack, and a switch copies their parts in and out:
//!
//! ```text
//! _start … g_switch  g_initialstub │ inner_bootstrap  PyObject_Call … the running function
//! whatever was last copied there   │ the running greenlet's own frames
//! ```
//!
//! The unwind information leads on from a greenlet's entry into memory that is not its own. So the
//! entry becomes a root, and the code that runs during a switch ends a stack with a reason.

use std::ops::Range;

use memchr::memmem;
use rustc_hash::FxHashSet;
use unspool_binary::{Arch, Elf, ElfAddress};
use unspool_unwind::infer::{Flow, call_target, decode};
use unspool_unwind::{End, FrameSection, Module, Reason, Rule};

use super::eval_loop::parts;

type Span = Range<ElfAddress>;

pub fn is_extension(elf: &Elf) -> bool {
    ["PyInit__greenlet", "PyInit_greenlet"]
        .iter()
        .any(|it| elf.dynamic_symbols().find(it).is_some())
}

/// Corrects the rules of `module`, if it is the extension.
pub fn correct(module: &Module) {
    let elf = module.elf();
    if !is_extension(elf) {
        return;
    }
    let rules = rules(module).unwrap_or_else(|| {
        let path = module.binary().path.display();
        tracing::warn!("{path}: this build of greenlet is not supported, so stacks end there");
        let unknown = Rule::ending(End::Incomplete(Reason::UnsupportedRuntime));
        elf.segments().iter().map(|segment| (segment.addresses(), unknown)).collect()
    });
    module.correct(rules);
}

fn rules(module: &Module) -> Option<Vec<(Span, Rule)>> {
    let (elf, section) = (&**module.elf(), FrameSection::eh_frame(module.elf())?);
    let callers = |callee: ElfAddress| {
        let calls = code(elf).filter(move |&at| call_target(elf, at) == Some(callee));
        calls.filter_map(|call| Some((call, section.function_at(elf, call)?)))
    };

    // `slp_switch` moves the stack pointer, and only then copies the other greenlet's frames in.
    // Its caller `g_switchstack` then gives Python that greenlet's frames.
    let moved = stack_move(elf)?;
    let switch = section.function_at(elf, moved)?;
    let (call, switch_stack) = callers(switch.start).next()?;
    let mut switching = reachable(elf, &switch_stack, call, None);
    switching.push(moved..switch.end);

    let entry = match bootstrap(elf) {
        Some(function) => parts(module, function),
        None => callers(switch_stack.start).find_map(|(call, it)| second_return(elf, call, &it))?,
    };
    let halfway = Rule::ending(End::Incomplete(Reason::BadScriptFrame));
    let switching = switching.into_iter().map(|span| (span, halfway));
    Some(entry.into_iter().map(|span| (span, Rule::ROOT)).chain(switching).collect())
}

fn code(elf: &Elf) -> impl Iterator<Item = ElfAddress> {
    let segments = elf.segments().iter().filter(|segment| segment.executable);
    segments.flat_map(|segment| {
        let length = elf.bytes_at(segment.address).map_or(0, <[u8]>::len);
        (0..length as u64).map(|offset| segment.address.plus(offset))
    })
}

/// The instruction that adds a register to the stack pointer. The next adds it to the frame pointer.
fn stack_move(elf: &Elf) -> Option<ElfAddress> {
    let word = |bytes: &[u8]| bytes.first_chunk().map_or(0, |it| u32::from_le_bytes(*it));
    code(elf).find(|&at| match (elf.arch(), elf.bytes_at(at).unwrap_or_default()) {
        (Arch::X86_64, [0x48 | 0x4c, 0x01, sp, 0x48 | 0x4c, 0x01, fp, ..]) => {
            sp & 0xc7 == 0xc4 && *fp == sp + 1
        }
        (Arch::Arm64, bytes @ [_, _, _, _, next @ ..]) => {
            word(bytes) & 0xffe0_ffff == 0x8b20_63ff && word(next) & 0xffe0_ffff == 0x8b00_03bd
        }
        _ => false,
    })
}

/// From greenlet 2, a greenlet begins in a function of its own, which even a stripped file exports.
fn bootstrap(elf: &Elf) -> Option<Span> {
    let mut symbols = elf.dynamic_symbols().defined().chain(elf.symbols().defined());
    let symbol = symbols.find(|symbol| {
        let name = symbol.name();
        name.starts_with(b"_ZN8greenlet")
            && memmem::find(name, b"15inner_bootstrap").is_some()
            && !name.ends_with(b".cold")
    })?;
    Some(symbol.address()..symbol.address().plus(symbol.size()))
}

/// Before that, it begins in the middle of `g_initialstub`, where the `call` of `g_switchstack`
/// returns 1. The same function's other paths run in the greenlet that starts it.
fn second_return(elf: &Elf, call: ElfAddress, function: &Span) -> Option<Vec<Span>> {
    let (mut at, mut compares_with_one) = (call, false);
    let (branch, taken, next) = loop {
        let instruction = decode(elf, at).filter(|_| function.contains(&at))?;
        let next = at.plus(instruction.length);
        match (instruction.flow, elf.arch(), elf.bytes_at(at)?) {
            (Flow::Branch(taken), ..) if compares_with_one => break (at, taken, next),
            (
                Flow::Next,
                Arch::X86_64,
                [0x83, 0xf8..=0xff, 1, ..] | [0x41, 0x83, 0xf8..=0xff, 1, ..],
            )
            | (Flow::Next, Arch::Arm64, [_, 0x04..=0x07, 0, 0x71, ..]) => compares_with_one = true,
            (Flow::Next, ..) => {}
            (Flow::Call, ..) if at == call => {}
            _ => return None,
        }
        at = next;
    };
    let equal = match (elf.arch(), elf.bytes_at(branch)?) {
        (Arch::X86_64, [0x74, ..] | [0x0f, 0x84, ..]) => taken,
        (Arch::X86_64, [0x75, ..] | [0x0f, 0x85, ..]) => next,
        (Arch::Arm64, [condition, ..]) if condition & 0x1f == 0 => taken,
        (Arch::Arm64, [condition, ..]) if condition & 0x1f == 1 => next,
        _ => return None,
    };
    let parents = reachable(elf, function, function.start, Some(equal));
    let mut own = reachable(elf, function, equal, None);
    own.retain(|instruction| !parents.contains(instruction));
    (!own.is_empty()).then_some(own)
}

/// The instructions of `function` that can run from `start` on. No path leads into `barred`,
/// not even from a call before it, which then is one that never returns.
fn reachable(
    elf: &Elf,
    function: &Span,
    start: ElfAddress,
    barred: Option<ElfAddress>,
) -> Vec<Span> {
    let (mut found, mut seen, mut starts) = (Vec::new(), FxHashSet::default(), vec![start]);
    while let Some(at) = starts.pop() {
        let is_new = function.contains(&at) && Some(at) != barred && seen.insert(at);
        let Some(instruction) = is_new.then(|| decode(elf, at)).flatten() else { continue };
        let next = at.plus(instruction.length);
        found.push(at..next);
        match instruction.flow {
            Flow::Next | Flow::Call => starts.push(next),
            Flow::Jump(target) => starts.push(target),
            Flow::Branch(target) => starts.extend([target, next]),
            Flow::Return(_) | Flow::Unknown => {}
        }
    }
    found
}
