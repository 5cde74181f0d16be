//! Frames that hold still, read in user space: those of coroutines and greenlets, and any whose
//! variables are wanted.

use std::iter::successors;

use unspool_binary::ProcessAddress;
use unspool_profile::Kind;
use unspool_unwind::{End, FunctionCache, Reason, Script, Stack};

use super::code::Code;
use super::objects::Objects;
use crate::Locals;
use crate::types::python::PYTHON_OWNED_BY_C;

/// The most frames of one chain, since a damaged one can be a ring.
const MAX_FRAMES: usize = 1 << 16;
/// Only this many of the innermost frames have their variables read.
const MAX_FRAMES_WITH_LOCALS: usize = 256;

/// Where a frame has the height of its stack of values, or from 3.14 a pointer to the top.
const FRAME_STACK: u64 = 64;

/// Whether a generator or a coroutine can be resumed.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    NotStarted,
    Suspended,
    /// It is running, or has finished.
    Other,
}

impl Objects<'_> {
    /// `frame` and its callers, without those that run no code.
    pub fn callers(&self, frame: u64) -> Vec<u64> {
        let layout = self.layout;
        let next = |&frame: &u64| self.word(frame, layout.frame_previous).filter(|&it| it != 0);
        let runs_code = |&frame: &u64| {
            layout.minor_version < 12
                || self
                    .word(frame, layout.frame_owner)
                    .is_none_or(|it| (it as u8) < PYTHON_OWNED_BY_C)
        };
        successors(Some(frame).filter(|&it| it != 0), next)
            .take(MAX_FRAMES)
            .filter(runs_code)
            .collect()
    }

    /// The frames of the coroutine `outermost` and of what it awaits in turn, leaf first. If the
    /// last awaits something whose frames cannot be followed, the name of its type comes with them.
    pub fn awaits(&self, outermost: u64) -> (Vec<u64>, Option<String>) {
        let (mut frames, mut next, mut opaque) = (Vec::new(), Some(outermost), None);
        while let Some(generator) = next.filter(|_| frames.len() < MAX_FRAMES) {
            frames.push(self.frame_of(generator));
            let receiver = self.receiver(generator);
            next = receiver.and_then(|it| self.generator(it));
            opaque = receiver.filter(|_| next.is_none()).and_then(|it| self.type_name(it));
        }
        frames.reverse();
        (frames, opaque.filter(|name| !name.ends_with("FutureIter")))
    }

    /// The generator, coroutine or asynchronous generator that `object` is or stands for.
    pub fn generator(&self, mut object: u64) -> Option<u64> {
        // `anext` wraps what is a wrapper already.
        for _ in 0..3 {
            object = match &*self.type_name(object)? {
                "coroutine" | "generator" | "async_generator" => return Some(object),
                "coroutine_wrapper"
                | "async_generator_asend"
                | "async_generator_athrow"
                | "anext_awaitable" => self.pointer(object, 0)?,
                _ => return None,
            };
        }
        None
    }

    /// From 3.11.
    pub fn progress(&self, generator: u64) -> Option<Progress> {
        let state = self.word(self.frame_of(generator), 5u64.wrapping_neg())? as i8;
        Some(match (self.layout.minor_version, state) {
            (..=12, -2) | (13 | 14, -3) | (15.., 0) => Progress::NotStarted,
            (..=12, -1) | (13 | 14, -2 | -1) | (15.., 1..=3) => Progress::Suspended,
            _ => Progress::Other,
        })
    }

    /// Names `frames`, which are leaf first.
    pub fn stack(&self, frames: &[u64], codes: &mut FunctionCache<Code>) -> Stack {
        let mut end = if frames.len() < MAX_FRAMES {
            End::Complete
        } else {
            End::Incomplete(Reason::TooDeep)
        };
        let named = frames.iter().filter_map(|&frame| {
            self.script(frame, codes).unwrap_or_else(|reason| {
                end = End::Incomplete(reason);
                Some(Script::unknown(Kind::Python))
            })
        });
        Stack::of_scripts(named.collect::<Vec<_>>(), end)
    }

    /// The variables of `frames`, which are leaf first.
    pub fn locals(&self, frames: &[u64], codes: &mut FunctionCache<Code>) -> Locals {
        let with_variables =
            |&frame: &u64| Some((self.script(frame, codes).ok()??, self.variables(frame)));
        frames.iter().take(MAX_FRAMES_WITH_LOCALS).filter_map(with_variables).collect()
    }

    /// The frame, the name and the object of each variable of `frames`.
    pub fn references(
        &self,
        frames: &[u64],
        codes: &mut FunctionCache<Code>,
    ) -> Vec<(Script, String, u64)> {
        let of_frame = |&frame: &u64| {
            let (script, slots) = (self.script(frame, codes).ok()??, self.slots(frame)?);
            Some(slots.into_iter().map(move |(_, name, object)| (script.clone(), name, object)))
        };
        frames.iter().filter_map(of_frame).flatten().collect()
    }

    /// The code object that `frame` runs.
    pub fn code_of(&self, frame: u64) -> Option<u64> {
        Some(self.word(frame, self.layout.frame_code)? & !7)
    }

    /// Where a frame's variables start. Its stack of values follows them.
    pub fn slots_of(&self, frame: u64) -> u64 {
        frame.wrapping_add(match self.layout.minor_version {
            9 => 360,
            10 => 352,
            11..=13 => 72,
            _ => 80,
        })
    }

    fn script(
        &self,
        frame: u64,
        codes: &mut FunctionCache<Code>,
    ) -> Result<Option<Script>, Reason> {
        let mut read = || {
            let code = self.code_of(frame)?;
            let (stamp, position) = (self.stamp(code)?, self.position(frame, code)?);
            Some(codes.get_or_read(code, stamp, || self.code(code, stamp))?.script(position))
        };
        read().unwrap_or(Err(Reason::BadScriptFrame))
    }

    /// The same as `python_position` in `walk.h`.
    fn position(&self, frame: u64, code: u64) -> Option<u32> {
        let layout = self.layout;
        let number = |offset| self.memory.read_u32(ProcessAddress(frame).plus(offset));
        if layout.minor_version <= 10 {
            return Some(
                number(layout.frame_instruction)? << u32::from(layout.minor_version == 10),
            );
        }
        let start = match layout.code_copies {
            0 => code.wrapping_add(layout.code_instructions),
            copies => {
                self.word(self.word(code, copies)?, 8 + 8 * u64::from(number(layout.frame_copy)?))?
            }
        };
        let position = self.word(frame, layout.frame_instruction)?.wrapping_sub(start);
        Some(i32::try_from(position.cast_signed()).ok()?.cast_unsigned())
    }

    /// A generator holds its own frame.
    fn frame_of(&self, generator: u64) -> u64 {
        let offset = if self.layout.minor_version == 11 { 64 } else { 56 };
        generator.wrapping_add(self.layout.object_header + offset)
    }

    /// What a suspended generator waits for, in `await` or `yield from`.
    fn receiver(&self, generator: u64) -> Option<u64> {
        let (frame, minor) = (self.frame_of(generator), self.layout.minor_version);
        // The `RESUME` that comes next says how it was suspended. Up to 3.12 a frame points before it.
        let next = self.word(frame, self.layout.frame_instruction)?;
        let argument = self.word(next, if minor <= 12 { 3 } else { 1 })?;
        if self.progress(generator)? != Progress::Suspended || argument & 3 < 2 {
            return None;
        }
        let stack = self.word(frame, FRAME_STACK)?;
        let top = if minor >= 14 {
            stack
        } else {
            self.slots_of(frame).wrapping_add(8 * u64::from(stack as u32))
        };
        // From 3.15 an index lies above the receiver.
        let depth: u64 = if minor >= 15 { 16 } else { 8 };
        Some(self.word(top, depth.wrapping_neg())? & !3)
    }
}
