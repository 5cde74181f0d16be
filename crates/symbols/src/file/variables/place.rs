//! Where a variable is at one instruction, by its location expression.

use std::fmt;

use gimli::{
    AttributeValue, EvaluationResult, Expression, Location, Operation, Piece, Register, Value,
    ValueType,
};

use super::FrameState;
use super::entry::Entry;
use crate::file::units::Reader;

/// More operations than this are a loop, and a larger piece is damage.
const MAX_OPERATIONS: u32 = 1000;
const MAX_PIECE_BYTES: u64 = 256;

pub enum Place {
    Memory(u64),
    /// It is in registers, or is a constant.
    Bytes(Vec<u8>),
}

/// Why a variable has no value to show.
#[derive(Clone, Copy)]
pub enum Unknown {
    OptimizedOut,
    /// The compiler has said where it is, but that register or that memory cannot be had.
    Unavailable,
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OptimizedOut => "<optimized out>",
            Self::Unavailable => "<unavailable>",
        })
    }
}

impl From<gimli::Error> for Unknown {
    fn from(_: gimli::Error) -> Self {
        Self::Unavailable
    }
}

/// The places in one frame.
pub struct Places<'f> {
    pub frame: &'f FrameState<'f>,
    pub frame_base: Option<u64>,
    /// What a register held when the function was entered.
    pub at_entry: &'f dyn Fn(Register) -> Option<u64>,
}

impl Places<'_> {
    pub fn frame_base_of(&self, function: Entry<'_, '_>) -> Option<u64> {
        self.number(function, function.own(gimli::DW_AT_frame_base)?)
    }

    /// The number that an expression of `entry` gives.
    pub fn number<'a>(
        &self,
        entry: Entry<'_, 'a>,
        expression: AttributeValue<Reader<'a>>,
    ) -> Option<u64> {
        match self.locate(entry, expression).ok()? {
            Place::Memory(address) => Some(address),
            Place::Bytes(register) => Some(u64::from_le_bytes(*register.first_chunk()?)),
        }
    }

    pub fn find(&self, variable: Entry<'_, '_>) -> Result<Place, Unknown> {
        if let Some((holder, location)) = variable.attribute(gimli::DW_AT_location) {
            return self.locate(holder, location);
        }
        Ok(Place::Bytes(
            match variable.attribute(gimli::DW_AT_const_value).ok_or(Unknown::OptimizedOut)?.1 {
                AttributeValue::Block(bytes) => bytes.to_vec(),
                AttributeValue::Sdata(number) => i128::from(number).to_le_bytes().into(),
                other => u128::from(other.udata_value().ok_or(Unknown::Unavailable)?)
                    .to_le_bytes()
                    .into(),
            },
        ))
    }

    fn locate<'a>(
        &self,
        entry: Entry<'_, 'a>,
        location: AttributeValue<Reader<'a>>,
    ) -> Result<Place, Unknown> {
        if let Some(expression) = location.exprloc_value() {
            return self.evaluate(entry, expression);
        }
        let mut list = entry.unit.attr_locations(location)?.ok_or(Unknown::Unavailable)?;
        while let Some(part) = list.next()? {
            if (part.range.begin..part.range.end).contains(&self.frame.address.0) {
                return self.evaluate(entry, part.data);
            }
        }
        Err(Unknown::OptimizedOut)
    }

    fn evaluate<'a>(
        &self,
        entry: Entry<'_, 'a>,
        expression: Expression<Reader<'a>>,
    ) -> Result<Place, Unknown> {
        let (frame, known) = (self.frame, |it: Option<u64>| it.ok_or(Unknown::Unavailable));
        let mut evaluation = expression.evaluation(entry.unit.encoding());
        evaluation.set_max_iterations(MAX_OPERATIONS);
        let mut state = (!expression.0.is_empty())
            .then(|| evaluation.evaluate())
            .ok_or(Unknown::OptimizedOut)??;
        loop {
            state = match state {
                EvaluationResult::Complete => return self.gather(evaluation.as_result()),
                EvaluationResult::RequiresFrameBase => {
                    evaluation.resume_with_frame_base(known(self.frame_base)?)
                }
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(known(frame.cfa)?)
                }
                EvaluationResult::RequiresRegister { register, base_type } if base_type.0 == 0 => {
                    evaluation
                        .resume_with_register(Value::Generic(known(frame.register(register))?))
                }
                EvaluationResult::RequiresMemory { address, size, base_type, .. }
                    if base_type.0 == 0 =>
                {
                    let mut word = [0; 8];
                    let part = word.get_mut(..usize::from(size)).ok_or(Unknown::Unavailable)?;
                    (frame.read)(address, part).ok_or(Unknown::Unavailable)?;
                    evaluation.resume_with_memory(Value::Generic(u64::from_le_bytes(word)))
                }
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(frame.bias))
                }
                EvaluationResult::RequiresIndexedAddress { index, relocate } => {
                    let bias = if relocate { frame.bias } else { 0 };
                    evaluation
                        .resume_with_indexed_address(entry.unit.address(index)?.wrapping_add(bias))
                }
                EvaluationResult::RequiresBaseType(offset) => {
                    let found = ValueType::from_entry(&entry.unit.entry(offset)?)?;
                    evaluation.resume_with_base_type(found.ok_or(Unknown::Unavailable)?)
                }
                EvaluationResult::RequiresEntryValue(inner) => {
                    let value = match inner.operations(entry.unit.encoding()).next()? {
                        Some(Operation::Register { register }) => (self.at_entry)(register),
                        _ => None,
                    };
                    evaluation.resume_with_entry_value(Value::Generic(
                        value.ok_or(Unknown::OptimizedOut)?,
                    ))
                }
                EvaluationResult::RequiresParameterRef(_) => return Err(Unknown::OptimizedOut),
                _ => return Err(Unknown::Unavailable),
            }?;
        }
    }

    fn gather(&self, pieces: &[Piece<Reader<'_>>]) -> Result<Place, Unknown> {
        if let [Piece { location: Location::Address { address }, size_in_bits: None, .. }] = pieces
        {
            return Ok(Place::Memory(*address));
        }
        let mut all = Vec::new();
        for Piece { size_in_bits, bit_offset, location } in pieces {
            let is_whole_bytes = size_in_bits.unwrap_or(0) % 8 == 0 && bit_offset.unwrap_or(0) == 0;
            let size = size_in_bits.map(|bits| (bits / 8).min(MAX_PIECE_BYTES) as usize);
            let bytes = match location {
                Location::Empty | Location::ImplicitPointer { .. } => {
                    return Err(Unknown::OptimizedOut);
                }
                Location::Register { register } => {
                    self.frame.register(*register).map(|it| it.to_le_bytes().into())
                }
                Location::Value { value: Value::F32(number) } => Some(number.to_le_bytes().into()),
                Location::Value { value: Value::F64(number) } => Some(number.to_le_bytes().into()),
                Location::Value { value } => Some(value.to_u64(u64::MAX)?.to_le_bytes().into()),
                Location::Bytes { value } => Some(value.to_vec()),
                Location::Address { address } => {
                    let mut bytes = vec![0; size.unwrap_or(0)];
                    (self.frame.read)(*address, &mut bytes).map(|()| bytes)
                }
            };
            let bytes: Vec<u8> = bytes.filter(|_| is_whole_bytes).ok_or(Unknown::Unavailable)?;
            all.extend(bytes.get(..size.unwrap_or(bytes.len())).ok_or(Unknown::Unavailable)?);
        }
        Ok(Place::Bytes(all))
    }
}
