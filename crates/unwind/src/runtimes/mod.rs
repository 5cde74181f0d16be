//! Interpreters, whose frames live on the heap and go between the native ones.
//!
//! A runtime is a module here and a file in `walker/runtimes`. The module recognizes a [`Build`]
//! in a file, and describes each process's [`Interpreter`] to the C file. That reads identities
//! at the moment of a sample, and the module names them soon after.

mod cache;
pub mod go;
mod interpreters;
mod layout;
mod luajit;
mod merge;
mod python;
pub mod tarantool;

use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_target::Memory;

pub use self::cache::FunctionCache;
pub use self::interpreters::Interpreters;
pub(crate) use self::layout::ReadingHead;
pub use self::layout::{Descriptor, Descriptors, RawScriptFrame, Reading, State, mix};
pub use self::merge::{MixedFrame, Script, ScriptFrame};
use crate::{AddressSpace, End, Frame, Module, Reason};

/// Looks for a runtime in a file's contents. It runs once on each file that is mapped.
type Recognize = fn(&Module) -> Option<Box<dyn Build>>;

/// Each runtime, by its number. `walker/runtimes/list.h` has the same list.
#[rustfmt::skip]
const RUNTIMES: &[(usize, Recognize)] = &[
    (0, python::recognize),
    (1, luajit::recognize),
];

/// The runtimes in one file, by their numbers.
pub(crate) type Builds = Vec<(usize, Box<dyn Build>)>;

pub(crate) fn recognize(module: &Module) -> Builds {
    RUNTIMES.iter().filter_map(|&(number, recognize)| Some((number, recognize(module)?))).collect()
}

/// A runtime as one file holds it.
pub trait Build: Send + Sync {
    /// The interpreter of a process that has loaded the file `bias` bytes above its ELF addresses.
    fn interpreter(&self, module: &Arc<Module>, bias: u64) -> Box<dyn Interpreter>;
}

/// A runtime in one process.
pub trait Interpreter: Send {
    /// What the C file needs, or why it cannot run. It is asked again when code is mapped, and
    /// after frames went missing.
    fn describe(&mut self, space: &AddressSpace, memory: &dyn Memory)
    -> Result<Descriptor, Reason>;

    /// Whether it has been started. Of several copies of a runtime, only one is read.
    fn has_started(&self, _memory: &dyn Memory) -> bool {
        true
    }

    /// What can stand for the thread pointer of the thread with these native frames. The kernel
    /// does not show that of a thread which sleeps and has not been stopped.
    fn thread_pointer(&self, _native: &[Frame], _memory: &dyn Memory) -> Option<ProcessAddress> {
        None
    }

    /// Whether its C file has made up this frame, as the caller of its own generated code.
    fn has_made_up(&self, _frame: Frame) -> bool {
        false
    }

    /// Whether a thread with these native frames may be running a script.
    fn is_running(&self, native: &[Frame]) -> bool;

    /// Adds the named frames of a walk to `out`, leaf first. With an error, those added are kept.
    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Vec<ScriptFrame>,
    ) -> Result<(), Reason>;
}

/// What a walk found, for one runtime.
pub struct Walk<'a> {
    /// The runtime's frames, leaf first.
    pub raw: &'a [RawScriptFrame],
    /// Its variables.
    pub state: &'a State,
    /// The native frames, leaf first. A runtime may remove those that its own frames stand for.
    pub native: &'a mut Vec<Frame>,
    /// How the native walk ended.
    pub end: End,
}
