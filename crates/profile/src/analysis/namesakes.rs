//! Telling apart functions that share a name, such as two lambdas or two static functions in C.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::IndexSet;
use crate::{FrameId, Kind, ModuleId, Profile};

/// Where a function comes from, as far as the profile knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Origin<'a> {
    /// The path of the source file that defines it, or else the file name of its module.
    pub place: &'a str,
    /// The line of its definition.
    pub line: Option<u32>,
}

/// What one frame says about the function that it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Evidence<'a> {
    module: Option<(ModuleId, &'a str)>,
    file: Option<&'a str>,
    line: Option<u32>,
}

impl<'a> Evidence<'a> {
    pub fn of(profile: &'a Profile, id: FrameId) -> Self {
        let frame = profile.frame(id);
        let name = frame.function.unwrap_or_default();
        let module = frame.module.map(|id| (id, profile.module(id).file_name()));
        let (file, line) = (frame.definition.file, frame.definition.line);
        match frame.kind {
            kind if kind.is_script() => Self { module: None, file: frame.file, line },
            // Every program has these, and they do the same job in each.
            _ if matches!(name, "" | "_start" | "main" | "main.main") => Self::default(),
            _ if name.ends_with("@plt") => Self::default(),
            // Each module that uses a template or an inline method has a copy of the same code.
            Kind::Native if file.is_none() && name.contains([':', '<']) => Self::default(),
            Kind::Native => Self { module, file, line },
            // Only the package `main` is a different one in each program.
            Kind::Go if name.starts_with("main.") => Self { module, ..Self::default() },
            _ => Self::default(),
        }
    }

    pub fn origin(&self) -> Origin<'a> {
        let place = self.file.or(self.module.map(|module| module.1));
        Origin { place: place.unwrap_or_default(), line: self.line }
    }

    /// The same for every copy of one definition. Compilers reach a header by different paths, so
    /// there its name and the line must do.
    fn source(&self) -> Option<(&'a str, u32)> {
        let (file, line) = self.file.zip(self.line)?;
        let is_compiled_alone = [".c", ".cc", ".cpp", ".cxx"].iter().any(|end| file.ends_with(end));
        Some((if is_compiled_alone { file } else { file_name(file) }, line))
    }
}

/// Given the distinct evidence for one name, the origin of the function that each stands for.
pub(super) fn origins<'a>(all: &[Evidence<'a>]) -> Vec<Origin<'a>> {
    // The definitions that each module has, by the names of their files.
    let mut definitions = FxHashMap::<_, FxHashSet<_>>::default();
    for it in all {
        if let Some(source) = it.source() {
            definitions.entry((it.module, file_name(source.0))).or_default().insert(source);
        }
    }
    // Several builds of one module meet in a merged profile. A definition that is alone in its
    // file is then the same function in each, wherever it was built and whatever its line.
    let build_key = |it: &Evidence<'a>| {
        let file = it.file.map(file_name);
        let rivals = file.and_then(|file| definitions.get(&(it.module, file)));
        rivals.is_none_or(|it| it.len() == 1).then_some((it.module.map(|it| it.1), file))
    };
    let (mut by_source, mut by_build) = (FxHashMap::default(), FxHashMap::default());
    let mut by_module = FxHashMap::<_, IndexSet<_>>::default();
    let mut origins = vec![Origin::default(); all.len()];
    for (index, it) in all.iter().enumerate() {
        let Some(source) = it.source() else { continue };
        let build = build_key(it);
        let known = by_source.get(&source).or_else(|| by_build.get(&build?));
        let origin = known.copied().unwrap_or(it.origin());
        by_source.insert(source, origin);
        by_build.extend(build.map(|build| (build, origin)));
        by_module.entry(it.module.map(|it| it.1)).or_default().insert(origin);
        origins[index] = origin;
    }
    // A frame that was named without DWARF belongs to the one function that fits it.
    for (index, it) in all.iter().enumerate().filter(|(_, it)| it.source().is_none()) {
        let known = match it.file {
            Some(_) => build_key(it).and_then(|build| by_build.get(&build)),
            None => by_module.get(&it.module.map(|it| it.1)).and_then(sole),
        };
        origins[index] = known.copied().unwrap_or(it.origin());
    }
    let known: IndexSet<_> = origins.iter().copied().filter(|it| !it.place.is_empty()).collect();
    if let Some(&only) = sole(&known) {
        origins.fill(only);
    }
    origins
}

fn sole<T>(set: &IndexSet<T>) -> Option<&T> {
    set.first().filter(|_| set.len() == 1)
}

/// The shortest text that tells each of these namesakes from the others, such as `parse.c`,
/// `net/util.c` or `job.py:12`. It is empty for a function that is alone or of unknown origin.
pub(crate) fn labels<'a>(origins: &[Origin<'a>]) -> Vec<Cow<'a, str>> {
    if origins.len() < 2 {
        return vec!["".into(); origins.len()];
    }
    let mut in_place = FxHashMap::<_, usize>::default();
    origins.iter().for_each(|origin| *in_place.entry(origin.place).or_default() += 1);
    let mut with_ending = FxHashMap::<_, usize>::default();
    for ending in in_place.keys().flat_map(|place| endings(place)) {
        *with_ending.entry(ending).or_default() += 1;
    }
    let label = |&Origin { place, line }: &Origin<'a>| {
        let ending = endings(place).find(|ending| with_ending[ending] == 1).unwrap_or(place);
        match line {
            Some(line) if in_place[place] > 1 => format!("{ending}:{line}").into(),
            _ => ending.into(),
        }
    };
    origins.iter().map(label).collect()
}

/// `c`, `b/c` and `a/b/c` for the path `a/b/c`, up to a depth that real namesakes stay within.
fn endings(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[at + 1..]).take(8).chain([path])
}

/// The last part of a path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
