//! Joining what `walk.h` has read of a thread with its native frames.

use memchr::memmem;
use unspool_binary::ProcessAddress;
use unspool_unwind::slots::ScriptFrame;
use unspool_unwind::{End, Reason};

use super::names::{Names, Top};
use super::objects::Objects;
use super::place::Native;
use crate::types::ruby::{RUBY_ENTRY, RUBY_TOP, RubyState};
use crate::{Placement, Walk};

/// In 3.1's YJIT, `sub r13, 64` pushes a control frame and `mov [r13 + 16], rax` gives it its iseq.
const PUSH_FRAME: &[u8] = b"\x49\x83\xed\x40";
const SET_ISEQ: &[u8] = b"\x49\x89\x45\x10";
/// The most bytes from the one to the end of the other.
const PUSH_BYTES: u64 = 64;

/// Names the frames of `walk`, and places them.
pub fn resolve(
    walk: &Walk<'_>,
    mut native: Native<'_>,
    (names, objects): (&mut Names, Objects<'_>),
    out: &mut Placement<'_>,
) -> Result<(), Reason> {
    if native.is_in_long_jump() {
        return out.cut(1, Reason::BadScriptFrame);
    }
    let state: RubyState = walk.state.view();
    let root = native.fiber_root(walk.end);
    native.frames = &native.frames[..root.map_or(native.frames.len(), |root| root + 1)];
    let executions = native.executions();
    let is_whole = state.is_whole != 0 && (root.is_some() || walk.end == End::Complete);
    let tagged = native.holder(state.tag);
    if state.context == 0 {
        return match root {
            Some(root) => out.cut(root + 1, Reason::ScriptNotRead),
            None if executions.is_empty() => Ok(()),
            None => Err(Reason::ScriptNotRead),
        };
    }

    let is_filled = !is_filling_frame(&native, objects);
    let unfilled = walk.raw.first().is_some_and(|it| it.flags & RUBY_TOP != 0 && !is_filled);
    let raw = &walk.raw[usize::from(unfilled)..];
    let is_entry = |frame: &ScriptFrame| frame.flags & RUBY_ENTRY != 0;
    let mut groups: Vec<_> = raw.split_inclusive(is_entry).collect();
    let entries = raw.iter().filter(|frame| is_entry(frame)).count();
    let first = match executions.len().cast_signed() - entries.cast_signed() {
        _ if !is_whole => Some(0),
        // In the middle of a switch, the frames that were read are another fiber's.
        _ if state.tag != 0 && tagged.is_none() => None,
        // The innermost call is returning, and has popped its frame.
        surplus @ (0 | 1) => Some(surplus.cast_unsigned()),
        // A frame has been pushed for a call that is about to be made.
        -1 if groups[0].len() == 1 => {
            groups.remove(0);
            Some(0)
        }
        _ => None,
    };
    // A stack that has been overwritten can end in a zero too. But then the groups do not match,
    // and that makes it incomplete again.
    if let Some(root) = root {
        out.end_at_root(root);
    }
    let first = first.ok_or(Reason::BadScriptFrame)?;
    // A call that is returning has no group, but can still be in the interpreter or compiled code.
    executions[..first].iter().flat_map(|&it| native.engine(it)).for_each(|index| out.hide(index));

    let (top, mut result) = (top(&native, executions.get(first), &state, objects), Ok(()));
    for (group, index) in groups.into_iter().zip(first..) {
        let calls = names.calls(group, top, objects, &mut result);
        let inner = index.checked_sub(1).and_then(|it| executions.get(it)).map_or(0, |it| it + 1);
        match (executions.get(index), tagged) {
            (Some(&host), _) => {
                native.engine(host).for_each(|index| out.hide(index));
                native.place(calls, host, inner..host, out);
            }
            // A fiber or a thread can start with methods in C. Some tag is held before they run.
            (None, Some(tagged)) if is_whole => {
                let outermost = native.frames.len() - 1;
                native.place(calls, tagged.max(inner).min(outermost), inner..outermost, out);
            }
            (None, _) => calls.into_iter().for_each(|call| out.under(None, call.script)),
        }
    }
    result
}

/// What the innermost frame's PC says. `execution` is the index of the `vm_exec` that runs it.
fn top(
    native: &Native<'_>,
    execution: Option<&usize>,
    state: &RubyState,
    objects: Objects<'_>,
) -> Top {
    let is_compiled = match execution {
        Some(&index) => (0..index).any(|index| native.is_generated(index)),
        None => !native.generated.is_empty(),
    };
    if is_compiled {
        return Top::Stale;
    }
    // The interpreter moves the PC on a little way into each instruction. Up to 3.2, it does so at
    // the end of those that call no method. Until then, what lies before the PC may never have run.
    let delay = if objects.layout.version <= 302 { 128 } else { 32 };
    let interpreter = execution.map(|&index| native.engine(index)).filter(|it| !it.is_empty());
    let address = interpreter.map(|frames| native.frames[frames.start].address().lookup());
    let has_begun =
        address.is_some_and(|address| address.0.wrapping_sub(state.next_handler) < delay);
    if has_begun && (native.is_interpreting() || objects.layout.version <= 302) {
        Top::At
    } else {
        Top::After
    }
}

/// In 3.1, YJIT pushes a frame before it fills it in. Meanwhile that is some earlier call's.
fn is_filling_frame(native: &Native<'_>, objects: Objects<'_>) -> bool {
    if objects.layout.version != 301 || native.frames.is_empty() || !native.is_generated(0) {
        return false;
    }
    let ProcessAddress(address) = native.frames[0].address().raw();
    objects.bytes(address, PUSH_BYTES).is_none_or(|code| {
        memmem::find(&code, SET_ISEQ)
            .is_some_and(|at| memmem::find(&code[..at], PUSH_FRAME).is_none())
    })
}
