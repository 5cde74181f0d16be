//! `cargo xtask bench`: unspool and its peers side by side. Machines differ, so results are ratios.

mod agent;
mod alloc;
mod count;
mod dotnet;
mod dump;
mod events;
mod gpu;
mod heap;
mod java;
mod measure;
mod node;
mod overhead;
mod peer;
mod perf;
mod scale;
mod scripts;
mod shares;
mod tasks;
mod usage;
mod viewer;
mod waits;
mod walker;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cargo::{build_release, target_dir};
use crate::shell::announce;

/// What a benchmark works with.
pub struct Bench {
    /// A release build of `unspool`.
    pub unspool: PathBuf,
    /// An empty folder of the benchmark's own.
    pub folder: PathBuf,
}

/// Installs the peers that it needs, measures, and prints a table.
type Benchmark = fn(&Bench) -> Result<()>;

#[rustfmt::skip]
const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("dump", dump::run),
    ("heap", heap::run),
    ("count", count::run),
    ("gpu", gpu::run),
    ("overhead", overhead::run),
    ("node", node::run),
    ("perl", scripts::perl),
    ("php", scripts::php),
    ("perf", perf::run),
    ("walker", walker::run),
    ("ruby", scripts::ruby),
    ("scale", scale::run),
    ("waits", waits::run),
    ("alloc", alloc::run),
    ("events", events::run),
    ("tasks", tasks::run),
    ("agent", agent::run),
    ("peer", peer::run),
    ("java", java::run),
    ("dotnet", dotnet::run),
    ("viewer", viewer::run),
];

/// Runs the benchmark called `only`, or all of them. `UNSPOOL` can name another build to measure.
pub fn run(only: Option<&str>) -> Result<()> {
    let chosen: Vec<_> =
        BENCHMARKS.iter().filter(|b| only.is_none_or(|only| only == b.0)).collect();
    let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    ensure!(!chosen.is_empty(), "there is no such benchmark; choose from {}", names.join(", "));
    let unspool = match std::env::var_os("UNSPOOL") {
        Some(path) => std::path::absolute(path)?,
        None => build_release()?,
    };
    for (name, benchmark) in chosen {
        announce(name);
        let folder = target_dir().join("bench").join(name);
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        std::fs::create_dir_all(&folder)?;
        benchmark(&Bench { unspool: unspool.clone(), folder })?;
    }
    Ok(())
}
