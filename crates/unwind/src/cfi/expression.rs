//! DWARF expressions, matched by meaning: each is run on symbols, and its result is a formula.

use gimli::{Encoding, Expression, Operation};
use unspool_binary::{Arch, ElfAddress};

use super::Reader;
use crate::{Base, Cfa, Location};

/// The slot of [`Sum::factors`] after the registers'.
const CFA: usize = 32;

/// A constant plus multiples of the registers and the CFA.
#[derive(Clone, Copy, PartialEq)]
struct Sum {
    factors: [i64; CFA + 1],
    constant: i64,
}

#[derive(Clone, Copy)]
enum Value {
    Sum(Sum),
    /// The word at an address, plus a constant.
    Load(Sum, i64),
    /// The instruction's address. Only its place in its page is the same in every process.
    Address(i64),
}

impl Sum {
    fn constant(constant: i64) -> Self {
        Self { factors: [0; CFA + 1], constant }
    }

    fn term(slot: usize, constant: i64) -> Self {
        let mut sum = Self::constant(constant);
        sum.factors[slot] = 1;
        sum
    }

    fn plus_times(mut self, other: Self, factor: i64) -> Option<Self> {
        for (own, other) in self.factors.iter_mut().zip(other.factors) {
            *own = own.checked_add(other.checked_mul(factor)?)?;
        }
        self.constant = self.constant.checked_add(other.constant.checked_mul(factor)?)?;
        Some(self)
    }

    fn terms(&self) -> Vec<(usize, i64)> {
        self.factors.into_iter().enumerate().filter(|&(_, factor)| factor != 0).collect()
    }

    fn base_and_offset(&self) -> Option<(Base, i64)> {
        match self.terms()[..] {
            [(CFA, 1)] => Some((Base::Cfa, self.constant)),
            [(register, 1)] => Some((Base::Register(register as u8), self.constant)),
            _ => None,
        }
    }
}

impl Value {
    fn number(constant: i64) -> Self {
        Self::Sum(Sum::constant(constant))
    }

    fn as_number(self) -> Option<i64> {
        match self {
            Self::Sum(sum) if sum.factors == [0; CFA + 1] => Some(sum.constant),
            _ => None,
        }
    }

    fn plus(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Sum(a), Self::Sum(b)) => a.plus_times(b, 1).map(Self::Sum),
            (Self::Load(address, n), other) | (other, Self::Load(address, n)) => {
                Some(Self::Load(address, n.checked_add(other.as_number()?)?))
            }
            (Self::Address(n), other) | (other, Self::Address(n)) => {
                Some(Self::Address(n.checked_add(other.as_number()?)?))
            }
        }
    }

    fn times(self, factor: i64) -> Option<Self> {
        let Self::Sum(sum) = self else { return None };
        Sum::constant(0).plus_times(sum, factor).map(Self::Sum)
    }
}

/// Evaluates the expressions of one row, at one address.
pub(super) struct Evaluator {
    arch: Arch,
    address: ElfAddress,
    encoding: Encoding,
    period: Option<u64>,
}

impl Evaluator {
    pub fn new(arch: Arch, address: ElfAddress, encoding: Encoding) -> Self {
        Self { arch, address, encoding, period: None }
    }

    /// The address, on which the result then depends.
    pub fn address(&mut self) -> ElfAddress {
        self.period = Some(u64::MAX);
        self.address
    }

    /// If the results so far depend on the address, after how many bytes they repeat.
    pub fn period(&self) -> Option<u64> {
        self.period
    }

    pub fn cfa(&mut self, expression: Expression<Reader<'_>>) -> Option<Cfa> {
        let (sum, load_and_add) = match self.run(expression, Vec::new())? {
            Value::Sum(sum) => (sum, None),
            Value::Load(sum, addend) => (sum, Some(addend)),
            Value::Address(_) => return None,
        };
        let (base, index) = match sum.terms()[..] {
            [(base, 1)] => (base, None),
            [(base, 1), (index, scale)] | [(index, scale), (base, 1)] => {
                (base, Some((index as u8, scale.try_into().ok()?)))
            }
            _ => return None,
        };
        Some(Cfa { base: base as u8, index, offset: sum.constant, load_and_add })
    }

    /// The location of a register whose address `expression` gives.
    pub fn saved_at(&mut self, expression: Expression<Reader<'_>>) -> Option<Location> {
        let Value::Sum(sum) = self.run_from_cfa(expression)? else { return None };
        sum.base_and_offset().map(|(base, offset)| Location::SavedAt(base, offset))
    }

    /// The location of a register whose value `expression` gives.
    pub fn equals(&mut self, expression: Expression<Reader<'_>>) -> Option<Location> {
        match self.run_from_cfa(expression)? {
            Value::Sum(sum) => sum.base_and_offset().map(|(base, n)| Location::Equals(base, n)),
            Value::Load(sum, 0) => {
                sum.base_and_offset().map(|(base, n)| Location::SavedAt(base, n))
            }
            _ => None,
        }
    }

    fn run_from_cfa(&mut self, expression: Expression<Reader<'_>>) -> Option<Value> {
        self.run(expression, vec![Value::Sum(Sum::term(CFA, 0))])
    }

    fn run(&mut self, expression: Expression<Reader<'_>>, mut stack: Vec<Value>) -> Option<Value> {
        // Real ones have a dozen bytes, and a long one could be run for each byte of a chunk.
        if expression.0.len() > 64 {
            return None;
        }
        let mut operations = expression.operations(self.encoding);
        while let Some(operation) = operations.next().ok()? {
            let result = match operation {
                Operation::Nop => continue,
                Operation::Drop => {
                    stack.pop()?;
                    continue;
                }
                Operation::Swap => stack.remove(stack.len().checked_sub(2)?),
                Operation::Pick { index } => *stack.iter().nth_back(index.into())?,
                Operation::UnsignedConstant { value } => Value::number(value as i64),
                Operation::SignedConstant { value } => Value::number(value),
                Operation::RegisterOffset { register, offset, .. } => {
                    self.register(register.0, offset)?
                }
                Operation::PlusConstant { value } => {
                    stack.pop()?.plus(Value::number(value as i64))?
                }
                Operation::Neg => stack.pop()?.times(-1)?,
                Operation::Deref { size: 8, space: false, .. } => match stack.pop()? {
                    Value::Sum(address) => Value::Load(address, 0),
                    _ => return None,
                },
                binary => {
                    let (right, left) = (stack.pop()?, stack.pop()?);
                    let result = apply(&binary, left, right)?;
                    // A mask is the only way from the address to a number.
                    if let (Operation::And, Value::Address(_), mask)
                    | (Operation::And, mask, Value::Address(_)) = (binary, left, right)
                    {
                        let period = (mask.as_number()? as u64 + 1).next_power_of_two();
                        self.period = self.period.max(Some(period));
                    }
                    result
                }
            };
            stack.push(result);
        }
        stack.pop()
    }

    fn register(&self, number: u16, offset: i64) -> Option<Value> {
        if self.arch == Arch::X86_64 && number == u16::from(self.arch.return_address()) {
            return Some(Value::Address((self.address.0 as i64).checked_add(offset)?));
        }
        (usize::from(number) < CFA).then(|| Value::Sum(Sum::term(number.into(), offset)))
    }
}

fn apply(operation: &Operation<Reader<'_>>, left: Value, right: Value) -> Option<Value> {
    let numbers = || Some((left.as_number()?, right.as_number()?));
    let compare =
        |test: fn(&i64, &i64) -> bool| numbers().map(|(a, b)| Value::number(test(&a, &b).into()));
    match (operation, left, right) {
        (Operation::Plus, ..) => left.plus(right),
        (Operation::Minus, ..) => left.plus(right.times(-1)?),
        (Operation::Mul, ..) => match right.as_number() {
            Some(factor) => left.times(factor),
            None => right.times(left.as_number()?),
        },
        (Operation::Shl, ..) => left.times(2i64.checked_pow(right.as_number()?.try_into().ok()?)?),
        (Operation::And, Value::Address(address), mask)
        | (Operation::And, mask, Value::Address(address)) => mask
            .as_number()
            .filter(|mask| (0..4096).contains(mask))
            .map(|mask| Value::number(address & mask)),
        (Operation::And, ..) => numbers().map(|(a, b)| Value::number(a & b)),
        (Operation::Or, ..) => numbers().map(|(a, b)| Value::number(a | b)),
        (Operation::Eq, ..) => compare(i64::eq),
        (Operation::Ne, ..) => compare(i64::ne),
        (Operation::Ge, ..) => compare(i64::ge),
        (Operation::Gt, ..) => compare(i64::gt),
        (Operation::Le, ..) => compare(i64::le),
        (Operation::Lt, ..) => compare(i64::lt),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use gimli::constants::*;

    use super::*;

    const ENCODING: Encoding =
        Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 1 };

    fn cfa(address: u64, code: &[u8]) -> Option<Cfa> {
        let expression = Expression(Reader::new(code, gimli::LittleEndian));
        Evaluator::new(Arch::X86_64, ElfAddress(address), ENCODING).cfa(expression)
    }

    #[test]
    fn spellings_of_one_formula_give_one_rule() {
        let expected = Some(Cfa { load_and_add: Some(8), ..Cfa::at(7, 40) });
        assert_eq!(cfa(0, &[DW_OP_breg7.0, 40, DW_OP_deref.0, DW_OP_plus_uconst.0, 8]), expected);
        let roundabout = [
            &[DW_OP_lit8.0, DW_OP_bregx.0, 7, 50, DW_OP_const1u.0, 10, DW_OP_minus.0][..],
            &[DW_OP_deref_size.0, 8, DW_OP_swap.0, DW_OP_plus.0, DW_OP_nop.0],
        ];
        assert_eq!(cfa(0, &roundabout.concat()), expected);
    }

    #[test]
    fn arithmetic_on_numbers() {
        let of = |code: &[u8]| {
            cfa(0, &[code, &[DW_OP_breg7.0, 0, DW_OP_plus.0]].concat()).unwrap().offset
        };
        for (operation, results) in [
            (DW_OP_minus, [3, -3, 0]),
            (DW_OP_mul, [18, 18, 9]),
            (DW_OP_shl, [48, 192, 24]),
            (DW_OP_and, [2, 2, 3]),
            (DW_OP_or, [7, 7, 3]),
            (DW_OP_eq, [0, 0, 1]),
            (DW_OP_ne, [1, 1, 0]),
            (DW_OP_ge, [1, 0, 1]),
            (DW_OP_gt, [1, 0, 0]),
            (DW_OP_le, [0, 1, 1]),
            (DW_OP_lt, [0, 1, 0]),
            (DW_OP_drop, [6, 3, 3]),
            (DW_OP_over, [6, 3, 3]),
            (DW_OP_neg, [-3, -6, -3]),
        ] {
            let run = |(a, b)| of(&[DW_OP_lit0.0 + a, DW_OP_lit0.0 + b, operation.0]);
            assert_eq!([(6, 3), (3, 6), (3, 3)].map(run), results, "{operation}");
        }
    }

    #[test]
    fn a_second_register_can_have_a_scale() {
        let scaled = |index| {
            [DW_OP_lit8.0, DW_OP_breg0.0 + index, 1, DW_OP_mul.0, DW_OP_breg7.0, 0, DW_OP_plus.0]
        };
        for index in [3, 9] {
            assert_eq!(
                cfa(0, &scaled(index)),
                Some(Cfa { index: Some((index, 8)), ..Cfa::at(7, 8) })
            );
        }
    }

    #[test]
    fn only_the_low_bits_of_the_address_can_be_used() {
        let low_bits =
            [DW_OP_breg7.0, 8, DW_OP_breg16.0, 0, DW_OP_lit15.0, DW_OP_and.0, DW_OP_plus.0];
        assert_eq!(cfa(0x102b, &low_bits), Some(Cfa::at(7, 8 + 0xb)));
        assert_eq!(cfa(0x102b, &[DW_OP_breg7.0, 8, DW_OP_breg16.0, 0, DW_OP_plus.0]), None);
    }

    #[test]
    fn a_result_repeats_above_the_highest_bit_of_its_mask() {
        for (mask, period) in [(15, 16), (16, 32)] {
            let code = [DW_OP_breg16.0, 0, DW_OP_lit0.0 + mask, DW_OP_and.0];
            let mut evaluator = Evaluator::new(Arch::X86_64, ElfAddress(0), ENCODING);
            evaluator.cfa(Expression(Reader::new(&code, gimli::LittleEndian)));
            assert_eq!(evaluator.period(), Some(period));
        }
    }

    #[test]
    fn formulas_that_no_rule_can_hold_are_refused() {
        assert_eq!(cfa(0, &[DW_OP_breg7.0, 0, DW_OP_deref.0, DW_OP_deref.0]), None);
        assert_eq!(cfa(0, &[DW_OP_breg7.0, 0, DW_OP_deref_size.0, 4]), None);
        assert_eq!(cfa(0, &[DW_OP_breg7.0, 0, DW_OP_lit16.0, DW_OP_and.0]), None);
        assert_eq!(cfa(0, &[DW_OP_plus.0]), None);
        assert_eq!(cfa(0, &[DW_OP_bregx.0, 32, 0]), None);
        let padded =
            |bytes: usize| [&[DW_OP_breg7.0, 0], &vec![DW_OP_nop.0; bytes - 2][..]].concat();
        assert_eq!(
            [64, 65, 99].map(|bytes| cfa(0, &padded(bytes))),
            [Some(Cfa::at(7, 0)), None, None]
        );
    }
}
