//! The state of a counted process, and what it reports when.

use alloc::vec::Vec;
use core::ffi::CStr;

use unspool_count_engine::{Engine, Machine};
use unspool_count_protocol::{Counts, Reply, Request, Settings};

use crate::blocks::Blocks;
use crate::code::Code;
use crate::launcher::Launcher;
use crate::valgrind;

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

const UNOBSERVED: Settings =
    Settings { collect_at_start: false, instrument_at_start: false, max_paths: 0 };

pub struct Tool {
    pub engine: Engine,
    pub code: Code,
    pub blocks: Blocks,
}

impl Tool {
    pub fn new(socket: &CStr) -> Self {
        let mut launcher = Launcher::new(socket);
        let engine = Engine::new(launcher.connect().unwrap_or(UNOBSERVED));
        Self { engine, code: Code::new(launcher), blocks: Blocks::default() }
    }

    fn take_counts(&mut self) -> Counts {
        let mut counts = self.engine.take_counts();
        self.blocks.take(&mut counts.instructions);
        counts
    }

    pub fn send_counts(&mut self) {
        let counts = self.take_counts();
        self.code.launcher.ask(&Request::Counts(counts));
    }

    /// Sends what was counted, and then `request`.
    fn report(&mut self, request: Request) -> Option<Reply> {
        self.send_counts();
        self.code.launcher.ask(&request)
    }

    /// Carries out one of Callgrind's client requests, unless it is another's.
    pub fn client_request(&mut self, request: u64, argument: u64) -> bool {
        match request {
            request::DUMP => self.dump(Vec::new()),
            request::DUMP_AT => self.dump(valgrind::read_string(argument)),
            request::ZERO => {
                self.take_counts();
                self.code.launcher.ask(&Request::Zero);
                self.engine.start_profile();
            }
            request::TOGGLE_COLLECT => self.engine.toggle_collect(),
            request::START_INSTRUMENTATION => self.engine.set_instrumenting(true),
            request::STOP_INSTRUMENTATION => self.engine.set_instrumenting(false),
            _ => return false,
        }
        true
    }

    fn dump(&mut self, label: Vec<u8>) {
        self.report(Request::Dump(label));
        self.engine.start_profile();
    }

    /// Whether the child has a connection of its own.
    pub fn forked(&mut self) -> bool {
        self.engine.forked();
        self.take_counts();
        self.code.launcher.connect().is_some()
    }

    /// Whether the program at `path` is to run under the tool.
    pub fn exec(&mut self, path: Vec<u8>) -> bool {
        matches!(self.report(Request::Exec(path)), Some(Reply::Follow(true)))
    }

    pub fn unknown_instruction(&mut self, address: u64) {
        let at = self.code.place(address).location;
        let bytes = (address..address + 8).map_while(valgrind::read).map(|[byte]| byte).collect();
        self.code.launcher.ask(&Request::UnknownInstruction { at, bytes });
    }

    pub fn exit(&mut self) {
        self.report(Request::Exit);
    }
}
