//! Which native frame runs each of Ruby's.
//!
//! C runs a method or a block by pushing a control frame with the flag `FINISH`, and calling
//! `vm_exec`. That one call runs all that this frame calls in Ruby. So the control frames fall into
//! groups, one for each call of `vm_exec`:
//!
//! ```text
//! native   vm_exec ► vm_exec_core ► … ► rb_ary_each ► rb_yield ► vm_exec ► YJIT's code
//! Ruby     <main> ► run ► Array#each                             block in run ► parse
//! ```

use std::ops::Range;

use unspool_binary::{Arch, ElfAddress, ProcessAddress};
use unspool_unwind::{CodeAddress, End, Frame, Reason};

use super::File;
use super::layout::Loop;
use super::names::Call;
use crate::Placement;

/// One thread's native frames, leaf first.
pub struct Native<'a> {
    pub frames: &'a [Frame],
    pub file: &'a File,
    pub code: &'a Loop,
    /// Where the process has generated code, in order.
    pub generated: &'a [Range<ProcessAddress>],
}

impl Native<'_> {
    fn is_in(&self, index: usize, parts: &[Range<ElfAddress>]) -> bool {
        let address = self.file.address_of(self.frames[index]);
        parts.iter().any(|part| part.contains(&address))
    }

    pub fn is_generated(&self, index: usize) -> bool {
        let address = self.frames[index].address().lookup();
        let next = self.generated.partition_point(|range| range.end <= address);
        self.generated.get(next).is_some_and(|range| range.contains(&address))
    }

    /// The index of each call of `vm_exec`.
    pub fn executions(&self) -> Vec<usize> {
        (0..self.frames.len()).filter(|&index| self.is_in(index, &self.code.exec)).collect()
    }

    /// Whether the thread may have frames of Ruby's. A method in C can run without `vm_exec`, and
    /// which functions lead to it is the compiler's choice, so only starting up is known to have none.
    pub fn may_be_running(&self) -> bool {
        let any_in = |parts| (0..self.frames.len()).any(|index| self.is_in(index, parts));
        any_in(&self.code.exec)
            || self.frames.iter().any(|&it| self.file.holds(it)) && !any_in(&self.code.start_up)
    }

    /// Whether the thread was interrupted in the interpreter itself.
    pub fn is_interpreting(&self) -> bool {
        !self.frames.is_empty() && self.is_in(0, &self.code.core)
    }

    /// Whether the thread was interrupted at the end of a `__builtin_longjmp`, with which Ruby
    /// raises exceptions on x86-64. SP has been replaced, and the file's rules do not say so:
    ///
    /// ```text
    /// mov rsp, [register + offset]
    /// mov rbp, register               (GCC only)
    /// jmp register
    /// ```
    pub fn is_in_long_jump(&self) -> bool {
        let elf = self.file.module.elf();
        let leaf =
            self.frames.first().filter(|&&it| self.file.holds(it) && elf.arch() == Arch::X86_64);
        let code =
            leaf.and_then(|&it| elf.bytes_at(self.file.address_of(it).plus(7u64.wrapping_neg())));
        let Some(code) = code.and_then(<[u8]>::first_chunk::<13>) else { return false };
        let loads_sp = |at: usize| matches!(code[at..], [0x48 | 0x49, 0x8b, 0x60..=0x67, ..]);
        let moves =
            |at: usize| matches!(code[at..], [0x48 | 0x4c, 0x89, it, ..] if it & 0xc7 == 0xc5);
        let jumps = |at: usize| {
            matches!(code[at..], [0xff, 0xe0..=0xe7, ..] | [0x41, 0xff, 0xe0..=0xe7, ..])
        };
        loads_sp(3) && (jumps(7) || moves(7) && jumps(10)) || loads_sp(0) && moves(4) && jumps(7)
    }

    /// The callees of the `vm_exec` at `index` that run its group: the interpreter, and compiled code.
    pub fn engine(&self, index: usize) -> Range<usize> {
        let mut start = index - usize::from(index > 0 && self.is_in(index - 1, &self.code.core));
        // Up to 3.2, the interpreter enters compiled code from `vm_sendish`.
        if start >= 2 && self.is_generated(start - 2) && self.file.holds(self.frames[start - 1]) {
            start -= 1;
        }
        // ZJIT has a native frame for each method.
        while start > 0 && self.is_generated(start - 1) {
            start -= 1;
        }
        start..index
    }

    /// The index of the frame in which a fiber began, if a walk that ended so has reached one.
    ///
    /// A switch returns into that function as if it had been called. Its own return address is then
    /// zero or, on arm64, its own first instruction.
    pub fn fiber_root(&self, end: End) -> Option<usize> {
        let last = self.frames.len().checked_sub(1).filter(|_| end != End::Complete)?;
        let outermost = (0..=last).rfind(|&index| self.is_in(index, &self.code.exec));
        let returns_to_itself = |&index: &usize| {
            let (own, next) = (self.frames[index], self.frames[index + 1]);
            let CodeAddress::Return(to) = next.address() else { return false };
            let (own, to) =
                (self.file.address_of(own), ElfAddress(to.0.wrapping_sub(self.file.bias)));
            // Those functions are short.
            own.0.wrapping_sub(to.0) < 4096
                && self.file.function(own).is_some_and(|it| it.start == to)
        };
        let returns_to_zero = end == End::Incomplete(Reason::ZeroReturnAddress);
        let on_arm64 = (outermost.unwrap_or(0)..last).find(returns_to_itself);
        on_arm64.or(returns_to_zero.then_some(last)).filter(|&it| self.file.holds(self.frames[it]))
    }

    /// The index of the frame that holds the stack address `address`.
    pub fn holder(&self, address: u64) -> Option<usize> {
        self.frames.array_windows().position(|[frame, caller]| {
            frame.sp().is_none_or(|sp| sp.0 <= address)
                && caller.sp().is_some_and(|sp| address < sp.0)
        })
    }

    /// Places one group, leaf first, under the frame with the index `host`. Methods in C can call
    /// each other through many native frames, so each goes just before its own function if that is
    /// one of `among`.
    pub fn place(
        &self,
        calls: Vec<Call>,
        host: usize,
        among: Range<usize>,
        out: &mut Placement<'_>,
    ) {
        let (mut hosts, mut limit, mut follows_ruby) = (vec![host], among.end, false);
        for call in calls.iter().rev() {
            let own = (among.start..limit).rfind(|&it| self.is_in(it, call.function.as_slice()));
            let last = hosts[hosts.len() - 1];
            // A method that Ruby has called stays beside its caller.
            hosts.push(own.filter(|_| !follows_ruby).map_or(last, |own| own + 1));
            limit = own.unwrap_or(limit.min(last));
            follows_ruby = call.script.file.is_some();
        }
        for (call, host) in calls.into_iter().zip(hosts.into_iter().rev()) {
            out.under(Some(host), call.script);
        }
    }
}
