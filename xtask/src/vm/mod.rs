//! `cargo xtask vm`: a command in an emulated machine, on a real kernel.

mod builder;
mod job;
pub mod kernel;
mod qemu;
pub mod userland;

use std::process::ExitCode;

use anyhow::{Result, bail};

pub use self::job::Job;
use crate::cross::{self, Goal};
use crate::shell::quote;

/// Runs the command that ends `arguments` in a guest, and returns its status.
pub fn run(mut arguments: &[&str]) -> Result<ExitCode> {
    let (mut arch, mut kernel, mut packages) = (None, kernel::DEFAULT, Vec::new());
    let mut installs = true;
    let command = loop {
        match arguments {
            ["--bare", rest @ ..] => {
                (installs, arguments) = (false, rest);
                continue;
            }
            ["--arch", name, ..] => arch = Some(name.parse()?),
            ["--kernel", name, ..] => kernel = name,
            ["--package", name, ..] => packages.push(*name),
            ["--", command @ ..] if !command.is_empty() => break command,
            [] | ["--"] => bail!("vm needs a command, after `--`"),
            [other, ..] => bail!("vm cannot understand `{other}`: see `cargo xtask --help`"),
        }
        arguments = &arguments[2..];
    };
    let Some(arch) = arch else { bail!("vm needs `--arch amd64` or `--arch arm64`") };

    let mut job = Job::new(kernel::get(kernel, arch)?, userland::for_tests(arch, &packages)?)?;
    if installs {
        job.install(&cross::build(arch, Goal::Checked)?)?;
    }
    let here = std::env::current_dir()?;
    job.share(&here);
    let command: Vec<_> = command.iter().map(quote).collect();
    let script = format!("cd {} && exec {}", quote(&here), command.join(" "));
    Ok(job.run(&script, &mut std::io::stdout())?.into())
}
