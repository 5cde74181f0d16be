//! Why an input is not a profile.

use std::io;

use crate::text::{bytes, printable, shortened};

const FORMATS: &str = "unspool reads pprof, folded stacks, perf.data, the text of `perf script`, and \
     the files of Callgrind, speedscope and the Firefox Profiler.";

/// Why an input is not a profile.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It cannot be read.
    #[error(transparent)]
    Io(io::Error),
    /// It holds nothing.
    #[error("it is empty")]
    Empty,
    /// It unpacks to more than this many bytes.
    #[error("it unpacks to more than {}\nIf that is expected, raise --max-input.", bytes(*.0 as f64))]
    TooLarge(u64),
    /// It is something else.
    #[error("it is {0}\n{FORMATS}")]
    Foreign(&'static str),
    /// It is in a version or a variant of a known format that is not read. This completes "it is".
    #[error("it is {}", printable(.0))]
    Unsupported(String),
    /// It is text of an unknown kind. The cause says why its first line is no folded stack.
    #[error("it is in no format that unspool knows; as folded stacks, {0}\n{FORMATS}")]
    Unknown(Box<Self>),
    /// A line of a text format is wrong.
    #[error("line {number}: {cause}")]
    Line {
        /// Counted from one.
        number: usize,
        /// What is wrong with it.
        cause: String,
    },
    /// It breaks the rules of its format.
    #[error("it is not a valid {format} file: {cause}")]
    Damaged {
        /// The format that it seems to be in.
        format: &'static str,
        /// What is wrong with it.
        cause: String,
    },
    /// A later release wrote it, in a way that this one would misread.
    #[error("it has version {0} of unspool's own data\nRead it with a later release of unspool.")]
    TooNew(u32),
    /// Its values cannot be added up.
    #[error("its weights add up to more than {}", i64::MAX - 1)]
    Overflow,
}

impl ReadError {
    /// The error for a file that breaks the rules of `format`.
    pub fn damaged(format: &'static str, cause: impl ToString) -> Self {
        Self::Damaged { format, cause: shortened(&printable(&cause.to_string()), 200).into_owned() }
    }
}

/// A reader that unpacks can only return an `io::Error`, so it puts its own error inside one.
impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

/// A piece of the input, fit for an error message.
pub(crate) fn quoted(text: &str) -> String {
    format!("`{}`", printable(&shortened(text, 60)))
}
