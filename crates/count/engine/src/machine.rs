//! What the engine asks about the program.

use core::ops::Range;

use unspool_count_protocol::{Function, Location};

/// Where control goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The address of the next instruction.
    pub pc: u64,
    /// The stack pointer there. For a call, that which the caller has once it returns.
    pub sp: u64,
}

/// What lies at an address.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The instruction.
    pub location: Location,
    /// The function that holds it.
    pub function: Function,
    /// Whether it is the function's first.
    pub is_entry: bool,
}

/// The running program. The engine asks only on its slow paths.
pub trait Machine {
    /// What lies at `address`. The answer holds until [`Engine::unmapped`](crate::Engine::unmapped).
    fn place(&mut self, address: u64) -> Place;

    /// The register in which Go code keeps the address of its goroutine's `g`.
    fn goroutine(&self) -> u64;

    /// The addresses of that goroutine's stack, if they can be read.
    fn goroutine_stack(&self, g: u64) -> Option<Range<u64>>;
}
