//! A snapshot as a profile, so that it can be drawn, and two can be compared.

use unspool_profile::{Frame, Metric, Profile, Unit};

use super::table::power_of_two;
use crate::Snapshot;
use crate::holders::Kind;
use crate::holders::retained::{Label, Retained};
use crate::snapshot::Answer;
use crate::usage::Tally;

impl Snapshot {
    /// The metrics of [`Self::to_profile`].
    pub fn metrics() -> [Metric; 2] {
        [Metric::new("bytes", Unit::Bytes), Metric::new("blocks", Unit::Blocks)]
    }

    /// The blocks in use, or the leaked ones, by type. Those of no known type go by size. What is
    /// retained goes by its root and the types of its holders.
    pub fn to_profile(&self) -> Profile {
        let mut profile = Profile::new(Self::metrics());
        profile.title = self.command_line.clone();
        let labels = profile.add_labels([]);
        let mut add = |names: Vec<String>, tally: Tally| {
            let frames: Vec<_> = names.iter().map(|n| profile.add_frame(Frame::named(n))).collect();
            let stack = profile.add_stack(frames, None);
            profile.add_sample(stack, labels, &[tally.bytes as i64, tally.blocks as i64]);
        };
        match &self.answer {
            Answer::Leaks(leaks) => {
                leaks
                    .iter()
                    .for_each(|it| add(by_type(self.type_name(it.type_id), it.size), it.tally()));
            }
            Answer::Retained(retained) => {
                let paths =
                    retained.paths.iter().enumerate().filter(|(_, path)| path.own.blocks > 0);
                paths.for_each(|(place, path)| add(self.by_holder(retained, place), path.own));
            }
            Answer::Summary(_) | Answer::List | Answer::Why(_) => {
                let found = &self.heap.found;
                let types = self.ranked(&found.by_type).into_iter();
                types.for_each(|(_, name, tally)| add(by_type(Some(name), 0), tally));
                found
                    .untyped
                    .classes()
                    .for_each(|(bound, own)| add(by_type(None, bound), own.in_use));
            }
        }
        profile
    }

    /// The frames of the path at `place`.
    fn by_holder(&self, retained: &Retained, place: usize) -> Vec<String> {
        let mut names = Vec::new();
        for label in retained.labels(place) {
            match label {
                Label::Type(id) => names.extend(self.type_name(Some(id)).map(str::to_owned)),
                Label::Nearest(root) => {
                    names.push(format!("[nearest root: {}]", retained.roots[root as usize].name));
                }
                Label::Root(root) => {
                    let root = &retained.roots[root as usize];
                    let is_variable = matches!(root.kind, Kind::ThreadLocal | Kind::PythonLocal);
                    let thread = root.thread.filter(|_| is_variable);
                    names.extend(thread.map(|tid| format!("thread {tid}")));
                    names.push(root.name.clone());
                }
            }
        }
        names
    }
}

fn by_type(name: Option<&str>, size: u64) -> Vec<String> {
    match name {
        Some(name) => vec![name.to_owned()],
        None => {
            vec!["[untyped]".into(), format!("[up to {}]", power_of_two(size.next_power_of_two()))]
        }
    }
}
