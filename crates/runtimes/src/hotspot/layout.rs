//! What `walk.h` is told about a JVM.

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::Memory;
use unspool_unwind::slots::{CAN_RESUME, Descriptor, VISITS_FRAMES};

use super::method::MethodLayout;
use super::tables::Tables;
use crate::types::hotspot::{HOTSPOT_BLOB_BYTES, HOTSPOT_HEAPS, HotspotHeap, HotspotLayout};

/// The JDK's number. Zero until the JVM has worked that out.
pub fn release(tables: &Tables<'_>, memory: &dyn Memory) -> Option<u32> {
    let major = tables.field("Abstract_VM_Version::_vm_major_version")?.value(memory)? as u32;
    // Until JDK 9, HotSpot had numbers of its own, and one code heap.
    let has_own_numbers = tables.field("CodeCache::_heap").is_some();
    Some(if has_own_numbers { major.saturating_sub(25 - 8) } else { major })
}

/// Whether the JVM has generated its interpreter, which it does before it runs any Java. From JDK
/// 10 it then gives the rest of that buffer back, so the interpreter's end is not known before.
pub fn is_ready(tables: &Tables<'_>, release: u32, memory: &dyn Memory) -> Option<bool> {
    let queue = tables.field("AbstractInterpreter::_code")?.value(memory)?;
    let read = |name| tables.field(name)?.read(memory, queue);
    let is_trimmed = || read("StubQueue::_queue_end") == read("StubQueue::_buffer_limit");
    Some(queue != 0 && (release < 10 || is_trimmed()))
}

pub fn has_code_cache(tables: &Tables<'_>, memory: &dyn Memory) -> bool {
    heaps(tables, memory).is_some_and(|heaps| heaps.iter().any(|(heap, _)| heap.size != 0))
}

/// Each code heap, with the logarithm of its segments' size.
fn heaps(tables: &Tables<'_>, memory: &dyn Memory) -> Option<Vec<(HotspotHeap, u64)>> {
    let addresses = match tables.any(&["CodeCache::_heaps", "CodeCache::_heap"])?.value(memory)? {
        only if tables.field("CodeCache::_heap").is_some() => vec![only],
        list => {
            let count = tables.any(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?;
            let first =
                ProcessAddress(tables.field("GrowableArray<int>::_data")?.read(memory, list)?);
            let count = count.read(memory, list).filter(|&count| count <= HOTSPOT_HEAPS.into())?;
            (0..count).map(|at| memory.read_u64(first.plus(8 * at))).collect::<Option<_>>()?
        }
    };
    let (code, map) = (tables.field("CodeHeap::_memory")?, tables.field("CodeHeap::_segmap")?);
    let low = tables.field("VirtualSpace::_low_boundary")?;
    let high = tables.field("VirtualSpace::_high_boundary")?;
    let heap = |address| {
        let start = low.inside(code).read(memory, address)?;
        let size = high.inside(code).read(memory, address)?.checked_sub(start)?;
        let shift = tables.field("CodeHeap::_log2_segment_size")?.read(memory, address)?;
        Some((HotspotHeap { start, size, map: low.inside(map).read(memory, address)? }, shift))
    };
    addresses.into_iter().map(heap).collect()
}

pub fn describe(
    tables: &Tables<'_>,
    methods: &MethodLayout,
    (release, arch): (u32, Arch),
    memory: &dyn Memory,
) -> Option<Descriptor> {
    let found = heaps(tables, memory)?;
    let start = found.iter().map(|(heap, _)| heap.start).min()?;
    let end = found.iter().map(|(heap, _)| heap.start + heap.size).max()?;
    let none = HotspotHeap { start: 0, size: 0, map: 0 };
    let interpreter = tables.field("AbstractInterpreter::_code")?.value(memory)?;
    let in_blob = |name| tables.offset(name).filter(|&at| at < HOTSPOT_BLOB_BYTES.into());
    let addresses = tables.field("CompiledMethod::_deopt_handler_begin");
    let offsets = tables.any(&["nmethod::_deopt_handler_offset", "nmethod::_deoptimize_offset"]);
    // No table gives the interpreter's slots and registers. These are from `frame_x86.hpp`,
    // `frame_aarch64.hpp` and the `assembler` headers, with the registers' DWARF numbers.
    let (bytecode_register, method_register, sender_sp_register) = match arch {
        Arch::X86_64 => (13, 3, 13),
        Arch::Arm64 => (22, 12, if release < 20 { 13 } else { 19 }),
    };
    let bytecode_slot = match arch {
        _ if release == 8 => 7,
        Arch::X86_64 => 8,
        Arch::Arm64 => 9,
    };
    let layout = HotspotLayout {
        heaps: std::array::from_fn(|at| found.get(at).map_or(none, |(heap, _)| *heap)),
        segment_shift: found[0].1,
        block_header_bytes: tables.size("HeapBlock")?,
        interpreter_start: tables.field("StubQueue::_stub_buffer")?.read(memory, interpreter)?,
        interpreter_size: tables.field("StubQueue::_buffer_limit")?.read(memory, interpreter)?,
        call_stub_return: tables.field("StubRoutines::_call_stub_return_address")?.value(memory)?,
        blob_size: in_blob("CodeBlob::_size")?,
        blob_header_size: in_blob("CodeBlob::_header_size")?,
        blob_frame_size: in_blob("CodeBlob::_frame_size")?,
        nmethod_bytes: tables.size("nmethod")?,
        nmethod_compile_id: tables.offset("nmethod::_compile_id")?,
        nmethod_original_pc: tables.offset("nmethod::_orig_pc_offset")?,
        nmethod_stubs: tables.offset("nmethod::_stub_offset")?,
        nmethod_deopt_handlers: addresses.or(offsets)?.at,
        has_deopt_addresses: addresses.is_some().into(),
        method_const: methods.constant.at,
        const_pool: methods.pool.at,
        const_code_size: methods.code_size.at,
        const_bytes: methods.constant_bytes,
        pool_holder: methods.holder.at,
        class_name: methods.class_name.at,
        symbol_mask: methods.symbol_mask,
        bytecode_slot,
        bytecode_register,
        method_register,
        sender_sp_register,
        continuation_entry_bytes: if release < 19 { 0 } else { 64 },
    };
    Some(Descriptor::new(start..end, VISITS_FRAMES | CAN_RESUME, &layout))
}
