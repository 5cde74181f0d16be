//! Java objects on the heap, as far as it takes to read a string from a field.
//!
//! The collector may move an object at any time, so each one's class is checked.

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::Memory;

use super::method::Symbols;
use super::numbers::Numbers;
use super::tables::Tables;

const MAX_CHARACTERS: u32 = 256;
const MAX_FIELD_TABLE_BYTES: u32 = 1 << 16;

/// A pointer of 32 bits, which is shifted and added to a base.
#[derive(Clone, Copy)]
struct Narrow {
    base: u64,
    shift: u32,
}

impl Narrow {
    /// `class` holds the two numbers from JDK 13, and `Universe` before that.
    fn read(tables: &Tables<'_>, memory: &dyn Memory, class: &str, name: &str) -> Option<Self> {
        let value = |part| {
            let names = [
                format!("{class}::{part}"),
                format!("{class}::{name}.{part}"),
                format!("Universe::{name}.{part}"),
            ];
            names.iter().find_map(|name| tables.field(name))?.value(memory)
        };
        Some(Self { base: value("_base")?, shift: value("_shift")? as u32 })
    }

    fn widen(self, pointer: u32) -> u64 {
        self.base.wrapping_add(u64::from(pointer).wrapping_shl(self.shift))
    }
}

/// One of the classes that the JVM knows by name.
pub struct Class {
    address: u64,
    /// Each field's name and offset.
    fields: Vec<(String, u64)>,
}

impl Class {
    pub fn known(
        name: &str,
        tables: &Tables<'_>,
        release: u32,
        memory: &dyn Memory,
    ) -> Option<Self> {
        let new = format!("vmClasses::_klasses[static_cast<int>(vmClassID::{name}_klass_knum)]");
        let old =
            format!("SystemDictionary::_well_known_klasses[SystemDictionary::{name}_klass_knum]");
        let address = tables.any(&[&new, &old])?.value(memory)?;
        let stream = tables.field("InstanceKlass::_fieldinfo_stream");
        let table = stream.or(tables.field("InstanceKlass::_fields"))?.read(memory, address)?;
        // An `Array` is a count of 32 bits, and then its bytes or its pairs of bytes.
        let count = memory.read_u32(ProcessAddress(table))?.min(MAX_FIELD_TABLE_BYTES) as usize;
        let mut bytes = vec![0; if stream.is_some() { count } else { 2 * count }];
        memory.read(ProcessAddress(table).plus(4), &mut bytes)?;
        let fields = match stream {
            Some(_) => streamed_fields(Numbers::new(&bytes, release))?,
            None => {
                let count =
                    tables.field("InstanceKlass::_java_fields_count")?.read(memory, address)?;
                bytes.as_chunks().0.iter().take(count as usize).map(listed_field).collect()
            }
        };
        let pool = tables.field("InstanceKlass::_constants")?.read(memory, address)?;
        let symbols = Symbols::new(tables)?;
        let named = |(name, offset): (u32, u32)| {
            Some((symbols.in_pool(memory, pool, name.into())?, offset.into()))
        };
        Some(Self { address, fields: fields.into_iter().map(named).collect::<Option<_>>()? })
    }

    pub fn offset(&self, field: &str) -> Option<u64> {
        self.fields.iter().find(|(name, _)| name == field).map(|(_, offset)| *offset)
    }
}

/// Each field's name in the constant pool, and its offset, from JDK 21.
fn streamed_fields(mut stream: Numbers<'_>) -> Option<Vec<(u32, u32)>> {
    /// A field has one more number if it is initialized, is generic, or is contended.
    const OPTIONAL: u32 = 0b10101;
    let (count, _injected) = (stream.unsigned()?, stream.unsigned()?);
    let field = |_| {
        let [name, _signature, offset, _access, flags] = [(); 5].map(|()| stream.unsigned());
        (0..(flags? & OPTIONAL).count_ones()).try_for_each(|_| stream.unsigned().map(drop))?;
        Some((name?, offset?))
    };
    (0..count).map(field).collect()
}

/// The same before JDK 21. The lowest two bits of the offset are a tag.
fn listed_field(&[_, _, n0, n1, _, _, _, _, o0, o1, o2, o3]: &[u8; 12]) -> (u32, u32) {
    (u16::from_le_bytes([n0, n1]).into(), u32::from_le_bytes([o0, o1, o2, o3]) >> 2)
}

/// How one JVM lays out its objects.
pub struct Objects {
    references: Option<Narrow>,
    classes: Option<Narrow>,
    /// Whether an object's class is in the top 22 bits of its first word, and not after that.
    has_compact_headers: bool,
    /// Set for generational ZGC, whose pointers have their low bits coloured.
    coloured: Option<Arch>,
    /// Where an array has its length, and where one of bytes has its first.
    array: (u64, u64),
    string: Class,
}

impl Objects {
    pub fn new(tables: &Tables<'_>, release: u32, arch: Arch, memory: &dyn Memory) -> Option<Self> {
        let options = [
            "UseCompressedOops",
            "UseCompressedClassPointers",
            "UseCompactObjectHeaders",
            "UseZGC",
            "ZGenerational",
        ];
        let [references, classes, compact, zgc, generational] = tables.options(options, memory)?;
        let narrow = |is_used: bool, class, name| match is_used {
            true => Narrow::read(tables, memory, class, name).map(Some),
            false => Some(None),
        };
        Some(Self {
            references: narrow(references, "CompressedOops", "_narrow_oop")?,
            classes: narrow(classes, "CompressedKlassPointers", "_narrow_klass")?,
            has_compact_headers: compact,
            coloured: (zgc && (generational || release >= 24)).then_some(arch),
            array: match (compact, classes) {
                (true, _) => (8, 12),
                (false, true) => (12, 16),
                (false, false) => (16, if release < 23 { 24 } else { 20 }),
            },
            string: Class::known("String", tables, release, memory)?,
        })
    }

    /// The object that a whole word points to, as one outside the heap always does.
    pub fn root(&self, memory: &dyn Memory, address: u64) -> Option<u64> {
        let pointer = memory.read_u64(ProcessAddress(address))?;
        Some(match self.coloured {
            None => pointer,
            Some(Arch::Arm64) => pointer >> 16,
            // The address starts just above the one of four bits that is set.
            Some(Arch::X86_64) => pointer >> (13 + (pointer >> 12 | 8).trailing_zeros()),
        })
    }

    /// The object that a field of `object` points to.
    pub fn field(&self, memory: &dyn Memory, object: u64, offset: u64) -> Option<u64> {
        let address = object.wrapping_add(offset);
        match self.references {
            Some(narrow) => Some(narrow.widen(memory.read_u32(ProcessAddress(address))?)),
            None => self.root(memory, address),
        }
    }

    /// The start of the text of `string`, if that is one.
    pub fn text(&self, memory: &dyn Memory, string: u64) -> Option<String> {
        let after_mark = || memory.read_u64(ProcessAddress(string).plus(8));
        let class = match self.classes {
            Some(narrow) if self.has_compact_headers => {
                narrow.widen((memory.read_u64(ProcessAddress(string))? >> 42) as u32)
            }
            Some(narrow) => narrow.widen(after_mark()? as u32),
            None => after_mark()?,
        };
        if class != self.string.address {
            return None;
        }
        let array = ProcessAddress(self.field(memory, string, self.string.offset("value")?)?);
        let length = memory.read_u32(array.plus(self.array.0))?;
        // JDK 8 has an array of characters. Later ones have bytes, in Latin-1 if the coder is zero.
        let (length, is_latin) = match self.string.offset("coder") {
            Some(coder) => {
                (length, memory.read_u32(ProcessAddress(string).plus(coder))? as u8 == 0)
            }
            None => (length.saturating_mul(2), false),
        };
        let mut bytes = vec![0; length.min(MAX_CHARACTERS << u32::from(!is_latin)) as usize];
        memory.read(array.plus(self.array.1), &mut bytes)?;
        let units = || bytes.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit));
        Some(match is_latin {
            true => bytes.iter().copied().map(char::from).collect(),
            false => String::from_utf16_lossy(&units().collect::<Vec<_>>()),
        })
    }
}
