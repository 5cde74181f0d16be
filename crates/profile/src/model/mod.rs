//! Costs by stack and labels. Strings, frames, stacks and label sets are each stored once.

mod calls;
mod ending;
mod frame;
mod kind;
pub mod label;
mod levels;
mod listing;
mod metric;
mod timeline;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use rustc_hash::FxBuildHasher;

pub use ending::Ending;
use frame::StoredFrame;
pub(crate) use frame::placeholder;
pub use frame::{Definition, Frame, Module};
pub use kind::Kind;
pub use label::Thread;
pub use levels::Levels;
pub use listing::{Excerpt, Instruction, Listing};
pub use metric::{Metric, Unit};
pub use timeline::Timeline;

pub(crate) type IndexSet<T> = indexmap::IndexSet<T, FxBuildHasher>;
pub(crate) type IndexMap<K, V> = indexmap::IndexMap<K, V, FxBuildHasher>;

macro_rules! id {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) u32);

        impl $name {
            pub(crate) fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

id! {
    /// A string of one profile.
    StringId,
    /// A module of one profile.
    ModuleId,
    /// A frame of one profile.
    FrameId,
    /// A stack of one profile.
    StackId,
    /// A set of labels of one profile.
    LabelsId
}

impl LabelsId {
    /// The empty set, in every profile.
    pub const NONE: Self = Self(0);
}

/// What a sampler knows about its own work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sampling {
    /// Samples that were taken and never reached the profile.
    pub lost: u64,
    /// Stacks that were walked.
    pub walks: u64,
    /// How many of those walks finished in the kernel.
    pub walks_in_kernel: u64,
}

/// Everything counted for one stack under one set of labels.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// Where the cost arose.
    pub stack: StackId,
    /// Whose it is.
    pub labels: LabelsId,
    /// One value for each metric.
    pub values: &'a [i64],
}

/// A profile. The `add_` methods build it, and give the same ID for the same content.
#[derive(Clone, Debug)]
pub struct Profile {
    /// What was profiled, such as a command line.
    pub title: String,
    /// Remarks for whoever reads the profile, one line each.
    pub notes: Vec<String>,
    /// The index of the metric to show unless another is asked for.
    pub default_metric: usize,
    /// The time that one sample stands for, if the profile is sampled on a clock.
    pub period: Option<Duration>,
    /// When recording began.
    pub start: Option<SystemTime>,
    /// How long it lasted.
    pub duration: Option<Duration>,
    /// Whether it covers a command from its start to its end, and not a stretch of a longer run.
    pub whole_run: bool,
    /// How the recording ended, if that is known.
    pub ending: Option<Ending>,
    /// The sampler's own counts.
    pub sampling: Option<Sampling>,
    /// When the samples happened, by the indices that [`Profile::add_sample`] returns.
    pub timeline: Option<Timeline>,
    /// The names of the functions whose costs a call graph leaves open. Only the viewer's page
    /// stores them, since a reader of the other formats finds them again.
    pub estimated: BTreeSet<String>,
    /// The code of its functions by their names, if that was asked for.
    pub listings: Option<BTreeMap<String, Listing>>,
    /// Whether its file has left naming to the reader, as samply's do. Addresses then count from
    /// the first segment of their module, until [`Profile::rebase`].
    pub awaits_names: bool,
    metrics: Vec<Metric>,
    strings: IndexSet<Box<str>>,
    modules: IndexSet<Module>,
    frames: IndexSet<StoredFrame>,
    stacks: IndexSet<Box<[FrameId]>>,
    label_sets: IndexSet<Box<[(StringId, StringId)]>>,
    samples: IndexSet<(StackId, LabelsId)>,
    values: Vec<i64>,
}

impl Profile {
    /// An empty profile. Panics unless there is at least one metric.
    pub fn new(metrics: impl Into<Vec<Metric>>) -> Self {
        let metrics = metrics.into();
        assert!(!metrics.is_empty(), "a profile needs a metric");
        Self {
            title: String::new(),
            notes: Vec::new(),
            default_metric: 0,
            period: None,
            start: None,
            duration: None,
            whole_run: false,
            ending: None,
            sampling: None,
            timeline: None,
            estimated: BTreeSet::new(),
            listings: None,
            awaits_names: false,
            metrics,
            strings: IndexSet::default(),
            modules: IndexSet::default(),
            frames: IndexSet::default(),
            stacks: IndexSet::default(),
            label_sets: IndexSet::from_iter([Box::default()]),
            samples: IndexSet::default(),
            values: Vec::new(),
        }
    }

    /// An empty profile that counts samples, taken every `period` of CPU time.
    pub fn sampled(period: Duration) -> Self {
        Self { period: Some(period), ..Self::new([Metric::samples()]) }
    }

    /// Adds a file that holds code. Add the main executable first. `build_id` is hexadecimal.
    pub fn add_module(&mut self, path: &str, build_id: Option<&str>) -> ModuleId {
        self.add_module_at(path, build_id, 0)
    }

    /// Like [`Self::add_module`], for a file whose first segment has the ELF address `base`.
    pub fn add_module_at(&mut self, path: &str, build_id: Option<&str>, base: u64) -> ModuleId {
        let build_id = build_id.map(str::to_owned);
        self.insert_module(Module { path: path.to_owned(), build_id, by_file_offset: false, base })
    }

    /// Adds a module, however its frames give their addresses.
    pub fn insert_module(&mut self, module: Module) -> ModuleId {
        ModuleId(self.modules.insert_full(module).0 as u32)
    }

    /// Adds a frame.
    pub fn add_frame(&mut self, frame: Frame<'_>) -> FrameId {
        let Frame { function, file, line, definition, inlined, kind, module, address } = frame;
        let mut intern =
            |text: Option<&str>| text.filter(|t| !t.is_empty()).map(|t| self.intern(t));
        let (function, file) = (intern(function), intern(file));
        let line = line.filter(|&line| line != 0);
        let definition = (intern(definition.file), definition.line.filter(|&line| line != 0));
        let stored = StoredFrame {
            function,
            file,
            line,
            definition,
            inlined,
            kind,
            module,
            address,
            stands_for: None,
        };
        FrameId(self.frames.insert_full(stored).0 as u32)
    }

    /// Adds a stack, **root first**. `incomplete` says why it did not reach its thread's root,
    /// and becomes the root frame `[incomplete: REASON]`.
    pub fn add_stack(
        &mut self,
        frames: impl IntoIterator<Item = FrameId>,
        incomplete: Option<&str>,
    ) -> StackId {
        let root = incomplete
            .map(|reason| self.add_frame(Frame::named(&format!("[incomplete: {reason}]"))));
        let mut frames: Box<[FrameId]> = root.into_iter().chain(frames).collect();
        if frames.is_empty() {
            frames = Box::new([self.add_frame(Frame::default())]);
        }
        StackId(self.stacks.insert_full(frames).0 as u32)
    }

    /// Adds a set of labels, as keys and values. [`label`] has the keys that formats know.
    pub fn add_labels<'a>(
        &mut self,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> LabelsId {
        let mut labels: Vec<_> = labels.into_iter().filter(|label| !label.1.is_empty()).collect();
        labels.sort_unstable();
        labels.dedup();
        let set =
            labels.iter().map(|(key, value)| (self.intern(key), self.intern(value))).collect();
        LabelsId(self.label_sets.insert_full(set).0 as u32)
    }

    /// Adds `values`, one for each metric, to a stack under some labels. Returns the sample's index.
    pub fn add_sample(&mut self, stack: StackId, labels: LabelsId, values: &[i64]) -> usize {
        let width = self.metrics.len();
        assert_eq!(values.len(), width, "a sample has one value for each metric");
        let (index, _) = self.samples.insert_full((stack, labels));
        self.values.resize(self.samples.len() * width, 0);
        for (sum, value) in self.values[index * width..].iter_mut().zip(values) {
            *sum = sum.saturating_add(*value);
        }
        index
    }

    /// What the values of each sample measure.
    pub fn metrics(&self) -> &[Metric] {
        &self.metrics
    }

    /// The samples, in the order of their indices.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample<'_>> + Clone {
        let values = self.values.chunks_exact(self.metrics.len());
        let samples = self.samples.iter().zip(values);
        samples.map(|(&(stack, labels), values)| Sample { stack, labels, values })
    }

    /// The sum of one metric.
    pub fn total(&self, metric: usize) -> i64 {
        self.samples().fold(0, |sum, sample| sum.saturating_add(sample.values[metric]))
    }

    /// A stack's frames, root first. Never empty.
    pub fn stack(&self, id: StackId) -> &[FrameId] {
        &self.stacks[id.index()]
    }

    /// Why a stack did not reach its thread's root.
    pub fn incomplete_reason(&self, id: StackId) -> Option<&str> {
        self.frame(self.stack(id)[0]).incomplete_reason()
    }

    /// A frame.
    pub fn frame(&self, id: FrameId) -> Frame<'_> {
        let StoredFrame {
            function, file, line, definition, inlined, kind, module, address, ..
        } = self.frames[id.index()];
        let (function, file) = (function.map(|s| self.string(s)), file.map(|s| self.string(s)));
        let definition =
            Definition { file: definition.0.map(|s| self.string(s)), line: definition.1 };
        Frame { function, file, line, definition, inlined, kind, module, address }
    }

    /// Every frame, in the order they were added.
    pub fn frame_ids(
        &self,
    ) -> impl ExactSizeIterator<Item = FrameId> + DoubleEndedIterator + use<> {
        (0..self.frames.len() as u32).map(FrameId)
    }

    /// A frame's function, or `file+0xOFFSET` where it has no name.
    pub fn name(&self, id: FrameId) -> Cow<'_, str> {
        let frame = self.frame(id);
        match frame.function {
            Some(function) => function.into(),
            None => placeholder(frame.module.map(|id| self.module(id)), frame.address).into(),
        }
    }

    /// A module.
    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.index()]
    }

    /// Every module, in the order they were added.
    pub fn modules(&self) -> impl ExactSizeIterator<Item = &Module> {
        self.modules.iter()
    }

    /// The keys and values of a set of labels, sorted.
    pub fn labels(&self, id: LabelsId) -> impl Iterator<Item = (&str, &str)> {
        let labels = self.label_sets[id.index()].iter();
        labels.map(|&(key, value)| (self.string(key), self.string(value)))
    }

    /// The value of one label.
    pub fn label(&self, id: LabelsId, key: &str) -> Option<&str> {
        self.labels(id).find(|label| label.0 == key).map(|label| label.1)
    }

    /// Whether every sum of a metric's values fits, which code that adds them up relies on.
    pub(crate) fn sums_fit(&self) -> bool {
        (0..self.metrics.len()).all(|metric| {
            let sizes =
                self.samples().map(|sample| u128::from(sample.values[metric].unsigned_abs()));
            sizes.sum::<u128>() < i64::MAX as u128
        })
    }

    /// Replaces the metrics and drops the samples, keeping all that they referred to.
    pub(crate) fn restart(&mut self, metrics: Vec<Metric>) {
        self.metrics = metrics;
        self.samples.clear();
        self.values.clear();
    }

    fn intern(&mut self, text: &str) -> StringId {
        let known = self.strings.get_index_of(text);
        StringId(known.unwrap_or_else(|| self.strings.insert_full(text.into()).0) as u32)
    }

    fn string(&self, id: StringId) -> &str {
        &self.strings[id.index()]
    }
}
