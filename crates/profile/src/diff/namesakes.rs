//! Which of several functions of one name is which in the other profile. Their lines may have
//! moved, and either profile may lack some of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::namesakes::{Origin, file_name, labels};
use crate::model::{IndexMap, IndexSet};

/// A function of one profile.
pub(super) struct Function<'a> {
    /// The name that it shares with its counterpart, and with its namesakes. A script's ends in
    /// its file.
    pub name: String,
    pub origin: Origin<'a>,
    pub is_script: bool,
}

/// For each side, the distinct origins of the functions of one name.
type Sides<'a> = [Vec<Origin<'a>>; 2];

/// By how many lines the functions without namesakes have moved, by their file's name and old line.
type Shifts<'a> = BTreeMap<(&'a str, i64), i64>;

/// A name for each function, which it shares with its counterpart alone.
pub(super) fn names(sides: &[Vec<Function<'_>>; 2]) -> [Vec<String>; 2] {
    let mut groups = IndexMap::<_, Sides<'_>>::default();
    for (side, functions) in sides.iter().enumerate() {
        for it in functions {
            groups.entry((&*it.name, it.is_script)).or_default()[side].push(it.origin);
        }
    }
    let mut shifts = Shifts::new();
    for group in groups.values_mut() {
        for origins in &mut *group {
            origins.sort_unstable();
            origins.dedup();
        }
        if let ([old], [new]) = (&group[0][..], &group[1][..])
            && let Some((from, to)) = old.line.zip(new.line)
        {
            shifts.insert((file_name(old.place), from.into()), i64::from(to) - i64::from(from));
        }
    }
    let mut renamed = FxHashMap::default();
    for (&(name, is_script), group) in &groups {
        if group.iter().any(|origins| origins.len() > 1) {
            let named = separate(name, is_script, group, &shifts);
            renamed.extend(named.map(|(side, origin, new)| ((side, name, origin), new)));
        }
    }
    [0, 1].map(|side| {
        let name = |it: &Function<'_>| {
            renamed.get(&(side, &*it.name, it.origin)).unwrap_or(&it.name).clone()
        };
        sides[side].iter().map(name).collect()
    })
}

/// Names each function after where it is now, or where it was if it is gone.
fn separate<'a>(
    name: &str,
    is_script: bool,
    group: &Sides<'a>,
    shifts: &Shifts<'a>,
) -> impl Iterator<Item = (usize, Origin<'a>, String)> {
    let mut files = IndexMap::<_, Sides<'_>>::default();
    for (side, origins) in group.iter().enumerate() {
        origins.iter().for_each(|&it| files.entry(file_name(it.place)).or_default()[side].push(it));
    }
    let successors: FxHashMap<_, _> = files.values().flat_map(|file| pair(file, shifts)).collect();
    let current = move |side, origin| match successors.get(&origin) {
        Some(&successor) if side == 0 => (successor, false),
        _ => (origin, side == 0),
    };
    let all = [0, 1].map(|side| Vec::from_iter(group[side].iter().map(|&it| (side, it)))).concat();
    let distinct: IndexSet<_> = all.iter().map(|&(side, it)| current(side, it).0).collect();
    let labels = labels(&Vec::from_iter(distinct.iter().copied()));
    all.into_iter().map(move |(side, origin)| {
        let (now, is_gone) = current(side, origin);
        let mut name = match (name.strip_suffix(')').zip(now.line), is_script) {
            (Some((start, line)), true) => format!("{start}:{line})"),
            _ if is_script || now.place.is_empty() => name.to_owned(),
            // The only place is that of a function which is gone, and of one that has moved there.
            _ if distinct.len() == 1 => {
                format!("{name} ({}:{})", file_name(now.place), now.line.unwrap_or(0))
            }
            _ => format!("{name} ({})", labels[distinct.get_index_of(&now).unwrap_or_default()]),
        };
        // Another has moved to its line.
        if is_gone && group[1].binary_search(&now).is_ok() {
            name += " [old]";
        }
        (side, origin, name)
    })
}

/// Pairs the old and the new namesakes from files of one name.
fn pair<'a>([old, new]: &Sides<'a>, shifts: &Shifts<'a>) -> Vec<(Origin<'a>, Origin<'a>)> {
    let is_one_file =
        |all: &[Origin<'_>]| all.first().map(|it| it.place) == all.last().map(|it| it.place);
    if is_one_file(old) && is_one_file(new) {
        return by_lines(old, new, shifts);
    }
    // Files such as `net/util.c` and `disk/util.c` are told apart by their folders.
    let mut folders = IndexMap::<_, Sides<'_>>::default();
    let ends =
        [old, new].map(|all| Vec::from_iter(all.iter().map(|it| Origin { line: None, ..*it })));
    let depth = ends.map(|mut places| {
        places.dedup();
        labels(&places).iter().map(|it| it.matches('/').count()).max().unwrap_or(0)
    });
    for (side, origins) in [old, new].into_iter().enumerate() {
        for &it in origins {
            let end = Vec::from_iter(it.place.rsplit('/').take(1 + depth[0].max(depth[1])));
            folders.entry(end).or_default()[side].push(it);
        }
    }
    folders.values().flat_map(|[old, new]| by_lines(old, new, shifts)).collect()
}

/// Pairs namesakes within one file, which come in the order of their lines.
fn by_lines<'a>(
    old: &[Origin<'a>],
    new: &[Origin<'a>],
    shifts: &Shifts<'a>,
) -> Vec<(Origin<'a>, Origin<'a>)> {
    let line = |origin: &Origin<'_>| i64::from(origin.line.unwrap_or(0));
    let (Some(first), Some(last)) = (old.first().zip(new.first()), old.last().zip(new.last()))
    else {
        return Vec::new();
    };
    let moved_by = |shift: i64| {
        let found =
            |(index, it)| Some((index, new.binary_search_by_key(&(line(it) + shift), line).ok()?));
        Vec::from_iter(old.iter().enumerate().filter_map(found))
    };
    // The likeliest shift is that of the nearest function above, or else the one that pairs most.
    let file = file_name(first.0.place);
    let above = shifts.range((file, 0)..=(file, line(first.0))).next_back().map_or(0, |it| *it.1);
    let candidates = [above, 0, line(first.1) - line(first.0), line(last.1) - line(last.0)];
    let merit = |&shift: &i64| (moved_by(shift).len(), Reverse(shift.abs_diff(above)));
    let mut anchors = moved_by(candidates.into_iter().max_by_key(merit).unwrap_or(0));
    if old.len() == new.len() && moved_by(above).is_empty() {
        anchors.clear();
    }
    // Between those pairs, equally many on both sides are taken to be the same ones, in order.
    let (mut pairs, mut from) = (Vec::new(), (0, 0));
    for to in anchors.into_iter().chain([(old.len(), new.len())]) {
        if to.1.checked_sub(from.1) == Some(to.0 - from.0) {
            pairs.extend(old[from.0..to.0].iter().copied().zip(new[from.1..].iter().copied()));
        }
        pairs.extend(old.get(to.0).copied().zip(new.get(to.1).copied()));
        from = (to.0 + 1, to.1 + 1);
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each side lists `NAME PATH:LINE`. Gives the names of the first side's functions.
    fn renamed(sides: [&'static str; 2]) -> String {
        let function = |text: &'static str| {
            let (name, place) = text.split_once(' ').unwrap();
            let (place, line) = place.split_once(':').unwrap();
            let origin = Origin { place, line: line.parse().ok() };
            Function { name: name.to_owned(), origin, is_script: false }
        };
        let [old, _] = names(&sides.map(|side| side.split(", ").map(function).collect()));
        old.join(", ")
    }

    #[test]
    fn namesakes_find_their_counterparts() {
        for (old, new, expected) in [
            // Alone, a function is the same wherever it has gone.
            ("f a.c:1", "f b.c:9", "f"),
            ("f /x/a.c:1", "f /y/a.c:5, f /y/b.c:1", "f (a.c)"),
            ("f /x/n/u.c:1, f /x/d/u.c:1", "f /y/d/u.c:2, f /y/n/u.c:3", "f (n/u.c), f (d/u.c)"),
            // All have moved, alike or not.
            ("f a.c:8, f a.c:15", "f a.c:15, f a.c:22", "f (a.c:15), f (a.c:22)"),
            ("f a.c:8, f a.c:15", "f a.c:10, f a.c:20", "f (a.c:10), f (a.c:20)"),
            // None has moved, but each profile lacks one.
            ("f a.c:10, f a.c:20", "f a.c:20, f a.c:35", "f (a.c:10), f (a.c:20)"),
            // A neighbour shows how far they have moved.
            ("g a.c:5, f a.c:20", "g a.c:15, f a.c:20, f a.c:30", "g, f (a.c:30)"),
            (
                "g a.c:5, f a.c:10, f a.c:20",
                "g a.c:15, f a.c:20",
                "g, f (a.c:20), f (a.c:20) [old]",
            ),
        ] {
            assert_eq!(renamed([old, new]), expected, "{old} and {new}");
        }
    }
}
