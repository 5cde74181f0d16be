//! The BPF back end: stacks are walked in the kernel, at the moment of the sample.

mod arena;
mod layout;
mod load;
mod records;
mod tables;

use std::cell::RefCell;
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
use self::records::Assembler;
use self::tables::Tables;
use crate::backend::{Backend, RawSample};
use crate::perf::{self, Start};
use crate::{Error, Options};

/// How many records one round takes from the ring. It bounds the memory for stack copies.
const RECORDS_PER_ROUND: usize = 4096;

pub struct Bpf {
    period: Duration,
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
        let object = load::load(options.table_bytes)?;
        let map = |name: &str| {
            let map = object.maps().find(|map| map.name() == name).expect("the programs define it");
            MapHandle::try_from(&map)
        };
        let arena = Arena::new(map("arena")?.as_fd(), options.table_bytes)
            .map_err(|error| Error::BpfUnsupported(format!("cannot map its tables: {error}")))?;
        let tables = Tables::new(arena, map("spaces")?);

        let interpreters = map("interpreters")?;

        let (ring, assembler) = (map("ring")?, Rc::<RefCell<Assembler>>::default());
        let mut builder = RingBufferBuilder::new();
        let sink = assembler.clone();
        builder.add(&ring, move |record| {
            sink.borrow_mut().add(record);
            0
        })?;
        let reader = builder.build()?;

        let tracepoints =
            object.progs_mut().filter(|program| program.prog_type() == ProgramType::Tracing);
        let links = tracepoints.map(|program| program.attach()).collect::<Result<_, _>>()?;
        Ok(Self {
            period: options.period,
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

impl Backend for Bpf {
    fn open_timer(&mut self, tid: u32, start: Start) -> Result<OwnedFd, Error> {
        let program = self.object.progs().find(|program| program.name() == "on_timer");
        let timer = perf::open_timer(tid, self.period, start).map_err(Error::Perf)?;
        perf::attach_program(&timer, program.expect("it is defined").as_fd())
            .map_err(Error::Perf)?;
        Ok(timer)
    }

    fn wakers(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.ring.as_fd()]
    }

    fn drain(&mut self, samples: &mut Vec<RawSample>) -> bool {
        let count = self.reader.consume_raw_n(RECORDS_PER_ROUND);
        samples.append(&mut self.assembler.borrow_mut().samples);
        count == RECORDS_PER_ROUND as i32
    }

    fn lost(&self) -> u64 {
        self.tables.lost_samples()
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
