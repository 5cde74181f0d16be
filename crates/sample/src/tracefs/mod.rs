//! The kernel's tracing file system, which numbers tracepoints and takes the definitions of probes.

mod mount;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use unspool_binary::FileOffset;

use crate::Janitor;

const USUAL_PLACE: &str = "/sys/kernel/tracing";

pub struct Tracefs(OwnedFd);

impl Tracefs {
    /// Where it is not mounted, this makes a mount that is attached nowhere, and that only unspool sees.
    pub fn open() -> io::Result<Self> {
        let root = match Path::new(USUAL_PLACE).join("events").is_dir() {
            true => File::open(USUAL_PLACE).map(OwnedFd::from),
            false => mount::detached(c"tracefs"),
        };
        root.map(Self).map_err(explain)
    }

    /// The number of the tracepoint `system:name`, if there is one.
    pub fn id(&self, system: &str, name: &str) -> io::Result<Option<u64>> {
        match fs::read_to_string(self.path(&format!("events/{system}/{name}/id"))) {
            Ok(id) => Ok(id.trim().parse().ok()),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(explain(error)),
            Err(_) => Ok(None),
        }
    }

    /// Every tracepoint, as `system:name`.
    pub fn tracepoints(&self) -> io::Result<Vec<String>> {
        let list = fs::read_to_string(self.path("available_events")).map_err(explain)?;
        let mut names: Vec<_> = list.lines().map(str::to_owned).collect();
        names.sort();
        Ok(names)
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }
}

fn explain(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => io::Error::other(
            "tracepoints and probes in a program's code need tracefs, which takes root\nuse sudo",
        ),
        Some(libc::ENODEV) => io::Error::other("this kernel was built without tracing"),
        _ => error,
    }
}

/// A place for a probe in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    pub offset: FileOffset,
    /// Where a USDT probe counts its listeners.
    pub semaphore: Option<FileOffset>,
}

/// Probes that unspool has defined. They would outlive it, and keep their files' file systems busy.
/// So a janitor removes them when this is dropped, or when unspool dies.
pub struct Definitions {
    tracefs: Tracefs,
    commands: File,
    group: String,
    count: usize,
    janitor: Janitor,
}

impl Definitions {
    pub fn new() -> io::Result<Self> {
        let tracefs = Tracefs::open()?;
        // Truncating it would remove everyone's probes.
        let commands = File::options().append(true).open(tracefs.path("uprobe_events"));
        let commands = commands.map_err(explain)?;
        // A process ID alone repeats across containers.
        let group = format!("unspool_{}_{:x}", std::process::id(), crate::now());
        Ok(Self {
            janitor: Janitor::start(commands.as_fd(), None)?,
            tracefs,
            commands,
            group,
            count: 0,
        })
    }

    /// Defines one tracepoint that fires at each of `spots`, or when the function there returns.
    /// Returns its number.
    pub fn add(&mut self, path: &Path, spots: &[Spot], at_return: bool) -> io::Result<u64> {
        // The kernel would split a path at its spaces.
        let file = File::open(path)?;
        let (group, name) = (&self.group, format!("probe_{}", self.count));
        self.count += 1;
        self.janitor.remember(&format!("-:{group}/{name}\n"))?;
        for Spot { offset, semaphore } in spots {
            let (kind, fd) = (if at_return { 'r' } else { 'p' }, file.as_raw_fd());
            let semaphore = semaphore.map(|it| format!("({:#x})", it.0)).unwrap_or_default();
            let line =
                format!("{kind}:{group}/{name} /proc/self/fd/{fd}:{:#x}{semaphore}\n", offset.0);
            self.commands.write_all(line.as_bytes())?;
        }
        self.tracefs.id(group, &name)?.ok_or_else(|| io::Error::other("tracefs has lost the probe"))
    }
}
