//! What the runtimes have read of a thread, and what they are told of its process.

use std::mem::offset_of;
use std::ops::Range;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::slots::{CAN_RESUME, Descriptor, Descriptors, ReadingHead, ScriptFrame, State};
use crate::{End, Reason};

/// What the runtimes read of one thread, at one moment. The default says that they did not run.
#[derive(Clone, Debug)]
pub struct Reading {
    pub(crate) head: ReadingHead,
    pub(crate) frames: Vec<ScriptFrame>,
}

impl Default for Reading {
    fn default() -> Self {
        Self { head: ReadingHead::new_zeroed(), frames: Vec::new() }
    }
}

impl Reading {
    /// Reads the runtime words of a sample.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut head = ReadingHead::new_zeroed();
        // The states that come after the last slot in use are left out.
        let present = bytes.get(offset_of!(ReadingHead, present)).copied().unwrap_or(0);
        let slots = (u8::BITS - present.leading_zeros()) as usize;
        let size = offset_of!(ReadingHead, states) + slots * size_of::<State>();
        let Some((room, (start, rest))) =
            head.as_mut_bytes().get_mut(..size).zip(bytes.split_at_checked(size))
        else {
            return Self::default();
        };
        room.copy_from_slice(start);
        let frames = rest.chunks_exact(size_of::<ScriptFrame>());
        Self { head, frames: frames.flat_map(ScriptFrame::read_from_bytes).collect() }
    }

    /// One that is about to start.
    pub(crate) fn of(descriptors: Option<&Descriptors>) -> Self {
        let mut reading = Self::default();
        if let Some(descriptors) = descriptors {
            reading.head.serial = descriptors.serial;
            reading.head.present = descriptors.present as u8;
        }
        reading
    }

    /// Has user space carry it on. A runtime that can resume joins in, if the kernel left it out.
    pub(crate) fn resume(&mut self, descriptors: Option<&Descriptors>) {
        let serial = descriptors.map_or(0, |descriptors| descriptors.serial);
        if self.head.serial != serial {
            *self = Self::default();
        }
        (self.head.serial, self.head.resumed) = (serial, 1);
        for (slot, descriptor) in descriptors.iter().flat_map(|it| it.slots.iter().enumerate()) {
            self.head.present |= u8::from(descriptor.flags & CAN_RESUME != 0) << slot;
        }
    }

    /// The frames, leaf first, and the variables of the runtime that has `slot` in `descriptors`,
    /// if it was read.
    pub fn of_slot(
        &self,
        descriptors: &Descriptors,
        slot: usize,
    ) -> Option<(Vec<ScriptFrame>, &State)> {
        let was_read = self.head.serial == descriptors.serial && self.head.present >> slot & 1 == 1;
        let own = self.frames.iter().filter(|frame| usize::from(frame.slot) == slot);
        was_read.then(|| (own.copied().collect(), &self.head.states[slot]))
    }

    /// Why frames are missing, if it was made with `descriptors`.
    pub fn failure(&self, descriptors: &Descriptors) -> Option<Reason> {
        End::from_code(self.head.end)?.reason().filter(|_| self.head.serial == descriptors.serial)
    }
}

impl Descriptor {
    /// Says that a runtime claims the native `code`, and gives its C file `words`.
    pub fn new<T: IntoBytes + Immutable>(code: Range<u64>, flags: u8, words: &T) -> Self {
        let (code_start, code_size) = (code.start, code.end.wrapping_sub(code.start));
        let mut descriptor = Self { code_start, code_size, flags, ..Self::new_zeroed() };
        words.write_to_prefix(descriptor.words.as_mut_bytes()).expect("its C file checks the size");
        descriptor
    }
}

impl State {
    /// These variables, as the structure that their runtime keeps in them.
    pub fn view<T: FromBytes>(&self) -> T {
        T::read_from_prefix(self.as_bytes()).expect("its C file checks the size").0
    }
}

impl ScriptFrame {
    /// The same, at another stack address.
    pub fn at(self, sp: u64) -> Self {
        Self { sp, ..self }
    }
}

/// Adds a word to a stamp, as `mix` in `walker/runtime.h` does.
pub fn mix(stamp: u64, word: u64) -> u64 {
    let stamp = (stamp ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    stamp ^ stamp >> 32
}
