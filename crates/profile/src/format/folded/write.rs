//! A profile as folded stacks.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::text::printable;
use crate::{FrameId, Kind, Profile};

pub fn write(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let texts: Vec<_> = profile.frame_ids().map(|id| frame_text(profile, id)).collect();
    for (stack, weight) in lines(profile, metric, &texts) {
        writeln!(out, "{stack} {}", profile.metrics()[metric].exact(weight))?;
    }
    Ok(())
}

/// Each distinct stack with its weight, sorted, given the text of each frame.
pub fn lines(profile: &Profile, metric: usize, texts: &[String]) -> BTreeMap<String, i64> {
    let mut lines = BTreeMap::<String, i64>::new();
    for sample in profile.samples().filter(|sample| sample.values[metric] != 0) {
        let frames: Vec<_> =
            profile.stack(sample.stack).iter().map(|id| &*texts[id.index()]).collect();
        *lines.entry(frames.join(";")).or_default() += sample.values[metric];
    }
    lines
}

/// A frame as it stands in a line.
pub fn frame_text(profile: &Profile, id: FrameId) -> String {
    let (frame, name) = (profile.frame(id), profile.name(id));
    let text = match (frame.file, frame.line) {
        (Some(file), Some(line)) if frame.kind.is_script() => format!("{name} ({file}:{line})"),
        (Some(file), None) if frame.kind.is_script() => format!("{name} ({file}:0)"),
        _ if frame.kind == Kind::Kernel => format!("{name}_[k]"),
        _ => name.into_owned(),
    };
    // The format has no quoting. Readers trim spaces, and take a line after `# ` for a comment.
    let text = printable(&text).trim().replace(';', ":");
    match text.strip_prefix("# ") {
        Some(rest) => format!("#_{rest}"),
        None if text.is_empty() => "[blank]".to_owned(),
        None => text,
    }
}
