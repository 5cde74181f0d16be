//! Reports in the shape that swift-inspect gives them: columns are separated by tabs.

use std::borrow::Cow;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use unspool_profile::text::printable;

use super::allocations::{Allocation, Generic};
use super::concurrency::{Actor, Concurrency, Task};
use super::report::{Backtraces, Body, Report};
use crate::code::Code;

/// Deeper tasks are indented no further.
const MAX_INDENT: usize = 32;

fn known(name: &Option<impl AsRef<str>>) -> Cow<'_, str> {
    name.as_ref().map_or("<unknown>".into(), |name| printable(name.as_ref()))
}

fn joined(flags: &[&str]) -> String {
    if flags.is_empty() { "0".to_owned() } else { flags.join("|") }
}

impl Report {
    /// Writes it for people to read.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.body {
            Body::Conformances(all) => all.iter().try_for_each(|one| {
                let note = if one.conforms { "" } else { " (does not conform)" };
                let (name, protocol) = (known(&one.r#type), printable(&one.protocol));
                writeln!(out, "Conformance: {name}: {protocol}{note}")
            }),
            Body::Allocations(all) => all.iter().try_for_each(|one| {
                let Allocation { address, size, tag, .. } = one;
                let name = known(&one.tag_name);
                writeln!(
                    out,
                    "Metadata allocation at: {address} size: {size} tag: {tag} ({name})"
                )?;
                self.write_backtrace(out, one)
            }),
            Body::Metadata(all) => {
                writeln!(out, "Address\tAllocation\tSize\tOffset\tisArrayOfClass\tName")?;
                all.iter().try_for_each(|one| self.write_generic(out, one))
            }
            Body::Summary(all) => {
                writeln!(out, "Size\tCount\tName")?;
                for total in all {
                    writeln!(out, "{}\t{}\t{}", total.bytes, total.count, known(&total.name))?;
                }
                writeln!(
                    out,
                    "\nTotal bytes allocated: {}",
                    all.iter().map(|t| t.bytes).sum::<u64>()
                )
            }
            Body::Nodes(all) => {
                writeln!(out, "Address\tTag\tTag Name\tSize\tLeft\tRight")?;
                all.iter().try_for_each(|node| {
                    let Allocation { address, size, tag, tag_name, .. } = &node.allocation;
                    let (name, left, right) = (known(tag_name), node.left, node.right);
                    writeln!(out, "{address}\t{tag}\t{name}\t{size}\t{left}\t{right}")
                })
            }
            Body::Arrays(all) => {
                writeln!(out, "Address\tSize\tCount\tIs Class\tElement")?;
                all.iter().try_for_each(|a| {
                    let element = known(&a.element);
                    writeln!(
                        out,
                        "{}\t{}\t{}\t{}\t{element}",
                        a.address, a.size, a.count, a.is_class
                    )
                })
            }
            Body::Concurrency(all) => write_concurrency(out, all),
        }
    }

    fn write_generic(&self, out: &mut dyn Write, generic: &Generic) -> io::Result<()> {
        let Generic { address, name, is_array_of_class, allocation } = generic;
        let place = allocation.as_ref().map_or("???\t??\t???".to_owned(), |allocation| {
            let offset = address.0 - allocation.address.0;
            format!("{}\t{}\t{offset}", allocation.address, allocation.size)
        });
        writeln!(out, "{address}\t{place}\t{is_array_of_class}\t{}", known(name))?;
        allocation.iter().try_for_each(|allocation| self.write_backtrace(out, allocation))
    }

    fn write_backtrace(&self, out: &mut dyn Write, allocation: &Allocation) -> io::Result<()> {
        let Some(frames) = &allocation.backtrace else { return Ok(()) };
        let describe =
            |c: &Code| format!("{} ({}) {}", c.address, known(&c.module), known(&c.function));
        let frames: Vec<_> = frames.iter().rev().map(describe).collect();
        match self.backtraces {
            _ if frames.is_empty() => writeln!(out, "  No stack trace available"),
            Backtraces::Long => (1..)
                .zip(&frames)
                .try_for_each(|(depth, frame)| writeln!(out, "{}{frame}", "  ".repeat(depth))),
            _ => writeln!(out, "{}", frames.join(" | ")),
        }
    }
}

/// The compiler splits an async function at each `await`, and numbers the pieces.
fn function(code: &Code) -> String {
    let Some(name) = &code.function else {
        return format!("<{}> in {}", code.address, known(&code.module));
    };
    let name = name.split_once(" resume partial function for ").map_or(&**name, |(_, whole)| whole);
    format!("{} in {}", printable(name), known(&code.module))
}

fn write_concurrency(out: &mut dyn Write, all: &Concurrency) -> io::Result<()> {
    let tasks: FxHashMap<_, _> = all.tasks.iter().map(|task| (task.address.0, task)).collect();
    writeln!(out, "TASKS")?;
    // Roots come first. Whatever they do not lead to is printed after them.
    let mut unprinted = tasks.clone();
    let (roots, others): (Vec<_>, Vec<_>) = all.tasks.iter().partition(|t| t.parent.is_none());
    let mut pending: Vec<_> = roots.iter().chain(&others).rev().map(|t| (t.address, 0)).collect();
    while let Some((address, depth)) = pending.pop() {
        let Some(task) = unprinted.remove(&address.0) else { continue };
        write_task(out, task, depth.min(MAX_INDENT))?;
        pending.extend(task.children.iter().rev().map(|&child| (child, depth + 1)));
    }
    writeln!(out, "\nACTORS")?;
    all.actors.iter().try_for_each(|actor| write_actor(out, actor, &tasks))?;
    writeln!(out, "\nTHREADS")?;
    let running: Vec<_> = all.tasks.iter().filter_map(|t| Some((t.thread?, t.id))).collect();
    if running.is_empty() {
        writeln!(out, "  no threads with active tasks")?;
    }
    running.iter().try_for_each(|(tid, id)| writeln!(out, "  Thread {tid} - current task: {id}"))
}

fn write_task(out: &mut dyn Write, task: &Task, depth: usize) -> io::Result<()> {
    let Task { id, address, enqueue_priority, max_priority, .. } = task;
    let (indent, flags) = (" ".repeat(2 + 5 * depth), joined(&task.flags));
    let branch = if depth == 0 { indent.clone() } else { format!("{}`--", &indent[3..]) };
    writeln!(
        out,
        "{branch}Task {id} - flags={flags} enqueuePriority={enqueue_priority:#x} \
         maxPriority={max_priority:#x} address={address}"
    )?;
    let mut lines = Vec::new();
    lines.extend(task.thread.map(|tid| format!("current task on thread {tid}")));
    lines.extend(task.parent.map(|parent| format!("parent: {parent}")));
    for (index, frame) in task.async_backtrace.iter().enumerate() {
        let label = if index == 0 { "async backtrace:" } else { "" };
        lines.push(format!("{label:16} {}", function(frame)));
    }
    lines.push(format!("resume function: {}", function(&task.resume_function)));
    let (bytes, slabs) = (task.allocator_bytes, task.allocator_slabs);
    lines.push(format!("task allocator: {bytes} bytes in {slabs} slabs"));
    match task.children.len() {
        0 => {}
        1 => lines.push("* 1 child task".to_owned()),
        count => lines.push(format!("* {count} child tasks")),
    }
    lines.iter().try_for_each(|line| writeln!(out, "{indent}  {line}"))
}

fn write_actor(
    out: &mut dyn Write,
    actor: &Actor,
    tasks: &FxHashMap<u64, &Task>,
) -> io::Result<()> {
    let Actor { address, state, max_priority, .. } = actor;
    let (name, flags) = (known(&actor.r#type), joined(&actor.flags));
    writeln!(out, "  {address} {name} state={state} flags={flags} maxPriority={max_priority:#x}")?;
    if actor.jobs.is_empty() {
        writeln!(out, "    no jobs queued")?;
    }
    for (index, job) in actor.jobs.iter().enumerate() {
        let label = if index == 0 { "job queue:" } else { "" };
        match tasks.get(&job.0) {
            Some(t) => {
                writeln!(out, "    {label:10} Task {} {}", t.id, function(&t.resume_function))?
            }
            None => writeln!(out, "    {label:10} <internal job {job}>")?,
        }
    }
    Ok(())
}
