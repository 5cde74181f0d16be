//! One shadow stack.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem::replace;

use unspool_count_protocol::{Function, Role};

use crate::go::Goroutine;
use crate::graph::{Edge, Graph};
use crate::paths::PathNode;
use crate::{Cost, Target};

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
pub struct Frame<C: Cost> {
    /// Where its return leads. A root has only a stack pointer, just above its own.
    pub returns: Target,
    pub edge: &'static Edge<C>,
    pub link: Link,
    /// Its function's, but for the loader's resolver, which acts as a stub.
    pub role: Role,
    /// The time on the stack's clock up to which its edge has been charged.
    since: C,
    path: &'static PathNode<C>,
    /// The index of the nearest frame, from this one down, that is not a recursive call.
    outermost: u32,
    /// Whether its edge's count includes it.
    counted: bool,
}

/// A stack that waits for a signal handler to end, and where it stopped.
pub struct Interrupted<C: Cost> {
    pub stack: Stack<C>,
    pub at: Target,
}

#[derive(Default)]
pub struct Stack<C: Cost> {
    pub frames: Vec<Frame<C>>,
    pub collecting: bool,
    pub goroutine: Option<Goroutine>,
    pub interrupted: Option<Box<Interrupted<C>>>,
    /// What was counted while it ran.
    clock: C,
}

impl<C: Cost> Stack<C> {
    pub fn new(collecting: bool) -> Self {
        Self { collecting, ..Self::default() }
    }

    #[inline(always)]
    pub fn role(&self) -> Role {
        self.frames.last().map_or(Role::Plain, |frame| frame.role)
    }

    #[inline(always)]
    pub fn charge(&mut self, cost: C, has_paths: bool) {
        self.clock = self.clock.plus(cost);
        if has_paths && let Some(top) = self.frames.last() {
            top.path.own.update(|own| own.plus(cost));
        }
    }

    /// Starts the running stack, which is empty, in `function`.
    pub fn push_root(&mut self, graph: &mut Graph<C>, function: Function, sp: u64) {
        let edge = graph.root(function);
        self.push(graph, edge, Link::Root, Target { pc: 0, sp: sp.saturating_add(8) }, true);
    }

    /// Goes along `edge` on the running stack. A call that is not `counted` now is counted once it
    /// has a cost.
    #[inline(always)]
    pub fn push(
        &mut self,
        graph: &mut Graph<C>,
        edge: &'static Edge<C>,
        link: Link,
        returns: Target,
        counted: bool,
    ) {
        let (path, mut outermost) = match self.frames.last() {
            Some(caller) => (caller.path, caller.outermost),
            None => (graph.paths.empty(), 0),
        };
        let path = graph.follow(edge, path);
        if !edge.active.get() {
            outermost = self.frames.len() as u32;
            self.collecting ^= edge.callee.toggles;
        }
        edge.enter(counted);
        let (role, since) = (edge.callee.role, self.clock);
        self.frames.push(Frame { returns, edge, link, role, since, path, outermost, counted });
    }

    /// [`Self::push`] for the usual call, which has been made from the same path before and toggles
    /// nothing. For any other, it does nothing and returns false.
    #[inline(always)]
    pub fn push_usual(
        &mut self,
        edge: &'static Edge<C>,
        link: Link,
        returns: Target,
        counted: bool,
    ) -> bool {
        let index = self.frames.len();
        if index == 0 || index == self.frames.capacity() {
            return false;
        }
        let Some(frame) = self.usual_frame(index, edge, link, returns, counted) else {
            return false;
        };
        self.frames.push(frame);
        edge.enter(counted);
        true
    }

    /// The top frame, which is a stub's, gives way to the usual call along `edge`.
    #[inline(always)]
    pub fn replace_usual(&mut self, edge: &'static Edge<C>, counted: bool) -> bool {
        let [.., _, mut stub] = self.frames[..] else { return false };
        if !stub.edge.is_usual {
            return false;
        }
        let index = self.frames.len() - 1;
        let Some(frame) = self.usual_frame(index, edge, stub.link, stub.returns, counted) else {
            return false;
        };
        self.frames[index] = frame;
        stub.end(index, self.clock);
        edge.enter(counted);
        true
    }

    #[inline(always)]
    fn usual_frame(
        &self,
        index: usize,
        edge: &'static Edge<C>,
        link: Link,
        returns: Target,
        counted: bool,
    ) -> Option<Frame<C>> {
        let caller = self.frames.get(index - 1)?;
        let path = edge.known_path(caller.path).filter(|_| edge.is_usual)?;
        let outermost = if edge.active.get() { caller.outermost } else { index as u32 };
        let (role, since) = (edge.callee.role, self.clock);
        Some(Frame { returns, edge, link, role, since, path, outermost, counted })
    }

    /// Goes on with a call that began on another stack.
    pub fn reopen(&mut self, graph: &mut Graph<C>, frame: &Frame<C>) {
        self.push(graph, frame.edge, frame.link, frame.returns, false);
        if let Some(top) = self.frames.last_mut() {
            top.counted = frame.counted;
        }
    }

    /// Ends the top frame of the running stack.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Frame<C>> {
        let mut frame = self.frames.pop()?;
        if frame.end(self.frames.len(), self.clock) && frame.edge.callee.toggles {
            self.collecting ^= true;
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

    /// Tells `graph` that the open calls and their paths are about to be charged.
    pub fn note_uses(&self, graph: &mut Graph<C>) {
        for frame in &self.frames {
            graph.note_use(frame.edge);
            graph.paths.note_use(frame.path);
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

impl<C: Cost> Frame<C> {
    pub fn function(&self) -> Function {
        self.edge.callee
    }

    /// Returns whether that was its function's outermost call.
    #[inline(always)]
    fn end(&mut self, index: usize, now: C) -> bool {
        let (active, is_outermost) = (self.edge.active, self.outermost as usize == index);
        self.settle(index, now);
        if is_outermost {
            active.set(false);
        }
        is_outermost
    }

    #[inline(always)]
    fn settle(&mut self, index: usize, now: C) {
        let cost = now.since(replace(&mut self.since, now));
        if !self.counted && !cost.is_zero() {
            self.counted = true;
            self.edge.count.update(|count| count + 1);
        }
        if self.outermost as usize == index {
            self.edge.inclusive.update(|inclusive| inclusive.plus(cost));
        }
    }
}
