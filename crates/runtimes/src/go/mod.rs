//! Go: rules from its `pcsp` tables and from its runtime's assembly, and its parked goroutines.
//!
//! A few assembly functions move between a goroutine's stack and the thread's system stack, `g0`.
//! Their instructions and offsets differ between releases, so both are read from their code.

mod assembly;
mod compiled;
mod flow;
mod goroutines;
mod labels;

use std::ops::Range;

use unspool_binary::{Arch, Elf, ElfAddress, GoFunction, GoTable};
use unspool_target::Memory;
use unspool_unwind::infer::call_target;
use unspool_unwind::{End, Module, Reason, Rule, RuleSource, Sink};

use self::goroutines::Goroutines;
use crate::types::go as types;
use crate::{Build, Found, LabelPlace};

pub const RUNTIME: crate::Runtime = crate::Runtime::new(recognize);

const G_STACK_HIGH: i64 = types::G_STACK_HIGH as i64;
const G_M: i64 = types::G_M as i64;
const G_SAVED_SP: i64 = types::G_SAVED_SP as i64;
const G_SAVED_PC: i64 = types::G_SAVED_PC as i64;
const G_SELF: i64 = types::G_SELF as i64;

/// On arm64, where a rule leaves its caller's address if the link register has a value of its own.
/// Go's assembler keeps this register for temporary values.
const ARM64_SPARE: u8 = 27;

/// What a file's Go runtime looks like.
#[derive(Clone, Debug, Default)]
struct Runtime {
    /// The offset of `curg` in `m`.
    current_goroutine: Option<i64>,
    /// The offset of `labels` in `g`, and whether they are a slice.
    labels: Option<(u32, bool)>,
    /// The offset of `sched.lr` in `g`, on arm64.
    saved_link: Option<i64>,
    /// The trampoline that signal handlers return to, where no C library gives one.
    signal_return: Option<Range<ElfAddress>>,
}

fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    let runtime = Runtime::find(module.elf())?;
    module.add_source(runtime.clone());
    Some(Box::new(runtime))
}

impl Build for Runtime {
    fn label_place(&self) -> Option<LabelPlace> {
        let (labels, is_list) = self.labels?;
        Some(LabelPlace { current: self.current_goroutine?.try_into().ok()?, labels, is_list })
    }

    fn scheduler(&self, module: &Module, bias: u64, memory: &dyn Memory) -> Found {
        match Goroutines::find(self, module, bias, memory) {
            Some(goroutines) => Ok(Some(Box::new(goroutines))),
            // A plugin uses its host's runtime.
            None if !module.elf().is_program() => Ok(None),
            None => Err(format!(
                "cannot find the goroutines of {} ({}), so only threads are shown",
                module.binary().path.display(),
                module.elf().go_version().unwrap_or("an unknown release of Go"),
            )),
        }
    }
}

impl Runtime {
    /// The runtime in `elf`, if it has Go code.
    fn find(elf: &Elf) -> Option<Self> {
        let table = elf.go_table()?;
        let mut runtime = Self::default();
        let setter = table.functions().find(|function| function.name() == labels::SETTER);
        runtime.labels = setter.and_then(|it| labels::offset(elf, &it).zip(labels::is_list(elf)));
        for function in table.functions().filter(GoFunction::is_assembly) {
            match (function.name(), elf.arch()) {
                ("runtime.systemstack", _) => {
                    runtime.current_goroutine = assembly::current_goroutine_offset(elf, &function);
                }
                ("runtime.morestack", Arch::Arm64) => {
                    runtime.saved_link = assembly::saved_link_offset(elf, &function);
                }
                ("runtime.sigreturn" | "runtime.sigreturn__sigaction", Arch::X86_64) => {
                    runtime.signal_return = Some(function.addresses());
                }
                _ => {}
            }
        }
        Some(runtime)
    }
}

impl RuleSource for Runtime {
    fn compile(&self, elf: &Elf, range: Range<ElfAddress>, sink: Sink<'_>) {
        if let Some(Range { start, end }) = self.signal_return {
            // As a return address, its start is looked up one byte earlier.
            sink(start.plus(u64::MAX)..end, Rule::SIGNAL);
        }
        let functions = elf.go_table().into_iter().flat_map(|it| it.functions_in(range.clone()));
        for function in functions.filter(GoFunction::is_go) {
            if is_root(&function) {
                function.frame_sizes().for_each(|(addresses, _)| sink(addresses, Rule::ROOT));
                continue;
            }
            if let Some(addresses) = rewrites_signal_frame(&function) {
                sink(addresses, Rule::ending(End::Incomplete(Reason::UnknownRegister)));
            }
            if assembly::needs_reading(&function) {
                assembly::compile(self, elf, &function, sink);
            }
            compiled::compile(elf, &function, sink);
        }
    }
}

fn is_root(function: &GoFunction<'_>) -> bool {
    match function.name() {
        // Go's own walker stops here, and finds the interrupted code in another way.
        "runtime.sigtramp" => false,
        "_rt0_amd64" | "_rt0_amd64_linux" | "_rt0_arm64_linux" => true,
        _ => function.is_top_frame(),
    }
}

/// To stage a panic or a preemption, the signal handler rewrites the interrupted registers one at
/// a time. Meanwhile they lead to no true caller. These are the addresses at which it does so.
fn rewrites_signal_frame(function: &GoFunction<'_>) -> Option<Range<ElfAddress>> {
    const PUSH_CALL: &str = "runtime.(*sigctxt).pushCall";
    let Range { start, end } = function.addresses();
    match function.name() {
        PUSH_CALL | "runtime.(*sigctxt).preparePanic" => Some(start..end),
        "runtime.doSigPreempt" => {
            let is_inlined =
                |&at: &ElfAddress| function.frames_at(at).iter().any(|it| it.function == PUSH_CALL);
            let mut inlined = (start.0..end.0).take(4096).map(ElfAddress).filter(is_inlined);
            let first = inlined.next()?;
            Some(first..inlined.last().unwrap_or(first).plus(1))
        }
        _ => None,
    }
}

/// Whether a signal handler makes it look as if the interrupted code had called this function.
fn is_injected(name: &str) -> bool {
    matches!(
        name,
        "runtime.asyncPreempt" | "runtime.sigpanic" | "runtime.sigpanic0" | "runtime.debugCallV2"
    )
}

/// The name of the function that the instruction at `address` calls directly.
fn callee<'a>(elf: &Elf, table: GoTable<'a>, address: ElfAddress) -> Option<&'a str> {
    Some(table.function_at(call_target(elf, address)?)?.name())
}
