//! The cache of which types conform to which protocols.

use serde::Serialize;

use super::context::{self, Context};
use super::{Error, Names, runtime};
use crate::reader::Reader;
use crate::usage::Hex;
use crate::usage::{Problem, ProblemKind};

const ENTRY_SIZE: u64 = 24;

#[derive(Debug, Serialize)]
pub struct Conformance {
    pub metadata: Hex,
    pub r#type: Option<String>,
    pub protocol: String,
    /// The cache also remembers that a type does not conform.
    pub conforms: bool,
}

/// The cache is a `ConcurrentReadableHashMap`. Its entries are a type, a protocol and a witness
/// table, in an array that starts with its capacity.
pub fn read(reader: &Reader, problems: &mut Vec<Problem>) -> Result<Vec<Conformance>, Error> {
    let map = reader.pointer(runtime::variable(reader, "protocolConformanceStatePointer")?);
    let (count, elements) = map
        .and_then(|map| Some((reader.u32(map + 4)?, reader.pointer(map + 8).unwrap_or(0))))
        .ok_or(Error::Unreadable("conformance cache"))?;
    let mut names = Names::new(reader);
    let mut conformance = |entry: u64| {
        let (metadata, protocol) = (reader.pointer(entry)?, reader.pointer(entry + 8)?);
        Context::at(reader, protocol).filter(|found| found.kind() == context::PROTOCOL)?;
        Some(Conformance {
            metadata: Hex(metadata),
            r#type: names.of_type(metadata),
            protocol: names.of_context(protocol)?,
            conforms: reader.word(entry + 16)? != 0,
        })
    };
    let entries = (0..u64::from(count)).map(|index| elements + 8 + index * ENTRY_SIZE);
    let readable = entries.take_while(|&entry| reader.word(entry).is_some());
    let found: Vec<_> = readable.filter_map(&mut conformance).collect();
    runtime::check_records("cached conformances", found.len(), count as usize)?;
    if found.len() < count as usize {
        let message =
            format!("{} cached conformances cannot be read", count as usize - found.len());
        problems.push(ProblemKind::Unreadable.anywhere(message));
    }
    Ok(found)
}
