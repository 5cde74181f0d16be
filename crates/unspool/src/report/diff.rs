//! `unspool diff`: what grew and what shrank.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum, ValueHint};
use serde_json::{Value, json};
use unspool_profile::text::printable;
use unspool_profile::{Basis, Change, Diff, Estimates};

use super::common::CommonArgs;
use super::gate::{Gate, Side, Verdict};
use super::input;
use super::print::{self, number};
use crate::output::Outputs;
use crate::{log, stdout};

const EXAMPLES: &str = "\
Examples:
  unspool diff unspool.old.pb.gz unspool.pb.gz            the last two recordings
  unspool diff before.pb.gz after.pb.gz -o diff.html      with a differential flame graph
  unspool diff base.out new.out --fail-above 2%           a check for CI
  unspool diff base.out new.out --focus encode --fail-above 0.5%";

/// Compare two profiles
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DiffArgs {
    /// The earlier profile, in any format that `report` reads
    #[arg(value_hint = ValueHint::FilePath)]
    before: PathBuf,

    /// The later profile
    #[arg(value_hint = ValueHint::FilePath)]
    after: PathBuf,

    /// Exit with 1 if the total cost, or the cost under --focus, grew by more than this
    ///
    /// Exits with 2 if the profiles cannot tell, as when a command crashed or a function is gone.
    #[arg(long, value_name = "PERCENT", value_parser = print::percentage)]
    #[arg(help_heading = "How to compare")]
    fail_above: Option<f64>,

    /// How to compare recordings of different lengths
    ///
    /// The default is by the second if unspool recorded both for only a stretch, as with -d or -p,
    /// and otherwise by the run. --fail-above needs this flag for anything but whole runs.
    #[arg(long, value_name = "BASIS", help_heading = "How to compare")]
    per: Option<Per>,

    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Per {
    /// All the cost of each
    Run,
    /// The cost in equal times
    Second,
}

impl DiffArgs {
    pub fn run(self) -> Result<ExitCode> {
        let files = input::or_default(&[self.before.clone(), self.after.clone()])?;
        let outputs = self.common.outputs(&files, self.common.list.is_given())?;

        let (diff, verdict) = self.compare(&outputs)?;
        if !outputs.takes_stdout() {
            let text =
                if self.common.list.json { self.json(&diff, &verdict) } else { self.text(&diff) };
            stdout::print(|out| out.write_all(text.as_bytes()))?;
        }
        let written =
            outputs.write_with(std::process::id(), |format, out| diff.write(format, out))?;
        print::written(&written);
        match verdict {
            Verdict::Passed => Ok(ExitCode::SUCCESS),
            Verdict::Grew(growth) => {
                log::say(&format!("unspool: {growth}"));
                Ok(ExitCode::FAILURE)
            }
            Verdict::Inconclusive(why) => bail!("cannot check the limit: {why}"),
        }
    }

    fn compare(&self, outputs: &Outputs) -> Result<(Diff, Verdict)> {
        let mut reader = self.common.input.reader()?;
        let names = [&self.before, &self.after].map(|path| input::name(path));
        let (mut before, mut after) = (reader.read(&self.before)?, reader.read(&self.after)?);
        before.adopt_paths(&after);
        let profiles = [&before, &after];
        let mut metrics = Diff::shared_metric(profiles);
        for ((profile, name), metric) in profiles.iter().zip(&names).zip(&mut metrics) {
            // A recording that failed would otherwise look like an improvement.
            let has_cost =
                profile.samples().any(|sample| sample.values.iter().any(|&value| value != 0));
            ensure!(has_cost, "{name} has no samples");
            let named =
                outputs.find_metric(profile.metrics()).with_context(|| format!("in {name}"))?;
            *metric = named.unwrap_or(*metric);
        }
        let basis = self.per.map(|per| match per {
            Per::Run => Basis::Run,
            Per::Second => Basis::Second,
        });
        let choice = self.common.filter.choose(&profiles, true)?;
        let estimates = [0, 1].map(|side| Estimates::of(profiles[side], metrics[side]));
        let sides = [0, 1].map(|side| Side {
            name: &names[side],
            profile: profiles[side],
            metric: metrics[side],
            is_estimate: choice.is_estimate(side, estimates[side].as_ref()),
        });
        let gate = self.fail_above.map(|limit| Gate::new(limit, sides, &choice, basis));
        let is_estimate = sides.iter().any(|side| side.is_estimate);

        choice.apply(0, &mut before);
        choice.apply(1, &mut after);
        if gate.is_none() && after.samples().len() == 0 {
            let name = &names[1];
            tracing::warn!(
                "the filters leave nothing of {name}; was a function renamed or inlined?"
            );
        }
        let mut diff = Diff::new((&before, Some(metrics[0])), (&after, Some(metrics[1])), basis)
            .with_context(|| format!("cannot compare {} with {}", names[0], names[1]))?;
        for (side, profile) in [&before, &after].into_iter().enumerate() {
            let marked = estimates[side].iter().flat_map(|it| it.marked(profile));
            diff.mark_estimates(side, marked);
        }
        diff.profile.title = names.each_ref().map(|name| input::base_name(name)).join(" → ");
        diff.profile.notes.extend(is_estimate.then(|| print::ESTIMATED_TOTAL.to_owned()));
        let verdict = gate.map_or(Verdict::Passed, |gate| gate.verdict(&diff, &self.subject()));
        Ok((diff, verdict))
    }

    fn subject(&self) -> String {
        let patterns: Vec<_> = self
            .common
            .filter
            .focus
            .iter()
            .chain(&self.common.filter.root)
            .map(|pattern| format!("`{pattern}`"))
            .collect();
        if patterns.is_empty() {
            "total".to_owned()
        } else {
            format!("total under {}", patterns.join(" or "))
        }
    }

    fn text(&self, diff: &Diff) -> String {
        let (total, metric) = (diff.total(), diff.metric());
        let (delta, percent) = diff.describe(total, total);
        let mut text = format!(
            "{}: {} → {} ({delta}, {percent}{})\n",
            self.subject(),
            metric.display(total.before),
            print::with_unit(metric, total.after),
            if total.is_noise { ", within sampling noise" } else { "" },
        );
        text.extend(diff.profile.notes.iter().map(|note| format!("{}\n", printable(note))));
        let functions = diff.functions(self.common.list.by_total());
        if functions.is_empty() {
            return text + "No function changed.\n";
        }
        let shown = &functions[..self.common.list.rows().min(functions.len())];
        text += &format!("\n{}", diff.table(shown, print::columns()));
        text += &print::more(functions.len(), shown.len());
        if shown.iter().any(|function| function.own.is_noise || function.total.is_noise) {
            text += "~ marks a change that is within sampling noise\n";
        }
        text
    }

    fn json(&self, diff: &Diff, verdict: &Verdict) -> String {
        let metric = diff.metric();
        let change = |change: Change| {
            json!({
                "before": number(metric, change.before),
                "after": number(metric, change.after),
                "percent": change.percent(),
                "within_noise": change.is_noise,
            })
        };
        let functions =
            diff.functions(self.common.list.by_total()).into_iter().take(self.common.list.rows());
        let functions = functions
            .map(|f| json!({ "name": f.name, "own": change(f.own), "total": change(f.total), "estimate": f.is_estimate }));
        let document = json!({
            "version": 1,
            "unit": metric.unit.name(),
            "notes": diff.profile.notes,
            "total": change(diff.total()),
            "failed": !matches!(verdict, Verdict::Passed),
            "inconclusive": if let Verdict::Inconclusive(why) = verdict { Some(why) } else { None },
            "functions": functions.collect::<Value>(),
        });
        unspool_profile::text::printable_json(&format!("{document}\n"))
    }
}
