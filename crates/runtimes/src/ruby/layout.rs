//! What a file says of its Ruby: the version, and where the VM and the interpreter's loop are.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};
use unspool_binary::{Arch, Elf, ElfAddress};
use unspool_unwind::{FrameSection, Module};
use zerocopy::FromZeros;

use crate::eval_loop;
pub use crate::types::ruby::RubyLayout as Layout;

/// `vm_exec_core` has the code of every instruction. In the builds seen it takes 16 KiB or more.
const MIN_LOOP_BYTES: u64 = 8 << 10;

const START_UP: [&str; 4] = ["ruby_sysinit", "ruby_init", "ruby_setup", "ruby_options"];

/// The native code that runs Ruby's frames.
pub struct Loop {
    /// The parts of `vm_exec`, which C calls to run a method or a block. Its entry comes first.
    pub exec: Vec<Range<ElfAddress>>,
    /// The parts of `vm_exec_core`, the interpreter, which that calls.
    pub core: Vec<Range<ElfAddress>>,
    /// The functions in which the main thread gets the interpreter ready.
    pub start_up: Vec<Range<ElfAddress>>,
}

/// The addresses of an exported symbol. Debian's builds have no others, so no other is relied on.
pub fn exported(elf: &Elf, name: &str) -> Option<Range<ElfAddress>> {
    let table = elf.dynamic_symbols();
    let symbol = if table.is_empty() { elf.find_symbol(name) } else { table.find(name) }?;
    Some(symbol.address()..symbol.address().plus(symbol.size()))
}

/// The layout with the file's own addresses, and the loop. An error names what is not supported.
pub fn find(module: &Module, text: &Range<u64>) -> Result<(Layout, Loop), String> {
    let elf = module.elf();
    let value = |name| elf.bytes_at(exported(elf, name)?.start);
    let unknown_build = || "this build of Ruby".to_owned();
    let (version, name) = match *value("ruby_version").ok_or_else(unknown_build)? {
        [major @ b'0'..=b'9', b'.', minor @ b'0'..=b'9', b'.', ..] => {
            let [major, minor] = [major, minor].map(|digit| u64::from(digit - b'0'));
            (100 * major + minor, format!("Ruby {major}.{minor}"))
        }
        _ => return Err(unknown_build()),
    };
    if !matches!(version, 301..=304 | 400) {
        return Err(name);
    }
    let patch_level = value("ruby_patchlevel").and_then(<[u8]>::first_chunk);
    if patch_level.is_none_or(|&level| i32::from_le_bytes(level) < 0) {
        return Err(format!("a preview of {name}"));
    }
    let layout = Layout {
        vm: vm_pointer(elf).ok_or_else(unknown_build)?.0,
        text: text.start,
        text_size: text.end.wrapping_sub(text.start),
        // On arm64, the C library's own structure lies below the thread pointer.
        pthread_distance: if elf.arch() == Arch::Arm64 { 3072 } else { 0 },
        ..of_version(version)
    };
    Ok((layout, find_loop(module).ok_or_else(unknown_build)?))
}

/// Ruby publishes no offsets. These come before anything whose size depends on the C library or on
/// how Ruby was configured, and are the same in every patch release so far.
fn of_version(version: u64) -> Layout {
    let (thread_native, thread_id, thread_context) = match version {
        301 => (0, 80, 40),
        302 => (40, 8, 48),
        _ => (40, 16, 48),
    };
    Layout {
        version,
        frame_bytes: if version <= 302 { 64 } else { 56 },
        thread_native,
        thread_id,
        thread_context,
        singleton_flag: if version <= 303 { 1 << 12 } else { 1 << 13 },
        class_attached: if version <= 304 { 128 } else { 136 },
        body_parent: match version {
            ..=303 => 0,
            304 => 160,
            _ => 168,
        },
        ..Layout::new_zeroed()
    }
}

/// The parts of the file that start as zeros.
pub fn zeroed_data(elf: &Elf) -> impl Iterator<Item = Range<ElfAddress>> {
    let writable = elf.segments().iter().filter(|segment| segment.writable);
    writable.map(|segment| segment.addresses().end..segment.address.plus(segment.memory_size))
}

/// `ruby_current_vm_ptr` is hidden from 3.3. It is the only variable that `ruby_vm_at_exit` reads.
fn vm_pointer(elf: &Elf) -> Option<ElfAddress> {
    if let Some(symbol) = exported(elf, "ruby_current_vm_ptr") {
        return Some(symbol.start);
    }
    let mut read = variables(elf, &exported(elf, "ruby_vm_at_exit")?).into_iter();
    read.find(|address| zeroed_data(elf).any(|data| data.contains(address)))
}

/// The fixed addresses that a short function loads from, in order.
fn variables(elf: &Elf, function: &Range<ElfAddress>) -> Vec<ElfAddress> {
    let (code, start) = (eval_loop::code(elf, function), function.start.0);
    if elf.arch() == Arch::X86_64 {
        let all = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
        let relative = all.filter(|instruction| instruction.is_ip_rel_memory_operand());
        return relative.map(|it| ElfAddress(it.ip_rel_memory_address())).collect();
    }
    let (mut known, mut found) = ([None::<u64>; 32], Vec::new());
    for (bytes, index) in code.as_chunks().0.iter().zip(0..) {
        let word = u32::from_le_bytes(*bytes);
        let (base, number) = (known[word as usize >> 5 & 31], u64::from(word >> 10 & 0xfff));
        let result = &mut known[word as usize & 31];
        if word & 0x9f00_0000 == 0x9000_0000 {
            // adrp
            let pages = i64::from((word << 8).cast_signed() >> 13) << 2 | i64::from(word >> 29 & 3);
            *result =
                Some((start.wrapping_add(4 * index) & !0xfff).wrapping_add_signed(pages << 12));
        } else if word >> 22 == 0x244 {
            // add
            *result = base.map(|base| base.wrapping_add(number));
        } else if word >> 22 == 0x3e5 {
            // ldr
            found.extend(base.map(|base| ElfAddress(base.wrapping_add(8 * number))));
            *result = None;
        }
    }
    found
}

/// `vm_exec` is hidden from 3.3. Of the functions that `rb_iseq_eval` calls, it has by far the
/// largest callee. Neither can be inlined: one calls `setjmp`, and the other has a table of labels.
fn find_loop(module: &Module) -> Option<Loop> {
    let elf = module.elf();
    let section = FrameSection::eh_frame(elf)?;
    let callees = |function: &Range<ElfAddress>| -> Vec<_> {
        let targets = eval_loop::branch_targets(elf, function, true).into_iter();
        let starting = |at| section.function_at(elf, at).filter(|callee| callee.start == at);
        targets.filter(|target| !function.contains(target)).filter_map(starting).collect()
    };
    let size = |function: &Range<ElfAddress>| function.end.0.wrapping_sub(function.start.0);
    let candidates = match exported(elf, "rb_vm_exec") {
        Some(exec) => vec![exec],
        None => callees(&exported(elf, "rb_iseq_eval")?),
    };
    let with_core = |exec| Some((callees(&exec).into_iter().max_by_key(size)?, exec));
    let pairs = candidates.into_iter().filter_map(with_core);
    let (core, exec) = pairs.max_by_key(|(core, _)| size(core))?;
    (size(&core) >= MIN_LOOP_BYTES).then(|| Loop {
        exec: eval_loop::parts(module, exec),
        core: eval_loop::parts(module, core),
        start_up: START_UP.iter().filter_map(|name| exported(elf, name)).collect(),
    })
}
