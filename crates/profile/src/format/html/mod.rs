//! A page that needs nothing but itself: the viewer from `viewer/`, and a profile.

mod code;
mod data;
mod packed;

use std::io::{self, Write};

use crate::{Diff, Profile};

macro_rules! sources {
    ($($name:literal),* $(,)?) => { [$(include_str!(concat!("../../../viewer/src/", $name))),*] };
}

const PAGE: &str = include_str!("../../../viewer/src/page.html");
const STYLES: &[&str] = &sources!["theme.css", "layout.css", "time.css", "code.css"];
/// Each module comes after those it imports.
const MODULES: &[&str] = &sources![
    "dom.js",
    "numbers.js",
    "data.js",
    "format.js",
    "state.js",
    "selection.js",
    "expression.js",
    "search.js",
    "frames.js",
    "colors.js",
    "tree.js",
    "costs.js",
    "paint.js",
    "flame.js",
    "timeline.js",
    "threads.js",
    "heat.js",
    "time.js",
    "table.js",
    "code.js",
    "details.js",
    "header.js",
    "menus.js",
    "main.js",
];

pub fn write(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    write_page(&data::json(profile, metric, None)?, out)
}

pub fn write_diff(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    write_page(&data::json(&diff.profile, diff.profile.default_metric, Some(diff))?, out)
}

fn write_page(json: &str, out: &mut dyn Write) -> io::Result<()> {
    for line in PAGE.lines() {
        match line.trim() {
            "<!-- styles -->" => writeln!(out, "<style>\n{}</style>", STYLES.concat())?,
            "<!-- scripts -->" => {
                // Without a `<`, no name can end the element or start a comment in it.
                let json = json.replace('<', "\\u003c");
                writeln!(out, "<script id=\"data\" type=\"application/json\">{json}</script>")?;
                writeln!(out, "<script type=\"module\">")?;
                MODULES.iter().try_for_each(|module| write_module(module, out))?;
                writeln!(out, "</script>")?;
            }
            _ => writeln!(out, "{line}")?,
        }
    }
    Ok(())
}

/// The modules share one scope, so imports are dropped. That spares the build a bundler.
fn write_module(source: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut in_import = false;
    for line in source.lines() {
        if in_import || line.starts_with("import ") {
            in_import = !line.ends_with(';');
        } else {
            writeln!(out, "{}", line.strip_prefix("export ").unwrap_or(line))?;
        }
    }
    Ok(())
}
