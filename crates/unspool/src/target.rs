//! The arguments that name a process or a core, and where its files are.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueHint};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use unspool_binary::Binary;
use unspool_target::{FileSearch, Target};

use crate::debug::DebugArgs;
use crate::heading;

/// `PID|CORE`, and the flags that go with it.
#[derive(Args)]
#[group(skip)]
pub struct TargetArgs {
    /// A process ID, or a core file, plain or compressed; `-` reads a core from standard input
    #[arg(value_name = "PID|CORE", required_unless_present = "pid", value_hint = ValueHint::FilePath)]
    target: Option<PathBuf>,

    /// The process with this ID, even if a file has that name
    #[arg(short, long, conflicts_with = "target", help_heading = heading::EXAMINE)]
    pid: Option<u32>,

    /// The executable, if it is no longer at the path that it ran from
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(help_heading = heading::LOOKUP)]
    exe: Option<PathBuf>,

    #[command(flatten)]
    debug: DebugArgs,
}

enum Named<'a> {
    Process(u32),
    Core(&'a Path),
}

impl TargetArgs {
    /// Opens the process or the core. Stops nothing.
    pub fn open(&self) -> Result<Target> {
        let named = self.named()?;
        let open = |path| {
            Binary::open(path, None)
                .with_context(|| format!("cannot use --exe {}", Path::display(path)))
        };
        let executable = self.exe.as_deref().map(open).transpose()?;
        let search = FileSearch { executable, debug: Arc::new(self.debug.search()?) };
        // Each library is held open, and a process can have thousands.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        match named {
            Named::Process(pid) => Target::from_process(pid, search)
                .with_context(|| format!("cannot read process {pid}")),
            Named::Core(path) => open_core(path, search).with_context(|| match path.to_str() {
                Some("-") => "cannot read standard input".into(),
                _ => format!("cannot read {}", path.display()),
            }),
        }
    }

    /// The files that were named, which no output may replace.
    pub fn files(&self) -> Vec<PathBuf> {
        self.target.iter().chain(&self.exe).cloned().collect()
    }

    fn named(&self) -> Result<Named<'_>> {
        let Some(path) = &self.target else {
            return self.pid.map(Named::Process).context("name a process or a core");
        };
        let digits = path.to_str().filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
        match digits.and_then(|digits| digits.parse().ok()) {
            None => Ok(Named::Core(path)),
            Some(pid) if path.exists() && !path.is_dir() => {
                bail!(
                    "{pid} is ambiguous: use -p {pid} for the process, or ./{} for the file",
                    path.display()
                )
            }
            Some(pid) => Ok(Named::Process(pid)),
        }
    }
}

fn open_core(path: &Path, search: FileSearch) -> Result<Target> {
    let input = match path.to_str() {
        Some("-") => std::io::stdin().as_fd().try_clone_to_owned()?.into(),
        _ => File::open(path)?,
    };
    ensure!(!std::io::IsTerminal::is_terminal(&input), "it is a terminal, not a core file");
    Ok(Target::from_core(input, search)?)
}
