//! A snapshot for people to read.

use std::io::{self, Write};

use unspool_profile::text::{self, grouped, percent, printable};

use super::table;
use crate::usage::{ArenaUsage, Hex, Tally};
use crate::{Snapshot, View};

const TYPES_SHOWN: usize = 20;
const ADDRESSES_SHOWN: usize = 3;

fn bytes(size: u64) -> String {
    text::bytes(size as f64)
}

fn count(number: u64) -> String {
    grouped(&number.to_string())
}

impl Snapshot {
    /// Writes what the snapshot was taken for.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.view {
            View::List => self.write_list(out),
            View::Leaks => self.write_leaks(out),
            View::Summary => {
                writeln!(out, "Process {}: {}\n", self.pid, printable(&self.command_line))?;
                self.write_totals(out)?;
                self.write_resident(out)?;
                self.write_arenas(out)?;
                self.write_sizes(out)?;
                self.write_types(out)
            }
        }
    }

    fn write_list(&self, out: &mut dyn Write) -> io::Result<()> {
        self.blocks.iter().try_for_each(|block| match self.type_name(block.type_id) {
            Some(name) => writeln!(out, "{:#x} {} {}", block.address, block.size, printable(name)),
            None => writeln!(out, "{:#x} {}", block.address, block.size),
        })
    }

    fn write_leaks(&self, out: &mut dyn Write) -> io::Result<()> {
        let (leaked, all) = (self.leaked(), self.heap.in_use());
        let (lost, of, size) = (count(leaked.blocks), count(all.blocks), bytes(leaked.bytes));
        if self.leaks.is_empty() {
            return writeln!(out, "No leaks among {of} blocks in use.");
        }
        writeln!(out, "Nothing reaches {lost} of {of} blocks in use, which hold {size}.\n")?;
        let rows = self.leaks.iter().map(|leak| {
            let shown = leak.addresses.iter().take(ADDRESSES_SHOWN);
            let mut addresses: Vec<_> = shown.map(|&address| Hex(address).to_string()).collect();
            addresses.extend((leak.addresses.len() > ADDRESSES_SHOWN).then(|| "…".to_owned()));
            let numbers =
                [leak.addresses.len() as u64, leak.size, leak.indirect, leak.cycles, leak.doubtful];
            let name = self.type_name(leak.type_id).unwrap_or("-").to_owned();
            let cells = [bytes(leak.bytes())].into_iter().chain(numbers.map(count));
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

    fn write_totals(&self, out: &mut dyn Write) -> io::Result<()> {
        let totals = self.totals();
        let row = |name: &str, size, blocks: Option<u64>, note: String| {
            vec![name.to_owned(), bytes(size), blocks.map(count).unwrap_or_default(), note]
        };
        let tally = |name, tally: Tally, note| row(name, tally.bytes, Some(tally.blocks), note);
        let (mmapped, trimmable) = (self.heap.mmapped, bytes(totals.trimmable));
        let (tcache, fastbins) = (bytes(totals.tcache.bytes), bytes(totals.fastbins.bytes));
        let own = format!("{} in {} mmapped blocks", bytes(mmapped.bytes), count(mmapped.blocks));
        let mut rows = vec![
            tally("in use", self.heap.in_use(), own),
            tally(
                "cached",
                self.with_mmapped(totals.cached()),
                format!("{tcache} in tcaches, {fastbins} in fastbins"),
            ),
            tally("free, pinned", totals.free, format!("malloc_trim can release {trimmable}")),
            row("free, at the top", totals.top, None, String::new()),
            row("overhead", totals.overhead(), None, String::new()),
        ];
        if totals.unwalked > 0 {
            rows.push(row("not walked", totals.unwalked, None, "see the warnings".to_owned()));
        }
        table::write(out, &["Heap", ">Bytes", ">Blocks", ""], rows)
    }

    fn write_resident(&self, out: &mut dyn Write) -> io::Result<()> {
        let resident = &self.resident;
        let rows = [
            ("arenas", resident.arenas),
            ("mmapped blocks", resident.mmapped),
            ("stacks", resident.stacks),
            ("files", resident.files),
            ("other memory", resident.other),
            ("total", resident.total),
        ];
        let share = |size| percent(size as i64, resident.total as i64);
        let rows = rows.map(|(name, size)| vec![name.to_owned(), bytes(size), share(size)]);
        let title = if self.held.is_some() { "Resident" } else { "In the core" };
        writeln!(out)?;
        table::write(out, &[title, ">Bytes", ">Share"], rows)
    }

    fn write_arenas(&self, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.heap.arenas.iter().enumerate().map(|(index, arena)| {
            let name = format!("{}{}", arena.address, if index == 0 { " (main)" } else { "" });
            let (cached, in_use) = (arena.cached().bytes, arena.in_use);
            let sizes = [arena.system, in_use.bytes, cached, arena.free.bytes, arena.top];
            [name].into_iter().chain(sizes.map(bytes)).chain([count(in_use.blocks)]).collect()
        });
        writeln!(out)?;
        let headings =
            ["Arena", ">Size", ">In use", ">Cached", ">Pinned", ">Top", ">Blocks in use"];
        table::write(out, &headings, rows)
    }

    fn write_sizes(&self, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.heap.sizes.classes().map(|(bound, class)| {
            let tallies = [class.in_use, class.cached, class.free].into_iter();
            let cells = tallies.flat_map(|tally| [bytes(tally.bytes), count(tally.blocks)]);
            [power_of_two(bound)].into_iter().chain(cells).collect()
        });
        writeln!(out)?;
        let headings =
            [">Size up to", ">In use", ">Blocks", ">Cached", ">Blocks", ">Pinned", ">Blocks"];
        table::write(out, &headings, rows)
    }

    fn write_types(&self, out: &mut dyn Write) -> io::Result<()> {
        let types = self.types();
        if types.is_empty() {
            return Ok(());
        }
        let row =
            |name: &str, tally: Tally| vec![bytes(tally.bytes), count(tally.blocks), name.into()];
        let (shown, rest) = types.split_at(types.len().min(TYPES_SHOWN));
        let mut rows: Vec<_> = shown.iter().map(|&(name, tally)| row(name, tally)).collect();
        if !rest.is_empty() {
            let name = format!("[{} more types]", rest.len());
            rows.push(row(&name, rest.iter().map(|&(_, tally)| tally).sum()));
        }
        rows.push(row("[untyped]", self.untyped.classes().map(|(_, class)| class.in_use).sum()));
        writeln!(out)?;
        table::write(out, &[">Bytes", ">Blocks", "Type"], rows)
    }

    /// All the arenas as one.
    /// Adds the mmapped chunks that wait in a tcache, which belong to no arena.
    pub(super) fn with_mmapped(&self, tally: Tally) -> Tally {
        [tally, self.heap.mmapped_cached].into_iter().sum()
    }

    pub(super) fn totals(&self) -> ArenaUsage {
        let arenas = || self.heap.arenas.iter();
        ArenaUsage {
            address: Hex(0),
            system: arenas().map(|arena| arena.system).sum(),
            in_use: arenas().map(|arena| arena.in_use).sum(),
            free: arenas().map(|arena| arena.free).sum(),
            tcache: arenas().map(|arena| arena.tcache).sum(),
            fastbins: arenas().map(|arena| arena.fastbins).sum(),
            top: arenas().map(|arena| arena.top).sum(),
            trimmable: arenas().map(|arena| arena.trimmable).sum(),
            unwalked: arenas().map(|arena| arena.unwalked).sum(),
        }
    }
}

pub fn power_of_two(size: u64) -> String {
    bytes(size).replace(".00", "")
}
