//! gimli's rows, turned into rules.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CommonInformationEntry, FrameDescriptionEntry, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};
use unspool_binary::{Arch, Elf, ElfAddress};

use super::expression::Evaluator;
use super::shapes::{Outline, Shapes};
use super::{Reader, arm64};
use crate::table::{Filler, Rules};
use crate::{Base, Cfa, Location, Rule, RuleId, infer};

/// Takes each rule, with the addresses where it holds.
pub type Sink<'a> = &'a mut dyn FnMut(Range<ElfAddress>, Rule);

/// gimli's default allows only three nested `DW_CFA_remember_state`.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 96];
    type Stack = Box<[UnwindTableRow<usize, Self>; 16]>;
}

type GimliRow = UnwindTableRow<usize, Storage>;
type Context = UnwindContext<usize, Storage>;
type Entry<'a> = FrameDescriptionEntry<Reader<'a>>;

/// Compiles the entries of one section, for one chunk.
pub(super) struct Compiler<'a, 's, S> {
    source: Source<'a, S>,
    out: Filler<'s>,
    shapes: &'s mut Shapes,
    /// These two are of the function in hand.
    outline: Outline,
    rows: Vec<(Range<ElfAddress>, Rule)>,
}

/// A section, which gives the meaning of its rows.
struct Source<'a, S> {
    elf: &'a Elf,
    section: S,
    bases: BaseAddresses,
    /// Its bytes, or none if it is `.debug_frame`.
    eh_frame: &'a [u8],
}

impl<'a, 's, S: UnwindSection<Reader<'a>>> Compiler<'a, 's, S> {
    pub fn new(
        elf: &'a Elf,
        section: S,
        address: ElfAddress,
        shapes: &'s mut Shapes,
        out: Filler<'s>,
    ) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address.0);
        let eh_frame = elf.bytes_at(address).filter(|_| address.0 != 0).unwrap_or_default();
        let source = Source { elf, section, bases, eh_frame };
        Self { source, out, shapes, outline: Outline::default(), rows: Vec::new() }
    }

    /// Compiles the entries at these offsets.
    pub fn run(mut self, entries: Vec<usize>) {
        let mut context = UnwindContext::new_in();
        // Neighbours nearly always share their common entry.
        let mut last: Option<(S::Offset, CommonInformationEntry<Reader<'a>>)> = None;
        for offset in entries {
            let Source { section, bases, .. } = &self.source;
            let entry =
                section.fde_from_offset(bases, offset.into(), |section, bases, at| match &last {
                    Some((known, common)) if *known == at => Ok(common.clone()),
                    _ => Ok(last.insert((at, section.cie_from_offset(bases, at)?)).1.clone()),
                });
            if let Ok(entry) = entry {
                self.function(&entry, &mut context);
            }
        }
    }

    fn function(&mut self, entry: &Entry<'a>, context: &mut Context) {
        let Self { source, out, shapes, outline, rows } = self;
        let (elf, is_arm64) = (source.elf, source.elf.arch() == Arch::Arm64);
        let whole = ElfAddress(entry.initial_address())..ElfAddress(entry.end_address());
        // A library's entry address can be any function. Only a program's is a root.
        if whole.start == elf.entry() && elf.is_program() {
            return out.fill(whole, Rule::ROOT);
        }
        // The kernel's layout is surer than the entry, which on arm64 leaves out most registers.
        if entry.is_signal_trampoline() && infer::holds_signal_return(elf, &whole) {
            return out.fill(whole, Rule::SIGNAL);
        }
        rows.clear();
        if outline.read(entry, source.eh_frame).is_some()
            && let Some(ids) = shapes.rules(outline, || source.rule_ids(entry, context, out.rules))
        {
            let known = outline.rows.iter().cloned().zip(ids).filter(|(row, _)| !row.is_empty());
            if !is_arm64 {
                return known.for_each(|(addresses, &id)| out.chunk.fill(addresses, id));
            }
            rows.extend(known.filter_map(|(addresses, &id)| Some((addresses, out.rules.get(id)?))));
        } else {
            let chunk = out.chunk.addresses();
            let wanted =
                if is_arm64 { whole.clone() } else { chunk.start..whole.end.min(chunk.end) };
            // The rows before a fault are sound, and the rest of the function gets none.
            let _ =
                source.read_rows(entry, context, wanted, rows, &mut |at, rule| out.fill(at, rule));
        }
        if is_arm64 {
            arm64::refine(elf, whole, rows, &mut |addresses, rule| out.fill(addresses, rule));
        } else {
            rows.drain(..).for_each(|(addresses, rule)| out.fill(addresses, rule));
        }
    }
}

impl<'a, S: UnwindSection<Reader<'a>>> Source<'a, S> {
    /// The rule of each row, unless one depends on its address.
    fn rule_ids(
        &self,
        entry: &Entry<'a>,
        context: &mut Context,
        rules: &mut Rules,
    ) -> Option<Vec<RuleId>> {
        let mut rows = entry.rows(&self.section, &self.bases, context).ok()?;
        let mut evaluator = Evaluator::new(self.elf.arch(), ElfAddress(0), entry.cie().encoding());
        let (mut ids, mut deepest) = (Vec::new(), 0);
        while let Some(row) = rows.next_row().ok()? {
            let popped = self.popped_slots(row, &mut deepest);
            let rule = self.rule(row, entry.cie(), &popped, &mut evaluator);
            ids.push(rules.intern(rule.unwrap_or(Rule::UNSUPPORTED)));
        }
        evaluator.period().is_none().then_some(ids)
    }

    /// Adds the rules for the `wanted` addresses to `found`. `sink` gets those that overrule them.
    fn read_rows(
        &self,
        entry: &Entry<'a>,
        context: &mut Context,
        wanted: Range<ElfAddress>,
        found: &mut Vec<(Range<ElfAddress>, Rule)>,
        sink: Sink<'_>,
    ) -> gimli::Result<()> {
        let mut rows = entry.rows(&self.section, &self.bases, context)?;
        let (mut deepest, mut has_handler_jump) = (0, false);
        while let Some(row) = rows.next_row()? {
            // Only a function that passes values to a handler saves the first two registers.
            let is_saved = |n| matches!(row.register(Register(n)), Some(RegisterRule::Offset(_)));
            if !has_handler_jump && is_saved(0) && is_saved(1) {
                has_handler_jump = true;
                let whole = ElfAddress(entry.initial_address())..ElfAddress(entry.end_address());
                infer::jump_to_handler(self.elf, whole, sink);
            }
            let popped = self.popped_slots(row, &mut deepest);
            let start = ElfAddress(row.start_address()).max(wanted.start);
            if start >= wanted.end {
                break;
            }
            let rule_at = |address| {
                let mut evaluator =
                    Evaluator::new(self.elf.arch(), address, entry.cie().encoding());
                let rule = self.rule(row, entry.cie(), &popped, &mut evaluator);
                (rule.unwrap_or(Rule::UNSUPPORTED), evaluator.period())
            };
            found.extend(split_row(start..ElfAddress(row.end_address()).min(wanted.end), rule_at));
        }
        Ok(())
    }

    /// The offsets from the CFA that SP has been below, and is now above. x86-64 compilers go on
    /// saying that a register is saved there after they pop it, but a copy of the stack starts at SP.
    fn popped_slots(&self, row: &GimliRow, deepest: &mut i64) -> Range<i64> {
        let arch = self.elf.arch();
        match *row.cfa() {
            _ if arch != Arch::X86_64 => 0..0,
            CfaRule::RegisterAndOffset { register, offset }
                if register.0 == u16::from(arch.stack_pointer()) =>
            {
                *deepest = offset.saturating_neg().min(*deepest);
                *deepest..offset.saturating_neg()
            }
            _ => {
                *deepest = i64::MIN;
                0..0
            }
        }
    }

    /// In a realigned frame, gcc says that rbp is saved where rbp points, and goes on saying so
    /// after it has been restored. From then on, only `lea rsp, [CFA - n]`, a pop and `ret` follow.
    fn has_left_realigned_frame(
        &self,
        row: &GimliRow,
        saved: Register,
        evaluator: &mut Evaluator,
    ) -> bool {
        let (CfaRule::RegisterAndOffset { register: base, .. }, Arch::X86_64, gimli::X86_64::RBP) =
            (row.cfa(), self.elf.arch(), saved)
        else {
            return false;
        };
        let at_own_address = Some(Location::SavedAt(Base::Register(saved.0 as u8), 0));
        row.register(saved).and_then(|rule| self.location(&rule, evaluator)) == at_own_address
            && (*base == gimli::X86_64::RSP
                || matches!(
                    self.elf.bytes_at(evaluator.address()),
                    Some([0x48 | 0x49, 0x8d, 0x60..=0x67, ..])
                ))
    }

    fn rule(
        &self,
        row: &GimliRow,
        common: &CommonInformationEntry<Reader<'a>>,
        popped: &Range<i64>,
        evaluator: &mut Evaluator,
    ) -> Option<Rule> {
        let arch = self.elf.arch();
        let column = common.return_address_register();
        let return_address = match row.register(column) {
            Some(RegisterRule::Undefined) => return Some(Rule::ROOT),
            None | Some(RegisterRule::SameValue) => {
                Location::Equals(Base::Register(number(column)?), 0)
            }
            Some(rule) => self.location(&rule, evaluator)?,
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Cfa::at(number(*register)?, *offset),
            CfaRule::Expression(expression) => evaluator.cfa(self.expression(expression)?)?,
        };

        let tracked = arch.callee_saved() | 1 << arch.stack_pointer();
        let mut locations = [Location::Lost; 32];
        let mut changed = 1u32 << arch.return_address();
        for (register, rule) in row.registers() {
            let is_in_place = match rule {
                RegisterRule::Offset(offset) => popped.contains(offset),
                RegisterRule::Expression(_) => {
                    self.has_left_realigned_frame(row, *register, evaluator)
                }
                rule => *rule == RegisterRule::SameValue,
            };
            if register.0 < 32 && tracked >> register.0 & 1 == 1 && !is_in_place {
                // Most walks never need this register, so it alone is given up.
                let location = self.location(rule, evaluator).unwrap_or(Location::Lost);
                locations[usize::from(register.0)] = location;
                changed |= 1 << register.0;
            }
        }
        locations[usize::from(arch.return_address())] = return_address;
        // In order of register, so that equal rules have equal bytes.
        let saves = std::iter::from_fn(|| {
            let register = changed.trailing_zeros();
            changed &= changed.checked_sub(1)?;
            Some((register as u8, locations[register as usize]))
        });
        let rule = Rule::new(cfa, saves);
        Some(if common.is_signal_trampoline() { rule.interrupting() } else { rule })
    }

    fn location(&self, rule: &RegisterRule<usize>, evaluator: &mut Evaluator) -> Option<Location> {
        match rule {
            RegisterRule::Offset(offset) => Some(Location::SavedAt(Base::Cfa, *offset)),
            RegisterRule::ValOffset(offset) => Some(Location::Equals(Base::Cfa, *offset)),
            RegisterRule::Register(other) => {
                Some(Location::Equals(Base::Register(number(*other)?), 0))
            }
            RegisterRule::Expression(address) => evaluator.saved_at(self.expression(address)?),
            RegisterRule::ValExpression(value) => evaluator.equals(self.expression(value)?),
            _ => None,
        }
    }

    fn expression(&self, place: &UnwindExpression<usize>) -> Option<gimli::Expression<Reader<'a>>> {
        place.get(&self.section).ok()
    }
}

/// A PLT has one row whose CFA is computed from the instruction's address. `rule_at` also says after
/// how many bytes its result repeats, if it is not the same everywhere.
fn split_row(
    Range { start, end }: Range<ElfAddress>,
    rule_at: impl Fn(ElfAddress) -> (Rule, Option<u64>),
) -> Vec<(Range<ElfAddress>, Rule)> {
    let (mut pieces, mut at, mut period) = (Vec::<(Range<ElfAddress>, Rule)>::new(), start, 1);
    while at < end && at.0 - start.0 < period {
        let (rule, repeats) = rule_at(at);
        let next = if repeats.is_some() { at.plus(1) } else { end };
        match pieces.last_mut() {
            Some((last, same)) if *same == rule => last.end = next,
            _ => pieces.push((at..next, rule)),
        }
        (at, period) = (next, period.max(repeats.unwrap_or(1)));
    }
    let mut copied = 0;
    while at < end {
        let (addresses, rule) = pieces[copied].clone();
        let next = ElfAddress(addresses.end.0.saturating_add(period)).min(end);
        pieces.push((at..next, rule));
        (at, copied) = (next, copied + 1);
    }
    pieces
}

fn number(register: Register) -> Option<u8> {
    register.0.try_into().ok()
}
