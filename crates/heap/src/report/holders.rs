//! Who holds the memory, for people to read.

use std::io::{self, Write};

use unspool_profile::text::{percent, printable};

use super::table::{self, bytes, count};
use crate::Snapshot;
use crate::holders::retained::Retained;
use crate::holders::why::{Step, Why};
use crate::holders::{Kind, Root};
use crate::usage::{Hex, Tally};

const ROWS_SHOWN: usize = 20;
const HELD_TYPES_SHOWN: usize = 3;
/// A longer path is shown by this many steps at each end.
const STEPS_SHOWN: usize = 20;

impl Snapshot {
    pub(super) fn write_retained(
        &self,
        out: &mut dyn Write,
        retained: &Retained,
    ) -> io::Result<()> {
        let all = self.in_use();
        writeln!(out, "{} in {} blocks are in use.", bytes(all.bytes), count(all.blocks))?;
        let cells = |tally: Tally| {
            vec![
                bytes(tally.bytes),
                percent(tally.bytes as i64, all.bytes as i64),
                count(tally.blocks),
            ]
        };
        let (holdings, mut rows) = (retained.holdings(), Vec::new());
        let (shown, rest) = holdings.split_at(holdings.len().min(ROWS_SHOWN));
        for holding in shown {
            let types = holding.mostly.iter().filter_map(|&id| self.type_name(Some(id)));
            let types = types.take(HELD_TYPES_SHOWN).collect::<Vec<_>>().join(" > ");
            let nearest = holding.nearest.map(|root| format!("{} and other roots", root.name));
            let what =
                nearest.map_or_else(|| describe(holding.root), |roots| format!("held by {roots}"));
            let names = vec![holding.root.name.clone(), what, types];
            rows.push([cells(holding.retained), names].concat());
        }
        if !rest.is_empty() {
            let name = format!("[{} more roots]", count(rest.len() as u64));
            rows.push([cells(rest.iter().map(|it| it.retained).sum()), vec![name]].concat());
        }
        let headings = [">Retained", ">Share", ">Blocks", "Root", "What it is", "Mostly through"];
        table::write_next(out, &headings, rows)?;

        let types = self.ranked(&retained.by_type);
        let rows = types.iter().take(ROWS_SHOWN).map(|&(id, name, tally)| {
            let own = self.heap.found.by_type[id.0 as usize];
            [cells(tally), vec![bytes(own.bytes), count(own.blocks), name.to_owned()]].concat()
        });
        let headings = [">Retained", ">Share", ">Blocks", ">Own bytes", ">Objects", "Type"];
        if types.is_empty() { Ok(()) } else { table::write_next(out, &headings, rows) }
    }

    pub(super) fn write_why(
        &self,
        out: &mut dyn Write,
        Why { root, steps }: &Why,
    ) -> io::Result<()> {
        match root.kind {
            Kind::Leaked if steps.len() == 1 => writeln!(out, "It is leaked: no root reaches it."),
            Kind::Leaked => writeln!(out, "It is leaked: only other lost blocks lead to it."),
            _ => writeln!(
                out,
                "It is held by {}, {}.",
                printable(&root.name),
                printable(&describe(root))
            ),
        }?;
        let row = |Step { block, offset }: &Step| {
            let from_root = if root.kind == Kind::Leaked { "-" } else { "the root" };
            let place = offset.map_or(from_root.to_owned(), |offset| format!("offset {offset}"));
            let name = self.type_name(block.type_id()).unwrap_or("-").to_owned();
            vec![place, Hex(block.address).to_string(), count(block.size()), name]
        };
        let mut rows: Vec<_> = steps.iter().take(STEPS_SHOWN).map(row).collect();
        let left_out = steps.len().saturating_sub(2 * STEPS_SHOWN);
        if left_out > 0 {
            rows.push(vec!["…".to_owned(), format!("{} more", count(left_out as u64))]);
        }
        rows.extend(steps.iter().skip(STEPS_SHOWN + left_out).map(row));
        table::write_next(out, &["Pointer in", "Block", ">Size", "Type"], rows)
    }
}

fn describe(root: &Root) -> String {
    let (thread, file) = (root.thread.unwrap_or(0), root.file.as_deref().unwrap_or("?"));
    match root.kind {
        Kind::Python => "a variable of a Python module".to_owned(),
        Kind::PythonLocal => format!("a Python local of thread {thread}"),
        Kind::Global => format!("a global in {file}"),
        Kind::ThreadLocal => format!("a thread-local of thread {thread}"),
        Kind::Stack => format!("a call in thread {thread}"),
        Kind::Thread => "a thread's own data".to_owned(),
        Kind::Other => "a place without a name".to_owned(),
        Kind::Shared => "what several roots reach".to_owned(),
        Kind::Leaked => "what no root reaches".to_owned(),
    }
}
