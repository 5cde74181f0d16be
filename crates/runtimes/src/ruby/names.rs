//! Naming the frames that `walk.h` or `frames.rs` has read.

use std::ops::Range;
use std::sync::Arc;

use unspool_binary::ElfAddress;
use unspool_profile::Kind;
use unspool_target::PageCache;
use unspool_unwind::slots::ScriptFrame;
use unspool_unwind::{FunctionCache, Reason, Script};

use super::classes::Classes;
use super::iseq::Iseq;
use super::objects::Objects;
use super::{File, symbols};
use crate::types::ruby::{RUBY_IN_C, RUBY_TOP};

/// What the PC of the innermost frame says. That of any other lies just after a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Top {
    /// It lies after the instruction that is running.
    After,
    /// It lies at that instruction.
    At,
    /// Compiled code is running, which does not keep it up to date.
    Stale,
}

/// A frame with a name.
pub struct Call {
    pub script: Script,
    /// For a method in C that is one of Ruby's own, its native function.
    pub function: Option<Range<ElfAddress>>,
}

/// What has been read of one process's methods.
pub struct Names {
    file: File,
    iseqs: FunctionCache<Iseq>,
    methods: FunctionCache<(Arc<str>, Option<Range<ElfAddress>>)>,
}

impl Names {
    pub fn new(file: File) -> Self {
        let (iseqs, methods) = Default::default();
        Self { file, iseqs, methods }
    }

    /// Names `frames`, which are leaf first. `result` gets the reason why any is unknown.
    pub fn calls(
        &mut self,
        frames: &[ScriptFrame],
        top: Top,
        objects: Objects<'_>,
        result: &mut Result<(), Reason>,
    ) -> Vec<Call> {
        let (mut calls, mut clause_line) = (Vec::with_capacity(frames.len()), None);
        for raw in frames {
            let (mut call, is_clause) = self.call(raw, top, objects).unwrap_or_else(|reason| {
                *result = result.and(Err(reason));
                (Call { script: Script::unknown(Kind::Ruby), function: None }, false)
            });
            // From 3.4, a backtrace shows a clause as its method, with the clause's line.
            call.script.line = clause_line.take().unwrap_or(call.script.line);
            if is_clause && objects.layout.version >= 304 {
                clause_line = Some(call.script.line);
            } else {
                calls.push(call);
            }
        }
        calls
    }

    fn call(
        &mut self,
        raw: &ScriptFrame,
        top: Top,
        objects: Objects<'_>,
    ) -> Result<(Call, bool), Reason> {
        let Self { file, iseqs, methods } = self;
        if raw.flags & RUBY_IN_C != 0 {
            let read = || {
                let name = steadily(file, objects, |classes| c_method(classes, raw))?;
                Some((name.into(), file.function_at(raw.position)))
            };
            let (name, function) =
                methods.get_or_read(raw.function, raw.stamp, read).ok_or(Reason::ScriptGone)?;
            let script = Script { function: name.clone(), ..Script::unknown(Kind::Ruby) };
            return Ok((Call { script, function: function.clone() }, false));
        }
        let read = || steadily(file, objects, |classes| Iseq::read(classes, raw));
        let iseq = iseqs.get_or_read(raw.function, raw.stamp, read).ok_or(Reason::ScriptGone)?;
        let line = match if raw.flags & RUBY_TOP != 0 { top } else { Top::After } {
            Top::Stale => None,
            _ if raw.position > iseq.size => return Err(Reason::BadScriptFrame),
            Top::At => iseq.lines.at(raw.position),
            Top::After => iseq.lines.at(raw.position.saturating_sub(1)),
        };
        let script = Script { line: line.or(iseq.script.line), ..iseq.script.clone() };
        Ok((Call { script, function: None }, iseq.is_clause))
    }
}

/// The collector can move or free objects while they are read, so `read` must give the same twice.
fn steadily<T: PartialEq>(
    file: &File,
    objects: Objects<'_>,
    read: impl Fn(Classes<'_>) -> Option<T>,
) -> Option<T> {
    let once = || {
        let objects = Objects { memory: &PageCache::new(objects.memory), ..objects };
        read(Classes { objects, symbols: file.symbols(objects)? })
    };
    let first = once()?;
    once().filter(|second| *second == first)
}

fn c_method(classes: Classes<'_>, raw: &ScriptFrame) -> Option<String> {
    let name = symbols::name(classes.objects, classes.symbols, raw.function)?;
    let name = classes.prefix(raw.sp)? + &name;
    (classes.objects.stamp_class(raw.sp) == raw.stamp).then_some(name)
}
