//! The engine, driven by plain sequences of events.

mod caches;
mod chaos;
mod control;
mod go;
mod model;
mod native;
mod signals;
mod threads;

use std::collections::BTreeMap;
use std::ops::Range;

use unspool_count_engine::{Engine, Machine, Place, Site, Target};
use unspool_count_protocol::{Event, Function, FunctionId, Location, ObjectId, Role, Settings};

/// Each function is one letter, and has this many addresses.
const SIZE: u64 = 0x100;

fn entry(function: char) -> u64 {
    u64::from(function) * SIZE
}

fn middle(function: char) -> u64 {
    entry(function) + SIZE / 2
}

fn letter(function: FunctionId) -> char {
    match function {
        FunctionId::OVERFLOW => '!',
        FunctionId::RECURSION => '~',
        FunctionId(letter) => char::from_u32(letter).unwrap(),
    }
}

/// Capital letters have roles, and `T` toggles collection.
#[derive(Default)]
struct Fake {
    /// Is added to each function's letter, as if other code lay there now.
    renumbering: u32,
    g: u64,
    stacks: BTreeMap<u64, Range<u64>>,
}

impl Machine for Fake {
    fn place(&mut self, address: u64) -> Place {
        let id = FunctionId((address / SIZE) as u32 + self.renumbering);
        let role = match letter(id) {
            'P' => Role::Stub,
            'B' => Role::BindingStub,
            'R' => Role::Resume,
            'M' => Role::Suspend,
            'G' => Role::Grow,
            'S' => Role::Scheduler,
            'C' => Role::Callback,
            'A' => Role::Preempt,
            _ => Role::Plain,
        };
        let function = Function { id, role, toggles: letter(id) == 'T' };
        let location = Location::new(ObjectId::ANONYMOUS, address);
        Place { location, function, is_entry: address.is_multiple_of(SIZE) }
    }

    fn goroutine(&self) -> u64 {
        self.g
    }

    fn goroutine_stack(&self, g: u64) -> Option<Range<u64>> {
        self.stacks.get(&g).cloned()
    }
}

/// A processor that runs one instruction before each transfer. A call takes 16 bytes of stack, and
/// returns to the middle of its function.
struct Program {
    engine: Engine,
    machine: Fake,
    at: Target,
}

impl Program {
    fn with(collect_at_start: bool, max_paths: u32) -> Self {
        Self::set_up(Settings { collect_at_start, max_paths, ..Settings::default() })
    }

    fn set_up(settings: Settings) -> Self {
        let engine = Engine::new(Settings { instrument_at_start: true, ..settings });
        let mut program = Self { engine, machine: Fake::default(), at: Target { pc: 0, sp: 0 } };
        program.start('m', 0x100_0000);
        program
    }

    /// A program that has started in `m`.
    fn new() -> Self {
        Self::with(true, 1000)
    }

    /// Starts a thread or a signal handler.
    fn start(&mut self, function: char, sp: u64) {
        self.at = Target { pc: entry(function), sp };
        self.engine.run(&mut self.machine, self.at);
    }

    /// The place at which the running function goes on after a call.
    fn here(&self) -> Target {
        Target { pc: self.at.pc / SIZE * SIZE + SIZE / 2, sp: self.at.sp }
    }

    fn work(&mut self, instructions: u64) {
        self.engine.ran(instructions);
    }

    fn leave_for(&mut self, to: Target) -> &'static Site {
        let location = Location::new(ObjectId::ANONYMOUS, self.here().pc);
        self.at = to;
        self.engine.ran(1);
        self.engine.site(location)
    }

    /// Calls each of `functions` from the one before, and returns where the first returns to.
    fn call(&mut self, functions: &str) -> Target {
        let first = self.here();
        for function in functions.chars() {
            let back = self.here();
            let site = self.leave_for(Target { pc: entry(function), sp: back.sp - 16 });
            self.engine.call_indirect(&mut self.machine, site, entry(function), back);
        }
        first
    }

    fn ret(&mut self, to: Target) {
        let site = self.leave_for(to);
        self.engine.ret(&mut self.machine, site, to);
    }

    fn jump(&mut self, pc: u64) {
        let site = self.leave_for(Target { pc, ..self.at });
        self.engine.jump(&mut self.machine, site, pc);
    }

    fn jump_to(&mut self, to: Target) {
        let loads_sp = to.sp != self.at.sp;
        let site = self.leave_for(to);
        self.engine.jump_indirect(&mut self.machine, site, to, loads_sp);
    }

    fn take(&mut self) -> Figures {
        let counts = self.engine.take_counts();
        let mut figures =
            Figures { unexplained: counts.unexplained_switches, ..Figures::default() };
        for call in counts.calls {
            let caller = letter(FunctionId((call.site.offset() / SIZE) as u32));
            let edge = figures.edges.entry(format!("{caller}{}", letter(call.callee))).or_default();
            *edge = (edge.0 + call.count, edge.1 + call.inclusive[Event::Ir]);
        }
        let mut names = Vec::<String>::new();
        for path in counts.paths {
            let parent = path.parent.map_or("", |parent| &names[parent as usize]);
            names.push(format!("{parent}{}", letter(path.function)));
            figures.paths.insert(names[names.len() - 1].clone(), path.own[Event::Ir]);
        }
        figures.in_stubs = counts.own.iter().map(|(_, _, count)| count).sum();
        figures
    }
}

#[derive(Debug, Default)]
struct Figures {
    /// Calls and inclusive costs, by the letters of caller and callee.
    edges: BTreeMap<String, (u64, u64)>,
    paths: BTreeMap<String, u64>,
    in_stubs: u64,
    unexplained: u64,
}

impl Figures {
    fn edges(&self) -> String {
        let edges = self.edges.iter().map(|(edge, (calls, cost))| format!("{edge}:{calls}/{cost}"));
        edges.collect::<Vec<_>>().join(" ")
    }

    /// The paths on which a test did its work, which is a hundred instructions or more.
    fn work(&self) -> Vec<(&str, u64)> {
        let heavy = self.paths.iter().filter(|&(_, &own)| own >= 100);
        heavy.map(|(path, own)| (path.as_str(), own / 100 * 100)).collect()
    }
}
