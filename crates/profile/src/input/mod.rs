//! What the readers of all formats share: their errors, lines, numbers and bound on memory.

pub(crate) mod amount;
mod error;
mod lines;

pub use error::ReadError;
pub(crate) use error::quoted;
pub(crate) use lines::{Lines, utf8};

/// Bounds the memory of formats in which a few bytes can stand for many frames.
pub(crate) struct Budget {
    limit: u64,
    spent: u64,
}

impl Budget {
    /// About what one more name, stack or call takes in a profile's tables, besides its content.
    const ENTRY_BYTES: usize = 64;

    pub fn new(limit: u64) -> Self {
        Self { limit, spent: 0 }
    }

    /// Accounts for `count` values of type `T`.
    pub fn spend<T>(&mut self, count: usize) -> Result<(), ReadError> {
        self.spent = self.spent.saturating_add(count.saturating_mul(size_of::<T>()) as u64);
        if self.spent > self.limit { Err(ReadError::TooLarge(self.limit)) } else { Ok(()) }
    }

    /// Accounts for a new entry of a table, which holds `content`.
    pub fn keep<T: ?Sized>(&mut self, content: &T) -> Result<(), ReadError> {
        self.spend::<u8>(Self::ENTRY_BYTES + size_of_val(content))
    }
}
