//! Reads that sweep through memory, in either direction.

use unspool_binary::ProcessAddress;
use unspool_target::{Memory, Target};

use crate::ranges::{Span, span};

const SMALLEST: u64 = 256;
/// Small enough to stay in the processor's cache.
const LARGEST: u64 = 64 << 10;
/// The most that [`Window::cover`] reads at once.
const WIDEST: u64 = 512 << 10;
/// Copying this much costs about as much as a few system calls.
const NEAR: u64 = 16 << 10;
/// Each read goes this much further, so that it has the head of every block that starts in it.
const OVERLAP: u64 = 64;

/// The first words of a block, which tell its type. Some may lie beyond a small block.
pub type Head = [u64; 6];

/// A buffer that grows while reads are close together, and shrinks when they jump.
pub struct Window<'a> {
    target: &'a Target,
    buffer: Box<[u8]>,
    start: u64,
    length: usize,
    size: u64,
}

impl<'a> Window<'a> {
    pub fn new(target: &'a Target) -> Self {
        let buffer = vec![0; (LARGEST + OVERLAP) as usize].into();
        Self { target, buffer, start: 0, length: 0, size: SMALLEST }
    }

    #[inline]
    pub fn word(&mut self, at: u64) -> Option<u64> {
        self.buffered(at).or_else(|| self.load(at))
    }

    /// The words from `at` on. Those that cannot be read are zero.
    #[inline]
    pub fn head(&mut self, at: u64) -> Head {
        match self.bytes::<{ size_of::<Head>() }>(at) {
            Some(bytes) => {
                std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
            }
            None => self.load_head(at),
        }
    }

    /// Calls `see` with the address and the value of each aligned word in `span` that can be read.
    #[inline]
    pub fn scan(&mut self, span: &Span, mut see: impl FnMut(u64, u64)) {
        let mut at = span.start.next_multiple_of(8);
        while at + 8 <= span.end {
            let Some(first) = self.word(at) else {
                at = (at | 4095) + 1;
                continue;
            };
            let (first, words) = ([first.to_le_bytes()], self.from(at).as_chunks().0);
            let words = if words.is_empty() { &first } else { words };
            for word in &words[..words.len().min((span.end - at) as usize / 8)] {
                see(at, u64::from_le_bytes(*word));
                at += 8;
            }
        }
    }

    /// Reads all of `span` at once, for a caller that is going to jump about in it.
    pub fn cover(&mut self, span: &Span) {
        let needed = span.end - span.start;
        if needed > WIDEST || self.from(span.start).len() as u64 >= needed {
            return;
        }
        let is_next = span.start.wrapping_sub(self.start) < self.length as u64 + NEAR;
        let length = needed.max(if is_next { 2 * LARGEST } else { 0 }) + OVERLAP;
        if length > self.buffer.len() as u64 {
            self.buffer = vec![0; (WIDEST + OVERLAP) as usize].into();
        }
        self.fill(span.start, span.start..span.start + length);
    }

    /// What the buffer has from `at` on.
    #[inline]
    fn from(&self, at: u64) -> &[u8] {
        self.buffer[..self.length].get(at.wrapping_sub(self.start) as usize..).unwrap_or_default()
    }

    #[inline]
    fn buffered(&self, at: u64) -> Option<u64> {
        self.bytes(at).copied().map(u64::from_le_bytes)
    }

    /// This is on the path from each chunk's size to the next one's, so it has branches and no
    /// arithmetic but one subtraction.
    #[inline]
    fn bytes<const N: usize>(&self, at: u64) -> Option<&[u8; N]> {
        let offset = at.wrapping_sub(self.start) as usize;
        if offset >= self.length || offset + N > self.length {
            return None;
        }
        self.buffer[offset..].first_chunk()
    }

    #[cold]
    fn load_head(&mut self, at: u64) -> Head {
        if self.load(at).is_none() {
            return Head::default();
        }
        let word = |at| self.buffered(at).or_else(|| self.target.read_u64(ProcessAddress(at)));
        std::array::from_fn(|index| word(at + 8 * index as u64).unwrap_or(0))
    }

    #[cold]
    fn load(&mut self, at: u64) -> Option<u64> {
        let is_near = at.abs_diff(self.start + self.length as u64 / 2) < self.size / 2 + NEAR;
        self.size = if is_near { (self.size * 4).min(LARGEST) } else { SMALLEST };
        let aligned = at & !(self.size - 1);
        self.fill(at, aligned..aligned.checked_add(self.size + OVERLAP)?)?;
        self.buffered(at).or_else(|| self.target.read_u64(ProcessAddress(at)))
    }

    /// Reads the part of `wanted` that lies in the mapping around `at`, if there is one.
    fn fill(&mut self, at: u64, wanted: Span) -> Option<()> {
        let mapping = self.target.mapping_at(ProcessAddress(at)).map(span);
        let mapping = mapping.filter(|mapping| mapping.contains(&at))?;
        self.start = wanted.start.max(mapping.start);
        self.length = (wanted.end.min(mapping.end) - self.start) as usize;
        if self.target.read(ProcessAddress(self.start), &mut self.buffer[..self.length]).is_none() {
            (self.start, self.length) = (0, 0);
        }
        Some(())
    }
}
