//! A snapshot as a profile, so that two can be compared.

use unspool_profile::{Frame, Metric, Profile, Unit};

use super::text::power_of_two;
use crate::usage::Tally;
use crate::{Snapshot, View};

impl Snapshot {
    /// The metrics of [`Self::to_profile`].
    pub fn metrics() -> [Metric; 2] {
        [Metric::new("bytes", Unit::Bytes), Metric::new("blocks", Unit::Blocks)]
    }

    /// The blocks in use, or the leaked ones, by type. Those of no known type go by size.
    pub fn to_profile(&self) -> Profile {
        let mut profile = Profile::new(Self::metrics());
        profile.title = self.command_line.clone();
        let labels = profile.add_labels([]);
        let mut add = |name: Option<&str>, size: u64, tally: Tally| {
            let class = format!("[up to {}]", power_of_two(size.next_power_of_two()));
            let names = name.map_or(vec!["[untyped]", &class], |name| vec![name]);
            let frames: Vec<_> = names.iter().map(|n| profile.add_frame(Frame::named(n))).collect();
            let stack = profile.add_stack(frames, None);
            profile.add_sample(stack, labels, &[tally.bytes as i64, tally.blocks as i64]);
        };
        if self.view == View::Leaks {
            for leak in &self.leaks {
                let tally = Tally { blocks: leak.addresses.len() as u64, bytes: leak.bytes() };
                add(self.type_name(leak.type_id), leak.size, tally);
            }
        } else {
            self.types().into_iter().for_each(|(name, tally)| add(Some(name), 0, tally));
            self.untyped.classes().for_each(|(bound, class)| add(None, bound, class.in_use));
        }
        profile
    }
}
