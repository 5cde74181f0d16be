//! A perf ring buffer for one CPU.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;

use perf_event_open_sys::bindings::{self as abi, perf_event_mmap_page};

use super::event::{self, Start};
use crate::shared_memory::SharedMemory;

/// One record: its type, its `misc` bits, and what follows its header.
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u32,
    pub body: &'a [u8],
}

pub struct Ring {
    /// An event of unspool's own that never fires. A target's would hang up when its thread exits.
    owner: OwnedFd,
    memory: SharedMemory,
    bytes: usize,
    cpu: u32,
}

impl Ring {
    /// A ring of `bytes`, a power of two, or the largest that may be locked in memory. It wakes
    /// its reader once `wake_at` bytes are waiting.
    pub fn new(cpu: u32, mut bytes: usize, wake_at: u32) -> io::Result<Self> {
        let mut attributes = event::attributes(abi::PERF_COUNT_SW_DUMMY, Start::WhenEnabled);
        attributes.set_inherit(0);
        attributes.set_exclude_kernel(1);
        attributes.set_watermark(1);
        attributes.wakeup_watermark = wake_at;
        let owner = event::open(attributes, 0, Some(cpu))?;
        loop {
            match SharedMemory::new(owner.as_fd(), rustix::param::page_size() + bytes) {
                Err(_) if bytes > 64 << 10 => bytes /= 2,
                memory => return Ok(Self { owner, memory: memory?, bytes, cpu }),
            }
        }
    }

    /// Opens an event for a thread on this ring's CPU, whose records come here.
    pub fn add_event(&self, attributes: abi::perf_event_attr, tid: u32) -> io::Result<OwnedFd> {
        let event = event::open(attributes, tid, Some(self.cpu))?;
        event::redirect(&event, self.fd()).map(|()| event)
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }

    /// Passes each waiting record to `visit`. Returns how much room was left.
    pub fn drain(&mut self, mut visit: impl FnMut(Record<'_>)) -> usize {
        let head =
            self.memory.u64_at(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let tail = self.memory.u64_at(offset_of!(perf_event_mmap_page, data_tail));
        let mut position = tail.load(Ordering::Relaxed);
        let room = self.bytes.saturating_sub((head - position) as usize);
        let mut body = Vec::new();
        while position < head {
            let mut header = [0; 8];
            self.read(position, &mut header);
            let header = u64::from_le_bytes(header);
            let size = (header >> 48).max(8);
            body.resize(size as usize - 8, 0);
            self.read(position + 8, &mut body);
            visit(Record {
                kind: header as u32,
                misc: (header >> 32) as u32 & 0xffff,
                body: &body,
            });
            position += size;
        }
        tail.store(position, Ordering::Release);
        room
    }

    fn read(&self, position: u64, buffer: &mut [u8]) {
        let (data, offset) = (rustix::param::page_size(), position as usize % self.bytes);
        let (first, wrapped) = buffer.split_at_mut(buffer.len().min(self.bytes - offset));
        self.memory.read(data + offset, first);
        self.memory.read(data, wrapped);
    }
}

/// The numbers of the CPUs that can ever be online. They can have gaps.
pub fn possible_cpus() -> Vec<u32> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/possible").ok();
    list.as_deref().and_then(parse_cpu_list).unwrap_or_else(|| {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        (0..rustix::thread::CpuSet::MAX_CPU as u32)
            .filter(|&cpu| allowed.is_set(cpu as usize))
            .collect()
    })
}

fn parse_cpu_list(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for part in list.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_lists_can_have_gaps() {
        assert_eq!(super::parse_cpu_list("0-2,5,8-9\n"), Some(vec![0, 1, 2, 5, 8, 9]));
        assert_eq!(super::parse_cpu_list(""), None);
    }
}
