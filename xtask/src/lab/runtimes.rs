//! The tests of each runtime, with the releases that `cargo xtask test` leaves out.

use std::process::Stdio;

use anyhow::{Result, ensure};

use super::Step;
use crate::{install, test};

struct Runtime {
    /// The environment that its tests ask for. Each release takes its place in turn.
    name: &'static str,
    /// What each step is called after that name, and its package from conda-forge.
    releases: &'static [(&'static str, &'static str)],
    tests: &'static [&'static str],
    /// What those tests show.
    finding: &'static str,
}

const RUNTIMES: &[Runtime] = &[
    Runtime {
        name: "dotnet",
        releases: &[("8", "dotnet-sdk=8"), ("9", "dotnet-sdk=9")],
        tests: &[
            "dotnet::dump::a_parked_process_its_waits_and_its_core",
            "dotnet::dump::inlined_code_has_the_line_of_its_call",
            "dotnet::dump::self_contained_and_single_file_programs",
            "dotnet::record::code_never_gets_the_name_of_other_code_that_had_its_memory",
            "dotnet::record::ptrace_gives_the_same_with_an_embedded_pdb_and_no_optimization",
            "dotnet::record::samples_are_the_programs_own_traces_in_each_tier",
            "dotnet::record::samples_in_short_methods_and_stubs_skip_no_caller",
            "each_instruction_of_optimized_code",
            "each_instruction_of_the_first_tier_and_of_ready_to_run_code",
        ],
        finding: "samples in every tier, a snapshot and a core have the frames of its own stack traces",
    },
    Runtime {
        name: "go",
        releases: &[
            ("1.21", "go-nocgo=1.21"),
            ("1.22", "go-nocgo=1.22"),
            ("1.23", "go-nocgo=1.23"),
            ("1.24", "go-nocgo=1.24"),
            ("1.25", "go-nocgo=1.25"),
        ],
        tests: &[
            "go::parked_goroutines_of_the_newest_release",
            "go::samples_of_the_newest_release",
        ],
        finding: "parked goroutines are those of runtime.Callers, and samples cross every switch",
    },
    Runtime {
        name: "node",
        releases: &[("20", "nodejs=20"), ("22", "nodejs=22"), ("26", "nodejs=26")],
        tests: &[
            "each_instruction_between_the_tiers",
            "node::chain::a_parked_process_its_waits_and_its_core",
            "node::chain::samples_from_copies_of_the_stack",
            "node::chain::samples_in_maglevs_code",
            "node::chain::samples_in_sparkplugs_code",
            "node::chain::samples_in_the_interpreter",
            "node::chain::samples_with_every_compiler",
            "node::maps::frames_have_the_original_file_and_line",
            "node::samples::functions_that_are_moved_and_freed_never_get_anothers_name",
            "node::samples::regular_expressions_webassembly_and_the_deoptimizer_keep_their_callers",
        ],
        finding: "samples in every tier, a snapshot and a core have the frames of V8's own traces",
    },
    Runtime {
        name: "python",
        releases: &[("3.9", "python=3.9"), ("3.10", "python=3.10")],
        tests: &["python::the_newest_release"],
        finding: "samples, a snapshot and a core have the frames of its own tracebacks",
    },
    Runtime {
        name: "python",
        releases: &[
            ("3.11", "python=3.11"),
            ("3.12", "python=3.12"),
            ("3.13", "python=3.13"),
            ("3.14", "python=3.14"),
            ("3.13t", "python-freethreading=3.13"),
            ("3.14t", "python-freethreading=3.14"),
        ],
        tests: &[
            "python::the_newest_release",
            "dump::tasks::asyncio_in_the_newest_release",
            "heap::python::objects_are_counted_by_type_and_held_by_globals",
        ],
        finding: "threads and tasks have the frames that Python reports, and heap has its objects",
    },
];

/// A step for each release.
pub fn steps() -> Vec<Step> {
    let of = |runtime: &'static Runtime| {
        runtime.releases.iter().map(move |(release, package)| {
            let name = format!("{}-{release}", runtime.name);
            Step::new(name.clone(), move |_| run(runtime, &name, package))
        })
    };
    RUNTIMES.iter().flat_map(of).collect()
}

fn run(runtime: &Runtime, name: &str, package: &str) -> Result<String> {
    install::conda(name, &[package])?;
    let mut tests = test::native_tests();
    tests.env(format!("UNSPOOL_TEST_{}", runtime.name.to_uppercase()), name);
    tests
        .args(["--quiet", "--test", "cli", "--test", "*_steps", "--", "--exact"])
        .args(runtime.tests);
    let output = tests.stderr(Stdio::inherit()).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let counts =
        printed.split("ok. ").flat_map(|rest| rest.split(' ').next()?.parse::<usize>().ok());
    ensure!(output.status.success() && counts.sum::<usize>() == runtime.tests.len(), "{printed}");
    Ok(runtime.finding.to_owned())
}
