//! A script: its file, its lines, its classes and its source map.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use percent_encoding::percent_decode_str;

use super::classes::Classes;
use super::heap::{Heap, Object, Text, small};
use super::map_files::Maps;
use super::source_map::SourceMap;

/// The fields of V8's `Script`.
const TEXT: u64 = 8;
const NAME: u64 = 16;
const FIRST_LINE: u64 = 24;
const FIRST_COLUMN: u64 = 32;
const SOURCE_URL: u64 = 112;
const MAP_URL: u64 = 120;

pub struct Source {
    pub file: Option<Arc<str>>,
    /// The position at which each line starts. There are none if it has no text.
    lines: Vec<u32>,
    /// Where its first character lies in its file, from zero.
    origin: (i32, i32),
    map: Option<Arc<SourceMap>>,
    /// Few scripts have a method on a stack, and finding classes takes a pass over the text.
    classes: OnceLock<Classes>,
}

/// Lines and columns count from one.
pub struct Place {
    pub file: Option<Arc<str>>,
    pub line: u32,
    pub column: u32,
}

impl Source {
    pub fn read(script: &Object, maps: &Maps, heap: Heap<'_>) -> Option<Self> {
        let text = heap.whole_text(script.word(TEXT));
        let name = heap.name(script.word(NAME)).map(|name| path_of(&name));
        let map_url = heap.whole_text(script.word(MAP_URL));
        let map = map_url.zip(text.as_ref()).and_then(|(url, text)| {
            let path = Path::new(name.as_deref().unwrap_or_default());
            maps.load(&url.to_utf8(), path, text)
        });
        // As in V8's own traces, a `sourceURL` comment wins. Code from `eval` has neither.
        let file = heap.name(script.word(SOURCE_URL)).map(|url| path_of(&url)).or(name);
        let lines = match &text {
            Some(Text::Narrow(bytes)) => {
                line_starts(bytes, memchr::memchr2_iter(b'\n', b'\r', bytes))
            }
            Some(Text::Wide(units)) => {
                let is_end = |at: &usize| matches!(units[*at], 10 | 13 | 0x2028 | 0x2029);
                line_starts(units, (0..units.len()).filter(is_end))
            }
            None => Vec::new(),
        };
        // A process that has just ended must not leave a script without its name or its lines.
        heap.object_of(script.address + 1, script.kind)?;
        Some(Self {
            file: Some(file.as_deref().unwrap_or("<anonymous>").into()),
            lines,
            origin: (small(script.word(FIRST_LINE)), small(script.word(FIRST_COLUMN))),
            map,
            classes: OnceLock::new(),
        })
    }

    /// Where a character was written: by the source map if that has it, and otherwise in the script.
    pub fn place(&self, position: u32) -> Option<Place> {
        let (line, column) = self.line_and_column(position)?;
        let own = || {
            let indent = if line == 0 { self.origin.1 } else { 0 };
            let (line, column) =
                (line.saturating_add_signed(self.origin.0), column.saturating_add_signed(indent));
            Place { file: self.file.clone(), line: line + 1, column: column + 1 }
        };
        Some(self.map.as_ref().and_then(|map| map.place(line, column)).unwrap_or_else(own))
    }

    /// What the source map calls the identifier `name`, if that ends at `end`.
    pub fn original_name(&self, name: &str, end: u32) -> Option<String> {
        let map = self.map.as_ref()?;
        let (line, column) =
            self.line_and_column(end.checked_sub(name.encode_utf16().count() as u32)?)?;
        map.name(line, column).map(str::to_owned)
    }

    /// The class in whose body `position` lies, outside any other braces.
    pub fn class_around(&self, position: u32, script: &Object, heap: Heap<'_>) -> Option<String> {
        if self.classes.get().is_none() {
            let found = match heap.whole_text(script.word(TEXT))? {
                Text::Narrow(bytes) => Classes::find(&bytes),
                Text::Wide(units) => Classes::find(&units),
            };
            self.classes.get_or_init(|| found);
        }
        let class = self.classes.get()?.around(position)?;
        Some(self.original_name(&class.name, class.name_end).unwrap_or_else(|| class.name.clone()))
    }

    /// Both count from zero.
    fn line_and_column(&self, position: u32) -> Option<(u32, u32)> {
        let line = self.lines.partition_point(|&start| start <= position).checked_sub(1)?;
        Some((line as u32, position - self.lines[line]))
    }
}

/// `ends` are the positions of the characters that can end a line.
fn line_starts<T: Copy + Into<u16>>(text: &[T], ends: impl Iterator<Item = usize>) -> Vec<u32> {
    let is =
        |at: usize, unit: u8| text.get(at).is_some_and(|&found| found.into() == u16::from(unit));
    let ends = ends.filter(|&at| !(is(at, b'\r') && is(at + 1, b'\n')));
    std::iter::once(0).chain(ends.map(|at| at as u32 + 1)).collect()
}

/// Node names an ES module by a URL. Any other name stays as it is.
pub fn path_of(name: &str) -> String {
    match name.strip_prefix("file://").filter(|path| path.starts_with('/')) {
        Some(url) => {
            let path = url.split(['?', '#']).next().unwrap_or(url);
            percent_decode_str(path).decode_utf8_lossy().into_owned()
        }
        None => name.to_owned(),
    }
}
