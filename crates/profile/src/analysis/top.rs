//! The hottest functions.

use std::cmp::Reverse;
use std::fmt::Write;

use super::Functions;
use crate::{Kind, Metric, Profile, text};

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
}

/// The functions of a profile with their costs in one metric.
#[derive(Clone, Debug)]
pub struct Top {
    /// The metric.
    pub metric: Metric,
    /// What percentages refer to: the cost of the whole profile.
    pub total: i64,
    /// The functions, hottest first.
    pub functions: Vec<FunctionCost>,
}

impl Profile {
    /// The functions that have a cost in `metric`, by own cost.
    pub fn top(&self, metric: usize) -> Top {
        let functions = Functions::of(self);
        let (mut own, mut total) = (vec![0; functions.len()], vec![0; functions.len()]);
        let mut last_counted = vec![usize::MAX; functions.len()];
        for (index, sample) in self.samples().enumerate() {
            let (stack, value) = (self.stack(sample.stack), sample.values[metric]);
            for function in stack.iter().map(|&frame| functions.of_frame(frame)) {
                if std::mem::replace(&mut last_counted[function], index) != index {
                    total[function] += value;
                }
            }
            own[functions.of_frame(stack[stack.len() - 1])] += value;
        }
        let mut functions: Vec<_> = (functions.iter().zip(own).zip(total))
            .filter(|&((_, own), total)| own != 0 || total != 0)
            .map(|(((name, frame), own), total)| FunctionCost {
                name: name.to_owned(),
                kind: self.frame(frame).kind,
                own,
                total,
            })
            .collect();
        let rank = |function: &FunctionCost| Reverse((function.own.abs(), function.total.abs()));
        functions.sort_unstable_by(|a, b| (rank(a), &a.name).cmp(&(rank(b), &b.name)));
        Top { metric: self.metrics()[metric].clone(), total: self.total(metric), functions }
    }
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
            let name = text::fitted(&function.name, room);
            let _ = writeln!(table, "{}  {}  {name}", cost(function.own), cost(function.total));
        }
        table
    }
}
