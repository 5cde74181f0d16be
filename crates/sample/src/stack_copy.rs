//! The parts of a thread's memory that were copied at the moment of a sample.

use unspool_binary::ProcessAddress;
use unspool_target::Memory;

/// Pieces of a stack. They live until the walk is finished, and are never stored or sent.
#[derive(Default)]
pub struct StackCopy {
    /// Sorted by address.
    pieces: Vec<(ProcessAddress, Vec<u8>)>,
}

impl StackCopy {
    /// Whether `address` may be on the same stack as a piece.
    pub fn is_near(&self, address: ProcessAddress) -> bool {
        let mut stack = self.pieces.iter().filter(|(_, bytes)| bytes.len() > 8);
        stack.any(|(start, _)| address.offset_from(*start).is_some_and(|above| above < 8 << 20))
    }

    /// How much has been copied.
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    pub fn add(&mut self, address: ProcessAddress, bytes: &[u8]) {
        let at = self.pieces.partition_point(|(start, _)| *start <= address);
        self.pieces.insert(at, (address, bytes.to_vec()));
    }
}

impl Memory for StackCopy {
    fn read(&self, mut address: ProcessAddress, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            let after = self.pieces.partition_point(|(start, _)| *start <= address);
            let (start, bytes) = &self.pieces[after.checked_sub(1)?];
            let bytes =
                bytes.get(address.offset_from(*start)? as usize..).filter(|b| !b.is_empty())?;
            let filled = buffer.split_off_mut(..bytes.len().min(buffer.len()))?;
            filled.copy_from_slice(&bytes[..filled.len()]);
            address = address.plus(filled.len() as u64);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_crosses_pieces_but_no_hole() {
        let mut copy = StackCopy::default();
        copy.add(ProcessAddress(104), &[5, 6, 7, 8]);
        copy.add(ProcessAddress(100), &[1, 2, 3, 4]);
        copy.add(ProcessAddress(109), &[9; 8]);
        assert_eq!(copy.read_u32(ProcessAddress(102)), Some(0x0605_0403));
        assert_eq!(copy.read_u32(ProcessAddress(106)), None);
        assert_eq!(copy.read_u32(ProcessAddress(99)), None);
    }
}
