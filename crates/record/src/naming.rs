//! From raw stacks to a profile. Each distinct address is named once.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use unspool_binary::{Binary, ElfAddress};
use unspool_gpu::Gpu;
use unspool_profile::{
    Definition, Frame, FrameId, Kind, LabelsId, Metric, Profile, Thread, Unit, label,
};
use unspool_sample::{Identity, Mode, Sampler};
use unspool_symbols::Symbolizer;
use unspool_unwind::{ModuleId, Reason};

use crate::aggregate::{Aggregate, RawFrame, RawThread, State};

/// What a profile of this mode measures.
pub fn metric(mode: Mode) -> Metric {
    match mode {
        Mode::Cpu => Metric::samples(),
        Mode::OffCpu => Metric::new("off-cpu", Unit::Microseconds),
        Mode::Wall => Metric::new("wall", Unit::Microseconds),
    }
}

/// That, and then what `gpu` measures.
pub fn metrics(mode: Mode, gpu: Option<&Gpu>) -> Vec<Metric> {
    [metric(mode)].into_iter().chain(gpu.into_iter().flat_map(Gpu::metrics)).collect()
}

/// Adds the samples of `raw` to `profile`'s first metric. Returns what each raw frame is there.
pub fn add_samples(
    raw: &mut Aggregate,
    mode: Mode,
    sampler: &dyn Sampler,
    symbolizer: &mut Symbolizer,
    profile: &mut Profile,
) -> Vec<Vec<FrameId>> {
    raw.generated.refresh();
    let names = name_frames(raw, sampler, symbolizer, profile);
    let mut labels = FxHashMap::default();
    let mut values = vec![0; profile.metrics().len()];
    let mut indices = FxHashMap::default();
    for (index, (stack, times)) in raw.stacks.iter().enumerate() {
        for state in State::ALL.into_iter().filter(|&state| times[state as usize] >= raw.unit) {
            let mut frames = named_frames(raw, &stack.frames, &names);
            if state != State::Running {
                trim_scheduler(&mut frames, profile);
            }
            if state == State::Runnable {
                frames.push(profile.add_frame(Frame::named("[runnable]")));
            }
            let labels = *labels.entry(state.key(stack.thread)).or_insert_with(|| {
                let state = (mode != Mode::Cpu).then_some((label::STATE, state.name()));
                add_thread(profile, &raw.threads[stack.thread], state.as_slice())
            });
            let id = profile.add_stack(frames, stack.end.reason().map(Reason::name));
            values[0] = (times[state as usize] / raw.unit) as i64;
            indices.insert(state.key(index), profile.add_sample(id, labels, &values));
        }
    }
    profile.timeline =
        raw.timeline.as_ref().map(|it| it.renumber(|key| indices.get(&key).copied()));
    profile.sampling = Some(raw.sampling);
    names
}

/// Adds the labels of `thread`, and `others`.
pub fn add_thread(profile: &mut Profile, thread: &RawThread, others: &[(&str, &str)]) -> LabelsId {
    let RawThread { pid, tid, process, name, identity } = thread;
    let own = identity.iter().flat_map(|identity| labels_of(identity));
    profile.add_thread(
        Thread { pid: *pid, tid: *tid, process, name },
        own.chain(others.iter().copied()),
    )
}

fn labels_of(identity: &Identity) -> impl Iterator<Item = (&str, &str)> {
    let labels = [
        (label::EXECUTABLE, identity.executable.as_ref()),
        (label::UNIT, identity.unit.as_ref()),
        (label::CONTAINER, identity.container.as_ref()),
        (label::POD, identity.pod.as_ref()),
        (label::SERVICE, Some(&identity.service)),
    ];
    labels.into_iter().filter_map(|(key, value)| Some((key, value?.as_str())))
}

pub fn named_frames(raw: &Aggregate, frames: &[u32], names: &[Vec<FrameId>]) -> Vec<FrameId> {
    let is_script = |&frame: &u32| {
        matches!(raw.frames.get_index(frame as usize), Some((RawFrame::Script(_), _)))
    };
    let named = |(depth, &frame): (usize, &u32)| {
        // Script frames stand in for the calls that were inlined into their interpreter.
        let runs_script = frames.get(depth + 1).is_some_and(is_script);
        names[frame as usize].iter().take(if runs_script { 1 } else { usize::MAX })
    };
    frames.iter().enumerate().flat_map(named).copied().collect()
}

/// Every wait ends in the scheduler, and then in the tracing that took its stack. Without those,
/// the leaf is what the thread waits on.
fn trim_scheduler(frames: &mut Vec<FrameId>, profile: &Profile) {
    let is_scheduler = |&id: &FrameId| {
        let frame = profile.frame(id);
        frame.kind == Kind::Kernel && matches!(frame.function, Some("schedule" | "__schedule"))
    };
    frames.truncate(frames.iter().position(is_scheduler).unwrap_or(frames.len()));
}

/// For each raw frame, its frames in the profile: several where calls were inlined.
fn name_frames(
    raw: &Aggregate,
    sampler: &dyn Sampler,
    symbolizer: &mut Symbolizer,
    profile: &mut Profile,
) -> Vec<Vec<FrameId>> {
    let mut names = vec![Vec::new(); raw.frames.len()];
    let mut by_module: BTreeMap<ModuleId, (Vec<usize>, Vec<ElfAddress>)> = BTreeMap::new();
    for (index, frame) in raw.frames.keys().enumerate() {
        if let RawFrame::File(module, address) = *frame {
            let (indices, addresses) = by_module.entry(module).or_default();
            indices.push(index);
            addresses.push(address);
        }
    }
    let mut by_module: Vec<_> = by_module.into_iter().collect();
    // pprof takes the first file for the main executable. glibc can be run too, but is not that.
    by_module.sort_by_key(|(id, _)| {
        let Binary { elf, path, .. } = raw.modules[id].binary();
        !elf.is_program() || path.ends_with("libc.so.6")
    });
    for (id, (indices, addresses)) in by_module {
        let frames = symbolizer.add_native(profile, raw.modules[&id].binary(), &addresses);
        indices.into_iter().zip(frames).for_each(|(index, frames)| names[index] = frames);
    }

    for ((frame, &time), name) in raw.frames.iter().zip(&mut names) {
        name.push(match frame {
            RawFrame::File(..) => continue,
            RawFrame::Kernel(address) => {
                symbolizer.add_kernel(profile, *address, sampler.kernel_name(*address).as_deref())
            }
            RawFrame::Generated(frame) => Symbolizer::add_generated(
                profile,
                frame.address,
                raw.generated.name(frame, time).as_ref(),
            ),
            RawFrame::MissingFile(path, offset) => {
                let module = Some(profile.add_module(&path.to_string_lossy(), None));
                profile.add_frame(Frame { module, address: Some(offset.0), ..Frame::default() })
            }
            RawFrame::Script(script) => profile.add_frame(Frame {
                function: Some(&script.function),
                file: script.file.as_deref(),
                line: script.line,
                definition: Definition { file: None, line: script.first_line },
                kind: script.kind,
                ..Frame::default()
            }),
            RawFrame::Unmapped(address) => {
                profile.add_frame(Frame { address: Some(address.0), ..Frame::default() })
            }
        });
    }
    names
}
