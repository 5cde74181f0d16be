//! Which call of the evaluation loop runs each Python frame.

use crate::runtimes::RawScriptFrame;
use crate::{Frame, Reason};

/// `PYTHON_ENTRY` in `walker/runtimes/python.h`.
const ENTRY: u8 = 1;
/// An address that no native frame holds.
const NOWHERE: u64 = u64::MAX;

/// Frames with their stack addresses, and whether all is as it should be.
pub type Placed = (Vec<RawScriptFrame>, Result<(), Reason>);

/// An address within the first of `frames`.
pub fn address_in(frames: &[Frame]) -> u64 {
    let below_caller = || Some(frames.get(1)?.sp()?.0 - 1);
    frames[0].sp().map(|sp| sp.0).or_else(below_caller).unwrap_or(NOWHERE)
}

/// Up to 3.10, each frame has its own call of the loop. `evals` has an address in each.
pub fn by_count(raw: &[RawScriptFrame], evals: Vec<u64>, is_complete: bool) -> Placed {
    let skipped = match evals.len().checked_sub(raw.len()) {
        None if is_complete => return (Vec::new(), Err(Reason::BadScriptFrame)),
        // The innermost call has not linked its frame yet, or has unlinked it.
        Some(1) if is_complete => 1,
        // Under a greenlet, the outer calls are those of the greenlet that started it.
        _ => 0,
    };
    let places = evals.into_iter().skip(skipped).chain(std::iter::repeat(NOWHERE));
    (raw.iter().zip(places).map(|(raw, sp)| raw.at(sp)).collect(), Ok(()))
}

/// From 3.12, each call of the loop puts an entry frame on the C stack, after the frames it runs.
pub fn by_entries(raw: &[RawScriptFrame], mut evals: impl Iterator<Item = u64>) -> Placed {
    let (mut placed, mut result) = (Vec::with_capacity(raw.len()), Ok(()));
    let mut last_entry = 0;
    for group in raw.split_inclusive(|frame| frame.flags == ENTRY) {
        let sp = match group.last() {
            Some(entry) if entry.flags == ENTRY => entry.sp,
            _ => {
                result = Err(Reason::BadScriptFrame);
                evals.find(|&sp| sp > last_entry).unwrap_or(NOWHERE)
            }
        };
        last_entry = sp;
        placed.extend(group.iter().filter(|frame| frame.flags != ENTRY).map(|frame| frame.at(sp)));
    }
    (placed, result)
}
