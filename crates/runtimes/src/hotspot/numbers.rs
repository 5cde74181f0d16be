//! UNSIGNED5, the coding of numbers in HotSpot's debug information.
//!
//! A number is one to five digits of base 64, lowest first. A byte below 192 is the last digit.

/// From this release, no byte is zero, and each digit is one less than its byte.
const FIRST_WITHOUT_ZEROS: u32 = 20;

pub struct Numbers<'a> {
    bytes: &'a [u8],
    excess: u32,
}

impl<'a> Numbers<'a> {
    pub fn new(bytes: &'a [u8], release: u32) -> Self {
        Self { bytes, excess: (release >= FIRST_WITHOUT_ZEROS).into() }
    }

    /// A byte as it is.
    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for place in 0..5 {
            let byte = u32::from(self.byte()?);
            sum = sum.wrapping_add(byte.checked_sub(self.excess)? << (6 * place));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    /// One whose lowest bit is its sign.
    pub fn signed(&mut self) -> Option<i32> {
        let coded = self.unsigned()?;
        Some((coded >> 1).cast_signed() ^ -(coded & 1).cast_signed())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// The coding that Pack200 calls (5, 64), with `excess` bytes left out.
    fn coded(mut value: u32, excess: u32) -> Vec<u8> {
        let (low, mut bytes) = (192 - excess, Vec::new());
        while value >= low && bytes.len() < 4 {
            bytes.push((192 + (value - low) % 64) as u8);
            value = (value - low) / 64;
        }
        bytes.push((value + excess) as u8);
        bytes
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn both_codings_read_back(value: u32, shift in 0..32, release in 19..=20u32) {
            let bytes = coded(value >> shift, release - 19);
            prop_assert_eq!(Numbers::new(&bytes, release).unsigned(), Some(value >> shift));
            prop_assert_eq!(Numbers::new(&bytes[..bytes.len() - 1], release).unsigned(), None);
        }
    }
}
