//! Copying samples from one profile into another, changing their frames on the way.

use rustc_hash::FxHashMap;

use crate::{Definition, Frame, FrameId, Module, Profile};

/// A name for an address.
#[derive(Clone, Debug, Default)]
pub struct SourceFrame {
    /// The demangled name.
    pub function: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
    /// The file and line at which the function is defined.
    pub definition: (Option<String>, Option<u32>),
}

impl Profile {
    /// Names the frames that have a module and an address but no real name, and says how many it named.
    /// `lookup` gives a function and those inlined into it, outermost first, or nothing.
    pub fn name_frames(
        &mut self,
        mut lookup: impl FnMut(&Module, u64) -> Vec<SourceFrame>,
    ) -> usize {
        let mut named = 0;
        let mut result = self.without_samples();
        let rewrite = |result: &mut Self, _, frame: Frame<'_>| {
            let found = match frame {
                Frame { function, module: Some(module), address: Some(address), .. }
                    if function.is_none_or(|name| result.module(module).has_stand_in(name)) =>
                {
                    lookup(result.module(module), address)
                }
                _ => Vec::new(),
            };
            if found.iter().all(|found| found.function.is_none()) {
                return vec![result.add_frame(frame)];
            }
            named += 1;
            let add = |(depth, found): (usize, &SourceFrame)| {
                let (function, file) = (found.function.as_deref(), found.file.as_deref());
                result.add_frame(Frame {
                    function,
                    file,
                    line: found.line,
                    definition: Definition {
                        file: found.definition.0.as_deref(),
                        line: found.definition.1,
                    },
                    inlined: depth > 0,
                    ..frame
                })
            };
            found.iter().enumerate().map(add).collect()
        };
        let indices = result.absorb(self, rewrite, <[i64]>::to_vec);
        result.timeline =
            self.timeline.as_ref().map(|line| line.renumber(|old| Some(indices[old])));
        *self = result;
        named
    }

    /// An empty profile that is described as this one is.
    pub(crate) fn without_samples(&self) -> Self {
        let mut empty = Self::new(self.metrics());
        (empty.title, empty.notes) = (self.title.clone(), self.notes.clone());
        (empty.default_metric, empty.period) = (self.default_metric, self.period);
        (empty.start, empty.duration, empty.whole_run) =
            (self.start, self.duration, self.whole_run);
        (empty.ending, empty.sampling) = (self.ending, self.sampling);
        empty
    }

    /// Adds the samples of `other`, and returns their new indices.
    /// `frames` adds what stands for a frame, which it gets with its ID there and its module here.
    pub(crate) fn absorb(
        &mut self,
        other: &Self,
        mut frames: impl FnMut(&mut Self, FrameId, Frame<'_>) -> Vec<FrameId>,
        values: impl Fn(&[i64]) -> Vec<i64>,
    ) -> Vec<usize> {
        let modules: Vec<_> =
            other.modules().map(|module| self.insert_module(module.clone())).collect();
        let mut copies = Vec::<Vec<FrameId>>::new();
        let copy_stack = |profile: &mut Self, copies: &[Vec<FrameId>], stack| {
            let frames = other.stack(stack).iter().flat_map(|id| &copies[id.index()]);
            profile.add_stack(frames.copied(), None)
        };
        for id in other.frame_ids() {
            let frame = other.frame(id);
            let module = frame.module.map(|module| modules[module.index()]);
            copies.push(match other.stands_for(id).map(|stack| copy_stack(self, &copies, stack)) {
                Some(callers) => vec![self.add_stand_in(callers)],
                None => frames(self, id, Frame { module, ..frame }),
            });
        }
        let mut label_sets = FxHashMap::default();
        (other.samples())
            .map(|sample| {
                let stack = copy_stack(self, &copies, sample.stack);
                let labels = label_sets.entry(sample.labels);
                let labels =
                    *labels.or_insert_with(|| self.add_labels(other.labels(sample.labels)));
                self.add_sample(stack, labels, &values(sample.values))
            })
            .collect()
    }
}
