//! LuaJIT 2.1, wherever it is linked. `walker/runtimes/luajit.h` reads its frames.

mod arm64;
mod bytecode;
mod guards;
mod place;
mod proto;
mod recognize;
mod shared;
mod snapshot;
mod trace;
mod x86;

use std::sync::Arc;

use unspool_binary::Arch;
use unspool_profile::Kind;
use unspool_target::Memory;
use zerocopy::{FromBytes, IntoBytes};

use self::proto::Proto;
pub(super) use self::recognize::recognize;
use self::shared::{Findings, Heap, Layout, NO_POSITION, kind};
use self::trace::Trace;
use super::{
    Build, Descriptor, FunctionCache, Interpreter, RawScriptFrame, Script, ScriptFrame, Walk,
};
use crate::{AddressSpace, CodeAddress, Frame, Module, Reason};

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
    fn interpreter(&self, _: &Arc<Module>, bias: u64) -> Box<dyn Interpreter> {
        let vm = Self { layout: self.layout.clone().moved(bias), ..self.clone() };
        Box::new(LuaJit { vm, protos: FunctionCache::default(), traces: FunctionCache::default() })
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
            // Without it, its caller would seem to call its callee.
            Self::Gone | Self::Inlined => {
                let function = if let Self::Gone = self { "[unknown]" } else { "[inlined]" }.into();
                return Some(Script {
                    kind: Kind::Lua,
                    function,
                    file: None,
                    line: None,
                    first_line: None,
                });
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
}

impl LuaJit {
    /// One thread's calls, leaf first, each with its C frame.
    fn calls(
        &mut self,
        raw: &[RawScriptFrame],
        (owner, in_trace): (u64, Option<CodeAddress>),
        memory: &dyn Memory,
    ) -> Vec<(Call, u64)> {
        let heap = Heap { layout: &self.vm.layout, memory };
        let mut calls = Vec::with_capacity(raw.len());
        let mut frames = raw.iter();
        while let Some(&RawScriptFrame { function, stamp, sp, position, flags, .. }) = frames.next()
        {
            let call = match flags {
                kind::FUNCTION => {
                    let read = || {
                        let proto = Proto::read(heap, function)?;
                        (proto::stamp(heap, function)? == stamp).then(|| Arc::new(proto))
                    };
                    let position = (position != NO_POSITION).then_some(position as usize);
                    let proto = self.protos.get_or_read(function, stamp, read);
                    proto.map_or(Call::Gone, |proto| Call::Lua(proto.clone(), position))
                }
                kind::TRACE => {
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
                kind::C_FUNCTION => Call::C,
                _ => Call::Empty,
            };
            calls.push((call, sp));
        }
        calls
    }
}

impl Interpreter for LuaJit {
    fn describe(&mut self, _: &AddressSpace, _: &dyn Memory) -> Result<Descriptor, Reason> {
        let mut words = Descriptor::default();
        let layout = self.vm.layout.as_bytes();
        words.as_mut_bytes()[..layout.len()].copy_from_slice(layout);
        self.vm.is_supported.then_some(words).ok_or(Reason::UnsupportedRuntime)
    }

    fn has_made_up(&self, frame: Frame) -> bool {
        frame.address() == place::stand_in(&self.vm.layout)
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        native.iter().any(|frame| self.vm.layout.is_interpreter(frame.address().lookup()))
    }

    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Vec<ScriptFrame>,
    ) -> Result<(), Reason> {
        let (findings, _) = Findings::read_from_prefix(walk.state.as_bytes())
            .map_err(|_| Reason::BadScriptFrame)?;
        if findings.was_mistaken != 0 {
            return Err(Reason::ScriptNotRead);
        }
        let places = place::Places::new(&self.vm.layout, walk.native);
        let trace = (findings.trace_owner, places.trace());
        let (mut result, mut scripts) = (Ok(()), Vec::new());
        for thread in walk.raw.split(|frame| frame.flags == kind::BOTTOM) {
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
                scripts.extend(call.script(caller).map(|script| (places.host(*cframe), script)));
            }
        }
        if places.has_unread(walk.raw, findings.searched_to) {
            result = Err(Reason::ScriptNotRead);
        }
        *walk.native = places.replace_vm_frames(scripts, out);
        result
    }
}
