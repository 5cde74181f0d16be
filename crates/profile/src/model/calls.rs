//! What a profile that was made from a call graph holds besides ordinary stacks.
//!
//! Both kinds of entry are incomplete stacks, so a format that knows nothing of them keeps them
//! and shows them as such.

use super::frame::StoredFrame;
use super::{Frame, FrameId, LabelsId, Metric, Profile, Sample, StackId};

const ONE_CALL: &str = "a call graph counts single calls";
const STAND_IN: &str = "[incomplete: a call graph's path is too deep]";

impl Profile {
    /// Adds one call of a call graph as a stack of two frames. Only [`Metric::calls`] has a value.
    pub(crate) fn add_call(&mut self, caller: FrameId, callee: FrameId, values: &[i64]) {
        let stack = self.add_stack([caller, callee], Some(ONE_CALL));
        self.add_sample(stack, LabelsId::NONE, values);
    }

    /// The caller and the callee, if [`Self::add_call`] added this sample.
    pub(crate) fn as_call(&self, sample: &Sample<'_>) -> Option<(FrameId, FrameId)> {
        let &[_, caller, callee] = self.stack(sample.stack) else { return None };
        (self.incomplete_reason(sample.stack) == Some(ONE_CALL)).then_some((caller, callee))
    }

    /// The metric in which a call graph's calls are counted, if they are.
    pub(crate) fn calls_metric(&self) -> Option<usize> {
        let metric = self.metrics().iter().position(|metric| *metric == Metric::calls())?;
        self.samples().any(|sample| self.as_call(&sample).is_some()).then_some(metric)
    }

    /// A root frame that stands for all the frames of `callers`, so that deep stacks can share
    /// them. Totals and filters see through it. Trees and files show it as it is.
    pub(crate) fn add_stand_in(&mut self, callers: StackId) -> FrameId {
        let plain = self.add_frame(Frame::named(STAND_IN));
        let stored = StoredFrame { stands_for: Some(callers), ..self.frames[plain.index()] };
        FrameId(self.frames.insert_full(stored).0 as u32)
    }

    /// Whether a stack is incomplete in a way that hides its callers from totals and filters.
    pub fn lacks_callers(&self, stack: StackId) -> bool {
        self.incomplete_reason(stack).is_some() && self.stands_for(self.stack(stack)[0]).is_none()
    }

    /// The stack that a frame stands for. All of its frames were added before this one.
    pub(crate) fn stands_for(&self, frame: FrameId) -> Option<StackId> {
        self.frames[frame.index()].stands_for
    }
}
