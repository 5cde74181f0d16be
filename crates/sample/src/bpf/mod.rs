//! The BPF back end: stacks are walked in the kernel, at the moment of the sample.

mod arena;
mod layout;
mod load;
mod records;
mod tables;
mod waits;

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use libbpf_rs::{
    Link, MapCore, MapFlags, MapHandle, Object, ProgramType, RingBuffer, RingBufferBuilder,
};
use unspool_unwind::runtimes::Descriptors;
use unspool_unwind::{AddressSpace, Frame};
use zerocopy::IntoBytes;

use self::arena::Arena;
pub use self::load::pointer_auth_mask;
use self::records::Assembler;
use self::tables::Tables;
use self::waits::{Phase, Survey};
use crate::events::{Raw, Source, Target};
use crate::perf::{self, Start};
use crate::{Backend, Error, Losses, Machine, Mode, Options};

/// How many records one round takes from the ring. It bounds the memory for stack copies.
const RECORDS_PER_ROUND: usize = 4096;

pub struct Bpf {
    /// That of the timers, if there are any.
    period: Option<Duration>,
    timers: Vec<OwnedFd>,
    /// Present while waits are followed.
    survey: Option<Survey>,
    tables: Tables,
    assembler: Rc<RefCell<Assembler>>,
    reader: RingBuffer<'static>,
    ring: MapHandle,
    interpreters: MapHandle,
    _links: Vec<Link>,
    object: Object,
}

impl Bpf {
    pub fn new(options: &Options) -> Result<Self, Error> {
        perf::check_rate(options.period)?;
        let object = load::load(options)?;
        let map = |name: &str| {
            let map = object.maps().find(|map| map.name() == name).expect("the programs define it");
            MapHandle::try_from(&map)
        };
        let arena = Arena::new(map("arena")?.as_fd(), options.table_bytes).map_err(|error| {
            Error::Unavailable(Backend::Bpf, Machine::read().explain_bpf(&error.to_string()))
        })?;
        let tables = Tables::new(arena, map("spaces")?);

        let interpreters = map("interpreters")?;

        let (ring, assembler) = (map("ring")?, Rc::<RefCell<Assembler>>::default());
        assembler.borrow_mut().period =
            (options.mode == Mode::Cpu).then_some(options.period.as_nanos() as u64);
        let mut builder = RingBufferBuilder::new();
        let sink = assembler.clone();
        builder.add(&ring, move |record| {
            sink.borrow_mut().add(record);
            0
        })?;
        let reader = builder.build()?;

        let (mut links, mut survey) = (Vec::new(), None);
        for program in object.progs_mut() {
            if program.autoload() && program.prog_type() == ProgramType::Tracing {
                match program.attach()? {
                    link if program.name() == "waits_survey" => survey = Some(Survey(link)),
                    link => links.push(link),
                }
            }
        }
        Ok(Self {
            period: (options.mode != Mode::OffCpu).then_some(options.period),
            timers: Vec::new(),
            survey,
            tables,
            assembler,
            reader,
            ring,
            interpreters,
            _links: links,
            object,
        })
    }
}

impl Source for Bpf {
    fn add_timer(&mut self, tid: u32, start: Start) -> io::Result<()> {
        let Some(period) = self.period else { return Ok(()) };
        let program = self.object.progs().find(|program| program.name() == "on_timer");
        let timer = perf::open_timer(tid, period, start)?;
        perf::attach_program(&timer, program.expect("it is defined").as_fd())?;
        self.timers.push(timer);
        Ok(())
    }

    fn follow(&mut self, target: Target) -> Result<(), Error> {
        self.survey.iter().try_for_each(|survey| survey.follow(&mut self.tables.arena, target))
    }

    fn start(&mut self, with_timers: bool) -> Result<(), Error> {
        self.survey
            .iter()
            .try_for_each(|survey| survey.enter(&mut self.tables.arena, Phase::Timing))?;
        self.timers.iter().filter(|_| with_timers).try_for_each(perf::enable).map_err(Error::Perf)
    }

    fn stop(&mut self) {
        self.timers.clear();
        if let Some(survey) = self.survey.take()
            && let Err(error) = survey.enter(&mut self.tables.arena, Phase::Over)
        {
            tracing::warn!("the waits that had not ended are missing: {error}");
        }
    }

    fn wakers(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.ring.as_fd()]
    }

    fn drain(&mut self, records: &mut Vec<Raw>) -> bool {
        let count = self.reader.consume_raw_n(RECORDS_PER_ROUND);
        records.append(&mut self.assembler.borrow_mut().records);
        count == RECORDS_PER_ROUND as i32
    }

    fn losses(&self) -> Losses {
        self.tables.arena.losses()
    }

    fn learn(&mut self, space: &AddressSpace, frames: &[Frame]) {
        self.tables.learn(space, frames);
    }

    fn publish(&mut self, pid: u32, space: &AddressSpace, as_of: u64) {
        self.tables.publish(pid, space, as_of);
    }

    fn publish_interpreters(&mut self, pid: u32, descriptors: Option<&Descriptors>) {
        // If the map is full, this process's samples say that their scripts were not read.
        let _ = match descriptors {
            Some(new) => self.interpreters.update(pid.as_bytes(), new.as_bytes(), MapFlags::ANY),
            None => self.interpreters.delete(pid.as_bytes()),
        };
    }

    fn forget(&mut self, pid: u32) {
        self.publish_interpreters(pid, None);
        self.tables.forget(pid);
    }

    fn work_ahead(&mut self) -> bool {
        self.tables.work_ahead()
    }
}
