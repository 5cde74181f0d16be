//! PHP 8.2 to 8.5. `walk.h` reads its frames.

mod calls;
mod fibers;
mod functions;
mod generated;
mod globals;
mod place;
mod recognize;
mod strings;

use std::ops::Range;
use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_target::Memory;
use unspool_unwind::slots::{CAN_RESUME, CLAIMS_GENERATED, Descriptor, VISITS_END, VISITS_FRAMES};
use unspool_unwind::{AddressSpace, End, Frame, Module, Reason};

use self::calls::{Call, Calls, Origin};
use self::place::{Native, Role};
use self::recognize::{Engine, Lines};
use crate::types::php::{PhpLayout, PhpRange, PhpState};
use crate::{Build, Interpreter, Placement, Runtime, Walk};

pub const RUNTIME: Runtime = Runtime::new(recognize::recognize);

impl PhpRange {
    fn new(range: Range<u64>) -> Self {
        Self { start: range.start, size: range.end.wrapping_sub(range.start) }
    }

    fn moved(self, bias: u64) -> Self {
        Self { start: self.start.wrapping_add(bias), ..self }
    }

    fn holds(self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }
}

impl Build for Arc<Engine> {
    fn interpreter(&self, _: &Arc<Module>, bias: u64) -> Option<Box<dyn Interpreter>> {
        let layout = self.layout.map(|layout| layout.moved(bias));
        let calls = Calls::new(self.frameless.map(|table| table.wrapping_add(bias)));
        Some(Box::new(Php { engine: self.clone(), bias, layout, calls, revision: None }))
    }
}

struct Php {
    engine: Arc<Engine>,
    bias: u64,
    layout: Option<PhpLayout>,
    calls: Calls,
    /// That of the address space in which PCRE2 was last looked for.
    revision: Option<u64>,
}

impl Php {
    fn role(&self, frame: &Frame) -> Role {
        let address = frame.address().lookup().0;
        match self.layout.is_some_and(|layout| layout.jit.holds(address)) {
            true => Role::Jit,
            false => self.engine.role(address.wrapping_sub(self.bias)),
        }
    }

    /// Whether the opline that was read for the innermost frame is the one that is running.
    fn knows_opline(&self, state: &PhpState, native: &Native) -> bool {
        let has_register = || match state.vm_frame {
            0 => false,
            // The VM is setting up a callee or taking it down, and has stored the opline for that.
            frame => frame != state.first_frame || state.vm_opline == state.first_opline,
        };
        !native.is_in_jit()
            && match self.engine.lines {
                Lines::InFrame => true,
                Lines::InRegister => state.has_met_vm != 0 && has_register(),
                Lines::Unknown => false,
            }
    }
}

/// Whether the frames that were read may not be this stack's.
fn is_changing(calls: &[Call], state: &PhpState, native: &Native) -> bool {
    // A generator becomes the current frame before it is linked to the one that resumes it.
    let is_unlinked = calls.first().is_some_and(|top| top.is_generator)
        && native.has_above_vm(Role::Resume)
        && state.has_met_vm != 0
        && ![0, state.first_frame, state.second_frame].contains(&state.vm_frame);
    // A host need not set `EG(bailout)`.
    let is_elsewhere = || state.bailout != 0 && !native.holds(state.bailout);
    // A fiber lets go of its callers just before it is suspended.
    let is_leaving = calls.last().is_some_and(|root| root.origin == Origin::Fiber)
        && calls.first().is_some_and(|top| &*top.script.function == "Fiber::suspend");
    is_unlinked || is_leaving || (native.has_above_vm(Role::Switch) && is_elsewhere())
}

impl Interpreter for Php {
    fn describe(
        &mut self,
        space: &AddressSpace,
        memory: &dyn Memory,
    ) -> Result<Descriptor, Reason> {
        let layout = self.layout.as_mut().ok_or(Reason::UnsupportedRuntime)?;
        if self.revision.replace(space.revision()) != Some(space.revision()) {
            generated::describe_regex(space, layout);
        }
        if self.engine.has_stand_in() {
            layout.jit = generated::jit_buffer(space, memory, layout.jit);
        }
        let PhpRange { start, size } = self.engine.text.moved(self.bias);
        // User space can step out of generated code, though it cannot read the frames.
        let flags = CLAIMS_GENERATED | VISITS_FRAMES | VISITS_END | CAN_RESUME;
        Ok(Descriptor::new(start..start.wrapping_add(size), flags, &*layout))
    }

    fn thread_pointer(&self, native: &[Frame], memory: &dyn Memory) -> Option<ProcessAddress> {
        let layout = self.layout.as_ref().filter(|_| self.is_running(native))?;
        globals::thread_pointer(layout, native, memory)
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        native.iter().any(|frame| matches!(self.role(frame), Role::Vm | Role::Jit))
    }

    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        let layout = self.layout.ok_or(Reason::UnsupportedRuntime)?;
        let state: PhpState = walk.state.view();
        let roles = walk.native.iter().map(|frame| self.role(frame)).collect();
        let native = Native { frames: walk.native, roles, is_complete: walk.end == End::Complete };
        native.jit_frames().for_each(|index| out.hide(index));
        let is_running = native.runs_script();
        if state.was_read == 0 && is_running {
            return Err(Reason::ScriptNotRead);
        }
        // The frames can be another thread's.
        if !is_running && !native.holds(state.bailout) {
            // A fiber that is starting or ending has callers, but no `EG(bailout)` of its own.
            return if native.is_fiber() { Err(Reason::BadScriptFrame) } else { Ok(()) };
        }

        let (mut calls, named) = self.calls.name(&layout, walk.raw, memory);
        if is_changing(&calls, &state, &native) {
            return Err(Reason::BadScriptFrame);
        }
        let (hosts, placed) = native.place(&calls, state.is_whole != 0);
        if !self.knows_opline(&state, &native)
            && let Some(top) = calls.first_mut()
        {
            (top.script.line, top.frameless) = (None, None);
        }
        for (call, host) in calls.into_iter().zip(hosts) {
            let Some(host) = host else { continue };
            for script in call.frameless.into_iter().chain([call.script]) {
                out.under(Some(host), script);
            }
        }
        // The JIT's buffer is mapped just before it can be recognized. An error has it sought again.
        let may_have_jit =
            layout.jit.size == 0 && walk.end == End::Incomplete(Reason::NoUnwindInfo);
        named.and(placed).and(if may_have_jit { Err(Reason::NoUnwindInfo) } else { Ok(()) })
    }
}
