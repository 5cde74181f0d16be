//! Where a version of V8 keeps things.
//!
//! Its `v8dbg_` symbols give the numbers of types and some offsets. The rest are from its source:
//! `src/objects/*.tq`, `code.h` and `src/codegen/*safepoint-table.h`.

use rustc_hash::FxHashMap;
use unspool_binary::{Arch, Elf};

use crate::types::v8::V8Layout;

/// The V8 of Node 20, 22, 24 and 26, as major and minor numbers.
const KNOWN: [(u32, u32); 4] = [(11, 3), (12, 4), (13, 6), (14, 6)];
/// How the symbols of `v8::internal::Version::major_` and `minor_` start.
const VERSION: &str = "_ZN2v88internal7Version6";

/// Offsets are from the start of an object.
#[derive(Clone, Copy)]
pub struct Layout {
    pub arch: Arch,
    pub major: u32,
    /// The part that the C file needs.
    pub walker: V8Layout,
    pub types: Types,
    pub code: CodeLayout,
    pub shared_name: u64,
    pub shared_flags: u64,
    pub bytecode_positions: u64,
    pub bytecode_start: u64,
}

#[derive(Clone, Copy)]
pub struct Types {
    pub shared: u16,
    pub script: u16,
    pub debug_info: u16,
    pub scope_info: u16,
    pub bytecode: u16,
    pub interpreter_data: u16,
    pub code: u16,
    pub instructions: u16,
    pub wasm_module: u16,
    pub wasm_instance: u16,
}

#[derive(Clone, Copy)]
pub struct CodeLayout {
    /// Optimized code has its deoptimization data here, and Sparkplug's its bytecode.
    pub data: u64,
    pub flags: u64,
    /// The size of its metadata follows.
    pub size: u64,
    /// The size of the object's header before its instructions.
    pub header: u64,
    /// Sparkplug's kind. Maglev's and TurboFan's follow it.
    pub kind_baseline: u32,
    pub kind_regexp: u32,
    /// Indexes into the deoptimization data. The function comes before the inlined calls, and the
    /// start of the deoptimization exits after them.
    pub literals: u64,
    pub inlined_calls: u64,
}

impl Layout {
    /// The error says what is not supported.
    pub fn of(elf: &Elf) -> Result<Self, String> {
        // The table can have 70,000 entries, so it is gone through only once.
        let wanted = elf.dynamic_symbols().defined().filter(|symbol| {
            [&b"v8dbg_"[..], VERSION.as_bytes()].iter().any(|it| symbol.has_prefix(it))
        });
        let addresses: FxHashMap<_, _> = wanted.map(|it| (it.name(), it.address())).collect();
        let number = |name: &str| {
            let bytes = elf.bytes_at(*addresses.get(name.as_bytes())?);
            // A variable that is zero has no bytes in the file.
            Some(bytes.and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_le_bytes(*word)))
        };
        let part = |name| number(&format!("{VERSION}{name}_E"));
        let (major, minor) = part("major").zip(part("minor")).ok_or("this build of V8")?;
        if !KNOWN.contains(&(major, minor)) {
            return Err(format!("V8 {major}.{minor}"));
        }
        let described = |name: &str| number(&format!("v8dbg_{name}"));
        if described("TaggedSize") == Some(4) {
            return Err("V8 with compressed pointers".into());
        }
        Self::read(elf.arch(), major, described).ok_or("V8 without its v8dbg_ symbols".into())
    }

    fn read(arch: Arch, major: u32, described: impl Fn(&str) -> Option<u32>) -> Option<Self> {
        let number = |name: &str| described(name).map(u64::from);
        let kind = |name: &str| described(&format!("type_{name}_TYPE")).map(|it| it as u16);
        let since = |version, new: u64, old: u64| if major >= version { new } else { old };
        let types = Types {
            shared: kind("SharedFunctionInfo__SHARED_FUNCTION_INFO")?,
            script: kind("Script__SCRIPT")?,
            debug_info: kind("DebugInfo__DEBUG_INFO")?,
            scope_info: kind("ScopeInfo__SCOPE_INFO")?,
            bytecode: kind("BytecodeArray__BYTECODE_ARRAY")?,
            interpreter_data: kind("InterpreterData__INTERPRETER_DATA")?,
            code: kind("Code__CODE")?,
            instructions: kind("InstructionStream__INSTRUCTION_STREAM")?,
            wasm_module: kind("WasmModuleObject__WASM_MODULE_OBJECT").unwrap_or(u16::MAX),
            wasm_instance: kind("WasmInstanceObject__WASM_INSTANCE_OBJECT").unwrap_or(u16::MAX),
        };
        let code = CodeLayout {
            data: since(12, 8, 16),
            flags: since(13, 52, 48),
            size: if major == 12 { 52 } else { 56 },
            header: number("class_InstructionStream__instruction_start__uintptr_t")?,
            kind_baseline: described("CodeKindBaseline")?,
            kind_regexp: since(14, 4, 3) as u32,
            literals: number("DeoptimizationDataLiteralArrayIndex")?,
            inlined_calls: number("DeoptimizationDataInliningPositionsIndex")?,
        };
        let shared_flags = number("class_SharedFunctionInfo__flags__int")?;
        let walker = V8Layout {
            is_known: 1,
            function_shared: number("class_JSFunction__shared__SharedFunctionInfo")?,
            shared_script: since(13, 40, 32),
            shared_literal: shared_flags + 4,
            code_bytecode: code.data,
            type_shared: types.shared.into(),
            type_script: types.script.into(),
            type_debug_info: since(12, 0, types.debug_info.into()),
            type_bytecode: types.bytecode.into(),
            frame_internal: number("frametype_InternalFrame")?,
            frame_regexp: number("frametype_IrregexpFrame")?,
            frame_wasm: number("frametype_WasmFrame").unwrap_or(0),
            // It is the ninth. On arm64, ten saved registers lie between it and the frame record.
            regexp_argument: if arch == Arch::Arm64 { 96 } else { 32 },
            regexp_data: since(13, 0, 24),
            bytecode_register: number("InterpreterBytecodeArrayRegister")?,
            offset_register: number("InterpreterBytecodeOffsetRegister")?,
        };
        Some(Self {
            arch,
            major,
            walker,
            types,
            code,
            shared_name: since(13, 24, 16),
            shared_flags,
            bytecode_positions: since(12, 24, 32),
            bytecode_start: number("class_BytecodeArray__data__uintptr_t")?,
        })
    }
}
