//! From a call graph to stacks.
//!
//! Cost flows from the roots, along calls, into the lines that own it. Splitting that flow into
//! paths keeps each line's own cost exact, and the total of each function that is not recursive.
//! Which caller a callee's callee ran under is not in the graph, and is shared out in proportion.

use std::cmp::Reverse;

/// Shares below this part of the whole are not split further, which bounds the number of paths.
const FINEST_SHARE: i64 = 20_000;

/// Cost that leaves a function: into a call, or into one of its own lines.
#[derive(Clone, Copy)]
pub struct Outflow {
    /// The caller's name for it.
    pub site: usize,
    pub callee: Option<usize>,
    pub cost: i64,
}

/// Calls `emit` with the sites of each path, root first, and its cost.
/// `graph` has each function's outflows. Their own costs must add up without overflow.
pub fn paths<E>(
    mut graph: Vec<Vec<Outflow>>,
    mut emit: impl FnMut(&[usize], i64) -> Result<(), E>,
) -> Result<(), E> {
    let callees_first = cancel_cycles(&mut graph);
    let roots = balance(&mut graph, &callees_first);
    let finest = (roots.iter().sum::<i64>() / FINEST_SHARE).max(1);
    for outflows in &mut graph {
        outflows.retain(|outflow| outflow.cost > 0);
        outflows.sort_by_key(|outflow| Reverse(outflow.cost));
    }

    let (mut path, mut pending) = (Vec::new(), Vec::new());
    for (root, &cost) in roots.iter().enumerate() {
        take(&mut graph[root], cost, finest, |share| pending.push((0, share)));
        while let Some((depth, Outflow { site, callee, cost })) = pending.pop() {
            path.truncate(depth);
            path.push(site);
            match callee {
                Some(callee) => {
                    take(&mut graph[callee], cost, finest, |s| pending.push((depth + 1, s)))
                }
                None => emit(&path, cost)?,
            }
        }
    }
    Ok(())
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
/// none, and returns the functions with each before its callers.
fn cancel_cycles(graph: &mut [Vec<Outflow>]) -> Vec<usize> {
    let mut order = Vec::with_capacity(graph.len());
    let mut next = vec![0; graph.len()];
    let mut depth_of = vec![None; graph.len()];
    let mut done = vec![false; graph.len()];
    for start in 0..graph.len() {
        let mut path = if done[start] { Vec::new() } else { vec![start] };
        while let Some(&function) = path.last() {
            depth_of[function] = Some(path.len() - 1);
            let Some(outflow) = graph[function].get(next[function]) else {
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
            let costs = (depth..path.len()).map(|at| (graph[path[at]][next[path[at]]].cost, at));
            let (lap, broken_at) = costs.min().unwrap_or_default();
            path[depth..].iter().for_each(|&member| graph[member][next[member]].cost -= lap);
            path.drain(broken_at + 1..).for_each(|member| depth_of[member] = None);
        }
    }
    order
}

/// Trims the calls into each function to what it passes on. Returns what each gets from no call.
fn balance(graph: &mut [Vec<Outflow>], callees_first: &[usize]) -> Vec<i64> {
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
        let mut out: i64 = graph[function].iter().map(|outflow| outflow.cost).sum();
        let calls = &calls_into[function];
        let mut into: i128 =
            calls.iter().map(|&(caller, i)| i128::from(graph[caller][i].cost)).sum();
        for &(caller, index) in calls {
            let cost = &mut graph[caller][index].cost;
            let kept = part(out, *cost, into).min(*cost);
            into -= i128::from(*cost);
            out -= kept;
            *cost = kept;
        }
        roots[function] = out;
    }
    roots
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
                graph[function].push(Outflow { site, callee, cost });
            }
            let mut own = vec![0; flows.len()];
            paths::<()>(graph, |path, cost| {
                assert!(path.windows(2).all(|pair| flows[pair[0]].1 == Some(flows[pair[1]].0)));
                own[path[path.len() - 1]] += cost;
                Ok(())
            }).unwrap();
            let expected: Vec<_> = flows.iter().map(|f| if f.1.is_none() { f.2 } else { 0 }).collect();
            prop_assert_eq!(own, expected);
        }
    }
}
