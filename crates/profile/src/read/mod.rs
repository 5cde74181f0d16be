//! Reading a profile in any format, which its content tells.
//!
//! Folded stacks, Callgrind files and the text of `perf script` are read line by line, so that memory
//! follows what is distinct in them. The other formats refer back and forth, and are read whole.

mod foreign;
mod unpack;

use std::io::Read;

use serde::Deserialize;
use serde::de::IgnoredAny;
use unpack::Content;

use crate::format::{callgrind, firefox, folded, perf, pprof, speedscope};
use crate::input::{Lines, utf8};
use crate::{Profile, ReadError};

/// How many bytes an input may unpack to, unless the user allows more.
pub const DEFAULT_INPUT_LIMIT: u64 = 512 << 20;

/// Reads a profile, gzipped or not, that unpacks to at most `limit` bytes.
pub fn read(input: impl Read, limit: u64) -> Result<Profile, ReadError> {
    read_with(input, limit, |_| Err(ReadError::Foreign("perf's own data")))
}

/// Like [`read`], and gives the bytes of a `perf.data` to `read_perf_data`.
pub fn read_with(
    input: impl Read,
    limit: u64,
    read_perf_data: impl FnOnce(&[u8]) -> Result<Profile, ReadError>,
) -> Result<Profile, ReadError> {
    let content = Content::of(input, limit)?;
    let is_binary = content.start.iter().take(16).any(is_control) || content.start.len() <= 8;
    if is_binary
        && [&b"PERFILE"[..], b"PERFFILE", b"2ELIFREP"]
            .iter()
            .any(|it| content.start.starts_with(it))
    {
        return read_perf_data(&content.into_bytes()?);
    }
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
        read_json(utf8(&content.into_bytes()?).trim_start_matches('\u{feff}'), limit)
    } else if let Some(what) = foreign::by_first_line(start) {
        Err(ReadError::Foreign(what))
    } else if perf::script::recognizes(start) {
        return perf::script::read(Lines::new(&mut content.all, &content.start), limit);
    } else if callgrind::recognizes(start) {
        return callgrind::read(Lines::new(&mut content.all, &content.start), limit);
    } else {
        folded::read(Lines::new(&mut content.all, &content.start), limit)
    };
    result.map_err(|error| match error {
        ReadError::Io(_) | ReadError::TooLarge(_) | ReadError::TooNew(_) => error,
        ReadError::Unsupported(_) => error,
        _ => foreign::by_look(start).map_or(error, ReadError::Foreign),
    })
}

fn read_json(text: &str, limit: u64) -> Result<Profile, ReadError> {
    #[derive(Deserialize)]
    struct Keys {
        profiles: Option<IgnoredAny>,
    }
    let Keys { profiles } = serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => ReadError::damaged("JSON", "it is cut short"),
        false => ReadError::damaged("JSON", error),
    })?;
    if profiles.is_some() { speedscope::read(text, limit) } else { firefox::read(text, limit) }
}
