//! The tables in which HotSpot gives debuggers its layouts by name. Stripping leaves them.

use rustc_hash::FxHashMap;
use unspool_binary::{ElfAddress, ProcessAddress};
use unspool_target::Memory;
use unspool_unwind::Module;

/// A limit for tables that are damaged. Sound ones have about a thousand entries.
const MAX_ENTRIES: u64 = 10_000;

/// A field of a C++ class.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Its offset or, if it is static, its address.
    pub at: u64,
    bytes: usize,
}

impl Field {
    /// Its value in `object`.
    pub fn read(self, memory: &dyn Memory, object: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        memory.read(ProcessAddress(object).plus(self.at), &mut bytes[..self.bytes])?;
        Some(u64::from_le_bytes(bytes))
    }

    /// Its value, if it is static.
    pub fn value(self, memory: &dyn Memory) -> Option<u64> {
        self.read(memory, 0)
    }

    /// The same field of a structure that is itself the field `outer`.
    pub fn inside(self, outer: Self) -> Self {
        Self { at: self.at.wrapping_add(outer.at), ..self }
    }
}

/// The tables of one process. Their names lie in the file.
pub struct Tables<'a> {
    fields: FxHashMap<(&'a [u8], &'a [u8]), Field>,
    sizes: FxHashMap<&'a [u8], u64>,
    module: &'a Module,
    bias: u64,
}

impl<'a> Tables<'a> {
    /// They are read from memory, since the library fills in parts of them as it loads.
    pub fn read(module: &'a Module, bias: u64, memory: &dyn Memory) -> Option<Self> {
        let reader = Reader { module, bias, memory };
        let column = |name| reader.exported(&format!("gHotSpotVMStructEntry{name}Offset"));
        let (name, kind) = (column("FieldName")?, column("TypeString")?);
        let (offset, address) = (column("Offset")?, column("Address")?);
        let field = |(class, entry)| {
            let at = reader.word(entry, address).filter(|&at| at != 0);
            let at = at.or_else(|| reader.word(entry, offset))?;
            let bytes = bytes_of(reader.text(entry, kind).unwrap_or_default());
            Some(((class, reader.text(entry, name)?), Field { at, bytes }))
        };
        let size = reader.exported("gHotSpotVMTypeEntrySizeOffset")?;
        let sized = |(class, entry)| Some((class, reader.word(entry, size)?));
        Some(Self {
            fields: reader.entries("Struct")?.filter_map(field).collect(),
            sizes: reader.entries("Type")?.filter_map(sized).collect(),
            module,
            bias,
        })
    }

    /// The field `Class::name`.
    pub fn field(&self, name: &str) -> Option<Field> {
        let (class, name) = name.split_once("::")?;
        self.fields.get(&(class.as_bytes(), name.as_bytes())).copied()
    }

    /// A field that releases have under different names.
    pub fn any(&self, names: &[&str]) -> Option<Field> {
        names.iter().find_map(|name| self.field(name))
    }

    pub fn offset(&self, name: &str) -> Option<u64> {
        Some(self.field(name)?.at)
    }

    pub fn size(&self, class: &str) -> Option<u64> {
        self.sizes.get(class.as_bytes()).copied()
    }

    /// Whether each of these options is on, wherever it was set. One that is not known is off.
    pub fn options<const N: usize>(
        &self,
        names: [&str; N],
        memory: &dyn Memory,
    ) -> Option<[bool; N]> {
        let reader = Reader { module: self.module, bias: self.bias, memory };
        // JDK 8 has the shorter name.
        let class = ["JVMFlag", "Flag"].into_iter().find(|class| self.size(class).is_some())?;
        let field = |name| self.field(&format!("{class}::{name}"));
        let (first, size) = (field("flags")?.value(memory)?, self.size(class)?);
        let (name, address, mut values) = (field("_name")?.at, field("_addr")?.at, [false; N]);
        for index in 0..field("numFlags")?.value(memory)?.min(MAX_ENTRIES) {
            let option = first.wrapping_add(index.wrapping_mul(size));
            let name = reader.text(option, name);
            if let Some(at) = names.iter().position(|wanted| Some(wanted.as_bytes()) == name) {
                values[at] = reader.word(reader.word(option, address)?, 0)? as u8 != 0;
            }
        }
        Some(values)
    }
}

fn bytes_of(kind: &[u8]) -> usize {
    match kind {
        b"bool" => 1,
        b"u2" | b"int16_t" | b"uint16_t" | b"unsigned short" => 2,
        b"u4" | b"int" | b"uint" | b"const uint" => 4,
        _ => 8,
    }
}

struct Reader<'a, 'm> {
    module: &'a Module,
    bias: u64,
    memory: &'m dyn Memory,
}

impl<'a> Reader<'a, '_> {
    /// The name of each entry's class, and the entry's address.
    fn entries(&self, table: &str) -> Option<impl Iterator<Item = (&'a [u8], u64)>> {
        let first = self.exported(&format!("gHotSpotVM{table}s"))?;
        let stride = self.exported(&format!("gHotSpotVM{table}EntryArrayStride"))?;
        let class = self.exported(&format!("gHotSpotVM{table}EntryTypeNameOffset"))?;
        let all = (0..MAX_ENTRIES).map(move |index| first.wrapping_add(index.wrapping_mul(stride)));
        (stride != 0).then(|| all.map_while(move |entry| Some((self.text(entry, class)?, entry))))
    }

    fn exported(&self, name: &str) -> Option<u64> {
        self.word(self.module.elf().dynamic_symbols().find(name)?.address().0, self.bias)
    }

    fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.memory.read_u64(ProcessAddress(address).plus(offset))
    }

    /// The string that a field points to.
    fn text(&self, object: u64, offset: u64) -> Option<&'a [u8]> {
        let start = self.word(object, offset).filter(|&start| start != 0)?;
        let bytes = self.module.elf().bytes_at(ElfAddress(start.wrapping_sub(self.bias)))?;
        Some(&bytes[..memchr::memchr(0, bytes)?])
    }
}
