//! A snapshot for programs to read.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use unspool_profile::text::write_json;

use crate::Snapshot;
use crate::allocators::glibc;
use crate::census::Block;
use crate::holders::retained::Retained;
use crate::holders::why::Why;
use crate::leaks::Leak;
use crate::resident::Resident;
use crate::snapshot::Answer;
use crate::usage::{Hex, Problem, Tally};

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

#[derive(Serialize)]
struct Chain<'a> {
    root: &'a crate::holders::Root,
    path: Vec<Link<'a>>,
}

#[derive(Serialize)]
struct Link<'a> {
    #[serde(flatten)]
    block: Listed<'a>,
    offset: Option<u64>,
}

fn blocks<S: Serializer>(snapshot: &&Snapshot, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(snapshot.heap.found.blocks.iter().map(|block| snapshot.listed(block)))
}

impl Snapshot {
    /// Writes what the snapshot was taken for, on one line.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.answer {
            Answer::Summary(resident) => self.write_document(out, self.summary(resident)),
            Answer::List => self.write_document(out, List { blocks: self }),
            Answer::Leaks(leaks) => self.write_document(out, self.leak_groups(leaks)),
            Answer::Retained(retained) => self.write_document(out, self.holdings(retained)),
            Answer::Why(why) => self.write_document(out, self.chain(why)),
        }
    }

    fn write_document(&self, out: &mut dyn Write, body: impl Serialize) -> io::Result<()> {
        let held_ns = self.held.map(|time| time.as_nanos() as u64);
        let problems = &self.problems;
        let document = Document { version: 1, pid: self.pid, held_ns, problems, body };
        write_json(out, &document)
    }

    fn listed(&self, block: &Block) -> Listed<'_> {
        let r#type = self.type_name(block.type_id());
        Listed { address: Hex(block.address), size: block.size(), r#type }
    }

    fn leak_groups(&self, leaks: &[Leak]) -> Leaks<'_> {
        let groups = leaks.iter().map(|leak| Group {
            r#type: self.type_name(leak.type_id),
            size: leak.size,
            blocks: leak.addresses.len(),
            bytes: leak.tally().bytes,
            indirect: leak.indirect,
            cycles: leak.cycles,
            doubtful: leak.doubtful,
            addresses: leak.addresses.iter().copied().map(Hex).collect(),
        });
        let leaked = leaks.iter().map(Leak::tally).sum();
        Leaks { in_use: self.in_use(), leaked, leaks: groups.collect() }
    }

    fn holdings(&self, retained: &Retained) -> Value {
        let roots = retained.holdings().into_iter().map(|holding| {
            let mut root = json!(holding.root);
            root["nearest"] = json!(holding.nearest);
            root["retained"] = json!(holding.retained);
            root
        });
        let types = self.ranked(&retained.by_type).into_iter().map(|(id, name, tally)| {
            json!({"name": name, "retained": tally, "own": self.heap.found.by_type[id.0 as usize]})
        });
        let (roots, types) = (roots.collect::<Value>(), types.collect::<Value>());
        json!({"in_use": self.in_use(), "roots": roots, "types": types})
    }

    fn chain<'a>(&'a self, why: &'a Why) -> Chain<'a> {
        let path =
            why.steps.iter().map(|it| Link { block: self.listed(&it.block), offset: it.offset });
        Chain { root: &why.root, path: path.collect() }
    }

    fn summary(&self, resident: &Resident) -> Value {
        let sizes = self.sizes();
        let sizes = sizes.classes().map(|(bound, class)| {
            json!({"up_to": bound, "in_use": class.in_use, "cached": class.cached, "free": class.free})
        });
        let types = self.ranked(&self.heap.found.by_type).into_iter();
        let types =
            types.map(|(_, name, t)| json!({"name": name, "blocks": t.blocks, "bytes": t.bytes}));
        let allocators = self.heap.usages.iter().zip(&resident.by_allocator).map(|(usage, own)| {
            json!({
                "name": usage.name,
                "in_use": usage.in_use,
                "cached": usage.cached,
                "free": usage.free,
                "unwalked": usage.unwalked,
                "resident": own[0] + own[1],
            })
        });
        let mut summary = json!({
            "in_use": self.in_use(),
            "allocators": allocators.collect::<Value>(),
            "resident": resident,
            "sizes": sizes.collect::<Value>(),
            "types": types.collect::<Value>(),
        });
        // Version 1 always has glibc's fields.
        let own = self.heap.usages.iter().flat_map(|usage| usage.fields.clone());
        for (name, value) in glibc::empty_fields().into_iter().chain(own) {
            summary[name] = value;
        }
        summary
    }
}
