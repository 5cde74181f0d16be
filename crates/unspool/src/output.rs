//! `-o`, `--format` and `--metric`, which every command that makes a profile shares.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint};
use unspool_profile::text::printable;
use unspool_profile::{Destination, Format, Metric, Output, Profile};

use crate::heading;

/// Add to a command with `#[command(flatten)]`.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = heading::OUTPUT)]
pub struct OutputArgs {
    /// Write the profile to FILE, in the format that its name implies; may be repeated
    ///
    /// Names end in .html, .svg, .folded, .pb.gz or .json (Firefox Profiler),
    /// or start with callgrind.out.
    /// `-` is standard output. %p stands for the process ID, and %q{VARIABLE} for an
    /// environment variable.
    #[arg(short, long = "output", value_name = "FILE", value_hint = ValueHint::FilePath)]
    outputs: Vec<PathBuf>,

    /// Use this format, whatever the file's name
    #[arg(long, value_parser = PossibleValuesParser::new(Format::ALL.map(Format::name))
        .try_map(|name| name.parse::<Format>()))]
    format: Option<Format>,

    /// Use this metric, if the profile has several
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
}

/// What a command writes when it is given no `-o`.
#[derive(Clone, Copy)]
pub enum Fallback {
    /// No file. `--format` alone means standard output.
    Nothing,
    /// `unspool.html` and `unspool.pb.gz`, keeping the previous pair.
    Pair,
    /// This name.
    File(&'static str),
}

impl OutputArgs {
    /// Whether there is an `-o` or a `--format`.
    pub fn is_given(&self) -> bool {
        !self.outputs.is_empty() || self.format.is_some()
    }

    /// Checks that every output can be written. Call it before doing any work.
    pub fn open(&self, fallback: Fallback) -> Result<Outputs> {
        let named = |name: &PathBuf| Output::new(name, self.format);
        let files = match (fallback, self.format) {
            _ if !self.outputs.is_empty() => {
                self.outputs.iter().map(named).collect::<Result<_, _>>()?
            }
            (Fallback::Nothing, None) => Vec::new(),
            (Fallback::Nothing, format) => vec![Output::new("-", format)?],
            (_, Some(_)) => bail!("--format needs -o FILE, or -o - for standard output"),
            (Fallback::File(name), None) => vec![Output::new(name, None)?],
            (Fallback::Pair, None) => vec![
                Output::new("unspool.html", None)?.keeping_old(),
                Output::new("unspool.pb.gz", None)?.keeping_old(),
            ],
        };
        Ok(Outputs { files, metric: self.metric.clone() })
    }

    /// For a command that reads `inputs` and prints what it finds, and can make a profile of that
    /// with these `metrics`. `printing` is a flag that asks for standard output, if one was given.
    pub fn open_beside_report(
        &self,
        inputs: &[PathBuf],
        metrics: &[Metric],
        printing: Option<&str>,
    ) -> Result<Outputs> {
        let outputs = self.open(Fallback::Nothing)?.irreplaceable();
        outputs.spare(inputs)?;
        outputs.find_metric(metrics)?;
        if let Some(flag) = printing.filter(|_| outputs.takes_stdout()) {
            bail!("{flag} and the profile cannot both go to standard output");
        }
        Ok(outputs)
    }
}

/// The outputs of one command, known to be writable.
pub struct Outputs {
    /// One for each `-o`.
    pub files: Vec<Output>,
    metric: Option<String>,
}

impl Outputs {
    /// For a result that cannot be had again: what cannot be written is saved elsewhere.
    pub fn irreplaceable(self) -> Self {
        Self { files: self.files.into_iter().map(Output::irreplaceable).collect(), ..self }
    }

    /// The index of the metric that `--metric` names, if it was given.
    /// A command that knows its metrics calls this before it starts, to refuse a wrong name early.
    pub fn find_metric(&self, metrics: &[Metric]) -> Result<Option<usize>> {
        let Some(wanted) = &self.metric else { return Ok(None) };
        let found = metrics.iter().position(|metric| metric.name.eq_ignore_ascii_case(wanted));
        let names = || metrics.iter().map(|m| printable(&m.name)).collect::<Vec<_>>().join(", ");
        found
            .map(Some)
            .with_context(|| format!("no metric is called {wanted:?}; there is: {}", names()))
    }

    /// The index of the metric to show.
    pub fn metric(&self, profile: &Profile) -> Result<usize> {
        Ok(self.find_metric(profile.metrics())?.unwrap_or(profile.default_metric))
    }

    /// Writes every output, with `pid` for `%p`, and returns their names.
    /// One that fails does not keep the others from being written.
    pub fn write(&self, profile: &Profile, pid: u32) -> Result<Vec<PathBuf>> {
        let metric = self.metric(profile)?;
        self.write_with(pid, |format, out| format.write(profile, metric, out))
    }

    /// Prints `report`, unless a profile takes its place, and writes every output.
    /// Whichever fails, the other is still written: the moment does not come back.
    pub fn write_beside_report(
        &self,
        is_json: bool,
        report: impl Fn(&mut dyn Write) -> io::Result<()>,
        profile: impl FnOnce() -> Profile,
        pid: u32,
    ) -> Result<()> {
        let printed = match self.takes_stdout() {
            true => Ok(()),
            false => write_report(&Destination::of("-".as_ref())?, is_json, report),
        };
        let written = if self.files.is_empty() { Ok(vec![]) } else { self.write(&profile(), pid) };
        match (printed, written) {
            (Err(first), Err(second)) => bail!("{first}\n{second}"),
            (printed, written) => printed.and(written.map(drop)),
        }
    }

    /// As [`Self::write`], with contents of the caller's own.
    pub fn write_with(
        &self,
        pid: u32,
        contents: impl Fn(Format, &mut dyn Write) -> io::Result<()>,
    ) -> Result<Vec<PathBuf>> {
        let failures: Vec<_> = (self.files.iter())
            .filter_map(|file| file.write_with(pid, |out| contents(file.format(), out)).err())
            .map(|error| error.to_string())
            .collect();
        ensure!(failures.is_empty(), failures.join("\n"));
        Ok(self.files.iter().map(|file| file.path(pid)).collect())
    }

    /// Refuses to write over an input, since filters and formats drop some of what it holds.
    pub fn spare(&self, files: &[PathBuf]) -> Result<()> {
        self.files.iter().try_for_each(|output| spare(&output.path(std::process::id()), files))
    }

    /// Whether a profile goes to standard output, so that nothing else may.
    pub fn takes_stdout(&self) -> bool {
        self.files.iter().any(|file| Destination::of(&file.path(0)).is_ok_and(|to| to.is_stdout()))
    }
}

/// Writes a report on a moment that does not come back. If that fails, it is saved elsewhere.
pub fn write_report(
    destination: &Destination,
    is_json: bool,
    report: impl Fn(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let name = if is_json { "report.json" } else { "report.txt" };
    Ok(destination.write(&report).map_err(|error| error.rescue(name, &report))?)
}

/// Makes a write past `ulimit -f` fail like any other, where its signal would end unspool.
pub fn survive_size_limits() {
    // A handler is not inherited by commands, as ignoring the signal would be.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}

/// Refuses an `output` that is one of the `inputs`, under whatever name.
pub fn spare(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    let identity = |path: &Path| {
        let found = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((found.dev(), found.ino()))
    };
    let is_input =
        identity(output).is_some_and(|id| inputs.iter().any(|f| identity(f) == Some(id)));
    ensure!(!is_input, "cannot write {}: it is also an input", output.display());
    Ok(())
}
