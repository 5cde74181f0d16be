//! The events that can be counted, by the names that perf gives them.

mod code;
mod counters;

use std::io;
use std::path::PathBuf;

pub use self::counters::Counter;
use crate::Error;
use crate::tracefs::{Spot, Tracefs};

/// These fire while the kernel holds the locks that a BPF program takes.
const UNSAFE_SYSTEMS: [&str; 2] = ["lock", "preemptirq"];

/// An event that exists on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counted {
    /// Its name as it was given.
    pub name: String,
    pub(crate) origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Counter(Counter),
    Tracepoint(u64),
    /// Functions or USDT probes in a file.
    Code(PathBuf, Vec<Spot>),
}

/// The names of the events of one kind, or why there are none.
pub type Listing = (&'static str, Result<Vec<String>, String>);

impl Counted {
    /// Finds `page-faults`, `syscalls:sys_enter_write`, `uprobe:FILE:FUNCTION` or
    /// `usdt:FILE:PROVIDER:NAME`.
    pub fn find(name: &str) -> Result<Self, Error> {
        let origin = match name.split_once(':') {
            Some(("uprobe", rest)) => code::function(rest),
            Some(("usdt", rest)) => code::marker(rest),
            Some((counter, _)) if Counter::called(counter).is_some() => {
                Err(format!("perf's modifiers are not supported\nwrite {counter}"))
            }
            Some((system, event)) => tracepoint(system, event),
            None => counter(name),
        };
        let origin = origin.map_err(|cause| Error::Event(name.into(), cause))?;
        Ok(Self { name: name.into(), origin })
    }

    /// All that this machine has, apart from probes in files.
    pub fn list() -> [Listing; 3] {
        let available = |is_hardware| {
            let names =
                Counter::names().filter(|(_, counter)| counter.is_hardware() == is_hardware);
            let present = names.filter(|(_, counter)| !counter.is_missing());
            Vec::from_iter(present.map(|(name, _)| name))
        };
        let hardware = Some(available(true)).filter(|names| !names.is_empty());
        [
            ("software events", Ok(available(false))),
            ("hardware counters", hardware.ok_or_else(|| "this machine has none".into())),
            ("tracepoints", tracepoints().map_err(|error| error.to_string())),
        ]
    }

    /// Whether its weights are nanoseconds.
    pub fn is_clock(&self) -> bool {
        matches!(self.origin, Origin::Counter(counter) if counter.is_clock())
    }

    /// Whether `other` is the same event, under whatever name.
    pub fn is_same(&self, other: &Self) -> bool {
        self.origin == other.origin
    }

    pub(crate) fn needs_bpf(&self) -> Option<&'static str> {
        matches!(self.origin, Origin::Code(..))
            .then_some("count a function's calls or a USDT probe")
    }

    pub(crate) fn program(&self) -> &'static str {
        match self.origin {
            Origin::Counter(_) => "counts_counter",
            Origin::Tracepoint(_) => "counts_tracepoint",
            Origin::Code(..) => "counts_code",
        }
    }

    /// Says why the kernel has refused it.
    pub(crate) fn explain(&self, error: &io::Error) -> Error {
        let cause = match (error.raw_os_error(), &self.origin) {
            (Some(libc::EACCES | libc::EPERM), _) => {
                "it happens in the kernel, where you may not count\nuse sudo, or grant CAP_PERFMON"
                    .into()
            }
            (Some(libc::EOPNOTSUPP), Origin::Counter(_)) => {
                "this machine's counter cannot interrupt a program, so it gives no stacks".into()
            }
            _ => error.to_string(),
        };
        Error::Event(self.name.clone(), cause)
    }
}

fn counter(name: &str) -> Result<Origin, String> {
    match Counter::called(name) {
        Some(counter) if counter.is_missing() => {
            Err("this machine has no such hardware counter, as most virtual machines have none\n\
             `unspool record -e list` shows the events that it has"
                .into())
        }
        Some(counter) => Ok(Origin::Counter(counter)),
        None => Err(no_such_event(name)),
    }
}

fn tracepoint(system: &str, event: &str) -> Result<Origin, String> {
    if UNSAFE_SYSTEMS.contains(&system) {
        return Err(
            "it fires inside the kernel's locks, where taking a stack could deadlock".into()
        );
    }
    let is_plain = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let id = match is_plain(system) && is_plain(event) && system != "ftrace" {
        true => Tracefs::open().and_then(|it| it.id(system, event)).map_err(|it| it.to_string())?,
        false => None,
    };
    id.map(Origin::Tracepoint).ok_or_else(|| no_such_event(&format!("{system}:{event}")))
}

fn tracepoints() -> io::Result<Vec<String>> {
    let mut names = Tracefs::open()?.tracepoints()?;
    let is_usable =
        |system: &str| !UNSAFE_SYSTEMS.contains(&system) && !system.starts_with("unspool_");
    names.retain(|name| name.split(':').next().is_some_and(is_usable));
    Ok(names)
}

fn no_such_event(name: &str) -> String {
    let all = Counter::names().map(|(name, _)| name).chain(tracepoints().unwrap_or_default());
    let advice = nearest(name, all).unwrap_or_else(|| "`unspool record -e list` shows them".into());
    format!("there is no such event\n{advice}")
}

/// A line that offers the few `names` which are most like `wanted`, if any is like it.
fn nearest(wanted: &str, names: impl Iterator<Item = String>) -> Option<String> {
    let likeness = |name: &str| {
        let whole = strsim::normalized_damerau_levenshtein(wanted, name);
        if wanted.len() > 2 && name.contains(wanted) {
            whole.max(0.6) + whole / 10.0
        } else {
            whole
        }
    };
    let short = names.filter(|name| name.len() < 256);
    let mut near: Vec<_> =
        short.map(|name| (likeness(&name), name)).filter(|it| it.0 >= 0.5).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    near.dedup();
    let names: Vec<_> = near.into_iter().take(3).map(|(_, name)| name).collect();
    (!names.is_empty()).then(|| format!("did you mean {}?", names.join(" or ")))
}
