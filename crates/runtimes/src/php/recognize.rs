//! What a file's symbols and code say about the PHP in it.

use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;
use unspool_binary::{Arch, Elf, ElfAddress};
use unspool_unwind::Module;
use zerocopy::FromZeros;

use super::place::Role;
use super::{fibers, generated, globals};
use crate::types::php::{PhpLayout, PhpRange};
use crate::{Build, eval_loop, warn_unsupported};

/// The offsets that differ between releases. All that have one API number must load the same
/// extensions, so a patch release cannot move these.
struct Release {
    api: &'static str,
    /// `zend_executor_globals.current_execute_data`
    frame: u64,
    /// `zend_op_array.last` and `zend_op_array.opcodes`
    count: u64,
    opcodes: u64,
    /// Where the opline is in a VM that has no registers of its own.
    lines: Lines,
}

const RELEASES: [Release; 4] = [
    Release { api: "20220829", frame: 488, count: 80, opcodes: 88, lines: Lines::InFrame }, // 8.2
    Release { api: "20230831", frame: 488, count: 76, opcodes: 80, lines: Lines::InFrame }, // 8.3
    Release { api: "20240924", frame: 488, count: 96, opcodes: 104, lines: Lines::InFrame }, // 8.4
    Release { api: "20250925", frame: 512, count: 96, opcodes: 104, lines: Lines::Unknown }, // 8.5
];

const VM_KIND_HYBRID: u32 = 4;

/// Where the VM has the opline that is running. A caller's is always in its frame.
#[derive(Clone, Copy)]
pub enum Lines {
    InFrame,
    /// In builds by GCC.
    InRegister,
    /// It passes from one handler to the next as an argument.
    Unknown,
}

/// The PHP in one file, with the file's own addresses.
pub struct Engine {
    /// None for a version or a build that is not known.
    pub layout: Option<PhpLayout>,
    pub lines: Lines,
    /// All the file's code.
    pub text: PhpRange,
    /// `zend_flf_functions`, from PHP 8.4.
    pub frameless: Option<u64>,
    roles: Vec<(PhpRange, Role)>,
}

impl Engine {
    /// What the code at `address` has to do with scripts.
    pub fn role(&self, address: u64) -> Role {
        self.roles.iter().find(|(range, _)| range.holds(address)).map_or(Role::Other, |it| it.1)
    }

    /// Whether the frame of `execute_ex` is known well enough to step to it from the JIT's code.
    pub fn has_stand_in(&self) -> bool {
        self.layout.is_some_and(|layout| layout.stand_in != 0)
    }
}

impl PhpLayout {
    /// This layout, in a process that has loaded the file `bias` bytes above its addresses.
    pub fn moved(mut self, bias: u64) -> Self {
        let Self { globals, storage, vm, vm_cold, stand_in, .. } = &mut self;
        let addresses = [&mut globals.value, &mut globals.slot, &mut storage.slot, stand_in];
        for address in addresses.into_iter().chain([&mut vm.start, &mut vm_cold.start]) {
            *address = if *address == 0 { 0 } else { address.wrapping_add(bias) };
        }
        self
    }
}

pub fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    let elf = module.elf();
    // Every file comes here, and the full symbol table of a large one takes long to search.
    let exported = elf.dynamic_symbols();
    if exported.is_empty() { elf.symbols() } else { exported }.find("zend_execute")?;
    let vm = eval_loop::parts(module, function(elf, "execute_ex")?);
    module.correct(fibers::rules(elf));

    let others = [
        ("zend_call_function", Role::Call),
        ("zend_generator_resume", Role::Resume),
        ("zend_objects_destroy_object", Role::Destroy),
        ("zend_fiber_switch_context", Role::Switch),
        ("make_fcontext", Role::Fiber),
    ];
    let others = others.into_iter().filter_map(|(name, role)| Some((function(elf, name)?, role)));
    let roles = vm.iter().map(|part| (part.clone(), Role::Vm)).chain(others);
    let code = || elf.segments().iter().filter(|segment| segment.executable);
    let start = code().map(|segment| segment.address.0).min()?;
    let known = describe(module, &vm).inspect_err(|what| warn_unsupported(module, what));
    Some(Box::new(Arc::new(Engine {
        layout: known.as_ref().ok().map(|(layout, _)| *layout),
        lines: known.map_or(Lines::Unknown, |(_, lines)| lines),
        text: PhpRange::new(start..code().map(|segment| segment.addresses().end.0).max()?),
        frameless: elf.find_symbol("zend_flf_functions").map(|table| table.address().0),
        roles: roles.map(|(part, role)| (PhpRange::new(part.start.0..part.end.0), role)).collect(),
    })))
}

/// An error names what is not supported.
fn describe(module: &Module, vm: &[Range<ElfAddress>]) -> Result<(PhpLayout, Lines), String> {
    let elf = module.elf();
    let api = api(elf).ok_or("this version of PHP")?;
    let release = RELEASES.iter().find(|release| release.api == api);
    let release = release.ok_or_else(|| format!("PHP with API {api}"))?;
    let part = |index: usize| PhpRange::new(vm.get(index).map_or(0..0, |it| it.start.0..it.end.0));
    let mut layout = PhpLayout {
        globals_frame: release.frame,
        function_opcodes: release.opcodes,
        function_count_shift: 8 * (release.count % 8),
        vm: part(0),
        vm_cold: part(1),
        is_hybrid: (result_of(elf, "zend_vm_kind") == Some(VM_KIND_HYBRID)).into(),
        ..PhpLayout::new_zeroed()
    };
    globals::find(elf, &mut layout).ok_or("this thread-safe build of PHP")?;
    generated::describe_vm(module, &vm[0], &mut layout);
    let lines = match result_of(elf, "zend_gcc_global_regs") {
        Some(0) => release.lines,
        Some(_) => {
            (layout.frame_register, layout.opline_register) =
                if elf.arch() == Arch::Arm64 { (27, 28) } else { (14, 15) };
            Lines::InRegister
        }
        None => Lines::Unknown,
    };
    Ok((layout, lines))
}

/// The number in the text by which PHP checks that an extension fits, such as `API20220829,NTS`.
fn api(elf: &Elf) -> Option<&str> {
    let constants = elf.segments().iter().filter_map(|segment| elf.bytes_at(segment.address));
    let mut found = constants.flat_map(|bytes| {
        memmem::find_iter(bytes, b"API20").filter_map(|at| bytes[at + 3..].split_at_checked(8))
    });
    let (number, _) =
        found.find(|(_, rest)| rest.starts_with(b",NTS") || rest.starts_with(b",TS"))?;
    str::from_utf8(number).ok().filter(|number| number.bytes().all(|it| it.is_ascii_digit()))
}

/// The addresses of the function called `name`.
pub fn function(elf: &Elf, name: &str) -> Option<Range<ElfAddress>> {
    elf.find_symbol(name).map(|it| it.address()..it.address().plus(it.size()))
}

/// The address and the code of the function called `name`.
pub fn code<'a>(elf: &'a Elf, name: &str) -> Option<(ElfAddress, &'a [u8])> {
    let symbol = elf.find_symbol(name)?;
    Some((symbol.address(), elf.bytes_at(symbol.address())?.get(..symbol.size() as usize)?))
}

/// The small constant that the function called `name` returns.
fn result_of(elf: &Elf, name: &str) -> Option<u32> {
    let (_, code) = code(elf, name)?;
    match elf.arch() {
        Arch::X86_64 => code.windows(2).find_map(|bytes| match *bytes {
            [0xb8 | 0xb0, value] => Some(value.into()), // mov eax or al, value
            [0x31, 0xc0] => Some(0),                    // xor eax, eax
            _ => None,
        }),
        Arch::Arm64 => code.as_chunks().0.iter().find_map(|&word| match u32::from_le_bytes(word) {
            0x2a1f_03e0 => Some(0), // mov w0, wzr
            word => (word & 0xffe0_001f == 0x5280_0000).then_some(word >> 5 & 0xffff),
        }),
    }
}
