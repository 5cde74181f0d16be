//! perf events: timers, copies of stacks, and the records of what processes map, start and end.

mod copier;
mod cpus;
mod event;
mod ring;
mod sideband;

pub use copier::StackCopier;
pub use cpus::{for_new_cpus, possible_cpus};
pub use event::{
    Start, Subject, Timers, attach_program, attributes, check_rate, kernel_depth, open,
    timer_attributes, tracepoint_attributes,
};
pub use sideband::{Change, Event, Sideband};
