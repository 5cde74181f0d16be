//! A snapshot as text for people.

mod frames;
mod modules;

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use anstyle::{AnsiColor, Style};
use indexmap::IndexMap;
use unspool_profile::text::{printable, shortened};
use unspool_symbols::SourceFrame;
use unspool_target::{Registers, Signal};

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
    /// Writes the thread that crashed, and then each distinct stack once, with its threads.
    pub fn write_text(&self, output: &mut dyn Write, colour: bool) -> io::Result<()> {
        let page = &mut Page { output, colour };
        let (name, count) = (&self.name, self.threads.len());
        let threads = if count == 1 { "1 thread".into() } else { format!("{count} threads") };
        page.put(HEADING, format_args!("Process {} \"{name}\"", self.pid))?;
        let command = shortened(&self.command_line, 400);
        page.line(Style::new(), format_args!(", {}, {threads}: {command}", self.arch))?;
        let mut rest = self.threads.as_slice();
        if let Some((crash, (first, others))) = self.crash.as_ref().zip(rest.split_first()) {
            self.write_crash(page, crash, first)?;
            rest = others;
        }
        let mut groups: IndexMap<_, Vec<&ThreadStack>> = IndexMap::new();
        for stack in rest {
            // A script's frames have no address.
            let place = |frame: &Arc<Frame>| {
                let SourceFrame { function, file, line, .. } = frame.source.clone();
                (frame.address, function, file, line)
            };
            let places: Vec<_> = stack.frames.iter().map(place).collect();
            let key = (places, stack.incomplete, self.activity(stack), &stack.thread.kernel_stack);
            groups.entry(key).or_default().push(stack);
        }
        for ((.., activity, _), group) in &groups {
            page.end_line()?;
            page.put(HEADING, title(group))?;
            page.line(Style::new(), activity)?;
            write_stack(page, group[0])?;
        }
        Ok(())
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
        if let Some(registers) = &stack.thread.registers {
            self.write_registers(page, registers)?;
        }
        if let Some(fault) = &crash.original {
            page.line(TROUBLE, format_args!("  Original fault: {}", self.describe(&fault.signal)))?;
            self.write_registers(page, &fault.registers)?;
        }
        write_stack(page, stack)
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
    let mut listed = Vec::new();
    // A name that neighbours share follows the last of them.
    let shown = &group[..group.len().min(LISTED_THREADS)];
    for run in shown.chunk_by(|a, b| a.thread.name == b.thread.name) {
        let ids: Vec<_> = run.iter().map(|stack| stack.thread.tid.to_string()).collect();
        let name = run[0].thread.name.as_ref().map(|name| format!(" \"{name}\""));
        listed.push(ids.join(", ") + &name.unwrap_or_default());
    }
    let listed = listed.join(", ");
    match (group.len(), group.len() - shown.len()) {
        (1, _) => format!("Thread {listed}"),
        (count, 0) => format!("{count} threads ({listed})"),
        (count, more) => format!("{count} threads ({listed} and {more} more)"),
    }
}

fn write_stack(page: &mut Page<'_>, stack: &ThreadStack) -> io::Result<()> {
    for function in &stack.thread.kernel_stack {
        page.line(DETAIL, format_args!("  {:<6}{:<14}  {function}", "", "kernel"))?;
    }
    frames::write(page, &stack.frames)?;
    match stack.incomplete {
        None | Some(Incomplete::Exited) => Ok(()),
        Some(why) => {
            page.line(TROUBLE, format_args!("  [incomplete: {}] {}", why.name(), why.explanation()))
        }
    }
}
