//! A snapshot as JSON. Fields may be added; the version changes if one is taken away.

use std::io::{self, Write};
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use unspool_binary::Arch;
use unspool_profile::text::Variable;
use unspool_target::{Registers, Signal};

use crate::{Frame, Module, Modules, ParkedStack, Snapshot, ThreadStack};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    source: &'static str,
    pid: u32,
    name: &'a str,
    command_line: &'a str,
    arch: String,
    held: Option<Value>,
    crash: Option<Value>,
    threads: Vec<Thread<'a>>,
    deadlocks: &'a [Vec<u32>],
    parked: Vec<Parked<'a>>,
    modules: Vec<Value>,
}

#[derive(Serialize)]
struct Thread<'a> {
    tid: u32,
    name: Option<&'a str>,
    state: Option<String>,
    system_call: Option<Value>,
    kernel_stack: &'a [String],
    waits_for: Option<Value>,
    holds_gil: bool,
    complete: bool,
    reason: Option<&'static str>,
    frames: Frames<'a>,
}

#[derive(Serialize)]
struct Parked<'a> {
    kind: &'static str,
    id: u64,
    name: Option<&'a str>,
    state: Option<&'a str>,
    awaited_by: Vec<u64>,
    complete: bool,
    reason: Option<&'static str>,
    frames: Frames<'a>,
}

#[derive(Serialize)]
struct FrameView<'a> {
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    inlined: bool,
    interrupted: bool,
    kind: &'static str,
    address: Option<String>,
    module: Option<&'a str>,
    module_address: Option<String>,
    function_address: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    variables: Vec<Value>,
}

/// There can be millions, so each is made only as it is written.
struct Frames<'a>(&'a [Arc<Frame>], &'a [Vec<Variable>]);

impl Snapshot {
    /// Writes it as one JSON object.
    pub fn write_json(&self, output: &mut dyn Write) -> io::Result<()> {
        let crash = self.crash.as_ref().zip(self.threads.first()).map(|(crash, first)| {
            let original = crash.original.as_ref().map(|fault| {
                json!({"signal": signal(&fault.signal), "registers": registers(self.arch, &fault.registers)})
            });
            json!({
                "tid": first.thread.tid,
                "signal": signal(&crash.signal),
                "registers": first.thread.registers.as_ref().map(|all| registers(self.arch, all)),
                "original_fault": original,
                "abort_message": crash.abort_message,
                "exception": crash.exception.as_ref().map(|it| json!({"type": it.class, "message": it.message})),
            })
        });
        let document = Document {
            version: VERSION,
            source: if self.hold.is_some() { "live" } else { "core" },
            pid: self.pid,
            name: &self.name,
            command_line: &self.command_line,
            arch: self.arch.to_string(),
            held: self.hold.map(
                |hold| json!({"threads": hold.threads, "microseconds": hold.time.as_micros()}),
            ),
            crash,
            threads: self.threads.iter().map(|stack| thread(self.arch, stack)).collect(),
            deadlocks: &self.deadlocks,
            parked: self.parked.iter().map(parked).collect(),
            modules: self.modules.0.iter().map(module).collect(),
        };
        write(&document, output)
    }
}

impl Modules {
    /// Writes them as one JSON object.
    pub fn write_json(&self, output: &mut dyn Write) -> io::Result<()> {
        let modules: Vec<_> = self.0.iter().map(module).collect();
        write(&json!({"version": VERSION, "modules": modules}), output)
    }
}

fn write(document: &impl Serialize, output: &mut dyn Write) -> io::Result<()> {
    writeln!(output, "{}", unspool_profile::text::printable_json(&serde_json::to_string(document)?))
}

fn hex(value: u64) -> String {
    format!("{value:#x}")
}

fn thread(arch: Arch, stack: &ThreadStack) -> Thread<'_> {
    let system_call = stack.thread.system_call.map(|call| {
        json!({"number": call.number, "name": call.name(arch), "arguments": call.arguments.map(hex)})
    });
    Thread {
        tid: stack.thread.tid,
        name: stack.thread.name.as_deref(),
        state: stack.thread.state.map(|state| state.to_string()),
        system_call,
        kernel_stack: &stack.thread.kernel_stack,
        waits_for: stack.waits_for.as_ref().map(|wait| {
            json!({"tid": wait.held_by(), "address": hex(wait.address.0), "kind": wait.kind.name(), "name": wait.name})
        }),
        holds_gil: stack.holds_gil,
        complete: stack.incomplete.is_none(),
        reason: stack.incomplete.map(|incomplete| incomplete.name()),
        frames: Frames(&stack.frames, &stack.variables),
    }
}

fn parked(stack: &ParkedStack) -> Parked<'_> {
    Parked {
        kind: stack.parked.kind,
        id: stack.parked.id,
        name: stack.parked.name.as_deref(),
        state: stack.parked.state.as_deref(),
        awaited_by: stack.awaited_by.iter().map(|(id, _)| *id).collect(),
        complete: stack.incomplete.is_none(),
        reason: stack.incomplete.map(|incomplete| incomplete.name()),
        frames: Frames(&stack.frames, &stack.variables),
    }
}

impl Serialize for Frames<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let variable =
            |it: &Variable| json!({"name": it.name, "value": it.value, "argument": it.is_argument});
        serializer.collect_seq(self.0.iter().enumerate().map(|(depth, frame)| FrameView {
            function: frame.source.function.as_deref(),
            file: frame.source.file.as_deref(),
            line: frame.source.line,
            inlined: frame.source.inlined,
            interrupted: frame.interrupted,
            kind: frame.kind.name(),
            address: (!frame.kind.is_script()).then(|| hex(frame.address.0)),
            module: frame.module.as_ref().map(|module| module.path.as_str()),
            module_address: frame.module_address.map(hex),
            function_address: frame.function_address.map(hex),
            variables: self.1.get(depth).into_iter().flatten().map(variable).collect(),
        }))
    }
}

fn signal(signal: &Signal) -> Value {
    json!({
        "number": signal.number,
        "name": signal.name(),
        "code": signal.code,
        "cause": signal.cause(),
        "address": signal.address.map(|address| hex(address.0)),
        "sender": signal.sender,
    })
}

fn registers(arch: Arch, registers: &Registers) -> Value {
    registers.named(arch).map(|(name, value)| (name, hex(value))).collect()
}

fn module(module: &Arc<Module>) -> Value {
    json!({
        "path": module.path,
        "start": hex(module.range.start.0),
        "end": hex(module.range.end.0),
        "build_id": module.build_id,
        "found": module.found.is_ok(),
        "status": module.status(),
        "file": module.file(),
    })
}
