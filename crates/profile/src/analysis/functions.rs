//! Frames grouped into functions, whatever their lines and addresses.

use crate::model::IndexMap;
use crate::{FrameId, Kind, Profile};

/// A profile's functions, numbered from zero. A function is known by the name it is shown under.
pub(crate) struct Functions {
    first_frames: IndexMap<String, FrameId>,
    of_frame: Vec<u32>,
}

impl Functions {
    pub fn of(profile: &Profile) -> Self {
        let mut first_frames = IndexMap::default();
        let number = |id| {
            let entry = first_frames.entry(shown_name(profile, id));
            let index = entry.index();
            entry.or_insert(id);
            index as u32
        };
        let of_frame = profile.frame_ids().map(number).collect();
        Self { first_frames, of_frame }
    }

    pub fn len(&self) -> usize {
        self.first_frames.len()
    }

    pub fn of_frame(&self, frame: FrameId) -> usize {
        self.of_frame[frame.index()] as usize
    }

    pub fn name(&self, function: usize) -> &str {
        self.first_frames.get_index(function).map_or("", |(name, _)| name)
    }

    /// Each function's name, and one of its frames.
    pub fn iter(&self) -> impl Iterator<Item = (&str, FrameId)> {
        self.first_frames.iter().map(|(name, &frame)| (name.as_str(), frame))
    }
}

fn shown_name(profile: &Profile, id: FrameId) -> String {
    let (frame, name) = (profile.frame(id), profile.name(id));
    match frame.file {
        Some(file) if frame.kind.is_script() => format!("{name} ({file})"),
        _ if frame.kind == Kind::Kernel => format!("{name}_[k]"),
        _ => name.into_owned(),
    }
}
