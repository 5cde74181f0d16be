//! The exception or the panic that has ended a native program, read without running any of its code.

mod cpp;
mod rust;

use unspool_runtimes::Exception;
use unspool_target::Target;
use unspool_unwind::Stack;

use crate::names::Names;

/// A longer message is cut.
const MAX_MESSAGE: usize = 16 << 10;

/// That of the thread which crashed, and has this `stack`.
pub fn find(target: &Target, stack: &Stack, names: &mut Names<'_>) -> Option<Exception> {
    let thread_pointer = target.threads().first()?.registers.as_ref()?.thread_pointer;
    rust::panic(target, stack, names).or_else(|| cpp::exception(target, thread_pointer))
}
