//! Where the code is in one process.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use unspool_binary::{Arch, ElfAddress, FileOffset, ProcessAddress, Segment};
use unspool_target::{Backing, Mapping};

use crate::Module;

/// What an executable mapping was found to hold.
#[derive(Clone, Debug)]
pub enum Contents {
    /// An ELF file or the vDSO.
    Module(Arc<Module>),
    /// Code that was generated at run time.
    Generated,
    /// A file that could not be read.
    Missing,
}

impl Contents {
    /// What a mapping holds whose file, at `path`, could not be read as a program or a library.
    pub fn of_unreadable(path: &Path) -> Self {
        // Some JITs map their code twice, through a file in memory.
        match path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") {
            true => Self::Generated,
            false => Self::Missing,
        }
    }
}

/// The code in a [`Region`].
#[derive(Clone, Debug)]
pub enum Code {
    /// Part of one segment of a file.
    File {
        /// The file.
        module: Arc<Module>,
        /// A process address less its ELF address, wrapping.
        bias: u64,
    },
    /// Code that was generated at run time.
    Generated,
    /// Part of a file that could not be read.
    Missing {
        /// Its path as the process sees it.
        path: Arc<Path>,
        /// A process address less its file offset, wrapping.
        bias: u64,
    },
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { module: a, bias: x }, Self::File { module: b, bias: y }) => {
                (a.id(), x) == (b.id(), y)
            }
            (Self::Missing { path: a, bias: x }, Self::Missing { path: b, bias: y }) => {
                (a, x) == (b, y)
            }
            (Self::Generated, Self::Generated) => true,
            _ => false,
        }
    }
}

/// A range of executable addresses.
#[derive(Clone, Debug)]
pub struct Region {
    /// The addresses.
    pub range: Range<ProcessAddress>,
    /// What is there.
    pub code: Code,
    /// When it was mapped, in nanoseconds of `CLOCK_MONOTONIC`. Zero if before anyone looked.
    pub since: u64,
}

impl Region {
    /// The file that `address` lies in, and its address there.
    pub fn in_module(&self, address: ProcessAddress) -> Option<(&Arc<Module>, ElfAddress)> {
        let Code::File { module, bias } = &self.code else { return None };
        Some((module, ElfAddress(address.0.wrapping_sub(*bias))))
    }

    /// The unreadable file that `address` lies in, and its offset there.
    pub fn in_missing_file(&self, address: ProcessAddress) -> Option<(&Arc<Path>, FileOffset)> {
        let Code::Missing { path, bias } = &self.code else { return None };
        Some((path, FileOffset(address.0.wrapping_sub(*bias))))
    }
}

/// The executable part of a process's address space.
#[derive(Clone, Debug)]
pub struct AddressSpace {
    arch: Arch,
    /// Sorted and disjoint.
    regions: Vec<Region>,
    revision: u64,
}

impl AddressSpace {
    /// A space with no code in it.
    pub fn new(arch: Arch) -> Self {
        Self { arch, regions: Vec::new(), revision: 0 }
    }

    /// The process's architecture.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Its regions, in order of address.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// Two spaces with the same revision have the same regions.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The region that holds `address`.
    pub fn region(&self, address: ProcessAddress) -> Option<&Region> {
        let at = self.regions.partition_point(|region| region.range.end <= address);
        self.regions.get(at).filter(|region| region.range.start <= address)
    }

    /// Like [`Self::region`], and quicker for the frames of one stack, which mostly lie in the region
    /// of the one before.
    pub fn region_finder<'a>(&'a self) -> impl FnMut(ProcessAddress) -> Option<&'a Region> {
        let mut last: Option<&Region> = None;
        move |address| {
            last = last.filter(|it| it.range.contains(&address)).or_else(|| self.region(address));
            last
        }
    }

    /// Adds an executable mapping, made at the time `since`, in place of whatever it overlaps.
    pub fn map(&mut self, mapping: &Mapping, contents: Contents, since: u64) {
        let range = mapping.range.clone();
        let (path, offset) = match &mapping.backing {
            Backing::File { path, offset, .. } => (path.as_path(), *offset),
            Backing::Vdso => (Path::new("[vdso]"), FileOffset(0)),
            Backing::Anonymous => (Path::new("[anonymous]"), FileOffset(0)),
        };
        let file_bias = range.start.0.wrapping_sub(offset.0);
        let pieces = match contents {
            Contents::Module(module) => segments(&module, &range, offset),
            Contents::Generated => vec![(range.clone(), Code::Generated)],
            Contents::Missing => {
                vec![(range.clone(), Code::Missing { path: path.into(), bias: file_bias })]
            }
        };
        // A change of permissions announces a mapping again, and leaves its age as it was. One that
        // was first seen in `/proc` can turn out to be older.
        let is_known = |(range, code): &(Range<ProcessAddress>, Code)| {
            self.region(range.start).is_some_and(|old| {
                range.end <= old.range.end && old.code == *code && old.since <= since
            })
        };
        if range.is_empty() || pieces.iter().all(is_known) {
            return;
        }
        // The kernel announces a JIT's memory whole each time that it grows. If nothing else has been
        // at those addresses, no walk can have been wrong about them.
        let overlapped = self.regions[self.overlapped(&range)].iter();
        let only_grows = matches!(pieces[..], [(_, Code::Generated)])
            && overlapped.clone().all(|old| old.code == Code::Generated);
        let earlier = overlapped.map(|old| old.since).max().filter(|_| only_grows);
        let since = earlier.map_or(since, |earlier| earlier.min(since));
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.revision = NEXT.fetch_add(1, Ordering::Relaxed);
        self.replace(&range, None);
        for (range, code) in pieces {
            self.replace(&range.clone(), Some(Region { range, code, since }));
        }
    }

    /// The indices of the regions that overlap `range`.
    fn overlapped(&self, range: &Range<ProcessAddress>) -> Range<usize> {
        let first = self.regions.partition_point(|region| region.range.end <= range.start);
        first..self.regions.partition_point(|region| region.range.start < range.end)
    }

    fn replace(&mut self, range: &Range<ProcessAddress>, new: Option<Region>) {
        let Range { start: first, end: last } = self.overlapped(range);
        let overlapped = &self.regions[first..last];
        let remnant = |old: &Region, range: Range<ProcessAddress>| {
            (!range.is_empty()).then(|| Region { range, ..old.clone() })
        };
        let before = overlapped.first().and_then(|old| remnant(old, old.range.start..range.start));
        let after = overlapped.last().and_then(|old| remnant(old, range.end..old.range.end));
        self.regions.splice(first..last, [before, new, after].into_iter().flatten());
    }
}

/// Where an [`AddressSpace`] has generated code, for those who must ask without it.
#[derive(Debug, Default)]
pub struct GeneratedRanges {
    /// Sorted and disjoint.
    ranges: Vec<Range<ProcessAddress>>,
    revision: u64,
}

impl GeneratedRanges {
    /// Makes them those of `space`. That costs nothing if it has not changed.
    pub fn follow(&mut self, space: &AddressSpace) {
        if std::mem::replace(&mut self.revision, space.revision) != space.revision {
            let generated = space.regions.iter().filter(|region| region.code == Code::Generated);
            self.ranges = generated.map(|region| region.range.clone()).collect();
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Whether `address` lies in one of them.
    pub fn contains(&self, address: ProcessAddress) -> bool {
        let at = self.ranges.partition_point(|range| range.end <= address);
        self.ranges.get(at).is_some_and(|range| range.start <= address)
    }
}

/// Splits a mapping by segment, since each has its own bias, and one page of a file can hold
/// the ends of two.
fn segments(
    module: &Arc<Module>,
    range: &Range<ProcessAddress>,
    offset: FileOffset,
) -> Vec<(Range<ProcessAddress>, Code)> {
    let mapped_end = offset.0.saturating_add(range.end.offset_from(range.start).unwrap_or(0));
    let piece = |segment: &Segment| {
        let start = segment.offset.0.max(offset.0);
        let end = segment.offset.0.saturating_add(segment.file_size).min(mapped_end);
        (segment.executable && start < end).then(|| {
            let address = range.start.plus(start - offset.0);
            let bias = address.0.wrapping_sub(segment.address.plus(start - segment.offset.0).0);
            (address..address.plus(end - start), Code::File { module: module.clone(), bias })
        })
    };
    let code: Vec<_> = module.elf().segments().iter().filter_map(piece).collect();
    // Data that was made executable holds whatever the program wrote there.
    if code.is_empty() { vec![(range.clone(), Code::Generated)] } else { code }
}
