//! Ruby, and the backtraces that its workloads write.

use std::path::PathBuf;

use crate::{Scratch, environment, is_emulated};

/// Ruby's executable. A guest has Debian's.
pub fn ruby() -> PathBuf {
    if is_emulated() { "/usr/bin/ruby".into() } else { environment("ruby").join("bin/ruby") }
}

/// What `tell` in `ruby/backtrace.rb` has written: stacks of `label (file:line)`, root first.
pub struct Backtraces {
    /// Each that differs from the others.
    pub all: Vec<Vec<String>>,
    /// From 3.4, a label has its method's class.
    has_classes: bool,
}

impl Backtraces {
    /// Reads those in `scratch`.
    pub fn read(scratch: &Scratch) -> Self {
        let text = scratch.read("expected.txt");
        let mut all: Vec<Vec<_>> =
            text.lines().map(|line| line.split(';').map(str::to_owned).collect()).collect();
        all.sort();
        all.dedup();
        Self { all, has_classes: text.contains("Object#") }
    }

    /// Whether unspool's `frames` are the first ones of `backtrace`.
    pub fn start(&self, frames: &[impl AsRef<str>], backtrace: &[String]) -> bool {
        frames.len() <= backtrace.len()
            && frames.iter().zip(backtrace).all(|(ours, own)| self.agree(ours.as_ref(), own))
    }

    /// Ruby gives a method in C its caller's place. From 3.4, it does so for some of its own too.
    fn agree(&self, ours: &str, own: &str) -> bool {
        let ((name, place), (label, own_place)) = (split(ours), split(own));
        let words = name.rsplit_once(' ').map_or(0, |(words, _)| words.len() + 1);
        let method = name.rfind(['#', '.']).map_or(words, |at| at + 1);
        let bare = format!("{}{}", &name[..words], &name[method..]);
        label == if self.has_classes { name } else { &bare }
            && place.is_none_or(|place| Some(place) == own_place || place.starts_with("<internal:"))
    }
}

fn split(frame: &str) -> (&str, Option<&str>) {
    let parts = frame.strip_suffix(')').and_then(|rest| rest.rsplit_once(" ("));
    parts.map_or((frame, None), |(name, place)| (name, Some(place)))
}
