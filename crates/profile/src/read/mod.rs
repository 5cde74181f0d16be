//! Reading a profile in any format, which its content tells.
//!
//! Folded stacks and Callgrind files are read line by line, so that memory follows what is distinct
//! in them. The other formats refer back and forth, and are read whole.

mod foreign;
mod unpack;

use std::io::Read;

use unpack::Content;

use crate::format::{callgrind, firefox, folded, pprof};
use crate::input::{Lines, utf8};
use crate::{Profile, ReadError};

/// How many bytes an input may unpack to, unless the user allows more.
pub const DEFAULT_INPUT_LIMIT: u64 = 512 << 20;

/// Reads a profile, gzipped or not, that unpacks to at most `limit` bytes.
pub fn read(input: impl Read, limit: u64) -> Result<Profile, ReadError> {
    let content = Content::of(input, limit)?;
    if let Some(what) = foreign::by_magic(&content.start) {
        return Err(ReadError::Foreign(what));
    }
    let may_be_binary = content.start.iter().any(is_control);
    let profile = match may_be_binary {
        true => read_bytes(&content.into_bytes()?, limit)?,
        false => read_text(content, limit)?,
    };
    if profile.sums_fit() { Ok(profile) } else { Err(ReadError::Overflow) }
}

fn read_bytes(data: &[u8], limit: u64) -> Result<Profile, ReadError> {
    let as_text = |text: &[u8]| read_text(Content::of(text, u64::MAX)?, limit);
    if let Some(text) = unpack::utf16(data) {
        return as_text(text.as_bytes());
    }
    let start = &data[..data.len().min(256)];
    let is_binary = start.iter().filter(|byte| is_control(byte)).count() * 8 > start.len();
    // A message starts with the number of a field. Tools write pprof's types or its time first.
    let is_like_pprof = matches!(data, [0x0a | 0x48, ..]);
    // pprof's first string is empty, so a whole file holds a zero byte. A name in a text file might.
    let as_pprof = match data.contains(&0) {
        true => pprof::read(data, limit),
        false => Err(ReadError::damaged("pprof", "it is cut short")),
    };
    match as_pprof {
        Err(ReadError::Damaged { .. }) if !is_binary => as_text(data),
        Err(ReadError::Damaged { .. }) if !is_like_pprof => {
            as_text(data).map_err(|_| ReadError::Foreign("binary data of an unknown kind"))
        }
        result => result,
    }
}

fn is_control(byte: &u8) -> bool {
    matches!(byte, 0..=8 | 14..=26)
}

fn read_text(mut content: Content<'_>, limit: u64) -> Result<Profile, ReadError> {
    let start = utf8(&content.start).replace('\r', "\n").replace('\u{feff}', "");
    let start = start.trim_start();
    let is_object = |text: &str| {
        text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '}']))
    };
    let result = if is_object(start) {
        firefox::read(utf8(&content.into_bytes()?).trim_start_matches('\u{feff}'), limit)
    } else if let Some(what) = foreign::by_first_line(start) {
        Err(ReadError::Foreign(what))
    } else if callgrind::recognizes(start) {
        return callgrind::read(Lines::new(&mut content.all, &content.start), limit);
    } else {
        folded::read(Lines::new(&mut content.all, &content.start), limit)
    };
    result.map_err(|error| match error {
        ReadError::Io(_) | ReadError::TooLarge(_) | ReadError::TooNew(_) => error,
        _ => foreign::by_look(start).map_or(error, ReadError::Foreign),
    })
}
