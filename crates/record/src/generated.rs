//! Names for code that a process generates, from its perf map or its jitdump file.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_sample::{Program, now};
use unspool_symbols::{Allowance, JitDump, MapLine, PerfMap, SourceFrame};

/// The longer a process has gone without a perf map, the more seldom one is looked for, down to this.
const LONGEST_MAP_PAUSE: Duration = Duration::from_millis(50);
/// What the indices of all files may take together in a long run.
const FRUGAL_BYTES: usize = 32 << 20;
/// A file is read again only after this many times as long as that took.
const REST_FACTOR: u32 = 20;

/// A place in one program's generated code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GeneratedFrame {
    program: u64,
    pub address: ProcessAddress,
    /// When the code was put there, since a JIT reuses its addresses.
    load_time: Option<u64>,
    /// Its line in the perf map at the time, since a later one can replace that.
    line: Option<MapLine>,
}

/// The programs share one budget. Each may take what the others leave, and at least an equal share.
/// One that is over it forgets functions that no sample is in, and reads them again if need be.
pub struct GeneratedCode {
    programs: FxHashMap<u64, Sources>,
    budget: usize,
    /// What they take together, and how many of them take any.
    used: usize,
    users: usize,
}

struct Sources {
    program: Arc<Program>,
    map: Option<PerfMap>,
    holds_map: bool,
    dump: Option<JitDump>,
    /// The files have been read as far as they were written by this time.
    refreshed: u64,
    last_sample: u64,
    /// It wants the addresses of this interval's samples.
    allowance: Allowance,
    may_reread_at: Instant,
    first_seen: Instant,
    may_look_at: Instant,
}

impl Default for GeneratedCode {
    fn default() -> Self {
        let budget = Allowance::default().bytes;
        Self { programs: FxHashMap::default(), budget, used: 0, users: 0 }
    }
}

impl GeneratedCode {
    /// With less memory if it `is_frugal`.
    pub fn new(is_frugal: bool) -> Self {
        let usual = Self::default();
        Self { budget: if is_frugal { FRUGAL_BYTES } else { usual.budget }, ..usual }
    }

    pub fn frame(
        &mut self,
        program: &Arc<Program>,
        address: ProcessAddress,
        time: u64,
    ) -> GeneratedFrame {
        let sources = self.programs.entry(program.serial).or_insert_with(|| Sources {
            program: program.clone(),
            map: None,
            holds_map: false,
            dump: None,
            refreshed: 0,
            last_sample: 0,
            allowance: Allowance::default(),
            may_reread_at: Instant::now(),
            first_seen: Instant::now(),
            may_look_at: Instant::now(),
        });
        sources.allowance.wanted.insert(address);
        sources.last_sample = time;
        if time > sources.refreshed {
            self.within_budget(program.serial, Sources::follow);
        }
        let Sources { map, dump, .. } = &self.programs[&program.serial];
        let load_time = dump.as_ref().and_then(|dump| dump.load_time(address, time));
        let line = map.as_ref().and_then(|map| map.line(address, time));
        GeneratedFrame { program: program.serial, address, load_time, line }
    }

    /// Reads all that the processes have written. Call it before [`Self::name`].
    pub fn refresh(&mut self) {
        self.for_each(Sources::refresh);
    }

    /// Forgets the programs that have ended, and the code that has been overwritten.
    pub fn trim(&mut self) {
        self.for_each(|sources| {
            sources.dump.iter_mut().for_each(|dump| dump.forget_before(sources.last_sample));
            sources.allowance.wanted.clear();
            if Arc::strong_count(&sources.program) == 1 {
                (sources.map, sources.dump) = (None, None);
            }
        });
        self.programs.retain(|_, sources| Arc::strong_count(&sources.program) > 1);
    }

    /// The name of a frame that was first seen at `time`.
    pub fn name(&self, frame: &GeneratedFrame, time: u64) -> Option<SourceFrame> {
        let Sources { map, dump, .. } = self.programs.get(&frame.program)?;
        let logged = dump.as_ref().and_then(|dump| dump.lookup(frame.address, time));
        logged.or_else(|| map.as_ref()?.lookup(frame.address, time, frame.line))
    }

    fn for_each(&mut self, work: impl Fn(&mut Sources)) {
        for serial in self.programs.keys().copied().collect::<Vec<_>>() {
            self.within_budget(serial, &work);
        }
    }

    fn within_budget(&mut self, serial: u64, work: impl FnOnce(&mut Sources)) {
        let Some(sources) = self.programs.get_mut(&serial) else { return };
        let before = sources.bytes();
        let (used, users) = (self.used - before, self.users - usize::from(before > 0));
        let share = self.budget.saturating_sub(used).max(self.budget / (users + 1));
        let has_both = sources.holds_map && sources.program.jitdump.get().is_some();
        sources.allowance.bytes = if has_both { share / 2 } else { share };
        work(sources);
        let after = sources.bytes();
        (self.used, self.users) = (used + after, users + usize::from(after > 0));
    }
}

impl Sources {
    fn bytes(&self) -> usize {
        self.map.as_ref().map_or(0, PerfMap::bytes) + self.dump.as_ref().map_or(0, JitDump::bytes)
    }

    /// Reads the files while they exist: a container's are gone once it exits.
    fn follow(&mut self) {
        self.refreshed = now();
        if self.map.is_none() {
            self.map = self.program.jit.get().cloned().map(PerfMap::new);
        }
        let instant = Instant::now();
        if self.holds_map || instant >= self.may_look_at {
            self.holds_map = self.map.as_mut().is_some_and(|map| map.refresh(&self.allowance, now));
            self.may_look_at = instant + LONGEST_MAP_PAUSE.min((instant - self.first_seen) / 32);
        }
        if self.dump.is_none() {
            self.dump = self.program.jitdump.get().cloned().map(JitDump::new);
        }
        self.dump.iter_mut().for_each(|dump| dump.refresh_within(&self.allowance));
    }

    fn refresh(&mut self) {
        self.read();
        let began = Instant::now();
        if began >= self.may_reread_at && self.may_have_forgotten_a_name() {
            self.map.iter_mut().filter(|map| map.has_forgotten()).for_each(PerfMap::rewind);
            self.dump.iter_mut().filter(|dump| dump.has_forgotten()).for_each(JitDump::rewind);
            self.read();
            self.may_reread_at = Instant::now() + began.elapsed() * REST_FACTOR;
        }
    }

    fn read(&mut self) {
        // Some runtimes write their map only when they exit.
        self.may_look_at = Instant::now();
        self.follow();
    }

    fn may_have_forgotten_a_name(&self) -> bool {
        let Self { map, dump, .. } = self;
        let is_named = |&address: &ProcessAddress| {
            dump.as_ref().is_some_and(|dump| dump.load_time(address, u64::MAX).is_some())
                || map.as_ref().is_some_and(|map| map.line(address, u64::MAX).is_some())
        };
        (map.as_ref().is_some_and(PerfMap::has_forgotten)
            || dump.as_ref().is_some_and(JitDump::has_forgotten))
            && !self.allowance.wanted.iter().all(is_named)
    }
}
