//! A profile as a call graph.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{NOT_ITEMIZED, UNCOUNTED};
use crate::analysis::Functions;
use crate::model::IndexSet;
use crate::text::printable;
use crate::{FrameId, Metric, Profile, Unit};

/// A line of a function, and the function called from there, if the cost is not its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Site<'a> {
    function: usize,
    /// The line's file, if it is not the function's own. Readers expect those lines last.
    file: Option<&'a str>,
    line: u32,
    callee: Option<usize>,
}

struct Costs {
    values: Vec<i64>,
    /// How often the call was made, which stacks do not say.
    calls: Option<i64>,
}

pub fn write(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let calls = profile.calls_metric().filter(|_| profile.metrics().len() > 1);
    let others = (0..profile.metrics().len()).filter(|&other| other != metric);
    let order = Vec::from_iter([metric].into_iter().chain(others).filter(|&it| Some(it) != calls));
    let columns = |value: &dyn Fn(usize) -> i64| {
        Vec::from_iter(order.iter().map(|&metric| value(metric).to_string())).join(" ")
    };
    let functions = Functions::of(profile);
    let described: Vec<_> = functions.iter().map(|(name, id)| (name, profile.frame(id))).collect();
    let homes = Vec::from_iter(described.iter().map(|(_, it)| it.definition.file.or(it.file)));
    let sites = sites(profile, &functions, &homes, calls);
    if sites.values().any(|costs| costs.values.iter().any(|&value| value < 0)) {
        tracing::warn!(
            "some costs are negative, which callgrind_annotate reads and KCachegrind does not"
        );
    }

    let is_counted = sites.iter().all(|(site, costs)| {
        costs.calls.is_some() || site.callee.is_none_or(|it| described[it].0 == NOT_ITEMIZED)
    });
    let metrics = Vec::from_iter(order.iter().map(|&metric| &profile.metrics()[metric]));
    write_header(profile, &metrics, is_counted, out)?;
    let total = columns(&|metric| profile.total(metric));
    writeln!(out, "summary: {total}")?;

    let [mut objects, mut files, mut names] = [(); 3].map(|()| Names::default());
    let (mut current, mut current_file) = (None, None);
    for (Site { function, file, line, callee }, costs) in sites {
        let mut place =
            |out: &mut dyn Write, files: &mut Names, keys: [&str; 3], function: usize| {
                let (name, frame) = described[function];
                objects.write(out, keys[0], frame.module.map(|id| &*profile.module(id).path))?;
                files.write(out, keys[1], homes[function])?;
                names.write(out, keys[2], Some(name))
            };
        if current.replace(function) != Some(function) {
            writeln!(out)?;
            place(out, &mut files, ["ob", "fl", "fn"], function)?;
            current_file = None;
        }
        if std::mem::replace(&mut current_file, file) != file {
            files.write(out, "fi", file)?;
        }
        if let Some(callee) = callee {
            place(out, &mut files, ["cob", "cfi", "cfn"], callee)?;
            // With a count of zero, callgrind_annotate would take the cost for the caller's own.
            writeln!(out, "calls={} 0", costs.calls.unwrap_or(1).max(1))?;
        }
        writeln!(out, "{line} {}", columns(&|metric| costs.values[metric]))?;
    }
    writeln!(out, "\ntotals: {total}")
}

fn write_header(
    profile: &Profile,
    metrics: &[&Metric],
    is_counted: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(
        out,
        "# callgrind format\nversion: 1\ncreator: unspool {}",
        env!("CARGO_PKG_VERSION")
    )?;
    writeln!(out, "cmd: {}\npart: 1", printable(&profile.title))?;
    if !is_counted {
        writeln!(out, "desc: {UNCOUNTED}")?;
    }
    if let Some(ending) = profile.ending {
        writeln!(out, "desc: Ending: {}", ending.code())?;
    }
    writeln!(out, "positions: line")?;
    for metric in metrics {
        let unit = metric.stored_unit(metric.unit.name());
        writeln!(
            out,
            "event: {} : {} ({})",
            event(metric),
            printable(&metric.name),
            printable(&unit)
        )?;
    }
    writeln!(out, "events: {}", Vec::from_iter(metrics.iter().map(|it| event(it))).join(" "))
}

/// Readers add up the calls into a function to get its inclusive cost, so a stack counts towards
/// the outermost call of each function only. The calls that recurse have no cost.
fn sites<'a>(
    profile: &'a Profile,
    functions: &Functions,
    homes: &[Option<&str>],
    calls: Option<usize>,
) -> BTreeMap<Site<'a>, Costs> {
    let site = |caller: FrameId, callee: Option<FrameId>| {
        let (function, frame) = (functions.of_frame(caller), profile.frame(caller));
        let file = frame.file.filter(|&file| Some(file) != homes[function]);
        let callee = callee.map(|callee| functions.of_frame(callee));
        Site { function, file, line: frame.line.unwrap_or(0), callee }
    };
    let nothing = || Costs { values: vec![0; profile.metrics().len()], calls: None };
    let mut sites = BTreeMap::new();
    let mut last_entered = vec![usize::MAX; functions.len()];
    for (index, sample) in profile.samples().enumerate() {
        if let Some((caller, callee)) = profile.as_call(&sample) {
            if let Some(calls) = calls {
                let costs = sites.entry(site(caller, Some(callee))).or_insert_with(nothing);
                *costs.calls.get_or_insert(0) += sample.values[calls];
            }
            continue;
        }
        let stack = profile.stack(sample.stack);
        for (depth, &frame) in stack.iter().enumerate() {
            let site = site(frame, stack.get(depth + 1).copied());
            last_entered[site.function] = index;
            let costs = sites.entry(site).or_insert_with(nothing);
            if site.callee.is_none_or(|callee| last_entered[callee] != index) {
                costs.values.iter_mut().zip(sample.values).for_each(|(cost, value)| *cost += value);
            }
        }
    }
    sites
}

/// An event's short name is one alphanumeric word. Costs are whole, so it says if they are scaled.
fn event(metric: &Metric) -> String {
    let name = match metric.unit {
        _ if metric.name.is_empty() => "cost".to_owned(),
        Unit::Instructions if metric.name == "instructions" => "Ir".to_owned(),
        _ => metric.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
    };
    match metric.decimals {
        0 => name,
        decimals => format!("{name}_x{}", 10_u64.pow(decimals)),
    }
}

/// Numbers names, which also keeps one that starts with a parenthesis from being misread.
#[derive(Default)]
struct Names(IndexSet<Box<str>>);

impl Names {
    fn write(&mut self, out: &mut dyn Write, key: &str, name: Option<&str>) -> io::Result<()> {
        let name = name.unwrap_or("???");
        match self.0.insert_full(name.into()) {
            (index, true) => writeln!(out, "{key}=({}) {}", index + 1, printable(name)),
            (index, false) => writeln!(out, "{key}=({})", index + 1),
        }
    }
}
