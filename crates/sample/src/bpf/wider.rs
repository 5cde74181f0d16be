//! Giving the kernel's walker more runtimes while it runs.
//!
//! The verifier takes time for each runtime, so the walker starts with few. For another, each
//! program that walks stacks is loaded again, on the same maps. The program that is attached has a
//! map `wider_NAME`, and passes every event to the one in there. See `bpf/user_stack.h`.

use std::collections::HashMap;
use std::ffi::OsString;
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
    maps: Arc<HashMap<OsString, MapHandle>>,
    /// Those that the walker has, or soon will.
    runtimes: Set,
    loading: Option<JoinHandle<()>>,
}

impl Wider {
    /// `first` has the programs that are attached.
    pub fn new(first: &Object, options: &Options) -> Result<Self, Error> {
        let shared = first.maps().filter(|map| map.name() != load::CONFIG);
        let maps = shared.map(|map| Ok((map.name().to_owned(), MapHandle::try_from(&map)?)));
        let maps = Arc::new(maps.collect::<Result<_, Error>>()?);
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
}

fn swap(
    options: &Options,
    runtimes: Set,
    maps: &HashMap<OsString, MapHandle>,
) -> Result<(), Error> {
    let slot_of =
        |program: &std::ffi::OsStr| maps.get(&OsString::from_iter(["wider_".as_ref(), program]));
    let mut object = load::open(options, runtimes)?;
    for mut program in object.progs_mut() {
        program.set_autoload(program.autoload() && slot_of(program.name()).is_some());
    }
    for mut map in object.maps_mut() {
        if let Some(first) = maps.get(map.name()) {
            map.reuse_fd(first.as_fd())?;
        }
    }
    let object = load::load(object)?;
    for program in object.progs().filter(|program| program.autoload()) {
        let (slot, descriptor) = (slot_of(program.name()), program.as_fd().as_raw_fd());
        slot.map(|slot| slot.update(&[0; 4], descriptor.as_bytes(), MapFlags::ANY)).transpose()?;
    }
    Ok(())
}
