//! From bytes to lines of text, one at a time.

use std::borrow::Cow;
use std::fmt::Write;
use std::io::BufRead;

use super::ReadError;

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

/// The lines of a text, of which only one is in memory at a time.
pub struct Lines<'a> {
    input: &'a mut dyn BufRead,
    end: u8,
}

impl<'a> Lines<'a> {
    /// `start` is a copy of the start of `input`. It shows whether an old editor has ended the
    /// lines with a carriage return alone.
    pub fn new(input: &'a mut dyn BufRead, start: &[u8]) -> Self {
        let start = start.trim_ascii_end();
        let end = if start.contains(&b'\r') && !start.contains(&b'\n') { b'\r' } else { b'\n' };
        Self { input, end }
    }

    /// Calls `take` with the number and the text of each line that is not blank.
    pub fn each(
        self,
        take: impl FnMut(usize, &str) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        self.read(false, take)
    }

    /// The same for the output of a tool that ends every line, so that one without an end is cut.
    pub fn each_whole(
        self,
        take: impl FnMut(usize, &str) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        self.read(true, take)
    }

    fn read(
        self,
        needs_ends: bool,
        mut take: impl FnMut(usize, &str) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let (mut number, mut bytes) = (0, Vec::new());
        while self.input.read_until(self.end, &mut bytes)? > 0 {
            number += 1;
            if needs_ends && bytes.last() != Some(&self.end) && bytes != b"\x1a" {
                let cause = "the last line has no end, so the text is cut short".to_owned();
                return Err(ReadError::Line { number, cause });
            }
            let text = utf8(&bytes);
            // Files that were joined have several marks of byte order, and DOS ends one in Ctrl-Z.
            let line = text.trim_start_matches('\u{feff}');
            let line = line.trim_end_matches(|c: char| c.is_whitespace() || c == '\x1a');
            if !line.is_empty() {
                take(number, line)?;
            }
            bytes.clear();
        }
        Ok(())
    }
}
