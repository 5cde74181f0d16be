//! A profile as a call graph. Stacks do not say how often a call was made, so each counts as one.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::analysis::Functions;
use crate::model::IndexSet;
use crate::text::printable;
use crate::{Metric, Profile, Unit};

/// A function, a line in it, and the function called from there, if the cost is not its own.
type Site = (usize, u32, Option<usize>);

pub fn write(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let others = (0..profile.metrics().len()).filter(|&other| other != metric);
    let order: Vec<_> = [metric].into_iter().chain(others).collect();
    let columns = |value: &dyn Fn(usize) -> i64| {
        let whole = |&m: &usize| match profile.metrics()[m].decimals {
            0 => value(m).max(0).to_string(),
            _ => profile.metrics()[m].in_units(value(m).max(0)).round().to_string(),
        };
        order.iter().map(whole).collect::<Vec<_>>().join(" ")
    };

    writeln!(
        out,
        "# callgrind format\nversion: 1\ncreator: unspool {}",
        env!("CARGO_PKG_VERSION")
    )?;
    writeln!(out, "cmd: {}\npositions: line", printable(&profile.title))?;
    let metrics = || order.iter().map(|&m| &profile.metrics()[m]);
    for metric in metrics() {
        writeln!(out, "event: {} : {} ({})", event(metric), printable(&metric.name), metric.unit)?;
    }
    writeln!(out, "events: {}", metrics().map(event).collect::<Vec<_>>().join(" "))?;
    writeln!(out, "summary: {}", columns(&|m| profile.total(m)))?;

    let functions = Functions::of(profile);
    let described: Vec<_> = functions.iter().map(|(name, id)| (name, profile.frame(id))).collect();
    let mut names = [Names::default(), Names::default(), Names::default()];
    let mut place = |out: &mut dyn Write, keys: [&str; 3], function: usize| {
        let (name, frame) = described[function];
        let object = frame.module.map_or("???", |id| &profile.module(id).path);
        let values = [object, frame.file.unwrap_or("???"), name];
        (0..3).try_for_each(|i| writeln!(out, "{}={}", keys[i], names[i].compressed(values[i])))
    };
    let mut current = None;
    for ((function, line, callee), costs) in sites(profile, &functions) {
        if current.replace(function) != Some(function) {
            writeln!(out)?;
            place(out, ["ob", "fl", "fn"], function)?;
        }
        if let Some(callee) = callee {
            place(out, ["cob", "cfi", "cfn"], callee)?;
            writeln!(out, "calls=1 0")?;
        }
        writeln!(out, "{line} {}", columns(&|m| costs[m]))?;
    }
    Ok(())
}

/// Readers add up the calls into a function to get its inclusive cost, so a stack counts towards
/// the outermost call of each function only. The calls that recurse have no cost.
fn sites(profile: &Profile, functions: &Functions) -> BTreeMap<Site, Vec<i64>> {
    let mut sites = BTreeMap::<Site, Vec<i64>>::new();
    let mut last_entered = vec![usize::MAX; functions.len()];
    for (index, sample) in profile.samples().enumerate() {
        let stack = profile.stack(sample.stack);
        for (depth, &frame) in stack.iter().enumerate() {
            let function = functions.of_frame(frame);
            let callee = stack.get(depth + 1).map(|&callee| functions.of_frame(callee));
            last_entered[function] = index;
            let site = (function, profile.frame(frame).line.unwrap_or(0), callee);
            let costs = sites.entry(site).or_insert_with(|| vec![0; sample.values.len()]);
            if callee.is_none_or(|callee| last_entered[callee] != index) {
                costs.iter_mut().zip(sample.values).for_each(|(cost, value)| *cost += value);
            }
        }
    }
    sites
}

/// An event's short name is one alphanumeric word.
fn event(metric: &Metric) -> String {
    match metric.unit {
        _ if metric.name.is_empty() => "cost".to_owned(),
        Unit::Instructions if metric.name == "instructions" => "Ir".to_owned(),
        _ => metric.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
    }
}

/// Numbers names, which also keeps one that starts with a parenthesis from being misread.
#[derive(Default)]
struct Names<'a>(IndexSet<&'a str>);

impl<'a> Names<'a> {
    fn compressed(&mut self, name: &'a str) -> String {
        match self.0.insert_full(name) {
            (index, true) => format!("({}) {}", index + 1, printable(name)),
            (index, false) => format!("({})", index + 1),
        }
    }
}
