//! The flags that choose what to sample among the things that are running.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueHint};
use unspool_binary::DebugSearch;
use unspool_sample::{self as sample, Options, Sampler, Scope};

use crate::heading;

/// `-p`, `--container`, `--cgroup` and `-a`, which are in the group `target` and exclude each other,
/// and `--no-children`.
#[derive(Args)]
#[command(next_help_heading = heading::SAMPLE)]
pub struct ScopeArgs {
    /// Sample these running processes, and their descendants
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', group = "target")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pids: Vec<u32>,

    /// Sample a running container, given the start of its ID
    #[arg(long, value_name = "ID", group = "target")]
    container: Option<String>,

    /// Sample whatever is in this cgroup or below it
    #[arg(long, value_name = "PATH", group = "target", value_hint = ValueHint::DirPath)]
    cgroup: Option<PathBuf>,

    /// Sample the whole machine
    #[arg(short, long, group = "target")]
    all: bool,

    /// Sample only the named processes or the command itself, and none of their descendants
    #[arg(long, conflicts_with_all = ["container", "cgroup", "all"])]
    pub no_children: bool,
}

impl ScopeArgs {
    /// What was chosen, if anything.
    pub fn scope(&self) -> Result<Option<Scope>> {
        Ok(match self {
            Self { container: Some(id), .. } => Some(Scope::Cgroup(sample::find_container(id)?)),
            Self { cgroup: Some(path), .. } => Some(Scope::Cgroup(path.clone())),
            Self { all: true, .. } => Some(Scope::Machine),
            Self { pids, .. } => (!pids.is_empty()).then(|| Scope::Processes(pids.clone())),
        })
    }
}

/// The best back end that works here. If that is not BPF, one line says why.
pub fn best_backend(options: &Options, search: &DebugSearch) -> Result<Box<dyn Sampler>> {
    let (sampler, compromise) = sample::open_best(options, search)?;
    compromise.inspect(|line| tracing::warn!("{line}"));
    Ok(sampler)
}
