//! A snapshot as text for people.

mod frames;
mod modules;
mod parked;
mod waits;

use std::collections::HashSet;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use anstyle::{AnsiColor, Style};
use indexmap::IndexMap;
use unspool_profile::text::{printable, shortened};
use unspool_runtimes::Exception;
use unspool_symbols::SourceFrame;
use unspool_target::{Registers, Signal};

use self::waits::Threads;
use crate::{Crash, Frame, Incomplete, Snapshot, ThreadStack};

const HEADING: Style = Style::new().bold();
const TROUBLE: Style = AnsiColor::Red.on_default().bold();
const FUNCTION: Style = AnsiColor::Yellow.on_default();
const SOURCE: Style = AnsiColor::Green.on_default();
const DETAIL: Style = Style::new().dimmed();

/// How many of the threads that share a stack are listed by name.
const LISTED_THREADS: usize = 12;

/// Where text goes, and whether it is coloured.
struct Page<'a> {
    output: &'a mut dyn Write,
    colour: bool,
}

impl Page<'_> {
    /// Every word of the output passes through here, since most come from the program examined.
    fn put(&mut self, style: Style, text: impl fmt::Display) -> io::Result<()> {
        let style = if self.colour { style } else { Style::new() };
        write!(self.output, "{style}{}{style:#}", printable(&text.to_string()))
    }

    fn line(&mut self, style: Style, text: impl fmt::Display) -> io::Result<()> {
        self.put(style, text)?;
        self.end_line()
    }

    fn end_line(&mut self) -> io::Result<()> {
        writeln!(self.output)
    }
}

impl Snapshot {
    /// Writes any deadlocks and the thread that crashed, and then each distinct stack once, with its threads.
    pub fn write_text(&self, output: &mut dyn Write, colour: bool) -> io::Result<()> {
        let page = &mut Page { output, colour };
        let (name, count) = (&self.name, self.threads.len());
        let threads = if count == 1 { "1 thread".into() } else { format!("{count} threads") };
        page.put(HEADING, format_args!("Process {} \"{name}\"", self.pid))?;
        let command = shortened(&self.command_line, 400);
        page.line(Style::new(), format_args!(", {}, {threads}: {command}", self.arch))?;
        let threads = Threads::of(self);
        self.deadlocks.iter().try_for_each(|cycle| threads.write_deadlock(page, cycle))?;
        let mut rest = self.threads.as_slice();
        if let Some((crash, (first, others))) = self.crash.as_ref().zip(rest.split_first()) {
            self.write_crash(page, crash, first)?;
            threads.write_locks(page, first)?;
            write_stack(page, first)?;
            rest = others;
        }
        let mut groups: IndexMap<_, Vec<&ThreadStack>> = IndexMap::new();
        let stuck: HashSet<_> = self.deadlocks.iter().flatten().collect();
        let (stuck, others): (Vec<_>, _) =
            rest.iter().partition(|it| stuck.contains(&it.thread.tid));
        for stack in stuck.into_iter().chain(others) {
            // A script's frames have no address.
            let place = |frame: &Arc<Frame>| {
                let SourceFrame { function, file, line, .. } = frame.source.clone();
                (frame.address, function, file, line)
            };
            let places: Vec<_> = stack.frames.iter().map(place).collect();
            let details =
                (&stack.thread.kernel_stack, &stack.waits_for, stack.holds_gil, &stack.variables);
            let key = (places, stack.incomplete, self.activity(stack), details);
            groups.entry(key).or_default().push(stack);
        }
        for ((.., activity, _), group) in &groups {
            page.end_line()?;
            page.put(HEADING, title(group))?;
            page.line(Style::new(), activity)?;
            threads.write_locks(page, group[0])?;
            write_stack(page, group[0])?;
        }
        parked::write(page, &self.parked)
    }

    fn write_crash(
        &self,
        page: &mut Page<'_>,
        crash: &Crash,
        stack: &ThreadStack,
    ) -> io::Result<()> {
        page.end_line()?;
        page.put(HEADING, title(&[stack]))?;
        page.line(TROUBLE, format_args!(": crashed with {}", self.describe(&crash.signal)))?;
        if let Some(message) = &crash.abort_message {
            page.line(TROUBLE, format_args!("  Abort message: {message}"))?;
        }
        if let Some(Exception { class, message }) = &crash.exception {
            let message = message.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
            page.line(TROUBLE, format_args!("  Exception: {class}{message}"))?;
        }
        if let Some(registers) = &stack.thread.registers {
            self.write_registers(page, registers)?;
        }
        if let Some(fault) = &crash.original {
            page.line(TROUBLE, format_args!("  Original fault: {}", self.describe(&fault.signal)))?;
            self.write_registers(page, &fault.registers)?;
        }
        Ok(())
    }

    fn write_registers(&self, page: &mut Page<'_>, registers: &Registers) -> io::Result<()> {
        for row in registers.named(self.arch).collect::<Vec<_>>().chunks(4) {
            let cells = row.iter().map(|(name, value)| format!("  {name:>3} {value:#018x}"));
            page.line(DETAIL, format_args!("  {}", cells.collect::<String>()))?;
        }
        Ok(())
    }

    fn describe(&self, signal: &Signal) -> String {
        let name = signal.name().map_or_else(|| format!("signal {}", signal.number), Into::into);
        let cause = signal.cause().map(|cause| format!(" ({cause})"));
        let address = signal.address.map(|address| format!(" at {address}"));
        let sender = signal.sender.map(|pid| match pid {
            0 => ", sent from another PID namespace".into(),
            _ if pid == self.pid => ", raised by the process itself".into(),
            _ => format!(", sent by PID {pid}"),
        });
        [Some(name), cause, address, sender].into_iter().flatten().collect()
    }

    fn activity(&self, stack: &ThreadStack) -> String {
        match (stack.thread.state, stack.system_call(self.arch)) {
            (Some(state), Some(call)) => format!(": {state} in {call}"),
            (Some(state), None) => format!(": {state}"),
            (None, Some(call)) => format!(": in {call}"),
            (None, None) => String::new(),
        }
    }
}

fn title(group: &[&ThreadStack]) -> String {
    let members = group.iter().map(|stack| (stack.thread.tid.into(), stack.thread.name.as_deref()));
    group_title("thread", members)
}

/// The heading of a stack that these threads or goroutines share, from their IDs and names.
fn group_title<'a>(
    noun: &str,
    members: impl ExactSizeIterator<Item = (u64, Option<&'a str>)>,
) -> String {
    let (count, shown) = (members.len(), members.take(LISTED_THREADS).collect::<Vec<_>>());
    let mut listed = Vec::new();
    // A name that neighbours share follows the last of them.
    for run in shown.chunk_by(|a, b| a.1 == b.1) {
        // What has no number goes by its address.
        let shown = |id: u64| if id >> 32 == 0 { id.to_string() } else { format!("{id:#x}") };
        let ids: Vec<_> = run.iter().map(|(id, _)| shown(*id)).collect();
        let name = run[0].1.map(|name| format!(" \"{name}\""));
        listed.push(ids.join(", ") + &name.unwrap_or_default());
    }
    let listed = listed.join(", ");
    match (count, count - shown.len()) {
        (1, _) => format!("{}{} {listed}", noun[..1].to_uppercase(), &noun[1..]),
        (count, 0) => format!("{count} {noun}s ({listed})"),
        (count, more) => format!("{count} {noun}s ({listed} and {more} more)"),
    }
}

fn write_stack(page: &mut Page<'_>, stack: &ThreadStack) -> io::Result<()> {
    for function in &stack.thread.kernel_stack {
        page.line(DETAIL, format_args!("  {:<6}{:<14}  {function}", "", "kernel"))?;
    }
    frames::write(page, &stack.frames, &stack.variables)?;
    write_end(page, stack.incomplete)
}

fn write_end(page: &mut Page<'_>, incomplete: Option<Incomplete>) -> io::Result<()> {
    match incomplete {
        None | Some(Incomplete::Exited) => Ok(()),
        Some(why) => {
            page.line(TROUBLE, format_args!("  [incomplete: {}] {}", why.name(), why.explanation()))
        }
    }
}
