//! The options that `count` shares with Callgrind, once they have been read.

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use unspool_binary::{DebugSearch, Debuginfod};
use unspool_count::{Children, FunctionPattern, Hierarchy, Log, Options, Settings, Style};
use unspool_profile::{Format, Output};

use super::table;

pub const DEFAULT_FILE: &str = "callgrind.out.%p";

pub enum LogTo {
    Descriptor(RawFd),
    Files(PathBuf),
}

/// As in Valgrind, a later option overrides an earlier one.
#[derive(Default)]
pub struct Flags {
    /// Whether unspool was started as `valgrind`, which has other defaults.
    pub stands_in: bool,
    pub simulates_caches: bool,
    pub caches: Hierarchy,
    pub system_time_unit: Option<u32>,
    pub separate_threads: bool,
    pub toggles: Vec<FunctionPattern>,
    pub collect_at_start: Option<bool>,
    pub instrument_at_start: Option<bool>,
    pub children: Children,
    pub style: Style,
    pub file: Option<PathBuf>,
    pub log: Option<LogTo>,
    /// Zero is the default. Below it, there are no headings and no totals.
    pub verbosity: i32,
    pub is_silent_after_fork: bool,
    pub debug_folder: Option<PathBuf>,
    pub is_offline: bool,
    pub core: Vec<OsString>,
}

impl Flags {
    pub fn for_count() -> Self {
        Self { children: Children { follow: true, ..Children::default() }, ..Self::default() }
    }

    pub fn for_valgrind() -> Self {
        let (file, log) = (Some(DEFAULT_FILE.into()), Some(LogTo::Descriptor(libc::STDERR_FILENO)));
        Self { stands_in: true, file, log, ..Self::default() }
    }

    /// Takes `--name=value`.
    pub fn apply(&mut self, name: &str, value: &OsStr) -> Result<()> {
        let option = || format!("--{name}={}", value.display());
        let Some(action) = table::action(name) else {
            bail!("unknown option {}", option());
        };
        action.apply(self, name, value).map_err(anyhow::Error::msg).with_context(option)
    }

    pub fn settings(&self) -> Settings {
        Settings {
            status_if_unheard: None,
            collect_at_start: self.collect_at_start.unwrap_or(self.toggles.is_empty()),
            instrument_at_start: self.instrument_at_start.unwrap_or(true),
            has_toggles: !self.toggles.is_empty(),
            max_paths: 0,
            separate_threads: self.separate_threads,
            caches: self.simulates_caches.then_some(self.caches),
            system_time_unit: self.system_time_unit,
        }
    }

    /// Checks that the files can be written. If there is a log, unspool's messages go there from now on.
    pub fn open(self, mut search: DebugSearch) -> Result<Options> {
        search.debug_dirs.extend(self.debug_folder.clone());
        if self.is_offline {
            search.debuginfod = Debuginfod::new("");
        }
        let file = self.file.as_ref().map(|name| Output::new(name, Some(Format::Callgrind)));
        let callgrind_file = file.transpose()?.map(Output::irreplaceable);
        let log = self.log.as_ref().map(|to| self.open_log(to)).transpose()?;
        if let Some(log) = log.clone() {
            crate::log::divert(move |line| log.say(line));
        }
        Ok(Options {
            outputs: Vec::new(),
            callgrind_file,
            metric: 0,
            style: self.style,
            log,
            settings: self.settings(),
            toggles: self.toggles,
            only: Vec::new(),
            children: self.children,
            core: self.core,
            search: Arc::new(search),
        })
    }

    fn open_log(&self, to: &LogTo) -> Result<Arc<Log>> {
        let mut log = match *to {
            LogTo::Files(ref name) => Log::in_files(name)?,
            LogTo::Descriptor(fd) => {
                Log::on_descriptor(fd).with_context(|| format!("cannot use --log-fd={fd}"))?
            }
        };
        (log.is_quiet, log.is_silent_after_fork) = (self.verbosity < 0, self.is_silent_after_fork);
        Ok(Arc::new(log))
    }
}
