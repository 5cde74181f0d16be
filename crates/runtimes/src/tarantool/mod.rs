//! Tarantool's fibers. No symbol is needed: the main thread's scheduler is a fiber called `sched`
//! in static memory, and the offsets follow from how it and the other fibers point at each other.

mod switch;

use std::collections::HashSet;

use memchr::memmem;
use unspool_binary::ProcessAddress;
use unspool_target::Memory;
use unspool_unwind::{End, Module, Reason, Rule, Stack};

use crate::{Build, Found, Parked, Process, Runtime, Scheduler, number};

pub const RUNTIME: Runtime = Runtime { within: Some(number::LUAJIT), ..Runtime::new(recognize) };

/// Bounds on the sizes of `struct fiber` and `struct cord`, and on static memory.
const FIBER_SIZE: u64 = 1 << 10;
const CORD_SIZE: u64 = 16 << 10;
const MAX_STATIC: u64 = 256 << 20;
const MAX_FIBERS: usize = 1 << 20;
const MAX_NAME: u64 = 256;

const SCHEDULER_ID: u32 = 1;
/// A node of a list. A fiber's place in the ready list follows that in the list of the living,
/// and so do the heads of those lists.
const NODE_SIZE: u64 = 16;

struct Tarantool;

fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    module.correct(switch::rules(module.elf())?);
    Some(Box::new(Tarantool))
}

impl Build for Tarantool {
    /// There is one once it has started a fiber.
    fn scheduler(&self, module: &Module, bias: u64, memory: &dyn Memory) -> Found {
        let mut data = module.elf().segments().iter().filter(|segment| segment.writable);
        let fibers = data.find_map(|segment| {
            let start = segment.address.0.wrapping_add(bias);
            let mut bytes = vec![0; segment.memory_size.min(MAX_STATIC) as usize];
            // What cannot be read stays zero.
            for (piece, offset) in bytes.chunks_mut(1 << 16).zip((0..).step_by(1 << 16)) {
                memory.read(ProcessAddress(start).plus(offset), piece);
            }
            let mut names = memmem::find_iter(&bytes, b"sched\0");
            names.find_map(|at| Fibers::around(start.wrapping_add(at as u64), memory))
        });
        Ok(fibers.map(|fibers| Box::new(fibers) as _))
    }
}

/// Where the fibers of Tarantool's main thread are.
#[derive(Debug)]
struct Fibers {
    scheduler: u64,
    /// The head of the list of the others.
    alive: u64,
    /// Offsets in a fiber. Its saved stack pointer comes first.
    node: u64,
    id: u64,
    name: u64,
    /// Those that only waited for their turn when they were last listed.
    ready: HashSet<u64>,
}

fn word(memory: &dyn Memory, address: u64, offset: u64) -> Option<u64> {
    memory.read_u64(ProcessAddress(address).plus(offset))
}

/// The words below `address`, downwards, as far as `reach`.
fn below(address: u64, reach: u64) -> impl Iterator<Item = u64> {
    (8..=reach).step_by(8).map_while(move |distance| address.checked_sub(distance))
}

/// The nodes of a ring, up to the first that is damaged.
fn nodes(memory: &dyn Memory, head: u64) -> impl Iterator<Item = u64> {
    let next = move |&node: &u64| {
        word(memory, node, 8).filter(|&next| next != head && word(memory, next, 0) == Some(node))
    };
    std::iter::successors(next(&head), next).take(MAX_FIBERS)
}

impl Fibers {
    /// `text` may be the scheduler's name. A fiber points at its name from just before it.
    fn around(text: u64, memory: &dyn Memory) -> Option<Self> {
        let name = text.checked_sub(8).filter(|&at| word(memory, at, 0) == Some(text))?;
        // The list of the living comes before the other two lists that hold fibers.
        let heads = below(name, CORD_SIZE).collect::<Vec<_>>().into_iter().rev();
        let mut members =
            heads.flat_map(|head| nodes(memory, head).take(8).map(move |node| (head, node)));
        members.find_map(|(alive, node)| {
            // A fiber that has yielded has the scheduler as its caller.
            let is_scheduler =
                |&address: &u64| (1..FIBER_SIZE).contains(&name.wrapping_sub(address));
            below(node, FIBER_SIZE).find_map(|caller| {
                let scheduler = word(memory, caller, 0).filter(is_scheduler)?;
                let name = name - scheduler;
                let is_named = |&fiber: &u64| word(memory, fiber, name) == Some(fiber + name + 8);
                let fiber =
                    below(caller, name).find(is_named).filter(|&fiber| node - fiber < name)?;
                // The count of switches comes between, and has grown from 32 bits to 64.
                let has_id = |&id: &u64| {
                    word(memory, scheduler, id).map(|id| id as u32) == Some(SCHEDULER_ID)
                };
                let id = [12, 16].into_iter().map(|after| caller - fiber + after).find(has_id)?;
                Some(Self { scheduler, alive, node: node - fiber, id, name, ready: HashSet::new() })
            })
        })
    }
}

impl Scheduler for Fibers {
    fn list(&mut self, memory: &dyn Memory) -> Vec<u64> {
        let members = |head, node| nodes(memory, head).map(move |at| at.wrapping_sub(node));
        let mut all: HashSet<_> = members(self.alive, self.node).chain([self.scheduler]).collect();
        self.ready = members(self.alive + NODE_SIZE, self.node + NODE_SIZE).collect();
        // The pointer to the running one is the first member of the cord.
        let mut before = below(self.alive, FIBER_SIZE).filter_map(|at| word(memory, at, 0));
        if let Some(running) = before.find(|fiber| all.contains(fiber)) {
            all.remove(&running);
        }
        all.into_iter().collect()
    }

    fn read(
        &mut self,
        fiber: u64,
        process: &mut Process,
        memory: &dyn Memory,
        mask: u64,
    ) -> Option<(Parked, Stack)> {
        let id = (word(memory, fiber, self.id)? as u32).into();
        let name = word(memory, fiber, self.name).and_then(|name| text(memory, name));
        let state = if self.ready.contains(&fiber) { "ready" } else { "suspended" };
        let stack = walk(process, word(memory, fiber, 0)?, mask, memory);
        Some((Parked { kind: "fiber", id, name, state: Some(state.into()) }, stack))
    }
}

fn text(memory: &dyn Memory, address: u64) -> Option<String> {
    let words = (0..MAX_NAME).step_by(8).map_while(|offset| word(memory, address, offset));
    let bytes: Vec<_> = words.flat_map(u64::to_le_bytes).take_while(|&byte| byte != 0).collect();
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

fn walk(process: &mut Process, sp: u64, mask: u64, memory: &dyn Memory) -> Stack {
    let space = &process.space;
    let Some(mut registers) = switch::saved_registers(space.arch(), sp, memory) else {
        return Stack::new(Vec::new(), End::Incomplete(Reason::UnreadableMemory));
    };
    (registers.pc.0, registers.pointer_auth_mask) = (registers.pc.0 & !mask, mask);
    // A fiber that has not started stands in its entry, on the first instruction that is a root.
    let place = space.region(registers.pc).and_then(|region| region.in_module(registers.pc));
    if place.and_then(|(module, address)| module.described_rule(address)) == Some(Rule::ROOT) {
        return process.walk_native(&registers, memory);
    }
    process.walk_suspended(&registers, memory)
}
