//! From a file as people have it to plain bytes, and from those to lines.

use std::borrow::Cow;
use std::fmt::Write;
use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;

use super::ReadError;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// The content of `input`. Two layers of gzip come off, since people compress pprof files again.
pub fn unpack(input: impl Read, limit: u64) -> Result<Vec<u8>, ReadError> {
    let mut data = at_most(input, limit)?.ok_or(ReadError::TooLarge(limit))?;
    for _ in 0..2 {
        if data.starts_with(GZIP_MAGIC) {
            data = at_most(MultiGzDecoder::new(&data[..]), limit)
                .map_err(|error| match error.kind() {
                    io::ErrorKind::UnexpectedEof => ReadError::damaged("gzip", "it is cut short"),
                    _ => ReadError::damaged("gzip", error),
                })?
                .ok_or(ReadError::TooLarge(limit))?;
        }
    }
    Ok(data)
}

fn at_most(input: impl Read, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let mut data = Vec::new();
    input.take(limit.saturating_add(1)).read_to_end(&mut data)?;
    Ok((data.len() as u64 <= limit).then_some(data))
}

/// The text, if it starts with a byte-order mark of UTF-16, as what PowerShell redirects does.
pub fn utf16(data: &[u8]) -> Option<String> {
    let unit = match data {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return None,
    };
    let units = data.as_chunks().0.iter().copied().map(unit);
    Some(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}

/// The text, with `\xNN` for each byte that is not UTF-8, so that different names stay different.
pub fn utf8(data: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(data) {
        return text.into();
    }
    let mut text = String::with_capacity(data.len());
    for chunk in data.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text.into()
}

/// The lines that are not blank, with their numbers. Files that were joined have several marks of
/// byte order, and one from an old editor may end its lines with a carriage return alone.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let end = if text.trim_end().contains('\n') { '\n' } else { '\r' };
    let lines = text.split(end).map(|line| line.trim_start_matches('\u{feff}'));
    let lines = lines.map(|line| line.trim_end_matches(|c: char| c.is_whitespace() || c == '\x1a'));
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}
