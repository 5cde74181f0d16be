//! A profile as folded stacks.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::read::passes_for_comparison;
use crate::analysis::Functions;
use crate::model::IndexSet;
use crate::text::printable;
use crate::{FrameId, Kind, Profile};

/// Writes a weight for each of `metrics`: one, or two for a comparison.
pub fn write(profile: &Profile, metrics: &[usize], out: &mut dyn Write) -> io::Result<()> {
    let texts = frame_texts(profile);
    let lines = Lines::new(profile, metrics, &texts);
    // If every name ends in a number, the file would pass for a comparison.
    let is_ambiguous = metrics.len() == 1 && passes_for_comparison(lines.iter().map(|it| it.0));
    for (stack, weights) in lines.iter() {
        write!(out, "{stack}{}", if is_ambiguous { ";" } else { "" })?;
        for (&metric, &weight) in metrics.iter().zip(weights) {
            write!(out, " {}", profile.metrics()[metric].exact(weight))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Each distinct stack with its weights. Lines are long, so each is put together only when it is wanted.
pub struct Lines {
    /// The text of each frame, with and without a `;` after it, in order. Lines of such pieces sort
    /// as their numbers do.
    pieces: Vec<String>,
    weights: BTreeMap<Vec<u32>, Vec<i64>>,
}

impl Lines {
    /// `texts` has the text of each frame.
    pub fn new(profile: &Profile, metrics: &[usize], texts: &[String]) -> Self {
        let mut distinct = IndexSet::default();
        let of_frame: Vec<_> = texts.iter().map(|text| distinct.insert_full(text).0).collect();
        let both = distinct.into_iter().flat_map(|text| [format!("{text};"), text.clone()]);
        let mut pieces: Vec<_> = both.zip(0..).collect();
        pieces.sort_unstable();
        let mut ranks = vec![0; pieces.len()];
        pieces.iter().zip(0..).for_each(|(&(_, piece), rank)| ranks[piece] = rank);

        let mut weights = BTreeMap::<Vec<u32>, Vec<i64>>::new();
        for sample in profile.samples().filter(|it| metrics.iter().any(|&m| it.values[m] != 0)) {
            let stack = profile.stack(sample.stack);
            let rank = |(id, depth): (&FrameId, usize)| {
                ranks[2 * of_frame[id.index()] + usize::from(depth == stack.len())]
            };
            let sums = weights.entry(stack.iter().zip(1..).map(rank).collect());
            let sums = sums.or_insert_with(|| vec![0; metrics.len()]);
            sums.iter_mut().zip(metrics).for_each(|(sum, &metric)| *sum += sample.values[metric]);
        }
        Self { pieces: pieces.into_iter().map(|piece| piece.0).collect(), weights }
    }

    /// The stacks in order.
    pub fn iter(&self) -> impl Iterator<Item = (String, &[i64])> {
        let text = |line: &[u32]| {
            Vec::from_iter(line.iter().map(|&it| &*self.pieces[it as usize])).concat()
        };
        self.weights.iter().map(move |(line, weights)| (text(line), &weights[..]))
    }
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
