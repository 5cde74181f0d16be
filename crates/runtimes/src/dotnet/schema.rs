//! The columns of the metadata's tables, from ECMA-335 II.22 and the portable PDB format.
//!
//! Tables lie end to end, so finding one takes the size of a row in each one before it.

use self::Column::{Blob, Bytes, Guid, Row, Tagged, Text};

pub const TYPES: usize = 0x02;
/// In metadata that is still being written, the methods in the order of their types.
pub const METHOD_ORDER: usize = 0x05;
pub const METHODS: usize = 0x06;
pub const ASSEMBLY: usize = 0x20;
pub const NESTED_TYPES: usize = 0x29;
pub const TYPE_PARAMETERS: usize = 0x2a;
pub const DOCUMENTS: usize = 0x30;
pub const METHOD_LINES: usize = 0x31;

#[derive(Clone, Copy)]
pub enum Column {
    Bytes(u64),
    /// An index into the heap of strings, of GUIDs or of blobs.
    Text,
    Guid,
    Blob,
    /// A row of this table.
    Row(usize),
    /// A row of one of these tables, above so many bits that say which.
    Tagged(u32, &'static [usize]),
}

const TWO: Column = Bytes(2);
const FOUR: Column = Bytes(4);
const ANY_TYPE: Column = Tagged(2, &[0x02, 0x01, 0x1b]);
const ANY_METHOD: Column = Tagged(1, &[0x06, 0x0a]);
const IMPLEMENTATION: Column = Tagged(2, &[0x26, 0x23, 0x27]);
#[rustfmt::skip]
const HAS_ATTRIBUTE: Column = Tagged(5, &[
    0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x00, 0x0e, 0x17, 0x14,
    0x11, 0x1a, 0x1b, 0x20, 0x23, 0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b,
]);

/// `None` for a table that comes after all those that are read, or that does not exist.
pub fn columns(table: usize) -> Option<&'static [Column]> {
    Some(match table {
        0x00 => &[TWO, Text, Guid, Guid, Guid],
        0x01 => &[Tagged(2, &[0x00, 0x1a, 0x23, 0x01]), Text, Text],
        // Flags, name, namespace, base, first field, first method.
        TYPES => &[FOUR, Text, Text, ANY_TYPE, Row(0x04), Row(METHODS)],
        0x03 => &[Row(0x04)],
        0x04 | 0x17 => &[TWO, Text, Blob],
        METHOD_ORDER => &[Row(METHODS)],
        // Code, two sets of flags, name, signature, first parameter.
        METHODS => &[FOUR, TWO, TWO, Text, Blob, Row(0x08)],
        0x07 => &[Row(0x08)],
        0x08 => &[TWO, TWO, Text],
        0x09 => &[Row(TYPES), ANY_TYPE],
        0x0a => &[Tagged(3, &[0x02, 0x01, 0x1a, 0x06, 0x1b]), Text, Blob],
        0x0b => &[TWO, Tagged(2, &[0x04, 0x08, 0x17]), Blob],
        0x0c => &[HAS_ATTRIBUTE, Tagged(3, &[0x06, 0x0a]), Blob],
        0x0d => &[Tagged(1, &[0x04, 0x08]), Blob],
        0x0e => &[TWO, Tagged(2, &[0x02, 0x06, 0x20]), Blob],
        0x0f => &[TWO, FOUR, Row(TYPES)],
        0x10 | 0x1d => &[FOUR, Row(0x04)],
        0x11 | 0x1b => &[Blob],
        0x12 => &[Row(TYPES), Row(0x14)],
        0x13 => &[Row(0x14)],
        0x14 => &[TWO, Text, ANY_TYPE],
        0x15 => &[Row(TYPES), Row(0x17)],
        0x16 => &[Row(0x17)],
        0x18 => &[TWO, Row(METHODS), Tagged(1, &[0x14, 0x17])],
        0x19 => &[Row(TYPES), ANY_METHOD, ANY_METHOD],
        0x1a => &[Text],
        0x1c => &[TWO, Tagged(1, &[0x04, 0x06]), Text, Row(0x1a)],
        0x1e => &[Bytes(8)],
        0x1f | 0x21 => &[FOUR],
        // Its version and flags, key, name, culture.
        ASSEMBLY => &[Bytes(16), Blob, Text, Text],
        0x22 => &[Bytes(12)],
        0x23 => &[Bytes(12), Blob, Text, Text, Blob],
        0x24 => &[FOUR, Row(0x23)],
        0x25 => &[Bytes(12), Row(0x23)],
        0x26 => &[FOUR, Text, Blob],
        0x27 => &[Bytes(8), Text, Text, IMPLEMENTATION],
        0x28 => &[Bytes(8), Text, IMPLEMENTATION],
        // The inner type, the outer type.
        NESTED_TYPES => &[Row(TYPES), Row(TYPES)],
        // Number, flags, type or method, name.
        TYPE_PARAMETERS => &[TWO, TWO, Tagged(1, &[0x02, 0x06]), Text],
        // Name, algorithm, hash, language.
        DOCUMENTS => &[Blob, Guid, Blob, Guid],
        // Document, sequence points.
        METHOD_LINES => &[Row(DOCUMENTS), Blob],
        _ => return None,
    })
}
