//! Samples added up by thread and stack, before they have names. Memory grows with the distinct
//! stacks, not with the samples.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};
use unspool_binary::{ElfAddress, FileOffset, ProcessAddress};
use unspool_profile::{Sampling, Timeline};
use unspool_sample::Sample;
use unspool_unwind::runtimes::{MixedFrame, Script};
use unspool_unwind::{End, Module, ModuleId};

use crate::generated::{GeneratedCode, GeneratedFrame};

type IndexMap<K, V> = indexmap::IndexMap<K, V, FxBuildHasher>;
type IndexSet<K> = indexmap::IndexSet<K, FxBuildHasher>;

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
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RawStack {
    /// An index into [`Aggregate::threads`].
    pub thread: usize,
    /// Indices into [`Aggregate::frames`], root first.
    pub frames: Vec<u32>,
    pub end: End,
}

#[derive(Default)]
pub struct Aggregate {
    /// Each frame, and when it was first seen.
    pub frames: IndexMap<RawFrame, u64>,
    pub threads: IndexSet<RawThread>,
    /// Each stack, and its weight.
    pub stacks: IndexMap<RawStack, u64>,
    pub modules: FxHashMap<ModuleId, Arc<Module>>,
    pub generated: GeneratedCode,
    /// By index into `stacks`.
    pub timeline: Timeline,
    pub sampling: Sampling,
    pub complete: u64,
}

impl Aggregate {
    /// Adds a sample to a recording that began at `start`.
    pub fn add(&mut self, sample: &Sample<'_>, start: u64) {
        let mut frames = Vec::with_capacity(sample.user.frames.len() + sample.kernel.len());
        for frame in sample.user.mixed().rev() {
            let frame = match frame {
                MixedFrame::Native(frame) => self.locate(sample, frame.address().lookup()),
                MixedFrame::Script(script) => RawFrame::Script(script.clone()),
            };
            frames.push(self.intern(frame, sample.time));
        }
        for (depth, &address) in sample.kernel.iter().enumerate().rev() {
            let lookup = address.wrapping_sub((depth > 0).into());
            frames.push(self.intern(RawFrame::Kernel(lookup), sample.time));
        }

        let (process, name) = (sample.program.name.clone(), sample.thread_name.clone());
        let thread = RawThread { pid: sample.program.pid, tid: sample.tid, process, name };
        let thread = self.threads.insert_full(thread).0;
        let entry = self.stacks.entry(RawStack { thread, frames, end: sample.user.end });
        self.timeline.add(
            Duration::from_nanos(sample.time.saturating_sub(start)),
            entry.index(),
            1,
        );
        *entry.or_default() += 1;

        self.sampling.walks += 1;
        self.sampling.walks_in_kernel += u64::from(sample.finished_in_kernel);
        self.complete += u64::from(sample.user.end == End::Complete);
    }

    fn locate(&mut self, sample: &Sample<'_>, address: ProcessAddress) -> RawFrame {
        let Some(region) = sample.space.region(address) else { return RawFrame::Unmapped(address) };
        if let Some((module, address)) = region.in_module(address) {
            self.modules.entry(module.id()).or_insert_with(|| module.clone());
            RawFrame::File(module.id(), address)
        } else if let Some((path, offset)) = region.in_missing_file(address) {
            RawFrame::MissingFile(path.clone(), offset)
        } else {
            RawFrame::Generated(self.generated.frame(sample.program, address, sample.time))
        }
    }

    fn intern(&mut self, frame: RawFrame, time: u64) -> u32 {
        let entry = self.frames.entry(frame);
        let index = entry.index();
        entry.or_insert(time);
        index as u32
    }
}
