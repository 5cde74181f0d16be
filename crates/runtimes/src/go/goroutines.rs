//! The goroutines that no thread is running.
//!
//! A stripped program names none of the runtime's variables, so they are found by their contents.

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::{Memory, PageCache, Registers};
use unspool_unwind::{AddressSpace, Module, Stack};

use super::{G_M, G_SAVED_PC, G_SAVED_SP, G_SELF, G_STACK_HIGH, Runtime};
use crate::{Parked, Process, Scheduler};

/// The words of `moduledata` that hold the starts of the two sections with pointers in them. Each
/// is followed by its end.
const DATA: u64 = 26;
const BSS: u64 = 28;
/// The most of such a section that is searched, and the most goroutines that are believed.
const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_GOROUTINES: u64 = 1 << 26;

/// Where `atomicstatus` may be in `g`. Releases add and remove fields before it, but not between
/// it and the three that follow here.
const STATUS_OFFSETS: [i64; 5] = [144, 152, 160, 136, 168];
const FIRST_SP_FROM_STATUS: i64 = -16;
const ID_FROM_STATUS: i64 = 8;
const WAIT_REASON_FROM_STATUS: i64 = 32;
/// `_Gscan`, which the garbage collector adds to a status.
const BEING_SCANNED: u32 = 0x1000;
/// Entry 1 of `waitReasonStrings`. The others change places between releases.
const FIRST_WAIT_REASON: &str = "GC assist marking";

/// Where one Go runtime in a process keeps its goroutines.
#[derive(Clone, Debug)]
pub struct Goroutines {
    /// The slice `allgs`.
    all: ProcessAddress,
    status: i64,
    saved_link: Option<i64>,
    wait_reasons: Option<ProcessAddress>,
}

impl Goroutines {
    /// Finds those of the runtime in `module`. Go libraries in a C program have one each.
    pub(super) fn find(
        runtime: &Runtime,
        module: &Module,
        bias: u64,
        memory: &dyn Memory,
    ) -> Option<Self> {
        let module_data = ProcessAddress(module.elf().go_table()?.module_data().plus(bias).0);
        Self::in_module(runtime, module_data, memory)
    }

    fn in_module(runtime: &Runtime, module: ProcessAddress, memory: &dyn Memory) -> Option<Self> {
        let (bss, words) = section(memory, module, BSS)?;
        let is_goroutine = |list: u64, index: u64| {
            let g = field(memory, list, index as i64 * 8);
            g.is_some_and(|g| field(memory, g, G_SELF) == Some(g))
        };
        let lists = (0..).zip(words.windows(3)).filter(|(_, slice)| {
            let (list, length, capacity) = (slice[0], slice[1], slice[2]);
            (1..=capacity).contains(&length)
                && capacity <= MAX_GOROUTINES
                && is_goroutine(list, 0)
                && is_goroutine(list, length - 1)
        });
        // The garbage collector keeps an earlier view of the list, with no room to spare.
        let (index, slice) = lists.max_by_key(|(_, slice)| (slice[1], slice[2]))?;
        let sample = (0..slice[1].min(64) as i64).filter_map(|n| field(memory, slice[0], n * 8));
        let fits = |g, status| {
            let first_sp = field(memory, g, status + FIRST_SP_FROM_STATUS)?;
            Some((1..=64).contains(&field(memory, g, G_STACK_HIGH)?.wrapping_sub(first_sp)))
        };
        let votes = |status| sample.clone().filter(|&g| fits(g, status) == Some(true)).count();
        let (_, status) =
            STATUS_OFFSETS.map(|at| (votes(at), at)).into_iter().max().filter(|it| it.0 > 0)?;
        let wait_reasons = wait_reasons(memory, module);
        Some(Self {
            all: bss.plus(index * 8),
            status,
            saved_link: runtime.saved_link,
            wait_reasons,
        })
    }

    fn goroutine(
        &self,
        g: u64,
        process: &mut Process,
        memory: &dyn Memory,
    ) -> Option<(Parked, Stack)> {
        let word = |offset| field(memory, g, offset);
        // One that has a thread shows in that thread's stack, whatever its status.
        if word(G_SELF)? != g || word(G_M)? != 0 {
            return None;
        }
        let reason =
            || self.wait_reason(memory, word(self.status + WAIT_REASON_FROM_STATUS)? as u8);
        let state = match word(self.status)? as u32 & !BEING_SCANNED {
            1 => "runnable".into(),
            4 => reason().unwrap_or("waiting".into()),
            9 => "preempted".into(),
            10 => "leaked".into(),
            _ => return None,
        };
        let (arch, pc) = (process.space.arch(), ProcessAddress(word(G_SAVED_PC)?));
        let mut registers = Registers { pc, ..Registers::default() };
        registers.set(arch.stack_pointer(), word(G_SAVED_SP)?);
        if let (Arch::Arm64, Some(offset)) = (arch, self.saved_link) {
            registers.set(arch.return_address(), word(offset)?);
        }
        let stack = match has_not_started(&process.space, pc) {
            true => process.walk_native(&registers, memory),
            false => process.walk_suspended(&registers, memory),
        };
        let id = word(self.status + ID_FROM_STATUS)?;
        Some((Parked { kind: "goroutine", id, name: None, state: Some(state) }, stack))
    }

    fn wait_reason(&self, memory: &dyn Memory, reason: u8) -> Option<String> {
        let entry = self.wait_reasons?.plus(u64::from(reason) * 16);
        short_string(memory, memory.read_u64(entry)?, memory.read_u64(entry.plus(8))?)
    }
}

impl Scheduler for Goroutines {
    fn has_tasks(&self) -> bool {
        true
    }

    fn list(&mut self, memory: &dyn Memory) -> Vec<u64> {
        let word = |offset| field(memory, self.all.0, offset).unwrap_or(0);
        let (list, length) = (word(0), word(8).min(MAX_GOROUTINES) as i64);
        let memory = PageCache::new(memory);
        (0..length).map_while(|index| field(&memory, list, index * 8)).collect()
    }

    fn read(
        &mut self,
        g: u64,
        process: &mut Process,
        memory: &dyn Memory,
        _: u64,
    ) -> Option<(Parked, Stack)> {
        self.goroutine(g, process, memory)
    }
}

/// A new goroutine waits at its function's first instruction, and any other in a call.
fn has_not_started(space: &AddressSpace, pc: ProcessAddress) -> bool {
    let place = space.region(pc).and_then(|region| region.in_module(pc));
    place.is_some_and(|(module, address)| {
        let function = module.elf().go_table().and_then(|table| table.function_at(address));
        function.is_some_and(|function| function.addresses().start == address)
    })
}

fn wait_reasons(memory: &dyn Memory, module: ProcessAddress) -> Option<ProcessAddress> {
    let (data, words) = section(memory, module, DATA)?;
    let index = words.windows(4).position(|entries| {
        (entries[1], entries[3]) == (0, FIRST_WAIT_REASON.len() as u64)
            && short_string(memory, entries[2], entries[3]).as_deref() == Some(FIRST_WAIT_REASON)
    })?;
    Some(data.plus(index as u64 * 8))
}

/// The start and the words of one of a module's sections.
fn section(
    memory: &dyn Memory,
    module: ProcessAddress,
    which: u64,
) -> Option<(ProcessAddress, Vec<u64>)> {
    let bound = |index: u64| memory.read_u64(module.plus(index * 8));
    let (start, end) = (ProcessAddress(bound(which)?), ProcessAddress(bound(which + 1)?));
    let mut bytes = vec![0; end.offset_from(start)?.min(MAX_SECTION_BYTES) as usize];
    memory.read(start, &mut bytes)?;
    Some((start, bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()))
}

fn short_string(memory: &dyn Memory, address: u64, length: u64) -> Option<String> {
    let mut buffer = [0; 64];
    let bytes = buffer.get_mut(..length as usize).filter(|bytes| !bytes.is_empty())?;
    memory.read(ProcessAddress(address), bytes)?;
    str::from_utf8(bytes).ok().map(str::to_owned)
}

fn field(memory: &dyn Memory, object: u64, offset: i64) -> Option<u64> {
    memory.read_u64(ProcessAddress(object.wrapping_add_signed(offset)))
}
