//! A flame graph, drawn by inferno.

use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use rustc_hash::FxBuildHasher;

use super::folded;
use crate::text::{printable, shortened};
use crate::{Frame, Profile};

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="20" y="35" font-family="monospace">This profile has no samples.</text>
</svg>
"#;

/// Draws the last of `metrics`. Given two, it colours each frame by the change in its own cost.
pub fn write(profile: &Profile, metrics: &[usize], out: &mut dyn Write) -> io::Result<()> {
    let texts: Vec<_> = folded::frame_texts(profile).into_iter().map(frame_text).collect();
    let mut lines = Vec::new();
    // A width cannot be negative, so such costs are drawn by their size, under a root of their own.
    for (stack, weights) in folded::Lines::new(profile, metrics, &texts).iter() {
        let part = |sign: i64| Vec::from_iter(weights.iter().map(|weight| (weight * sign).max(0)));
        if weights.iter().any(|&weight| weight < 0) {
            lines.push((format!("[negative];{stack}"), part(-1)));
        }
        if weights.iter().any(|&weight| weight > 0) {
            lines.push((stack, part(1)));
        }
    }
    if !lines.iter().any(|(_, weights)| weights.last() > Some(&0)) {
        return out.write_all(EMPTY.as_bytes());
    }
    // inferno's own order would part `f;g` from `f` if `f2` came between, and draw `f` twice.
    lines.sort_by(|a, b| a.0.split(';').cmp(b.0.split(';')));
    // inferno multiplies weights by as much as 150.
    let sum: u128 = lines.iter().flat_map(|line| &line.1).map(|&w| w as u128).sum();
    let step = 1 + (sum >> 55) as i64;
    let lines: Vec<_> = (lines.into_iter().rev())
        .map(|(stack, weights)| {
            weights
                .iter()
                .fold(stack, |line, &w| format!("{line} {}", (w as u64).div_ceil(step as u64)))
        })
        .collect();
    let mut palette = PaletteMap::default();
    for (id, text) in profile.frame_ids().zip(&texts) {
        palette.insert(text, colour(&profile.frame(id), text));
    }
    let metric = &profile.metrics()[metrics[0]];
    let mut options = Options::default();
    let title = if profile.title.is_empty() { "Flame graph" } else { &profile.title };
    options.title = shortened(&printable(title), 110).into_owned();
    options.count_name = metric.unit.to_string();
    options.factor = metric.in_units(step);
    options.deterministic = true;
    // A chart takes its lines as they come, last first.
    options.flame_chart = true;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.palette_map = Some(&mut palette);
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// inferno takes a number at the end of a name for a second weight, so a no-break space joins it on.
fn frame_text(text: String) -> String {
    match text.rsplit_once(' ') {
        Some((name, number)) if number.bytes().all(|b| b.is_ascii_digit() || b == b'.') => {
            format!("{name}\u{a0}{number}")
        }
        _ if text == "#" => "#\u{200b}".to_owned(),
        _ => text,
    }
}

/// The hue tells the kind of frame, as in the viewer. The name varies the shade.
fn colour(frame: &Frame<'_>, name: &str) -> Color {
    let [r, g, b] = match frame.kind {
        _ if frame.incomplete_reason().is_some() => [190, 190, 190],
        kind => kind.facts().rgb,
    };
    let shade = (FxBuildHasher.hash_one(name) % 28) as u8;
    Color { r: r + shade, g: g + shade, b: b + shade }
}
