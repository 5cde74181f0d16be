//! The tables of the summary.

use std::io::{self, Write};

use unspool_profile::text::percent;

use super::table::{self, bytes, count, power_of_two};
use crate::Snapshot;
use crate::allocators::Usage;
use crate::resident::Resident;
use crate::usage::{Sizes, Tally};

const TYPES_SHOWN: usize = 20;

impl Snapshot {
    pub(super) fn write_summary(&self, out: &mut dyn Write, resident: &Resident) -> io::Result<()> {
        self.heap.usages.iter().try_for_each(|usage| write_totals(out, usage))?;
        self.write_resident(out, resident)?;
        for own in self.heap.usages.iter().flat_map(|usage| &usage.tables) {
            table::write_next(out, own.headings, own.rows.clone())?;
        }
        self.write_sizes(out)?;
        self.write_types(out)
    }

    /// The blocks of all allocators, by size.
    pub(super) fn sizes(&self) -> Sizes {
        let mut sizes = Sizes::default();
        self.heap.usages.iter().for_each(|usage| sizes.merge(&usage.sizes));
        sizes
    }

    fn write_resident(&self, out: &mut dyn Write, resident: &Resident) -> io::Result<()> {
        let mut rows = Vec::new();
        for (usage, &[own, mmapped]) in self.heap.usages.iter().zip(&resident.by_allocator) {
            rows.push((usage.name.to_owned(), own));
            if !usage.mmapped.is_empty() {
                rows.push((format!("{}, mmapped blocks", usage.name), mmapped));
            }
        }
        let rest = [
            ("stacks", resident.stacks),
            ("files", resident.files),
            ("other memory", resident.other),
            ("total", resident.total),
        ];
        rows.extend(rest.map(|(name, size)| (name.to_owned(), size)));
        let share = |size| percent(size as i64, resident.total as i64);
        let rows = rows.into_iter().map(|(name, size)| vec![name, bytes(size), share(size)]);
        let title = if self.held.is_some() { "Resident" } else { "In the core" };
        table::write_next(out, &[title, ">Bytes", ">Share"], rows)
    }

    fn write_sizes(&self, out: &mut dyn Write) -> io::Result<()> {
        let sizes = self.sizes();
        let rows = sizes.classes().map(|(bound, class)| {
            let tallies = [class.in_use, class.cached, class.free].into_iter();
            let cells = tallies.flat_map(|tally| [bytes(tally.bytes), count(tally.blocks)]);
            [power_of_two(bound)].into_iter().chain(cells).collect()
        });
        let headings =
            [">Size up to", ">In use", ">Blocks", ">Cached", ">Blocks", ">Pinned", ">Blocks"];
        table::write_next(out, &headings, rows)
    }

    fn write_types(&self, out: &mut dyn Write) -> io::Result<()> {
        let types = self.ranked(&self.heap.found.by_type);
        if types.is_empty() {
            return Ok(());
        }
        let row =
            |name: &str, tally: Tally| vec![bytes(tally.bytes), count(tally.blocks), name.into()];
        let (shown, rest) = types.split_at(types.len().min(TYPES_SHOWN));
        let mut rows: Vec<_> = shown.iter().map(|&(_, name, tally)| row(name, tally)).collect();
        if !rest.is_empty() {
            let name = format!("[{} more types]", rest.len());
            rows.push(row(&name, rest.iter().map(|&(_, _, tally)| tally).sum()));
        }
        let untyped = self.heap.found.untyped.classes().map(|(_, class)| class.in_use);
        rows.push(row("[untyped]", untyped.sum()));
        table::write_next(out, &[">Bytes", ">Blocks", "Type"], rows)
    }
}

fn write_totals(out: &mut dyn Write, usage: &Usage) -> io::Result<()> {
    let common = [("in use", usage.in_use), ("cached", usage.cached), ("free, pinned", usage.free)];
    let row = |((name, tally), note): ((&str, Tally), &String)| {
        vec![name.to_owned(), bytes(tally.bytes), count(tally.blocks), note.clone()]
    };
    let mut rows: Vec<_> = common.into_iter().zip(&usage.notes).map(row).collect();
    rows.extend(usage.rows.iter().map(|row| vec![row.name.to_owned(), bytes(row.bytes)]));
    if usage.unwalked > 0 {
        let cells = ["not walked", &bytes(usage.unwalked), "", "see the warnings"];
        rows.push(cells.map(str::to_owned).into());
    }
    table::write_next(out, &[usage.name, ">Bytes", ">Blocks", ""], rows)
}
