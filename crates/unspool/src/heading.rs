//! The headings in `--help` that several commands share.
//!
//! They appear in the order of their first flags. `next_help_heading` holds for every later flag of
//! the command, also outside its structure, so a command's positional arguments come first.

pub const SAMPLE: &str = "What to sample";
pub const EXAMINE: &str = "What to examine";
pub const MEASURE: &str = "What to measure (by default, CPU time)";
pub const TIMING: &str = "When and how to sample";
pub const PRINT: &str = "What to print";
pub const FILTER: &str = "Filtering the profile";
pub const OUTPUT: &str = "Writing profiles";
pub const LOOKUP: &str = "Finding symbols and files";
