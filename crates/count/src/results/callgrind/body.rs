//! The functions in one part of a Callgrind file, with their own costs and their calls.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use unspool_count_protocol::{Costs, Event, FunctionId, Location};
use unspool_profile::text::printable;

use super::Style;
use crate::code::{Catalog, Source};
use crate::results::tally::{Calls, Tally};

const UNKNOWN: &str = "???";

/// A function as the format knows it. Its order is that of the file, which no run's timing changes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Function<'a> {
    object: &'a str,
    name: &'a str,
    start: Position<'a>,
}

/// A column that the style leaves out is zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position<'a> {
    file: &'a str,
    address: u64,
    line: u64,
}

/// One function's own costs and calls. Readers take its first rows for its own file's, so the flag
/// puts inlined code last.
type Rows<'a> = BTreeMap<(bool, Position<'a>, Option<&'a Function<'a>>), Calls>;

/// The numbered names of a file, and whether the current part has spelled each. Every part spells
/// them again, so that it can be read alone.
#[derive(Default)]
pub struct Names(IndexMap<Box<str>, bool, FxBuildHasher>);

#[derive(Clone, Copy)]
enum Table {
    Objects,
    Files,
    Functions,
}

pub struct Body<'a> {
    style: Style,
    events: &'a [Event],
    names: &'a mut [Names; 3],
    out: &'a mut Vec<u8>,
}

impl<'a> Body<'a> {
    pub fn new(
        style: Style,
        events: &'a [Event],
        names: &'a mut [Names; 3],
        out: &'a mut Vec<u8>,
    ) -> Self {
        names.iter_mut().flat_map(|it| it.0.values_mut()).for_each(|spelled| *spelled = false);
        Self { style, events, names, out }
    }

    pub fn write(mut self, tally: &Tally, catalog: &mut Catalog) -> io::Result<()> {
        // In order of location, a function's instructions come together.
        let mut own = Vec::from_iter(tally.own.iter().map(|(&(at, event), &n)| (at, event, n)));
        own.sort_unstable_by_key(|&(at, ..)| at);
        let locations = || own.iter().map(|it| it.0).chain(tally.calls.keys().map(|it| it.0));
        let callees = tally.calls.keys().map(|&(_, callee)| callee);
        let ids: FxHashSet<_> =
            locations().map(|at| catalog.function_at(at)).chain(callees).collect();
        let entries = Vec::from_iter(ids.iter().map(|&id| catalog.function(id).entry));
        catalog.look_up(locations().chain(entries));

        let catalog = &*catalog;
        let functions: FxHashMap<_, _> =
            ids.iter().map(|&id| (id, self.describe(id, catalog))).collect();
        let own = own.iter().map(|&(at, event, count)| {
            (at, None, Calls { count: 0, inclusive: Costs::of(event, count) })
        });
        let calls =
            tally.calls.iter().map(|(&(at, id), &calls)| (at, Some(&functions[&id]), calls));
        let mut by_id = FxHashMap::<_, Rows<'_>>::default();
        for (at, callee, cost) in own.chain(calls) {
            let (id, position) =
                (catalog.function_at(at), self.position(at, &catalog.sources(at).inner, catalog));
            let is_inlined = position.file != functions[&id].start.file;
            *by_id.entry(id).or_default().entry((is_inlined, position, callee)).or_default() +=
                cost;
        }
        // Two builds of a library at one path have functions that the format cannot tell apart.
        let mut sorted = Vec::from_iter(by_id);
        sorted.sort_unstable_by_key(|&(id, _)| (&functions[&id], id));
        sorted.iter().try_for_each(|(id, rows)| self.function(&functions[id], rows))
    }

    fn describe<'c>(&self, id: FunctionId, catalog: &'c Catalog) -> Function<'c> {
        let function = catalog.function(id);
        let start = self.position(function.entry, &catalog.sources(function.entry).outer, catalog);
        Function {
            object: &catalog.object(function.entry.object()).path,
            name: &function.name,
            start,
        }
    }

    fn position<'c>(&self, at: Location, source: &'c Source, catalog: &Catalog) -> Position<'c> {
        Position {
            file: source.file.as_deref().unwrap_or(UNKNOWN),
            address: if self.style.has_addresses { catalog.address(at) } else { 0 },
            line: if self.style.has_lines { source.line.into() } else { 0 },
        }
    }

    fn function(&mut self, function: &Function<'_>, rows: &Rows<'_>) -> io::Result<()> {
        writeln!(self.out)?;
        self.names(["ob", "fl", "fn"], function)?;
        let mut last = None::<Position<'_>>;
        for (&(_, position, callee), cost) in rows {
            if position.file != last.unwrap_or(function.start).file {
                self.name("fi", Table::Files, position.file)?;
            }
            if let Some(callee) = callee {
                self.names(["cob", "cfi", "cfn"], callee)?;
                // A child of `fork` is in calls that it did not make. With a count of zero,
                // callgrind_annotate would take their cost for the caller's own.
                write!(self.out, "calls={} ", cost.count.max(1))?;
                self.columns(callee.start, None)?;
                writeln!(self.out)?;
            }
            let before = last.replace(position).filter(|_| self.style.has_relative_positions);
            self.columns(position, before)?;
            // Zeros at the end of a row may be left out.
            let last_cost = self.events.iter().rposition(|&event| cost.inclusive[event] > 0);
            for &event in &self.events[..=last_cost.unwrap_or(0)] {
                write!(self.out, " {}", cost.inclusive[event])?;
            }
            writeln!(self.out)?;
        }
        Ok(())
    }

    /// Writes a position, as its distance from the one `before` where that is short.
    fn columns(&mut self, position: Position<'_>, before: Option<Position<'_>>) -> io::Result<()> {
        let Style { has_addresses, has_lines, .. } = self.style;
        let relative = |column: fn(Position<'_>) -> u64| {
            let distance = column(position).checked_signed_diff(column(before?))?;
            match distance {
                0 => Some("*".to_owned()),
                -99..=99 => Some(format!("{distance:+}")),
                _ => None,
            }
        };
        if has_addresses {
            let address =
                relative(|it| it.address).unwrap_or_else(|| format!("{:#x}", position.address));
            write!(self.out, "{address}{}", if has_lines { " " } else { "" })?;
        }
        match relative(|it| it.line) {
            _ if !has_lines => Ok(()),
            Some(distance) => write!(self.out, "{distance}"),
            None => write!(self.out, "{}", position.line),
        }
    }

    fn names(
        &mut self,
        [object, file, name]: [&str; 3],
        function: &Function<'_>,
    ) -> io::Result<()> {
        self.name(object, Table::Objects, function.object)?;
        self.name(file, Table::Files, function.start.file)?;
        self.name(name, Table::Functions, function.name)
    }

    fn name(&mut self, key: &str, table: Table, name: &str) -> io::Result<()> {
        if !self.style.numbers_names {
            return writeln!(self.out, "{key}={}", printable(name));
        }
        let Names(names) = &mut self.names[table as usize];
        let index =
            names.get_index_of(name).unwrap_or_else(|| names.insert_full(name.into(), false).0);
        match std::mem::replace(&mut names[index], true) {
            true => writeln!(self.out, "{key}=({})", index + 1),
            false => writeln!(self.out, "{key}=({}) {}", index + 1, printable(name)),
        }
    }
}
