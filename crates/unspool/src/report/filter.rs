//! `--focus`, `--ignore`, `--root`, `--label`, `--show` and `--time`.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
use unspool_profile::{Estimates, FrameId, Kind, Matches, Pattern, Profile, Reading};

use crate::heading;
use crate::time_arg;

const EVERY_KIND: &str = "all";

#[derive(Args)]
#[command(next_help_heading = heading::FILTER)]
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

    /// Start each stack at a function that matches, and drop those that have none; may be repeated
    #[arg(long, value_name = "PATTERN")]
    pub root: Vec<Pattern>,

    /// Show only frames of these kinds; a hidden frame's cost goes to its nearest shown caller
    #[arg(long, value_name = "KIND", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(Kind::ALL.iter().map(|kind| kind.name()).chain([EVERY_KIND])))]
    pub show: Vec<String>,

    /// Keep only samples with this label, such as thread=worker or pid=4711; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

impl FilterArgs {
    /// Decides what to keep of each of `profiles`. It is an error for any flag but `--ignore` to
    /// match in none of them, and for that too if `strict`.
    pub fn choose(&self, profiles: &[&Profile], strict: bool) -> Result<Choice> {
        let all =
            |value: bool| Vec::from_iter(profiles.iter().map(|p| vec![value; p.samples().len()]));
        let (mut in_focus, mut is_dropped) = (all(self.focus.is_empty()), all(false));
        let mut has_root = all(self.root.is_empty());
        let mut choice = Choice { kinds: self.kinds(profiles)?, ..Choice::default() };
        for (flag, patterns, marks, found) in [
            ("--focus", &self.focus, &mut in_focus, &mut choice.focus),
            ("--root", &self.root, &mut has_root, &mut choice.root),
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
                let message = unmatched(flag, pattern, &matches);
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
        for (in_focus, has_root) in in_focus.iter_mut().flatten().zip(has_root.concat()) {
            *in_focus &= has_root;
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
        if let Some(kinds) = &choice.kinds {
            let names = Vec::from_iter(kinds.iter().map(|kind| kind.name())).join(" and ");
            choice.notes.push(format!("Only {names} frames are shown."));
        }
        Ok(choice)
    }

    /// The kinds of frames to keep, unless that is all of them.
    fn kinds(&self, profiles: &[&Profile]) -> Result<Option<Vec<Kind>>> {
        let is_asked = |name: &str| self.show.iter().any(|it| it.eq_ignore_ascii_case(name));
        if self.show.is_empty() || is_asked(EVERY_KIND) {
            return Ok(None);
        }
        let has = |p: &Profile, kind| p.frame_ids().any(|id| p.frame(id).kind == kind);
        let all = || Kind::ALL.iter().copied();
        let present = Vec::from_iter(all().filter(|&kind| profiles.iter().any(|p| has(p, kind))));
        let names = Vec::from_iter(present.iter().map(|kind| kind.name()));
        ensure!(
            names.is_empty() || names.iter().any(|name| is_asked(name)),
            "--show {} leaves no frame, since the only kinds here are: {}",
            self.show.join(","),
            names.join(", ")
        );
        Ok(Some(all().filter(|kind| is_asked(kind.name())).collect()))
    }
}

/// What the filters make of some profiles. Each list of samples has one entry for each profile.
#[derive(Default)]
pub struct Choice {
    focus: Vec<(Pattern, Matches)>,
    root: Vec<(Pattern, Matches)>,
    ignore: Vec<(Pattern, Matches)>,
    kinds: Option<Vec<Kind>>,
    pub keep: Vec<Vec<bool>>,
    /// The samples that no filter drops but `--focus` or `--root`.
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
        if !self.root.is_empty() {
            profile.start_at(frames(&self.root, index));
        }
        self.kinds.iter().for_each(|kinds| profile.show_only(kinds));
        profile.notes.extend(self.notes.iter().cloned());
    }

    /// The patterns that a stack must match to be kept.
    pub fn sought(&self) -> impl Iterator<Item = &(Pattern, Matches)> + Clone {
        self.focus.iter().chain(&self.root)
    }

    /// What a message calls the flags that gave those patterns.
    pub fn flags(&self) -> &'static str {
        match (self.focus.is_empty(), self.root.is_empty()) {
            (_, true) => "--focus",
            (true, _) => "--root",
            _ => "--focus or --root",
        }
    }

    /// The frames that `--focus` and `--root` have found in the profile that was given at `index`.
    pub fn wanted(&self, index: usize) -> impl Iterator<Item = FrameId> {
        frames(&self.focus, index).chain(frames(&self.root, index))
    }

    /// Whether the cost that is kept of a call graph is an estimate. It is the cost under any of the
    /// patterns, less that under those of `--ignore`.
    pub fn is_estimate(&self, index: usize, estimates: Option<&Estimates>) -> bool {
        let ignore = || frames(&self.ignore, index);
        let needs_both = !self.focus.is_empty() && !self.root.is_empty();
        estimates.is_some_and(|it| {
            needs_both || !it.is_exact(ignore()) || !it.is_exact(self.wanted(index).chain(ignore()))
        })
    }
}

fn frames(found: &[(Pattern, Matches)], index: usize) -> impl Iterator<Item = FrameId> {
    found.iter().flat_map(move |(_, matches)| &matches.frames[index]).map(|it| it.0)
}

pub fn unmatched(flag: &str, pattern: &Pattern, matches: &Matches) -> String {
    let message = format!("{flag} `{pattern}` matches no function");
    match &matches.reading {
        Reading::Invalid(error) => format!("{message}, and is no regular expression: {error}"),
        _ => message,
    }
}

pub fn describe(matches: &Matches) -> String {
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
             The pprof files of an unspool recording keep one, as do Firefox files and perf's.",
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
