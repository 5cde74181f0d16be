//! Reading a code object's name, file and lines.

use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_profile::Kind;
use unspool_unwind::{Reason, Script, mix};

use super::layout::Layout;
use super::lines::Lines;
use super::objects::Objects;

/// Enough for a module of about a million lines.
const MAX_LINE_TABLE: u64 = 16 << 20;

/// Up to 3.10: where a code object has its bytecode, and the operation of `yield from` and `await`.
const CODE_BYTECODE: u64 = 48;
const YIELD_FROM: u8 = 72;

/// What a code object says about its source.
pub struct Code {
    /// From 3.11 the qualified name, such as `Parser.run`.
    pub name: Arc<str>,
    pub file: Arc<str>,
    pub first_line: u32,
    pub lines: Lines,
    /// Up to 3.10, the position just before each `YIELD_FROM`.
    waits: Vec<u32>,
}

impl Code {
    /// Up to 3.10, whether a frame stands at `position` while it waits for another generator.
    pub fn waits_at(&self, position: u32) -> bool {
        self.waits.binary_search(&position).is_ok()
    }

    /// A frame of it at `position`, unless tracebacks leave that out.
    pub fn script(&self, position: u32) -> Result<Option<Script>, Reason> {
        // From 3.13, `_Py_InitCleanup` stands between a caller and `__init__`.
        if &*self.name == "__init__" && self.name == self.file {
            return Ok(None);
        }
        Ok(Some(Script {
            kind: Kind::Python,
            function: self.name.clone(),
            file: Some(self.file.clone()),
            first_line: Some(self.first_line),
            line: self.lines.at(position.cast_signed()).ok_or(Reason::BadScriptFrame)?,
        }))
    }
}

impl Objects<'_> {
    /// The code object at `address`, if it is still the one that had this stamp.
    pub fn code(&self, address: u64, stamp: u64) -> Option<Code> {
        let layout = self.layout;
        self.expect_type(address, b"code\0")?;
        let table = self.table(self.word(address, layout.code_lines)?)?;
        let bytecode = match layout.minor_version {
            ..=10 => self.table(self.word(address, CODE_BYTECODE)?)?,
            _ => Vec::new(),
        };
        let next_operations = bytecode.iter().zip(0..).skip(2).step_by(2);
        let waits = next_operations.filter(|&(&operation, _)| operation == YIELD_FROM);
        let first_line = self.first_line(address)?;
        let name = layout.code_qualified_name().unwrap_or(layout.code_name);
        let code = Code {
            first_line,
            waits: waits.map(|(_, position)| position - 2).collect(),
            name: self.string(self.word(address, name)?)?.into(),
            file: self.string(self.word(address, layout.code_file)?)?.into(),
            lines: Lines::new(&table, first_line, layout.minor_version),
        };
        (self.stamp(address)? == stamp).then_some(code)
    }

    /// The same as `python_stamp` in `walk.h`.
    pub fn stamp(&self, code: u64) -> Option<u64> {
        let Layout { object_header, code_file, code_lines, string_data, .. } = *self.layout;
        let name = self.word(code, self.layout.code_name)?;
        let hash = self.word(name, object_header + 8)?;
        let mut stamp = mix(mix(name, hash), self.first_line(code)?.into());
        let qualified = self.layout.code_qualified_name().map(|field| (field, string_data));
        let objects = [(code_file, string_data), (code_lines, object_header + 16)];
        for (field, data) in qualified.into_iter().chain(objects) {
            let object = self.word(code, field)?;
            let length = self.word(object, object_header)?;
            let tail = self.word(object, length.wrapping_add(data - 8))?;
            stamp = mix(mix(mix(stamp, object), length), tail);
        }
        Some(stamp)
    }

    fn table(&self, object: u64) -> Option<Vec<u8>> {
        self.length(object).filter(|&length| length <= MAX_LINE_TABLE)?;
        self.bytes(object, MAX_LINE_TABLE)
    }

    fn first_line(&self, code: u64) -> Option<u32> {
        self.memory.read_u32(ProcessAddress(code).plus(self.layout.code_first_line))
    }

    fn expect_type(&self, object: u64, name: &[u8]) -> Option<()> {
        let header = self.layout.object_header;
        let actual = self.word(self.word(object, header - 8)?, header + 8)?;
        (self.read(actual, 0, name.len() as u64)? == name).then_some(())
    }
}
