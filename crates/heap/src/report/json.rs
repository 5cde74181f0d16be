//! A snapshot for programs to read.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use unspool_profile::text::write_json;

use crate::usage::{Hex, Problem, Tally};
use crate::{Snapshot, View};

#[derive(Serialize)]
struct Document<'a, T> {
    version: u32,
    pid: u32,
    held_ns: Option<u64>,
    problems: &'a [Problem],
    #[serde(flatten)]
    body: T,
}

/// Millions of blocks are written one by one, and never built as values.
#[derive(Serialize)]
struct List<'a> {
    #[serde(serialize_with = "blocks")]
    blocks: &'a Snapshot,
}

#[derive(Serialize)]
struct Listed<'a> {
    address: Hex,
    size: u64,
    r#type: Option<&'a str>,
}

#[derive(Serialize)]
struct Leaks<'a> {
    in_use: Tally,
    leaked: Tally,
    leaks: Vec<Group<'a>>,
}

#[derive(Serialize)]
struct Group<'a> {
    r#type: Option<&'a str>,
    size: u64,
    blocks: usize,
    bytes: u64,
    indirect: u64,
    cycles: u64,
    doubtful: u64,
    addresses: Vec<Hex>,
}

fn blocks<S: Serializer>(snapshot: &&Snapshot, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(snapshot.blocks.iter().map(|block| Listed {
        address: Hex(block.address),
        size: block.size,
        r#type: snapshot.type_name(block.type_id),
    }))
}

impl Snapshot {
    /// Writes what the snapshot was taken for, on one line.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.view {
            View::Summary => self.write_document(out, self.summary()),
            View::List => self.write_document(out, List { blocks: self }),
            View::Leaks => self.write_document(out, self.leak_groups()),
        }
    }

    fn write_document(&self, out: &mut dyn Write, body: impl Serialize) -> io::Result<()> {
        let held_ns = self.held.map(|time| time.as_nanos() as u64);
        let problems = &self.heap.problems;
        let document = Document { version: 1, pid: self.pid, held_ns, problems, body };
        write_json(out, &document)
    }

    fn leak_groups(&self) -> Leaks<'_> {
        let groups = self.leaks.iter().map(|leak| Group {
            r#type: self.type_name(leak.type_id),
            size: leak.size,
            blocks: leak.addresses.len(),
            bytes: leak.bytes(),
            indirect: leak.indirect,
            cycles: leak.cycles,
            doubtful: leak.doubtful,
            addresses: leak.addresses.iter().copied().map(Hex).collect(),
        });
        Leaks { in_use: self.heap.in_use(), leaked: self.leaked(), leaks: groups.collect() }
    }

    fn summary(&self) -> Value {
        let totals = self.totals();
        let mapped: u64 = self.heap.mmapped_spans.iter().map(|span| span.end - span.start).sum();
        let sizes = self.heap.sizes.classes().map(|(bound, class)| {
            json!({"up_to": bound, "in_use": class.in_use, "cached": class.cached, "free": class.free})
        });
        let types = self.types().into_iter();
        let types =
            types.map(|(name, t)| json!({"name": name, "blocks": t.blocks, "bytes": t.bytes}));
        let mmapped = self.with_mmapped(self.heap.mmapped);
        json!({
            "in_use": self.heap.in_use(),
            "tcache": self.with_mmapped(totals.tcache),
            "fastbins": totals.fastbins,
            "free": totals.free,
            "trimmable": totals.trimmable,
            "top": totals.top,
            "overhead": totals.overhead(),
            "unwalked": totals.unwalked,
            "system": totals.system,
            "mmapped": {"blocks": mmapped.blocks, "bytes": mmapped.bytes, "mapped": mapped},
            "resident": self.resident,
            "arenas": self.heap.arenas,
            "sizes": sizes.collect::<Value>(),
            "types": types.collect::<Value>(),
        })
    }
}
