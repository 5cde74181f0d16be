//! What is attached for the events that are not time: probes, tracepoints and counters.

use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use libbpf_rs::{Link, PerfEventOpts, UsdtOpts};
use rustc_hash::{FxHashMap, FxHashSet};
use unspool_binary::FileOffset;

use super::Programs;
use super::uprobes::{Hook, Uprobes};
use crate::counted::{Counter, Origin};
use crate::perf::{self, Start, Subject};
use crate::shared::Cookie;
use crate::tracefs::Spot;
use crate::{Call, Counted, Error, EventId, Marker, Options, Probe, Site, Trigger};

impl Cookie {
    fn new(event: EventId, period: u32) -> Self {
        Self { event: event.0 as u8, release_event: 0, shape: 0, period }
    }

    fn word(self) -> u64 {
        zerocopy::transmute!(self)
    }
}

/// A counter on each CPU. Its program decides whose events are recorded.
struct Counters {
    counter: Counter,
    period: Option<u32>,
    event: EventId,
    /// The CPUs that have one.
    cpus: Vec<u32>,
}

pub struct Probes {
    /// What every probe of an allocator is told, but for its event.
    allocations: Cookie,
    /// By the process that they are attached to.
    links: FxHashMap<Option<u32>, Vec<Link>>,
    /// The process, event and name of each USDT probe, so that none is attached twice.
    markers: FxHashSet<(Option<u32>, usize, String)>,
    counters: Vec<Counters>,
    /// When CPUs were last listed.
    checked: Instant,
    pub uprobes: Uprobes,
}

impl Probes {
    /// Attaches to the events that `options` counts.
    pub fn new(programs: &Programs, options: &Options) -> Result<Self, Error> {
        let releases = options.events.iter().position(|trigger| *trigger == Trigger::Releases);
        let allocations = Cookie {
            release_event: releases.unwrap_or(0) as u8,
            ..Cookie::new(EventId(0), options.allocation_interval().unwrap_or(0))
        };
        let (links, uprobes, checked) = (FxHashMap::default(), Uprobes::default(), Instant::now());
        let mut probes = Self {
            allocations,
            links,
            markers: FxHashSet::default(),
            counters: Vec::new(),
            checked,
            uprobes,
        };
        for (event, trigger) in options.numbered() {
            if let Trigger::Count { what, period } = trigger {
                probes
                    .count(programs, event, what, *period)
                    .map_err(|error| what.explain(&error))?;
            }
        }
        Ok(probes)
    }

    fn count(
        &mut self,
        programs: &Programs,
        event: EventId,
        what: &Counted,
        period: Option<u32>,
    ) -> io::Result<()> {
        let (program, cookie) = (what.program(), Cookie::new(event, period.unwrap_or(0)).word());
        match &what.origin {
            &Origin::Counter(counter) => {
                self.counters.push(Counters { counter, period, event, cpus: Vec::new() });
                self.cover_cpus(programs)
            }
            // The program belongs to the tracepoint, and runs whichever thread reaches it.
            &Origin::Tracepoint(id) => {
                let mut attributes = perf::tracepoint_attributes(id, Start::Now);
                attributes.set_inherit(0);
                let own = perf::open(attributes, Subject::Thread(0), None)?;
                let link = attach(programs, program, own, cookie)?;
                self.links.entry(None).or_default().push(link);
                Ok(())
            }
            Origin::Code(file, spots) => self.uprobes.add(
                programs,
                Hook { program, cookie, at_return: false },
                file,
                spots,
                None,
            ),
        }
    }

    pub fn add(&mut self, programs: &Programs, probe: Probe<'_>) -> Result<(), Error> {
        let Probe { event, process, file, site } = probe;
        let cookie = Cookie { event: event.0 as u8, ..self.allocations };
        let (name, marker) = match site {
            Site::Marker(name, marker) => (name, marker),
            Site::Allocator(functions) => {
                let added = self.add_allocator(programs, cookie, file, functions, process);
                return added
                    .map_err(|error| Error::Probe("on the allocator".into(), error.to_string()));
            }
        };
        if !self.markers.insert((process, event.index(), name.into())) {
            return Ok(());
        }
        let handler = match marker {
            Marker::Stack => "probes_stack",
            Marker::Message => "probes_message",
            Marker::Allocation => "alloc_news",
        };
        let pid = process.map_or(-1, u32::cast_signed);
        let options = UsdtOpts { cookie: cookie.word(), ..UsdtOpts::default() };
        let link = programs.get(handler).attach_usdt_with_opts(pid, file, "unspool", name, options);
        let link = link.map_err(|error| Error::Probe(name.into(), format!("{error:#}")))?;
        self.links.entry(process).or_default().push(link);
        Ok(())
    }

    fn add_allocator(
        &mut self,
        programs: &Programs,
        cookie: Cookie,
        file: &Path,
        functions: &[(Call, FileOffset)],
        process: Option<u32>,
    ) -> io::Result<()> {
        let mut add = |program, cookie: Cookie, is_wanted: &dyn Fn(Call) -> bool| {
            let wanted = functions.iter().filter(|function| is_wanted(function.0));
            let spots: Vec<_> =
                wanted.map(|&(_, offset)| Spot { offset, semaphore: None }).collect();
            let hook =
                Hook { program, cookie: cookie.word(), at_return: program == "alloc_return" };
            self.uprobes.add(programs, hook, file, &spots, process)
        };
        // No allocation must be seen without its return, or without its free.
        add("alloc_return", cookie, &|call| !matches!(call, Call::Free | Call::Munmap))?;
        let mut calls: Vec<_> = functions.iter().map(|function| function.0).collect();
        calls.sort_by_key(|&call| {
            (!matches!(call, Call::Free | Call::Munmap | Call::Realloc), call)
        });
        calls.dedup();
        calls.into_iter().try_for_each(|call| {
            add("alloc_entry", Cookie { shape: call as u16, ..cookie }, &|other| other == call)
        })
    }

    /// Gives counters to each CPU that has come online. It looks once a second.
    pub fn keep_up(&mut self, programs: &Programs) {
        if self.checked.elapsed() > Duration::from_secs(1)
            && let Err(error) = self.cover_cpus(programs)
        {
            tracing::warn!("the events on a CPU that has come online are not counted: {error}");
        }
    }

    fn cover_cpus(&mut self, programs: &Programs) -> io::Result<()> {
        self.checked = Instant::now();
        let links = self.links.entry(None).or_default();
        self.counters.iter_mut().try_for_each(|Counters { counter, period, event, cpus }| {
            // A count of every process's events would pass over the recorded ones in step.
            let (kernels, own) =
                if counter.is_one_by_one() { (Some(1), period.unwrap_or(0)) } else { (*period, 1) };
            perf::for_new_cpus(cpus, |cpu| {
                let attributes = counter.attributes(kernels, Start::WhenEnabled);
                let opened = perf::open(attributes, Subject::Cpu(cpu, None), None)?;
                links.push(attach(
                    programs,
                    "counts_counter",
                    opened,
                    Cookie::new(*event, own).word(),
                )?);
                Ok(())
            })
        })
    }

    /// Lets go of a process that has exited.
    pub fn forget(&mut self, pid: u32) {
        self.uprobes.forget(pid);
        self.markers.retain(|marker| marker.0 != Some(pid));
        // The kernel waits for every CPU to pass by, which takes many milliseconds for each probe.
        if let Some(links) = self.links.remove(&Some(pid)) {
            let _ = std::thread::Builder::new().spawn(|| drop(links));
        }
    }

    pub fn clear(&mut self) {
        self.counters.clear();
        self.links.clear();
        self.uprobes = Uprobes::default();
    }
}

/// Enables a perf event, and runs the program called `name` whenever it fires.
pub fn attach(programs: &Programs, name: &str, event: OwnedFd, cookie: u64) -> io::Result<Link> {
    let options = PerfEventOpts { cookie, ..PerfEventOpts::default() };
    // The link closes the event.
    let link = programs.get(name).attach_perf_event_with_opts(event.into_raw_fd(), options);
    link.map_err(|error| io::Error::other(format!("{error:#}")))
}
