//! Which lines of which files make up a function, and whether those are the files that were built.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use unspool_profile::{Breakdown, Excerpt, Frame, Kind, Listing};

use crate::source_files::SourceFile;
use crate::{Annotator, remark};

/// A longer run of lines without any cost is left out, but for this many at each end.
const LONGEST_COLD_RUN: u32 = 60;
const CONTEXT: u32 = 5;

impl Annotator<'_> {
    pub(crate) fn add_excerpts(&mut self, function: &Breakdown<'_>, listing: &mut Listing) {
        let mut frames = function.frames.iter().map(|&id| self.profile.frame(id));
        let Some(frame) = frames.find(|frame| frame.file.is_some() && frame.line.is_some()) else {
            return remark(
                listing,
                without_lines(self.profile.frame(function.frames[0]).kind).into(),
            );
        };
        // For each file, the function's own lines, and those of inlined calls.
        let mut files = BTreeMap::<&str, [BTreeSet<u32>; 2]>::new();
        for it in function.lines.iter().filter(|it| it.line > 0 && !it.file.is_empty()) {
            files.entry(it.file).or_default()[it.depth.min(1)].insert(it.line);
        }
        let home = frame.definition.file.or(frame.file);
        for (path, [own, inlined]) in files {
            let file = match self.files.get(path) {
                Ok(file) => file,
                Err(why) => {
                    remark(listing, why);
                    continue;
                }
            };
            if file.place != Path::new(path) {
                remark(listing, format!("{path} is read from {}.", file.place.display()));
            }
            let last = own.last().max(inlined.last()).copied().unwrap_or(0);
            if let Some(doubt) = self.doubt(path, &file, last, &frame) {
                remark(listing, format!("{path} {doubt}."));
            }
            let start = frame.definition.line.filter(|_| home == Some(path));
            let lines = extent(&file.lines, own, start).into_iter().chain(inlined);
            let lines =
                BTreeSet::from_iter(lines.filter(|&line| line as usize <= file.lines.len()));
            for run in Vec::from_iter(lines).chunk_by(|line, next| line + 1 == *next) {
                let lines = run.iter().map(|&line| file.lines[line as usize - 1].clone()).collect();
                listing.excerpts.push(Excerpt { file: path.to_owned(), first: run[0], lines });
            }
        }
    }

    /// Why `file` may not be what `frame`'s code was made from. `last` is its last line with a cost.
    fn doubt(
        &mut self,
        path: &str,
        file: &SourceFile,
        last: u32,
        frame: &Frame<'_>,
    ) -> Option<&'static str> {
        let mut program = frame.module.and_then(|module| self.programs.get(module).ok());
        let checksum = (program.as_mut().zip(frame.address))
            .and_then(|(program, address)| program.checksum(address, Path::new(path)));
        let is_after =
            |time: Option<_>| file.modified.zip(time).is_some_and(|(own, time)| own > time);
        match checksum {
            Some(md5) if md5 == file.md5 => None,
            Some(_) => Some(
                "is not the file that was built: its checksum differs, so its lines may be the wrong ones",
            ),
            None if last as usize > file.lines.len() => {
                Some("is not the file that was profiled: it has too few lines")
            }
            None if is_after(self.profile.start) => {
                Some("has changed since the recording began, so its lines may be the wrong ones")
            }
            None if is_after(program.and_then(|program| program.modified)) => {
                Some("is newer than the program, so its lines may be the wrong ones")
            }
            None => None,
        }
    }
}

fn without_lines(kind: Kind) -> &'static str {
    match kind {
        Kind::Native => {
            "The profile has no lines for it. Build with -g, or give --debug-dir when you record."
        }
        _ => "The profile has no lines for it.",
    }
}

/// The lines to show of a function that has a cost in the `hot` ones, and is defined at `start`.
fn extent(text: &[String], mut hot: BTreeSet<u32>, start: Option<u32>) -> Vec<u32> {
    hot.retain(|&line| line as usize <= text.len());
    let (Some(&first), Some(&last)) = (hot.first(), hot.last()) else { return Vec::new() };
    let start = start.filter(|&start| start <= first);
    let end = start.map_or(last + CONTEXT, |start| end_of(text, start, last));
    hot.extend([start.unwrap_or(first.saturating_sub(CONTEXT).max(1)), end]);
    let marks = Vec::from_iter(hot);
    let between = |&[from, to]: &[u32; 2]| {
        let is_shown = move |&line: &u32| {
            to - from <= LONGEST_COLD_RUN || line <= from + CONTEXT || line + CONTEXT >= to
        };
        (from..to).filter(is_shown)
    };
    marks.array_windows().flat_map(between).chain([end]).collect()
}

/// The last line of the function that starts at `start` and reaches `last`. No profile has that, but
/// in any language the body is indented, and whatever closes it is not.
fn end_of(text: &[String], start: u32, last: u32) -> u32 {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let own = indent(&text[start as usize - 1]);
    let is_closed = indent(&text[last as usize - 1]) <= own;
    let mut end = last;
    for (number, line) in (last + 1..).zip(&text[last as usize..]).take_while(|_| !is_closed) {
        let content = line.trim_start();
        if content.is_empty() || content.starts_with('#') {
            continue;
        } else if indent(line) <= own {
            return if content.starts_with('}') || content == "end" { number } else { end };
        }
        end = number;
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str, hot: u32, start: Option<u32>) -> Vec<u32> {
        extent(&Vec::from_iter(text.lines().map(str::to_owned)), BTreeSet::from([hot]), start)
    }

    #[test]
    fn a_function_ends_where_its_indentation_does() {
        assert_eq!(
            shown("int f() {\n  a;\n#if X\n  b;\n#endif\n}\nint g() {\n}", 2, Some(1)),
            [1, 2, 3, 4, 5, 6]
        );
        assert_eq!(
            shown("class A:\n def f():\n  a\n\n  b\n\n def g():\n  c", 3, Some(2)),
            [2, 3, 4, 5]
        );
        assert_eq!(shown("int f() { a; }\n  int g;\n", 1, Some(1)), [1]);
    }

    #[test]
    fn a_long_cold_run_is_left_out() {
        let lines = shown(&format!("def f():\n{}", " a\n".repeat(200)), 201, Some(1));
        assert_eq!(lines, Vec::from_iter((1..=6).chain(196..=201)));
    }
}
