//! `unspool swift`: swift-inspect's subcommands.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueHint};
use unspool_heap::swift::{Backtraces, Report, Request, Spelling};
use unspool_profile::Destination;

use crate::heading;
use crate::heap::report_hold;
use crate::output::{spare, write_report};
use crate::target::TargetArgs;

const EXAMPLES: &str = "\
Examples:
  unspool swift dump-concurrency 4242    tasks, actors and async backtraces
  unspool swift dump-arrays --json core  the arrays in a core";

/// Look into the Swift runtime of a live process or a core file
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct SwiftArgs {
    #[command(subcommand)]
    subject: Subject,
}

#[derive(Subcommand)]
enum Subject {
    /// Print the protocol conformance cache
    #[command(name = "dump-conformance-cache")]
    Conformances(CommonArgs),
    /// Print every allocation of metadata
    #[command(name = "dump-raw-metadata")]
    RawMetadata(MetadataArgs),
    /// Print the metadata of each instance of a generic type
    #[command(name = "dump-generic-metadata")]
    GenericMetadata {
        #[command(flatten)]
        metadata: MetadataArgs,

        /// Show the names of types in mangled form
        #[arg(long, help_heading = heading::PRINT)]
        mangled: bool,
    },
    /// Print the entries of the metadata caches
    #[command(name = "dump-cache-nodes")]
    CacheNodes(CommonArgs),
    /// Print the arrays in the heap
    #[command(name = "dump-arrays")]
    Arrays(CommonArgs),
    /// Print tasks, with their children and async backtraces, and actors
    #[command(name = "dump-concurrency")]
    Concurrency(CommonArgs),
}

#[derive(Args)]
struct CommonArgs {
    #[command(flatten)]
    target: TargetArgs,

    /// Print JSON
    #[arg(long, help_heading = heading::PRINT)]
    json: bool,

    /// Write to FILE instead of standard output
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(help_heading = heading::PRINT)]
    output_file: Option<PathBuf>,
}

#[derive(Args)]
struct MetadataArgs {
    #[command(flatten)]
    common: CommonArgs,

    /// Show the stack that made each allocation, on one line
    #[arg(long, help_heading = heading::PRINT)]
    backtrace: bool,

    /// Show the stack that made each allocation, with a line for each frame
    #[arg(long, help_heading = heading::PRINT)]
    backtrace_long: bool,

    /// Print only the totals
    #[arg(long, conflicts_with_all = ["backtrace", "backtrace_long"])]
    #[arg(help_heading = heading::PRINT)]
    summary: bool,
}

impl MetadataArgs {
    fn request(
        &self,
        each: impl Fn(Backtraces) -> Request,
        summary: Request,
    ) -> (&CommonArgs, Request) {
        let backtraces = match (self.backtrace_long, self.backtrace) {
            (true, _) => Backtraces::Long,
            (_, true) => Backtraces::OneLine,
            _ => Backtraces::None,
        };
        (&self.common, if self.summary { summary } else { each(backtraces) })
    }
}

impl SwiftArgs {
    pub fn run(self) -> Result<()> {
        let (common, request) = match &self.subject {
            Subject::Conformances(common) => (common, Request::Conformances),
            Subject::RawMetadata(own) => own.request(Request::RawMetadata, Request::RawSummary),
            Subject::GenericMetadata { metadata, mangled } => {
                let spelling = if *mangled { Spelling::Mangled } else { Spelling::Plain };
                let each = |backtraces| Request::GenericMetadata(backtraces, spelling);
                metadata.request(each, Request::GenericSummary(spelling))
            }
            Subject::CacheNodes(common) => (common, Request::CacheNodes),
            Subject::Arrays(common) => (common, Request::Arrays),
            Subject::Concurrency(common) => (common, Request::Concurrency),
        };
        let destination = Destination::of(common.output_file.as_deref().unwrap_or(Path::new("-")))?;
        destination.check()?;
        common.output_file.iter().try_for_each(|file| spare(file, &common.target.files()))?;
        let mut target = common.target.open()?;
        let pid = target.pid;
        let report = Report::take(&mut target, request)
            .with_context(|| format!("cannot inspect process {pid}"))?;
        report_hold(report.held);
        write_report(&destination, common.json, |out| match common.json {
            true => report.write_json(out),
            false => report.write_text(out),
        })
    }
}
