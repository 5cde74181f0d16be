//! Which numbers are estimates, in a profile that was made from a call graph.
//!
//! A call graph has the cost of each call, and not of each path. If `a` and `b` both call `c`, it
//! does not say on whose behalf `c` called `d`.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Functions, Top, Tree};
use crate::model::IndexSet;
use crate::{FrameId, Profile};

/// For each function, those next to it in one direction.
type Edges = Vec<Vec<usize>>;

/// What a call graph leaves open. Make it before the profile is filtered.
pub struct Estimates {
    metric: usize,
    names: IndexSet<String>,
    function_of: Vec<usize>,
    callees: Edges,
    callers: Edges,
    roots: Vec<usize>,
    /// Whether a function's total is an estimate.
    is_recursive: Vec<bool>,
    /// Each function's own and total cost before any filter.
    costs: FxHashMap<String, (i64, i64)>,
}

impl Estimates {
    /// There are none if the profile has real stacks, or if `metric` counts the calls themselves.
    pub fn of(profile: &Profile, metric: usize) -> Option<Self> {
        let calls: Vec<_> = profile.samples().filter_map(|it| profile.as_call(&it)).collect();
        if calls.is_empty() || profile.calls_metric() == Some(metric) {
            return None;
        }
        let functions = Functions::of(profile);
        let mut edges = IndexSet::from_iter(
            calls.iter().map(|&(from, to)| (functions.of_frame(from), functions.of_frame(to))),
        );
        edges.retain(|(caller, callee)| caller != callee);
        let [mut callees, mut callers] = [(); 2].map(|()| vec![Vec::new(); functions.len()]);
        for (caller, callee) in edges {
            callees[caller].push(callee);
            callers[callee].push(caller);
        }
        let root = |stack| functions.of_frame(profile.stack(stack)[0]);
        let with_cost = profile.samples().filter(|sample| sample.values[metric] != 0);
        let roots = Vec::from_iter(IndexSet::from_iter(with_cost.map(|it| root(it.stack))));
        let costs = profile.top(metric).functions.into_iter().map(|f| (f.name, (f.own, f.total)));
        Some(Self {
            metric,
            names: functions.iter().map(|(name, _)| name.to_owned()).collect(),
            function_of: profile.frame_ids().map(|id| functions.of_frame(id)).collect(),
            is_recursive: recursive(&callees, &callers, &roots),
            costs: costs.collect(),
            callees,
            callers,
            roots,
        })
    }

    /// Marks the totals within recursion, and every cost of which a filter has kept only a part.
    pub fn mark_top(&self, top: &mut Top) {
        for function in &mut top.functions {
            let (own, total) = self.costs.get(&function.name).copied().unwrap_or_default();
            let is_recursive = self.index(&function.name).is_some_and(|it| self.is_recursive[it]);
            function.is_estimate = is_recursive || (function.own, function.total) != (own, total);
        }
    }

    /// The numbers of the functions that [`Self::mark_top`] marks in the `filtered` profile.
    pub fn marked(&self, filtered: &Profile) -> Vec<usize> {
        let mut top = filtered.top(self.metric);
        self.mark_top(&mut top);
        top.functions
            .iter()
            .filter(|it| it.is_estimate)
            .filter_map(|it| self.index(&it.name))
            .collect()
    }

    /// Records those functions in the `filtered` profile, for the viewer.
    pub fn mark_profile(&self, filtered: &mut Profile) {
        let names = self.marked(filtered).into_iter().map(|it| self.names[it].clone());
        filtered.estimated = names.collect();
    }

    /// Marks the rows beyond a function that has several callers, and those of the functions that
    /// are marked in `top`.
    pub fn mark_tree(&self, tree: &mut Tree, top: &Top) {
        let marked = top.functions.iter().filter(|function| function.is_estimate);
        let marked = FxHashSet::from_iter(marked.map(|function| &*function.name));
        // For each row on the way to the current one, whether all below it are estimates.
        let mut is_split = Vec::<bool>::new();
        for row in &mut tree.rows {
            is_split.truncate(row.depth);
            let above = is_split.last().is_some_and(|&split| split);
            row.is_estimate = above || marked.contains(&*row.name);
            let has_callers = self.index(&row.name).is_some_and(|it| self.callers[it].len() > 1);
            is_split.push(above || has_callers);
        }
    }

    /// Whether the cost of the stacks with any of `frames` is exact. It is not if some function that
    /// leads to them runs both under them and elsewhere.
    pub fn is_exact(&self, frames: impl Iterator<Item = FrameId>) -> bool {
        let chosen = Vec::from_iter(frames.map(|frame| self.function_of[frame.index()]));
        let reached = |edges: &Edges, from: &[usize], blocked: &[usize]| {
            let mut seen = vec![false; edges.len()];
            blocked.iter().for_each(|&function| seen[function] = true);
            let mut reached = vec![false; edges.len()];
            for &start in from {
                visit(edges, start, &mut seen, |function| reached[function] = true);
            }
            reached
        };
        let elsewhere = reached(&self.callees, &self.roots, &chosen);
        let (under, above) =
            (reached(&self.callees, &chosen, &[]), reached(&self.callers, &chosen, &[]));
        !(0..self.names.len()).any(|it| elsewhere[it] && under[it] && above[it])
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.names.get_index_of(name)
    }
}

/// The members of each cycle, but for one that is the only way into it. Cycles are found by
/// Kosaraju's algorithm.
fn recursive(callees: &Edges, callers: &Edges, roots: &[usize]) -> Vec<bool> {
    let count = callees.len();
    let (mut order, mut seen) = (Vec::new(), vec![false; count]);
    (0..count).for_each(|start| visit(callees, start, &mut seen, |it| order.push(it)));
    let (mut cycle_of, mut seen) = (vec![0; count], vec![false; count]);
    for &start in order.iter().rev() {
        visit(callers, start, &mut seen, |member| cycle_of[member] = start);
    }
    let from_outside = |it: usize| callers[it].iter().any(|&from| cycle_of[from] != cycle_of[it]);
    let mut is_entry = Vec::from_iter((0..count).map(from_outside));
    roots.iter().for_each(|&root| is_entry[root] = true);
    let (mut members, mut entries) = (vec![0; count], vec![0; count]);
    for (function, &cycle) in cycle_of.iter().enumerate() {
        members[cycle] += 1;
        entries[cycle] += usize::from(is_entry[function]);
    }
    let is_recursive = |(function, &cycle): (usize, &usize)| {
        members[cycle] > 1 && !(is_entry[function] && entries[cycle] == 1)
    };
    cycle_of.iter().enumerate().map(is_recursive).collect()
}

/// Calls `finish` with each function that `start` reaches and that was not seen, after all that it
/// reaches in turn.
fn visit(edges: &Edges, start: usize, seen: &mut [bool], mut finish: impl FnMut(usize)) {
    if std::mem::replace(&mut seen[start], true) {
        return;
    }
    let mut path = vec![(start, edges[start].iter())];
    while let Some((function, rest)) = path.last_mut() {
        match rest.find(|&&next| !std::mem::replace(&mut seen[next], true)) {
            Some(&next) => path.push((next, edges[next].iter())),
            None => {
                finish(*function);
                path.pop();
            }
        }
    }
}
