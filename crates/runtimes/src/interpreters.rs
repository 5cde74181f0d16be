//! The interpreters of one process, and the slots that they have in the walker.

use std::sync::atomic::{AtomicU64, Ordering};

use unspool_binary::ProcessAddress;
use unspool_target::Memory;
use unspool_unwind::slots::{Descriptor, Descriptors, IS_STARTING};
use unspool_unwind::{AddressSpace, Frame, ModuleId, Reading, Reason, Stack};
use zerocopy::FromZeros;

use crate::files::{Loaded, loaded};
use crate::{Interpreter, Placement, Sampled, Walk};

#[derive(Default)]
pub struct Interpreters {
    instances: Vec<Instance>,
    /// Present while there are instances.
    descriptors: Option<Box<Descriptors>>,
    /// That of the address space at the last update.
    revision: u64,
}

struct Instance {
    runtime: u8,
    /// The file and its bias.
    origin: (ModuleId, u64),
    interpreter: Box<dyn Interpreter>,
    /// Its slot, or why it has none.
    slot: Result<usize, Reason>,
}

impl Interpreters {
    /// Follows the code that is mapped. Cheap if that has not changed.
    pub fn update(&mut self, space: &AddressSpace, memory: &dyn Memory) {
        if std::mem::replace(&mut self.revision, space.revision()) == space.revision() {
            let mut slots = self.descriptors.iter().flat_map(|it| &it.slots);
            if slots.any(|slot| slot.flags & IS_STARTING != 0) {
                self.describe(space, memory);
            }
            return;
        }
        let mut old = std::mem::take(&mut self.instances);
        for Loaded { runtime, build, module, bias } in loaded(space) {
            let origin = (module.id(), bias);
            let is_same = |known: &Instance| (known.runtime, known.origin) == (runtime, origin);
            if let Some(index) = old.iter().position(is_same) {
                self.instances.push(old.remove(index));
            } else if let Some(interpreter) = build.interpreter(module, bias) {
                let slot = Err(Reason::ScriptNotRead);
                self.instances.push(Instance { runtime, origin, interpreter, slot });
            }
        }
        self.describe(space, memory);
    }

    /// Asks each interpreter for its descriptor again. Returns whether any has changed.
    pub fn describe(&mut self, space: &AddressSpace, memory: &dyn Memory) -> bool {
        if self.instances.is_empty() {
            return self.descriptors.take().is_some();
        }
        if self.instances.len() > 1 {
            self.instances.sort_by_cached_key(|instance| !instance.interpreter.has_started(memory));
        }
        let old = self.descriptors.get_or_insert_with(|| Box::new(Descriptors::new_zeroed()));
        let mut new = Descriptors::new_zeroed();
        // An interpreter keeps its slot, since samples that name it by that are on their way.
        let held = self.instances.iter().flat_map(|it| it.slot).fold(0, |held, it| held | 1 << it);
        let (mut runtimes, mut kept) = (0u64, 0);
        for Instance { runtime, interpreter, slot, .. } in &mut self.instances {
            let taken = held | new.present;
            let free = (0..new.slots.len()).find(|slot| taken >> slot & 1 == 0);
            let had = slot.ok();
            let place = had.or(free).filter(|_| runtimes >> *runtime & 1 == 0);
            *slot = place.ok_or(Reason::ScriptNotRead).and_then(|place| {
                let descriptor = interpreter.describe(space, memory)?;
                new.slots[place] = Descriptor { runtime: *runtime, ..descriptor };
                new.present |= 1 << place;
                kept |= u64::from(had.is_some()) << place;
                runtimes |= 1 << *runtime;
                Ok(place)
            });
        }
        // What was read with one interpreter must not be named by another.
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        new.serial = match old.serial != 0 && kept == old.present {
            true => old.serial,
            false => SERIAL.fetch_add(1, Ordering::Relaxed),
        };
        std::mem::replace(&mut **old, new) != new
    }

    /// Those whose frames are being read.
    pub fn in_use(&mut self) -> impl Iterator<Item = &mut Box<dyn Interpreter>> {
        self.instances.iter_mut().filter(|it| it.slot.is_ok()).map(|it| &mut it.interpreter)
    }

    pub fn descriptors(&self) -> Option<&Descriptors> {
        self.descriptors.as_deref().filter(|descriptors| descriptors.present != 0)
    }

    /// See [`Interpreter::thread_pointer`].
    pub fn thread_pointer(&self, native: &[Frame], memory: &dyn Memory) -> Option<ProcessAddress> {
        self.instances.iter().find_map(|it| it.interpreter.thread_pointer(native, memory))
    }

    /// See [`Interpreter::thread_name`].
    pub fn thread_name(&mut self, sp: ProcessAddress, memory: &dyn Memory) -> Option<String> {
        self.instances.iter_mut().find_map(|it| it.interpreter.thread_name(sp, memory))
    }

    /// Names the frames of `reading`, and adds them to `stack`. Returns why any are missing.
    pub fn resolve(
        &mut self,
        stack: &mut Stack,
        reading: &Reading,
        thread: Sampled,
        memory: &dyn Memory,
    ) -> Option<Reason> {
        let descriptors = self.descriptors.as_deref()?;
        let (native, end) = (std::mem::take(&mut stack.frames), stack.end);
        let (mut missing, mut placement) = (reading.failure(descriptors), Placement::new(&native));
        for Instance { interpreter, slot, .. } in &mut self.instances {
            let read = |slot| reading.of_slot(descriptors, slot).ok_or(Reason::ScriptNotRead);
            let failure = match slot.and_then(read) {
                Ok((raw, state)) => {
                    placement.start_again();
                    let walk = Walk { raw: &raw, state, native: &native, end, thread };
                    interpreter.resolve(walk, memory, &mut placement).err()
                }
                Err(reason) if interpreter.has_ended_walk(&native, end) => {
                    placement.cut(native.len(), reason).err()
                }
                Err(reason) => interpreter.is_running(&native).then_some(reason),
            };
            missing = missing.or(failure);
        }
        let is_sound = placement.finish(stack);
        missing.or((!is_sound).then_some(Reason::BadScriptFrame))
    }
}
