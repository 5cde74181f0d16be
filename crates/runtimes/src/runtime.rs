//! What a runtime implements.
//!
//! It recognizes a [`Build`] in a file. For each process, that gives an [`Interpreter`], if the
//! runtime has frames that are not native, and a [`Scheduler`], if it has stacks that are not on a
//! thread. The interpreter describes the process to the runtime's C file. That reads identities at
//! the moment of a sample, and the interpreter names them soon after.

use std::fmt;
use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_target::Memory;
use unspool_unwind::slots::{Descriptor, Descriptors, ScriptFrame, State};
use unspool_unwind::{AddressSpace, End, Frame, Module, Reason};

use crate::{Found, Inspection, Placement, RUNTIMES, Scheduler};

/// A row in the table of runtimes. Each folder's `mod.rs` has one, called `RUNTIME`.
pub struct Runtime {
    /// Looks for it in a file, and can correct the file's rules. It runs once on every file that is
    /// mapped, so it must be quick to say no.
    pub recognize: fn(&Module) -> Option<Box<dyn Build>>,
    /// If set, it is looked for only in files that hold the runtime with this number.
    pub within: Option<u8>,
}

impl Runtime {
    /// The usual row.
    pub const fn new(recognize: fn(&Module) -> Option<Box<dyn Build>>) -> Self {
        Self { recognize, within: None }
    }
}

/// Warns that the runtime in `module` is not read. `what` names it, as in "Ruby 2.7".
pub fn warn_unsupported(module: &Module, what: &str) {
    let path = module.binary().path.display();
    tracing::warn!("{path}: {what} is not supported, so only its native frames are shown");
}

/// A runtime as one file holds it. A process has loaded the file `bias` bytes above its addresses.
pub trait Build: Send + Sync {
    /// What reads its frames.
    fn interpreter(&self, _module: &Arc<Module>, _bias: u64) -> Option<Box<dyn Interpreter>> {
        None
    }

    /// Where it keeps the labels that a program gives its work, if this one can give any.
    fn label_place(&self) -> Option<LabelPlace> {
        None
    }

    /// What lists its parked stacks. The process runs meanwhile, so this is the time for searches.
    /// An error is a sentence for the user.
    fn scheduler(&self, _: &Module, _bias: u64, _: &dyn Memory) -> Found {
        Ok(None)
    }
}

/// The way from a thread to its goroutine's labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LabelPlace {
    /// The offset of the running goroutine in the thread's record.
    pub current: u32,
    /// The offset of the labels in a goroutine.
    pub labels: u32,
    /// Whether they are a slice, and not a map.
    pub is_list: bool,
}

/// A runtime in one process, with frames that are not native.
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

    /// Its own name for the thread whose stack holds `sp`.
    fn thread_name(&mut self, _sp: ProcessAddress, _memory: &dyn Memory) -> Option<String> {
        None
    }

    /// Whether a thread with these native frames may be running a script. If it is, and its frames
    /// were not read, its stack is incomplete.
    fn is_running(&self, native: &[Frame]) -> bool;

    /// Whether a walk that did not read its frames came to this `end` for that very reason, as in
    /// generated code that only its steps can leave.
    fn has_ended_walk(&self, _native: &[Frame], _end: End) -> bool {
        false
    }

    /// Names the frames of a walk, and places them, leaf first. With an error, those placed are kept.
    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason>;

    /// Adds what else it knows of the thread whose outermost frame is at `sp`. That thread has
    /// been walked, and holds still.
    fn inspect(&mut self, _sp: ProcessAddress, _memory: &dyn Memory, _out: &mut Inspection) {}

    /// What lists its parked stacks. Walks of the threads may have shown where those are.
    fn schedulers(&self, _: &AddressSpace, _: &dyn Memory) -> Vec<Box<dyn Scheduler>> {
        Vec::new()
    }
}

/// What a walk found, for one runtime.
pub struct Walk<'a> {
    /// The runtime's frames, leaf first.
    pub raw: &'a [ScriptFrame],
    /// Its variables.
    pub state: &'a State,
    /// The native frames, leaf first.
    pub native: &'a [Frame],
    /// How the native walk ended.
    pub end: End,
    /// Whose stack it is.
    pub thread: Sampled,
}

/// A thread, for a runtime that has a heap for each. A later thread can get the same addresses.
#[derive(Clone, Copy, Debug)]
pub struct Sampled {
    /// The kernel's ID for it.
    pub id: u32,
    /// Whether the thread with an ID has yet to end.
    pub is_alive: fn(u32) -> bool,
    /// When it was sampled, if its walk can have been finished later.
    pub time: u64,
    /// The clock of that time.
    pub now: fn() -> u64,
}

impl Sampled {
    /// Any thread of a snapshot, in which none starts or ends.
    pub const IN_SNAPSHOT: Self = Self { id: 0, is_alive: |_| true, time: 0, now: || 0 };
}

/// Some runtimes, with a bit for each one's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Set(pub u64);

impl Set {
    /// Every runtime.
    pub const ALL: Self = Self((1 << RUNTIMES.len()) - 1);

    /// Those that the kernel's walker has from the start. `build.rs` says which they are.
    pub const ALWAYS_LOADED: Self = crate::ALWAYS_LOADED;

    /// Those that have a slot in `descriptors`.
    pub fn of(descriptors: &Descriptors) -> Self {
        let used = |slot: &usize| descriptors.present >> slot & 1 == 1;
        let slots = (0..descriptors.slots.len()).filter(used);
        slots.map(|slot| descriptors.slots[slot].runtime).collect()
    }

    /// These, and the `others`.
    pub fn with(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }
}

impl FromIterator<u8> for Set {
    fn from_iter<T: IntoIterator<Item = u8>>(numbers: T) -> Self {
        Self(numbers.into_iter().fold(0, |set, number| set | 1 << number))
    }
}

/// Their names, such as `go, python`.
impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = RUNTIMES.iter().enumerate().filter(|(number, _)| self.0 >> number & 1 == 1);
        f.write_str(&rows.map(|(_, (name, _))| *name).collect::<Vec<_>>().join(", "))
    }
}
