//! Giving names to raw frames. Each distinct address is looked up once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use unspool_binary::{ElfAddress, ProcessAddress, Segment};
use unspool_profile::Kind;
use unspool_profile::text::Variable;
use unspool_runtimes::Locals;
use unspool_symbols::{Allowance, FileSymbols, JitDump, JitProcess, PerfMap, SourceFrame};
use unspool_target::{Target, TargetFile, open_mapped_file};
use unspool_unwind::{AddressSpace, Code, CodeAddress, MixedFrame, Rule, Script, Stack};

use crate::examine::NativeVariables;
use crate::{Frame, Modules, Wait, WaitKind};

pub struct Names<'a> {
    target: &'a Target,
    space: &'a AddressSpace,
    modules: &'a Modules,
    /// By the file's index in the target.
    symbols: HashMap<usize, FileSymbols>,
    warned: HashSet<usize>,
    generated: Option<GeneratedNames>,
    known: HashMap<Place, Vec<Arc<Frame>>>,
    scripts: HashMap<Script, Arc<Frame>>,
    /// See [`FileSymbols::variable_at`].
    variables: HashMap<ProcessAddress, Option<(String, u64, u64)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    address: CodeAddress,
    interrupted: bool,
}

impl<'a> Names<'a> {
    pub fn new(target: &'a Target, space: &'a AddressSpace, modules: &'a Modules) -> Self {
        let (symbols, warned, generated, known, scripts, variables) = Default::default();
        Self { target, space, modules, symbols, warned, generated, known, scripts, variables }
    }

    /// The frames of `stack`, and as many of their variables as were read.
    pub fn frames(
        &mut self,
        stack: &Stack,
        native: &NativeVariables,
        locals: &Locals,
    ) -> (Vec<Arc<Frame>>, Vec<Vec<Variable>>) {
        let (mut frames, mut variables) = (Vec::with_capacity(stack.frames.len()), Vec::new());
        let (mut interrupted, mut runs_script, mut locals) = (false, false, &locals[..]);
        let mut add_variables = |index: usize, found: &[Vec<Variable>]| {
            variables.resize(index, Vec::new());
            variables.extend_from_slice(found);
        };
        for raw in stack.mixed() {
            let raw = match raw {
                MixedFrame::Native(raw) => raw,
                MixedFrame::Script(script) => {
                    if let Some(((_, own), rest)) =
                        locals.split_first().filter(|it| it.0.0 == *script)
                    {
                        add_variables(frames.len(), std::slice::from_ref(own));
                        locals = rest;
                    }
                    let new = || Arc::new(script_frame(script));
                    frames.push(self.scripts.entry(script.clone()).or_insert_with(new).clone());
                    runs_script = true;
                    continue;
                }
            };
            let place = Place { address: raw.address(), interrupted };
            interrupted = is_signal_frame(self.space, place.address);
            // Script frames stand in for the calls that were inlined into their interpreter.
            let named = self.named(place);
            let inlined = if std::mem::take(&mut runs_script) { named.len() - 1 } else { 0 };
            if let Some(own) = native.get(&raw).filter(|own| own.len() == named.len()) {
                add_variables(frames.len(), &own[inlined..]);
            }
            frames.extend_from_slice(&named[inlined..]);
        }
        (frames, variables)
    }

    /// The name of the function whose code is at `address`.
    pub fn function(&mut self, address: CodeAddress) -> Option<Arc<str>> {
        self.named(Place { address, interrupted: false }).last()?.source.function.clone()
    }

    /// `wait`, with the name of the global or static variable that it is for.
    pub fn with_name(&mut self, wait: Wait) -> Wait {
        /// The largest of the C library's locks.
        const LOCK_BYTES: u64 = 56;
        if !self.variables.contains_key(&wait.address) {
            let variable = self.variable(wait.address);
            self.variables.insert(wait.address, variable);
        }
        let Some((name, offset, size)) = self.variables[&wait.address].clone() else { return wait };
        let offset = match wait.kind {
            WaitKind::Join | WaitKind::Gil => return wait,
            // The futex is some way into it.
            WaitKind::Condition | WaitKind::Barrier if size <= LOCK_BYTES => {
                return Wait {
                    name: Some(name),
                    address: wait.address.plus(offset.wrapping_neg()),
                    ..wait
                };
            }
            _ if offset == 0 => String::new(),
            _ => format!("+{offset}"),
        };
        Wait { name: Some(name + &offset), ..wait }
    }

    fn variable(&mut self, address: ProcessAddress) -> Option<(String, u64, u64)> {
        let target = self.target;
        let (file, inside) = target.programs().find_map(|file| {
            let inside = ElfAddress(address.0.wrapping_sub(target.load_bias(file)?));
            let holds =
                |it: &Segment| inside.offset_from(it.address).is_some_and(|at| at < it.memory_size);
            target.binary(file).ok()?.elf.segments().iter().any(holds).then_some((file, inside))
        })?;
        self.symbols(file)?.variable_at(inside)
    }

    fn named(&mut self, place: Place) -> &[Arc<Frame>] {
        if !self.known.contains_key(&place) {
            let named = self.name(place);
            self.known.insert(place, named);
        }
        &self.known[&place]
    }

    fn name(&mut self, place: Place) -> Vec<Arc<Frame>> {
        let address = place.address.lookup();
        let (region, file) = (self.space.region(address), self.target.file_at(address));
        let module = file.and_then(|file| self.modules.of_file(file));
        if let Some(module) = module.filter(|module| self.warned.insert(module.file_index)) {
            module.warn_if_missing();
        }
        let (kind, module_address, mut sources) = match (region.map(|region| &region.code), file) {
            (Some(Code::File { .. }), Some(file)) => {
                let at = region.and_then(|region| region.in_module(address)).map(|(_, at)| at);
                let sources = self.symbols(file).zip(at).map(|(symbols, at)| symbols.lookup(at));
                (Kind::Native, at.map(|at| at.0), sources.unwrap_or_default())
            }
            (Some(Code::Generated), _) => {
                let names = self.generated.get_or_insert_with(|| GeneratedNames::of(self.target));
                (Kind::Jit, None, names.lookup(address).into_iter().collect())
            }
            _ => {
                let offset = region.and_then(|region| region.in_missing_file(address));
                (Kind::Native, offset.map(|(_, offset)| offset.0), Vec::new())
            }
        };
        if sources.is_empty() {
            sources.push(SourceFrame::default());
        }
        let is_named = sources.last().is_some_and(|outer| outer.function.is_some());
        let unnamed = file.zip(module_address).filter(|_| !is_named);
        let start =
            unnamed.and_then(|(file, at)| self.symbols(file)?.function_start(ElfAddress(at)));
        let frame = |(depth, source): (usize, SourceFrame)| Frame {
            function_address: start.filter(|_| source.function.is_none()).map(|start| start.0),
            address: place.address.raw(),
            kind,
            source,
            module: module.filter(|_| module_address.is_some()).cloned(),
            module_address,
            interrupted: place.interrupted && depth == 0,
        };
        sources.into_iter().enumerate().map(frame).map(Arc::new).collect()
    }

    fn symbols(&mut self, file: &TargetFile) -> Option<&mut FileSymbols> {
        let (binary, search) = (self.target.binary(file).ok()?, self.target.debug_search());
        let load = || FileSymbols::new(binary.clone(), search.clone());
        Some(self.symbols.entry(file.index).or_insert_with(load))
    }
}

fn script_frame(script: &Script) -> Frame {
    let Script { kind, function, file, line, first_line } = script.clone();
    Frame {
        address: ProcessAddress(0),
        kind,
        source: SourceFrame {
            function: Some(function),
            file,
            line,
            first_line,
            kind,
            ..SourceFrame::default()
        },
        module: None,
        module_address: None,
        function_address: None,
        interrupted: false,
    }
}

/// Whether `address` is in the trampoline that a signal handler returns to.
pub fn is_signal_frame(space: &AddressSpace, address: CodeAddress) -> bool {
    let CodeAddress::Instruction(address) = address else { return false };
    let code = space.region(address).and_then(|region| region.in_module(address));
    code.is_some_and(|(module, address)| module.rule(address, false) == Rule::SIGNAL)
}

/// What a JIT compiler has written for perf. Nothing ties such a file to a core, so a core has none.
#[derive(Default)]
struct GeneratedNames {
    dumps: Vec<JitDump>,
    map: Option<PerfMap>,
}

impl GeneratedNames {
    fn of(target: &Target) -> Self {
        let (Some(process), Some(root)) = (target.process(), target.root()) else {
            return Self::default();
        };
        let open_dump = |file| {
            let mapping = target.mappings_of(file).next()?;
            let file = open_mapped_file(process.pid, process.pid, mapping, Some(root)).ok()?;
            Some(JitDump::new(file))
        };
        let open_map = || {
            let (pid, uid) = (process.namespace_pid().ok()?, process.user().ok()?);
            let started = process.start_time().ok()?;
            Some(PerfMap::new(JitProcess { root: root.clone(), pid, uid, started }))
        };
        let announced = target.files().iter().filter(|file| JitDump::is_announced_by(&file.path));
        let mut names = Self { dumps: announced.filter_map(open_dump).collect(), map: open_map() };
        names.dumps.iter_mut().for_each(JitDump::refresh);
        if let Some(map) = &mut names.map {
            map.refresh(&Allowance::default(), || 0);
        }
        names
    }

    fn lookup(&self, address: ProcessAddress) -> Option<SourceFrame> {
        let dumped = self.dumps.iter().find_map(|dump| dump.lookup(address, u64::MAX));
        dumped.or_else(|| self.map.as_ref()?.lookup(address, 0, None))
    }
}
