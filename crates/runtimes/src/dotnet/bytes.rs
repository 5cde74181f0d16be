//! Small reads from a process, or from a file's bytes.

use unspool_binary::ProcessAddress;
use unspool_target::Memory;

/// No process has an address this high. So a pointer, plus a few 32-bit numbers, cannot overflow.
const END_OF_ADDRESSES: u64 = 1 << 57;

/// Numbers are little-endian.
pub trait Reads: Memory {
    fn array_at<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(ProcessAddress(address), &mut bytes).map(|()| bytes)
    }

    fn u8_at(&self, address: u64) -> Option<u8> {
        self.array_at(address).map(u8::from_le_bytes)
    }

    fn u16_at(&self, address: u64) -> Option<u16> {
        self.array_at(address).map(u16::from_le_bytes)
    }

    fn u32_at(&self, address: u64) -> Option<u32> {
        self.array_at(address).map(u32::from_le_bytes)
    }

    fn u64_at(&self, address: u64) -> Option<u64> {
        self.array_at(address).map(u64::from_le_bytes)
    }

    /// A 32-bit offset or size.
    fn offset_at(&self, address: u64) -> Option<u64> {
        self.u32_at(address).map(u64::from)
    }

    /// `None` if it is null.
    fn pointer_at(&self, address: u64) -> Option<u64> {
        self.u64_at(address).filter(|&pointer| is_address(pointer))
    }

    /// Follows a pointer at each offset in turn, up to one that is zero.
    fn follow(&self, start: u64, offsets: &[u64]) -> Option<u64> {
        let mut offsets = offsets.iter().take_while(|&&offset| offset != 0);
        offsets.try_fold(start, |object, offset| self.pointer_at(object + offset))
    }

    /// The caller bounds `length`.
    fn bytes_at(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.read(ProcessAddress(address), &mut bytes).map(|()| bytes)
    }

    /// The text up to a NUL, cut at `limit` bytes.
    fn text_at(&self, address: u64, limit: usize) -> Option<String> {
        let bytes = self.read_c_string(ProcessAddress(address), limit)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl<T: Memory + ?Sized> Reads for T {}

pub fn is_address(pointer: u64) -> bool {
    (1..END_OF_ADDRESSES).contains(&pointer)
}

/// A file, as memory that starts at zero. As in a mapping, zeros fill its last page.
pub struct FileBytes<'a>(pub &'a [u8]);

impl Memory for FileBytes<'_> {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        let start = usize::try_from(address.0).ok()?;
        if start.checked_add(buffer.len())? > self.0.len().next_multiple_of(4096) {
            return None;
        }
        let rest = self.0.get(start..).unwrap_or_default();
        let (filled, padding) = buffer.split_at_mut(rest.len().min(buffer.len()));
        filled.copy_from_slice(&rest[..filled.len()]);
        padding.fill(0);
        Some(())
    }
}

/// The compressed integers of ECMA-335, II.23.2, which take one, two or four bytes.
pub struct Compressed<'a>(pub &'a [u8]);

impl Compressed<'_> {
    pub fn unsigned(&mut self) -> Option<u32> {
        self.with_width().map(|(value, _)| value)
    }

    /// The sign is the lowest bit.
    pub fn signed(&mut self) -> Option<i32> {
        let (value, bits) = self.with_width()?;
        Some((value >> 1) as i32 - ((value & 1) << (bits - 1)) as i32)
    }

    fn with_width(&mut self) -> Option<(u32, u32)> {
        let (length, bits) = match self.0.first()?.leading_ones() {
            0 => (1, 7),
            1 => (2, 14),
            2 => (4, 29),
            _ => return None,
        };
        let value = self.0.split_off(..length)?.iter().fold(0, |all, &it| all << 8 | u32::from(it));
        Some((value & ((1 << bits) - 1), bits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standards_examples_of_compressed_integers() {
        let mut unsigned =
            Compressed(b"\x03\x7f\x80\x80\xae\x57\xc0\x00\x40\x00\xdf\xff\xff\xff\xe0");
        let read: Vec<_> = std::iter::from_fn(|| unsigned.unsigned()).collect();
        assert_eq!(read, [3, 0x7f, 0x80, 0x2e57, 0x4000, 0x1fff_ffff]);
        let mut signed = Compressed(b"\x06\x7b\x80\x80\x01\x80\x01\xc0\x00\x00\x01\x80");
        let read: Vec<_> = std::iter::from_fn(|| signed.signed()).collect();
        assert_eq!(read, [3, -3, 64, -64, -8192, -268_435_456]);
    }
}
