//! The loaded programs and their maps, by name.

use libbpf_rs::{MapCore, MapHandle, Object, ProgramMut};

use super::load;
use crate::{Error, Options};

pub struct Programs {
    /// Those that the recording has started with.
    pub first: Object,
    /// The probes of allocators, once those are needed.
    pub allocator_probes: Option<Object>,
}

impl Programs {
    /// Loads the first. Verifying them is most of the wait before a recording starts.
    pub fn load(options: &Options) -> Result<Self, Error> {
        Ok(Self { first: load::first(options)?, allocator_probes: None })
    }

    pub fn get(&self, name: &str) -> ProgramMut<'_> {
        let mut all =
            self.first.progs_mut().chain(self.allocator_probes.iter().flat_map(Object::progs_mut));
        all.find(|program| program.autoload() && program.name() == name).expect("it is loaded")
    }

    pub fn map(&self, name: &str) -> Result<MapHandle, libbpf_rs::Error> {
        let map = self.first.maps().find(|map| map.name() == name);
        MapHandle::try_from(&map.expect("the programs define it"))
    }
}
