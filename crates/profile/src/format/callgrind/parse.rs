//! The lines of a Callgrind or Cachegrind file, gathered into a call graph.

use rustc_hash::FxHashMap;

use super::graph::{Function, Graph, Name, Site, UNKNOWN};
use crate::ReadError;
use crate::input::amount::{self, Amount};
use crate::input::{Budget, Lines, quoted};

/// Like the format's own readers, this skips a line that means nothing to it, and says so.
pub fn parse(lines: Lines<'_>, budget: &mut Budget) -> Result<Graph, ReadError> {
    let mut parser = Parser { positions: vec![0], line_position: Some(0), ..Parser::default() };
    let (mut last, mut skipped, mut first_skipped) = (0, 0, None);
    lines.each(|number, line| {
        last = number;
        let entries = parser.entries();
        let is_known =
            parser.line(line.trim_start()).map_err(|cause| ReadError::Line { number, cause })?;
        if !is_known {
            skipped += 1;
            first_skipped.get_or_insert_with(|| format!("line {number}, {}", quoted(line)));
        }
        (entries..parser.entries()).try_for_each(|_| budget.keep(line))
    })?;
    if parser.call.is_some() {
        return Err(ReadError::Line { number: last, cause: "the file ends inside a call".into() });
    }
    if let Some(first) = first_skipped {
        let more = if skipped > 1 { format!(", and {} more", skipped - 1) } else { String::new() };
        let warning = format!("Skipped what is not part of the Callgrind format: {first}{more}.");
        tracing::warn!("{warning}");
        parser.graph.header.warnings.insert(warning);
    }
    parser.graph.header.end_part();
    Ok(parser.graph)
}

/// Objects, files and functions are numbered separately.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Table {
    Objects,
    Files,
    Functions,
}

#[derive(Default)]
struct Parser {
    graph: Graph,
    numbered: FxHashMap<(Table, u64), Name>,
    /// The last value in each column of positions, and which of them is the line.
    positions: Vec<u64>,
    line_position: Option<usize>,
    object: Name,
    /// The file of the next function, and that of the next line, which differ in inlined code.
    file: Name,
    line_file: Name,
    function: Option<usize>,
    callee_object: Option<Name>,
    callee_file: Option<Name>,
    callee_name: Option<Name>,
    /// The callee and the count, between a `calls=` line and its costs.
    call: Option<(usize, i64)>,
}

impl Parser {
    /// How many things it holds.
    fn entries(&self) -> usize {
        let Graph { names, functions, sites, .. } = &self.graph;
        names.len() + functions.len() + sites.len() + self.numbered.len()
    }

    /// Says whether the line is part of the format.
    fn line(&mut self, line: &str) -> Result<bool, String> {
        let key_length = line.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(line.len());
        let (key, rest) = line.split_at(key_length);
        match (key, rest.as_bytes().first()) {
            // Xdebug draws a rule of `=` between the runs that it appends to a file.
            ("", Some(b'#' | b'=')) => {}
            ("", Some(b'0'..=b'9' | b'+' | b'-' | b'*')) => self.costs(line)?,
            (_, Some(b'=')) => return self.context(key, rest[1..].trim_start()),
            ("positions", Some(b':')) => {
                self.positions = vec![0; rest[1..].split_whitespace().count()];
                self.line_position = rest[1..].split_whitespace().position(|kind| kind == "line");
            }
            ("timeframe", _) => {}
            (_, Some(b':')) => self.graph.header.line(key, rest[1..].trim_start())?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn context(&mut self, key: &str, value: &str) -> Result<bool, String> {
        match key {
            "fn" | "calls" | "rcalls" if self.call.is_some() => {
                return Err("expected the cost of the call above".into());
            }
            "ob" => self.object = self.name(Table::Objects, value)?,
            "fl" => {
                self.file = self.name(Table::Files, value)?;
                self.line_file = self.file;
            }
            "fi" | "fe" => self.line_file = self.name(Table::Files, value)?,
            "fn" => {
                let name = self.name(Table::Functions, value)?;
                self.function = Some(self.function_called(name));
                self.line_file = self.file;
            }
            "cob" => self.callee_object = Some(self.name(Table::Objects, value)?),
            "cfi" | "cfl" => self.callee_file = Some(self.name(Table::Files, value)?),
            "cfn" => self.callee_name = Some(self.name(Table::Functions, value)?),
            "calls" | "rcalls" => {
                let callee = Function {
                    object: self.callee_object.take().unwrap_or(self.object),
                    file: self.callee_file.take().unwrap_or(self.line_file),
                    name: self.callee_name.ok_or("a call comes before any `cfn=`")?,
                };
                let word = value.split_whitespace().next().unwrap_or_default();
                let count = number(word).and_then(|count| count.try_into().ok());
                let count =
                    count.ok_or_else(|| format!("{} is no count of calls", quoted(word)))?;
                self.call = Some((self.graph.functions.insert_full(callee).0, count));
            }
            // These have no cost, but may be the first to number a name.
            "jfi" => drop(self.name(Table::Files, value)?),
            "jfn" | "frfn" => drop(self.name(Table::Functions, value)?),
            // CodSpeed's `cfni` names inlined code, whose cost stays with the function around it.
            "jump" | "jcnd" | "rec" | "cfni" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn function_called(&mut self, name: Name) -> usize {
        let function = Function { object: self.object, file: self.file, name };
        self.graph.functions.insert_full(function).0
    }

    fn costs(&mut self, line: &str) -> Result<(), String> {
        let function = self.function.unwrap_or_else(|| self.function_called(UNKNOWN));
        let mut words = line.split_whitespace();
        for last in &mut self.positions {
            let word = words.next().ok_or("a position is missing")?;
            *last = position(word, *last)
                .ok_or_else(|| format!("{} is not a position", quoted(word)))?;
        }
        let line = self.line_position.and_then(|i| self.positions[i].try_into().ok()).unwrap_or(0);
        let (callee, count) = self.call.take().unzip();
        let Graph { header, sites, .. } = &mut self.graph;
        let costs = sites.entry(Site { function, file: self.line_file, line, callee }).or_default();
        costs.calls = costs.calls.saturating_add(count.unwrap_or(0));
        for (column, word) in words.enumerate() {
            let &event = header.columns.get(column).ok_or("there are more costs than events")?;
            let cost = cost(word)?;
            costs.amounts.resize(costs.amounts.len().max(event + 1), 0);
            costs.amounts[event] += cost;
            if column == 0 && callee.is_none() {
                header.add_cost(cost);
            }
        }
        Ok(())
    }

    /// `(7) name` gives a name a number, and `(7)` stands for it.
    fn name(&mut self, table: Table, value: &str) -> Result<Name, String> {
        let names = &mut self.graph.names;
        let mut intern = |text: &str| {
            names.get_index_of(text).unwrap_or_else(|| names.insert_full(text.into()).0)
        };
        let numbered = value.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        match numbered.and_then(|(id, text)| Some((number(id)?, text.trim_start()))) {
            None => Ok(intern(value)),
            Some((id, "")) => {
                let name = self.numbered.get(&(table, id)).copied();
                name.ok_or_else(|| format!("no name has the number {id}"))
            }
            Some((id, text)) => {
                let name = intern(text);
                self.numbered.insert((table, id), name);
                Ok(name)
            }
        }
    }
}

/// A position may be relative to the last one. Of a range such as `10-12`, this gives the start.
fn position(word: &str, last: u64) -> Option<u64> {
    let start = |text: &str| number(text.split(['+', '-', ':']).next()?);
    match word.split_at_checked(1)? {
        ("*", "") => Some(last),
        ("+", step) => Some(last.wrapping_add(start(step)?)),
        ("-", step) => Some(last.wrapping_sub(start(step)?)),
        _ => start(word),
    }
}

/// Some tools write fractions, and older Xdebug a negative cost for memory that was freed.
fn cost(word: &str) -> Result<Amount, String> {
    match (word, number(word)) {
        (".", _) => Ok(0),
        (_, Some(whole)) => Ok(Amount::from(whole) * amount::ONE),
        _ => amount::parse(word).map_err(|cause| format!("the cost {} {cause}", quoted(word))),
    }
}

fn number(word: &str) -> Option<u64> {
    match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    }
}
