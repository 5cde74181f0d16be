//! A reader of the Callgrind format, for unspool's files and for Callgrind's own.

use std::collections::{BTreeMap, HashMap};

#[derive(Debug, Default, PartialEq)]
pub struct Graph {
    pub total: u64,
    pub own: BTreeMap<String, u64>,
    /// Own costs by function and line.
    pub lines: BTreeMap<(String, u64), u64>,
    /// The number of calls and their inclusive cost, by caller and callee.
    pub edges: BTreeMap<(String, String), (u64, u64)>,
}

impl Graph {
    /// The instructions.
    pub fn parse(text: &str) -> Self {
        Self::of_event(text, "Ir")
    }

    /// Callgrind's copies of a function for each depth of recursion become one.
    pub fn of_event(text: &str, event: &str) -> Self {
        let events = text.lines().find_map(|line| line.strip_prefix("events: ")).unwrap();
        let column = events.split(' ').position(|it| it == event).unwrap();
        let cost_in =
            |row: &str| row.split(' ').nth(column).map_or(0, |it| it.parse().unwrap_or(0));
        let (mut graph, mut names) = (Self::default(), HashMap::new());
        let (mut caller, mut callee, mut calls) = (String::new(), String::new(), None);
        for line in text.lines() {
            let mut name = |spelled: &str| {
                let (number, name) = spelled.split_once(')').unwrap_or((spelled, spelled));
                let name = names.entry(number.to_owned()).or_insert_with(|| name.trim().to_owned());
                name.trim_end_matches("'2").to_owned()
            };
            if let Some(spelled) = line.strip_prefix("fn=") {
                caller = name(spelled);
            } else if let Some(spelled) = line.strip_prefix("cfn=") {
                callee = name(spelled);
            } else if let Some(rest) = line.strip_prefix("calls=") {
                calls = rest.split(' ').next().unwrap().parse::<u64>().ok();
            } else if let Some(total) = line.strip_prefix("totals: ") {
                graph.total += cost_in(total);
            } else if let Some((Ok(line), cost)) = line.split_once(' ').map(|(a, b)| (a.parse(), b))
            {
                let cost = cost_in(cost);
                if let Some(calls) = calls.take() {
                    let edge = graph.edges.entry((caller.clone(), callee.clone())).or_default();
                    *edge = (edge.0 + calls, edge.1 + cost);
                } else {
                    *graph.own.entry(caller.clone()).or_default() += cost;
                    *graph.lines.entry((caller.clone(), line)).or_default() += cost;
                }
            }
        }
        graph
    }

    pub fn calls(&self, caller: &str, callee: &str) -> u64 {
        self.edges.get(&(caller.to_owned(), callee.to_owned())).map_or(0, |edge| edge.0)
    }

    /// Each caller of `function`, and its number of calls.
    pub fn callers(&self, function: &str) -> Vec<(&str, u64)> {
        let edges = self.edges.iter().filter(|((_, callee), _)| callee == function);
        edges.map(|((caller, _), (calls, _))| (caller.as_str(), *calls)).collect()
    }

    /// As `callgrind_annotate --inclusive=yes` has it: the cost of all the calls of `function`.
    pub fn inclusive(&self, function: &str) -> u64 {
        self.edges
            .iter()
            .filter(|((_, callee), _)| callee == function)
            .map(|(_, edge)| edge.1)
            .sum()
    }
}
