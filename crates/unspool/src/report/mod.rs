//! `unspool report` and `unspool diff`: the commands that read saved profiles.

mod common;
pub mod diff;
mod filter;
mod gate;
mod input;
mod listing;
mod names;
mod print;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueHint};
use serde_json::{Value, json};
use unspool_profile::{
    Estimates, FrameId, Interpreters, MergeError, Profile, ReadError, Top, Tree,
};

use crate::heading;
use crate::source::SourceArgs;
use crate::{log, stdout};
use common::CommonArgs;
use filter::TimeRange;
use input::Reader;
use listing::ListingArgs;
use print::number;
use summary::Whole;

/// What a table says if it leaves out the frames of an interpreter.
pub const FOLDED: &str = "The interpreter's own frames count as their callers";

const EXAMPLES: &str = "\
Examples:
  unspool report                                        the hottest functions of unspool.pb.gz
  unspool report --tree --focus parse unspool.pb.gz     the call tree around one of them
  unspool report --tree --show python unspool.pb.gz     only the script's own frames
  unspool report --source parse unspool.pb.gz           the cost of each of a function's lines
  unspool report --time 2.5..3 unspool.pb.gz            half a second of the recording
  unspool report perf.data -o perf.html                 unwind what perf has recorded
  unspool report host-*.pb.gz -o fleet.html             merge, and write the viewer
  zcat stacks.folded.gz | unspool report - -o cpu.svg   convert another tool's profile";

/// Print a profile's hottest functions; merge and convert profiles
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ReportArgs {
    /// Profiles to add up: pprof, folded, perf's, Callgrind, speedscope or Firefox files; `-` is standard input
    ///
    /// The default is standard input or, if that is a terminal, ./unspool.pb.gz.
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,

    /// Print the call tree
    #[arg(long, conflicts_with_all = ["top", "sort"], help_heading = heading::PRINT)]
    tree: bool,

    /// Turn the tree upside down, so that each function is followed by its callers
    #[arg(long, requires = "tree", help_heading = heading::PRINT)]
    invert: bool,

    /// Hide the tree's branches that cost less than this share of the total
    #[arg(long, value_name = "PERCENT", default_value = "0.5%", requires = "tree", value_parser = print::percentage)]
    #[arg(help_heading = heading::PRINT)]
    min_share: f64,

    #[command(flatten)]
    listing: ListingArgs,

    /// Keep only this stretch of the recording, such as 2..3.5, 90s.. or ..250ms
    #[arg(long, value_name = "A..B", help_heading = heading::FILTER)]
    time: Option<TimeRange>,

    #[command(flatten)]
    common: CommonArgs,

    #[command(flatten)]
    source: SourceArgs,
}

impl ReportArgs {
    pub fn run(self) -> Result<ExitCode> {
        let files = input::or_default(&self.files)?;
        let is_asked_for = self.tree || self.listing.is_given() || self.common.list.is_given();
        let outputs = self.common.outputs(&files, is_asked_for)?;
        self.source.check(&outputs)?;

        let mut reader = self.common.input.reader()?;
        let mut profile = load(&mut reader, &files)?;
        let metric = outputs.metric(&profile)?;
        if let Some(range) = &self.time {
            range.apply(&mut profile)?;
        }
        let whole = Whole { total: profile.total(metric), size: profile.size(metric) };
        let estimates = Estimates::of(&profile, metric);
        let choice = self.common.filter.choose(&[&profile], false)?;
        choice.apply(0, &mut profile);
        estimates.iter().for_each(|it| it.mark_profile(&mut profile));
        if choice.is_estimate(0, estimates.as_ref()) {
            profile.notes.push(print::ESTIMATED_TOTAL.to_owned());
        }

        self.source.embed(&mut profile, metric, &reader.search);
        print::written(&outputs.write(&profile, std::process::id())?);
        if is_asked_for || outputs.files.is_empty() {
            let listed = self.listing.find(&mut profile)?;
            self.fold_interpreters(&mut profile, metric, choice.wanted(0).chain(listed.frames()));
            let body = if self.listing.is_given() {
                let annotator = self.source.annotator(&profile, &reader.search);
                let (text, rows) = listed.describe(
                    (&profile, metric),
                    whole.size,
                    &self.common.list,
                    annotator,
                )?;
                (text, "listings", rows)
            } else {
                self.table(&profile, metric, whole, estimates.as_ref())
            };
            let text = self.describe(&profile, metric, whole, body);
            stdout::print(|out| out.write_all(text.as_bytes()))?;
        } else {
            choice.notes.iter().for_each(|note| log::say(note));
        }
        Ok(ExitCode::SUCCESS)
    }

    /// A table of a profile that is mostly script shows the script, unless the user has asked for more.
    fn fold_interpreters(
        &self,
        profile: &mut Profile,
        metric: usize,
        mut wanted: impl Iterator<Item = FrameId>,
    ) {
        let interpreters = Interpreters::of(profile);
        let is_wanted = self.common.list.json && !self.listing.is_given()
            || !self.common.filter.show.is_empty()
            || wanted.any(|frame| interpreters.owns(profile, frame));
        if !is_wanted && interpreters.dominate(profile, metric) {
            interpreters.fold(profile);
            profile.notes.push(format!("{FOLDED}; --show all brings them back."));
        }
    }

    /// A table as text, and the key and the rows that it has in JSON.
    fn table(
        &self,
        profile: &Profile,
        metric: usize,
        whole: Whole,
        estimates: Option<&Estimates>,
    ) -> (String, &'static str, Value) {
        let unit = &profile.metrics()[metric];
        let mut top = Top { total: whole.size, ..profile.top(metric) };
        estimates.inspect(|it| it.mark_top(&mut top));
        if self.tree {
            let mut tree = Tree {
                total: whole.size,
                ..profile.tree(metric, self.invert, self.min_share / 100.0)
            };
            estimates.inspect(|it| it.mark_tree(&mut tree, &top));
            let rows = tree.rows.iter().filter(|_| self.common.list.json).map(|row| {
                json!({ "depth": row.depth, "name": row.name, "own": number(unit, row.own), "total": number(unit, row.total), "estimate": row.is_estimate })
            });
            (tree.table(print::columns()), "tree", rows.collect::<Value>())
        } else {
            let top = if self.common.list.by_total() { top.by_total() } else { top };
            let count = self.common.list.rows();
            let rows = top.functions.iter().take(count).filter(|_| self.common.list.json).map(|f| {
                json!({ "name": f.name, "kind": f.kind.name(), "own": number(unit, f.own), "total": number(unit, f.total), "estimate": f.is_estimate })
            });
            let table =
                top.table(count, print::columns()) + &print::more(top.functions.len(), count);
            (table, "functions", rows.collect())
        }
    }

    fn describe(
        &self,
        profile: &Profile,
        metric: usize,
        whole: Whole,
        (text, key, rows): (String, &str, Value),
    ) -> String {
        if self.common.list.json {
            let mut document = summary::json(profile, metric, whole);
            document[key] = rows;
            unspool_profile::text::printable_json(&format!("{document}\n"))
        } else {
            format!("{}\n{text}", summary::text(profile, metric, whole))
        }
    }
}

fn load(reader: &mut Reader, files: &[PathBuf]) -> Result<Profile> {
    let (mut profiles, mut names) = (Vec::new(), Vec::new());
    for file in files {
        match reader.read(file) {
            Ok(profile) => {
                profiles.push(profile);
                names.push(input::name(file));
            }
            // A process that got no samples leaves an empty folded file among the others.
            Err(error)
                if files.len() > 1 && matches!(error.downcast_ref(), Some(ReadError::Empty)) =>
            {
                tracing::warn!("{} is empty", input::name(file));
            }
            Err(error) => return Err(error),
        }
    }
    let mut profile = match profiles.len() {
        0 => bail!("all the files are empty"),
        1 => profiles.remove(0),
        _ => Profile::merge(&profiles).map_err(|error| {
            let which = match error {
                MergeError::Units { index, .. } => &names[index],
                MergeError::Overflow => "the profiles",
            };
            anyhow::anyhow!("cannot merge {which}: {error}")
        })?,
    };
    if profile.title.is_empty() {
        profile.title = match &names[..] {
            [name] => input::base_name(name).to_owned(),
            _ => format!("{} profiles", names.len()),
        };
    }
    Ok(profile)
}
