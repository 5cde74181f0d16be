//! Rules for the runtime's assembly, which switches stacks and saves registers in its own ways.

use std::ops::Range;

use unspool_binary::{Arch, Elf, ElfAddress, GoFunction};
use unspool_unwind::infer::{Flow, decode};
use unspool_unwind::{Base, Cfa, Location, Rule, Sink};

use super::compiled::injected_rule;
use super::flow::{Reading, State, Symbol, on_first_stack};
use super::{ARM64_SPARE, G_M, G_SAVED_PC, G_SAVED_SP, Runtime, is_injected};

/// Where a function that calls `morestack` on arm64 keeps its own return address.
const ARM64_MORESTACK_LINK: u8 = 3;

/// What takes the place of the CFA's base register in a rule. `go_find_base` in `walk.h` finds it.
#[derive(Clone, Copy)]
enum GoBase {
    /// The register holds a `g`. The base is the goroutine at this offset in its `m`.
    CurrentGoroutine(i64),
    /// A goroutine and a depth are at these offsets from the register. The base is that far down
    /// the goroutine's stack.
    SavedDepth { goroutine: i64, depth: i64 },
}

impl GoBase {
    /// The rule's two arguments are the offsets in words. The second is one more, or else zero.
    fn apply(self, rule: Rule) -> Rule {
        let words = |offset: i64| u8::try_from(offset / 8).ok().filter(|_| offset % 8 == 0);
        let arguments = match self {
            Self::CurrentGoroutine(offset) => words(offset).zip(Some(0)),
            Self::SavedDepth { goroutine, depth } => {
                words(goroutine).zip(words(depth).and_then(|depth| depth.checked_add(1)))
            }
        };
        arguments.map_or(Rule::UNSUPPORTED, |it| rule.with_base_from(crate::number::GO, it.into()))
    }
}

/// The register in which Go code keeps `g`.
fn g_register(arch: Arch) -> u8 {
    match arch {
        Arch::X86_64 => 14,
        Arch::Arm64 => 28,
    }
}

/// Whether `pcsp` may not tell all about a function. Other packages' assembly has the usual frame.
pub(super) fn needs_reading(function: &GoFunction<'_>) -> bool {
    let name = function.name();
    let is_low_level =
        name.starts_with("runtime.") || name.starts_with("syscall.") || !name.contains('.');
    function.writes_stack_pointer() || function.is_assembly() && is_low_level
}

/// `systemstack` ends by loading SP from `g.m.curg.sched.sp`, which shows where `curg` is.
pub(super) fn current_goroutine_offset(elf: &Elf, systemstack: &GoFunction<'_>) -> Option<i64> {
    let reading = Reading::of(elf, systemstack);
    reading.restored.keys().find_map(|sp| {
        let (goroutine, saved_sp) = reading.sources.get(sp)?;
        let (m, offset) = reading.sources.get(goroutine)?;
        let (_, m_offset) = reading.sources.get(m)?;
        ((*saved_sp, *m_offset) == (G_SAVED_SP, G_M)).then_some(*offset)
    })
}

/// Where in `g` arm64's `morestack` saves its caller's return address.
pub(super) fn saved_link_offset(elf: &Elf, morestack: &GoFunction<'_>) -> Option<i64> {
    let reading = Reading::of(elf, morestack);
    let (g, link) = (Symbol::Entry(g_register(elf.arch())), Symbol::Entry(ARM64_MORESTACK_LINK));
    let mut slots = reading.steps.values().flat_map(|step| &step.before.slots);
    slots.find(|(address, value)| address.0 == g && *value == (link, 0)).map(|slot| slot.0.1)
}

pub(super) fn compile(runtime: &Runtime, elf: &Elf, function: &GoFunction<'_>, sink: Sink<'_>) {
    let frame = Frame { runtime, arch: elf.arch(), name: function.name() };
    let fork = (frame.name == "runtime.clone").then(|| after_clone(elf, function)).flatten();
    for (&at, step) in &Reading::of(elf, function).steps {
        let (rule, next) = (frame.rule(&step.before), at.plus(step.length));
        match (&fork, &step.during) {
            (Some((_, child)), _) if at >= *child => sink(at..next, Rule::ROOT),
            (Some((shared, _)), _) if shared.contains(&at) => {
                sink(at..next, rule.unless_new_thread());
            }
            // A return address is looked up in the call's last byte, and the call in its first.
            (_, Some(during)) => {
                sink(at..at.plus(1), rule);
                sink(at..next, frame.rule(during));
            }
            (_, None) => sink(at..next, rule),
        }
    }
}

/// The instructions of `clone` that both threads run, and the start of the new thread's own.
fn after_clone(elf: &Elf, clone: &GoFunction<'_>) -> Option<(Range<ElfAddress>, ElfAddress)> {
    let system_call: &[u8] = match elf.arch() {
        Arch::X86_64 => &[0x0f, 0x05],
        Arch::Arm64 => &[0x01, 0x00, 0x00, 0xd4],
    };
    let (mut at, mut returned) = (clone.addresses().start, None);
    while at < clone.addresses().end {
        let instruction = decode(elf, at)?;
        let next = at.plus(instruction.length);
        if let (Some(returned), Flow::Branch(child)) = (returned, instruction.flow) {
            return Some((returned..next, child));
        }
        if elf.bytes_at(at)?.starts_with(system_call) {
            returned = Some(next);
        }
        at = next;
    }
    None
}

struct Frame<'a> {
    runtime: &'a Runtime,
    arch: Arch,
    name: &'a str,
}

impl Frame<'_> {
    fn rule(&self, state: &State) -> Rule {
        let on_same_stack =
            || self.with_cfa(state, self.through(state, self.arch.stack_pointer())?);
        let elsewhere = || match self.name {
            // The goroutine is given up, and another thread may be running it already.
            "runtime.mcall" | "gogo" => Some(Rule::ROOT),
            "runtime.systemstack" => self.in_systemstack(state),
            "runtime.morestack" => self.in_morestack(),
            "runtime.asmcgocall" => self.in_c_call(state).or_else(|| self.through_copy(state)),
            _ => self.through_copy(state),
        };
        on_same_stack().or_else(elsewhere).unwrap_or(Rule::UNSUPPORTED)
    }

    /// How far the CFA is above the stack pointer at the entry.
    fn pushed(&self) -> i64 {
        if self.arch == Arch::X86_64 { 8 } else { 0 }
    }

    fn through(&self, state: &State, register: u8) -> Option<Cfa> {
        let offset = on_first_stack(self.arch, state.get(register))?;
        Some(Cfa::at(register, self.pushed().wrapping_sub(offset)))
    }

    /// Finds the frame through a copy of the stack pointer, in a register or on the new stack.
    fn through_copy(&self, state: &State) -> Option<Rule> {
        let kept = (0..32).filter(|register| self.arch.callee_saved() >> register & 1 == 1);
        let mut registers = [self.arch.frame_pointer()].into_iter().chain(kept).chain(0..32);
        let on_stack = || {
            let (slot, offset) = self.new_slots(state).find_map(|(slot, index)| {
                Some((slot, on_first_stack(self.arch, state.slots[index].1)?))
            })?;
            let load_and_add = Some(self.pushed().wrapping_sub(offset));
            Some(Cfa { load_and_add, ..Cfa::at(self.arch.stack_pointer(), slot) })
        };
        let cfa = registers.find_map(|register| self.through(state, register)).or_else(on_stack)?;
        self.with_cfa(state, cfa)
    }

    /// The distance from SP, and the index, of each slot that was written on the present stack.
    fn new_slots(&self, state: &State) -> impl Iterator<Item = (i64, usize)> {
        let (stack, sp) = state.get(self.arch.stack_pointer());
        let slots = state.slots.iter().enumerate().filter(move |(_, slot)| slot.0.0 == stack);
        slots.map(move |(index, slot)| (slot.0.1.wrapping_sub(sp), index))
    }

    fn in_systemstack(&self, state: &State) -> Option<Rule> {
        let load_and_add = Some(self.pushed().wrapping_sub(state.last_sp));
        let cfa = Cfa { load_and_add, ..Cfa::at(g_register(self.arch), G_SAVED_SP) };
        let base = GoBase::CurrentGoroutine(self.runtime.current_goroutine?);
        Some(base.apply(self.with_cfa(state, cfa)?))
    }

    /// The stack is being moved, so only what `g` says of it is up to date. `g` serves as the CFA.
    fn in_morestack(&self) -> Option<Rule> {
        let (arch, field) = (self.arch, |offset| Location::SavedAt(Base::Cfa, offset));
        let cfa = Cfa::at(g_register(arch), 0);
        let saves =
            [(arch.stack_pointer(), field(G_SAVED_SP)), (arch.frame_pointer(), Location::Lost)];
        let link = self.runtime.saved_link.map(field);
        let rule = self.morestack_rule(cfa, field(G_SAVED_PC), link, saves)?;
        Some(GoBase::CurrentGoroutine(self.runtime.current_goroutine?).apply(rule))
    }

    /// `morestack`'s caller has no frame yet, so on arm64 it needs its `link` register back.
    fn morestack_rule(
        &self,
        cfa: Cfa,
        address: Location,
        link: Option<Location>,
        saves: impl IntoIterator<Item = (u8, Location)>,
    ) -> Option<Rule> {
        let (saves, column) = (saves.into_iter(), self.arch.return_address());
        Some(match self.arch {
            Arch::X86_64 => Rule::new(cfa, saves.chain([(column, address)])),
            Arch::Arm64 => Rule::new(cfa, saves.chain([(column, link?), (ARM64_SPARE, address)]))
                .returning_through(ARM64_SPARE),
        })
    }

    /// On the system stack, `asmcgocall` stores the goroutine and then the depth of its stack.
    fn in_c_call(&self, state: &State) -> Option<Rule> {
        let mut slots = self.new_slots(state).filter(|_| state.has_saved_goroutine);
        let ((goroutine, _), (depth, _)) = (slots.next()?, slots.next()?);
        let cfa = Cfa::at(self.arch.stack_pointer(), self.pushed().wrapping_sub(state.last_sp));
        Some(GoBase::SavedDepth { goroutine, depth }.apply(self.with_cfa(state, cfa)?))
    }

    fn with_cfa(&self, state: &State, cfa: Cfa) -> Option<Rule> {
        let arch = self.arch;
        let address = self.locate(state, arch.return_address())?;
        let kept = (0..32).filter(|register| arch.callee_saved() >> register & 1 == 1);
        let saves = kept.filter_map(|register| match self.locate(state, register) {
            Some(Location::Equals(Base::Register(same), 0)) if same == register => None,
            Some(location @ Location::SavedAt(..)) => Some((register, location)),
            // A Go caller expects to lose the others, and any `g` leads to the same thread.
            _ => (register == arch.frame_pointer()).then_some((register, Location::Lost)),
        });
        if is_injected(self.name) {
            Some(injected_rule(arch, cfa, address, saves))
        } else if matches!(self.name, "runtime.morestack" | "runtime.morestack_noctxt") {
            self.morestack_rule(cfa, address, self.locate(state, ARM64_MORESTACK_LINK), saves)
        } else {
            Some(Rule::new(cfa, saves.chain([(arch.return_address(), address)])))
        }
    }

    /// Where the value is that `register` had at the entry.
    fn locate(&self, state: &State, register: u8) -> Option<Location> {
        let first = (Symbol::Entry(register), 0);
        let mut slots = state.slots.iter().filter(|slot| slot.1 == first);
        let slot = slots.find_map(|slot| on_first_stack(self.arch, slot.0));
        let saved = |offset: i64| Location::SavedAt(Base::Cfa, offset.wrapping_sub(self.pushed()));
        // arm64 keeps the frame pointer just below the frame.
        let is_below = self.arch == Arch::Arm64 && register == self.arch.frame_pointer();
        let floor = state.last_sp.wrapping_sub(if is_below { 8 } else { 0 });
        let count = self.arch.register_names().len() as u8;
        let mut holders = [register].into_iter().chain(0..count).filter(|&holder| holder < count);
        let held = holders.find(|&holder| state.get(holder) == first);
        let held = held.map(|holder| Location::Equals(Base::Register(holder), 0));
        slot.filter(|&offset| offset >= floor).map(saved).or(held).or(slot.map(saved))
    }
}
