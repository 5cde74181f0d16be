//! Integration tests that run in a guest, on the oldest kernel that has the walker.

use std::fmt::Write;
use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::tally::Tally;
use crate::arch::Arch;
use crate::cache::dev_cache;
use crate::cargo::{Executable, cargo, executables};
use crate::cross::{self, Built, Goal};
use crate::packages;
use crate::shell::{checkout, quote};
use crate::vm::{Job, kernel, userland};

/// The name of a test executable, and a part of its tests' names.
type Part<'a> = (&'a str, &'a str);

/// What runs in the arm64 guest as part of `cargo xtask test`. Emulation is slow, so these are the
/// tests that depend on the architecture. Each part must match a test.
#[rustfmt::skip]
const USUAL: &[Part] = &[
    ("cli", "alloc::totals::a_static_program"),
    ("cli", "alloc::totals::every_function"),
    ("cli", "count::go::a_stripped_program_counts_the_same"),
    ("cli", "dump::goldens::"),
    ("cli", "dump::locks::a_stripped_static_program"),
    ("cli", "dump::tasks::asyncio_in_debians_own"),
    ("cli", "go::samples_of_the_newest_release"),
    ("cli", "gpu::gate::"),
    ("cli", "heap::blocks::a_process_and_its_core_agree_with_mallinfo2"),
    ("cli", "lua::record::samples_in_traces"),
    ("cli", "python::debians_own"),
    ("cli", "record::conventions::clang_with_frame_pointers"),
    ("cli", "record::conventions::gcc_without_frame_pointers"),
    ("cli", "record::events::with_a_period_of_one"),
    ("cli", "record::stacks::musls_loader"),
    ("cli", "record::unprivileged::auto_falls_back"),
    ("cli", "record::waits::a_contended_mutex"),
    ("programs", ""),
    ("target", "calls::"),
    ("target", "process::"),
    ("unwind", "single_step::a_new_thread"),
    ("unwind", "single_step::musl_from"),
    ("unwind", "single_step::through_libffi"),
    ("unwind", "single_step::with_protected_branches"),
];

/// What runs in a guest of the host's own architecture: enough to load every BPF program.
const LOADING: &[Part] = &[("programs", ""), ("target", "calls::a_sleeper_gives_the_registers")];

/// Stands for every test executable.
const ANY: &str = "*";

/// Runs those of the usual tests whose names contain `filter`, in a guest for each of `arches` that
/// has any. A guest uses one core, so they run side by side, once all have been built for.
pub fn run_usual(arches: &[Arch], filter: &str, tally: &mut Tally) {
    let (ran, mut guests) = (tally.names().to_vec(), Vec::new());
    for &arch in arches {
        let chosen = narrow(if arch == Arch::HOST { LOADING } else { USUAL }, filter, &ran);
        if !chosen.is_empty() {
            tally.step(|_| prepare(arch, &chosen, &[], "").map(|guest| guests.push(guest)));
        }
    }
    tally.side_by_side(&guests, Guest::run);
}

/// What `filter` leaves of `usual`. Whole names are known only from the tests that `ran` here.
fn narrow<'a>(usual: &[Part<'a>], filter: &str, ran: &'a [String]) -> Vec<Part<'a>> {
    let mut chosen = Vec::new();
    for &(executable, part) in usual {
        if part.contains(filter) {
            chosen.push((executable, part));
        } else {
            let names = ran.iter().filter(|name| name.contains(part) && name.contains(filter));
            chosen.extend(names.map(|name| (executable, name.as_str())));
        }
    }
    chosen
}

/// Runs every integration test whose name contains `filter`.
pub fn run_matching(arch: Arch, filter: &str, tally: &mut Tally) -> Result<()> {
    prepare(arch, &[(ANY, filter)], &[], "")?.run(tally, &mut io::stderr())
}

/// Runs the `chosen` tests in a guest that also has the `extra` packages, after the script `setup`.
pub fn run_with(arch: Arch, chosen: &[Part], extra: &[&str], setup: &str) -> Result<()> {
    prepare(arch, chosen, extra, setup)?.run(&mut Tally::default(), &mut io::stderr())
}

/// A guest whose tests have been built.
struct Guest {
    arch: Arch,
    job: Job,
    script: String,
}

impl Guest {
    fn run(&self, output: &mut dyn io::Write, errors: &mut dyn io::Write) -> Result<()> {
        let Self { arch, job, script } = self;
        writeln!(errors, "== testing in an {arch} guest")?;
        ensure!(job.run_into(script, output, errors)? == 0, "tests failed in the {arch} guest");
        Ok(())
    }
}

fn prepare(arch: Arch, chosen: &[Part], extra: &[&str], setup: &str) -> Result<Guest> {
    let names: Vec<_> = chosen.iter().map(|(name, _)| *name).collect();
    let built = match arch == Arch::HOST {
        true => build_natively(&names)?,
        false => cross::build(arch, Goal::Tests(&names))?,
    };
    let kernel = kernel::get(kernel::OLDEST_WITH_BPF, arch)?;
    let mut job = Job::new(kernel, userland::for_tests(arch, extra)?)?;
    job.limit = Some(Duration::from_mins(30));
    job.share(&checkout());

    // Without cargo to ask, insta must be told where the snapshots' paths start.
    let mut script =
        format!("cd {}; export INSTA_WORKSPACE_ROOT=$PWD; status=0\n{setup}\n", quote(checkout()));
    // Tests look for a Go before they ask the host to run it.
    writeln!(script, "export UNSPOOL_DEV_CACHE={}", quote(dev_cache()))?;
    for (name, _) in packages::ENVIRONMENTS.iter().filter(|(name, _)| name.starts_with("go")) {
        writeln!(script, "mkdir -p {}", quote(dev_cache().join(name)))?;
    }
    for built in &built {
        if !built.original.starts_with(checkout()) {
            job.add(&built.file, &built.original)?;
        }
        if !built.is_test {
            continue;
        }
        let (tests, name) = (quote(&built.original), &built.name);
        let own = chosen.iter().filter(|(listed, _)| [ANY, name].contains(listed));
        let parts = own.map(|(_, part)| quote(part)).collect::<Vec<_>>().join(" ");
        if names != [ANY] {
            writeln!(script, "all=$({tests} --list); for part in {parts}; do")?;
            let complain = format!("echo \"{name} has no test like $part\" >&2; status=1");
            writeln!(script, "[[ $all = *$part*': test'* ]] || {{ {complain}; }}; done")?;
        }
        writeln!(script, "echo '     Running {name}'; {tests} {parts} || status=1")?;
    }
    Ok(Guest { arch, job, script: script + "exit $status" })
}

/// The host's own executables run in a guest too, which saves a second build of everything.
fn build_natively(names: &[&str]) -> Result<Vec<Built>> {
    let mut cargo = cargo();
    cargo.args(["test", "--workspace", "--locked", "--no-run"]);
    let built = executables(cargo.args(names.iter().flat_map(|name| ["--test", name])))?;
    let in_place = |Executable { path, name, is_test }| Built {
        file: path.clone(),
        original: path,
        name,
        is_test,
    };
    Ok(built.into_iter().map(in_place).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_filter_picks_whole_parts_or_single_tests() {
        let usual = [("cli", "dump::goldens::"), ("cli", "gpu::replay")];
        let ran = ["dump::goldens::worker", "dump::live::worker"].map(String::from);
        assert_eq!(super::narrow(&usual, "gpu", &[]), [usual[1]]);
        assert_eq!(super::narrow(&usual, "worker", &ran), [("cli", "dump::goldens::worker")]);
        assert_eq!(super::narrow(&usual, "live", &ran), []);
    }
}
