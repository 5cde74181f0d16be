//! From raw frames to a profile's. Each distinct address is named once.

use std::collections::BTreeMap;

use unspool_binary::{Binary, ElfAddress};
use unspool_profile::{Definition, Frame, FrameId, Profile};
use unspool_sample::Sampler;
use unspool_symbols::Symbolizer;
use unspool_unwind::ModuleId;

use crate::stacks::{RawFrame, Stacks};

/// For each raw frame, its frames in the profile: several where calls were inlined.
pub fn name_frames(
    raw: &Stacks,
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
