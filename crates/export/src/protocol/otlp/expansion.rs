//! How large a process's samples become in Pyroscope.
//!
//! The processes of a request share one dictionary. Pyroscope turns each into a pprof profile with
//! its own copy of every name, and counts those against its limits. A hundred workers of one
//! program can therefore count a hundred times the size of their request.

use rustc_hash::FxHashSet;
use unspool_profile::Profile;

use crate::protocol::part::Row;

// What pprof's messages take at most, without their strings.
const PROFILE_BYTES: usize = 256;
/// With its value and the thread's labels.
const SAMPLE_BYTES: usize = 56;
/// A sample's reference to a frame.
const REFERENCE_BYTES: usize = 3;
/// A location, its line and its function.
const FRAME_BYTES: usize = 56;
/// With its build ID.
const MAPPING_BYTES: usize = 96;
const STRING_BYTES: usize = 4;

/// An upper bound for the `rows` of one process.
pub fn size(profile: &Profile, rows: &[Row]) -> usize {
    let mut size = PROFILE_BYTES;
    let (mut frames, mut modules) = (FxHashSet::default(), FxHashSet::default());
    let mut strings = FxHashSet::default();
    for rows in rows.chunk_by(|a, b| a.labels == b.labels) {
        let labels = profile.labels(rows[0].labels).flat_map(|(key, value)| [key, value]);
        strings.extend(labels.map(Into::into));
        for stack in rows.iter().map(|row| profile.stack(row.stack)) {
            size += SAMPLE_BYTES + stack.len() * REFERENCE_BYTES;
            frames.extend(stack.iter().copied());
        }
    }
    for &id in &frames {
        let frame = profile.frame(id);
        strings.extend([profile.name(id), frame.file.unwrap_or_default().into()]);
        modules.extend(frame.module);
    }
    strings.extend(modules.iter().map(|&id| profile.module(id).path.as_str().into()));
    size += frames.len() * FRAME_BYTES + modules.len() * MAPPING_BYTES;
    size + strings.iter().map(|text| STRING_BYTES + text.len()).sum::<usize>()
}
