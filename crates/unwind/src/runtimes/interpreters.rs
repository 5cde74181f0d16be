//! The interpreters of one process.

use std::sync::atomic::{AtomicU64, Ordering};

use unspool_target::{Memory, Registers};
use zerocopy::FromZeros;

use super::{Descriptors, Interpreter, Reading, Walk};
use crate::generated::GeneratedCode;
use crate::{AddressSpace, Code, Cursor, End, ModuleId, Reason, Stack, native};

/// The interpreters and JIT compilers of one process, with what has been read from it.
pub struct Interpreters {
    instances: Vec<Instance>,
    descriptors: Descriptors,
    generated: GeneratedCode,
    /// That of the address space at the last update.
    revision: u64,
}

struct Instance {
    runtime: usize,
    /// The file and its bias.
    origin: (ModuleId, u64),
    interpreter: Box<dyn Interpreter>,
    /// Why its descriptor is not in use.
    unused: Option<Reason>,
}

impl Default for Interpreters {
    fn default() -> Self {
        let (instances, generated) = Default::default();
        Self { instances, descriptors: Descriptors::new_zeroed(), generated, revision: 0 }
    }
}

impl Interpreters {
    /// Follows the code that is mapped. Cheap if that has not changed.
    pub fn update(&mut self, space: &AddressSpace, memory: &dyn Memory) {
        if std::mem::replace(&mut self.revision, space.revision()) == space.revision() {
            return;
        }
        let mut old = std::mem::take(&mut self.instances);
        for region in space.regions() {
            let Code::File { module, bias } = &region.code else { continue };
            for &(runtime, ref build) in module.runtimes() {
                let origin = (module.id(), *bias);
                let is_same = |known: &Instance| (known.runtime, known.origin) == (runtime, origin);
                if let Some(index) = old.iter().position(is_same) {
                    self.instances.push(old.remove(index));
                } else if !self.instances.iter().any(is_same) {
                    let interpreter = build.interpreter(module, *bias);
                    let unused = Some(Reason::ScriptNotRead);
                    self.instances.push(Instance { runtime, origin, interpreter, unused });
                }
            }
        }
        if old.iter().any(|gone| gone.unused.is_none()) {
            self.descriptors.serial = 0;
        }
        self.describe(space, memory);
    }

    /// Asks each interpreter for its descriptor again.
    pub fn describe(&mut self, space: &AddressSpace, memory: &dyn Memory) {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        if self.instances.len() > 1 {
            self.instances.sort_by_cached_key(|instance| !instance.interpreter.has_started(memory));
        }
        let descriptors = &mut self.descriptors;
        descriptors.present = 0;
        for instance in &mut self.instances {
            let bit = 1 << instance.runtime;
            let described = match descriptors.present & bit {
                0 => instance.interpreter.describe(space, memory),
                _ => Err(Reason::ScriptNotRead),
            };
            // What was read with one copy of a runtime must not be named by another.
            if instance.unused.is_none() && described.is_err() {
                descriptors.serial = 0;
            }
            instance.unused = described.err();
            if let Ok(words) = described {
                descriptors.words[instance.runtime] = words;
                descriptors.present |= bit;
            }
        }
        if descriptors.serial == 0 {
            descriptors.serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// What the walker needs to read script frames, if there are any to read.
    pub fn descriptors(&self) -> Option<&Descriptors> {
        (self.descriptors.present != 0).then_some(&self.descriptors)
    }

    /// Like [`crate::walk`], with script frames.
    pub fn walk(
        &mut self,
        space: &AddressSpace,
        registers: &Registers,
        memory: &dyn Memory,
    ) -> Stack {
        self.update(space, memory);
        let snapshot = |registers: &_| {
            native::snapshot(
                space,
                &Cursor::new(space.arch(), registers),
                memory,
                self.descriptors(),
            )
        };
        let (mut stack, mut reading) = snapshot(registers);
        let find = |it: &Instance| it.interpreter.thread_pointer(&stack.frames, memory);
        if registers.thread_pointer.0 == 0
            && let Some(thread_pointer) = self.instances.iter().find_map(find)
        {
            (stack, reading) = snapshot(&Registers { thread_pointer, ..registers.clone() });
        }
        self.finish(space, &mut stack, &reading, memory);
        stack
    }

    /// Like [`crate::walk_suspended`], with script frames.
    pub(super) fn walk_suspended(
        &mut self,
        space: &AddressSpace,
        registers: &Registers,
        memory: &dyn Memory,
    ) -> Stack {
        self.update(space, memory);
        let cursor = Cursor::new(space.arch(), registers).in_call();
        let (mut stack, reading) = native::snapshot(space, &cursor, memory, self.descriptors());
        self.finish(space, &mut stack, &reading, memory);
        stack
    }

    /// Completes a walk, whichever walker made it. It cuts `stack` where generated code leaves its
    /// caller in doubt, and adds the frames of `reading`, with names from the process's memory.
    /// If any of those are missing, it marks the stack as incomplete, and returns false.
    pub fn finish(
        &mut self,
        space: &AddressSpace,
        stack: &mut Stack,
        reading: &Reading,
        memory: &dyn Memory,
    ) -> bool {
        let is_exact = |frame| self.instances.iter().any(|it| it.interpreter.has_made_up(frame));
        self.generated.cut(stack, space, memory, is_exact);
        let head = &reading.head;
        let present = if head.serial == self.descriptors.serial { head.present } else { 0 };
        let mut missing = End::from_code(head.end).and_then(End::reason).filter(|_| present != 0);
        for Instance { runtime, interpreter, unused, .. } in &mut self.instances {
            if unused.is_some() || present >> *runtime & 1 == 0 {
                let reason = unused.unwrap_or(Reason::ScriptNotRead);
                missing = missing.or(interpreter.is_running(&stack.frames).then_some(reason));
                continue;
            }
            let own = reading.frames.iter().filter(|raw| usize::from(raw.runtime) == *runtime);
            let walk = Walk {
                raw: &own.copied().collect::<Vec<_>>(),
                state: &head.state[*runtime],
                native: &mut stack.frames,
                end: stack.end,
            };
            let mut scripts = Vec::new();
            missing = missing.or(interpreter.resolve(walk, memory, &mut scripts).err());
            if !scripts.is_empty() && !stack.merge(scripts) && stack.end == End::Complete {
                missing = missing.or(Some(Reason::BadScriptFrame));
            }
        }
        if let (Some(reason), End::Complete) = (missing, stack.end) {
            stack.end = End::Incomplete(reason);
        }
        missing.is_none()
    }
}
