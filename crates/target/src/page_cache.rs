//! A few pages of memory kept at hand, so that small reads cost few system calls.

use std::cell::RefCell;

use unspool_binary::ProcessAddress;

use crate::Memory;

const PAGE: usize = 4096;
const SLOTS: usize = 256;

/// Memory that is read a page at a time. Make a new one whenever the process may have run.
pub struct PageCache<'a> {
    memory: &'a dyn Memory,
    slots: RefCell<[Option<Box<Page>>; SLOTS]>,
}

struct Page {
    number: Option<u64>,
    bytes: [u8; PAGE],
}

impl<'a> PageCache<'a> {
    /// An empty cache in front of `memory`.
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, slots: RefCell::new([const { None }; SLOTS]) }
    }

    fn read_in_one_page(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        let (number, offset) = (address.0 / PAGE as u64, address.0 as usize % PAGE);
        if buffer.len() > PAGE - offset {
            return None;
        }
        let mut slots = self.slots.borrow_mut();
        let empty = || Box::new(Page { number: None, bytes: [0; PAGE] });
        let page = slots[number as usize % SLOTS].get_or_insert_with(empty);
        if page.number != Some(number) {
            page.number = None;
            self.memory.read(ProcessAddress(number * PAGE as u64), &mut page.bytes)?;
            page.number = Some(number);
        }
        buffer.copy_from_slice(&page.bytes[offset..][..buffer.len()]);
        Some(())
    }
}

impl Memory for PageCache<'_> {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        // A core that was cut short can end inside a page.
        self.read_in_one_page(address, buffer).or_else(|| self.memory.read(address, buffer))
    }
}
