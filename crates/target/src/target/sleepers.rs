//! The registers of sleeping threads, beyond the PC and SP that `/proc` shows.

use std::cell::OnceCell;
use std::collections::HashMap;

use unspool_binary::{Arch, ProcessAddress};

use super::{Source, Target};
use crate::live::{SavedRegisters, robust_list};
use crate::{Registers, Thread};

/// A PC and an SP. No two sleeping threads of a process have the same.
type Place = (ProcessAddress, Option<u64>);

impl Target {
    /// Finds out what it can of the registers of the `wanted` threads that sleep, and wakes none.
    /// With BPF that is all of them. Without it, it is only the thread pointer.
    pub fn examine_sleepers(&mut self, wanted: impl Fn(&Thread) -> bool) {
        let (mut threads, saved) = (std::mem::take(&mut self.threads), OnceCell::new());
        for thread in threads.iter_mut().filter(|thread| wanted(thread)) {
            let tid = thread.tid;
            let Some(known) = thread.registers.as_mut().filter(|it| !it.is_whole(self.arch)) else {
                continue;
            };
            match saved.get_or_init(|| self.registers_by_place()).get(&self.place(known)) {
                Some(all) => known.clone_from(all),
                None => known.thread_pointer = self.thread_pointer(tid).unwrap_or_default(),
            }
        }
        self.threads = threads;
    }

    fn place(&self, registers: &Registers) -> Place {
        (registers.pc, registers.get(self.arch.stack_pointer()))
    }

    /// The registers that BPF gives. Without it, there are none.
    fn registers_by_place(&self) -> HashMap<Place, Registers> {
        let all = self.saved_registers().and_then(|saved| saved.of(self.process()?));
        all.into_iter().flatten().map(|registers| (self.place(&registers), registers)).collect()
    }

    /// Loads the BPF program at the first call, which takes some tens of milliseconds.
    pub(super) fn saved_registers(&self) -> Option<&SavedRegisters> {
        let Source::Live { saved_registers, .. } = &self.source else { return None };
        saved_registers.get_or_init(SavedRegisters::load).as_ref()
    }

    /// Whether the BPF program is loaded already.
    pub(super) fn has_saved_registers(&self) -> bool {
        let Source::Live { saved_registers, .. } = &self.source else { return false };
        saved_registers.get().is_some_and(Option::is_some)
    }

    /// The thread pointer of a thread of glibc's, found through its `struct pthread`.
    fn thread_pointer(&self, tid: u32) -> Option<ProcessAddress> {
        let (memory, head) = (self.source.memory(), robust_list(tid)?);
        let descriptor = |offset_of_head| head.0.checked_sub(offset_of_head).map(ProcessAddress);
        match self.arch {
            // The thread pointer points to the descriptor, whose first word points to itself.
            Arch::X86_64 => descriptor(0x2e0).filter(|&at| memory.read_u64(at) == Some(at.0)),
            // It points just past the descriptor, whose size glibc exports for debuggers.
            Arch::Arm64 => {
                let find = |file| self.symbol_address(file, "_thread_db_sizeof_pthread");
                let size = memory.read_u32(self.programs().find_map(find)?)?;
                Some(descriptor(0xe0)?.plus(size.into()))
            }
        }
    }
}
