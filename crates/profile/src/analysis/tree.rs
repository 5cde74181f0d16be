//! The call tree, from the roots or from the leaves.

use std::cmp::Reverse;
use std::fmt::Write;

use super::Functions;
use crate::{Metric, Profile, Sample, text};

/// Past this depth a row is numbered, and indented no further.
const MAX_INDENT: usize = 30;

/// One function, reached by one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeRow {
    /// How many rows lead to it.
    pub depth: usize,
    /// Its name.
    pub name: String,
    /// The cost of the stacks that end in it. In an inverted tree, only the first rows have any.
    pub own: i64,
    /// The cost of the stacks that take this path.
    pub total: i64,
    /// Whether a call graph leaves these costs open.
    pub is_estimate: bool,
}

/// A call tree in one metric.
#[derive(Clone, Debug)]
pub struct Tree {
    /// The metric.
    pub metric: Metric,
    /// What percentages refer to: the [size](Profile::size) of the whole profile.
    pub total: i64,
    /// Each row comes before its children, which are hottest first.
    pub rows: Vec<TreeRow>,
}

impl Profile {
    /// The paths that cost at least `min_share` of the whole. Inverted, they start at the leaves.
    pub fn tree(&self, metric: usize, inverted: bool, min_share: f64) -> Tree {
        let functions = Functions::of(self);
        let function_at = |sample: &Sample<'_>, depth: usize| {
            let mut frames = self.stack(sample.stack).iter();
            let frame = if inverted { frames.nth_back(depth) } else { frames.nth(depth) };
            frame.map(|&frame| functions.of_frame(frame))
        };
        let total = self.size(metric);
        let least = ((total as f64 * min_share).ceil() as i64).max(1);
        let mut samples: Vec<_> = self.samples().filter(|it| it.values[metric] != 0).collect();
        let cost = |samples: &[Sample<'_>]| samples.iter().map(|s| s.values[metric]).sum::<i64>();
        // Gains and losses below a row may cancel, and still be worth showing.
        let size =
            |samples: &[Sample<'_>]| samples.iter().map(|s| s.values[metric].abs()).sum::<i64>();

        let mut rows = Vec::new();
        // A node is a range of the samples, which are sorted only as deep as the tree is shown.
        let mut pending = vec![(0..samples.len(), 0, None)];
        while let Some((range, depth, function)) = pending.pop() {
            let node = &mut samples[range.clone()];
            node.sort_by_cached_key(|sample| function_at(sample, depth));
            let (mut children, mut start, mut ends_here) = (Vec::new(), range.start, 0);
            for group in node.chunk_by(|a, b| function_at(a, depth) == function_at(b, depth)) {
                match function_at(&group[0], depth) {
                    Some(child) => children.push((size(group), child, start..start + group.len())),
                    None => ends_here = cost(group),
                }
                start += group.len();
            }
            if let Some(function) = function {
                let total = cost(node);
                let own = if !inverted {
                    ends_here
                } else if depth == 1 {
                    total
                } else {
                    0
                };
                rows.push(TreeRow {
                    depth: depth - 1,
                    name: functions.name(function).to_owned(),
                    own,
                    total,
                    is_estimate: false,
                });
            }
            children.retain(|child| child.0 >= least);
            children.sort_by_key(|child| (child.0, Reverse(functions.name(child.1))));
            pending.extend(
                children.into_iter().map(|(_, child, range)| (range, depth + 1, Some(child))),
            );
        }
        Tree { metric: self.metrics()[metric].clone(), total, rows }
    }
}

impl Tree {
    /// The rows under a heading, safe for a terminal, and no wider than `columns`.
    pub fn table(&self, columns: Option<usize>) -> String {
        let costs = self.rows.iter().flat_map(|row| [row.own, row.total]);
        let width = costs.map(|cost| self.metric.display(cost).chars().count()).fold(5, usize::max);
        let mut table = format!("{:>width$} {:>6}  {:>width$}  function\n", "total", "%", "own");
        for row in &self.rows {
            let (total, own) = (self.metric.display(row.total), self.metric.display(row.own));
            let mut start = format!(
                "{total:>width$} {:>6}  {own:>width$}{} ",
                text::percent(row.total, self.total),
                text::estimate_mark(row.is_estimate),
            );
            start += &" ".repeat(row.depth.min(MAX_INDENT));
            if row.depth > MAX_INDENT {
                let _ = write!(start, "[{}] ", row.depth);
            }
            let room = columns.map_or(usize::MAX, |columns| {
                columns.saturating_sub(start.chars().count()).max(20)
            });
            let _ = writeln!(table, "{start}{}", text::fitted(&row.name, room));
        }
        table + text::estimate_legend(self.rows.iter().any(|row| row.is_estimate))
    }
}
