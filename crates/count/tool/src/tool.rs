//! The state of a counted process, and what it reports when.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem::{replace, take};

use unspool_count_engine::{Caches, Engine, Machine, Map, Shelf};
use unspool_count_protocol::{
    ALL_THREADS, Costs, Counts, Event, Location, Reply, Request, Settings,
};

use crate::blocks::Blocks;
use crate::code::Code;
use crate::launcher::Launcher;
use crate::state::Mode;
use crate::valgrind::{self, Clocks};

/// Callgrind's client requests, from `callgrind.h`.
mod request {
    const BASE: u64 = (b'C' as u64) << 24 | (b'T' as u64) << 16;
    pub const DUMP: u64 = BASE;
    pub const ZERO: u64 = BASE + 1;
    pub const TOGGLE_COLLECT: u64 = BASE + 2;
    pub const DUMP_AT: u64 = BASE + 3;
    pub const START_INSTRUMENTATION: u64 = BASE + 4;
    pub const STOP_INSTRUMENTATION: u64 = BASE + 5;
}

/// Valgrind's number for a program's first thread.
const MAIN_THREAD: u32 = 1;

type Extras = Map<(Location, Event), u64>;

pub struct Tool<C: Mode> {
    pub engine: Engine<C>,
    pub code: Code,
    pub blocks: Blocks,
    /// What the counters of blocks cannot tell.
    pub extras: Extras,
    /// There are none until instrumentation first starts, so that the code before runs fast.
    pub caches: Option<Caches>,
    pub settings: Settings,
    /// Whether counting may be off at times. Until then, generated code does not look.
    pub can_pause: bool,
    /// The thread that runs.
    pub thread: u32,
    /// When each thread's system call began, if they are timed.
    pub system_calls: Map<u32, Clocks>,
    /// If threads are kept apart, what each has counted in its earlier turns.
    shelves: BTreeMap<u32, (Shelf<u64>, Extras)>,
}

impl<C: Mode> Tool<C> {
    pub fn new(launcher: Launcher, settings: Settings) -> Self {
        let (mut engine, code, thread) = (Engine::new(settings), Code::new(launcher), MAIN_THREAD);
        engine.switch_thread(thread);
        let caches = settings.caches.filter(|_| settings.instrument_at_start).map(Caches::new);
        let (blocks, extras, system_calls, shelves) = Default::default();
        let can_pause =
            settings.has_toggles || !settings.collect_at_start || !settings.instrument_at_start;
        Self {
            engine,
            code,
            blocks,
            extras,
            caches,
            settings,
            can_pause,
            thread,
            system_calls,
            shelves,
        }
    }

    /// The events that follow are those of `thread`.
    pub fn switch_thread(&mut self, thread: u32) {
        let previous = replace(&mut self.thread, thread);
        self.engine.switch_thread(thread);
        if thread != previous && self.settings.separate_threads {
            let next = self.shelves.get_mut(&thread).map(|(_, extras)| take(extras));
            let (counters, extras) = self.shelves.entry(previous).or_default();
            self.blocks.shelve(counters);
            *extras = replace(&mut self.extras, next.unwrap_or_default());
        }
    }

    /// Whose counts [`Self::take_counts`] takes.
    fn owner(&self) -> u32 {
        if self.settings.separate_threads { self.thread } else { ALL_THREADS }
    }

    fn take_counts(&mut self) -> Counts {
        if let Some((counters, _)) = self.shelves.remove(&self.thread) {
            counters.restore();
        }
        let mut counts = self.engine.take_counts();
        self.blocks.take(&mut counts.own);
        counts.own.extend(self.extras.drain().map(|((at, event), count)| (at, event, count)));
        counts
    }

    fn send_counts(&mut self) {
        let (thread, counts) = (self.owner(), self.take_counts());
        self.code.launcher.ask(&Request::Counts { thread, counts });
    }

    pub fn send_all_counts(&mut self) {
        let running = self.thread;
        let others = Vec::from_iter(self.shelves.keys().copied().filter(|&it| it != running));
        for thread in others.into_iter().chain([running]) {
            self.switch_thread(thread);
            self.send_counts();
        }
        self.shelves.clear();
    }

    /// Carries out one of Callgrind's client requests, unless it is another's.
    pub fn client_request(&mut self, request: u64, argument: u64) -> bool {
        let pauses = matches!(request, request::TOGGLE_COLLECT | request::STOP_INSTRUMENTATION);
        if pauses && !replace(&mut self.can_pause, true) {
            valgrind::shim_translate_again();
        }
        match request {
            request::DUMP => self.dump(Vec::new()),
            request::DUMP_AT => self.dump(valgrind::read_string(argument)),
            request::ZERO => {
                self.take_counts();
                let thread = self.owner();
                self.code.launcher.ask(&Request::Zero { thread });
                self.engine.start_profile();
            }
            request::TOGGLE_COLLECT => self.engine.toggle_collect(),
            request::START_INSTRUMENTATION => self.start_instrumentation(),
            request::STOP_INSTRUMENTATION => self.engine.set_instrumenting(false),
            _ => return false,
        }
        true
    }

    fn dump(&mut self, label: Vec<u8>) {
        self.send_counts();
        let thread = self.owner();
        self.code.launcher.ask(&Request::Dump { thread, label });
        self.engine.start_profile();
    }

    /// The caches start out empty each time, as Callgrind's do.
    fn start_instrumentation(&mut self) {
        if self.engine.is_instrumenting() {
            return;
        }
        self.engine.set_instrumenting(true);
        if let Some(caches) = &mut self.caches {
            caches.clear();
        } else if let Some(hierarchy) = self.settings.caches {
            self.caches = Some(Caches::new(hierarchy));
            valgrind::shim_translate_again();
        }
    }

    /// The instruction at `pc` has faulted. Returns what had been counted ahead of it.
    pub fn take_back(&mut self, pc: u64) -> Costs {
        match self.engine.is_counting() {
            true => self.blocks.take_back(self.code.place(pc).location),
            false => Costs::ZERO,
        }
    }

    /// Whether the child has a connection of its own.
    pub fn forked(&mut self) -> bool {
        self.engine.forked();
        self.shelves.clear();
        self.take_counts();
        self.code.launcher.connect(&Request::HelloFromChild).is_some()
    }

    /// Whether the program at `path` is to run under the tool.
    pub fn exec(&mut self, path: Vec<u8>, arguments: Vec<Vec<u8>>) -> bool {
        self.send_all_counts();
        let reply = self.code.launcher.ask(&Request::Exec { path, arguments });
        matches!(reply, Some(Reply::Follow(true)))
    }

    pub fn unknown_instruction(&mut self, address: u64) {
        let at = self.code.place(address).location;
        let bytes = (address..address + 8).map_while(valgrind::read).map(|[byte]| byte).collect();
        self.code.launcher.ask(&Request::UnknownInstruction { at, bytes });
    }
}
