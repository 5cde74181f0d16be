//! Reading a process's memory, wherever it is kept.

use unspool_binary::ProcessAddress;

/// The memory of a live process or a core file, or a copy of part of it.
pub trait Memory {
    /// Fills all of `buffer` from `address`, or returns `None` if any of it cannot be read.
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()>;

    /// The 64-bit word at `address`.
    fn read_u64(&self, address: ProcessAddress) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes)?;
        Some(u64::from_le_bytes(bytes))
    }

    /// The 32-bit word at `address`.
    fn read_u32(&self, address: ProcessAddress) -> Option<u32> {
        let mut bytes = [0; 4];
        self.read(address, &mut bytes)?;
        Some(u32::from_le_bytes(bytes))
    }
}
