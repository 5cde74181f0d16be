//! Profiles made from other profiles.

mod filter;
mod merge;
mod pattern;
mod rewrite;

pub use merge::MergeError;
pub use pattern::{Matches, Pattern, Reading};
pub use rewrite::SourceFrame;
