//! What a runtime knows of a thread, beyond its frames.

use std::ops::Range;

use unspool_profile::text::Variable;
use unspool_unwind::Script;

/// What a thread's runtimes have said of it.
#[derive(Debug, Default)]
pub struct Inspection {
    /// A lock that only one of the runtime's threads holds at a time.
    pub lock: Option<GlobalLock>,
    /// Whether `exception` is looked for.
    pub wants_exception: bool,
    /// The exception that it is raising or handling, or that ended its program.
    pub exception: Option<Exception>,
    /// The variables of its script frames. They are read only if this starts as `Some`.
    pub locals: Option<Locals>,
    /// Each such variable's frame, its name and the address of its object, leaf first. These too are
    /// read only if this starts as `Some`.
    pub references: Option<Vec<(Script, String, u64)>>,
}

/// Some script frames, leaf first, each with its arguments and variables.
pub type Locals = Vec<(Script, Vec<Variable>)>;

/// A lock such as Python's GIL.
#[derive(Clone, Debug)]
pub struct GlobalLock {
    /// A thread that waits for it sleeps on a word in this range.
    pub addresses: Range<u64>,
    /// Whether this thread holds it.
    pub is_held: bool,
    /// The ID of the thread that does, in the process's own namespace, if the runtime keeps that.
    pub holder: Option<u32>,
}

/// An exception or a panic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception {
    /// Its type.
    pub class: String,
    /// What it says, if that can be read without running code.
    pub message: Option<String>,
}
