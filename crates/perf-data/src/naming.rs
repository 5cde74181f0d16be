//! From samples to a profile. Each distinct address is named once.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use linux_perf_event_reader::{SampleRecord, SamplingPolicy};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use unspool_binary::{ElfAddress, FileOffset, ProcessAddress};
use unspool_profile::{
    self as profile, EventProfile, EventSample, Frame, FrameId, Profile, ReadError, label,
};
use unspool_symbols::Symbolizer;
use unspool_unwind::{AddressSpace, Module, ModuleId, Reason};

use crate::container::Event;
use crate::files::Files;
use crate::kernel::Kernel;
use crate::processes::Processes;
use crate::stacks::{Addresses, Walkers};

type IndexSet<T> = indexmap::IndexSet<T, FxBuildHasher>;

/// A place in the code, in terms that outlast its process.
#[derive(PartialEq, Eq, Hash)]
enum Place {
    File(ModuleId, ElfAddress),
    MissingFile(Arc<Path>, FileOffset),
    /// With the ID of its process.
    Generated(i32, ProcessAddress),
    Unmapped,
    Kernel(u64),
}

/// Its stack and its thread are indices into [`Samples`].
struct Sample {
    event: usize,
    period: Option<u64>,
    time: Option<u64>,
    stack: usize,
    thread: usize,
}

#[derive(Default)]
pub struct Samples {
    walkers: Walkers,
    modules: BTreeMap<ModuleId, Arc<Module>>,
    places: IndexSet<Place>,
    /// Indices into `places`, root first.
    stacks: IndexSet<(Vec<u32>, Option<Reason>)>,
    /// The ID and the name of a process, and those of one of its threads.
    threads: IndexSet<[(i32, Rc<str>); 2]>,
    all: Vec<Sample>,
}

impl Samples {
    pub fn add(&mut self, event: usize, sample: &SampleRecord<'_>, processes: &Processes) {
        let ids = [sample.pid, sample.tid].map(|id| id.unwrap_or(-1));
        let space = processes.space(ids[0]);
        let Addresses { kernel, user, incomplete } =
            Addresses::of(sample, space, &mut self.walkers);
        let mut stack = Vec::with_capacity(user.len() + kernel.len());
        for address in user.into_iter().rev() {
            let place = self.locate(space, ids[0], address);
            stack.push(self.places.insert_full(place).0 as u32);
        }
        stack.extend(
            kernel.into_iter().rev().map(|it| self.places.insert_full(Place::Kernel(it)).0 as u32),
        );
        self.all.push(Sample {
            event,
            period: sample.period,
            time: sample.timestamp,
            stack: self.stacks.insert_full((stack, incomplete)).0,
            thread: self.threads.insert_full(ids.map(|id| (id, processes.name_of(id)))).0,
        });
    }

    fn locate(&mut self, space: &AddressSpace, pid: i32, address: ProcessAddress) -> Place {
        let Some(region) = space.region(address) else { return Place::Unmapped };
        if let Some((module, address)) = region.in_module(address) {
            self.modules.entry(module.id()).or_insert_with(|| module.clone());
            Place::File(module.id(), address)
        } else if let Some((path, offset)) = region.in_missing_file(address) {
            Place::MissingFile(path.clone(), offset)
        } else {
            Place::Generated(pid, address)
        }
    }

    pub fn into_profile(
        self,
        events: &[Event],
        kernel: &Kernel,
        files: &Files<'_>,
        limit: u64,
    ) -> Result<Profile, ReadError> {
        let mut result = EventProfile::new(limit);
        let names = self.name_places(kernel, files, &mut result.profile);
        let add_labels = |[(pid, process), (tid, thread)]: &[(i32, Rc<str>); 2]| {
            let ids = [pid, tid].map(i32::to_string);
            let labels = [
                (label::PID, &*ids[0]),
                (label::TID, &ids[1]),
                (label::PROCESS, process),
                (label::THREAD, thread),
            ];
            result.profile.add_labels(labels)
        };
        let labels = Vec::from_iter(self.threads.iter().map(add_labels));
        let mut frames = Vec::new();
        for &Sample { event, period, time, stack, thread } in &self.all {
            let (Event { name, attributes, .. }, (places, incomplete)) =
                (&events[event], &self.stacks[stack]);
            let fixed_period = match attributes.sampling_policy {
                SamplingPolicy::Period(period) => Some(period.get()),
                _ => None,
            };
            frames.clear();
            frames.extend(places.iter().flat_map(|&place| &names[place as usize]));
            result.add(&EventSample {
                event: name,
                period: period.or(fixed_period),
                time,
                frames: &frames,
                incomplete: incomplete.map(Reason::name),
                labels: labels[thread],
            })?;
        }
        result.finish()
    }

    /// For each place, its frames in the profile: several where calls were inlined.
    fn name_places(
        &self,
        kernel: &Kernel,
        files: &Files<'_>,
        profile: &mut Profile,
    ) -> Vec<Vec<FrameId>> {
        let mut symbolizer = Symbolizer::new(files.search.clone());
        let mut names = vec![Vec::new(); self.places.len()];
        let mut by_module = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (index, place) in self.places.iter().enumerate() {
            if let Place::File(module, address) = *place {
                by_module.entry(module).or_default().extend([(index, address)]);
            }
        }
        // A process maps its executable first, and pprof takes the first file for that.
        for (module, (indices, addresses)) in by_module {
            let frames = symbolizer.add_native(profile, self.modules[&module].binary(), &addresses);
            indices.into_iter().zip(frames).for_each(|(index, frames)| names[index] = frames);
        }

        let (mut maps, mut missing, mut lacks_kernel) =
            (FxHashMap::default(), FxHashSet::default(), false);
        for (place, name) in self.places.iter().zip(&mut names) {
            name.push(match *place {
                Place::File(..) => continue,
                Place::MissingFile(ref path, offset) => {
                    let build_id = files.wanted_build(path).map(ToString::to_string);
                    if missing.insert(path) {
                        warn_of(path, build_id.as_deref());
                    }
                    let path = path.to_string_lossy().into_owned();
                    let module = profile.insert_module(profile::Module {
                        path,
                        build_id,
                        by_file_offset: true,
                        base: 0,
                    });
                    profile.add_frame(Frame {
                        module: Some(module),
                        address: Some(offset.0),
                        ..Frame::default()
                    })
                }
                Place::Generated(pid, address) => {
                    let map = maps.entry(pid).or_insert_with(|| files.perf_map(pid)).as_ref();
                    let known = map.and_then(|map| map.lookup(address, 0, None));
                    Symbolizer::add_generated(profile, address, known.as_ref())
                }
                Place::Unmapped => profile.add_frame(Frame::default()),
                Place::Kernel(address) => {
                    let now = kernel.locate(address);
                    lacks_kernel |= now.is_none();
                    symbolizer.add_kernel(profile, now.unwrap_or(0), now.is_none().then_some(""))
                }
            });
        }
        if lacks_kernel {
            tracing::warn!(
                "some kernel frames have no names, which need the recorded kernel to be running and \
                 the right to read /proc/kallsyms"
            );
        }
        names
    }
}

fn warn_of(path: &Path, build_id: Option<&str>) {
    let path = path.display();
    match build_id {
        Some(id) => tracing::warn!(
            "found no file for {path} with the build ID {id}; try --debug-dir or --sysroot"
        ),
        None => tracing::warn!(
            "{path} is missing or may have changed, and perf noted no build ID for it; try --sysroot"
        ),
    }
}
