//! How to get from a frame to its caller, as data that both walkers execute.

use std::fmt;
use std::hash::{Hash, Hasher};

use unspool_binary::Arch;
use zerocopy::IntoBytes;

pub use crate::types::Rule;
use crate::types::{
    self, AFTER_CLONE, BASE_FROM_RUNTIME, CALLER_INTERRUPTED, CFA_IN_MEMORY, EQUALS,
    HAS_FRAME_RECORD, INFERRED, LOST, RULE_CFA, RULE_END, RULE_FRAME_POINTER, RULE_SIGNAL,
    SAVED_AT, Save,
};
use crate::{End, Reason};

/// What a register's place is measured from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// The canonical frame address, which is normally the caller's stack pointer.
    Cfa,
    /// A register of the current frame, by its DWARF number.
    Register(u8),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// In memory, at this offset from the base.
    SavedAt(Base, i64),
    /// It is the base plus this offset.
    Equals(Base, i64),
    /// Nowhere.
    Lost,
}

/// How to compute the canonical frame address: `base + index * scale + offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cfa {
    /// A register.
    pub base: u8,
    /// Another register, and its scale.
    pub index: Option<(u8, u8)>,
    /// A constant.
    pub offset: i64,
    /// If set, the sum is the address of a word, and the CFA is that word plus this.
    pub load_and_add: Option<i64>,
}

impl Cfa {
    /// A register plus a constant.
    pub fn at(base: u8, offset: i64) -> Self {
        Self { base, offset, ..Self::default() }
    }
}

const MAX_SAVES: usize = types::MAX_SAVES as usize;
const BASE_CFA: u8 = types::BASE_CFA as u8;

impl Rule {
    const ZERO: Self = zerocopy::transmute!([0u8; 128]);

    /// The frame has no caller.
    pub const ROOT: Self = Self::ending(End::Complete);
    /// The unwind information says something that a rule cannot.
    pub const UNSUPPORTED: Self = Self::ending(End::Incomplete(Reason::UnsupportedRule));
    /// The frame is the trampoline that a signal handler returns to.
    pub const SIGNAL: Self = Self { kind: RULE_SIGNAL, ..Self::ZERO };
    /// Nothing is known of the code, so its frame pointer is tried.
    pub const FRAME_POINTER: Self = Self { kind: RULE_FRAME_POINTER, ..Self::ZERO };

    /// The walk ends after this frame.
    pub const fn ending(end: End) -> Self {
        Self { kind: RULE_END, end: end.code(), ..Self::ZERO }
    }

    /// A rule from a CFA and the registers that the frame has changed. One that does not fit is
    /// [`Rule::UNSUPPORTED`].
    pub fn new(cfa: Cfa, saves: impl IntoIterator<Item = (u8, Location)>) -> Self {
        Self::narrow(cfa, saves).unwrap_or(Self::UNSUPPORTED)
    }

    /// Whether both find the CFA at the same distance from the same register.
    pub fn has_cfa_of(&self, other: &Self) -> bool {
        (self.cfa_base, self.cfa_offset) == (other.cfa_base, other.cfa_offset)
    }

    /// The rule at a function's first instruction.
    pub fn at_entry(arch: Arch) -> Self {
        Self::after_pushing(arch, 0)
    }

    /// The rule for a function that has moved its stack pointer down by `bytes`, and no more.
    pub fn after_pushing(arch: Arch, bytes: i64) -> Self {
        match arch {
            Arch::X86_64 => {
                let return_address = (arch.return_address(), Location::SavedAt(Base::Cfa, -8));
                Self::new(Cfa::at(arch.stack_pointer(), bytes + 8), [return_address])
            }
            Arch::Arm64 => Self::new(Cfa::at(arch.stack_pointer(), bytes), []),
        }
    }

    fn narrow(cfa: Cfa, saves: impl IntoIterator<Item = (u8, Location)>) -> Option<Self> {
        let known = |register: u8| (register < BASE_CFA).then_some(register);
        let (index, scale) = cfa.index.unwrap_or_default();
        let mut rule = Self {
            kind: RULE_CFA,
            flags: if cfa.load_and_add.is_some() { CFA_IN_MEMORY } else { 0 },
            cfa_base: known(cfa.base)?,
            cfa_index: known(index)?,
            cfa_scale: scale,
            cfa_offset: cfa.offset.try_into().ok()?,
            cfa_addend: cfa.load_and_add.unwrap_or(0).try_into().ok()?,
            ..Self::ZERO
        };
        for (register, location) in saves {
            let (how, base, offset) = match location {
                Location::SavedAt(base, offset) => (SAVED_AT, base, offset),
                Location::Equals(base, offset) => (EQUALS, base, offset),
                Location::Lost => (LOST, Base::Cfa, 0),
            };
            let base = match base {
                Base::Cfa => BASE_CFA,
                Base::Register(base) => known(base)?,
            };
            let (register, offset) = (known(register)?, offset.try_into().ok()?);
            *rule.saves.get_mut(usize::from(rule.save_count))? =
                Save { reg: register, how, base, padding: 0, offset };
            rule.save_count += 1;
        }
        Some(rule)
    }

    /// This rule, for a frame whose caller was interrupted and made no call.
    pub fn interrupting(self) -> Self {
        self.with_flag(CALLER_INTERRUPTED)
    }

    /// This rule, marked as one that no unwind information vouches for.
    pub fn inferred(self) -> Self {
        self.with_flag(INFERRED)
    }

    /// This rule, unless `clone` has just returned zero, which makes the frame a root.
    pub fn unless_new_thread(self) -> Self {
        self.with_flag(AFTER_CLONE)
    }

    /// This rule, for a function whose frame pointer is `height` bytes above SP during its calls.
    pub fn with_frame_record(self, height: i64) -> Self {
        match (u8::try_from(height / 8), height % 8) {
            (Ok(cfa_index), 0) => Self { cfa_index, ..self }.with_flag(HAS_FRAME_RECORD),
            _ => self,
        }
    }

    /// This rule, with the caller's address in `register` and not in the link register.
    pub fn returning_through(self, register: u8) -> Self {
        if self.kind == RULE_CFA { Self { return_column: register, ..self } } else { self }
    }

    /// This rule, with its CFA measured from what the runtime with this number finds. The runtime
    /// gets the base register's number, and two arguments that take the place of any index.
    pub fn with_base_from(self, runtime: u8, [cfa_index, cfa_scale]: [u8; 2]) -> Self {
        match self.kind {
            RULE_CFA => {
                Self { end: runtime, cfa_index, cfa_scale, ..self }.with_flag(BASE_FROM_RUNTIME)
            }
            _ => self,
        }
    }

    fn with_flag(self, flag: u8) -> Self {
        if self.kind == RULE_CFA { Self { flags: self.flags | flag, ..self } } else { self }
    }

    /// Its CFA, if it has one.
    pub fn cfa(&self) -> Option<Cfa> {
        (self.kind == RULE_CFA).then(|| Cfa {
            base: self.cfa_base,
            index: (self.cfa_scale != 0 && self.flags & BASE_FROM_RUNTIME == 0)
                .then_some((self.cfa_index, self.cfa_scale)),
            offset: self.cfa_offset.into(),
            load_and_add: (self.flags & CFA_IN_MEMORY != 0).then_some(self.cfa_addend.into()),
        })
    }

    /// The registers that the frame has changed, and where the caller's values are.
    pub fn saves(&self) -> impl Iterator<Item = (u8, Location)> {
        self.saves.iter().take(self.save_count.into()).map(|save| {
            let base = if save.base == BASE_CFA { Base::Cfa } else { Base::Register(save.base) };
            let location = match save.how {
                SAVED_AT => Location::SavedAt(base, save.offset.into()),
                EQUALS => Location::Equals(base, save.offset.into()),
                _ => Location::Lost,
            };
            (save.reg, location)
        })
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Hash for Rule {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let unused = MAX_SAVES.saturating_sub(self.save_count.into()) * size_of::<Save>();
        state.write(&self.as_bytes()[..size_of::<Self>() - unused]);
    }
}

/// Such as `r7+16 r6=[cfa-16] r16=[cfa-8]`: the CFA, and then the caller's registers.
impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Cfa { base, index, offset, load_and_add }) = self.cfa() else {
            return match (self.kind, End::from_code(self.end)) {
                (RULE_SIGNAL, _) => f.write_str("Signal"),
                (RULE_FRAME_POINTER, _) => f.write_str("FramePointer"),
                (_, Some(End::Incomplete(reason))) => write!(f, "{reason:?}"),
                _ => f.write_str("Complete"),
            };
        };
        let index = index.map(|(index, scale)| format!("+r{index}*{scale}")).unwrap_or_default();
        match load_and_add {
            Some(addend) => write!(f, "[r{base}{index}{offset:+}]{addend:+}")?,
            None => write!(f, "r{base}{index}{offset:+}")?,
        }
        let place = |base, offset: i64| match base {
            Base::Cfa => format!("cfa{offset:+}"),
            Base::Register(number) => format!("r{number}{offset:+}"),
        };
        for (register, location) in self.saves() {
            match location {
                Location::SavedAt(base, offset) => {
                    write!(f, " r{register}=[{}]", place(base, offset))?
                }
                Location::Equals(base, offset) => {
                    write!(f, " r{register}={}", place(base, offset))?
                }
                Location::Lost => write!(f, " r{register}=lost")?,
            }
        }
        let flags = [
            (CALLER_INTERRUPTED, "interrupted"),
            (INFERRED, "inferred"),
            (HAS_FRAME_RECORD, &format!("record+{}", u32::from(self.cfa_index) * 8)),
            (AFTER_CLONE, "unless-new-thread"),
            (BASE_FROM_RUNTIME, "base-from-runtime"),
        ];
        flags.iter().filter(|it| self.flags & it.0 != 0).try_for_each(|it| write!(f, " {}", it.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_is_unsupported_and_never_wraps() {
        let saved = |offset| [(16, Location::SavedAt(Base::Cfa, offset))];
        let largest = Cfa::at(7, i32::MAX.into());
        assert_eq!(Rule::new(largest, saved(-8)).cfa(), Some(largest));
        assert_eq!(Rule::new(Cfa::at(7, 1 << 31), saved(-8)), Rule::UNSUPPORTED);
        assert_eq!(Rule::new(Cfa::at(7, 8), saved(-(1 << 32) - 8)), Rule::UNSUPPORTED);
        assert_eq!(Rule::new(Cfa::at(32, 8), saved(-8)), Rule::UNSUPPORTED);
        let too_many = (0..15).map(|register| (register, Location::Lost));
        assert_eq!(Rule::new(Cfa::at(7, 8), too_many), Rule::UNSUPPORTED);
    }
}
