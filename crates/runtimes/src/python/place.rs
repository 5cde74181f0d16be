//! Which call of the evaluation loop runs each Python frame.

use unspool_unwind::slots::ScriptFrame;
use unspool_unwind::{Frame, Reason};

use crate::types::python::PYTHON_ENTRY;

/// An address that no native frame holds.
const NOWHERE: u64 = u64::MAX;

/// Frames with their stack addresses, and whether all is as it should be.
pub type Placed = (Vec<ScriptFrame>, Result<(), Reason>);

/// An address within the first of `frames`.
pub fn address_in(frames: &[Frame]) -> u64 {
    let below_caller = || Some(frames.get(1)?.sp()?.0 - 1);
    frames[0].sp().map(|sp| sp.0).or_else(below_caller).unwrap_or(NOWHERE)
}

/// Up to 3.10, each frame has its own call of the loop. `evals` has an address in each.
///
/// The exception is a generator that passes on a `throw`, which is linked without being resumed.
/// `waits` says which frames stand where such a one would. It shares the call of its callee.
pub fn by_count(raw: &[ScriptFrame], waits: &[bool], evals: Vec<u64>, is_complete: bool) -> Placed {
    // 3.9 links such a generator to no caller.
    let is_cut = waits.last() == Some(&true);
    let result = if is_cut { Err(Reason::ScriptNotRead) } else { Ok(()) };
    let is_whole = is_complete && !is_cut;
    // A generator that has just been resumed still stands there, and may call a trace function.
    let is_even = is_whole && evals.len() == raw.len();
    let shares = |index: usize| index > 0 && waits[index] && !is_even;
    let calls = (0..raw.len()).filter(|&index| !shares(index)).count();

    let first_call = match evals.len().cast_signed() - calls.cast_signed() {
        _ if is_cut && calls == 1 && waits[0] => return (Vec::new(), result),
        // The exception has not reached a frame that runs, so those on its way have no call.
        -1 if is_complete && waits[0] => -1,
        ..=-1 if is_complete => return (Vec::new(), Err(Reason::BadScriptFrame)),
        // The innermost call has not linked its frame yet, or has unlinked it.
        1 if is_whole => 1,
        _ => 0,
    };
    let mut call: isize = first_call - 1;
    let placed = raw.iter().enumerate().filter_map(|(index, frame)| {
        call += isize::from(!shares(index));
        Some(frame.at(evals.get(usize::try_from(call).ok()?).copied().unwrap_or(NOWHERE)))
    });
    (placed.collect(), result)
}

/// From 3.12, each call of the loop puts an entry frame on the C stack, after the frames it runs.
pub fn by_entries(raw: &[ScriptFrame], mut evals: impl Iterator<Item = u64>) -> Placed {
    let (mut placed, mut result) = (Vec::with_capacity(raw.len()), Ok(()));
    let mut last_entry = 0;
    for group in raw.split_inclusive(|frame| frame.flags == PYTHON_ENTRY) {
        let sp = match group.last() {
            Some(entry) if entry.flags == PYTHON_ENTRY => entry.sp,
            _ => {
                result = Err(Reason::BadScriptFrame);
                evals.find(|&sp| sp > last_entry).unwrap_or(NOWHERE)
            }
        };
        last_entry = sp;
        placed.extend(
            group.iter().filter(|frame| frame.flags != PYTHON_ENTRY).map(|frame| frame.at(sp)),
        );
    }
    (placed, result)
}
