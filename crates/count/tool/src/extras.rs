//! The events that a block's counter cannot tell: cache misses, accesses that an instruction does
//! not always make, and system calls.

use unspool_count_engine::Machine;
use unspool_count_protocol::{Costs, Event, Location};

use crate::state::{self, Mode};
use crate::tool::Tool;
use crate::valgrind;

/// The length of the instruction that makes a system call.
const SYSTEM_CALL_LENGTH: u64 = if cfg!(target_arch = "aarch64") { 4 } else { 2 };

/// `union access_word` in `shim.h`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Access {
    size: u8,
    /// The index of [`Event::Ir`], [`Event::Dr`] or [`Event::Dw`].
    kind: u8,
    is_conditional: bool,
    is_in_stub: bool,
}

impl Tool<Costs> {
    /// The instruction `at` has used the memory at `address`.
    #[inline(always)]
    pub fn access(&mut self, at: Location, address: u64, access: Access) {
        let Some(caches) = &mut self.caches else { return };
        let misses = caches.misses(access.kind != Event::Ir as u8, address, access.size.into());
        if (misses > 0 || access.is_conditional) && self.engine.is_counting() {
            // Three events apart are an access, its first miss and its second.
            for level in usize::from(!access.is_conditional)..=misses {
                let event = Event::ALL[3 * level + usize::from(access.kind)];
                self.charge((!access.is_in_stub).then_some(at), event, 1);
            }
        }
    }
}

impl<C: Mode> Tool<C> {
    pub fn enter_system_call(&mut self) {
        if self.settings.system_time_unit.is_some() {
            self.system_calls.insert(self.thread, valgrind::clocks());
        }
    }

    /// The running thread's system call has returned to `pc`.
    pub fn leave_system_call(&mut self, pc: u64) {
        let Some(unit) = self.settings.system_time_unit.map(u64::from) else { return };
        let Some(start) = self.system_calls.remove(&self.thread) else { return };
        if self.engine.is_counting() {
            let end = valgrind::clocks();
            let at = Some(self.code.place(pc.wrapping_sub(SYSTEM_CALL_LENGTH)).location);
            self.charge(at, Event::SysCount, 1);
            // Rounding each end, and not the difference, lets calls that are shorter than a unit add up.
            self.charge(at, Event::SysTime, (end.wall / unit).saturating_sub(start.wall / unit));
            // In the child of a `fork`, the thread's CPU time starts again.
            self.charge(at, Event::SysCpuTime, end.cpu.saturating_sub(start.cpu));
        }
    }

    /// Without an instruction, only the open calls are charged, as for all that happens in a stub.
    #[inline(never)]
    fn charge(&mut self, at: Option<Location>, event: Event, count: u64) {
        state::pending()[event as usize].update(|pending| pending + count);
        if let Some(at) = at {
            *self.extras.entry((at, event)).or_default() += count;
        }
    }
}
