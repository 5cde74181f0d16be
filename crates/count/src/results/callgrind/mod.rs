//! The Callgrind format, from counts by instruction and by edge.

mod body;

use std::io::{self, Write};

use unspool_count_protocol::{ALL_THREADS, Geometry, Settings};
use unspool_profile::Ending;
use unspool_profile::text::printable;

use self::body::{Body, Names};
use super::paths::time_unit;
use super::tally::Tally;
use crate::code::Catalog;

/// Callgrind's choices of how a file is spelled. The default has lines, and numbers for names.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// Whether a position has the instruction's address.
    pub has_addresses: bool,
    /// Whether a position with an address has its line too. One without an address always has.
    pub has_lines: bool,
    /// Whether a name is spelled once, and has a number from then on.
    pub numbers_names: bool,
    /// Whether a position may be given as its distance from the one before.
    pub has_relative_positions: bool,
    /// Whether all the dumps and threads go into one file.
    pub combines_parts: bool,
}

impl Default for Style {
    fn default() -> Self {
        Self {
            has_addresses: false,
            has_lines: true,
            numbers_names: true,
            has_relative_positions: false,
            combines_parts: false,
        }
    }
}

/// What a part of a profile is of.
pub struct Header<'a> {
    pub pid: u32,
    pub command: &'a str,
    pub part: u32,
    /// The label of the dump that ended it. There is none at the end of the process.
    pub dump: Option<&'a str>,
    pub ending: Option<Ending>,
}

/// One file, which may get several parts.
pub struct Writer {
    style: Style,
    settings: Settings,
    names: [Names; 3],
    pub has_begun: bool,
}

impl Writer {
    pub fn new(style: Style, settings: Settings) -> Self {
        let style = Style { has_lines: style.has_lines || !style.has_addresses, ..style };
        Self { style, settings, names: Default::default(), has_begun: false }
    }

    /// The text of the next part.
    pub fn part(
        &mut self,
        header: &Header<'_>,
        (thread, tally): (u32, &Tally),
        catalog: &mut Catalog,
    ) -> io::Result<Vec<u8>> {
        let (mut out, events) = (Vec::new(), self.settings.events());
        self.header(header, thread, &catalog.notes, &mut out)?;
        let totals = Vec::from_iter(events.iter().map(|&it| tally.total[it].to_string())).join(" ");
        writeln!(out, "summary: {totals}")?;
        Body::new(self.style, &events, &mut self.names, &mut out).write(tally, catalog)?;
        writeln!(out, "\ntotals: {totals}")?;
        self.has_begun = true;
        Ok(out)
    }

    fn header(
        &self,
        header: &Header<'_>,
        thread: u32,
        notes: &[String],
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let Header { pid, command, part, dump, ending } = header;
        if !self.has_begun {
            let version = env!("CARGO_PKG_VERSION");
            writeln!(out, "# callgrind format\nversion: 1\ncreator: unspool {version}")?;
            write!(out, "pid: {pid}\ncmd:  {}", printable(command))?;
        }
        writeln!(out, "\npart: {part}")?;
        if thread != ALL_THREADS {
            writeln!(out, "thread: {thread}")?;
        }
        writeln!(out)?;
        if let Some(caches) = self.settings.caches.filter(|_| !self.has_begun) {
            for (name, cache) in [("I1", caches.i1), ("D1", caches.d1), ("LL", caches.ll)] {
                writeln!(out, "desc: {name} cache: {}", describe(cache))?;
            }
        }
        for note in notes {
            writeln!(out, "desc: Warning: {}", printable(note))?;
        }
        if let Some(ending) = ending {
            writeln!(out, "desc: Ending: {}", ending.code())?;
        }
        // Harnesses look for these words.
        match dump {
            None => writeln!(out, "desc: Trigger: Program termination"),
            Some("") => writeln!(out, "desc: Trigger: Client Request"),
            Some(label) => writeln!(out, "desc: Trigger: Client Request: {}", printable(label)),
        }?;
        let address = if self.style.has_addresses { " instr" } else { "" };
        let line = if self.style.has_lines { " line" } else { "" };
        writeln!(out, "\npositions:{address}{line}")?;
        let events = self.settings.events();
        for &event in &events {
            if let Some(unit) = time_unit(event, &self.settings) {
                writeln!(out, "event: {0} : {0} ({unit})", event.name())?;
            }
        }
        writeln!(out, "events: {}", Vec::from_iter(events.iter().map(|it| it.name())).join(" "))
    }
}

fn describe(cache: Geometry) -> String {
    match (cache.size(), cache.line, cache.ways) {
        (size, line, 1) => format!("{size} B, {line} B, direct-mapped"),
        (size, line, ways) => format!("{size} B, {line} B, {ways}-way associative"),
    }
}
