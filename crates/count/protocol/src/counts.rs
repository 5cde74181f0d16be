//! What the tool reports. Every figure adds to those reported before.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{Costs, Event, FunctionId, Location};

/// The counts of one process over some time. An instruction or a call may be listed twice.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// How often each instruction caused each event.
    pub own: Vec<(Location, Event, u64)>,
    /// The edges of the call graph.
    pub calls: Vec<Call>,
    /// The tree of call paths, parents first.
    pub paths: Vec<Path>,
    /// How many goroutine switches did not go as the tool expects them to.
    pub unexplained_switches: u64,
}

/// The calls from one instruction to one function.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Call {
    /// The call or jump instruction.
    pub site: Location,
    /// The function that it reached.
    pub callee: FunctionId,
    /// How many calls there were.
    pub count: u64,
    /// What was counted during them, unless the callee was already on the stack. So the
    /// calls into a function add up to its inclusive cost, with or without recursion.
    pub inclusive: Costs,
}

/// A chain of calls from a root, in which no function comes twice.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Path {
    /// The index of the path without its last function, unless that is a root.
    pub parent: Option<u32>,
    /// Its last function.
    pub function: FunctionId,
    /// What was counted in that function on this path.
    pub own: Costs,
}
