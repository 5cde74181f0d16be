//! From a call graph to stacks.
//!
//! Cost flows from the roots, along calls, into the lines that own it. Splitting that flow into
//! paths keeps each line's own cost exact, and the total of each function that is not recursive.
//! Which caller a callee's callee ran under is not in the graph, and is shared out in proportion.

use std::cmp::Reverse;

/// Shares below this part of the whole are not split further, which bounds the number of paths.
const FINEST_SHARE: i64 = 20_000;
/// A longer cycle is only broken, since each lap that is taken out costs time for all its members.
const LONGEST_CYCLE: usize = 256;

/// Cost that leaves a function: into a call, or into one of its own lines.
#[derive(Clone, Copy)]
pub struct Outflow {
    pub target: Target,
    pub callee: Option<usize>,
    pub cost: i64,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// A line or a call, by the caller's own number for it.
    Site(usize),
    /// What calls bring into this function beyond all that leaves it. yappi, for one, includes
    /// built-in functions in the cost of a call, and does not list them.
    NotItemized(usize),
}

/// A share of an outflow, which continues the last path at `depth`. Without a callee, it ends it.
pub struct Step {
    pub depth: usize,
    pub outflow: Outflow,
}

/// Walks all paths, depth first. `graph` has each function's outflows, which are not negative.
/// There is no walk if the whole is too large to add up.
///
/// unspool's own files come with their cycles broken, since a call into a function that is already
/// on the stack has no cost there. In such a graph `is_cut`, and every surplus is due to that.
pub fn steps(mut graph: Vec<Vec<Outflow>>, is_cut: bool) -> Option<impl Iterator<Item = Step>> {
    let (callees_first, mut broken) = cancel_cycles(&mut graph);
    if is_cut {
        broken.fill(i64::MAX);
    }
    let roots = balance(&mut graph, &callees_first, broken)?;
    let whole = roots.iter().try_fold(0_i64, |sum, &cost| sum.checked_add(cost))?;
    let finest = (whole / FINEST_SHARE).max(1);
    for outflows in &mut graph {
        outflows.retain(|outflow| outflow.cost > 0);
        outflows.sort_by_key(|outflow| Reverse(outflow.cost));
    }

    let (mut roots, mut pending) = (roots.into_iter().enumerate(), Vec::new());
    Some(std::iter::from_fn(move || {
        while pending.is_empty() {
            let (root, cost) = roots.next()?;
            take(&mut graph[root], cost, finest, |outflow| {
                pending.push(Step { depth: 0, outflow })
            });
        }
        let step = pending.pop()?;
        if let Outflow { callee: Some(callee), cost, .. } = step.outflow {
            let depth = step.depth + 1;
            take(&mut graph[callee], cost, finest, |outflow| pending.push(Step { depth, outflow }));
        }
        Some(step)
    }))
}

/// Takes `cost` out of what is left of `outflows`: in proportion, and the rest from the smallest.
fn take(outflows: &mut Vec<Outflow>, cost: i64, finest: i64, mut found: impl FnMut(Outflow)) {
    let mut rest = cost;
    if cost >= finest {
        let left: i64 = outflows.iter().map(|outflow| outflow.cost).sum();
        for outflow in outflows.iter_mut() {
            let share = part(cost, outflow.cost, left.into());
            if share >= finest {
                outflow.cost -= share;
                rest -= share;
                found(Outflow { cost: share, ..*outflow });
            }
        }
    }
    while rest > 0
        && let Some(outflow) = outflows.last_mut()
    {
        let share = rest.min(outflow.cost);
        outflow.cost -= share;
        rest -= share;
        if share > 0 {
            found(Outflow { cost: share, ..*outflow });
        }
        if outflow.cost == 0 {
            outflows.pop();
        }
    }
}

fn part(cost: i64, numerator: i64, denominator: i128) -> i64 {
    (i128::from(cost) * i128::from(numerator) / denominator.max(1)) as i64
}

/// Recursion counts the same cost again on each lap. Takes that out of every cycle, which leaves
/// none. Returns the functions with each before its callers, and for each the cost of its calls
/// that were dropped to break a cycle.
fn cancel_cycles(graph: &mut [Vec<Outflow>]) -> (Vec<usize>, Vec<i64>) {
    let mut order = Vec::with_capacity(graph.len());
    let mut broken = vec![0_i64; graph.len()];
    let mut next = vec![0; graph.len()];
    let mut depth_of = vec![None; graph.len()];
    let mut done = vec![false; graph.len()];
    for start in 0..graph.len() {
        let mut path = if done[start] { Vec::new() } else { vec![start] };
        while let Some(&function) = path.last() {
            depth_of[function] = Some(path.len() - 1);
            let Some(outflow) = graph[function].get_mut(next[function]) else {
                (done[function], depth_of[function]) = (true, None);
                order.extend(path.pop());
                continue;
            };
            let Some(callee) = outflow.callee.filter(|&callee| outflow.cost > 0 && !done[callee])
            else {
                next[function] += 1;
                continue;
            };
            let Some(depth) = depth_of[callee] else {
                path.push(callee);
                continue;
            };
            if path.len() - depth > LONGEST_CYCLE {
                broken[function] =
                    broken[function].saturating_add(std::mem::take(&mut outflow.cost));
                continue;
            }
            let costs = (depth..path.len()).map(|at| (graph[path[at]][next[path[at]]].cost, at));
            let (lap, broken_at) = costs.min().unwrap_or_default();
            path[depth..].iter().for_each(|&member| graph[member][next[member]].cost -= lap);
            path.drain(broken_at + 1..).for_each(|member| depth_of[member] = None);
        }
    }
    (order, broken)
}

/// Makes as much leave each function as enters it, and returns what each gets from no call.
///
/// What a `broken` call took out of a function is also taken out of the calls that lead to it.
/// Any other surplus is cost that the function really had.
fn balance(
    graph: &mut [Vec<Outflow>],
    callees_first: &[usize],
    mut broken: Vec<i64>,
) -> Option<Vec<i64>> {
    let mut calls_into = vec![Vec::new(); graph.len()];
    for (caller, outflows) in graph.iter().enumerate() {
        for (index, outflow) in outflows.iter().enumerate() {
            if let Some(callee) = outflow.callee {
                calls_into[callee].push((caller, index));
            }
        }
    }
    let mut roots = vec![0; graph.len()];
    for &function in callees_first {
        let mut out = graph[function].iter().try_fold(0_i64, |sum, it| sum.checked_add(it.cost))?;
        let calls = &calls_into[function];
        let mut into: i128 =
            calls.iter().map(|&(caller, i)| i128::from(graph[caller][i].cost)).sum();
        let surplus = into - i128::from(out) - i128::from(broken[function]);
        if surplus > 0 {
            let (target, cost) = (Target::NotItemized(function), surplus.try_into().ok()?);
            graph[function].push(Outflow { target, callee: None, cost });
            out = out.checked_add(cost)?;
        }
        for &(caller, index) in calls {
            let cost = &mut graph[caller][index].cost;
            let kept = part(out, *cost, into).min(*cost);
            broken[caller] = broken[caller].saturating_add(*cost - kept);
            into -= i128::from(*cost);
            out -= kept;
            *cost = kept;
        }
        roots[function] = out;
    }
    Some(roots)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_graph_keeps_its_own_costs(
            flows in prop::collection::vec((0..8_usize, prop::option::of(0..8_usize), 0..1000_i64), 0..40)
        ) {
            let mut graph = vec![Vec::new(); 8];
            for (site, &(function, callee, cost)) in flows.iter().enumerate() {
                graph[function].push(Outflow { target: Target::Site(site), callee, cost });
            }
            let (mut own, mut callees) = (vec![0; flows.len()], Vec::new());
            for Step { depth, outflow } in steps(graph, false).unwrap() {
                callees.truncate(depth);
                let Target::Site(site) = outflow.target else { continue };
                prop_assert!(callees.last().is_none_or(|&callee| callee == Some(flows[site].0)));
                callees.push(outflow.callee);
                own[site] += if outflow.callee.is_none() { outflow.cost } else { 0 };
            }
            let expected: Vec<_> = flows.iter().map(|f| if f.1.is_none() { f.2 } else { 0 }).collect();
            prop_assert_eq!(own, expected);
        }
    }
}
