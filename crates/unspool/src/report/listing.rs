//! `--source` and `--asm`: functions with the cost of each line and instruction.

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::Value;
use unspool_annotate::Annotator;
use unspool_annotate::print::Annotated;
use unspool_profile::{FrameId, Pattern, Profile};

use super::filter::{describe, unmatched};
use super::print::{self, ListArgs, number};
use crate::heading;

#[derive(Args)]
#[command(next_help_heading = heading::PRINT)]
pub struct ListingArgs {
    /// Print the source of the functions that match, with the cost of each line
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["tree", "sort"])]
    source: Option<Pattern>,

    /// Print the instructions of the functions that match, with the cost of each
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["tree", "sort"])]
    asm: Option<Pattern>,
}

/// The frames that each of the two flags has found.
pub struct Listed {
    source: Vec<FrameId>,
    asm: Vec<FrameId>,
}

impl ListingArgs {
    pub fn is_given(&self) -> bool {
        self.source.is_some() || self.asm.is_some()
    }

    /// Also notes in `profile` how each pattern was understood.
    pub fn find(&self, profile: &mut Profile) -> Result<Listed> {
        let mut find = |flag: &str, pattern: &Option<Pattern>| {
            let Some(pattern) = pattern else { return Ok(Vec::new()) };
            let mut matches = pattern.find(&[profile]);
            ensure!(matches.functions() > 0, unmatched(flag, pattern, &matches));
            profile.notes.push(format!("{flag} `{pattern}` {}.", describe(&matches)));
            Ok(matches.frames.remove(0).into_iter().map(|found| found.0).collect())
        };
        Ok(Listed { source: find("--source", &self.source)?, asm: find("--asm", &self.asm)? })
    }
}

impl Listed {
    pub fn frames(&self) -> impl Iterator<Item = FrameId> {
        self.source.iter().chain(&self.asm).copied()
    }

    /// The hottest of the functions as text, and as JSON. `whole` is the cost that counts as 100%.
    pub fn describe(
        &self,
        (profile, metric): (&Profile, usize),
        whole: i64,
        list: &ListArgs,
        mut annotator: Annotator<'_>,
    ) -> Result<(String, Value)> {
        let unit = &profile.metrics()[metric];
        let (mut text, mut json) = (String::new(), Vec::new());
        for (frames, is_asm) in [(&self.source, false), (&self.asm, true)] {
            let functions = profile.break_down(metric, frames.iter().copied());
            ensure!(
                frames.is_empty() || !functions.is_empty(),
                "the functions that match have no cost in what the filters keep"
            );
            for function in functions.iter().take(list.rows()) {
                let listing = annotator.listing(function, is_asm)?;
                let annotated = Annotated { function, listing, metric: unit, whole };
                match (list.json, is_asm) {
                    (true, _) => json.push(annotated.json(|cost| number(unit, cost))),
                    (_, true) => text += &(annotated.instructions() + "\n"),
                    (_, false) => text += &(annotated.source() + "\n"),
                }
            }
            text += &print::more(functions.len(), list.rows());
        }
        Ok((text, json.into()))
    }
}
