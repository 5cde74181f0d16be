//! The pools from which the runtime allocates metadata. It labels them only when asked to.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::{Error, Names, Spelling, mangled, runtime};
use crate::code::Code;
use crate::reader::Reader;
use crate::usage::Hex;

const ITERATION: &str = "SWIFT_DEBUG_ENABLE_METADATA_ALLOCATION_ITERATION";
const BACKTRACES: &str = "SWIFT_DEBUG_ENABLE_METADATA_BACKTRACE_LOGGING";

/// By number, as in `MetadataAllocatorTags.def`, and whether each is an entry of a cache.
const TAGS: [(&str, bool); 28] = [
    ("NotSet", false),
    ("Boxes", true),
    ("ObjCClassWrappers", true),
    ("FunctionTypes", true),
    ("MetatypeTypes", true),
    ("ExistentialMetatypeValueWitnessTables", true),
    ("ExistentialMetatypes", true),
    ("ExistentialTypes", true),
    ("OpaqueExistentialValueWitnessTables", true),
    ("ClassExistentialValueWitnessTables", true),
    ("ForeignWitnessTables", true),
    ("ResilientMetadataAllocator", false),
    ("Metadata", false),
    ("TupleCache", true),
    ("GenericMetadataCache", true),
    ("ForeignMetadataCache", true),
    ("GenericWitnessTableCache", true),
    ("GenericClassMetadata", false),
    ("GenericValueMetadata", false),
    ("SingletonGenericWitnessTableCache", false),
    ("GlobalMetadataCache", false),
    ("GlobalWitnessTableCache", false),
    ("ExtendedExistentialTypes", true),
    ("ExtendedExistentialTypeShapes", true),
    ("MetadataPack", false),
    ("WitnessTablePack", false),
    ("LayoutString", false),
    ("FixedArrayCache", false),
];
const GENERIC_METADATA_CACHE: u16 = 14;
/// Where a `GenericCacheEntry` points to its metadata.
const ENTRY_VALUE: u64 = 32;
const MAX_FRAMES: u32 = 1024;

#[derive(Clone, Debug, Serialize)]
pub struct Allocation {
    pub address: Hex,
    pub size: u16,
    pub tag: u16,
    pub tag_name: Option<&'static str>,
    /// Innermost first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backtrace: Option<Vec<Code>>,
}

#[derive(Debug, Serialize)]
pub struct CacheNode {
    #[serde(flatten)]
    pub allocation: Allocation,
    pub left: Hex,
    pub right: Hex,
}

#[derive(Debug, Serialize)]
pub struct Generic {
    pub address: Hex,
    pub name: Option<String>,
    pub is_array_of_class: bool,
    /// The metadata that the compiler made in advance has none.
    pub allocation: Option<Allocation>,
}

/// Every allocation, in order of address. A pool ends with a link to the one before, and its size.
pub fn read(reader: &Reader, with_backtraces: bool) -> Result<Vec<Allocation>, Error> {
    let enabled = reader.bytes(runtime::variable(reader, "metadataAllocationIterationEnabled")?);
    if enabled.ok_or(Error::Unreadable("debug variables"))? == [0] {
        return Err(Error::NeedsVariable(ITERATION));
    }
    let mut backtraces = with_backtraces.then(|| backtraces(reader)).transpose()?;
    let free = reader.pointer(runtime::variable(reader, "allocationPoolPointer")?);
    let last =
        free.and_then(|free| reader.pointer(free)?.checked_add(reader.u32(free + 8)?.into()));
    let mut next = Some(last.ok_or(Error::Unreadable("metadata pool"))?);
    let (mut all, mut seen) = (Vec::new(), FxHashSet::default());
    while let Some(trailer) = next.filter(|&trailer| seen.insert(trailer)) {
        let size = reader.word(trailer + 8).ok_or(Error::Unreadable("metadata pool"))?;
        let mut header = trailer.saturating_sub(size);
        while header < trailer
            && let Some((size @ 1.., tag)) = reader.u16(header).zip(reader.u16(header + 2))
        {
            let address = header + 8;
            let tag_name = TAGS.get(usize::from(tag)).map(|(name, _)| *name);
            let backtrace = backtraces.as_mut().map(|all| all.remove(&address).unwrap_or_default());
            header = address + u64::from(size);
            // What is left of a pool is not cleared.
            if Some(trailer) == last && free.and_then(|at| reader.word(at)) < Some(header) {
                break;
            }
            all.push(Allocation { address: Hex(address), size, tag, tag_name, backtrace });
        }
        next = reader.pointer(trailer);
    }
    let known = all.iter().filter(|allocation| allocation.tag_name.is_some()).count();
    runtime::check_records("metadata allocations", known, all.len())?;
    all.sort_by_key(|allocation| allocation.address.0);
    Ok(all)
}

/// A list of records: the next one, the allocation, a count, and that many return addresses.
fn backtraces(reader: &Reader) -> Result<FxHashMap<u64, Vec<Code>>, Error> {
    let mut next = reader.pointer(runtime::variable(reader, "metadataAllocationBacktraceList")?);
    next.ok_or(Error::NeedsVariable(BACKTRACES))?;
    let (mut all, mut seen) = (FxHashMap::default(), FxHashSet::default());
    while let Some(record) = next.filter(|&record| seen.insert(record)) {
        let count = reader.u32(record + 16).unwrap_or(0).min(MAX_FRAMES);
        let frames = (0..u64::from(count)).map_while(|index| reader.word(record + 24 + 8 * index));
        let frames = frames.map(Code::return_address).collect();
        all.insert(reader.word(record + 8).unwrap_or(0), frames);
        next = reader.pointer(record);
    }
    Ok(all)
}

pub fn cache_nodes(reader: &Reader, allocations: Vec<Allocation>) -> Vec<CacheNode> {
    let node = |allocation: Allocation| {
        TAGS.get(usize::from(allocation.tag)).filter(|(_, is_node)| *is_node)?;
        let at = allocation.address.0;
        Some(CacheNode {
            allocation,
            left: Hex(reader.word(at)?),
            right: Hex(reader.word(at + 8)?),
        })
    };
    allocations.into_iter().filter_map(node).collect()
}

pub fn generics(
    reader: &Reader,
    allocations: &[Allocation],
    spelling: Spelling,
) -> Result<Vec<Generic>, Error> {
    let mut names = Names::new(reader);
    let holding = |address: u64| {
        let before = &allocations[..allocations.partition_point(|a| a.address.0 <= address)];
        before.last().filter(|a| address - a.address.0 < u64::from(a.size)).cloned()
    };
    let entries = allocations.iter().filter(|allocation| allocation.tag == GENERIC_METADATA_CACHE);
    let generics: Vec<_> = entries
        .filter_map(|entry| reader.pointer(entry.address.0 + ENTRY_VALUE))
        .map(|metadata| Generic {
            address: Hex(metadata),
            name: (spelling == Spelling::Mangled)
                .then(|| mangled::of_type(reader, metadata))
                .flatten()
                .or_else(|| names.of_type(metadata)),
            is_array_of_class: names.array_element(metadata).is_some_and(|e| names.is_reference(e)),
            allocation: holding(metadata),
        })
        .collect();
    let named = generics.iter().filter(|generic| generic.name.is_some()).count();
    runtime::check_records("generic metadata caches", named, generics.len())?;
    Ok(generics)
}
