//! A processor whose registers hold formulas over the values that they started with.

use unspool_binary::{Arch, ElfAddress};

use crate::{Base, Cfa, Location, Rule};

/// What an instruction does to a general register or to a word of memory.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Effect {
    Add { to: u8, from: u8, amount: i64 },
    Load { to: u8, base: u8, offset: i64 },
    Store { from: u8, base: u8, offset: i64 },
    Clobber(u8),
}

/// Where execution goes next.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Flow {
    Next,
    Call,
    Jump(ElfAddress),
    Branch(ElfAddress),
    /// To the caller, or to a function that returns there. The address is in this register, or
    /// else on top of the stack.
    Return(Option<u8>),
    /// A computed jump or a trap.
    Unknown,
}

/// What matters of an instruction for unwinding.
pub struct Instruction {
    /// In bytes.
    pub length: u64,
    /// In the order in which they happen.
    pub effects: Vec<Effect>,
    /// What comes after it.
    pub flow: Flow,
    /// Whether it is padding, or of the kind that starts a function.
    pub is_between_functions: bool,
}

/// How the first instruction's frame gets back to its caller.
#[derive(Clone, Copy)]
pub(super) enum Way {
    /// Through the frame record that its frame pointer points at.
    ByRecord,
    /// By raising its stack pointer this far.
    Above(u64),
    /// In some way that a frame pointer does not show.
    Elsewhere,
}

/// Where the first instruction finds the address that its function returns to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnAddress {
    /// In the frame record that its frame pointer points at.
    InRecord,
    /// In the register with this DWARF number. The frame pointer is its caller's.
    InRegister(u8),
    /// This many bytes above SP. The frame pointer is its caller's.
    OnStack(u64),
}

/// A register's first value, plus a constant. Numbers from [`FRESH`] up stand for the values that
/// SP takes when it is aligned, or moved by an unknown amount.
type Sum = (u8, i64);

const FRESH: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Sum(Sum),
    /// What this address held at the start, plus a constant.
    Word(Sum, i64),
    Unknown,
}

impl Value {
    fn plus(self, amount: i64) -> Self {
        match self {
            Self::Sum((base, offset)) => Self::Sum((base, offset.wrapping_add(amount))),
            Self::Word(address, addend) => Self::Word(address, addend.wrapping_add(amount)),
            Self::Unknown => Self::Unknown,
        }
    }
}

#[derive(Clone)]
pub(super) struct Machine {
    arch: Arch,
    registers: [Value; 32],
    stores: Vec<(Sum, Value)>,
    /// The stack pointer at the first call on this path.
    sp_at_call: Option<Value>,
    has_just_called: bool,
    next_fresh: u8,
}

/// Each branch copies the stores, so only the first ones are kept. Those are the prologue's.
const MAX_STORES: usize = 64;

impl Machine {
    pub fn new(arch: Arch) -> Self {
        let registers = std::array::from_fn(|number| Value::Sum((number as u8, 0)));
        Self {
            arch,
            registers,
            stores: Vec::new(),
            sp_at_call: None,
            has_just_called: false,
            next_fresh: FRESH,
        }
    }

    /// Whether this path shows that it has run on past a call that never returns.
    pub fn has_left_function(&self, next: &Instruction) -> bool {
        let sp = self.sum(self.arch.stack_pointer(), 0);
        self.has_just_called && next.is_between_functions
            || next.flow == Flow::Call && sp.is_some_and(|sp| self.is_misaligned(sp))
    }

    pub fn run(&mut self, instruction: &Instruction) {
        self.has_just_called = false;
        for &effect in &instruction.effects {
            match effect {
                Effect::Add { to, from, amount } => self.set(to, self.get(from).plus(amount)),
                Effect::Load { to, base, offset } => {
                    self.set(to, self.load(self.sum(base, offset)))
                }
                Effect::Store { from, base, offset } => {
                    self.store(self.sum(base, offset), self.get(from))
                }
                Effect::Clobber(register) => self.set(register, Value::Unknown),
            }
        }
        let sp = self.arch.stack_pointer();
        if self.get(sp) == Value::Unknown && self.next_fresh < u8::MAX {
            self.set(sp, Value::Sum((self.next_fresh, 0)));
            self.next_fresh += 1;
        }
        if instruction.flow == Flow::Call {
            self.call();
        }
    }

    pub fn call(&mut self) {
        let kept = self.arch.callee_saved() | 1 << self.arch.stack_pointer();
        (0..32).filter(|n| kept >> n & 1 == 0).for_each(|n| self.set(n, Value::Unknown));
        self.sp_at_call.get_or_insert(self.get(self.arch.stack_pointer()));
        self.has_just_called = true;
    }

    /// The rule at the first instruction, now that a return is next.
    pub fn rule_before_return(&self, register: Option<u8>) -> Option<Rule> {
        let pushed = if register.is_some() { 0 } else { 8 };
        let (cfa, sum) = match self.get(self.arch.stack_pointer()).plus(pushed) {
            Value::Sum(sum) if !self.is_misaligned(sum) => (Cfa::at(sum.0, sum.1), Some(sum)),
            // A realigned frame keeps its first SP in a slot.
            Value::Word((base, offset), addend) => {
                (Cfa { load_and_add: Some(addend), ..Cfa::at(base, offset) }, None)
            }
            _ => return None,
        };
        let location = |value| match (value, sum) {
            (Value::Word((base, offset), 0), Some(cfa)) if base == cfa.0 => {
                Location::SavedAt(Base::Cfa, offset.wrapping_sub(cfa.1))
            }
            (Value::Word((base @ ..FRESH, offset), 0), _) => {
                Location::SavedAt(Base::Register(base), offset)
            }
            (Value::Sum((base @ ..FRESH, offset)), _) => {
                Location::Equals(Base::Register(base), offset)
            }
            _ => Location::Lost,
        };
        let return_address = match (register, sum) {
            (Some(register), _) => location(self.get(register)),
            (None, Some((base, offset))) => {
                location(self.load(Some((base, offset.wrapping_sub(8)))))
            }
            (None, None) => Location::SavedAt(Base::Cfa, -8),
        };
        let saves = self.changed().map(|register| (register, location(self.get(register))));
        self.rule(cfa, return_address, saves)
    }

    /// Whether `instruction` reaches memory through the value that the frame pointer started with.
    pub fn uses_first_frame_pointer(&self, instruction: &Instruction) -> bool {
        let first = Value::Sum((self.arch.frame_pointer(), 0));
        instruction.effects.iter().any(|effect| {
            matches!(*effect, Effect::Load { base, .. } | Effect::Store { base, .. } if self.get(base) == first)
        })
    }

    /// How it gets back, now that a return is next. The address is in `register`, or on the stack.
    pub fn way_back(&self, register: Option<u8>) -> Option<Way> {
        let (sp, fp) = (self.arch.stack_pointer(), self.arch.frame_pointer());
        match (register.map_or_else(|| self.load(self.sum(sp, 0)), |it| self.get(it)), register) {
            (Value::Word((base, 8), 0), _) if base == fp => Some(Way::ByRecord),
            (Value::Word((base, at), 0), None) if base == sp => {
                Some(Way::Above(at.wrapping_add(8) as u64))
            }
            (Value::Word(..) | Value::Sum(_), Some(_)) => {
                self.sum(sp, 0).filter(|sum| sum.0 == sp).map(|sum| Way::Above(sum.1 as u64))
            }
            _ => None,
        }
    }

    /// Whether the frame pointer points at a record of its first value and a return address.
    pub fn has_made_record(&self) -> bool {
        let (sp, fp) = (self.arch.stack_pointer(), self.arch.frame_pointer());
        self.sum(fp, 0).is_some_and(|at| at.0 == sp && self.load(Some(at)) == Value::Sum((fp, 0)))
    }

    /// How it gets back, going by the record that it has made. On arm64 that gives no size.
    pub fn way_back_by_new_record(&self) -> Way {
        match self.load(self.sum(self.arch.frame_pointer(), 8)) {
            Value::Word((base, at), 0)
                if self.arch == Arch::X86_64 && base == self.arch.stack_pointer() =>
            {
                Way::Above(at.wrapping_add(8) as u64)
            }
            _ => Way::Elsewhere,
        }
    }

    /// Where the address that is now in `register`, or else on top of the stack, came from.
    pub fn return_address(&self, register: Option<u8>) -> Option<ReturnAddress> {
        let top = || self.load(self.sum(self.arch.stack_pointer(), 0));
        self.origin(register.map_or_else(top, |register| self.get(register)))
    }

    /// Whether the frame pointer has been loaded from memory, as when a frame is taken apart.
    pub fn has_dropped_record(&self) -> bool {
        matches!(self.get(self.arch.frame_pointer()), Value::Word(..))
    }

    /// Whether the frame pointer has been set from SP. The record may have been pushed earlier.
    pub fn has_new_frame_pointer(&self) -> bool {
        self.sum(self.arch.frame_pointer(), 0).is_some_and(|at| at.0 == self.arch.stack_pointer())
    }

    /// Where the return address in the record that it has made came from.
    pub fn return_address_in_new_record(&self) -> Option<ReturnAddress> {
        self.origin(self.load(self.sum(self.arch.frame_pointer(), 8)))
    }

    fn origin(&self, value: Value) -> Option<ReturnAddress> {
        match value {
            Value::Word((base, at), 0) if base == self.arch.stack_pointer() => {
                u64::try_from(at).ok().map(ReturnAddress::OnStack)
            }
            Value::Sum((register @ ..FRESH, 0)) => Some(ReturnAddress::InRegister(register)),
            _ => None,
        }
    }

    /// Whether SP has come from a general register, as when an interpreter has left its frame.
    pub fn has_taken_other_stack(&self) -> bool {
        let own = [self.arch.stack_pointer(), self.arch.frame_pointer()];
        self.sum(own[0], 0).is_some_and(|(base, _)| base < FRESH && !own.contains(&base))
    }

    pub fn has_called(&self) -> bool {
        self.sp_at_call.is_some()
    }

    /// The rule here, if the first instruction was a function's first. Unless that `is_certain`,
    /// a call with an aligned stack has to bear it out.
    pub fn rule_since_entry(&self, is_certain: bool) -> Option<Rule> {
        let (sp, fp) = (self.arch.stack_pointer(), self.arch.frame_pointer());
        let pushed = if self.arch == Arch::X86_64 { 8 } else { 0 };
        if !is_certain && (self.sp_at_call.is_none() || self.is_misaligned((sp, pushed))) {
            return None;
        }
        // A frame pointer stays put where a loop or `alloca` moves SP.
        let base = if self.has_made_record() { fp } else { sp };
        let (_, depth) = self.sum(base, 0).filter(|&(from, _)| from == sp)?;

        // Another path to here may have changed a register that this one has only saved, so a slot
        // counts until it is popped.
        let is_live = |at| self.sum(sp, 0).is_none_or(|(from, top)| from != sp || at >= top);
        let location = |register: u8| {
            let first = Value::Sum((register, 0));
            let is_kept = self.get(register) == first;
            match self.stores.iter().find(|&&((base, _), value)| base == sp && value == first) {
                Some(&((_, at), _)) if !is_kept || is_live(at) => {
                    Location::SavedAt(Base::Cfa, at.wrapping_sub(pushed))
                }
                _ if is_kept => Location::Equals(Base::Register(register), 0),
                _ => Location::Lost,
            }
        };
        let return_address = match self.arch {
            Arch::X86_64 => Location::SavedAt(Base::Cfa, -8),
            Arch::Arm64 => location(self.arch.return_address()),
        };
        let kept = (0..32).filter(|n| self.arch.callee_saved() >> n & 1 == 1);
        let saves = kept.map(|register| (register, location(register)));
        let saves = saves.filter(|save| !matches!(save.1, Location::Equals(..)));
        self.rule(Cfa::at(base, pushed.checked_sub(depth)?), return_address, saves)
    }

    /// Whether it has yet to make a frame.
    pub fn is_untouched(&self) -> bool {
        let sp = self.arch.stack_pointer();
        self.sum(sp, 0) == Some((sp, 0)) && self.stores.iter().all(|((base, _), _)| *base != sp)
    }

    /// Whether `cfa` can be the stack pointer that the first instruction had. Only those that
    /// compilers use are judged.
    pub fn has_cfa(&self, cfa: Cfa) -> bool {
        let (sp, fp) = (self.arch.stack_pointer(), self.arch.frame_pointer());
        let is_usual = [sp, fp].iter().any(|&base| cfa == Cfa::at(base, cfa.offset));
        !is_usual || self.sum(cfa.base, cfa.offset) == Some((sp, 0))
    }

    /// The ABI aligns SP at each call. A path that runs on past a call that never returns, into
    /// the next function, is off by the return address that nobody pushed.
    fn is_misaligned(&self, aligned: Sum) -> bool {
        let Some(Value::Sum((base, offset))) = self.sp_at_call else { return false };
        base == aligned.0 && aligned.1.wrapping_sub(offset) % 16 != 0
    }

    fn rule(
        &self,
        cfa: Cfa,
        return_address: Location,
        saves: impl Iterator<Item = (u8, Location)>,
    ) -> Option<Rule> {
        let is_below_sp = cfa.base == self.arch.stack_pointer() && cfa.offset < 0;
        let saves = saves.chain([(self.arch.return_address(), return_address)]);
        (return_address != Location::Lost && !is_below_sp && cfa.base < FRESH)
            .then(|| Rule::new(cfa, saves))
    }

    /// The callee-saved registers that no longer hold their first values.
    fn changed(&self) -> impl Iterator<Item = u8> {
        (0..32).filter(|&n| {
            self.arch.callee_saved() >> n & 1 == 1 && self.get(n) != Value::Sum((n, 0))
        })
    }

    fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    fn set(&mut self, register: u8, value: Value) {
        self.registers[usize::from(register)] = value;
    }

    fn sum(&self, register: u8, amount: i64) -> Option<Sum> {
        let Value::Sum((base, offset)) = self.get(register) else { return None };
        Some((base, offset.checked_add(amount)?))
    }

    fn load(&self, address: Option<Sum>) -> Value {
        let Some(address) = address else { return Value::Unknown };
        let stored = self.stores.iter().find(|(at, _)| *at == address);
        stored.map_or(Value::Word(address, 0), |(_, value)| *value)
    }

    fn store(&mut self, address: Option<Sum>, value: Value) {
        let Some(address) = address else { return };
        if let Some(old) = self.stores.iter_mut().find(|(at, _)| *at == address) {
            old.1 = value;
        } else if self.stores.len() < MAX_STORES {
            self.stores.push((address, value));
        }
    }
}
