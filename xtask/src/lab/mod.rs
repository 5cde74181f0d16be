//! `cargo xtask lab`: the slow matrix. A step that has passed on the same sources is not run again.

mod collector;
mod compilers;
mod cores;
mod count;
mod deploy;
mod dotnet;
mod heap;
mod java;
mod kernels;
mod machine;
mod node;
mod perl;
mod php;
mod recording;
mod release;
mod ruby;
mod runtimes;
mod servers;
mod services;
mod tarantool;
mod userlands;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};

use crate::cargo::target_dir;
use crate::shell::{Run, announce, checkout, command};
use crate::{cache, install, packages};

/// Does a step's work in an empty folder, and returns a line that says what it found.
type Work = Box<dyn Fn(&Path) -> Result<String>>;

/// One cell of the matrix.
pub struct Step {
    name: String,
    work: Work,
}

impl Step {
    /// A step whose `name` can also name a file.
    pub fn new(name: impl Into<String>, work: impl Fn(&Path) -> Result<String> + 'static) -> Self {
        Self { name: name.into(), work: Box::new(work) }
    }
}

#[rustfmt::skip]
const GROUPS: &[fn() -> Vec<Step>] = &[
    kernels::steps,
    compilers::steps,
    machine::steps,
    userlands::steps,
    cores::steps,
    tarantool::steps,
    heap::steps,
    runtimes::steps,
    java::steps,
    node::steps,
    perl::steps,
    php::steps,
    ruby::steps,
    count::steps,
    dotnet::steps,
    deploy::steps,
    collector::steps,
    servers::steps,
];

/// Runs the steps whose names contain any of `filters`, or else all, and prints what each found.
pub fn run(filters: &[&str]) -> Result<ExitCode> {
    let mut steps: Vec<_> = GROUPS.iter().flat_map(|group| group()).collect();
    let names = steps.iter().map(|step| step.name.as_str()).collect::<Vec<_>>().join(" ");
    for filter in filters {
        let is_used = steps.iter().any(|step| step.name.contains(filter));
        ensure!(is_used, "no step's name contains `{filter}`. The steps are: {names}");
    }
    steps.retain(|step| filters.is_empty() || filters.iter().any(|it| step.name.contains(it)));
    install::debian(packages::BUILD)?;
    let sources = fingerprint()?;

    let results: Vec<_> = steps.iter().map(|step| run_step(step, &sources)).collect();
    for (step, result) in steps.iter().zip(&results) {
        match result {
            Ok(found) => println!("ok      {:<26} {found}", step.name),
            Err(error) => println!("FAILED  {:<26} {error:#}", step.name),
        }
    }
    let failed = results.iter().filter(|result| result.is_err()).count();
    println!("{} passed, {failed} failed", results.len() - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_step(step: &Step, sources: &str) -> Result<String> {
    // Another lab may have chosen this step too. If it passes there, it is not run here.
    let _lock = cache::lock(&format!("step-{}", step.name))?;
    let folder = target_dir().join("lab").join(&step.name);
    let earlier = fs::read_to_string(folder.join("passed")).unwrap_or_default();
    if let Some(found) = earlier.strip_prefix(sources) {
        return Ok(found.to_owned());
    }
    announce(&step.name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    // The tests' helpers fail by a panic, which must not end the other steps.
    let found = panic::catch_unwind(AssertUnwindSafe(|| (step.work)(&folder)));
    let found = found.unwrap_or_else(|_| Err(anyhow!("it panicked, with the message above")));
    let found = found.inspect_err(|error| eprintln!("xtask: {error:#}"))?;
    eprintln!("{found}");
    fs::write(folder.join("passed"), format!("{sources}{found}"))?;
    Ok(found)
}

/// A line that changes with any file of the checkout but its documents. One of those holds a
/// configuration that a step runs.
fn fingerprint() -> Result<String> {
    let mut git = command("git");
    git.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ":!*.md"]);
    let mut hasher = DefaultHasher::new();
    for name in git.read()?.split_terminator('\0').chain(["docs/guides/fleet.md"]) {
        (name, fs::read(checkout().join(name)).ok()).hash(&mut hasher);
    }
    Ok(format!("{:016x}\n", hasher.finish()))
}
