//! Where one release keeps its fields.
//!
//! From .NET 9 the runtime describes itself in JSON, which it calls its contract. That has all that
//! is needed only from .NET 10, and a single-file program of .NET 9 has none.

use std::ops::RangeInclusive;

use serde_json::Value;
use unspool_binary::{Arch, Elf};
use unspool_target::Memory;

use super::bytes::Reads;
use crate::types::dotnet::{self as c, DotnetLayout};

/// A table of addresses that the runtime fills in as it starts. The first is that of the code map.
pub const DEBUGGERS_TABLE: &str = "g_dacTable";
const CONTRACT: &str = "DotNetRuntimeContractDescriptor";
/// No contract describes the formats of debug and unwind data, which any release can change.
const RELEASES: RangeInclusive<u32> = 8..=10;

/// The offsets that are constants in `types.h`, by the contract's names. `!` is a type's size.
const FIXED: &[(&str, &str, u32)] = &[
    ("RangeSectionMap", "TopLevelData", 0),
    ("RangeSectionFragment", "Next", c::DOTNET_FRAGMENT_NEXT),
    ("RangeSectionFragment", "RangeBegin", c::DOTNET_FRAGMENT_START),
    ("RangeSectionFragment", "RangeEndOpen", c::DOTNET_FRAGMENT_END),
    ("RangeSectionFragment", "RangeSection", c::DOTNET_FRAGMENT_SECTION),
    ("RangeSection", "RangeBegin", c::DOTNET_SECTION_START),
    ("RangeSection", "RangeEndOpen", c::DOTNET_SECTION_END),
    ("RangeSection", "Flags", c::DOTNET_SECTION_FLAGS),
    ("RangeSection", "R2RModule", c::DOTNET_SECTION_MODULE),
    ("RangeSection", "HeapList", c::DOTNET_SECTION_HEAP),
    ("CodeHeapListNode", "MapBase", c::DOTNET_HEAP_BASE),
    ("CodeHeapListNode", "HeaderMap", c::DOTNET_HEAP_MAP),
    ("RealCodeHeader", "MethodDesc", c::DOTNET_HEADER_METHOD),
    ("RealCodeHeader", "NumUnwindInfos", c::DOTNET_HEADER_COUNT),
    ("RealCodeHeader", "UnwindInfos", c::DOTNET_HEADER_FUNCTIONS),
    ("ReadyToRunInfo", "ReadyToRunHeader", c::DOTNET_INFO_HEADER),
    ("ReadyToRunInfo", "CompositeInfo", c::DOTNET_INFO_COMPOSITE),
    ("ReadyToRunInfo", "RuntimeFunctions", c::DOTNET_INFO_FUNCTIONS),
    ("ReadyToRunInfo", "NumRuntimeFunctions", c::DOTNET_INFO_COUNT),
    ("MethodDesc", "Flags3AndTokenRemainder", c::DOTNET_METHOD_TOKEN),
    ("MethodDesc", "ChunkIndex", c::DOTNET_METHOD_CHUNK),
    ("MethodDesc", "Flags", c::DOTNET_METHOD_FLAGS),
    ("MethodDescChunk", "MethodTable", c::DOTNET_CHUNK_TYPE),
    ("MethodDescChunk", "FlagsAndTokenRange", c::DOTNET_CHUNK_TOKENS),
    ("MethodDescChunk", "!", c::DOTNET_CHUNK_BYTES),
    ("MethodTable", "Module", c::DOTNET_TYPE_MODULE),
    ("DynamicMetadata", "Data", c::DOTNET_METADATA_BYTES),
];

pub struct Layout {
    pub walker: DotnetLayout,
    pub arch: Arch,
    pub release: u32,
    /// Where a `Module` points to the name of its assembly.
    pub module_name: u64,
    /// The pointers that lead from a `Module` to its path, which is in UTF-16.
    pub module_path: Vec<u64>,
    /// Where a `ReadyToRunInfo` may point to the buckets of its map from code to methods.
    pub entry_points: Vec<u64>,
}

#[derive(Clone, Copy)]
pub enum NoLayout {
    /// The runtime has not started, or its process has ended.
    NotYet,
    OtherRelease,
    OtherBuild,
}

/// The major version in the text that the runtime has for `what`.
pub fn release(elf: &Elf) -> Option<u32> {
    const MARK: &[u8] = b"@(#)Version ";
    search(elf, MARK, |text| {
        str::from_utf8(text[MARK.len()..].split(|&byte| byte == b'.').next()?).ok()?.parse().ok()
    })
}

/// Parses the file's data from the first `mark` on.
fn search<T>(elf: &Elf, mark: &[u8], parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
    [".data", ".rodata"].into_iter().find_map(|name| {
        let section = elf.section(name)?;
        parse(&section.data[memchr::memmem::find(&section.data, mark)?..])
    })
}

#[derive(Default)]
struct Contract {
    text: Value,
    /// The address of the list of addresses that its globals refer to.
    pointers: u64,
}

impl Contract {
    /// The text is taken from the file, since a core from `createdump` lacks the pointer to it.
    fn read(elf: &Elf, address: u64, memory: &dyn Memory) -> Self {
        let text = search(elf, br#"{"version":0,"baseline":"#, |text| {
            serde_json::Deserializer::from_slice(text).into_iter().next()?.ok()
        });
        Self { text: text.unwrap_or_default(), pointers: memory.u64_at(address + 32).unwrap_or(0) }
    }

    /// An offset can come alone, or with the field's type.
    fn offset(&self, of: &str, field: &str) -> Option<u64> {
        let value = &self.text["types"][of][field];
        value.as_u64().or(value[0].as_u64()).filter(|&offset| offset < 1 << 16)
    }

    fn address(&self, global: &str, memory: &dyn Memory) -> Option<u64> {
        let index = u16::try_from(self.text["globals"][global][0][0].as_u64()?).ok()?;
        memory.pointer_at(self.pointers.wrapping_add(8 * u64::from(index)))
    }

    /// Whether it has each of the constants, or leaves it out where it may.
    fn agrees(&self, is_whole: bool) -> bool {
        let bits = self.text["globals"]["MethodDescTokenRemainderBitCount"][0].as_str();
        let has = |&(of, field, offset): &(_, _, u32)| {
            self.offset(of, field).map_or(!is_whole, |found| found == u64::from(offset))
        };
        FIXED.iter().all(has)
            && bits.map_or(!is_whole, |bits| bits == format!("{:#x}", c::DOTNET_TOKEN_BITS))
            && (!is_whole || self.text["contracts"]["ExecutionManager"] == 2)
    }
}

impl Layout {
    pub fn read(release: u32, elf: &Elf, bias: u64, memory: &dyn Memory) -> Result<Self, NoLayout> {
        if !RELEASES.contains(&release) {
            return Err(NoLayout::OtherRelease);
        }
        let symbol = |name| Some(elf.dynamic_symbols().find(name)?.address().0.wrapping_add(bias));
        let first = symbol(DEBUGGERS_TABLE).and_then(|table| memory.pointer_at(table));
        let first = first.ok_or(NoLayout::NotYet)?;
        let contract =
            symbol(CONTRACT).map(|at| Contract::read(elf, at, memory)).unwrap_or_default();
        let code = || elf.segments().iter().filter(|it| it.executable).map(|it| it.addresses());
        let start = code().map(|range| range.start.0).min().unwrap_or(0);
        let end = code().map(|range| range.end.0).max().unwrap_or(start);

        let layout =
            contract.agrees(release >= 10).then(|| Self::new(release, elf.arch(), &contract));
        let mut layout = layout.flatten().ok_or(NoLayout::OtherBuild)?;
        let code_map = contract.address("ExecutionManagerCodeRangeMapAddress", memory);
        layout.walker.code_map = code_map.unwrap_or(first);
        layout.walker.runtime_start = start.wrapping_add(bias);
        layout.walker.runtime_size = end.saturating_sub(start);
        Ok(layout)
    }

    fn new(release: u32, arch: Arch, contract: &Contract) -> Option<Self> {
        // Before .NET 10, each lock in a structure takes a word more on arm64. One lies before a
        // module's first fields. Where the number of locks is not known, each place is tried.
        let is_wider = arch == Arch::Arm64 && release < 10;
        let (lock, slack) = if is_wider { (8, 8) } else { (0, 0) };
        let offset = |of, field, [in_8, in_9]: [u64; 2]| {
            let usual = if release == 8 { in_8 } else { in_9 };
            contract.offset(of, field).or((release < 10).then_some(usual))
        };
        let path = offset("Module", "Path", [272 + lock; 2])?;
        let (module_image, module_path) = match release {
            // In place of those two, it has its `PEAssembly`, whose `PEImage` has both.
            8 => ([path, 8, 120, 8], vec![path, 8, 16]),
            _ => ([offset("Module", "Base", [288 + lock; 2])?, 0, 0, 0], vec![path]),
        };
        let map = offset("ReadyToRunInfo", "EntryPointToMethodDescMap", [432; 2])?;
        let buckets = map + offset("HashMap", "Buckets", [16; 2])?;
        let metadata = [0, if is_wider { 0 } else { 1120 }];
        let walker = DotnetLayout {
            code_map: 0,
            runtime_start: 0,
            runtime_size: 0,
            module_ready_to_run: offset("Module", "ReadyToRunInfo", [1152, 984])?,
            ready_to_run_slack: slack,
            module_image,
            module_metadata: offset("Module", "DynamicMetadata", metadata)?,
            dynamic_name: offset("DynamicMethodDesc", "MethodName", [24, 32])?,
        };
        let entry_points = (0..=slack).map(|words| buckets + 8 * words).collect();
        let module_name = path.checked_sub(8)?;
        Some(Self { walker, arch, release, module_name, module_path, entry_points })
    }

    /// The size of an entry in a table of functions.
    pub fn function_bytes(&self) -> u64 {
        if self.arch == Arch::Arm64 { 8 } else { 12 }
    }
}
