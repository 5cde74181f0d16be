//! Telling the kernel which threads are recorded. See `bpf/follow.h`.

use std::io::{self, Read};

use libbpf_rs::{Iter, Link, MapCore, MapFlags, MapHandle};
use zerocopy::IntoBytes;

use crate::Error;
use crate::shared::MAX_CHOSEN;

/// A program that visits each task.
pub struct Survey(pub Link);

impl Survey {
    pub fn run(&self) -> Result<(), Error> {
        let mut tasks = Iter::new(&self.0)?;
        // The kernel takes a break after each million tasks.
        while tasks.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {}
        Ok(())
    }
}

/// Puts marks on threads.
pub struct Marker {
    pub chosen: MapHandle,
    pub survey: Survey,
}

impl Marker {
    /// Marks the threads with these IDs, and every thread of the processes with these IDs.
    pub fn mark(&self, ids: &[u32]) -> Result<(), Error> {
        for ids in ids.chunks(MAX_CHOSEN as usize) {
            ids.iter().try_for_each(|id| self.chosen.update(id.as_bytes(), &[1], MapFlags::ANY))?;
            self.survey.run()?;
            ids.iter().try_for_each(|id| self.chosen.delete(id.as_bytes()))?;
        }
        Ok(())
    }
}
