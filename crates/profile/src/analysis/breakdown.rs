//! A function's cost by line and by address. Code that was inlined into it counts as its own.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Functions;
use crate::model::{IndexMap, IndexSet};
use crate::{FrameId, ModuleId, Profile};

/// The cost of a function, or of one place in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// That of the stacks that end there, or in code that was inlined there.
    pub own: i64,
    /// That of the stacks that pass through there, each counted once.
    pub total: i64,
}

/// One function's cost.
#[derive(Debug)]
pub struct Breakdown<'a> {
    /// As tables show it.
    pub name: String,
    /// All of its cost.
    pub cost: Cost,
    /// Its frames that have any.
    pub frames: Vec<FrameId>,
    /// Its lines in order. Each is followed by those of the calls that were inlined into it.
    pub lines: Vec<LineCost<'a>>,
    /// By the address that its frames give.
    pub addresses: BTreeMap<(ModuleId, u64), Cost>,
}

/// One line's cost.
#[derive(Debug)]
pub struct LineCost<'a> {
    /// How many inlined calls lead to it from the function.
    pub depth: usize,
    /// The function that it is a line of.
    pub function: String,
    /// Empty if it is not known.
    pub file: &'a str,
    /// Zero if it is not known.
    pub line: u32,
    /// Its cost, in this place alone.
    pub cost: Cost,
}

/// A file, a line, and the function that it belongs to.
type Line<'a> = (&'a str, u32, usize);

/// What a cost is added up for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Function(usize),
    /// A [`Line`], under the entry of a function or of the line that it was inlined into.
    Line {
        under: usize,
        line: usize,
    },
    Address {
        function: usize,
        module: ModuleId,
        address: u64,
    },
}

/// Each cost, and the last sample that was added to its total.
#[derive(Default)]
struct Tally(IndexMap<Key, (Cost, Option<usize>)>);

impl Tally {
    /// Returns the entry's index. The frames of a sample must come from the leaf.
    fn add(&mut self, key: Key, sample: usize, Cost { own, total }: Cost) -> usize {
        let entry = self.0.entry(key);
        let index = entry.index();
        let (sum, last) = entry.or_default();
        if last.replace(sample) != Some(sample) {
            (sum.own, sum.total) = (sum.own + own, sum.total + total);
        }
        index
    }
}

impl Profile {
    /// The functions of `frames` that have a cost in `metric`, hottest first.
    pub fn break_down(
        &self,
        metric: usize,
        frames: impl Iterator<Item = FrameId>,
    ) -> Vec<Breakdown<'_>> {
        let functions = Functions::of(self);
        let mut is_chosen = vec![false; functions.len()];
        frames.for_each(|frame| is_chosen[functions.of_frame(frame)] = true);
        let mut lines = IndexSet::<Line<'_>>::default();
        let line_of = Vec::from_iter(self.frame_ids().map(|id| {
            let frame = self.frame(id);
            let line =
                (frame.file.unwrap_or_default(), frame.line.unwrap_or(0), functions.of_frame(id));
            lines.insert_full(line).0
        }));

        let (mut tally, mut has_cost) = (Tally::default(), vec![false; line_of.len()]);
        for (index, sample) in self.samples().enumerate().filter(|(_, it)| it.values[metric] != 0) {
            let (stack, value) = (self.stack(sample.stack), sample.values[metric]);
            // Where the frames that were inlined into the current one end.
            let mut end = stack.len();
            for (at, &id) in stack.iter().enumerate().rev() {
                let (function, frame) = (functions.of_frame(id), self.frame(id));
                if is_chosen[function] {
                    has_cost[id.index()] = true;
                    let cost =
                        Cost { own: if end == stack.len() { value } else { 0 }, total: value };
                    let whole = tally.add(Key::Function(function), index, cost);
                    stack[at..end].iter().fold(whole, |under, frame| {
                        tally.add(Key::Line { under, line: line_of[frame.index()] }, index, cost)
                    });
                    if let Some((module, address)) = frame.module.zip(frame.address) {
                        tally.add(Key::Address { function, module, address }, index, cost);
                    }
                }
                end = if frame.inlined { end } else { at };
            }
        }

        let mut all = gather(&tally, &functions, &lines);
        for id in self.frame_ids().filter(|id| has_cost[id.index()]) {
            all[&functions.of_frame(id)].frames.push(id);
        }
        let mut all = Vec::from_iter(all.into_values());
        all.sort_by_cached_key(|it| {
            (Reverse((it.cost.own.abs(), it.cost.total.abs())), it.name.clone())
        });
        all
    }
}

/// Each function's entries, by its number.
fn gather<'a>(
    tally: &Tally,
    functions: &Functions<'_>,
    lines: &IndexSet<Line<'a>>,
) -> IndexMap<usize, Breakdown<'a>> {
    let mut below = vec![Vec::new(); tally.0.len()];
    for (index, key) in tally.0.keys().enumerate() {
        if let Key::Line { under, line } = *key {
            below[under].push((lines[line], index));
        }
    }
    below.iter_mut().for_each(|lines| lines.sort_unstable());
    let lines_under = |entry: usize| {
        let (mut rows, mut path) = (Vec::new(), vec![below[entry].iter()]);
        while let Some(rest) = path.last_mut() {
            let Some(&((file, line, function), entry)) = rest.next() else {
                path.pop();
                continue;
            };
            let (function, cost) = (functions.name(function).to_owned(), tally.0[entry].0);
            rows.push(LineCost { depth: path.len() - 1, function, file, line, cost });
            path.push(below[entry].iter());
        }
        rows
    };
    let mut all = IndexMap::<_, Breakdown<'_>>::default();
    // A function's entry comes before those of its addresses.
    for (index, (key, &(cost, _))) in tally.0.iter().enumerate() {
        match *key {
            Key::Function(function) => {
                let (name, lines) = (functions.name(function).to_owned(), lines_under(index));
                let (frames, addresses) = Default::default();
                all.insert(function, Breakdown { name, cost, frames, lines, addresses });
            }
            Key::Address { function, module, address } => {
                all[&function].addresses.insert((module, address), cost);
            }
            Key::Line { .. } => {}
        }
    }
    all
}
