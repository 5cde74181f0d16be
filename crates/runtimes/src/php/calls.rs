//! A walk's raw frames as the calls that PHP's own backtrace has.

use unspool_binary::ProcessAddress;
use unspool_profile::Kind;
use unspool_target::Memory;
use unspool_unwind::slots::ScriptFrame;
use unspool_unwind::{FunctionCache, Reason, Script, mix};

use super::functions::{Function, Identity, Position};
use crate::types::php::{
    PHP_CODE, PHP_DELEGATES, PHP_FIBER, PHP_FROM_C, PHP_GENERATOR, PHP_HAS_THIS, PHP_INTERNAL,
    PHP_KIND, PHP_SOURCE, PHP_UNREAD, PhpLayout, ZEND_FRAMELESS_ICALL_0, ZEND_FRAMELESS_ICALL_3,
    ZEND_INCLUDE_OR_EVAL,
};

/// How a call came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The VM made it, or it is a generator that waits for another.
    Vm,
    /// C code called a script, and `execute_ex` to run it.
    Entry,
    /// C code called an internal function.
    Native,
    /// It is no call, but the bottom of a fiber.
    Fiber,
}

/// One frame of PHP's.
#[derive(Clone, Debug)]
pub struct Call {
    pub script: Script,
    /// An internal function that it is calling without a frame.
    pub frameless: Option<Script>,
    pub origin: Origin,
    pub is_generator: bool,
}

/// Names the calls of one process.
pub struct Calls {
    /// By the addresses of their strings. Those tell apart names that have one hash.
    placed: FunctionCache<Function>,
    /// By their stamps alone, since each request can put a function at another address, and free it.
    functions: FunctionCache<Function>,
    /// The address of the table of functions that need no frame, and those that have been read.
    frameless: (Option<u64>, FunctionCache<Function>),
}

impl Calls {
    pub fn new(frameless: Option<u64>) -> Self {
        let (placed, functions, known) = Default::default();
        Self { placed, functions, frameless: (frameless, known) }
    }

    /// The calls of `raw`, leaf first, and whether all have names.
    pub fn name(
        &mut self,
        layout: &PhpLayout,
        raw: &[ScriptFrame],
        memory: &dyn Memory,
    ) -> (Vec<Call>, Result<(), Reason>) {
        let (mut read, mut source) = (Vec::with_capacity(raw.len()), Identity::default());
        for frame in raw {
            if frame.flags == PHP_SOURCE {
                (source.file, source.first_line) = (frame.sp, frame.position);
            } else {
                read.push((frame.flags, self.function(layout, frame, source, memory)));
            }
        }
        // From here on, callers come first.
        read.reverse();
        read.chunk_by_mut(|a, b| a.0 & b.0 & PHP_DELEGATES != 0).for_each(<[_]>::reverse);

        let (mut calls, mut result) = (Vec::<Call>::with_capacity(read.len()), Ok(()));
        let mut loader = None;
        for (flags, (function, (line, detail))) in read {
            let origin = match (flags & PHP_KIND, flags & (PHP_FROM_C | PHP_DELEGATES)) {
                (PHP_FIBER, _) => Origin::Fiber,
                (PHP_INTERNAL, PHP_FROM_C) => Origin::Native,
                (_, PHP_FROM_C) if function.as_ref().is_some_and(|it| it.file.is_none()) => {
                    Origin::Native
                }
                (_, PHP_FROM_C) => Origin::Entry,
                _ => Origin::Vm,
            };
            let script = function.map(|function| script(&function, line, loader)).or_else(|| {
                let is_eval = flags & PHP_KIND == PHP_CODE && loader == Some("eval");
                evaluated(&calls.last().filter(|_| is_eval)?.script, line)
            });
            let script = script.unwrap_or_else(|| {
                result = Err(Reason::ScriptGone);
                Script::unknown(Kind::Php)
            });
            // An observer, such as a tracer's, gives such a function a frame after all.
            calls.last_mut().and_then(|caller| caller.frameless.take_if(|it| *it == script));
            let frameless = self.frameless(layout, detail, memory);
            calls.push(Call {
                script,
                frameless,
                origin,
                is_generator: flags & PHP_GENERATOR != 0,
            });
            loader = loader_in(detail);
        }
        calls.reverse();
        (calls, result)
    }

    fn function(
        &mut self,
        layout: &PhpLayout,
        frame: &ScriptFrame,
        source: Identity,
        memory: &dyn Memory,
    ) -> (Option<Function>, Position) {
        let has_this = frame.flags & PHP_HAS_THIS != 0;
        let source = match frame.flags & PHP_KIND {
            PHP_UNREAD => {
                let found = Function::lasting(layout, (frame.function, frame.sp), has_this, memory);
                return found.map_or_else(Default::default, |(function, at)| (Some(function), at));
            }
            PHP_INTERNAL | PHP_FIBER => Identity::default(),
            _ => source,
        };
        let identity = Identity { name: frame.function, class: frame.sp, ..source };
        let read = || {
            let found =
                Function::named(identity, has_this, memory).filter(|it| it.stamp == frame.stamp);
            let first = self.functions.get_or_read(has_this.into(), frame.stamp, || found.clone());
            found.or_else(|| first.cloned())
        };
        let place =
            [identity.name, identity.class, identity.file].into_iter().fold(has_this.into(), mix);
        let function = self.placed.get_or_read(place, frame.stamp, read);
        (function.cloned(), (frame.position, frame.detail))
    }

    /// The function that an opline with this `detail` calls, if that needs no frame.
    fn frameless(
        &mut self,
        layout: &PhpLayout,
        detail: u16,
        memory: &dyn Memory,
    ) -> Option<Script> {
        let [index, ZEND_FRAMELESS_ICALL_0..=ZEND_FRAMELESS_ICALL_3] = detail.to_le_bytes() else {
            return None;
        };
        let (table, known) = &mut self.frameless;
        let read = || {
            let table = ProcessAddress(memory.read_u64(ProcessAddress((*table)?))?);
            let address = memory.read_u64(table.plus(8 * u64::from(index)))?;
            Some(Function::lasting(layout, (address, 0), false, memory)?.0)
        };
        Some(script(known.get_or_read(index.into(), 0, read)?, 0, None))
    }
}

/// The word by which an opline with this `detail` loads code.
fn loader_in(detail: u16) -> Option<&'static str> {
    let [kind, ZEND_INCLUDE_OR_EVAL] = detail.to_le_bytes() else { return None };
    let words = ["eval", "include", "include_once", "require", "require_once"];
    words.get(kind.trailing_zeros() as usize).copied()
}

/// The top level of a file is named by its `loader`.
fn script(function: &Function, line: u32, loader: Option<&str>) -> Script {
    Script {
        kind: Kind::Php,
        function: function.name.clone().unwrap_or_else(|| loader.unwrap_or("{main}").into()),
        file: function.file.clone(),
        line: known(line),
        first_line: known(function.first_line),
    }
}

/// The code that `caller` has passed to `eval`. Its file's name is freed with it, but is known.
fn evaluated(caller: &Script, line: u32) -> Option<Script> {
    let file = format!("{}({}) : eval()'d code", caller.file.as_ref()?, caller.line?).into();
    let (function, line) = ("eval".into(), known(line));
    Some(Script { kind: Kind::Php, function, file: Some(file), line, first_line: Some(1) })
}

fn known(line: u32) -> Option<u32> {
    (line != 0).then_some(line)
}
