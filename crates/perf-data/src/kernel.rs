//! Whether the running kernel can name the recorded one's addresses.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use unspool_binary::{BuildId, ProcessAddress};

use crate::features::Features;
use crate::records::Mapped;

const NAME: &str = "[kernel.kallsyms]";

pub struct Kernel {
    build_id: Option<BuildId>,
    is_from_here: bool,
    /// Its own code, and how far the same code lies from there now, since each boot moves it.
    text: Option<(Range<ProcessAddress>, u64)>,
}

impl Kernel {
    pub fn new(features: &Features<'_>) -> Self {
        let build_id = features.build_id(Path::new(NAME)).cloned();
        Self { build_id, is_from_here: features.is_from_here(), text: None }
    }

    /// The kernel's own mapping is named after a symbol, and has that one's address as its offset.
    pub fn note(&mut self, mapped: &Mapped) {
        let Some(symbol) = mapped.name.strip_prefix(NAME.as_bytes()) else { return };
        let is_running = match mapped.build_id.as_ref().or(self.build_id.as_ref()) {
            Some(id) => has_build_id(id),
            None => self.is_from_here,
        };
        let now = is_running.then(|| address_of(&String::from_utf8_lossy(symbol))).flatten();
        self.text = now.map(|now| (mapped.mapping.range.clone(), now.wrapping_sub(mapped.offset)));
    }

    /// Where the code that was at `address` is now.
    pub fn locate(&self, address: u64) -> Option<u64> {
        let (text, shift) = self.text.as_ref()?;
        // Modules lie where they did only until the next boot.
        let is_known = text.contains(&ProcessAddress(address)) || *shift == 0 && self.is_from_here;
        is_known.then(|| address.wrapping_add(*shift))
    }
}

fn has_build_id(id: &BuildId) -> bool {
    let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
    notes.windows(id.0.len()).any(|bytes| *bytes == *id.0)
}

/// `None` too if the kernel hides its addresses.
fn address_of(symbol: &str) -> Option<u64> {
    let mut lines =
        BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok);
    let line = lines.find(|line| line.rsplit(' ').next() == Some(symbol))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok().filter(|&address| address != 0)
}
