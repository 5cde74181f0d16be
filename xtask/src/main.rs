//! Development commands, one module each. They call ordinary tools, and install those that are missing.

mod arch;
mod archive;
mod bench;
mod cache;
mod cargo;
mod count_tool;
mod coverage;
mod cross;
mod csc;
mod cuda;
mod demo;
mod dist;
mod go;
mod gpu_check;
mod install;
mod javac;
mod lab;
mod lint;
mod mutants;
mod packages;
mod php;
mod shell;
mod swift;
mod tarantool;
mod test;
mod viewer;
mod vm;

use std::process::ExitCode;

use anyhow::{Result, bail};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  demo           build, and profile a bundled program
  test [FILTER]  lint and test; with FILTER, only the tests whose names contain it
  test --arch amd64|arm64 [FILTER]
                 only the integration tests, in a guest
  lint           only lint
  setup          only install what the tests need, so that `cargo test` works
  coverage       run the tests, and count the lines that they run
  mutants PART [ARGUMENT]...
                 run `cargo mutants` on one of: rules, heap, stacks, join
  bench [NAME]   run the benchmarks, or one of them
  lab [FILTER]...
                 run the slow matrix of kernels and userlands, from where it last stopped;
                 with FILTERs, only the steps whose names contain one; several labs can run at once
  gpu-check      on a machine with a GPU, compare `record --gpu` with CUDA's own events
  count-tool [FOLDER]
                 build the executable that `unspool count` needs, into target/ or FOLDER
  dist           make a tarball for each architecture
  vm --arch amd64|arm64 [--kernel NAME] [--package NAME]... [--bare] -- COMMAND...
                 run a command in a guest that sees this folder and has unspool on its PATH";

fn dispatch(arguments: &[&str]) -> Result<ExitCode> {
    match arguments {
        ["-h" | "--help" | "help"] | [_, "-h" | "--help"] => println!("{USAGE}"),
        ["demo"] => demo::run()?,
        ["test"] => return test::run(None),
        ["test", "--arch", arch] => return test::run_in_guest(arch.parse()?, None),
        ["test", "--arch", arch, filter] => return test::run_in_guest(arch.parse()?, Some(filter)),
        ["test", filter] => return test::run(Some(filter)),
        ["count-tool"] => count_tool::run(None)?,
        ["count-tool", folder] => count_tool::run(Some(folder))?,
        ["coverage"] => coverage::run()?,
        ["mutants", part, arguments @ ..] => return mutants::run(part, arguments),
        ["dist"] => dist::run()?,
        ["gpu-check"] => gpu_check::run()?,
        ["lint"] => lint::run()?,
        ["lab", filters @ ..] => return lab::run(filters),
        ["setup"] => install::for_tests()?,
        ["bench"] => bench::run(None)?,
        ["bench", name] => bench::run(Some(name))?,
        ["vm", arguments @ ..] => return vm::run(arguments),
        [] => bail!("name a command\n\n{USAGE}"),
        _ => bail!("cannot understand `{}`\n\n{USAGE}", arguments.join(" ")),
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    dispatch(&arguments).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::from(2)
    })
}
