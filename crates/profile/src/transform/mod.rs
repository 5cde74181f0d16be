//! Profiles made from other profiles.

mod filter;
mod merge;
mod rewrite;

pub use filter::Pattern;
pub use merge::MergeError;
pub use rewrite::SourceFrame;
