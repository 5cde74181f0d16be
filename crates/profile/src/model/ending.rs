//! How a recording came to its end, which decides what it can be compared with.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::Profile;

/// How a recording came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The command exited with this status.
    Exited(i32),
    /// The command was killed by this signal.
    Killed(i32),
    /// The recording was stopped before the command had finished.
    Cut,
    /// Processes that were already running were watched for a set time.
    Window,
}

impl Ending {
    /// Whether the command may have done only part of its work.
    pub fn is_early(self) -> bool {
        !matches!(self, Self::Exited(0) | Self::Window)
    }

    /// The text that files store.
    pub fn code(self) -> String {
        match self {
            Self::Exited(status) => format!("exit {status}"),
            Self::Killed(signal) => format!("signal {signal}"),
            Self::Cut => "cut".to_owned(),
            Self::Window => "window".to_owned(),
        }
    }

    /// An ending that a later release added reads as unknown.
    pub(crate) fn from_code(code: &str) -> Option<Self> {
        match code.split_once(' ').unwrap_or((code, "")) {
            ("exit", status) => status.parse().ok().map(Self::Exited),
            ("signal", signal) => signal.parse().ok().map(Self::Killed),
            ("cut", "") => Some(Self::Cut),
            ("window", "") => Some(Self::Window),
            _ => None,
        }
    }

    /// The ending of a sum of profiles, which is early if that of any part is.
    pub(crate) fn of_all(mut endings: impl Iterator<Item = Option<Self>> + Clone) -> Option<Self> {
        let early = endings.clone().flatten().find(|ending| ending.is_early());
        let first = endings.next()?;
        early.or(first.filter(|_| endings.all(|ending| ending == first)))
    }
}

impl Profile {
    /// Whether it stands for one whole run of a job, so that all its cost is what to compare.
    /// A file that does not say how long it lasted can be taken in no other way.
    pub fn is_a_run(&self) -> bool {
        (self.whole_run || self.duration.is_none()) && !self.is_a_stretch()
    }

    /// Whether it is one of unspool's recordings of programs that ran on, or had begun before it.
    pub(crate) fn is_a_stretch(&self) -> bool {
        match self.ending {
            Some(ending) => matches!(ending, Ending::Window | Ending::Cut),
            None => self.sampling.is_some() && !self.whole_run,
        }
    }
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or(Self::Exited(status.code().unwrap_or(1)), Self::Killed)
    }
}

/// A clause, such as "the command exited with status 1".
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "the command exited with status {status}"),
            Self::Killed(signal) => write!(f, "the command was killed by signal {signal}"),
            Self::Cut => f.write_str("the recording ended before the command did"),
            Self::Window => f.write_str("running processes were watched for a set time"),
        }
    }
}
