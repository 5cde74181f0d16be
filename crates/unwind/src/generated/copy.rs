//! The generated code that has been read from a process.
//!
//! A JIT reuses its addresses, so the code is read anew for each stack. The copy serves when that
//! fails: a process's last samples are checked after it has exited.

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_target::Memory;

use crate::{AddressSpace, Code};

const BLOCK_BYTES: usize = 2048;
const MAX_BLOCKS: usize = 256;

#[derive(Default)]
pub(super) struct CodeCopy {
    /// By address, each with the age at which it was last asked for.
    blocks: FxHashMap<u64, (u64, Box<[u8; BLOCK_BYTES]>)>,
    age: u64,
}

impl CodeCopy {
    /// Has each block read again when it is next needed.
    pub fn grow_old(&mut self) {
        self.age += 1;
    }

    /// Enough bytes for any instruction at `address`. Those past the end of the code are zero.
    pub fn instruction(
        &mut self,
        address: u64,
        space: &AddressSpace,
        memory: &dyn Memory,
    ) -> Option<[u8; 16]> {
        let offset = address as usize % BLOCK_BYTES;
        let (start, mut bytes) = (address - offset as u64, [0; 16]);
        let (first, rest) = bytes.split_at_mut((BLOCK_BYTES - offset).min(16));
        first.copy_from_slice(&self.block(start, space, memory)?[offset..][..first.len()]);
        if !rest.is_empty()
            && let Some(next) = self.block(start.wrapping_add(BLOCK_BYTES as u64), space, memory)
        {
            rest.copy_from_slice(&next[..rest.len()]);
        }
        Some(bytes)
    }

    fn block(&mut self, start: u64, space: &AddressSpace, memory: &dyn Memory) -> Option<&[u8]> {
        if self.blocks.get(&start).is_none_or(|(age, _)| *age != self.age) {
            space.region(ProcessAddress(start)).filter(|region| region.code == Code::Generated)?;
            let mut bytes = Box::new([0; BLOCK_BYTES]);
            if memory.read(ProcessAddress(start), &mut *bytes).is_none() {
                bytes = self.blocks.remove(&start)?.1;
            }
            if self.blocks.len() >= MAX_BLOCKS {
                let oldest = self.blocks.iter().min_by_key(|(_, (age, _))| age);
                let oldest = oldest.map(|(&start, _)| start)?;
                self.blocks.remove(&oldest);
            }
            self.blocks.insert(start, (self.age, bytes));
        }
        self.blocks.get(&start).map(|(_, bytes)| &bytes[..])
    }
}
