//! Whether a JVM runs with `-XX:+PreserveFramePointer`, and where its interpreter is.
//!
//! The option can come from arguments, the environment or files, so its value is read from the
//! JVM's memory. HotSpot exports tables for debuggers, which give its layouts by name.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_target::{Memory, PageCache};

use crate::Module;

/// Limits for tables that are damaged. Sound ones have about a thousand entries.
const MAX_ENTRIES: u64 = 10_000;
const MAX_NAME_BYTES: u64 = 64;

pub(super) struct HotSpot {
    module: Arc<Module>,
    bias: u64,
    has_read: bool,
    /// Present if it keeps frame pointers.
    interpreter: Option<Interpreter>,
}

/// The address of the pointer to the queue that holds the interpreter, and offsets in the queue.
struct Interpreter {
    queue: u64,
    start: u64,
    length: u64,
}

impl HotSpot {
    pub fn find(module: &Arc<Module>, bias: u64) -> Option<Self> {
        module.elf().dynamic_symbols().find("gHotSpotVMStructs")?;
        Some(Self { module: module.clone(), bias, has_read: false, interpreter: None })
    }

    /// Ask once there is generated code: the JVM has read its options by then.
    pub fn keeps_frame_pointers(&mut self, memory: &dyn Memory) -> bool {
        if !std::mem::replace(&mut self.has_read, true) {
            let tables = Tables { jvm: self, memory: &PageCache::new(memory) };
            match tables.read() {
                Some((true, interpreter)) => self.interpreter = Some(interpreter),
                Some((false, _)) => tracing::warn!(
                    "Java's stacks are incomplete: start it with -XX:+PreserveFramePointer"
                ),
                None => {}
            }
        }
        self.interpreter.is_some()
    }

    pub fn interpreter(&self, memory: &dyn Memory) -> Option<Range<ProcessAddress>> {
        let Interpreter { queue, start, length } = *self.interpreter.as_ref()?;
        let queue = ProcessAddress(memory.read_u64(ProcessAddress(queue))?);
        let start = ProcessAddress(memory.read_u64(queue.plus(start))?);
        Some(start..start.plus(memory.read_u32(queue.plus(length))?.into()))
    }
}

struct Tables<'a> {
    jvm: &'a HotSpot,
    memory: &'a dyn Memory,
}

impl Tables<'_> {
    fn read(&self) -> Option<(bool, Interpreter)> {
        let fields = self.fields()?;
        let field = |class: &str, name: &str| fields.get(&format!("{class}::{name}")).copied();
        // JDK 8 has the shorter name.
        let class = ["JVMFlag", "Flag"].into_iter().find(|it| field(it, "flags").is_some())?;
        let (first, size) = (self.word(field(class, "flags")?, 0)?, self.size_of(class)?);
        let count = self.word(field(class, "numFlags")?, 0)?.min(MAX_ENTRIES);
        let name = field(class, "_name")?;
        let mut flags = (0..count).map(|index| first.wrapping_add(index.wrapping_mul(size)));
        let flag =
            flags.find(|&it| self.name(it, name).is_some_and(|it| it == "PreserveFramePointer"))?;
        let value = self.word(self.word(flag, field(class, "_addr")?)?, 0)? as u8;
        let interpreter = Interpreter {
            queue: field("AbstractInterpreter", "_code")?,
            start: field("StubQueue", "_stub_buffer")?,
            length: field("StubQueue", "_buffer_limit")?,
        };
        Some((value != 0, interpreter))
    }

    /// The address of each static field and the offset of each other, by `Class::name`.
    fn fields(&self) -> Option<HashMap<String, u64>> {
        let column = |name| self.exported(&format!("gHotSpotVMStructEntry{name}Offset"));
        let (name, offset, address) = (column("FieldName")?, column("Offset")?, column("Address")?);
        let field = |(class, entry): (String, u64)| {
            let place = self.word(entry, address).filter(|&it| it != 0);
            let place = place.or_else(|| self.word(entry, offset))?;
            Some((format!("{class}::{}", self.name(entry, name)?), place))
        };
        Some(self.entries("Struct")?.filter_map(field).collect())
    }

    fn size_of(&self, class: &str) -> Option<u64> {
        let (_, entry) = self.entries("Type")?.find(|(name, _)| name == class)?;
        self.word(entry, self.exported("gHotSpotVMTypeEntrySizeOffset")?)
    }

    /// The name of each entry's class, and the entry's address.
    fn entries(&self, table: &str) -> Option<impl Iterator<Item = (String, u64)>> {
        let first = self.exported(&format!("gHotSpotVM{table}s"))?;
        let stride = self.exported(&format!("gHotSpotVM{table}EntryArrayStride"))?;
        let class = self.exported(&format!("gHotSpotVM{table}EntryTypeNameOffset"))?;
        let all = (0..MAX_ENTRIES).map(move |index| first.wrapping_add(index.wrapping_mul(stride)));
        Some(all.map_while(move |entry| Some((self.name(entry, class)?, entry))))
    }

    fn exported(&self, name: &str) -> Option<u64> {
        self.word(self.jvm.module.elf().dynamic_symbols().find(name)?.address().0, self.jvm.bias)
    }

    fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.memory.read_u64(ProcessAddress(address).plus(offset))
    }

    /// The start of the string that a field points to.
    fn name(&self, object: u64, offset: u64) -> Option<String> {
        let start = self.word(object, offset).filter(|&start| start != 0)?;
        let words = (0..MAX_NAME_BYTES).step_by(8).map_while(|offset| self.word(start, offset));
        Some(words.flat_map(u64::to_le_bytes).take_while(|&it| it != 0).map(char::from).collect())
    }
}
