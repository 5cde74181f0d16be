//! Reading what the shim sends. It comes from another program, and may be anything.

use zerocopy::FromBytes;

pub use self::generated::*;

/// What is generated from `shim/protocol.h`, which explains it.
#[allow(dead_code, non_camel_case_types)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/protocol.rs"));
}

/// The argument of the probe `launch`.
pub struct Tag {
    pub correlation: u32,
    /// Counts from 1 in the names of `PACKET_CALLS`.
    pub call: usize,
    /// The number of the thread's NVTX range, or zero.
    pub range: u32,
}

impl From<u64> for Tag {
    fn from(tag: u64) -> Self {
        let call = (tag >> TAG_CALL_SHIFT) as usize % MAX_CALLS as usize;
        Self { correlation: tag as u32, call, range: (tag >> TAG_RANGE_SHIFT) as u32 }
    }
}

/// One part of a message. Names are numbered from 0 in each message.
pub enum Item<'a> {
    Header(HeaderItem),
    Name(&'a [u8]),
    Execution(ExecutionItem),
    Pc(PcItem),
    Range(RangeItem),
}

impl<'a> Item<'a> {
    /// Takes the first item off `bytes`. `None` if it is damaged.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        fn read<T: FromBytes>(bytes: &mut &[u8]) -> Option<T> {
            let value;
            (value, *bytes) = T::read_from_prefix(bytes).ok()?;
            Some(value)
        }
        Some(match u16::read_from_prefix(bytes).ok()?.0.into() {
            ITEM_HEADER => Self::Header(read(bytes)?),
            ITEM_EXECUTION => Self::Execution(read(bytes)?),
            ITEM_PC => Self::Pc(read(bytes)?),
            ITEM_RANGE => Self::Range(read(bytes)?),
            ITEM_NAME => {
                let length = usize::from(read::<NameItem>(bytes)?.length);
                Self::Name(&bytes.split_off(..length.next_multiple_of(4))?[..length])
            }
            _ => return None,
        })
    }
}
