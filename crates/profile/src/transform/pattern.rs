//! Finding functions by what a user types: a name as some output shows it, or an expression.

use std::borrow::Cow;
use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use regex_lite::Regex;
use rustc_hash::FxHashSet;

use crate::analysis::Functions;
use crate::diff::stable_name;
use crate::text::{outline, printable};
use crate::{FrameId, Profile};

/// A text to look for in names. Spaces around it do not count.
#[derive(Clone, Debug)]
pub struct Pattern(String);

/// How a pattern was understood.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Some name contains it as it stands.
    Literal,
    /// No name does, so it is a regular expression.
    Expression,
    /// No name does, and it is no regular expression, for this reason.
    Invalid(String),
}

/// What a pattern finds in some profiles.
pub struct Matches {
    /// It is the same for all of the profiles, so that they are filtered alike.
    pub reading: Reading,
    /// For each profile, the frames found, with the name that their function keeps between builds.
    pub frames: Vec<Vec<(FrameId, String)>>,
}

impl Matches {
    /// How many functions were found.
    pub fn functions(&self) -> usize {
        FxHashSet::from_iter(self.frames.iter().flatten().map(|(_, name)| name)).len()
    }
}

impl Pattern {
    /// Takes the pattern literally if any name of any profile contains it, and otherwise as a
    /// regular expression. So `[runnable]` and `operator()` find themselves.
    pub fn find(&self, profiles: &[&Profile]) -> Matches {
        let names = Vec::from_iter(profiles.iter().map(|profile| Names::of(profile)));
        let search = |reading, test: &dyn Fn(&str) -> bool, with_lines| Matches {
            reading,
            frames: names.iter().map(|names| names.find(test, with_lines)).collect(),
        };
        let text = &*self.0;
        let has_line = text.contains(':') && text.ends_with(')');
        let mut literal = search(Reading::Literal, &|name| name.contains(text), has_line);
        if literal.functions() == 0 && text.contains('…') {
            literal = search(Reading::Literal, &|name| is_shortened_to(name, text), false);
        }
        match Regex::new(text) {
            _ if literal.functions() > 0 => literal,
            Ok(regex) => search(Reading::Expression, &|name| regex.is_match(name), false),
            Err(error) => Matches { reading: Reading::Invalid(error.to_string()), ..literal },
        }
    }
}

/// Whether `short` is `name` with its middle cut out, as a narrow terminal shows it.
fn is_shortened_to(name: &str, short: &str) -> bool {
    short.match_indices('…').any(|(at, mark)| {
        name.strip_prefix(&short[..at])
            .is_some_and(|rest| rest.ends_with(&short[at + mark.len()..]))
    })
}

/// The functions of one profile under every name that an output gives them.
struct Names<'a> {
    profile: &'a Profile,
    functions: Functions<'a>,
    /// Without what differs between builds. A clone such as `encode.part.0` does the work of the
    /// function that it was made from.
    stable: Vec<String>,
}

impl<'a> Names<'a> {
    fn of(profile: &'a Profile) -> Self {
        let functions = Functions::of(profile);
        let stable =
            (0..functions.len()).map(|it| stable_name(&functions.plain_name(it))).collect();
        Self { profile, functions, stable }
    }

    /// `with_lines` also tries a script's frames as folded stacks and flame graphs show them.
    fn find(&self, test: &dyn Fn(&str) -> bool, with_lines: bool) -> Vec<(FrameId, String)> {
        let passes = |name: &str| {
            let as_shown = |name: &str| {
                test(name) || matches!(printable(name), Cow::Owned(escaped) if test(&escaped))
            };
            as_shown(name)
                || matches!(outline(name), Cow::Owned(short) if as_shown(&short))
                || name.contains(';') && as_shown(&name.replace(';', ":"))
        };
        let is_found = Vec::from_iter(
            (self.functions.iter().zip(&self.stable))
                .map(|((name, _), stable)| passes(name) || stable != name && passes(stable)),
        );
        let found = |id| {
            let (function, frame) = (self.functions.of_frame(id), self.profile.frame(id));
            let with_line = |file| {
                let name = self.profile.name(id);
                passes(&format!("{name} ({file}:{})", frame.line.unwrap_or(0)))
            };
            let script_file = frame.file.filter(|_| with_lines && frame.kind.is_script());
            (is_found[function] || script_file.is_some_and(with_line))
                .then(|| (id, self.stable[function].clone()))
        };
        self.profile.frame_ids().filter_map(found).collect()
    }
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.trim().to_owned()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.0))
    }
}
