//! Matching the scripts of one project when it was run from two different folders.
//!
//! A script's function is known by its file, so `/ci/base/job.py` and `/ci/new/job.py` would share
//! none. Files that are found on one side only are paired by the ends of their paths. Each pair
//! suggests two folders, and the outermost of those are taken for the two checkouts.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Frame, Profile};

/// More than this many folders at the end of a path are not compared.
const MAX_FOLDERS: usize = 32;

/// The names of the functions in each file.
type Files<'a> = FxHashMap<&'a str, FxHashSet<&'a str>>;

impl Profile {
    /// Gives this profile's scripts the paths that they have in `later`, and notes which folders
    /// were taken for the same.
    pub fn adopt_paths(&mut self, later: &Self) {
        let (mut old, mut new) = (files(self), files(later));
        old.retain(|path, _| new.remove(path).is_none());
        let folders = folders(&old, &new);
        let moved = |path: &str| {
            let in_folder = |rest: &str| {
                let to = folders.get(&path[..path.len() - rest.len()])?;
                Some(format!("{to}{rest}")).filter(|path| new.contains_key(&**path))
            };
            endings(path).find_map(in_folder)
        };
        let moves: FxHashMap<_, _> =
            old.keys().filter_map(|&path| Some((path, moved(path)?))).collect();
        if moves.is_empty() {
            return;
        }
        let mut result = self.without_samples();
        let rewrite = |result: &mut Self, _, frame: Frame<'_>| {
            let Some((from, to)) = script(&frame).and_then(|it| moves.get_key_value(it.1)) else {
                return vec![result.add_frame(frame)];
            };
            let function = frame.function.map(|name| name.replace(from, to));
            let file = frame.file.map(|file| if file == *from { &**to } else { file });
            vec![result.add_frame(Frame { function: function.as_deref(), file, ..frame })]
        };
        result.absorb(self, rewrite, <[i64]>::to_vec);
        let shown = |folder: &str| if folder.is_empty() { "./".into() } else { folder.to_owned() };
        let notes = folders.iter().map(|(from, to)| {
            format!("Scripts in {} are matched with those in {}.", shown(from), shown(to))
        });
        result.notes.extend(BTreeSet::from_iter(notes).into_iter().take(5));
        *self = result;
    }
}

/// A function's own name and its file, if it is known by both. Other tools put the file into the
/// name, as in `run (lib/job.rb:7)` or `require::/srv/app.php`.
fn script<'a>(frame: &Frame<'a>) -> Option<(&'a str, &'a str)> {
    let name = frame.function?;
    match frame.file {
        Some(file) if frame.kind.is_script() => Some((name, file)),
        Some(file) if file.contains('/') && name.contains(file) => {
            Some((name.split(file).next()?, file))
        }
        _ => {
            let (name, place) = name.strip_suffix(')')?.split_once(" (")?;
            let line = |end: &str| end.bytes().all(|byte| byte.is_ascii_digit());
            let file = place.rsplit_once(':').filter(|it| line(it.1)).map_or(place, |it| it.0);
            file.contains('.').then_some((name, file))
        }
    }
}

fn files(profile: &Profile) -> Files<'_> {
    let mut files = Files::default();
    for (name, file) in profile.frame_ids().filter_map(|id| script(&profile.frame(id))) {
        files.entry(file).or_default().insert(name);
    }
    files
}

/// Each old folder that has become a new one. Both are empty or end in a slash.
fn folders<'a>(old: &Files<'a>, new: &Files<'a>) -> FxHashMap<&'a str, &'a str> {
    let (old_endings, new_endings) = (by_ending(old), by_ending(new));
    let pair = |(&path, names): (&&'a str, &FxHashSet<&str>)| {
        let ending = endings(path).take_while(|ending| new_endings.contains_key(ending)).last()?;
        let other = old_endings[ending].and(new_endings[ending])?;
        // Every package has one of these, so that they share its name says nothing.
        let is_telling = !["__init__.py", "init.lua"].contains(&ending);
        (is_telling && !names.is_disjoint(&new[other]))
            .then(|| (&path[..path.len() - ending.len()], &other[..other.len() - ending.len()]))
    };
    let mut votes = FxHashMap::<_, isize>::default();
    old.iter().filter_map(pair).for_each(|folders| *votes.entry(folders).or_default() += 1);
    let mut candidates = Vec::from_iter(votes);
    candidates.sort_unstable_by_key(|&((from, to), votes)| (from.len(), -votes, from, to));

    let mut folders = FxHashMap::<&str, &str>::default();
    for ((from, to), _) in candidates {
        // Within a checkout, `a/util.py` is not `b/util.py`. But `python3.12` is `python3.13`.
        let contradicts = |rest: &str| {
            let outer = folders.get(&from[..from.len() - rest.len()]);
            let inner = outer.filter(|_| !rest.starts_with('/')).and_then(|it| to.strip_prefix(it));
            let letters = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
            inner.is_some_and(|inner| letters(inner) != letters(rest))
        };
        if !endings(from).any(contradicts) {
            folders.entry(from).or_insert(to);
        }
    }
    folders
}

/// For each ending of a path, the file that has it, unless several do.
fn by_ending<'a>(files: &Files<'a>) -> FxHashMap<&'a str, Option<&'a str>> {
    let mut found = FxHashMap::default();
    for &path in files.keys() {
        for ending in endings(path) {
            found.entry(ending).and_modify(|only| *only = None).or_insert(Some(path));
        }
    }
    found
}

/// `c`, `b/c` and `a/b/c` for the path `a/b/c`.
fn endings(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[at + 1..]).take(MAX_FOLDERS).chain([path])
}
