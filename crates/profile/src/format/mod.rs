//! The file formats.

pub(crate) mod callgrind;
pub(crate) mod firefox;
pub(crate) mod folded;
pub(crate) mod html;
pub(crate) mod perf;
pub(crate) mod pprof;
pub(crate) mod speedscope;
pub(crate) mod svg;

use std::io::{self, Write};
use std::str::FromStr;

use crate::Profile;

/// A file format that profiles are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The viewer, with the profile inside it.
    Html,
    /// A flame graph.
    Svg,
    /// One stack a line.
    Folded,
    /// Gzipped `profile.proto`.
    Pprof,
    /// The Firefox Profiler's processed format.
    Firefox,
    /// The format of Valgrind's Callgrind.
    Callgrind,
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 6] =
        [Self::Html, Self::Svg, Self::Folded, Self::Pprof, Self::Firefox, Self::Callgrind];

    /// What `--format` calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Html => "html",
            Self::Svg => "svg",
            Self::Folded => "folded",
            Self::Pprof => "pprof",
            Self::Firefox => "firefox",
            Self::Callgrind => "callgrind",
        }
    }

    /// The format that a file's name asks for.
    pub fn of_file_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let extension = name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.');
        match extension.map(|(_, extension)| extension) {
            Some("html" | "htm") => Some(Self::Html),
            Some("svg") => Some(Self::Svg),
            Some("folded" | "collapsed") => Some(Self::Folded),
            Some("pb" | "pprof") => Some(Self::Pprof),
            Some("json") => Some(Self::Firefox),
            Some("callgrind") => Some(Self::Callgrind),
            _ => name.starts_with("callgrind.out").then_some(Self::Callgrind),
        }
    }

    /// Writes `profile`. A format with one metric gets `metric`, and the others open with it.
    pub fn write(self, profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Html => html::write(profile, metric, out),
            Self::Svg => svg::write(profile, &[metric], out),
            Self::Folded => folded::write(profile, &[metric], out),
            Self::Pprof => pprof::write(profile, metric, out),
            Self::Firefox => firefox::write(profile, metric, out),
            Self::Callgrind => callgrind::write(profile, metric, out),
        }
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let format = Self::ALL.into_iter().find(|format| format.name() == name);
        format.ok_or_else(|| format!("no format is called {name:?}"))
    }
}
