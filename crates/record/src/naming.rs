//! From raw stacks to a profile. Each distinct address is named once.

use std::collections::BTreeMap;

use unspool_binary::{Binary, ElfAddress};
use unspool_profile::{Frame, FrameId, Profile, Thread};
use unspool_symbols::Symbolizer;
use unspool_unwind::{ModuleId, Reason};

use crate::aggregate::{Aggregate, RawFrame};

/// Adds the samples of `raw` to `profile`.
pub fn add_samples(mut raw: Aggregate, symbolizer: &mut Symbolizer, profile: &mut Profile) {
    raw.generated.refresh();
    let names = name_frames(&raw, symbolizer, profile);
    let labels = raw.threads.iter().map(|thread| {
        let (process, name) = (&*thread.process, &*thread.name);
        profile.add_thread(Thread { pid: thread.pid, tid: thread.tid, process, name }, [])
    });
    let labels: Vec<_> = labels.collect();

    let is_script = |&frame: &u32| {
        matches!(raw.frames.get_index(frame as usize), Some((RawFrame::Script(_), _)))
    };
    let indices = raw.stacks.iter().map(|(stack, &weight)| {
        let named = |(depth, &frame): (usize, &u32)| {
            // Script frames stand in for the calls that were inlined into their interpreter.
            let runs_script = stack.frames.get(depth + 1).is_some_and(is_script);
            names[frame as usize].iter().take(if runs_script { 1 } else { usize::MAX })
        };
        let frames = stack.frames.iter().enumerate().flat_map(named).copied();
        let id = profile.add_stack(frames, stack.end.reason().map(Reason::name));
        profile.add_sample(id, labels[stack.thread], &[weight as i64])
    });
    let indices: Vec<_> = indices.collect();
    profile.timeline = Some(raw.timeline.renumber(|old| indices.get(old).copied()));
    profile.sampling = Some(raw.sampling);
}

/// For each raw frame, its frames in the profile: several where calls were inlined.
fn name_frames(
    raw: &Aggregate,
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
        let frames = symbolizer.add_all_native(profile, raw.modules[&id].binary(), &addresses);
        indices.into_iter().zip(frames).for_each(|(index, frames)| names[index] = frames);
    }

    for ((frame, &time), name) in raw.frames.iter().zip(&mut names) {
        name.push(match frame {
            RawFrame::File(..) => continue,
            RawFrame::Kernel(address) => symbolizer.add_kernel(profile, *address),
            RawFrame::Generated(frame) => Symbolizer::add_generated(
                profile,
                frame.address,
                raw.generated.name(*frame, time).as_ref(),
            ),
            RawFrame::MissingFile(path, offset) => {
                let module = Some(profile.add_module(&path.to_string_lossy(), None));
                profile.add_frame(Frame { module, address: Some(offset.0), ..Frame::default() })
            }
            RawFrame::Script(script) => profile.add_frame(Frame {
                function: Some(&script.function),
                file: script.file.as_deref(),
                line: script.line,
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
