//! LuaJIT 2.1, wherever it is linked. `walk.h` reads its frames.

mod arm64;
mod bytecode;
mod coroutines;
mod guards;
mod place;
mod proto;
mod recognize;
mod shared;
mod snapshot;
mod trace;
mod x86;

use std::collections::BTreeSet;
use std::sync::Arc;

use unspool_binary::Arch;
use unspool_profile::Kind;
use unspool_target::Memory;
use unspool_unwind::slots::{CLAIMS_GENERATED, Descriptor, ScriptFrame, VISITS_END, VISITS_FRAMES};
use unspool_unwind::{AddressSpace, CodeAddress, Frame, FunctionCache, Module, Reason, Script};

use self::coroutines::Coroutines;
use self::proto::Proto;
use self::shared::{Heap, Layout};
use self::trace::Trace;
use crate::types::luajit::{
    LUA_BOTTOM, LUA_C_FUNCTION, LUA_FUNCTION, LUA_NO_POSITION, LUA_TRACE, LuaState,
};
use crate::{Build, Interpreter, Placement, Runtime, Scheduler, Walk};

pub const RUNTIME: Runtime = Runtime::new(recognize::recognize);

/// What a file's code says about its VM.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Vm {
    arch: Arch,
    layout: Layout,
    /// False if only the interpreter's addresses are known.
    is_supported: bool,
    /// On x86-64, how far past `global_State` r14 points.
    dispatch: u32,
    /// The lowest operation that starts a function.
    first_header: u8,
}

impl Build for Vm {
    fn interpreter(&self, _: &Arc<Module>, bias: u64) -> Option<Box<dyn Interpreter>> {
        let vm = Self { layout: self.layout.moved(bias), ..self.clone() };
        Some(Box::new(LuaJit::new(vm)))
    }
}

/// A function that is running. LuaJIT keeps no names, so each takes one from its caller.
#[derive(Clone)]
enum Call {
    /// A Lua function, and the position in it.
    Lua(Arc<Proto>, Option<usize>),
    /// A C function, or a built-in one.
    C,
    /// A frame that an error has put on the stack.
    Empty,
    /// A function that was freed before it could be read.
    Gone,
    /// Whatever calls were inlined in a trace that could not be read. There may be none.
    GoneTrace,
    /// Whichever of a trace's inlined calls has called a helper. There may be none.
    Inlined,
}

impl Call {
    fn script(&self, caller: Option<&Self>) -> Option<Script> {
        let name = match caller {
            Some(Self::Lua(proto, Some(position))) => proto.callee(*position).cloned(),
            _ => None,
        };
        let (function, file, line, first_line) = match self {
            Self::Lua(proto, position) => {
                let line = position.and_then(|position| proto.line(position));
                let name = name.unwrap_or_else(|| proto.description.clone());
                (name, proto.file.clone(), line, proto.first_line)
            }
            // Without a name it would add nothing to its native frame.
            Self::C => (name?, "[C]".into(), None, None),
            Self::Gone => return Some(Script::unknown(Kind::Lua)),
            Self::Inlined => {
                return Some(Script { function: "[inlined]".into(), ..Script::unknown(Kind::Lua) });
            }
            Self::Empty | Self::GoneTrace => return None,
        };
        Some(Script { kind: Kind::Lua, function, file: Some(file), line, first_line })
    }
}

struct LuaJit {
    vm: Vm,
    protos: FunctionCache<Arc<Proto>>,
    traces: FunctionCache<Trace>,
    /// Some of the Lua threads that walks have met. Nothing else leads to a VM.
    met: BTreeSet<u64>,
}

/// Enough for a VM in each thread of a large server.
const MAX_MET: usize = 1024;

impl LuaJit {
    fn new(vm: Vm) -> Self {
        let (protos, traces, met) = Default::default();
        Self { vm, protos, traces, met }
    }

    /// One thread's calls, leaf first, each with its C frame.
    fn calls(
        &mut self,
        raw: &[ScriptFrame],
        (owner, in_trace): (u64, Option<CodeAddress>),
        memory: &dyn Memory,
    ) -> Vec<(Call, u64)> {
        let heap = Heap { layout: &self.vm.layout, memory };
        let mut calls = Vec::with_capacity(raw.len());
        let mut frames = raw.iter();
        while let Some(&ScriptFrame { function, stamp, sp, position, flags, .. }) = frames.next() {
            let call = match flags {
                LUA_FUNCTION => {
                    let read = || {
                        let proto = Proto::read(heap, function)?;
                        (proto::stamp(heap, function)? == stamp).then(|| Arc::new(proto))
                    };
                    let position = (position != LUA_NO_POSITION).then_some(position as usize);
                    let proto = self.protos.get_or_read(function, stamp, read);
                    proto.map_or(Call::Gone, |proto| Call::Lua(proto.clone(), position))
                }
                LUA_TRACE => {
                    let read = || {
                        let trace = Trace::read(&self.vm, heap, owner, function)?;
                        (trace::stamp(heap, function)? == stamp).then_some(trace)
                    };
                    let trace = self.traces.get_or_read(function, stamp, read);
                    match trace.and_then(|trace| trace.calls(in_trace?)) {
                        // They include the frame at the base, and know it better than the stack.
                        Some(inlined) => {
                            calls.extend(inlined.into_iter().map(|call| (call, sp)));
                            frames.next();
                            continue;
                        }
                        None => Call::GoneTrace,
                    }
                }
                LUA_C_FUNCTION => Call::C,
                _ => Call::Empty,
            };
            calls.push((call, sp));
        }
        calls
    }
}

impl Interpreter for LuaJit {
    fn describe(&mut self, _: &AddressSpace, _: &dyn Memory) -> Result<Descriptor, Reason> {
        let (layout, flags) = (&self.vm.layout, CLAIMS_GENERATED | VISITS_FRAMES | VISITS_END);
        let descriptor = Descriptor::new(layout.start..layout.end, flags, layout);
        self.vm.is_supported.then_some(descriptor).ok_or(Reason::UnsupportedRuntime)
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        native.iter().any(|frame| self.vm.layout.is_interpreter(frame.address().lookup()))
    }

    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        let findings: LuaState = walk.state.view();
        if findings.was_mistaken != 0 {
            return Err(Reason::ScriptNotRead);
        }
        if !walk.raw.is_empty() && self.met.len() < MAX_MET {
            self.met.insert(findings.thread);
        }
        let places = place::Places::new(&self.vm.layout, walk.native);
        let trace = (findings.trace_owner, places.trace());
        let mut result = Ok(());
        for thread in walk.raw.split(|frame| frame.flags == LUA_BOTTOM) {
            // A search after a miss can run on into the stack of another fiber.
            if thread.first().and_then(|top| places.host(top.sp)).is_none() {
                continue;
            }
            let calls = self.calls(thread, trace, memory);
            for (index, (call, cframe)) in calls.iter().enumerate() {
                if let Call::Gone | Call::GoneTrace = call {
                    result = Err(Reason::ScriptGone);
                }
                let caller = calls.get(index + 1).map(|(caller, _)| caller);
                if let Some(script) = call.script(caller) {
                    out.under(places.host(*cframe), script);
                }
            }
        }
        if places.has_unread(walk.raw, findings.searched_to) {
            result = Err(Reason::ScriptNotRead);
        }
        places.hide_vm_frames(out);
        result
    }

    fn schedulers(&self, _: &AddressSpace, memory: &dyn Memory) -> Vec<Box<dyn Scheduler>> {
        let heap = Heap { layout: &self.vm.layout, memory };
        let globals =
            self.met.iter().filter_map(|&it| heap.reference(it, heap.layout.thread.global));
        let of = |global| Box::new(Coroutines { lua: Self::new(self.vm.clone()), global }) as _;
        BTreeSet::from_iter(globals).into_iter().map(of).collect()
    }
}
