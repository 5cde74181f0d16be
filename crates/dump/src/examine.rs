//! What is read of each thread beyond its frames, at the same moment as they are.

use std::collections::HashMap;

use unspool_binary::ProcessAddress;
use unspool_profile::text::Variable;
use unspool_runtimes::{Inspection, Locals, Process, search_of};
use unspool_symbols::{FileSymbols, FrameState};
use unspool_target::{Memory, Registers, Target, Thread};
use unspool_unwind::{Frame, ModuleId, Stack};

use crate::waits::Futex;

/// Only this many of a stack's innermost frames have their variables read.
const MAX_FRAMES_WITH_VALUES: usize = 256;

/// The variables of each native frame's inlined calls, and then of its function.
pub type NativeVariables = HashMap<Frame, Vec<Vec<Variable>>>;

#[derive(Default)]
pub struct Details {
    /// Its runtime's name for it.
    pub name: Option<String>,
    pub futex: Option<Futex>,
    pub inspection: Inspection,
    pub variables: NativeVariables,
}

pub struct Examiner {
    pub wants_values: bool,
    symbols: HashMap<ModuleId, FileSymbols>,
}

impl Examiner {
    pub fn new(wants_values: bool) -> Self {
        Self { wants_values, symbols: HashMap::new() }
    }

    pub fn examine(
        &mut self,
        target: &Target,
        (thread, stack): (&Thread, &Stack),
        process: &mut Process,
        memory: &dyn Memory,
    ) -> Details {
        let has_crashed = target.signal.is_some() && target.threads()[0].tid == thread.tid;
        let locals = self.wants_values.then(Locals::new);
        let mut inspection =
            Inspection { wants_exception: has_crashed, locals, ..Inspection::default() };
        process.inspect(stack, memory, &mut inspection);
        let registers = thread.registers.as_ref().filter(|_| self.wants_values);
        Details {
            name: process.thread_name(stack, memory),
            futex: Futex::of(thread, target.arch, memory),
            inspection,
            variables: registers
                .map(|it| self.variables(target, it, process, memory))
                .unwrap_or_default(),
        }
    }

    fn variables(
        &mut self,
        target: &Target,
        registers: &Registers,
        process: &Process,
        memory: &dyn Memory,
    ) -> NativeVariables {
        let frames = process.registers(registers, memory, MAX_FRAMES_WITH_VALUES + 1);
        let read = |address, buffer: &mut [u8]| memory.read(ProcessAddress(address), buffer);
        let locate = |frame: Frame| {
            let address = frame.address().lookup();
            process.space.region(address)?.in_module(address)
        };
        let module_of = |index: &usize| locate(frames[*index].0).map(|(module, _)| module.id());
        let state = |&index: &usize| {
            let ((frame, registers), caller) = (&frames[index], frames.get(index + 1));
            let address = locate(*frame).map(|(_, address)| address).unwrap_or_default();
            FrameState {
                address,
                registers: std::array::from_fn(|number| registers.get(number as u8)),
                cfa: caller.and_then(|(caller, _)| caller.sp()).map(|sp| sp.0),
                bias: frame.address().lookup().0.wrapping_sub(address.0),
                read: &read,
            }
        };
        let mut variables = NativeVariables::new();
        let indices = Vec::from_iter(0..frames.len().min(MAX_FRAMES_WITH_VALUES));
        for run in indices.chunk_by(|a, b| module_of(a) == module_of(b)) {
            let Some((module, _)) = locate(frames[run[0]].0) else { continue };
            let open = || FileSymbols::with_variables(module.binary().clone(), search_of(target));
            let symbols = self.symbols.entry(module.id()).or_insert_with(open);
            let states: Vec<_> = run.iter().map(state).collect();
            for (at, &index) in run.iter().enumerate() {
                variables.insert(frames[index].0, symbols.variables(&states[at..]));
            }
        }
        variables
    }
}
