//! One shadow stack.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem::replace;

use unspool_count_protocol::{Function, Role};

use crate::Target;
use crate::go::Goroutine;
use crate::graph::{Edge, Graph};
use crate::paths::PathNode;

/// How a frame began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Nothing that the engine saw called it.
    Root,
    Call,
    /// By a jump from the frame below, and its return ends both.
    Jump,
}

#[derive(Clone, Copy)]
pub struct Frame {
    /// Where its return leads. A root has only a stack pointer, just above its own.
    pub returns: Target,
    pub edge: &'static Edge,
    pub link: Link,
    /// Its function's, but for the loader's resolver, which acts as a stub.
    pub role: Role,
    /// The time on the stack's clock up to which its edge has been charged.
    since: u64,
    path: &'static PathNode,
    /// The index of the nearest frame, from this one down, that is not a recursive call.
    outermost: u32,
    /// Whether its edge's count includes it.
    counted: bool,
}

/// A stack that waits for a signal handler to end, and where it stopped.
pub struct Interrupted {
    pub stack: Stack,
    pub at: Target,
}

#[derive(Default)]
pub struct Stack {
    pub frames: Vec<Frame>,
    pub collecting: bool,
    pub goroutine: Option<Goroutine>,
    pub interrupted: Option<Box<Interrupted>>,
    /// The instructions that were counted while it ran.
    clock: u64,
}

impl Stack {
    pub fn new(collecting: bool) -> Self {
        Self { collecting, ..Self::default() }
    }

    #[inline(always)]
    pub fn role(&self) -> Role {
        self.frames.last().map_or(Role::Plain, |frame| frame.role)
    }

    #[inline(always)]
    pub fn charge(&mut self, instructions: u64) {
        self.clock += instructions;
        if let Some(top) = self.frames.last() {
            top.path.own.update(|own| own + instructions);
        }
    }

    /// Starts the running stack, which is empty, in `function`.
    pub fn push_root(&mut self, graph: &mut Graph, function: Function, sp: u64) {
        let edge = graph.root(function);
        self.push(graph, edge, Link::Root, Target { pc: 0, sp: sp.saturating_add(8) }, true);
    }

    /// Goes along `edge` on the running stack. A call that is not `counted` now is counted once it
    /// has a cost.
    #[inline(always)]
    pub fn push(
        &mut self,
        graph: &mut Graph,
        edge: &'static Edge,
        link: Link,
        returns: Target,
        counted: bool,
    ) {
        let (path, mut outermost) = match self.frames.last() {
            Some(caller) => (caller.path, caller.outermost),
            None => (graph.paths.empty(), 0),
        };
        let path = graph.follow(edge, path);
        edge.count.update(|count| count + u64::from(counted));
        if !edge.active.replace(true) {
            outermost = self.frames.len() as u32;
            self.collecting ^= edge.callee.toggles;
        }
        let (role, since) = (edge.callee.role, self.clock);
        self.frames.push(Frame { returns, edge, link, role, since, path, outermost, counted });
    }

    /// Goes on with a call that began on another stack.
    pub fn reopen(&mut self, graph: &mut Graph, frame: &Frame) {
        self.push(graph, frame.edge, frame.link, frame.returns, false);
        if let Some(top) = self.frames.last_mut() {
            top.counted = frame.counted;
        }
    }

    /// Ends the top frame of the running stack.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Frame> {
        let mut frame = self.frames.pop()?;
        let index = self.frames.len();
        frame.settle(index, self.clock);
        if frame.outermost as usize == index {
            frame.edge.active.set(false);
            self.collecting ^= frame.edge.callee.toggles;
        }
        Some(frame)
    }

    /// Ends frames of the running stack until `depth` are left.
    pub fn truncate(&mut self, depth: usize) {
        while self.frames.len() > depth {
            self.pop();
        }
    }

    /// The index of the frame that the top one was reached from by jumps alone.
    pub fn base(&self) -> usize {
        self.frames.iter().rposition(|frame| frame.link != Link::Jump).unwrap_or(0)
    }

    /// Marks its functions as running or not. The cost does not grow with recursion.
    pub fn set_active(&self, active: bool) {
        let mut below = &self.frames[..];
        while let Some(top) = below.last() {
            below[top.outermost as usize].edge.active.set(active);
            below = &below[..top.outermost as usize];
        }
    }

    /// Charges the open calls, here and in the stacks that it interrupts, for what has run so far.
    pub fn settle(&mut self) {
        self.each(|stack| {
            for (index, frame) in stack.frames.iter_mut().enumerate() {
                frame.settle(index, stack.clock);
            }
        });
    }

    /// Lets each open call be counted again, in a new profile.
    pub fn recount(&mut self) {
        self.each(|stack| stack.frames.iter_mut().for_each(|frame| frame.counted = false));
    }

    fn each(&mut self, mut visit: impl FnMut(&mut Self)) {
        let mut next = Some(self);
        while let Some(stack) = next {
            visit(stack);
            next = stack.interrupted.as_mut().map(|interrupted| &mut interrupted.stack);
        }
    }
}

impl Frame {
    pub fn function(&self) -> Function {
        self.edge.callee
    }

    #[inline(always)]
    fn settle(&mut self, index: usize, now: u64) {
        let cost = now - replace(&mut self.since, now);
        if !self.counted && cost > 0 {
            self.counted = true;
            self.edge.count.update(|count| count + 1);
        }
        if self.outermost as usize == index {
            self.edge.inclusive.update(|inclusive| inclusive + cost);
        }
    }
}
