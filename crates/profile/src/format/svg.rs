//! A flame graph, drawn by inferno.

use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use rustc_hash::FxBuildHasher;

use super::folded;
use crate::text::{printable, shortened};
use crate::{Frame, FrameId, Kind, Profile};

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="20" y="35" font-family="monospace">This profile has no samples.</text>
</svg>
"#;

pub fn write(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let texts: Vec<_> = profile.frame_ids().map(|id| frame_text(profile, id)).collect();
    let lines: Vec<_> = (folded::lines(profile, metric, &texts).into_iter())
        .filter(|&(_, weight)| weight > 0)
        .map(|(stack, weight)| format!("{stack} {weight}"))
        .collect();
    if lines.is_empty() {
        return out.write_all(EMPTY.as_bytes());
    }
    let mut palette = PaletteMap::default();
    for (id, text) in profile.frame_ids().zip(&texts) {
        palette.insert(text, colour(&profile.frame(id), text));
    }
    let metric = &profile.metrics()[metric];
    let mut options = Options::default();
    if !profile.title.is_empty() {
        options.title = shortened(&printable(&profile.title), 110).into_owned();
    }
    options.count_name = metric.unit.to_string();
    options.factor = metric.in_units(1);
    options.deterministic = true;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.palette_map = Some(&mut palette);
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// inferno takes a number at the end of a name for a second weight, so a no-break space joins it on.
fn frame_text(profile: &Profile, id: FrameId) -> String {
    let text = folded::frame_text(profile, id);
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
        Kind::Native => [228, 168, 90],
        Kind::Kernel => [228, 120, 110],
        Kind::Go => [95, 190, 205],
        Kind::Python => [120, 160, 228],
        Kind::Lua => [175, 140, 225],
        Kind::Jit => [205, 200, 95],
        Kind::Gpu => [120, 195, 110],
    };
    let shade = (FxBuildHasher.hash_one(name) % 28) as u8;
    Color { r: r + shade, g: g + shade, b: b + shade }
}
