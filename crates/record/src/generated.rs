//! Names for code that a process generates, from its perf map or its jitdump file.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_sample::{Program, now};
use unspool_symbols::{JitDump, PerfMap, SourceFrame};

/// A place in one program's generated code.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GeneratedFrame {
    program: u64,
    pub address: ProcessAddress,
    /// When the code was put there, since a JIT reuses its addresses.
    load_time: Option<u64>,
    /// What the perf map called it at the time, since a later line can replace that.
    mapped: Option<Arc<str>>,
}

#[derive(Default)]
pub struct GeneratedCode(FxHashMap<u64, Sources>);

struct Sources {
    program: Arc<Program>,
    map: Option<PerfMap>,
    dump: Option<JitDump>,
    /// The files have been read as far as they were written by this time.
    refreshed: u64,
}

impl GeneratedCode {
    pub fn frame(
        &mut self,
        program: &Arc<Program>,
        address: ProcessAddress,
        time: u64,
    ) -> GeneratedFrame {
        let sources = self.0.entry(program.serial).or_insert_with(|| Sources {
            program: program.clone(),
            map: None,
            dump: None,
            refreshed: 0,
        });
        if time > sources.refreshed {
            sources.follow();
        }
        let load_time = sources.dump.as_ref().and_then(|dump| dump.load_time(address, time));
        let mapped = sources.map.as_ref().and_then(|map| map.name(address, time)).cloned();
        GeneratedFrame { program: program.serial, address, load_time, mapped }
    }

    /// Reads all that the processes have written. Call it before [`Self::name`].
    pub fn refresh(&mut self) {
        self.0.values_mut().for_each(Sources::follow);
    }

    /// Forgets the programs that have ended.
    pub fn trim(&mut self) {
        self.0.retain(|_, sources| Arc::strong_count(&sources.program) > 1);
    }

    /// The name of a frame that was first seen at `time`.
    pub fn name(&self, frame: &GeneratedFrame, time: u64) -> Option<SourceFrame> {
        let Sources { map, dump, .. } = self.0.get(&frame.program)?;
        let logged = dump.as_ref().and_then(|dump| dump.lookup(frame.address, time));
        // Some runtimes write their map only when they exit.
        let mapped = || frame.mapped.as_ref().or_else(|| map.as_ref()?.name(frame.address, time));
        logged.or_else(|| mapped().map(PerfMap::function))
    }
}

impl Sources {
    /// Reads the files while they exist: a container's are gone once it exits.
    fn follow(&mut self) {
        self.refreshed = now();
        if self.map.is_none() {
            self.map = self.program.jit.get().cloned().map(PerfMap::new);
        }
        self.map.iter_mut().for_each(|map| map.refresh(now));
        if self.dump.is_none() {
            let file = self.program.jitdump.get().and_then(|file| file.try_clone().ok());
            self.dump = file.map(JitDump::new);
        }
        self.dump.iter_mut().for_each(JitDump::refresh);
    }
}
