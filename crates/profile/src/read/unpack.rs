//! From a file as people have it to its plain bytes, as a stream.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;

use crate::ReadError;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// How much of a file is looked at to tell its format.
const START_BYTES: usize = 64 << 10;

/// A file's content, and a copy of its start.
pub struct Content<'a> {
    pub start: Vec<u8>,
    pub all: Box<dyn BufRead + 'a>,
}

impl<'a> Content<'a> {
    /// Two layers of gzip come off, since people compress pprof files again.
    pub fn of(input: impl Read + 'a, limit: u64) -> Result<Self, ReadError> {
        let mut content = Self::of_layer(input, limit)?;
        for _ in 0..2 {
            if content.start.starts_with(GZIP_MAGIC) {
                content = Self::of_layer(Gzip(MultiGzDecoder::new(content.all)), limit)?;
            }
        }
        Ok(content)
    }

    fn of_layer(input: impl Read + 'a, limit: u64) -> Result<Self, ReadError> {
        let (mut input, mut start) = (Limited { input, limit, read: 0 }, Vec::new());
        input.by_ref().take(START_BYTES as u64).read_to_end(&mut start)?;
        let all = BufReader::with_capacity(START_BYTES, Cursor::new(start.clone()).chain(input));
        Ok(Self { start, all: Box::new(all) })
    }

    pub fn into_bytes(mut self) -> Result<Vec<u8>, ReadError> {
        let mut bytes = Vec::new();
        self.all.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Fails where [`io::Take`] would pretend that the file had ended.
struct Limited<R> {
    input: R,
    limit: u64,
    read: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.read += length as u64;
        match self.read > self.limit {
            true => Err(io::Error::other(ReadError::TooLarge(self.limit))),
            false => Ok(length),
        }
    }
}

/// Says that an error is gzip's.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |cause: &str| io::Error::other(ReadError::damaged("gzip", cause));
        self.0.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => damaged("it is cut short"),
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => damaged(&error.to_string()),
            _ => error,
        })
    }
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
