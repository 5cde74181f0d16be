//! perf events: timers, copies of stacks, and the records of what processes map, start and end.

mod copier;
mod event;
mod ring;
mod sideband;

pub use copier::StackCopier;
pub use event::{Start, attach_program, check_rate, enable, open_timer};
pub use ring::possible_cpus;
pub use sideband::{Change, Event, Sideband};
