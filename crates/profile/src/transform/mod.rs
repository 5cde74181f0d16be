//! Profiles made from other profiles.

mod filter;
pub(crate) mod frames;
mod merge;
mod pattern;
mod rewrite;

pub use merge::MergeError;
pub use pattern::{Matches, Pattern, Reading};
pub use rewrite::SourceFrame;
