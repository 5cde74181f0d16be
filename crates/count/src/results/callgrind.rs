//! The Callgrind format, from counts by instruction and by edge.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use unspool_count_protocol::FunctionId;
use unspool_profile::Ending;
use unspool_profile::text::printable;

use super::tally::{Calls, Tally};
use crate::code::{Catalog, Source};

const UNKNOWN: &str = "???";

/// What a profile is of.
pub struct Header<'a> {
    pub pid: u32,
    pub command: &'a str,
    pub part: u32,
    /// What ended it, in Callgrind's words, which harnesses read.
    pub trigger: &'a str,
    pub ending: Option<Ending>,
}

/// A function as the format knows it. Its order is that of the file, which no run's timing changes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key<'a> {
    object: &'a str,
    name: &'a str,
    start: Source,
}

/// Own costs and calls, by line.
type Lines<'a> = BTreeMap<(Source, Option<&'a Key<'a>>), Calls>;

pub fn write(
    header: &Header<'_>,
    tally: &Tally,
    catalog: &mut Catalog,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (catalog, keys) = describe(tally, catalog);
    let mut functions = BTreeMap::<&Key<'_>, Lines<'_>>::new();
    let own =
        tally.instructions.iter().map(|(&at, &n)| (at, None, Calls { count: 0, inclusive: n }));
    let calls = tally.calls.iter().map(|(&(at, callee), &calls)| (at, Some(&keys[&callee]), calls));
    for (at, callee, cost) in own.chain(calls) {
        let lines = functions.entry(&keys[&catalog.function_at(at)]).or_default();
        *lines.entry((catalog.sources(at).inner, callee)).or_default() += cost;
    }

    let Header { pid, command, part, trigger, ending } = header;
    writeln!(
        out,
        "# callgrind format\nversion: 1\ncreator: unspool {}",
        env!("CARGO_PKG_VERSION")
    )?;
    writeln!(out, "pid: {pid}\ncmd:  {}\npart: {part}\n", printable(command))?;
    for note in &catalog.notes {
        writeln!(out, "desc: Warning: {}", printable(note))?;
    }
    if let Some(ending) = ending {
        writeln!(out, "desc: Ending: {}", ending.code())?;
    }
    writeln!(out, "desc: Trigger: {}\n", printable(trigger))?;
    writeln!(out, "positions: line\nevents: Ir\nsummary: {}", tally.total())?;
    let mut body = Body {
        out,
        objects: Names::default(),
        files: Names::default(),
        functions: Names::default(),
    };
    for (function, lines) in &functions {
        body.function(function, lines)?;
    }
    writeln!(out, "\ntotals: {}", tally.total())
}

/// Looks up every line and function in `tally`.
fn describe<'a>(
    tally: &Tally,
    catalog: &'a mut Catalog,
) -> (&'a Catalog, FxHashMap<FunctionId, Key<'a>>) {
    let locations = || tally.instructions.keys().chain(tally.calls.keys().map(|(site, _)| site));
    let callees = tally.calls.keys().map(|&(_, callee)| callee);
    let ids: IndexSet<_> = locations().map(|&at| catalog.function_at(at)).chain(callees).collect();
    let entries: Vec<_> = ids.iter().map(|&id| catalog.function(id).entry).collect();
    catalog.look_up(locations().copied().chain(entries));
    let catalog = &*catalog;
    let key = |id| {
        let function = catalog.function(id);
        let object = &catalog.object(function.entry.object()).path;
        (id, Key { object, name: &function.name, start: catalog.sources(function.entry).outer })
    };
    (catalog, ids.into_iter().map(key).collect())
}

struct Body<'a> {
    out: &'a mut dyn Write,
    objects: Names,
    files: Names,
    functions: Names,
}

impl Body<'_> {
    fn function(&mut self, function: &Key<'_>, lines: &Lines<'_>) -> io::Result<()> {
        writeln!(self.out)?;
        self.name(["ob", "fl", "fn"], function)?;
        let home = file(&function.start);
        let mut current = home;
        // Readers take a function's first lines for its own file's.
        let (at_home, inlined): (Vec<_>, Vec<_>) =
            lines.iter().partition(|it| file(&it.0.0) == home);
        for ((source, callee), cost) in at_home.into_iter().chain(inlined) {
            if std::mem::replace(&mut current, file(source)) != current {
                self.files.write(self.out, "fi", current)?;
            }
            if let Some(callee) = callee {
                self.name(["cob", "cfi", "cfn"], callee)?;
                // A child of `fork` is in calls that it did not make. With a count of zero,
                // callgrind_annotate would take their cost for the caller's own.
                writeln!(self.out, "calls={} {}", cost.count.max(1), callee.start.line)?;
            }
            writeln!(self.out, "{} {}", source.line, cost.inclusive)?;
        }
        Ok(())
    }

    fn name(&mut self, [object, source, name]: [&str; 3], function: &Key<'_>) -> io::Result<()> {
        self.objects.write(self.out, object, function.object)?;
        self.files.write(self.out, source, file(&function.start))?;
        self.functions.write(self.out, name, function.name)
    }
}

fn file(source: &Source) -> &str {
    source.file.as_deref().unwrap_or(UNKNOWN)
}

/// Each name is spelled once, and has a number from then on.
#[derive(Default)]
struct Names(IndexSet<Box<str>>);

impl Names {
    fn write(&mut self, out: &mut dyn Write, key: &str, name: &str) -> io::Result<()> {
        if let Some(index) = self.0.get_index_of(name) {
            return writeln!(out, "{key}=({})", index + 1);
        }
        self.0.insert(name.into());
        writeln!(out, "{key}=({}) {}", self.0.len(), printable(name))
    }
}
