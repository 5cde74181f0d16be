//! Folded stacks: frames from the root, joined by `;`, then a space and a weight.

mod read;
mod write;

pub(crate) use read::read;
pub(crate) use write::{Lines, frame_texts, write};
