//! A profile as folded stacks.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::read::passes_for_comparison;
use crate::analysis::Functions;
use crate::text::printable;
use crate::{FrameId, Kind, Profile};

/// Writes a weight for each of `metrics`: one, or two for a comparison.
pub fn write(profile: &Profile, metrics: &[usize], out: &mut dyn Write) -> io::Result<()> {
    let texts = frame_texts(profile);
    let lines = lines(profile, metrics, &texts);
    // If every name ends in a number, the file would pass for a comparison.
    let is_ambiguous =
        metrics.len() == 1 && passes_for_comparison(lines.keys().map(String::as_str));
    for (stack, weights) in lines {
        write!(out, "{stack}{}", if is_ambiguous { ";" } else { "" })?;
        for (&metric, weight) in metrics.iter().zip(weights) {
            write!(out, " {}", profile.metrics()[metric].exact(weight))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Each distinct stack with its weights, sorted, given the text of each frame.
pub fn lines(profile: &Profile, metrics: &[usize], texts: &[String]) -> BTreeMap<String, Vec<i64>> {
    let mut lines = BTreeMap::<String, Vec<i64>>::new();
    for sample in profile.samples().filter(|sample| metrics.iter().any(|&m| sample.values[m] != 0))
    {
        let frames: Vec<_> =
            profile.stack(sample.stack).iter().map(|id| &*texts[id.index()]).collect();
        let weights = lines.entry(frames.join(";")).or_insert_with(|| vec![0; metrics.len()]);
        weights
            .iter_mut()
            .zip(metrics)
            .for_each(|(weight, &metric)| *weight += sample.values[metric]);
    }
    lines
}

/// Each frame as it stands in a line.
pub fn frame_texts(profile: &Profile) -> Vec<String> {
    let functions = Functions::of(profile);
    profile.frame_ids().map(|id| frame_text(profile, &functions, id)).collect()
}

fn frame_text(profile: &Profile, functions: &Functions, id: FrameId) -> String {
    let (frame, name) = (profile.frame(id), profile.name(id));
    let text = match (frame.file, frame.line) {
        (Some(file), Some(line)) if frame.kind.is_script() => format!("{name} ({file}:{line})"),
        (Some(file), None) if frame.kind.is_script() => format!("{name} ({file}:0)"),
        _ if frame.kind == Kind::Kernel => format!("{name}_[k]"),
        _ => functions.distinct_name(id).into_owned(),
    };
    // The format has no quoting. Readers trim spaces, and take a line after `# ` for a comment.
    let text = printable(&text).trim().replace(';', ":");
    match text.strip_prefix("# ") {
        Some(rest) => format!("#_{rest}"),
        None if text.is_empty() => "[blank]".to_owned(),
        None => text,
    }
}
