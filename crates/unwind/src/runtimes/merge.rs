//! Named script frames, and their places between native frames.

use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_profile::Kind;

use crate::{Frame, Stack};

/// A place in a script.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Script {
    /// What it is written in.
    pub kind: Kind,
    /// The function's name.
    pub function: Arc<str>,
    /// Its file.
    pub file: Option<Arc<str>>,
    /// The line that is running.
    pub line: Option<u32>,
    /// The line at which the function starts, which tells it from others of its name in the file.
    pub first_line: Option<u32>,
}

/// A call of an interpreted function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptFrame {
    /// Where it stands.
    pub script: Script,
    /// An address within the native frame that runs it. It is shown as that frame's callee.
    pub sp: ProcessAddress,
}

/// A frame of either sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MixedFrame<'a> {
    /// Compiled code.
    Native(Frame),
    /// An interpreted function.
    Script(&'a Script),
}

impl Stack {
    /// All its frames, leaf first.
    pub fn mixed(&self) -> impl DoubleEndedIterator<Item = MixedFrame<'_>> {
        (0..=self.frames.len()).flat_map(|index| {
            let start = self.scripts.partition_point(|(host, _)| *host < index);
            let end = self.scripts.partition_point(|(host, _)| *host <= index);
            let scripts = self.scripts[start..end].iter().map(|(_, at)| MixedFrame::Script(at));
            scripts.chain(self.frames.get(index).copied().map(MixedFrame::Native))
        })
    }

    /// Adds one runtime's frames, leaf first. Returns whether each has found its native frame.
    pub(super) fn merge(&mut self, scripts: Vec<ScriptFrame>) -> bool {
        let mut host = 0;
        for ScriptFrame { script, sp } in scripts {
            // Stacks get switched, so addresses do not rise all the way, and the search is linear.
            while host < self.frames.len() && !holds(&self.frames[host..], sp) {
                host += 1;
            }
            // What lies beyond the end of an incomplete walk is still worth showing.
            if host == self.frames.len() && self.end.reason().is_none() {
                break;
            }
            self.scripts.push((host, script));
        }
        self.scripts.sort_by_key(|(host, _)| *host);
        host < self.frames.len()
    }
}

/// Whether `address` lies in the first of `frames`.
fn holds(frames: &[Frame], address: ProcessAddress) -> bool {
    // A frame that has lost its SP takes all up to the next known one, since it is the caller of
    // the code that lost it.
    let above = frames[1..].iter().find_map(|frame| frame.sp());
    let is_shadowed = frames.get(1).is_some_and(|caller| caller.sp().is_none());
    !is_shadowed
        && frames[0].sp().is_none_or(|sp| sp <= address)
        && above.is_some_and(|above| address < above)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{End, Reason};

    /// Native frames show as their SP, and script frames as their address after an `s`.
    fn merged(native: &[u64], scripts: &[u64], end: End) -> (String, bool) {
        let mut stack =
            Stack::new(native.iter().map(|&sp| Frame { address: 1, sp }).collect(), end);
        let frame = |&sp: &u64| {
            let function = format!("s{sp}").into();
            let script =
                Script { kind: Kind::Lua, function, file: None, line: None, first_line: None };
            ScriptFrame { script, sp: ProcessAddress(sp) }
        };
        let placed = stack.merge(scripts.iter().map(frame).collect());
        let names = stack.mixed().map(|frame| match frame {
            MixedFrame::Native(frame) => frame.sp.to_string(),
            MixedFrame::Script(script) => script.function.to_string(),
        });
        (names.collect::<Vec<_>>().join(" "), placed)
    }

    #[test]
    fn a_script_frame_is_the_callee_of_the_frame_that_holds_its_address() {
        let expected = ("s10 10 20 s35 s35 30 40".to_owned(), true);
        assert_eq!(merged(&[10, 20, 30, 40], &[10, 35, 35], End::Complete), expected);
        let on_another_stack = ("90 95 s15 10 20".to_owned(), true);
        assert_eq!(merged(&[90, 95, 10, 20], &[15], End::Complete), on_another_stack);
        let past_a_lost_sp = ("10 s25 0 30".to_owned(), true);
        assert_eq!(merged(&[10, 0, 30], &[25], End::Complete), past_a_lost_sp);
    }

    #[test]
    fn a_frame_without_a_place_is_kept_only_past_an_incomplete_walk() {
        let cut = End::Incomplete(Reason::ShortCopy);
        assert_eq!(merged(&[10, 20], &[15, 50], cut), ("s15 10 20 s50".to_owned(), false));
        assert_eq!(merged(&[10, 20], &[15, 50], End::Complete), ("s15 10 20".to_owned(), false));
    }
}
