//! The mappings and names of the processes, as of the latest record.

use std::rc::Rc;

use linux_perf_event_reader::{CommOrExecRecord, ForkOrExitRecord};
use rustc_hash::FxHashMap;
use unspool_binary::Arch;
use unspool_unwind::{AddressSpace, Contents};

use crate::records::Mapped;
use crate::starts::Starts;

/// `PERF_RECORD_MISC_FORK_EXEC`: perf has made the record up, for a process that was already running.
const WAS_RUNNING: u16 = 1 << 13;

/// Nothing is forgotten at an exit, since a thread is still sampled for a while after its record.
pub struct Processes {
    /// A child shares its parent's until it maps something.
    spaces: FxHashMap<i32, Rc<AddressSpace>>,
    empty: Rc<AddressSpace>,
    /// By thread ID.
    names: FxHashMap<i32, Rc<str>>,
    pub starts: Starts,
}

impl Processes {
    pub fn new(arch: Arch) -> Self {
        let names = FxHashMap::from_iter([(0, "swapper".into())]);
        let (spaces, starts) = Default::default();
        Self { spaces, empty: Rc::new(AddressSpace::new(arch)), names, starts }
    }

    pub fn name(&mut self, record: &CommOrExecRecord<'_>) {
        self.names.insert(record.tid, String::from_utf8_lossy(&record.name.as_slice()).into());
        // perf's own command was forked before the recording began.
        if record.is_execve && self.spaces.remove(&record.pid).is_none() {
            self.starts.note(record.pid);
        }
    }

    pub fn fork(&mut self, record: &ForkOrExitRecord, misc: u16) {
        if misc & WAS_RUNNING != 0 {
            return;
        }
        self.names.insert(record.tid, self.name_of(record.ptid));
        if record.pid != record.ppid {
            self.starts.note(record.pid);
            self.spaces.insert(record.pid, self.space(record.ppid).clone());
        }
    }

    pub fn map(&mut self, mapped: &Mapped, contents: Contents) {
        let space = self.spaces.entry(mapped.pid).or_insert_with(|| self.empty.clone());
        Rc::make_mut(space).map(&mapped.mapping, contents, 0);
    }

    pub fn space(&self, pid: i32) -> &Rc<AddressSpace> {
        self.spaces.get(&pid).unwrap_or(&self.empty)
    }

    /// Empty if it is not known.
    pub fn name_of(&self, tid: i32) -> Rc<str> {
        self.names.get(&tid).cloned().unwrap_or_default()
    }
}
