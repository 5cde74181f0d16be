//! Turning a compressed or piped core into a file that can be read in any order.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ruzstd::decoding::StreamingDecoder;

use super::headers::identify;
use crate::Error;

const CHUNK: usize = 128 << 10;
/// `xz -9` needs 65 MB. The limit keeps a damaged header from choosing an allocation's size.
const XZ_MEMORY_KB: u32 = 256 << 10;

/// The core as a plain file, and what was wrong with its compression.
pub fn plain(input: File) -> Result<(File, Vec<String>), Error> {
    let mut magic = Vec::new();
    (&input).take(4).read_to_end(&mut magic)?;
    let copy = match magic.as_slice() {
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => copy_zstd,
        [0x04, 0x22, 0x4d, 0x18] => copy_lz4,
        [0xfd, b'7', b'z', b'X'] => copy_xz,
        [0x1f, 0x8b, ..] => copy_gzip,
        _ if input.metadata()?.is_file() => return Ok((input, Vec::new())),
        _ => |input: &mut dyn BufRead, spool: &mut Spool| io::copy(input, spool).map(drop),
    };
    // `/tmp` is often kept in memory, and cores are large.
    let chosen = std::env::var_os("TMPDIR").map(PathBuf::from);
    let file_in = |folder: &PathBuf| unspool_caller::as_caller(|| tempfile::tempfile_in(folder));
    let roomy = || Some(PathBuf::from("/var/tmp")).filter(|at| file_in(at).is_ok());
    let folder = chosen.or_else(roomy).unwrap_or_else(std::env::temp_dir);
    let cannot_unpack = |cause| Error::Unpack { folder: folder.clone(), cause };
    let file = file_in(&folder).map_err(cannot_unpack)?;

    let mut spool = Spool { file, length: 0, start: Vec::new(), failure: None };
    let input = &mut BufReader::with_capacity(CHUNK, Cursor::new(magic).chain(input));
    let damage = copy(input, &mut spool).err().map(|error| format!("badly compressed ({error})"));
    if let Some(cause) = spool.failure {
        return Err(cannot_unpack(cause));
    }
    spool.file.set_len(spool.length).map_err(cannot_unpack)?;
    match (identify(&spool.start), damage) {
        (Err(_), Some(damage)) if spool.length == 0 => Err(Error::Damaged(damage)),
        (identity, damage) => identity.map(|_| (spool.file, damage.into_iter().collect())),
    }
}

fn copy_zstd(input: &mut dyn BufRead, spool: &mut Spool) -> io::Result<()> {
    use ruzstd::decoding::errors::FrameDecoderError::ReadFrameHeaderError;
    use ruzstd::decoding::errors::ReadFrameHeaderError::SkipFrame;
    while !input.fill_buf()?.is_empty() {
        let to_skip = match StreamingDecoder::new(&mut *input) {
            Ok(frame) => copy_in_chunks(frame, spool).map(|()| 0)?,
            Err(ReadFrameHeaderError(SkipFrame { length, .. })) => length,
            Err(error) => return Err(io::Error::other(error)),
        };
        io::copy(&mut input.take(to_skip.into()), &mut io::sink())?;
    }
    Ok(())
}

fn copy_lz4(input: &mut dyn BufRead, spool: &mut Spool) -> io::Result<()> {
    while !input.fill_buf()?.is_empty() {
        copy_in_chunks(lz4_flex::frame::FrameDecoder::new(&mut *input), spool)?;
    }
    Ok(())
}

fn copy_xz(input: &mut dyn BufRead, spool: &mut Spool) -> io::Result<()> {
    copy_in_chunks(lzma_rust2::XzReader::new_mem_limit(input, true, XZ_MEMORY_KB), spool)
}

fn copy_gzip(input: &mut dyn BufRead, spool: &mut Spool) -> io::Result<()> {
    copy_in_chunks(flate2::bufread::MultiGzDecoder::new(input), spool)
}

fn copy_in_chunks(input: impl Read, spool: &mut Spool) -> io::Result<()> {
    io::copy(&mut BufReader::with_capacity(CHUNK, input), spool).map(drop)
}

/// A nameless file that only its owner can read. Runs of zeros become holes.
struct Spool {
    file: File,
    length: u64,
    /// The first bytes, so that an endless stream of something else is refused at once.
    start: Vec<u8>,
    /// Why the file could not be written, which is no fault of the core's.
    failure: Option<io::Error>,
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const ENOUGH: usize = 20;
        static ZEROS: [u8; CHUNK] = [0; CHUNK];
        let bytes = &bytes[..bytes.len().min(CHUNK)];
        self.start.extend(bytes.iter().take(ENOUGH - self.start.len()));
        if bytes != &ZEROS[..bytes.len()] {
            self.failure = self.file.write_all_at(bytes, self.length).err();
        }
        self.length += bytes.len() as u64;
        if self.failure.is_some() || self.start.len() == ENOUGH && identify(&self.start).is_err() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
