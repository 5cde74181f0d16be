//! A Callgrind file from any tool, as a profile.

use super::NOT_ITEMIZED;
use super::flow::{self, Outflow, Target};
use super::graph::{Graph, Name};
use super::header::Header;
use super::parse::parse;
use crate::input::{Budget, Lines, amount};
use crate::{
    Definition, Ending, Frame, FrameId, Kind, LabelsId, Metric, Profile, ReadError, StackId, Unit,
};

const ESTIMATES: &str = "From a call graph: own costs are exact, as are totals outside recursion. Longer paths are estimates.";
const UNFINISHED: &str = "The file lacks its last line, so its program may not have finished.";

/// A stack that grows past this many frames goes on in a new one, whose root stands for them.
const MAX_DEPTH: usize = 512;
/// From then on that happens more often, which keeps the memory for each stack small.
const MAX_LATER_DEPTH: usize = 32;

pub fn read(lines: Lines<'_>, limit: u64) -> Result<Profile, ReadError> {
    let mut budget = Budget::new(limit);
    let graph = parse(lines, &mut budget)?;
    let header = &graph.header;
    if header.events.is_empty() {
        return Err(ReadError::damaged("Callgrind", "it has no `events:` line"));
    }
    let has_calls = graph.sites.keys().any(|site| site.callee.is_some());
    let scales: Vec<_> = (0..header.events.len()).map(|event| Scale::of(&graph, event)).collect();
    let metrics = scales.iter().map(|scale| scale.metric.clone());
    let calls = (has_calls && header.counts_calls()).then(Metric::calls);
    let mut reader =
        Reader::new(&graph, Profile::new(Vec::from_iter(metrics.chain(calls))), budget);

    let mut not_itemized = false;
    for (event, scale) in scales.iter().enumerate() {
        // A flow cannot be negative, so gains and losses flow one after the other.
        for sign in [1, -1] {
            not_itemized |= reader.add_stacks(event, scale, sign)?;
        }
    }
    reader.add_calls();
    reader.check_sum(&scales[0])?;

    let mut profile = reader.profile;
    (profile.title, profile.ending) = (header.command.clone(), header.ending);
    profile.whole_run = true;
    profile.notes.extend(header.warnings.iter().cloned());
    profile.notes.extend(has_calls.then(|| ESTIMATES.to_owned()));
    if not_itemized {
        profile.notes.push(format!(
            "{NOT_ITEMIZED} is cost of a call that the file charges to no line. A function that ran \
             in that time without a known caller is a root too, and counts twice in the whole."
        ));
    }
    if header.is_unfinished {
        tracing::warn!("{UNFINISHED}");
        profile.notes.push(UNFINISHED.to_owned());
        profile.ending = Some(Ending::Cut);
    }
    Ok(profile)
}

/// An event as a metric, and how to get that metric's values from the file's numbers.
struct Scale {
    metric: Metric,
    /// How many decimals the numbers in the file have.
    decimals: u32,
}

impl Scale {
    /// unspool's own writer describes an event as `name (unit)`, and writes whole numbers.
    fn of(graph: &Graph, event: usize) -> Self {
        let Header { events, descriptions, .. } = &graph.header;
        let name = &events[event];
        let described =
            descriptions.get(name).and_then(|it| it.strip_suffix(')')?.rsplit_once(" ("));
        let mut metric = match described.map(|(name, unit)| Metric::with_stored_unit(name, unit)) {
            Some(metric) if !matches!(metric.unit, Unit::Other(_)) || graph.header.is_ours() => {
                metric
            }
            _ if name == "Ir" => Metric::new("instructions", Unit::Instructions),
            _ => Metric::new(name, Unit::Other(name.clone())),
        };
        let needed = amount::decimals(graph.sites.values().map(|costs| costs.of(event)));
        let decimals = needed.min(Metric::MAX_DECIMALS - metric.decimals);
        metric.decimals += decimals;
        Self { metric, decimals }
    }
}

struct Reader<'a> {
    graph: &'a Graph,
    profile: Profile,
    budget: Budget,
    definitions: Vec<Option<usize>>,
    /// A frame for each site, and one for each function.
    sites: Vec<FrameId>,
    functions: Vec<FrameId>,
}

impl<'a> Reader<'a> {
    fn new(graph: &'a Graph, mut profile: Profile, budget: Budget) -> Self {
        let definitions = graph.definitions();
        let mut frame = |function, file, line| add_frame(&mut profile, graph, function, file, line);
        let sites = graph.sites.keys().map(|it| frame(it.function, it.file, it.line)).collect();
        let functions = (definitions.iter().enumerate())
            .map(|(index, definition)| definition.unwrap_or(index))
            .map(|function| frame(function, graph.functions[function].file, 0))
            .collect();
        Self { graph, profile, budget, definitions, sites, functions }
    }

    /// Adds the costs of one event that have this sign. Says whether any was not itemized.
    fn add_stacks(&mut self, event: usize, scale: &Scale, sign: i64) -> Result<bool, ReadError> {
        let mut outflows = vec![Vec::new(); self.functions.len()];
        for (index, (site, costs)) in self.graph.sites.iter().enumerate() {
            let cost = amount::value(costs.of(event), scale.decimals) * sign;
            let callee = site.callee.map(|callee| self.definitions[callee].unwrap_or(callee));
            if cost > 0 {
                outflows[site.function].push(Outflow { target: Target::Site(index), callee, cost });
            }
        }
        let mut values = vec![0; self.profile.metrics().len()];
        let (mut path, mut not_itemized) = (Path::default(), false);
        for step in flow::steps(outflows, self.graph.header.is_ours()).ok_or(ReadError::Overflow)? {
            let Self { profile, budget, .. } = self;
            budget.spend::<FrameId>(1)?;
            path.frames.truncate(step.depth);
            match step.outflow.target {
                Target::Site(site) => path.push(self.sites[site], profile),
                Target::NotItemized(function) => {
                    not_itemized = true;
                    path.push(self.functions[function], profile);
                    path.push(profile.add_frame(Frame::named(NOT_ITEMIZED)), profile);
                }
            }
            if step.outflow.callee.is_none() {
                values[event] = step.outflow.cost * sign;
                let (stack, known) = (path.stack(profile), profile.samples().len());
                if profile.add_sample(stack, LabelsId::NONE, &values) == known {
                    budget.keep(profile.stack(stack))?;
                }
            }
        }
        Ok(not_itemized)
    }

    /// Keeps the graph's calls themselves, with their counts if the file has real ones.
    fn add_calls(&mut self) {
        let mut values = vec![0; self.profile.metrics().len()];
        for ((site, costs), &caller) in self.graph.sites.iter().zip(&self.sites) {
            let Some(callee) = site.callee else { continue };
            values[self.graph.header.events.len()..].fill(costs.calls);
            self.profile.add_call(caller, self.functions[callee], &values);
        }
    }

    /// Refuses a file that has less cost than it announced, unless its calls make up for that.
    fn check_sum(&self, scale: &Scale) -> Result<(), ReadError> {
        let header = &self.graph.header;
        let Some(sums) = header.shortfall else { return Ok(()) };
        let [found, announced] = [sums.0, sums.1].map(|sum| amount::value(sum, scale.decimals));
        let mut callees = self.graph.sites.keys().filter_map(|site| site.callee);
        if header.itemizes_all()
            || self.profile.total(0) < announced - announced / 100
            || callees.any(|callee| self.definitions[callee].is_none())
        {
            let [found, announced] = [found, announced].map(|sum| scale.metric.exact(sum));
            let cause = format!(
                "it is cut short: its costs add up to {found} of the {announced} it states"
            );
            return Err(ReadError::damaged("Callgrind", cause));
        }
        Ok(())
    }
}

/// The path from a root to the current site. A chain of n calls has n stacks, and if each held all
/// its frames, they would take the square of that in memory and time.
#[derive(Default)]
struct Path {
    /// Each frame, with where its stack starts here and what stands for the frames before that.
    frames: Vec<(FrameId, Option<(usize, FrameId)>)>,
}

impl Path {
    fn push(&mut self, frame: FrameId, profile: &mut Profile) {
        let mut start = self.frames.last().and_then(|last| last.1);
        let end = start.map_or(MAX_DEPTH, |(first, _)| first + MAX_LATER_DEPTH);
        if self.frames.len() == end {
            let callers = self.stack(profile);
            start = Some((end, profile.add_stand_in(callers)));
        }
        self.frames.push((frame, start));
    }

    fn stack(&self, profile: &mut Profile) -> StackId {
        let (first, root) = self.frames.last().and_then(|last| last.1).unzip();
        let frames = self.frames[first.unwrap_or(0)..].iter().map(|it| it.0);
        profile.add_stack(root.into_iter().chain(frames), None)
    }
}

fn add_frame(
    profile: &mut Profile,
    graph: &Graph,
    function: usize,
    file: Name,
    line: u32,
) -> FrameId {
    let function = graph.functions[function];
    let (name, home) = (&*graph.names[function.name], &*graph.names[function.file]);
    let module = graph.known(function.object).map(|path| profile.add_module(path, None));
    let (name, kind, first_line) = match (name.strip_suffix("_[k]"), without_file(name, home)) {
        (Some(name), _) => (name, Kind::Kernel, None),
        (None, Some((name, line))) => (name, Kind::of_source(home), line),
        (None, None) => (name, Kind::of_source(home), None),
    };
    let defined_in = graph.known(function.file).filter(|_| !kind.is_script());
    let definition = Definition { file: defined_in, line: first_line };
    let (file, line) = (graph.known(file), Some(line));
    profile.add_frame(Frame { file, line, definition, kind, module, ..Frame::named(name) })
}

/// Takes apart `NAME (FILE)` or `NAME (FILE:LINE)`, as unspool writes a script's function, and
/// `NAME FILE:LINE`, as yappi does.
fn without_file<'a>(name: &'a str, file: &str) -> Option<(&'a str, Option<u32>)> {
    let (name, rest) = match name.strip_suffix(')') {
        Some(name) => name.rsplit_once(&format!(" ({file}"))?,
        None => name.rsplit_once(&format!(" {file}")).filter(|(_, rest)| !rest.is_empty())?,
    };
    match rest {
        "" => Some((name, None)),
        _ => Some((name, Some(rest.strip_prefix(':')?.parse().ok()?))),
    }
}
