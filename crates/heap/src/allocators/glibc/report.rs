//! glibc's totals, as the summary shows them.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Heap;
use super::links::Links;
use crate::allocators::{Row, Usage};
use crate::report::table::{Table, bytes, count};
use crate::usage::{Hex, Tally};

/// Where the memory of one arena has gone. Blocks in use count without their headers.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ArenaUsage {
    pub address: Hex,
    /// What it has taken from the kernel, by its own count.
    pub system: u64,
    pub in_use: Tally,
    /// Free chunks below the top.
    pub free: Tally,
    pub tcache: Tally,
    pub fastbins: Tally,
    /// The free space at its end.
    pub top: u64,
    /// The whole pages inside `free`.
    pub trimmable: u64,
    /// What lies behind a corrupt chunk.
    pub unwalked: u64,
}

impl ArenaUsage {
    fn cached(&self) -> Tally {
        self.tcache + self.fastbins
    }

    /// Headers, and the arena's own records.
    fn overhead(&self) -> u64 {
        let blocks = self.in_use.bytes + self.free.bytes + self.cached().bytes;
        self.system.saturating_sub(blocks + self.top + self.unwalked)
    }
}

/// The fields of the summary's JSON that are glibc's, for a process that does not use it.
pub fn empty_fields() -> Map<String, Value> {
    Heap::default().fields()
}

impl Heap {
    pub(super) fn into_usage(self, name: &'static str) -> Usage {
        let (totals, mmapped) = (self.totals(), self.mmapped);
        let (tcache, fastbins) = (bytes(totals.tcache.bytes), bytes(totals.fastbins.bytes));
        Usage {
            name,
            in_use: self.in_use(),
            cached: totals.cached() + self.mmapped_cached,
            free: totals.free,
            unwalked: totals.unwalked,
            hole: self.first_hole(),
            leftovers: Some(Box::new(Links::new(&self))),
            notes: [
                format!("{} in {} mmapped blocks", bytes(mmapped.bytes), count(mmapped.blocks)),
                format!("{tcache} in tcaches, {fastbins} in fastbins"),
                format!("malloc_trim can release {}", bytes(totals.trimmable)),
            ],
            rows: vec![
                Row { name: "free, at the top", bytes: totals.top },
                Row { name: "overhead", bytes: totals.overhead() },
            ],
            tables: vec![self.arena_table()],
            fields: self.fields(),
            sizes: self.sizes,
            memory: self.arena_spans,
            mmapped: self.mmapped_spans,
            variables: vec![self.main_arena],
            own_blocks: self.lost_tcaches,
            padded: Vec::new(),
        }
    }

    fn fields(&self) -> Map<String, Value> {
        let (totals, mmapped) = (self.totals(), self.mmapped + self.mmapped_cached);
        let mapped: u64 = self.mmapped_spans.iter().map(|span| span.end - span.start).sum();
        let fields = [
            // An mmapped chunk that waits in a tcache belongs to no arena.
            ("tcache", json!(totals.tcache + self.mmapped_cached)),
            ("fastbins", json!(totals.fastbins)),
            ("free", json!(totals.free)),
            ("trimmable", json!(totals.trimmable)),
            ("top", json!(totals.top)),
            ("overhead", json!(totals.overhead())),
            ("unwalked", json!(totals.unwalked)),
            ("system", json!(totals.system)),
            (
                "mmapped",
                json!({"blocks": mmapped.blocks, "bytes": mmapped.bytes, "mapped": mapped}),
            ),
            ("arenas", json!(self.arenas)),
        ];
        fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn arena_table(&self) -> Table {
        let rows = self.arenas.iter().enumerate().map(|(index, arena)| {
            let name = format!("{}{}", arena.address, if index == 0 { " (main)" } else { "" });
            let (cached, in_use) = (arena.cached().bytes, arena.in_use);
            let sizes = [arena.system, in_use.bytes, cached, arena.free.bytes, arena.top];
            [name].into_iter().chain(sizes.map(bytes)).chain([count(in_use.blocks)]).collect()
        });
        let headings =
            &["Arena", ">Size", ">In use", ">Cached", ">Pinned", ">Top", ">Blocks in use"];
        Table { headings, rows: rows.collect() }
    }

    /// All the arenas as one.
    fn totals(&self) -> ArenaUsage {
        let arenas = || self.arenas.iter();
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
