//! The frames that follow `[woken by]`.

use unspool_profile::{Frame, FrameId, Kind, WOKEN_BY};
use unspool_sample::Waker;

use crate::{Sheet, StackIndex};

/// What ended a wait.
pub type WokenBy = (Waker, StackIndex);

/// How the names of the kernel's entries for interrupts start, on x86-64 and on arm64.
const INTERRUPTS: [&str; 7] = [
    "asm_sysvec_",
    "asm_common_interrupt",
    "fred_sysvec_",
    "sysvec_",
    "el1h_64_irq",
    "el0t_64_irq",
    "el0_interrupt",
];
/// Where the kernel does the work that interrupts have put off, on whichever thread is at hand.
const DEFERRED_WORK: [&str; 2] = ["__do_softirq", "handle_softirqs"];
/// That work counts as the thread's own if it is a packet that was sent within this machine.
const LOCAL_PACKETS: &str = "process_backlog";

/// `[woken by]`, and the waker's stack from its root.
pub fn frames((waker, stack): WokenBy, sheet: &mut Sheet<'_>) -> Vec<FrameId> {
    let mut frames = sheet.frames(stack);
    let find = |is_it: &dyn Fn(&str) -> bool| {
        let kernel = |&id| Some(sheet.profile.frame(id)).filter(|frame| frame.kind == Kind::Kernel);
        frames.iter().position(|id| kernel(id).and_then(|frame| frame.function).is_some_and(is_it))
    };
    let deferred = || {
        find(&|name| DEFERRED_WORK.contains(&name))
            .filter(|_| find(&|name| name == LOCAL_PACKETS).is_none())
    };
    let interrupt =
        find(&|name| INTERRUPTS.iter().any(|it| name.starts_with(it))).or_else(deferred);
    // The rest is the scheduler, and the tracing that took the stack.
    let end = find(&|name| name == "try_to_wake_up").unwrap_or(frames.len());
    frames.truncate(end);
    // An interrupt has nothing to do with the code that it interrupted.
    frames.drain(..interrupt.unwrap_or(0).min(end));
    let origin = match (interrupt, waker) {
        (Some(_), _) => Some("[interrupt]".to_owned()),
        (_, Waker::KernelThread) => Some("[kernel thread]".to_owned()),
        (_, Waker::OtherProcess) => Some("[another process]".to_owned()),
        (_, Waker::Recorded) => sheet.reason(stack).map(|reason| format!("[incomplete: {reason}]")),
    };
    let marks = [WOKEN_BY].into_iter().chain(origin.as_deref());
    marks.map(|name| sheet.profile.add_frame(Frame::named(name))).chain(frames).collect()
}
