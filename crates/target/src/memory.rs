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

    /// The NUL-terminated string at `address`, cut at `limit` bytes. `None` if it is unreadable.
    fn read_c_string(&self, address: ProcessAddress, limit: usize) -> Option<Vec<u8>> {
        const STEP: usize = 256;
        let mut text = Vec::new();
        while text.len() < limit {
            // An aligned step never crosses into a page that the string does not reach.
            let next = address.plus(text.len() as u64);
            let chunk = &mut [0; STEP][next.0 as usize % STEP..];
            self.read(next, chunk)?;
            let part = crate::bytes::until_nul(chunk);
            text.extend_from_slice(part);
            if part.len() < chunk.len() {
                break;
            }
        }
        text.truncate(limit);
        Some(text)
    }
}
