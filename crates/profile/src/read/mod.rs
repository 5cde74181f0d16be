//! Reading a profile in any format, which its content tells.

mod decode;

use std::io::{self, Read};

pub(crate) use decode::{lines, utf8};

use crate::Profile;
use crate::format::{callgrind, firefox, folded, pprof};
use crate::text::{bytes, printable, shortened};

/// How many bytes an input may unpack to, unless the user allows more.
pub const DEFAULT_INPUT_LIMIT: u64 = 512 << 20;

/// Why an input is not a profile.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It holds nothing.
    #[error("it is empty")]
    Empty,
    /// It unpacks to more than this many bytes.
    #[error("it unpacks to more than {}\nIf that is expected, raise --max-input.", bytes(*.0 as f64))]
    TooLarge(u64),
    /// It is something else.
    #[error(
        "it is {0}\nunspool reads pprof, folded stacks, Callgrind files and its own Firefox files."
    )]
    Foreign(&'static str),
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
    pub(crate) fn damaged(format: &'static str, cause: impl ToString) -> Self {
        Self::Damaged { format, cause: shortened(&printable(&cause.to_string()), 200).into_owned() }
    }
}

/// A piece of the input, fit for an error message.
pub(crate) fn quoted(text: &str) -> String {
    format!("`{}`", printable(&shortened(text, 60)))
}

/// Reads a profile, gzipped or not, that unpacks to at most `limit` bytes.
pub fn read(input: impl Read, limit: u64) -> Result<Profile, ReadError> {
    let data = decode::unpack(input, limit)?;
    let profile = parse(&data, limit)?;
    if profile.sums_fit() { Ok(profile) } else { Err(ReadError::Overflow) }
}

fn parse(data: &[u8], limit: u64) -> Result<Profile, ReadError> {
    const OTHERS: [(&[u8], &str); 7] = [
        (b"PERFILE2", "perf's own data, which `perf script` and a stack collapser can fold"),
        (b"\x7fELF", "an executable or a core file"),
        (b"<!doctype", "a web page"),
        (b"<?xml", "a picture or other XML"),
        (b"\x28\xb5\x2f\xfd", "compressed with zstd, so pipe it through `zstdcat`"),
        (b"\xfd7zXZ", "compressed with xz, so pipe it through `xzcat`"),
        (b"PK\x03\x04", "a zip archive"),
    ];
    let starts_with =
        |magic: &[u8]| data.get(..magic.len()).is_some_and(|d| d.eq_ignore_ascii_case(magic));
    if let Some((_, what)) = OTHERS.iter().find(|(magic, _)| starts_with(magic)) {
        return Err(ReadError::Foreign(what));
    }
    if let Some(text) = decode::utf16(data) {
        return parse_text(&text, limit);
    }
    // pprof's first string is empty, so it always holds a zero byte. A name in a text file might.
    if !data.contains(&0) {
        return parse_text(&utf8(data), limit).map_err(|error| match data {
            [0x0a | 0x48, ..] if is_binary(data) => ReadError::damaged("pprof", "it is cut short"),
            _ => error,
        });
    }
    pprof::read(data, limit).or_else(|error| match error {
        ReadError::Damaged { .. } if !is_binary(data) => parse_text(&utf8(data), limit),
        error => Err(error),
    })
}

/// Whether it starts with more control characters than a text would.
fn is_binary(data: &[u8]) -> bool {
    let start = &data[..data.len().min(256)];
    let controls = start.iter().filter(|byte| matches!(byte, 0..=8 | 14..=26));
    controls.count() * 8 > start.len()
}

fn parse_text(text: &str, limit: u64) -> Result<Profile, ReadError> {
    let text = text.trim_start_matches('\u{feff}');
    let start = text.trim_start();
    if start.is_empty() {
        Err(ReadError::Empty)
    } else if start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '}']))
    {
        firefox::read(text, limit)
    } else if callgrind::recognizes(text) {
        callgrind::read(text, limit)
    } else {
        folded::read(text)
    }
}

/// Bounds the memory of formats in which a few bytes can stand for many frames.
pub(crate) struct Budget {
    limit: u64,
    spent: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { limit, spent: 0 }
    }

    /// Accounts for `count` values of type `T`.
    pub fn spend<T>(&mut self, count: usize) -> Result<(), ReadError> {
        self.spent = self.spent.saturating_add(count.saturating_mul(size_of::<T>()) as u64);
        if self.spent > self.limit { Err(ReadError::TooLarge(self.limit)) } else { Ok(()) }
    }
}
