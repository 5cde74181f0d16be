//! What an assembly function's registers and stack slots hold at each instruction, on every path.
//!
//! Unlike the machine in `infer`, this gives each unknown value a name. So it can follow a function
//! on to another stack, and tell from its return which value was the first stack's pointer.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use unspool_binary::{Arch, Elf, ElfAddress, GoFunction};
use unspool_unwind::infer::{Effect, Flow, decode};

use super::callee;

/// How many instructions one reading may run. The runtime's longest function needs a tenth of it.
const BUDGET: usize = 20_000;
const MAX_SLOTS: usize = 64;

/// An unknown value, named after where it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Symbol {
    /// What a register held when the function was called.
    Entry(u8),
    /// What an instruction put in a register.
    Made(ElfAddress, u8),
    /// What a register holds where paths meet that disagree about it.
    Joined(ElfAddress, u8),
}

/// A symbol plus a constant.
pub(super) type Value = (Symbol, i64);

#[derive(Clone, PartialEq)]
pub(super) struct State {
    pub registers: [Value; 32],
    /// Addresses and what was stored there, in the order of the stores.
    pub slots: Vec<(Value, Value)>,
    /// Where SP last was on the first stack, from its value at the entry.
    pub last_sp: i64,
    /// Whether the function has saved a goroutine's state, as it does before it leaves its stack.
    pub has_saved_goroutine: bool,
}

/// An instruction, and the state before it.
pub(super) struct Step {
    pub before: State,
    /// For a call, the state while the callee runs.
    pub during: Option<State>,
    pub length: u64,
}

/// The result of reading one function.
#[derive(Default)]
pub(super) struct Reading {
    pub steps: BTreeMap<ElfAddress, Step>,
    /// The address that each loaded value came from.
    pub sources: FxHashMap<Symbol, Value>,
    /// The values that a return shows to be the first stack's pointer, plus a constant.
    pub restored: FxHashMap<Symbol, i64>,
    /// The values of SP with which paths have come to each instruction.
    arrivals: FxHashMap<ElfAddress, Vec<Value>>,
}

impl Reading {
    pub fn of(elf: &Elf, function: &GoFunction<'_>) -> Self {
        let mut reading = Self::default();
        reading.run(elf, function);
        if !reading.restored.is_empty() {
            reading.run(elf, function);
        }
        reading
    }

    fn run(&mut self, elf: &Elf, function: &GoFunction<'_>) {
        let (arch, range) = (elf.arch(), function.addresses());
        let sp = arch.stack_pointer();
        let mut states = BTreeMap::from([(range.start, State::at_entry(arch))]);
        // In order of address, paths mostly meet before the code after them is run.
        let mut queue = BTreeSet::from([range.start]);
        for _ in 0..BUDGET {
            let Some(at) = queue.pop_first() else { return };
            let Some(instruction) = decode(elf, at) else { continue };
            let (before, next) = (states[&at].clone(), at.plus(instruction.length));
            let mut after = before.clone();
            instruction.effects.iter().for_each(|&effect| self.apply(arch, &mut after, at, effect));
            let successors = match instruction.flow {
                Flow::Next => [Some(next), None],
                Flow::Call => {
                    let callee = elf.go_table().and_then(|table| callee(elf, table, at));
                    after.call(arch, at, callee);
                    [(callee != Some("runtime.abort")).then_some(next), None]
                }
                Flow::Jump(target) => [Some(target), None],
                Flow::Branch(target) => [Some(target), Some(next)],
                Flow::Return(_) => {
                    self.restore(sp, after.get(sp), 0);
                    [None, None]
                }
                Flow::Unknown => [None, None],
            };
            for to in successors.into_iter().flatten().filter(|to| range.contains(to)) {
                self.arrivals.entry(to).or_default().push(after.get(sp));
                let joined = states.get(&to).map_or(after.clone(), |old| old.join(&after, to));
                if states.get(&to) != Some(&joined) {
                    states.insert(to, joined);
                    queue.insert(to);
                }
            }
            let during = (instruction.flow == Flow::Call).then_some(after);
            self.steps.insert(at, Step { before, during, length: instruction.length });
        }
        // Some paths were not run, so nothing is known to hold on all of them.
        self.steps.clear();
    }

    /// Notes that a value of SP lies `distance` from the first. Where paths have met, so did each
    /// one's own.
    fn restore(&mut self, sp: u8, (symbol, offset): Value, distance: i64) {
        let distance = distance.wrapping_sub(offset);
        match symbol {
            Symbol::Made(..) => drop(self.restored.insert(symbol, distance)),
            Symbol::Joined(at, register) if register == sp => {
                for value in self.arrivals.remove(&at).unwrap_or_default() {
                    self.restore(sp, value, distance);
                }
            }
            _ => {}
        }
    }

    fn apply(&mut self, arch: Arch, state: &mut State, at: ElfAddress, effect: Effect) {
        let sp = arch.stack_pointer();
        let (to, (symbol, offset)) = match effect {
            Effect::Add { to, from, amount } => (to, state.plus(from, amount)),
            Effect::Clobber(to) => (to, (Symbol::Made(at, to), 0)),
            Effect::Load { to, base, offset } => {
                let (address, made) = (state.plus(base, offset), Symbol::Made(at, to));
                self.sources.insert(made, address);
                let slot = state.slots.iter().find(|slot| slot.0 == address);
                (to, slot.map_or((made, 0), |slot| slot.1))
            }
            Effect::Store { from, base, offset } => {
                let slot = (state.plus(base, offset), state.get(from));
                state.slots.retain(|old| old.0 != slot.0);
                if state.slots.len() < MAX_SLOTS {
                    state.slots.push(slot);
                }
                return;
            }
        };
        state.registers[usize::from(to)] = match self.restored.get(&symbol) {
            Some(distance) => (Symbol::Entry(sp), offset.wrapping_add(*distance)),
            None => (symbol, offset),
        };
        if let Some(offset) = on_first_stack(arch, state.get(sp)) {
            state.last_sp = offset;
        }
    }
}

/// How far `value` is from the stack pointer at the function's entry.
pub(super) fn on_first_stack(arch: Arch, (symbol, offset): Value) -> Option<i64> {
    (symbol == Symbol::Entry(arch.stack_pointer())).then_some(offset)
}

impl State {
    fn at_entry(arch: Arch) -> Self {
        let first = |register| (Symbol::Entry(register), 0);
        let pushed = (first(arch.stack_pointer()), first(arch.return_address()));
        Self {
            registers: std::array::from_fn(|register| first(register as u8)),
            slots: (arch == Arch::X86_64).then_some(pushed).into_iter().collect(),
            last_sp: 0,
            has_saved_goroutine: false,
        }
    }

    pub fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    fn plus(&self, register: u8, amount: i64) -> Value {
        let (symbol, offset) = self.get(register);
        (symbol, offset.wrapping_add(amount))
    }

    fn call(&mut self, arch: Arch, at: ElfAddress, callee: Option<&str>) {
        let saves_goroutine = callee == Some("gosave_systemstack_switch");
        let is_helper =
            saves_goroutine || matches!(callee, Some("runtime.save_g" | "runtime.load_g"));
        // The helpers promise to change only these. Go code keeps fewer registers than C does, but
        // it keeps the frame pointer, which is what the rules prefer.
        let changed: u32 = match arch {
            Arch::X86_64 if is_helper => 1 << 9,
            Arch::Arm64 if is_helper => 1 | 1 << 27 | 1 << 30,
            _ => !(arch.callee_saved() | 1 << arch.stack_pointer()),
        };
        for register in (0..32).filter(|register| changed >> register & 1 == 1) {
            self.registers[usize::from(register)] = (Symbol::Made(at, register), 0);
        }
        self.has_saved_goroutine |= saves_goroutine;
    }

    fn join(&self, other: &Self, at: ElfAddress) -> Self {
        let mut joined = self.clone();
        for (register, value) in (0..).zip(&mut joined.registers) {
            if *value != other.get(register) {
                *value = (Symbol::Joined(at, register), 0);
            }
        }
        joined.slots.retain(|slot| other.slots.contains(slot));
        joined.has_saved_goroutine &= other.has_saved_goroutine;
        joined
    }
}
