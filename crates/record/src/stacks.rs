//! The distinct stacks of a recording, before they have names. Memory grows with those, and not
//! with the samples.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use unspool_binary::{ElfAddress, FileOffset, ProcessAddress};
use unspool_profile::Sampling;
use unspool_sample::{Identity, Sample, Thread};
use unspool_unwind::{CodeAddress, End, MixedFrame, Module, ModuleId, Reason, Script};

use crate::generated::{GeneratedCode, GeneratedFrame};
use crate::recent::RecentFrames;

type IndexMap<K, V> = indexmap::IndexMap<K, V, FxBuildHasher>;
type IndexSet<K> = indexmap::IndexSet<K, FxBuildHasher>;

/// Threads after this many are told apart by their names alone, so that churn takes no memory.
const MAX_THREADS: usize = 8192;

/// The same for the sets of labels that programs give, which can hold the ID of a request.
const MAX_LABEL_SETS: usize = 10_000;

/// Sorted keys and values.
type OwnLabels = Vec<(String, String)>;

/// A place in the code, in terms that outlast its process.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum RawFrame {
    File(ModuleId, ElfAddress),
    MissingFile(Arc<Path>, FileOffset),
    Generated(GeneratedFrame),
    /// Where a call through a bad pointer went.
    Unmapped(ProcessAddress),
    Kernel(u64),
    Script(Script),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RawThread {
    pub pid: u32,
    pub tid: u32,
    pub process: Arc<str>,
    pub name: Arc<str>,
    pub identity: Option<Arc<Identity>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RawStack {
    /// An index into [`Stacks::threads`].
    pub thread: usize,
    /// Indices into [`Stacks::frames`], root first.
    pub frames: Vec<u32>,
    pub end: End,
    /// An index into [`Stacks::label_sets`].
    pub labels: Option<u32>,
}

/// The number of one thread's stack. Numbers count up from zero, and hold for one interval.
pub type StackIndex = usize;

/// The table of stacks that all collectors share.
#[derive(Default)]
pub struct Stacks {
    /// Each frame, and when it was first seen.
    pub(crate) frames: IndexMap<RawFrame, u64>,
    recent: RecentFrames,
    pub(crate) threads: IndexSet<RawThread>,
    pub(crate) stacks: IndexSet<RawStack>,
    pub(crate) label_sets: IndexSet<OwnLabels>,
    pub(crate) modules: FxHashMap<ModuleId, Arc<Module>>,
    pub(crate) generated: GeneratedCode,
    pub(crate) sampling: Sampling,
    pub(crate) complete: u64,
}

impl Stacks {
    /// Adds a sample's stack.
    pub fn add(&mut self, sample: &Sample<'_>) -> StackIndex {
        self.add_with(sample, |frame| frame.lookup())
    }

    /// The same for a sample that was taken as a call returned, and belongs to that call.
    pub fn add_after_call(&mut self, sample: &Sample<'_>) -> StackIndex {
        let innermost = sample.user.frames.first().map(|frame| frame.address());
        self.add_with(sample, |frame| match Some(frame) == innermost {
            true => frame.raw().plus(u64::MAX),
            false => frame.lookup(),
        })
    }

    fn add_with(
        &mut self,
        sample: &Sample<'_>,
        lookup: impl Fn(CodeAddress) -> ProcessAddress,
    ) -> StackIndex {
        let mut frames = Vec::with_capacity(sample.user.frames.len() + sample.kernel.len());
        // Over nested iterators, this is faster than a `for` loop.
        sample.user.mixed().rev().for_each(|frame| {
            frames.push(match frame {
                MixedFrame::Native(frame) => self.native_frame(sample, lookup(frame.address())),
                MixedFrame::Script(script) => {
                    self.intern(RawFrame::Script(script.clone()), sample.time)
                }
            });
        });
        for (depth, &address) in sample.kernel.iter().enumerate().rev() {
            let lookup = address.wrapping_sub((depth > 0).into());
            frames.push(self.intern(RawFrame::Kernel(lookup), sample.time));
        }

        self.sampling.walks += 1;
        self.sampling.walks_in_kernel += u64::from(sample.finished_in_kernel);
        self.complete += u64::from(sample.user.end == End::Complete);
        let labels = (!sample.labels.is_empty()).then(|| self.label_set(sample.labels.to_vec()));
        self.stack(sample.thread, frames, sample.user.end, labels)
    }

    /// Adds a stack without frames, for a cost whose stack is missing for `reason`.
    pub fn add_missing(&mut self, thread: Thread<'_>, reason: Reason) -> StackIndex {
        self.stack(thread, Vec::new(), End::Incomplete(reason), None)
    }

    /// Adds a stack of the last interval, whose table is `old`.
    pub fn copy(&mut self, old: &Self, stack: StackIndex) -> StackIndex {
        let stack = &old.stacks[stack];
        let copy_frame = |&frame: &u32| {
            let (frame, &seen) =
                old.frames.get_index(frame as usize).expect("a stack has its frames");
            if let RawFrame::File(id, _) = frame {
                self.modules.entry(*id).or_insert_with(|| old.modules[id].clone());
            }
            self.intern(frame.clone(), seen)
        };
        let frames = stack.frames.iter().map(copy_frame).collect();
        let thread = self.threads.insert_full(old.threads[stack.thread].clone()).0;
        let labels = stack.labels.map(|set| self.label_set(old.label_sets[set as usize].clone()));
        self.stacks.insert_full(RawStack { thread, frames, end: stack.end, labels }).0
    }

    fn label_set(&mut self, mut labels: OwnLabels) -> u32 {
        labels.sort();
        if self.label_sets.len() >= MAX_LABEL_SETS && !self.label_sets.contains(&labels) {
            labels = vec![("labels".into(), "[too many]".into())];
        }
        self.label_sets.insert_full(labels).0 as u32
    }

    fn stack(
        &mut self,
        Thread { program, tid, name, identity }: Thread<'_>,
        frames: Vec<u32>,
        end: End,
        labels: Option<u32>,
    ) -> StackIndex {
        let thread = RawThread {
            pid: program.pid,
            tid,
            process: program.name.clone(),
            name: name.clone(),
            identity: identity.cloned(),
        };
        let is_extra = self.threads.len() >= MAX_THREADS && !self.threads.contains(&thread);
        let thread = if is_extra { RawThread { pid: 0, tid: 0, ..thread } } else { thread };
        let thread = self.threads.insert_full(thread).0;
        self.stacks.insert_full(RawStack { thread, frames, end, labels }).0
    }

    fn native_frame(&mut self, sample: &Sample<'_>, address: ProcessAddress) -> u32 {
        let place = (sample.space.revision(), address);
        self.recent.get(place).unwrap_or_else(|| {
            let frame = self.locate(sample, address);
            // Generated code changes under its address.
            let is_lasting = matches!(frame, RawFrame::File(..));
            let index = self.intern(frame, sample.time);
            if is_lasting {
                self.recent.set(place, index);
            }
            index
        })
    }

    fn locate(&mut self, sample: &Sample<'_>, address: ProcessAddress) -> RawFrame {
        let Some(region) = sample.space.region(address) else { return RawFrame::Unmapped(address) };
        if let Some((module, address)) = region.in_module(address) {
            self.modules.entry(module.id()).or_insert_with(|| module.clone());
            RawFrame::File(module.id(), address)
        } else if let Some((path, offset)) = region.in_missing_file(address) {
            RawFrame::MissingFile(path.clone(), offset)
        } else {
            RawFrame::Generated(self.generated.frame(sample.thread.program, address, sample.time))
        }
    }

    fn intern(&mut self, frame: RawFrame, time: u64) -> u32 {
        let entry = self.frames.entry(frame);
        let index = entry.index();
        entry.or_insert(time);
        index as u32
    }
}
