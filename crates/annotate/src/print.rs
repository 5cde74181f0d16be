//! A function's listing with its costs, as text for a terminal and as JSON.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};
use unspool_profile::text::{fitted, percent, printable};
use unspool_profile::{Breakdown, Cost, Instruction, LineCost, Listing, Metric};

/// One function, ready to be printed.
pub struct Annotated<'a> {
    /// Its costs.
    pub function: &'a Breakdown<'a>,
    /// Its code.
    pub listing: Listing,
    /// What the costs measure.
    pub metric: &'a Metric,
    /// The cost that counts as 100%.
    pub whole: i64,
}

/// A line of the function, and the lines of the calls that were inlined into it.
#[derive(Default)]
struct Row<'a> {
    cost: Cost,
    inlined: &'a [LineCost<'a>],
}

impl Annotated<'_> {
    /// Its source, with the cost of each line.
    pub fn source(&self) -> String {
        let mut out = self.heading("source");
        let mut last = None;
        for ((file, line), Row { cost, inlined }) in self.rows() {
            match last.replace((file, line)) {
                Some((before, number)) if before == file && number + 1 == line => {}
                Some((before, _)) if before == file => {
                    self.row(&mut out, Cost::default(), "     …")
                }
                _ => self.row(
                    &mut out,
                    Cost::default(),
                    if file.is_empty() { "[no file]" } else { file },
                ),
            }
            let number = if line == 0 { "?".to_owned() } else { line.to_string() };
            self.row(
                &mut out,
                cost,
                &format!("{number:>6}  {}", self.text(file, line).unwrap_or_default()),
            );
            for LineCost { depth, function, file, line, cost } in inlined {
                let (name, text) =
                    (fitted(function, 60), self.text(file, *line).unwrap_or_default());
                let place = format!("{}:{line}", file_name(file));
                let indent = 6 + 2 * depth;
                self.row(
                    &mut out,
                    *cost,
                    &format!("{:indent$}↳ {name} inlined, at {place}  {}", "", text.trim()),
                );
            }
        }
        out
    }

    /// Its instructions, with the cost of each, under the lines that they belong to.
    pub fn instructions(&self) -> String {
        let mut out = self.heading("instruction");
        let mut last: Option<&Instruction> = None;
        for (it, cost) in self.listing.instructions.iter().zip(self.instruction_costs()) {
            let follows_gap = last.is_some_and(|last| last.address + last.length != it.address);
            if follows_gap {
                self.row(&mut out, Cost::default(), "       …");
            }
            if let Some((file, line)) = &it.line
                && last.is_none_or(|last| (&last.line, &last.inlined) != (&it.line, &it.inlined))
            {
                let inlined =
                    it.inlined.as_ref().map(|name| format!(", {} inlined", fitted(name, 60)));
                let (name, text) =
                    (file_name(file), self.text(file, *line).unwrap_or_default().trim());
                self.row(
                    &mut out,
                    Cost::default(),
                    &format!("{name}:{line}{}  {text}", inlined.unwrap_or_default()),
                );
            }
            self.row(&mut out, cost, &format!("{:>8x}  {}", it.address, it.text));
            last = Some(it);
        }
        out
    }

    /// The same facts for programs. `number` turns a cost into its unit.
    pub fn json(&self, number: impl Fn(i64) -> Value) -> Value {
        let known = |line: u32| (line > 0).then_some(line);
        let line = |file: &str, line, Cost { own, total }| {
            let text = self.text(file, line);
            json!({ "file": Some(file).filter(|it| !it.is_empty()), "line": known(line), "text": text, "own": number(own), "total": number(total) })
        };
        let lines = self.rows().into_iter().map(|((file, at), row)| {
            let mut value = line(file, at, row.cost);
            value["inlined"] = Value::from_iter(row.inlined.iter().map(|call| {
                let mut value = line(call.file, call.line, call.cost);
                (value["function"], value["depth"]) =
                    (call.function.as_str().into(), call.depth.into());
                value
            }));
            value
        });
        let instruction = |(it, Cost { own, total }): (&Instruction, Cost)| {
            let (file, line) = it.line.clone().unzip();
            json!({ "address": format!("{:#x}", it.address), "text": it.text, "file": file, "line": line, "inlined": it.inlined, "own": number(own), "total": number(total) })
        };
        json!({
            "name": self.function.name,
            "own": number(self.function.cost.own),
            "total": number(self.function.cost.total),
            "remarks": self.listing.remarks,
            "lines": Value::from_iter(lines),
            "instructions": Value::from_iter(self.listing.instructions.iter().zip(self.instruction_costs()).map(instruction)),
        })
    }

    /// The lines that have a cost, and those around them.
    fn rows(&self) -> BTreeMap<(&str, u32), Row<'_>> {
        let mut rows = BTreeMap::new();
        for lines in self.function.lines.chunk_by(|_, next| next.depth > 0) {
            rows.insert(
                (lines[0].file, lines[0].line),
                Row { cost: lines[0].cost, inlined: &lines[1..] },
            );
        }
        for excerpt in &self.listing.excerpts {
            let lines =
                (excerpt.first..).take(excerpt.lines.len()).map(|line| (&*excerpt.file, line));
            // The others are there for the inlined calls.
            if lines.clone().any(|line| rows.contains_key(&line)) {
                lines.for_each(|line| _ = rows.entry(line).or_default());
            }
        }
        rows
    }

    fn instruction_costs(&self) -> Vec<Cost> {
        let mut costs = vec![Cost::default(); self.listing.instructions.len()];
        for (&(module, address), cost) in &self.function.addresses {
            if let Some(index) = self.listing.instruction_at(module, address) {
                costs[index].own += cost.own;
                costs[index].total += cost.total;
            }
        }
        costs
    }

    fn text(&self, file: &str, line: u32) -> Option<&str> {
        let mut excerpts = self.listing.excerpts.iter().filter(|excerpt| excerpt.file == file);
        excerpts
            .find_map(|it| it.lines.get(line.checked_sub(it.first)? as usize))
            .map(String::as_str)
    }

    fn heading(&self, what: &str) -> String {
        let mut out = format!("{}\n", printable(&self.function.name));
        out.extend(self.listing.remarks.iter().map(|remark| format!("{}\n", printable(remark))));
        let width = self.width();
        let _ =
            writeln!(out, "{:>width$} {:>6}  {:>width$} {:>6}  {what}", "own", "%", "total", "%");
        self.row(&mut out, self.function.cost, "(all)");
        out
    }

    fn width(&self) -> usize {
        // A smaller time or size can take more room, as `999.00 ms` does.
        let scaled = self.metric.display(1).contains(' ');
        self.metric.display(self.function.cost.total).chars().count().max(if scaled {
            10
        } else {
            5
        })
    }

    fn row(&self, out: &mut String, Cost { own, total }: Cost, text: &str) {
        let width = self.width();
        let [own, total] = [own, total].map(|cost| match cost {
            0 => " ".repeat(width + 7),
            _ => format!("{:>width$} {:>6}", self.metric.display(cost), percent(cost, self.whole)),
        });
        let _ = writeln!(out, "{own}  {total}  {}", printable(text.trim_end()));
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
