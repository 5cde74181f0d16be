//! What a stack's clock counts.

use core::cell::Cell;

use unspool_count_protocol::{Costs, Event};

use crate::Map;

/// Instructions alone, as a `u64`, or every event. Each call copies and adds these, so a run that
/// needs only instructions has an engine of its own.
pub trait Cost: Copy + Default + 'static {
    /// The sum.
    fn plus(self, other: Self) -> Self;
    /// What has been added since `earlier`.
    fn since(self, earlier: Self) -> Self;
    /// Whether nothing was counted.
    fn is_zero(self) -> bool;
    /// The same, in the form that is reported.
    fn costs(self) -> Costs;
}

impl Cost for u64 {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn since(self, earlier: Self) -> Self {
        self.wrapping_sub(earlier)
    }

    #[inline(always)]
    fn is_zero(self) -> bool {
        self == 0
    }

    fn costs(self) -> Costs {
        Costs::of(Event::Ir, self)
    }
}

impl Cost for Costs {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(core::array::from_fn(|event| self.0[event].plus(other.0[event])))
    }

    #[inline(always)]
    fn since(self, earlier: Self) -> Self {
        Self(core::array::from_fn(|event| self.0[event].since(earlier.0[event])))
    }

    #[inline(always)]
    fn is_zero(self) -> bool {
        self.0.iter().all(|&count| count == 0)
    }

    fn costs(self) -> Costs {
        self
    }
}

/// Where a thread's counts wait while other threads use the counters.
#[derive(Default)]
pub struct Shelf<C: Cost>(Map<usize, (&'static Cell<C>, C)>);

impl<C: Cost> Shelf<C> {
    /// Moves what `counter` holds here.
    pub fn put(&mut self, counter: &'static Cell<C>) {
        if !counter.get().is_zero() {
            let (_, kept) =
                self.0.entry(counter.as_ptr().addr()).or_insert((counter, C::default()));
            *kept = kept.plus(counter.take());
        }
    }

    /// Adds each count to the counter that it came from.
    pub fn restore(self) {
        for (counter, kept) in self.0.into_values() {
            counter.update(|count| count.plus(kept));
        }
    }
}
