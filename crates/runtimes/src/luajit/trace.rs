//! A compiled trace: the calls that each stretch of its code stands for.

use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_unwind::{CodeAddress, mix};

use super::guards::{Event, Listing};
use super::proto::Proto;
use super::shared::{Heap, field};
use super::snapshot::{self, BIAS, Snapshot};
use super::{Call, Vm};

/// Members of `GCtrace`, from its pointer to its code.
const LINK: usize = 18;
const NUMBER: usize = 16;
const ROOT: usize = 20;
const NEXT_SIDE: usize = 24;

const MAX_CODE: u64 = 1 << 20;
const MAX_SIDES: usize = 1 << 16;

pub struct Trace {
    start: u64,
    events: Vec<(u32, Event)>,
    /// Where each call instruction ends. These are not among `events`.
    returns: Vec<u32>,
    states: Vec<State>,
    /// Whether its end jumps back into it.
    loops: bool,
    /// Whether its last event writes its calls to the stack, for the trace that it jumps to.
    hands_on_calls: bool,
}

/// A snapshot, in terms of functions.
struct State {
    /// Leaf first, down to the trace's base.
    calls: Vec<Call>,
    /// The call instruction that has just run, if it was taken after one.
    after_call: Option<Call>,
}

/// The same as `lua_emit_trace` in `traces.h`.
pub fn stamp(heap: Heap<'_>, trace: u64) -> Option<u64> {
    let word = |back| heap.word(trace, heap.layout.trace_code - back);
    Some(mix(mix(word(0)?, word(8)?), word(16)?))
}

impl Trace {
    pub fn read(vm: &Vm, heap: Heap<'_>, global: u64, address: u64) -> Option<Self> {
        let object = Object::read(heap, address)?;
        let start = object.code()?;
        let size = field(&object.bytes, object.code_at - 4, 4).filter(|&size| size <= MAX_CODE)?;
        let mut functions = Functions { vm, heap, known: Vec::new() };
        let states = snapshot::read(heap, &object.bytes)?;
        let states: Vec<_> = states.iter().map(|at| functions.state(at)).collect::<Option<_>>()?;

        // A side trace is made before its parent is patched, so this order misses none.
        let code = heap.bytes(start, size as usize)?;
        let sides = object.sides(heap, global)?;
        let listing =
            Listing { heap, start, code: &code, global, sides: &sides, snapshots: states.len() };
        let mut events = listing.events(vm.arch, vm.dispatch);
        let returns = events.extract_if(.., |(_, event)| *event == Event::Call);
        let returns = returns.map(|(end, _)| end).collect();
        // The first guard of a side trace can have a number from its parent.
        let mut limit = states.len() - 1;
        for (_, event) in events.iter_mut().rev() {
            if let Event::Guard(number) = event {
                limit = limit.min(*number);
                *number = limit;
            }
        }
        let hands_on_calls = object.short(LINK)? != 0
            && states.last()?.calls.len() > 1
            && matches!(events.last(), Some((_, Event::MovesBase)));
        let loops = object.short(LINK)? == object.short(NUMBER)?;
        Some(Self { start, events, returns, states, loops, hands_on_calls })
    }

    /// The calls at `address`, leaf first. The last is the one at the trace's base.
    pub fn calls(&self, address: CodeAddress) -> Option<Vec<Call>> {
        let offset = address.lookup().offset_from(ProcessAddress(self.start))?;
        let next = self.events.partition_point(|&(end, _)| u64::from(end) <= offset);
        let last = self.states.len() - 1;
        let mut passed = self.events[..next].iter().rev();
        let previous = passed.find_map(|(_, event)| event.guard()).unwrap_or(0);
        let number = match self.events.get(next) {
            Some(&(_, Event::Guard(number))) => number,
            None if self.hands_on_calls => return Some(self.states[last].calls[..1].to_vec()),
            // A return to a lower frame ends with its store.
            Some(_) if !(self.hands_on_calls && next + 1 == self.events.len()) => previous,
            _ => last,
        };
        let own = &self.states[number].calls;
        if !matches!(address, CodeAddress::Return(_)) {
            return Some(own.clone());
        }
        let later = self.states.get(previous + 1..=number).unwrap_or_default();
        if let Some(calls) = self.foreign_call(offset, next, later) {
            return Some(calls);
        }
        // A helper was called somewhere from the last guard's snapshot to the one after the next
        // guard's. Only a call that lasts through all of those is sure to have been running.
        let around = self.states[previous.min(number)..=last.min(number + 1)].iter();
        let around = around.chain(self.states.first().filter(|_| self.loops && number == last));
        let depth = around.clone().map(|state| shared_depth(own, &state.calls)).min()?.max(1);
        let doubt = around.map(|state| state.calls.len()).any(|calls| calls > depth);
        let sure = own[own.len() - depth..].iter().cloned();
        Some(doubt.then_some(Call::Inlined).into_iter().chain(sure).collect())
    }

    /// A foreign call is followed by a snapshot of its own, which `later` holds. That names the
    /// call at `offset` if every call between the event `next` and the one before has one.
    fn foreign_call(&self, offset: u64, next: usize, later: &[State]) -> Option<Vec<Call>> {
        let calls_before = |&(end, _): &(u32, Event)| self.returns.partition_point(|&at| at < end);
        let first = self.events[..next].last().map_or(0, calls_before);
        let end = self.events.get(next).map_or(self.returns.len(), calls_before);
        let index = self.returns[first..end].iter().position(|&at| u64::from(at) > offset)?;
        let states: Vec<_> = later.iter().filter(|state| state.after_call.is_some()).collect();
        let state = states.get(index).filter(|_| states.len() == end - first)?;
        Some(state.after_call.iter().chain(&state.calls[1..]).cloned().collect())
    }
}

/// How many calls two snapshots have in common, from the base up.
fn shared_depth(one: &[Call], other: &[Call]) -> usize {
    let mut is_same_site = true;
    let is_shared = |pair: &(&Call, &Call)| match pair {
        (Call::Lua(one, here), Call::Lua(other, there)) => {
            std::mem::replace(&mut is_same_site, here == there)
                && one.code_start == other.code_start
        }
        (Call::C, Call::C) => is_same_site,
        _ => false,
    };
    one.iter().rev().zip(other.iter().rev()).take_while(is_shared).count()
}

impl Event {
    fn guard(self) -> Option<usize> {
        if let Self::Guard(number) = self { Some(number) } else { None }
    }
}

/// A copy of a `GCtrace`.
struct Object {
    bytes: Vec<u8>,
    code_at: usize,
}

impl Object {
    fn read(heap: Heap<'_>, address: u64) -> Option<Self> {
        let code_at = heap.layout.trace_code as usize;
        Some(Self { bytes: heap.bytes(address, code_at + NEXT_SIDE + 2)?, code_at })
    }

    fn code(&self) -> Option<u64> {
        field(&self.bytes, self.code_at, 8)
    }

    fn short(&self, member: usize) -> Option<u64> {
        field(&self.bytes, self.code_at + member, 2)
    }

    /// The code of each trace that starts at one of this one's exits, and that exit's number.
    fn sides(&self, heap: Heap<'_>, global: u64) -> Option<Vec<(u64, usize)>> {
        let (table, width) = (heap.word(global, heap.layout.traces)?, heap.layout.reference_size);
        let numbered = |number| Self::read(heap, heap.reference(table, number as u32 * width)?);
        let own = self.short(NUMBER)?;
        let mut next = match self.short(ROOT)? {
            0 => self.short(NEXT_SIDE)?,
            root => numbered(root)?.short(NEXT_SIDE)?,
        };
        let mut sides = Vec::new();
        for _ in 0..MAX_SIDES {
            if next == 0 {
                return Some(sides);
            }
            let side = numbered(next)?;
            // Its first instruction has its parent and its exit as operands.
            let first = heap.word(field(&side.bytes, 4 * width as usize, 8)?, 8 * BIAS as i64)?;
            if first & 0xffff == own {
                sides.push((side.code()?, usize::from((first >> 16) as u16)));
            }
            next = side.short(NEXT_SIDE)?;
        }
        None
    }
}

/// The functions that one trace runs.
struct Functions<'a> {
    vm: &'a Vm,
    heap: Heap<'a>,
    known: Vec<Arc<Proto>>,
}

impl Functions<'_> {
    fn state(&mut self, snapshot: &Snapshot) -> Option<State> {
        let (mut top, mut after_call) = (self.call_at(snapshot.pc)?, None);
        if let Call::Lua(proto, Some(position)) = &mut top {
            let before = position.checked_sub(1).filter(|&before| proto.code[before].is_call());
            // The way that a test does not take can start after a call, too.
            match snapshot.is_test.then(|| test_that_leads_to(proto, *position)).flatten() {
                Some(test) => *position = test,
                None => after_call = before.map(|before| Call::Lua(proto.clone(), Some(before))),
            }
        }
        let mut calls = vec![top];
        for &link in &snapshot.links {
            match link & 7 {
                0 | 4 => calls.push(self.call_at(link.checked_sub(4)?)?),
                // `pcall`. A continuation has its PC in the next link, and varargs add no call.
                6 | 7 => calls.push(Call::C),
                _ => {}
            }
        }
        Some(State { calls, after_call })
    }

    fn call_at(&mut self, pc: u64) -> Option<Call> {
        // A trace that links to another at a function's last instruction stands just past it.
        let lua = self.lua_call_at(pc).or_else(|| self.lua_call_at(pc.checked_sub(4)?));
        // Lua functions have six kinds of header. The others belong to C and built-in functions.
        let is_c = |&word: &u64| (word as u8).saturating_sub(self.vm.first_header) >= 6;
        lua.or_else(|| self.heap.word(pc, 0).filter(is_c).map(|_| Call::C))
    }

    /// Finds the function that holds `pc`. Its header is the only instruction of its kind.
    fn lua_call_at(&mut self, pc: u64) -> Option<Call> {
        let call = |proto: &Arc<Proto>| Some(Call::Lua(proto.clone(), Some(proto.position(pc)?)));
        if let Some(known) = self.known.iter().find_map(call) {
            return Some(known);
        }
        let mut end = pc.checked_add(4).filter(|_| pc.is_multiple_of(4))?;
        let header = loop {
            let start = end.checked_sub(1).filter(|_| pc + 4 - end < MAX_CODE)? & !0xff;
            let code = self.heap.bytes(start, (end - start) as usize)?;
            match code.iter().step_by(4).rposition(|&operation| operation >= self.vm.first_header) {
                Some(index) => break start + 4 * index as u64,
                None => end = start,
            }
        };
        let address = header.checked_sub(self.heap.layout.proto.size.into())?;
        self.known.push(Arc::new(Proto::read(self.heap, address)?));
        call(self.known.last()?)
    }
}

/// The test that has `outcome` as one of its two ways on.
fn test_that_leads_to(proto: &Proto, outcome: usize) -> Option<usize> {
    let before = outcome.checked_sub(1)?;
    let leads_there = |&at: &usize| {
        let jump = proto.code.get(at + 1).and_then(|jump| jump.target(at + 1));
        proto.code[at].is_test() && (at + 2 == outcome || jump == Some(outcome))
    };
    if proto.code[before].is_loop_end() {
        return Some(before);
    }
    (0..outcome).rev().find(leads_there)
}
