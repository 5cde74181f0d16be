//! Folded stacks: frames from the root, joined by `;`, then a space and a weight.

mod write;

pub(super) use write::{frame_text, lines, write};
