//! USDT probes, through which a program asks for its own stack or hands over data.

use std::path::Path;

use crate::EventId;

/// The longest message. A longer one counts as lost.
pub const MAX_MESSAGE_BYTES: usize = crate::shared::MAX_MESSAGE_BYTES as usize;

/// A USDT probe. If it has a semaphore, that is raised while it is attached.
#[derive(Clone, Copy, Debug)]
pub struct Probe<'a> {
    /// The event that its reports belong to, which is a [`crate::Trigger::Probes`].
    pub event: EventId,
    /// The one process that it is attached to. Without one, it fires in every process that maps the
    /// file, so that must be a copy which only the recorded processes know.
    pub process: Option<u32>,
    /// The ELF file that holds it.
    pub file: &'a Path,
    /// Its provider.
    pub provider: &'a str,
    /// Its name.
    pub name: &'a str,
    /// What its arguments mean.
    pub kind: ProbeKind,
}

/// What happens when a probe fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeKind {
    /// The thread's stack is taken. The one argument is the sample's key.
    Stack,
    /// The arguments are the address and the length of a [`crate::Message`].
    Message,
}
