//! The hottest functions.

use std::cmp::Reverse;
use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::Functions;
use crate::{FrameId, Kind, Metric, Profile, StackId, text};

/// What one function costs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionCost {
    /// Its name, with `_[k]` in the kernel and with its file in a script.
    pub name: String,
    /// What sort of code it is.
    pub kind: Kind,
    /// The cost of the stacks that end in it.
    pub own: i64,
    /// The cost of the stacks that contain it, each counted once.
    pub total: i64,
    /// Whether a call graph leaves these costs open.
    pub is_estimate: bool,
}

/// The functions of a profile with their costs in one metric.
#[derive(Clone, Debug)]
pub struct Top {
    /// The metric.
    pub metric: Metric,
    /// What percentages refer to: the [size](Profile::size) of the whole profile.
    pub total: i64,
    /// The functions, hottest first.
    pub functions: Vec<FunctionCost>,
}

impl Profile {
    /// What percentages of `metric` refer to. That is its total, unless some costs are negative.
    /// Then it is the sum of their sizes as in pprof, so that a share has the sign of its cost.
    /// If `pprof -diff_base` has marked the samples of a base, only those count.
    pub fn size(&self, metric: usize) -> i64 {
        let (mut all, mut base) = (0_i64, 0_i64);
        for sample in self.samples() {
            let value = sample.values[metric];
            all = all.saturating_add(value.abs());
            if value < 0 && self.label(sample.labels, "pprof::base") == Some("true") {
                base = base.saturating_sub(value);
            }
        }
        if base > 0 { base } else { all }
    }

    /// The functions that have a cost in `metric`, by own cost.
    pub fn top(&self, metric: usize) -> Top {
        let functions = Functions::of(self);
        let (mut own, total) = (vec![0; functions.len()], totals(self, &functions, metric));
        for sample in self.samples() {
            let stack = self.stack(sample.stack);
            own[functions.of_frame(stack[stack.len() - 1])] += sample.values[metric];
        }
        let functions: Vec<_> = (functions.iter().zip(own).zip(total))
            .filter(|&((_, own), total)| own != 0 || total != 0)
            .map(|(((name, frame), own), total)| FunctionCost {
                name: name.to_owned(),
                kind: self.frame(frame).kind,
                own,
                total,
                is_estimate: false,
            })
            .collect();
        self.ranked(functions, metric)
    }

    /// The functions that call the one which [`Self::top`] calls `name`. A caller's `own` is what the
    /// function itself costs when called from there, and its `total` includes the function's callees.
    pub fn callers(&self, name: &str, metric: usize) -> Top {
        let functions = Functions::of(self);
        let callee = functions.iter().position(|function| function.0 == name);
        let mut costs = FxHashMap::<usize, FunctionCost>::default();
        for sample in self.samples().filter(|sample| sample.values[metric] != 0) {
            let (stack, cost) = (self.stack(sample.stack), sample.values[metric]);
            let mut counted = Vec::new();
            for (depth, call) in stack.windows(2).enumerate().rev() {
                let caller = functions.of_frame(call[0]);
                if Some(functions.of_frame(call[1])) != callee || counted.contains(&caller) {
                    continue;
                }
                counted.push(caller);
                let sums = costs.entry(caller).or_insert_with(|| {
                    let (name, kind) =
                        (functions.name(caller).to_owned(), self.frame(call[0]).kind);
                    FunctionCost { name, kind, own: 0, total: 0, is_estimate: false }
                });
                sums.total += cost;
                sums.own += if depth + 2 == stack.len() { cost } else { 0 };
            }
        }
        self.ranked(costs.into_values().collect(), metric)
    }

    fn ranked(&self, mut functions: Vec<FunctionCost>, metric: usize) -> Top {
        let rank = |function: &FunctionCost| Reverse((function.own.abs(), function.total.abs()));
        functions.sort_unstable_by(|a, b| (rank(a), &a.name).cmp(&(rank(b), &b.name)));
        Top { metric: self.metrics()[metric].clone(), total: self.size(metric), functions }
    }
}

/// The cost of the stacks that contain each function.
///
/// Stacks whose root stands for their callers form a tree, which this walks depth first. In most
/// profiles no stack is part of one.
fn totals(profile: &Profile, functions: &Functions, metric: usize) -> Vec<i64> {
    let mut continuations = FxHashMap::<FrameId, Vec<(StackId, i64, Option<FrameId>)>>::default();
    let mut pending = Vec::new();
    let mut place = |continuations: &mut FxHashMap<_, Vec<_>>, node @ (stack, _, _)| {
        let root = profile.stack(stack)[0];
        match profile.stands_for(root) {
            Some(_) => continuations.entry(root).or_default().push(node),
            None => pending.push(Visit::Enter(node)),
        }
    };
    for sample in profile.samples().filter(|sample| sample.values[metric] != 0) {
        place(&mut continuations, (sample.stack, sample.values[metric], None));
    }
    for frame in profile.frame_ids().rev() {
        if let Some((callers, after)) = profile.stands_for(frame).zip(continuations.get(&frame)) {
            let cost = after.iter().map(|node| node.1).sum();
            place(&mut continuations, (callers, cost, Some(frame)));
        }
    }

    let (mut totals, mut on_path) = (vec![0; functions.len()], vec![0_u32; functions.len()]);
    let functions_of = |stack| profile.stack(stack).iter().map(|&it| functions.of_frame(it));
    while let Some(visit) = pending.pop() {
        match visit {
            Visit::Enter((stack, cost, stand_in)) => {
                for function in functions_of(stack) {
                    totals[function] += if on_path[function] == 0 { cost } else { 0 };
                    on_path[function] += 1;
                }
                pending.push(Visit::Leave(stack));
                let after = stand_in.and_then(|frame| continuations.remove(&frame));
                pending.extend(after.into_iter().flatten().map(Visit::Enter));
            }
            Visit::Leave(stack) => functions_of(stack).for_each(|it| on_path[it] -= 1),
        }
    }
    totals
}

enum Visit {
    /// A stack, its cost, and the frame that stands for it if other stacks continue it.
    Enter((StackId, i64, Option<FrameId>)),
    Leave(StackId),
}

impl Top {
    /// Puts the largest total cost first.
    pub fn by_total(mut self) -> Self {
        self.functions.sort_by_key(|function| Reverse(function.total.abs()));
        self
    }

    /// The first `rows` functions under a heading, safe for a terminal.
    /// Given `columns`, names are shortened so that no line is longer.
    pub fn table(&self, rows: usize, columns: Option<usize>) -> String {
        let shown = &self.functions[..rows.min(self.functions.len())];
        let costs = shown.iter().flat_map(|function| [function.own, function.total]);
        let width = costs.map(|cost| self.metric.display(cost).chars().count()).fold(5, usize::max);
        let cost = |cost| {
            format!("{:>width$} {:>6}", self.metric.display(cost), text::percent(cost, self.total))
        };
        let mut table =
            format!("{:>width$} {:>6}  {:>width$} {:>6}  function\n", "own", "%", "total", "%");
        let room =
            columns.map_or(usize::MAX, |columns| columns.saturating_sub(2 * width + 18).max(20));
        for function in shown {
            let (own, total) = (cost(function.own), cost(function.total));
            let (mark, name) =
                (text::estimate_mark(function.is_estimate), text::fitted(&function.name, room));
            let _ = writeln!(table, "{own}  {total}{mark} {name}");
        }
        table + text::estimate_legend(shown.iter().any(|function| function.is_estimate))
    }
}
