//! A snapshot for people to read.

use std::io::{self, Write};

use unspool_profile::text::printable;

use super::table::{self, bytes, count};
use crate::Snapshot;
use crate::leaks::Leak;
use crate::snapshot::Answer;
use crate::usage::{Hex, Tally};

const ADDRESSES_SHOWN: usize = 3;

impl Snapshot {
    /// Writes what the snapshot was taken for.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        if matches!(self.answer, Answer::Summary(_) | Answer::Retained(_)) {
            writeln!(out, "Process {}: {}", self.pid, printable(&self.command_line))?;
        }
        match &self.answer {
            Answer::Summary(resident) => self.write_summary(out, resident),
            Answer::List => self.write_list(out),
            Answer::Leaks(leaks) => self.write_leaks(out, leaks),
            Answer::Retained(retained) => self.write_retained(out, retained),
            Answer::Why(why) => self.write_why(out, why),
        }
    }

    fn write_list(&self, out: &mut dyn Write) -> io::Result<()> {
        self.heap.found.blocks.iter().try_for_each(|block| match self.type_name(block.type_id()) {
            Some(name) => {
                writeln!(out, "{:#x} {} {}", block.address, block.size(), printable(name))
            }
            None => writeln!(out, "{:#x} {}", block.address, block.size()),
        })
    }

    fn write_leaks(&self, out: &mut dyn Write, leaks: &[Leak]) -> io::Result<()> {
        let (leaked, all) = (leaks.iter().map(Leak::tally).sum::<Tally>(), self.in_use());
        let (lost, of, size) = (count(leaked.blocks), count(all.blocks), bytes(leaked.bytes));
        if leaks.is_empty() {
            return writeln!(out, "No leaks among {of} blocks in use.");
        }
        writeln!(out, "Nothing reaches {lost} of {of} blocks in use, which hold {size}.\n")?;
        let rows = leaks.iter().map(|leak| {
            let shown = leak.addresses.iter().take(ADDRESSES_SHOWN);
            let mut addresses: Vec<_> = shown.map(|&address| Hex(address).to_string()).collect();
            addresses.extend((leak.addresses.len() > ADDRESSES_SHOWN).then(|| "…".to_owned()));
            let numbers =
                [leak.addresses.len() as u64, leak.size, leak.indirect, leak.cycles, leak.doubtful];
            let name = self.type_name(leak.type_id).unwrap_or("-").to_owned();
            let cells = [bytes(leak.tally().bytes)].into_iter().chain(numbers.map(count));
            cells.chain([name, addresses.join(" ")]).collect()
        });
        let headings = [
            ">Bytes",
            ">Blocks",
            ">Size",
            ">Indirect",
            ">Cycles",
            ">Doubtful",
            "Type",
            "Addresses",
        ];
        table::write(out, &headings, rows)
    }
}
