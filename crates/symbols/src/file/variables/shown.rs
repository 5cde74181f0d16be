//! A value as text, by its type: numbers, pointers, enumerations and short strings.

use gimli::AttributeValue;
use unspool_profile::text::{MAX_CHARACTERS, quoted};

use super::FrameState;
use super::entry::Entry;
use super::place::{Place, Unknown};

/// What stands for a structure or an array.
const COMPOUND: &str = "{...}";
/// A character takes up to four bytes, and one more shows that the text was cut.
const MAX_BYTES: u64 = 4 * MAX_CHARACTERS as u64 + 4;

/// The value of `variable`, which is at `place`.
pub fn value(variable: Entry<'_, '_>, place: &Place, frame: &FrameState<'_>) -> String {
    let shown = variable.bare_type().and_then(|of| Value { place, frame }.shown(of, true));
    shown.unwrap_or_else(|| Unknown::Unavailable.to_string())
}

struct Value<'v> {
    place: &'v Place,
    frame: &'v FrameState<'v>,
}

impl Value<'_> {
    fn shown(&self, of: Entry<'_, '_>, may_follow: bool) -> Option<String> {
        let size = of.number(gimli::DW_AT_byte_size);
        match of.tag()? {
            gimli::DW_TAG_base_type => self.base(of, size?),
            gimli::DW_TAG_enumeration_type => self.enumerator(of, size?),
            gimli::DW_TAG_pointer_type => {
                let address = self.number(0, 8)? as u64;
                // Rust's and Go's pointers to bytes have no zero at their end, and have names.
                let is_text = of.name().is_none() && of.bare_type().is_some_and(is_character);
                let text = is_text.then(|| self.text(address, None)).flatten();
                Some(format!("{address:#x}{}", text.map(|it| format!(" {it}")).unwrap_or_default()))
            }
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type if may_follow => {
                let address = self.number(0, 8)? as u64;
                let target = Value { place: &Place::Memory(address), frame: self.frame };
                let shown = of.bare_type().and_then(|it| target.shown(it, false));
                Some(format!(
                    "@{address:#x}{}",
                    shown.map(|it| format!(": {it}")).unwrap_or_default()
                ))
            }
            gimli::DW_TAG_array_type => Some(self.characters(of).unwrap_or(COMPOUND.into())),
            _ => Some(self.string(of).unwrap_or(COMPOUND.into())),
        }
    }

    fn base(&self, of: Entry<'_, '_>, size: u64) -> Option<String> {
        let AttributeValue::Encoding(encoding) = of.own(gimli::DW_AT_encoding)? else {
            return None;
        };
        let Some(bits) = self.number(0, size) else {
            return (size > 16 || size == 0).then(|| COMPOUND.into());
        };
        Some(match (encoding, size) {
            (gimli::DW_ATE_boolean, _) if bits <= 1 => (bits == 1).to_string(),
            (gimli::DW_ATE_float, 4) => format!("{:?}", f32::from_bits(bits as u32)),
            (gimli::DW_ATE_float, 8) => format!("{:?}", f64::from_bits(bits as u64)),
            (gimli::DW_ATE_float | gimli::DW_ATE_complex_float, _) => COMPOUND.into(),
            (gimli::DW_ATE_signed_char, _) => {
                format!("{} '{}'", signed(bits, size), (bits as u8).escape_ascii())
            }
            (gimli::DW_ATE_unsigned_char, _) => format!("{bits} '{}'", (bits as u8).escape_ascii()),
            (gimli::DW_ATE_signed, _) => signed(bits, size).to_string(),
            _ => bits.to_string(),
        })
    }

    fn enumerator(&self, of: Entry<'_, '_>, size: u64) -> Option<String> {
        let bits = self.number(0, size)?;
        let is_it = |enumerator: &Entry<'_, '_>| match enumerator.own(gimli::DW_AT_const_value) {
            Some(AttributeValue::Sdata(number)) => signed(bits, size) == number.into(),
            other => other.and_then(|it| it.udata_value()).map(u128::from) == Some(bits),
        };
        let name = of.children().into_iter().map(|(_, it)| it).find(is_it).and_then(Entry::name);
        name.or_else(|| self.base(of.bare_type()?, size)).or_else(|| Some(bits.to_string()))
    }

    /// An array of `char`, up to its first zero.
    fn characters(&self, of: Entry<'_, '_>) -> Option<String> {
        let (&[(_, range)], &Place::Memory(address)) = (&of.children()[..], self.place) else {
            return None;
        };
        of.bare_type().filter(|&it| is_character(it))?;
        let count = range
            .number(gimli::DW_AT_count)
            .or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))?;
        let bytes = self.until_zero(address, count.min(MAX_BYTES))?;
        Some(quoted(&String::from_utf8_lossy(&bytes)))
    }

    /// The strings that are a pointer and a length: those of libstdc++, Rust and Go.
    fn string(&self, of: Entry<'_, '_>) -> Option<String> {
        let members = of.children().into_iter().filter(|(tag, _)| *tag == gimli::DW_TAG_member);
        let members: Vec<_> = members
            .filter_map(|(_, it)| Some((it.name()?, it.number(gimli::DW_AT_data_member_location)?)))
            .collect();
        let member =
            |name: &str| Some(self.number(members.iter().find(|it| it.0 == name)?.1, 8)? as u64);
        let (start, length) = match &*of.name()? {
            "&str" => ("data_ptr", "length"),
            "string" => ("str", "len"),
            name if name.starts_with("basic_string<char,") => ("_M_dataplus", "_M_string_length"),
            name if name.starts_with("basic_string_view<char,") => ("_M_str", "_M_len"),
            _ => return None,
        };
        self.text(member(start)?, Some(member(length)?))
    }

    fn text(&self, address: u64, length: Option<u64>) -> Option<String> {
        let Some(length) = length else {
            return Some(quoted(&String::from_utf8_lossy(&self.until_zero(address, MAX_BYTES)?)));
        };
        let mut bytes = vec![0; length.min(MAX_BYTES) as usize];
        (self.frame.read)(address, &mut bytes)?;
        Some(quoted(&String::from_utf8_lossy(&bytes)))
    }

    fn until_zero(&self, address: u64, limit: u64) -> Option<Vec<u8>> {
        let byte = |offset| {
            let mut byte = [0];
            (self.frame.read)(address.wrapping_add(offset), &mut byte).map(|()| byte[0])
        };
        (0..limit).map(byte).take_while(|&byte| byte != Some(0)).collect()
    }

    /// The `size` bytes at `offset` in the value, as a little-endian number.
    fn number(&self, offset: u64, size: u64) -> Option<u128> {
        let mut bytes = [0; 16];
        let part = bytes.get_mut(..size as usize).filter(|part| !part.is_empty())?;
        match self.place {
            Place::Memory(address) => (self.frame.read)(address.wrapping_add(offset), part)?,
            Place::Bytes(all) => {
                part.copy_from_slice(all.get(offset as usize..)?.get(..size as usize)?)
            }
        }
        Some(u128::from_le_bytes(bytes))
    }
}

fn is_character(of: Entry<'_, '_>) -> bool {
    of.tag() == Some(gimli::DW_TAG_base_type) && of.name().is_some_and(|name| name == "char")
}

/// `size` is from 1 to 16.
fn signed(bits: u128, size: u64) -> i128 {
    let unused = 128 - 8 * size;
    (bits << unused).cast_signed() >> unused
}
