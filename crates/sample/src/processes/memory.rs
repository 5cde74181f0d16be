//! A process's memory, which is opened only if it is read.

use std::cell::OnceCell;

use unspool_binary::ProcessAddress;
use unspool_target::{LiveMemory, Memory};

pub struct LazyMemory {
    pid: u32,
    opened: OnceCell<Option<LiveMemory>>,
}

impl LazyMemory {
    pub fn new(pid: u32) -> Self {
        Self { pid, opened: OnceCell::new() }
    }
}

impl Memory for LazyMemory {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> Option<()> {
        let open = || unspool_target::Process::new(self.pid).memory().ok();
        self.opened.get_or_init(open).as_ref()?.read(address, buffer)
    }
}
