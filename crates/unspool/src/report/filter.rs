//! `--focus`, `--ignore`, `--label` and `--time`.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use unspool_profile::{Pattern, Profile, Sample};

use crate::time_arg;

#[derive(Args)]
pub struct FilterArgs {
    /// Keep only stacks with a function that matches; may be repeated
    ///
    /// A name matches if it contains PATTERN, as it stands or as a regular expression.
    /// With several patterns, any one is enough.
    #[arg(long, value_name = "PATTERN")]
    pub focus: Vec<Pattern>,

    /// Drop stacks with a function that matches; may be repeated
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<Pattern>,

    /// Keep only samples with this label, such as thread=worker or pid=4711; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

impl FilterArgs {
    /// Filters each of `profiles`. It is an error for `--focus` or `--label` to match in none of
    /// them, and for `--ignore` too if `strict`.
    pub fn apply(&self, profiles: &mut [&mut Profile], strict: bool) -> Result<()> {
        let all =
            |kept: bool| Vec::from_iter(profiles.iter().map(|p| vec![kept; p.samples().len()]));
        let mut keep = all(self.focus.is_empty());
        for (flag, patterns, kept) in
            [("--focus", &self.focus, true), ("--ignore", &self.ignore, false)]
        {
            for pattern in patterns {
                let matching = profiles.iter().flat_map(|profile| profile.matching(pattern));
                if mark(&mut keep, matching, kept) {
                    continue;
                }
                let syntax =
                    pattern.syntax_error().map(|e| format!(", and is no regular expression: {e}"));
                let message =
                    format!("{flag} `{pattern}` matches no function{}", syntax.unwrap_or_default());
                ensure!(!kept && !strict, message);
                tracing::warn!("{message}");
            }
        }
        for (key, value) in &self.labels {
            let has = |profile: &Profile, sample: Sample<'_>| {
                profile.labels(sample.labels).any(|l| l == (key, value))
            };
            let lacking: Vec<_> =
                profiles.iter().flat_map(|p| p.samples().map(|s| !has(p, s))).collect();
            ensure!(lacking.contains(&false), "no sample has the label {key}={value}");
            mark(&mut keep, lacking.into_iter(), false);
        }
        for (profile, keep) in
            profiles.iter_mut().zip(keep).filter(|(_, keep)| keep.contains(&false))
        {
            profile.retain(|sample| keep[sample]);
        }
        Ok(())
    }
}

/// Sets the entries of `keep` that are `chosen`, and says whether any were.
fn mark(keep: &mut [Vec<bool>], chosen: impl Iterator<Item = bool>, kept: bool) -> bool {
    let entries = keep.iter_mut().flatten().zip(chosen).filter(|(_, chosen)| *chosen);
    entries.map(|(entry, _)| *entry = kept).count() > 0
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// A stretch of a recording, from its start.
#[derive(Clone)]
pub struct TimeRange(Range<Duration>);

impl FromStr for TimeRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (start, end) = text.split_once("..").ok_or("expected A..B, such as 2..3.5")?;
        let time =
            |text: &str, open| if text.is_empty() { Ok(open) } else { time_arg::parse(text) };
        let range = time(start, Duration::ZERO)?..time(end, Duration::MAX)?;
        if range.is_empty() {
            Err("it must end after it starts".to_owned())
        } else {
            Ok(Self(range))
        }
    }
}

impl TimeRange {
    pub fn apply(&self, profile: &mut Profile) -> Result<()> {
        let end = profile.end().context(
            "--time needs a timeline, and this profile has none\n\
             Only the pprof and Firefox files of an unspool recording keep one.",
        )?;
        let Some(Range { start, end }) = profile.keep_time(self.0.clone()) else {
            bail!(
                "--time starts after the recording's end, which is at {:.3} s",
                end.as_secs_f64()
            );
        };
        let (start, end) = (start.as_secs_f64(), end.as_secs_f64());
        profile.notes.push(format!("From {start:.3} s to {end:.3} s of the recording."));
        Ok(())
    }
}
