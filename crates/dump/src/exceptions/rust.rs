//! The message of a Rust panic that has aborted its program.
//!
//! The standard library's panic handler keeps its payload in its own frame. That is either a
//! `&'static str`, or a `String` into which the message was formatted for printing.

use unspool_binary::ProcessAddress;
use unspool_runtimes::Exception;
use unspool_target::{Memory, Target};
use unspool_unwind::Stack;

use super::MAX_MESSAGE;
use crate::names::Names;

/// Only the innermost frames are searched.
const MAX_FRAMES: usize = 64;

/// The outermost panic is the first. Any other has come of it.
pub fn panic(target: &Target, stack: &Stack, names: &mut Names<'_>) -> Option<Exception> {
    let is_handler = |name: &str| {
        name.starts_with("std::panicking::")
            && (name.contains("panic_handler::{") || name.contains("<&str>::{"))
    };
    let mut frames = stack.frames.iter().take(MAX_FRAMES).rev();
    let handler =
        frames.find(|frame| names.function(frame.address()).is_some_and(|it| is_handler(&it)))?;
    // The payload is the frame's only variable, so at most a word of padding comes before it.
    let message =
        handler.sp().and_then(|sp| payload(target, sp).or_else(|| payload(target, sp.plus(8))));
    Some(Exception { class: "panic".into(), message })
}

fn payload(target: &Target, address: ProcessAddress) -> Option<String> {
    let word = |index: u64| target.read_u64(address.plus(8 * index));
    match [word(0)?, word(1)?, word(2)?] {
        [room, text, length]
            if (1..=room).contains(&length) && room < 1 << 32 && is_heap(target, text) =>
        {
            read(target, text, length)
        }
        [text, length, _] if target.file_at(ProcessAddress(text)).is_some() => {
            read(target, text, length)
        }
        _ => None,
    }
}

fn is_heap(target: &Target, address: u64) -> bool {
    target.mapping_at(ProcessAddress(address)).is_some_and(|mapping| mapping.writable)
}

fn read(target: &Target, text: u64, length: u64) -> Option<String> {
    let mut bytes = vec![0; usize::try_from(length).ok().filter(|&it| it <= MAX_MESSAGE)?];
    target.read(ProcessAddress(text), &mut bytes)?;
    String::from_utf8(bytes).ok()
}
