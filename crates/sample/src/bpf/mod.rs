//! The BPF back end: stacks are walked in the kernel, at the moment of the sample.

mod arena;
mod blocks;
mod follow;
mod labels;
mod large_maps;
mod load;
mod probes;
mod programs;
mod records;
mod tables;
mod ticks;
mod uprobes;
mod wider;

use std::cell::RefCell;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use libbpf_rs::{
    Link, MapCore, MapFlags, MapHandle, ProgramInput, ProgramType, RingBuffer, RingBufferBuilder,
};
use rustc_hash::FxHashSet;
use unspool_runtimes::Set;
use unspool_unwind::slots::Descriptors;
use unspool_unwind::{AddressSpace, Frame};
use zerocopy::{FromZeros, IntoBytes};

use self::arena::Arena;
pub use self::blocks::LiveBlocks;
use self::follow::{Marker, Survey};
use self::labels::Labelled;
pub use self::load::verify;
use self::probes::Probes;
pub use self::programs::Programs;
use self::records::Assembler;
use self::tables::Tables;
use self::ticks::Ticks;
use self::wider::Wider;
use crate::events::{Raw, Source, Target, Toll};
use crate::perf::{Start, Subject};
use crate::shared::{self, ArenaHeader, KernelName};
use crate::{Backend, Error, Loss, Losses, Machine, Options, Probe, Site, host};

/// How many records one round takes from the ring. Mappings reach the kernel only at the end of a
/// round, so a long round of misses would bring more of them.
const RECORDS_PER_ROUND: usize = 1024;

pub struct Bpf {
    /// Present while running time is sampled.
    ticks: Option<Ticks>,
    marker: Marker,
    /// Present until the waits have been timed.
    waits: Option<Survey>,
    tables: Tables,
    assembler: Rc<RefCell<Assembler>>,
    reader: RingBuffer<'static>,
    ring: MapHandle,
    interpreters: MapHandle,
    labelled: Labelled,
    wider: Wider,
    links: Vec<Link>,
    losses: MapHandle,
    probes: Probes,
    /// Whether a cgroup is followed, whose processes get their probes one by one.
    follows_cgroup: bool,
    /// The processes that the kernel's maps may know.
    published: FxHashSet<u32>,
    programs: Programs,
}

impl Bpf {
    pub fn new(programs: Programs, options: &Options) -> Result<Self, Error> {
        let map = |name| programs.map(name);
        let arena = Arena::new(map("arena")?.as_fd(), options.table_bytes).map_err(|error| {
            Error::Unavailable(Backend::Bpf, Machine::read().explain_bpf(&error.to_string()))
        })?;
        let tables = Tables::new(arena, map("spaces")?, options.frugal);

        let interpreters = map("interpreters")?;

        let (ring, assembler) = (map("ring")?, Rc::<RefCell<Assembler>>::default());
        let mut builder = RingBufferBuilder::new();
        let sink = assembler.clone();
        builder.add(&ring, move |record| {
            sink.borrow_mut().add(record);
            0
        })?;
        let reader = builder.build()?;

        let (mut links, mut marking, mut waits) = (Vec::new(), None, None);
        for program in programs.first.progs_mut() {
            if program.autoload() && program.prog_type() == ProgramType::Tracing {
                match program.attach()? {
                    link if program.name() == "mark_chosen" => marking = Some(Survey(link)),
                    link if program.name() == "waits_survey" => waits = Some(Survey(link)),
                    link => links.push(link),
                }
            }
        }
        let marker = Marker { chosen: map("chosen")?, survey: marking.expect("it is loaded") };
        let open_ticks = |period| {
            let on_timer = programs.get("on_timer").as_fd().try_clone_to_owned()?;
            Ticks::new(period, on_timer)
        };
        let ticks =
            options.timer().map(|timer| open_ticks(timer.1)).transpose().map_err(|error| {
                Error::Unavailable(Backend::Bpf, Machine::read().explain_perf(&error))
            })?;
        Ok(Self {
            ticks,
            marker,
            waits,
            tables,
            assembler,
            reader,
            ring,
            interpreters,
            labelled: Labelled::new(map("labelled")?),
            wider: Wider::new(&programs.first, options)?,
            links,
            losses: map("losses")?,
            probes: Probes::new(&programs, options)?,
            follows_cgroup: false,
            published: FxHashSet::default(),
            programs,
        })
    }

    /// Opens the waits of the followed threads, or closes them all.
    fn time_waits(&mut self, is_timing: bool) -> Result<(), Error> {
        self.tables.arena.set_header(offset_of!(ArenaHeader, is_timing), is_timing.into());
        self.waits.iter().try_for_each(Survey::run)
    }
}

impl Source for Bpf {
    fn samples_by_cpu(&self) -> bool {
        true
    }

    fn add_probe(&mut self, probe: Probe<'_>) -> Result<(), Error> {
        if matches!(probe.site, Site::Allocator(_)) && self.programs.allocator_probes.is_none() {
            self.programs.allocator_probes = Some(self.wider.load_allocator_probes()?);
        }
        self.probes.add(&self.programs, probe)
    }

    fn add_timer(&mut self, subject: Subject<'_>, _start: Start) -> io::Result<()> {
        self.probes.uprobes.follow(&self.programs, subject)
    }

    fn live_blocks(&self) -> Option<LiveBlocks> {
        self.programs.map("alloc_blocks").ok().map(LiveBlocks)
    }

    fn remove_probes(&mut self, pid: u32) {
        self.probes.forget(pid);
    }

    fn follow_again(&mut self) {
        let _ = self.time_waits(true);
    }

    fn follow(&mut self, target: Target<'_>) -> Result<(), Error> {
        match target {
            Target::Tasks(ids) => self.marker.mark(ids)?,
            Target::Others { cgroup } => {
                self.tables
                    .arena
                    .set_header(offset_of!(ArenaHeader, followed_cgroup), cgroup.unwrap_or(0));
                self.tables.arena.set_header(offset_of!(ArenaHeader, follows_all), 1);
                self.follows_cgroup = cgroup.is_some();
            }
        }
        Ok(())
    }

    fn start(&mut self, _with_timers: bool) -> Result<(), Error> {
        self.time_waits(true)?;
        self.ticks.iter_mut().try_for_each(Ticks::start).map_err(Error::Perf)
    }

    fn stop(&mut self) {
        self.ticks = None;
        if let Err(error) = self.time_waits(false) {
            tracing::warn!("the waits that had not ended are missing: {error}");
        }
        self.probes.clear();
        self.waits = None;
        self.links.clear();
    }

    fn wakers(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.ring.as_fd()]
    }

    fn drain(&mut self, records: &mut Vec<Raw>) -> bool {
        self.ticks.iter_mut().for_each(Ticks::keep_up);
        self.probes.keep_up(&self.programs);
        let count = self.reader.consume_raw_n(RECORDS_PER_ROUND);
        records.append(&mut self.assembler.borrow_mut().records);
        count == RECORDS_PER_ROUND as i32
    }

    fn losses(&self) -> Losses {
        let mut counted = shared::Losses::new_zeroed();
        let _ = self.losses.lookup_into(0u32.as_bytes(), counted.as_mut_bytes(), MapFlags::ANY);
        let by_event = counted.by_event.map(|it| Loss { records: it.records, weight: it.weight });
        Losses { by_event, short_waits: self.tables.arena.short_waits(), ..Losses::default() }
    }

    fn learn(&mut self, space: &AddressSpace, frames: &[Frame], toll: Toll) {
        self.tables.learn(space, frames, toll);
    }

    fn publish(&mut self, pid: u32, space: &AddressSpace, as_of: u64) {
        self.published.insert(pid);
        self.tables.publish(pid, space, as_of);
        self.probes.uprobes.cover(&self.programs, pid, self.follows_cgroup);
        self.labelled.publish(pid, space);
    }

    fn publish_interpreters(&mut self, pid: u32, descriptors: Option<&Descriptors>) {
        self.wider.add(descriptors.map(Set::of).unwrap_or_default());
        // If the map is full, this process's samples say that their scripts were not read.
        let _ = match descriptors {
            Some(new) => self.interpreters.update(pid.as_bytes(), new.as_bytes(), MapFlags::ANY),
            None => self.interpreters.delete(pid.as_bytes()),
        };
    }

    fn forget(&mut self, pid: u32) {
        if self.published.remove(&pid) {
            self.publish_interpreters(pid, None);
            self.labelled.forget(pid);
            self.tables.forget(pid);
        }
    }

    fn work_ahead(&mut self) -> bool {
        self.tables.work_ahead()
    }

    fn is_loading(&self) -> bool {
        self.tables.has_work_ahead()
    }

    fn preload(&mut self, space: &AddressSpace) {
        self.tables.queue_whole(space);
    }

    fn trim(&mut self) {
        self.tables.trim();
    }

    fn kernel_name(&self, address: u64) -> Option<String> {
        let mut query = KernelName { address, ..KernelName::new_zeroed() };
        let input =
            ProgramInput { context_in: Some(query.as_mut_bytes()), ..ProgramInput::default() };
        self.programs.get("name_address").test_run(input).ok()?;
        Some(String::from_utf8_lossy(host::until_nul(query.name.as_bytes())).into_owned())
    }
}
