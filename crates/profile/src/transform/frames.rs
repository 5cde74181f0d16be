//! Keeping some of each stack's frames. A hidden frame's cost goes to the nearest caller that is kept.

use crate::{Frame, FrameId, Kind, Profile};

/// Stands for a stack of which nothing is shown. The viewer has the same name for it.
pub(crate) const HIDDEN: &str = "[hidden frames]";

impl Profile {
    /// Keeps only the frames of these `kinds`, and the marks of incomplete stacks. No cost is lost.
    pub fn show_only(&mut self, kinds: &[Kind]) {
        self.hide(|profile, stack| {
            stack.iter().map(|&id| !kinds.contains(&profile.frame(id).kind)).collect()
        });
    }

    /// Hides the frames for which `is_hidden`, given their stack, is true.
    pub(crate) fn hide(&mut self, is_hidden: impl Fn(&Self, &[FrameId]) -> Vec<bool>) {
        self.edit_stacks(|profile, stack, is_call| {
            let mut hidden = is_hidden(profile, stack);
            let marks = usize::from(profile.frame(stack[0]).incomplete_reason().is_some());
            hidden[..marks].fill(false);
            if is_call {
                // A call keeps both of its ends, so that it is not taken for another.
                let end = |(&id, &is_hidden): (&FrameId, &bool)| match is_hidden {
                    true => profile.add_frame(Frame::named(HIDDEN)),
                    false => id,
                };
                return stack.iter().zip(&hidden).map(end).collect();
            }
            let mut kept = profile.without(stack, &hidden);
            if kept.len() == marks && stack.len() > marks {
                kept.push(profile.add_frame(Frame::named(HIDDEN)));
            }
            kept
        });
    }

    /// Starts each stack at the outermost of `roots` that it has. One that has none stays whole.
    pub fn start_at(&mut self, roots: impl IntoIterator<Item = FrameId>) {
        let mut is_root = vec![false; self.frame_ids().len()];
        roots.into_iter().for_each(|root| is_root[root.index()] = true);
        self.edit_stacks(|profile, stack, is_call| {
            let first = stack.iter().position(|id| is_root[id.index()]).filter(|_| !is_call);
            let mut hidden = Vec::from_iter((0..stack.len()).map(|at| Some(at) < first));
            hidden[0] &= !profile.frame(stack[0]).incomplete_reason().is_some_and(leaves_gaps);
            profile.without(stack, &hidden)
        });
    }

    /// `stack` without the frames that are `hidden`.
    fn without(&mut self, stack: &[FrameId], hidden: &[bool]) -> Vec<FrameId> {
        let kept = (0..stack.len()).filter(|&at| !hidden[at]).map(|at| {
            let frame = self.frame(stack[at]);
            // A frame is inlined only into the one before it. And totals see through a frame that
            // stands for callers, which may be hidden now.
            let has_lost_host = frame.inlined && at > 0 && hidden[at - 1];
            match has_lost_host || self.stands_for(stack[at]).is_some() {
                true => self.add_plain_copy(stack[at]),
                false => stack[at],
            }
        });
        kept.collect()
    }

    /// Gives each sample the stack that `edit` makes of its own. That is also told whether the sample
    /// counts one call of a call graph.
    fn edit_stacks(&mut self, edit: impl Fn(&mut Self, &[FrameId], bool) -> Vec<FrameId>) {
        let old = self.samples().map(|it| (it.stack, it.labels, self.as_call(&it).is_some()));
        let old = Vec::from_iter(old.zip(self.samples().map(|it| it.values.to_vec())));
        self.restart(self.metrics().to_vec());
        let indices = Vec::from_iter(old.into_iter().map(|((stack, labels, is_call), values)| {
            let frames = self.stack(stack).to_vec();
            let frames = edit(self, &frames, is_call);
            let stack = self.add_stack(frames, None);
            self.add_sample(stack, labels, &values)
        }));
        self.timeline = self.timeline.as_ref().map(|it| it.renumber(|old| Some(indices[old])));
    }
}

/// Whether a stack that is incomplete for `reason` can lack frames anywhere, not only at its root.
pub(crate) fn leaves_gaps(reason: &str) -> bool {
    reason.contains("script") || reason == "unsupported-runtime"
}
