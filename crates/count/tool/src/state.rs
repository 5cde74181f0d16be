//! The globals: the tool, and the counters that it shares with generated code.

#![expect(unsafe_code, reason = "hooks have no argument to carry the tool in")]

use core::cell::{Cell, UnsafeCell};

use unspool_count_engine::Cost;
use unspool_count_protocol::{Costs, Event};

use crate::tool::Tool;

/// A global of the process. Valgrind runs one thread at a time, and no signal interrupts a hook.
#[repr(transparent)]
struct Serialized<T>(T);

// SAFETY: see above.
unsafe impl<T> Sync for Serialized<T> {}

type Slot<C> = UnsafeCell<Option<Tool<C>>>;
type Pending = [Cell<u64>; Event::ALL.len()];

static PLAIN: Serialized<Slot<u64>> = Serialized(UnsafeCell::new(None));
static DETAILED: Serialized<Slot<Costs>> = Serialized(UnsafeCell::new(None));

#[unsafe(export_name = "count_pending")]
static PENDING: Serialized<Pending> = Serialized([const { Cell::new(0) }; _]);

#[unsafe(export_name = "count_clock")]
static CLOCK: Serialized<Cell<u64>> = Serialized(Cell::new(0));

#[unsafe(export_name = "count_step")]
static STEP: Serialized<Cell<u64>> = Serialized(Cell::new(0));

static COUNTERS: Serialized<[Cell<u64>; 1 << 19]> = Serialized([const { Cell::new(0) }; _]);

/// The first counters for blocks. Their addresses fit in 32 bits, so shorter code reaches them.
pub fn near_counters() -> &'static [Cell<u64>] {
    &COUNTERS.0
}

/// What has happened since the engine was last told, by event.
#[inline(always)]
pub fn pending() -> &'static Pending {
    &PENDING.0
}

/// One of the two tools, of which a process has one: for instructions alone, or for every event.
pub trait Mode: Cost {
    fn slot() -> &'static Slot<Self>;
    fn take_pending() -> Self;
    /// The same in generated code, which has run that many `instructions` besides.
    fn take_pending_with(instructions: u64) -> Self;
}

impl Mode for u64 {
    #[inline(always)]
    fn slot() -> &'static Slot<Self> {
        &PLAIN.0
    }

    #[inline(always)]
    fn take_pending() -> Self {
        pending()[Event::Ir as usize].take()
    }

    /// Nothing is pending when generated code starts, and it counts nothing but instructions.
    #[inline(always)]
    fn take_pending_with(instructions: u64) -> Self {
        instructions
    }
}

impl Mode for Costs {
    #[inline(always)]
    fn slot() -> &'static Slot<Self> {
        &DETAILED.0
    }

    #[inline(always)]
    fn take_pending() -> Self {
        Self(pending().each_ref().map(Cell::take))
    }

    #[inline(always)]
    fn take_pending_with(instructions: u64) -> Self {
        Self::take_pending().plus(Self::of(Event::Ir, instructions))
    }
}

pub fn install<C: Mode>(tool: Tool<C>) {
    // SAFETY: no hook calls another, so there is no other reference.
    unsafe { *C::slot().get() = Some(tool) }
}

/// Uses the tool, if the process has that one, without telling its engine anything.
#[inline(always)]
pub fn peek<C: Mode, R>(event: impl FnOnce(&mut Tool<C>) -> R) -> Option<R> {
    // SAFETY: as above.
    unsafe { &mut *C::slot().get() }.as_mut().map(event)
}

/// Brings the engine up to date, lets `event` happen, and tells generated code whether to count.
pub fn with<C: Mode, R>(event: impl FnOnce(&mut Tool<C>) -> R) -> Option<R> {
    peek(|tool| after(tool, C::take_pending(), event))
}

/// The same for an event in generated code, whose clock shows `now`.
#[inline(always)]
pub fn at<C: Mode>(now: u64, event: impl FnOnce(&mut Tool<C>)) {
    let cost = C::take_pending_with(now.wrapping_sub(CLOCK.0.replace(now)));
    peek(
        #[inline(always)]
        |tool| after(tool, cost, event),
    );
}

#[inline(always)]
fn after<C: Mode, R>(tool: &mut Tool<C>, cost: C, event: impl FnOnce(&mut Tool<C>) -> R) -> R {
    tool.engine.ran(cost);
    let result = event(tool);
    STEP.0.set(tool.engine.is_counting().into());
    result
}
