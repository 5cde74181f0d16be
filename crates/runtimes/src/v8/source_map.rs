//! Source maps, as ECMA-426 defines them.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::source::{Place, path_of};

#[derive(Debug, Default)]
pub struct SourceMap {
    files: Vec<Option<Arc<str>>>,
    names: Vec<Box<str>>,
    /// In order of line and column.
    segments: Vec<Segment>,
    /// What `files` and `names` take.
    text_bytes: usize,
}

/// From `generated` on, the code stands for `original`. Each is a line and a column, from zero.
#[derive(Clone, Copy, Debug)]
struct Segment {
    generated: (u32, u32),
    original: (u32, u32),
    file: u32,
    name: u32,
}

const NONE: u32 = u32::MAX;
/// The longest path that Linux opens.
const MAX_ROOT: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    source_root: Option<String>,
    #[serde(default)]
    sources: Vec<Option<String>>,
    #[serde(default)]
    names: Vec<Box<str>>,
    #[serde(borrow, default)]
    mappings: Cow<'a, str>,
    #[serde(borrow, default)]
    sections: Vec<Section<'a>>,
}

#[derive(Deserialize)]
struct Section<'a> {
    offset: Offset,
    #[serde(borrow)]
    map: Json<'a>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Offset {
    line: u32,
    column: u32,
}

impl SourceMap {
    /// The files that it names are relative to `folder`. It may have `room` segments.
    pub fn parse(bytes: &[u8], folder: &Path, room: usize) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        // A map that is served over HTTP can start with a line that keeps it from running as code.
        let guard =
            bytes.iter().position(|&byte| byte == b'\n').filter(|_| bytes.starts_with(b")]}'"));
        let json =
            serde_json::from_slice(&bytes[guard.unwrap_or(0)..]).map_err(|it| it.to_string())?;
        let mut map = Self::default();
        map.add(json, Offset::default(), folder, room)
            .ok_or("its mappings are damaged, or too many")?;
        if map.segments.is_empty() {
            return Err("it has no mappings".into());
        }
        map.segments.sort_by_key(|segment| segment.generated);
        map.segments.shrink_to_fit();
        Ok(map)
    }

    fn add(&mut self, json: Json<'_>, offset: Offset, folder: &Path, room: usize) -> Option<()> {
        let (first_file, first_name) = (self.files.len() as u32, self.names.len() as u32);
        let root = json.source_root.as_deref().unwrap_or_default();
        self.text_bytes +=
            json.names.iter().map(|name| size_of_val(name) + name.len()).sum::<usize>();
        for source in json.sources {
            let file: Option<Arc<str>> = source.map(|it| locate(folder, root, &it).into());
            // Each path has a copy of the root, so the paths can be far larger than the map.
            self.text_bytes += size_of_val(&file) + file.as_ref().map_or(0, |it| it.len());
            self.files.push(file);
            if root.len() > MAX_ROOT || self.size() > room {
                return None;
            }
        }
        self.names.extend(json.names);
        // Each number is the difference from the last of its kind. Only columns start afresh.
        let mut sums = [0u32; 5];
        for (line, segments) in
            (offset.line..=u32::MAX).zip(json.mappings.as_bytes().split(|&it| it == b';'))
        {
            sums[0] = if line == offset.line { offset.column } else { 0 };
            for mut digits in segments.split(|&it| it == b',').filter(|it| !it.is_empty()) {
                let mut count = 0;
                while !digits.is_empty() {
                    let sum = sums.get_mut(count)?;
                    (*sum, count) = (sum.checked_add_signed(take_number(&mut digits)?)?, count + 1);
                }
                if matches!(count, 2 | 3) || self.size() >= room {
                    return None;
                }
                let index = |is_there: bool, first: u32, sum: u32, end: usize| match is_there {
                    true => first.checked_add(sum).filter(|&index| (index as usize) < end),
                    false => Some(NONE),
                };
                self.segments.push(Segment {
                    generated: (line, sums[0]),
                    original: (sums[2], sums[3]),
                    file: index(count >= 4, first_file, sums[1], self.files.len())?,
                    name: index(count == 5, first_name, sums[4], self.names.len()).unwrap_or(NONE),
                });
            }
        }
        json.sections
            .into_iter()
            .try_for_each(|section| self.add(section.map, section.offset, folder, room))
    }

    /// The memory that it takes, counted in segments.
    pub fn size(&self) -> usize {
        self.segments.len() + self.text_bytes / size_of::<Segment>()
    }

    /// Where the generated code at this line and column came from. They count from zero.
    pub fn place(&self, line: u32, column: u32) -> Option<Place> {
        let segment = self.segment(line, column)?;
        let file = self.files.get(segment.file as usize)?.clone()?;
        let (line, column) = segment.original;
        Some(Place { file: Some(file), line: line.checked_add(1)?, column: column.checked_add(1)? })
    }

    /// The original name of the identifier that starts there.
    pub fn name(&self, line: u32, column: u32) -> Option<&str> {
        let segment = self.segment(line, column).filter(|it| it.generated == (line, column))?;
        self.names.get(segment.name as usize).map(|name| &**name)
    }

    /// A line without segments, such as a compiler's own helper, came from nowhere.
    fn segment(&self, line: u32, column: u32) -> Option<&Segment> {
        let after = self.segments.partition_point(|segment| segment.generated <= (line, column));
        let near =
            [after.wrapping_sub(1), after].into_iter().filter_map(|at| self.segments.get(at));
        near.into_iter().find(|segment| segment.generated.0 == line)
    }
}

/// Five bits to a base-64 digit, lowest first. The lowest bit of all is the sign.
fn take_number(digits: &mut &[u8]) -> Option<i32> {
    let mut number = 0u64;
    for shift in (0..35).step_by(5) {
        let digit = match *digits.split_off_first()? {
            letter @ b'A'..=b'Z' => letter - b'A',
            letter @ b'a'..=b'z' => letter - b'a' + 26,
            figure @ b'0'..=b'9' => figure - b'0' + 52,
            b'+' => 62,
            b'/' => 63,
            _ => return None,
        };
        number |= u64::from(digit & 31) << shift;
        if digit & 32 == 0 {
            let size = i32::try_from(number >> 1).ok()?;
            return Some(if number & 1 == 1 { -size } else { size });
        }
    }
    None
}

/// The file that a URL in `folder` leads to. One with a scheme, such as `webpack:`, stays as it is.
pub fn locate(folder: &Path, root: &str, url: &str) -> String {
    let is_whole = root.is_empty() || url.starts_with('/') || url.contains("://");
    let url =
        if is_whole { url.to_owned() } else { format!("{}/{url}", root.trim_end_matches('/')) };
    if url.contains("://") {
        return path_of(&url);
    }
    let mut path = PathBuf::new();
    for part in folder.join(&*percent_decode_str(&url).decode_utf8_lossy()).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() => _ = path.pop(),
            _ => path.push(part),
        }
    }
    path.display().to_string()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shown(json: &str, line: u32, column: u32) -> String {
        let map = SourceMap::parse(json.as_bytes(), Path::new("/app/dist"), 16);
        match map.map(|map| map.place(line, column)) {
            Ok(Some(Place { file, line, column })) => format!("{}:{line}:{column}", file.unwrap()),
            Ok(None) => "nowhere".into(),
            Err(why) => why,
        }
    }

    #[test]
    fn sections_roots_and_gaps_are_followed() {
        let plain = r#"{"sourceRoot": "../src/", "sources": ["a%20b.ts", null], "mappings": "AAgBA,IACE,I;;ACAA"}"#;
        assert_eq!(shown(plain, 0, 3), "/app/src/a b.ts:17:1");
        assert_eq!(shown(plain, 0, 4), "/app/src/a b.ts:18:3");
        assert_eq!(
            [(0, 8), (1, 0), (2, 0)].map(|(line, column)| shown(plain, line, column)),
            ["nowhere"; 3]
        );
        let index = format!(
            ")]}}'\n{{\"sections\": [{{\"offset\": {{\"line\": 5, \"column\": 10}}, \"map\": {plain}}}]}}"
        );
        assert_eq!(shown(&index, 5, 14), "/app/src/a b.ts:18:3");
    }

    #[test]
    fn a_damaged_map_is_refused() {
        for mappings in ["AA", "ACAA", "AADA", "g", "!", "AAAAAA", "+/////////A", &"A,".repeat(17)]
        {
            let json = format!(r#"{{"sources": ["a.ts"], "mappings": "{mappings}"}}"#);
            assert_eq!(shown(&json, 0, 0), "its mappings are damaged, or too many", "{mappings}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_mappings_can_be_read(mappings in "[ACDEg+/,;]{0,24}", line in 0..3u32, column: u32) {
            let json = format!(r#"{{"sources": ["a.ts"], "names": ["n"], "mappings": "{mappings}"}}"#);
            let place = shown(&json, line, column);
            prop_assert!(!place.contains(':') || place.starts_with("/app/dist/a.ts:"), "{}", place);
        }
    }
}
