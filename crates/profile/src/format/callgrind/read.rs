//! A Callgrind file from any tool, as a profile.

use rustc_hash::FxHashMap;

use super::flow::{self, Outflow};
use super::parse::{Graph, Site, parse};
use crate::read::{Budget, lines};
use crate::{Definition, Frame, FrameId, Kind, LabelsId, Metric, Profile, ReadError, Unit};

const NOTE: &str = "From a call graph: own costs are exact, as are totals outside recursion. Longer paths are estimates.";

/// Whether `text` starts with Callgrind's header.
pub fn recognizes(text: &str) -> bool {
    let is_header = |line: &str| {
        let key = line.split_once(':').map(|(key, _)| key);
        line.starts_with('#') || key.is_some_and(|key| key.bytes().all(|b| b.is_ascii_lowercase()))
    };
    let header = lines(text).map(|(_, line)| line.trim_start()).take_while(|line| is_header(line));
    header.take(200).any(|line| {
        line == "# callgrind format" || line.starts_with("events:") && !line.starts_with("events::")
    })
}

pub fn read(text: &str, limit: u64) -> Result<Profile, ReadError> {
    let graph = parse(text)?;
    if graph.events.is_empty() {
        return Err(ReadError::damaged("Callgrind", "it has no `events:` line"));
    }
    let mut profile = Profile::new(Vec::from_iter(graph.events.iter().map(|e| metric(&graph, e))));
    profile.title = graph.command.to_owned();
    profile.whole_run = true;
    if graph.sites.keys().any(|site| site.callee.is_some()) {
        profile.notes.push(NOTE.to_owned());
    }
    let frames: Vec<_> =
        graph.sites.keys().map(|site| add_frame(&mut profile, &graph, site)).collect();
    let definitions = definitions(&graph);

    let mut budget = Budget::new(limit);
    for event in 0..graph.events.len() {
        let mut outflows = vec![Vec::new(); graph.functions.len()];
        let mut total = 0_i64;
        for (index, (site, costs)) in graph.sites.iter().enumerate() {
            let cost = costs.get(event).copied().unwrap_or(0);
            let callee = site.callee.map(|callee| definitions[callee]);
            outflows[site.function].push(Outflow { site: index, callee, cost });
            if callee.is_none() {
                total = total.checked_add(cost).ok_or(ReadError::Overflow)?;
            }
        }
        let mut values = vec![0; graph.events.len()];
        flow::paths(outflows, |path, cost| {
            values[event] = cost;
            let stack = profile.add_stack(path.iter().map(|&site| frames[site]), None);
            profile.add_sample(stack, LabelsId::NONE, &values);
            budget.spend::<FrameId>(path.len())
        })?;
    }
    // Callgrind's summary may include a little that no line was charged with.
    let (found, stated) = (profile.total(0), graph.totals.or(graph.summary).unwrap_or(0));
    if found < stated - stated / 100 {
        let cause =
            format!("it is cut short: its costs add up to {found} of the {stated} it states");
        return Err(ReadError::damaged("Callgrind", cause));
    }
    Ok(profile)
}

/// Our own writer describes an event as `name (unit)`.
fn metric(graph: &Graph<'_>, event: &str) -> Metric {
    let described =
        graph.descriptions.get(event).and_then(|d| d.strip_suffix(')')?.rsplit_once(" ("));
    match described.map(|(name, unit)| Metric::new(name, Unit::from_name(unit))) {
        Some(metric) if !matches!(metric.unit, Unit::Other(_)) => metric,
        _ if event == "Ir" => Metric::new("instructions", Unit::Instructions),
        _ => Metric::new(event, Unit::Other(event.to_owned())),
    }
}

fn add_frame(profile: &mut Profile, graph: &Graph<'_>, site: &Site<'_>) -> FrameId {
    let function = graph.functions[site.function];
    let known = |name: &&str| !["", "???"].contains(name);
    let module = Some(function.object).filter(known).map(|path| profile.add_module(path, None));
    let (name, kind, first_line) =
        match (function.name.strip_suffix("_[k]"), Kind::of_source(function.file)) {
            (Some(name), _) => (name, Kind::Kernel, None),
            (None, kind) => {
                let (name, line) = without_file(function.name, function.file).unzip();
                (name.unwrap_or(function.name), kind, line.flatten())
            }
        };
    let file = Some(site.file).filter(known);
    let defined_in = Some(function.file).filter(|file| known(file) && !kind.is_script());
    let definition = Definition { file: defined_in, line: first_line };
    let line = Some(site.line);
    profile.add_frame(Frame { file, line, definition, kind, module, ..Frame::named(name) })
}

/// Takes apart `NAME (FILE)` or `NAME (FILE:LINE)`, as unspool writes a script's function.
fn without_file<'a>(name: &'a str, file: &str) -> Option<(&'a str, Option<u32>)> {
    let (name, rest) = name.strip_suffix(')')?.rsplit_once(&format!(" ({file}"))?;
    match rest {
        "" => Some((name, None)),
        _ => Some((name, Some(rest.strip_prefix(':')?.parse().ok()?))),
    }
}

/// Where each function's costs are. Not every tool gives a callee's file and object.
fn definitions(graph: &Graph<'_>) -> Vec<usize> {
    let mut has_costs = vec![false; graph.functions.len()];
    let mut by_name = FxHashMap::default();
    for site in graph.sites.keys() {
        has_costs[site.function] = true;
        by_name.entry(graph.functions[site.function].name).or_insert(site.function);
    }
    let definition = |index: usize| match by_name.get(graph.functions[index].name) {
        Some(&other) if !has_costs[index] => other,
        _ => index,
    };
    (0..graph.functions.len()).map(definition).collect()
}
