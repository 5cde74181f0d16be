//! Loading more programs while a recording runs, mostly to give the kernel's walker more runtimes.
//!
//! The verifier takes time for each runtime, so the walker starts with few. For another, each
//! program that walks stacks is loaded again, on the same maps. The program that is attached has a
//! map `wider_NAME`, and passes every event to the one in there. See `bpf/user_stack.h`.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use libbpf_rs::{MapCore, MapFlags, MapHandle, Object};
use unspool_runtimes::Set;
use zerocopy::IntoBytes;

use super::load;
use crate::{Error, Options};

pub struct Wider {
    options: Options,
    maps: Arc<[MapHandle]>,
    /// Those that the walker has, or soon will.
    runtimes: Set,
    loading: Option<JoinHandle<()>>,
}

impl Wider {
    /// `first` has the programs that are attached.
    pub fn new(first: &Object, options: &Options) -> Result<Self, Error> {
        let shared = first.maps().filter(|map| map.name() != load::CONFIG);
        let maps = shared.map(|map| MapHandle::try_from(&map)).collect::<Result<_, _>>()?;
        Ok(Self { options: options.clone(), maps, runtimes: options.runtimes, loading: None })
    }

    /// Starts to load those of `needed` that the walker lacks. Until they are there, user space
    /// walks their frames if it can, and otherwise the stacks say that those were not read.
    pub fn add(&mut self, needed: Set) {
        let runtimes = self.runtimes.with(needed);
        if std::mem::replace(&mut self.runtimes, runtimes) == runtimes {
            return;
        }
        let (options, maps, earlier) =
            (self.options.clone(), self.maps.clone(), self.loading.take());
        self.loading = Some(thread::spawn(move || {
            earlier.map(JoinHandle::join);
            match swap(&options, runtimes, &maps) {
                Ok(()) => tracing::debug!("the kernel's walker now has: {runtimes}"),
                Err(error) => tracing::warn!("cannot give the kernel's walker {needed}: {error}"),
            }
        }));
    }

    /// Loads [`load::ALLOCATOR_PROBES`], to be attached like the first programs.
    pub fn load_allocator_probes(&self) -> Result<Object, Error> {
        let is_wanted = |name: &str| load::ALLOCATOR_PROBES.contains(&name);
        load_more(&self.options, self.options.runtimes, &self.maps, is_wanted)
    }
}

fn swap(options: &Options, runtimes: Set, maps: &[MapHandle]) -> Result<(), Error> {
    let slot_of =
        |program: &str| maps.iter().find(|map| *map.name() == *format!("wider_{program}"));
    let object = load_more(options, runtimes, maps, |name| slot_of(name).is_some())?;
    for program in object.progs().filter(|program| program.autoload()) {
        let (slot, descriptor) =
            (slot_of(&program.name().to_string_lossy()), program.as_fd().as_raw_fd());
        slot.map(|slot| slot.update(&[0; 4], descriptor.as_bytes(), MapFlags::ANY)).transpose()?;
    }
    Ok(())
}

/// Loads some programs on the first ones' `maps`.
fn load_more(
    options: &Options,
    runtimes: Set,
    maps: &[MapHandle],
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Object, Error> {
    let mut object = load::open(options, runtimes)?;
    load::keep_only(&mut object, is_wanted);
    load::share(&mut object, maps)?;
    load::load(object)
}
