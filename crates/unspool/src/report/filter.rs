//! `--focus`, `--ignore`, `--label` and `--time`.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use unspool_profile::{Estimates, Matches, Pattern, Profile, Reading};

use crate::time_arg;

#[derive(Args)]
pub struct FilterArgs {
    /// Keep only stacks with a function that matches; may be repeated
    ///
    /// PATTERN is taken literally if any name contains it, and otherwise as a regular expression.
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
    /// Decides what to keep of each of `profiles`. It is an error for `--focus` or `--label` to
    /// match in none of them, and for `--ignore` too if `strict`.
    pub fn choose(&self, profiles: &[&Profile], strict: bool) -> Result<Choice> {
        let all =
            |value: bool| Vec::from_iter(profiles.iter().map(|p| vec![value; p.samples().len()]));
        let (mut in_focus, mut is_dropped) = (all(self.focus.is_empty()), all(false));
        let mut choice = Choice::default();
        for (flag, patterns, marks, found) in [
            ("--focus", &self.focus, &mut in_focus, &mut choice.focus),
            ("--ignore", &self.ignore, &mut is_dropped, &mut choice.ignore),
        ] {
            for pattern in patterns {
                let matches = pattern.find(profiles);
                let matching = (profiles.iter().zip(&matches.frames))
                    .flat_map(|(profile, frames)| profile.matching(frames.iter().map(|it| it.0)));
                if mark(marks, matching) {
                    choice.notes.push(format!("{flag} `{pattern}` {}.", describe(&matches)));
                    found.push((pattern.clone(), matches));
                    continue;
                }
                let mut message = format!("{flag} `{pattern}` matches no function");
                if let Reading::Invalid(error) = matches.reading {
                    message += &format!(", and is no regular expression: {error}");
                }
                ensure!(flag == "--ignore" && !strict, message);
                tracing::warn!("{message}");
            }
        }
        for (key, value) in &self.labels {
            let lacks = |p: &Profile, labels| !p.labels(labels).any(|it| it == (key, value));
            let lacking: Vec<_> =
                profiles.iter().flat_map(|p| p.samples().map(|s| lacks(p, s.labels))).collect();
            ensure!(lacking.contains(&false), "no sample has the label {key}={value}");
            mark(&mut is_dropped, lacking.into_iter());
        }
        for (in_focus, is_dropped) in in_focus.iter().zip(&is_dropped) {
            let where_focus_is = |wanted: bool| {
                in_focus
                    .iter()
                    .zip(is_dropped)
                    .map(|(&it, &dropped)| it == wanted && !dropped)
                    .collect()
            };
            choice.keep.push(where_focus_is(true));
            choice.only_out_of_focus.push(where_focus_is(false));
        }
        Ok(choice)
    }
}

/// What the filters make of some profiles. Each list of samples has one entry for each profile.
#[derive(Default)]
pub struct Choice {
    pub focus: Vec<(Pattern, Matches)>,
    ignore: Vec<(Pattern, Matches)>,
    pub keep: Vec<Vec<bool>>,
    /// The samples that no filter drops but `--focus`.
    pub only_out_of_focus: Vec<Vec<bool>>,
    /// How each pattern was understood.
    pub notes: Vec<String>,
}

impl Choice {
    /// Filters the profile that was given at `index`.
    pub fn apply(&self, index: usize, profile: &mut Profile) {
        if self.keep[index].contains(&false) {
            profile.retain(|sample| self.keep[index][sample]);
        }
        profile.notes.extend(self.notes.iter().cloned());
    }

    /// Whether the cost that is kept of a call graph is an estimate. It is the cost under any of the
    /// patterns, less that under those of `--ignore`.
    pub fn is_estimate(&self, index: usize, estimates: Option<&Estimates>) -> bool {
        let [focus, ignore] = [&self.focus, &self.ignore].map(|patterns| {
            patterns.iter().flat_map(|(_, matches)| &matches.frames[index]).map(|it| it.0)
        });
        estimates
            .is_some_and(|it| !it.is_exact(ignore.clone()) || !it.is_exact(focus.chain(ignore)))
    }
}

fn describe(matches: &Matches) -> String {
    let how = match matches.reading {
        Reading::Literal => "literally",
        _ => "as a regular expression",
    };
    match matches.functions() {
        1 => format!("matches 1 function {how}"),
        count => format!("matches {count} functions {how}"),
    }
}

/// Sets the entries of `marks` that are `chosen`, and says whether any were.
fn mark(marks: &mut [Vec<bool>], chosen: impl Iterator<Item = bool>) -> bool {
    let entries = marks.iter_mut().flatten().zip(chosen).filter(|(_, chosen)| *chosen);
    entries.map(|(entry, _)| *entry = true).count() > 0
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
