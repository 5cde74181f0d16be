//! The lines of a Callgrind or Cachegrind file, gathered into a call graph.

use rustc_hash::FxHashMap;

use crate::ReadError;
use crate::model::{IndexMap, IndexSet};
use crate::read::{lines, quoted};

/// Callgrind's largest set has about twenty.
const MAX_EVENTS: usize = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Function<'a> {
    pub object: &'a str,
    pub file: &'a str,
    pub name: &'a str,
}

/// A line of a function, and the function called from there, if the cost is not its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site<'a> {
    pub function: usize,
    pub file: &'a str,
    pub line: u32,
    pub callee: Option<usize>,
}

#[derive(Default)]
pub struct Graph<'a> {
    pub command: &'a str,
    pub events: IndexSet<&'a str>,
    /// What each event's `event:` line says of it.
    pub descriptions: FxHashMap<&'a str, &'a str>,
    pub functions: IndexSet<Function<'a>>,
    /// The cost in each event. Those that are missing at the end are zero.
    pub sites: IndexMap<Site<'a>, Vec<i64>>,
    /// The first event's sum, as the file states it before the costs and after them.
    pub summary: Option<i64>,
    pub totals: Option<i64>,
}

pub fn parse(text: &str) -> Result<Graph<'_>, ReadError> {
    let mut parser = Parser { positions: vec![0], line_position: Some(0), ..Parser::default() };
    let mut last = 0;
    for (number, line) in lines(text) {
        parser.line(line.trim_start()).map_err(|cause| ReadError::Line { number, cause })?;
        last = number;
    }
    match parser.called {
        Some(_) => {
            Err(ReadError::Line { number: last, cause: "the file ends inside a call".into() })
        }
        None => Ok(parser.graph),
    }
}

#[derive(Default)]
struct Parser<'a> {
    graph: Graph<'a>,
    /// The numbered names of objects, files and functions.
    names: [FxHashMap<&'a str, &'a str>; 3],
    /// The event of each column of costs.
    columns: Vec<usize>,
    /// The last value in each column of positions, and which of them is the line.
    positions: Vec<u64>,
    line_position: Option<usize>,
    object: &'a str,
    /// The file of the next function, and that of the next line, which differ in inlined code.
    file: &'a str,
    line_file: &'a str,
    function: Option<usize>,
    callee_object: Option<&'a str>,
    callee_file: Option<&'a str>,
    callee_name: Option<&'a str>,
    /// Set between a `calls=` line and its costs.
    called: Option<usize>,
}

impl<'a> Parser<'a> {
    fn line(&mut self, line: &'a str) -> Result<(), String> {
        let key_length = line.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(line.len());
        let (key, rest) = line.split_at(key_length);
        match (key, rest.as_bytes().first()) {
            ("", Some(b'#')) => Ok(()),
            ("", Some(b'0'..=b'9' | b'+' | b'-' | b'*')) => self.costs(line),
            _ if self.called.is_some() => Err("expected the cost of the call above".into()),
            (_, Some(b'=')) => self.context(key, rest[1..].trim_start()),
            (_, Some(b':')) => self.header(key, rest[1..].trim_start()),
            _ => Err(format!(
                "expected costs, `key=name` or `key: value`, but found {}",
                quoted(line)
            )),
        }
    }

    fn header(&mut self, key: &str, value: &'a str) -> Result<(), String> {
        let graph = &mut self.graph;
        match key {
            "version" if value.split('.').next().and_then(|v| v.parse::<u32>().ok()) > Some(1) => {
                return Err(format!("version {} of the format is unknown", quoted(value)));
            }
            "cmd" => graph.command = value,
            "event" => {
                let described =
                    value.split_once(':').map(|(name, text)| (name.trim(), text.trim()));
                graph.descriptions.extend(described);
            }
            "events" => {
                self.columns =
                    value.split_whitespace().map(|e| graph.events.insert_full(e).0).collect();
                if graph.events.len() > MAX_EVENTS {
                    return Err(format!("there are more than {MAX_EVENTS} events"));
                }
            }
            "positions" => {
                self.positions = vec![0; value.split_whitespace().count()];
                self.line_position = value.split_whitespace().position(|kind| kind == "line");
            }
            "summary" | "totals" => {
                let sum = if key == "summary" { &mut graph.summary } else { &mut graph.totals };
                let stated = cost(value.split_whitespace().next().unwrap_or("0"))?;
                *sum = Some(sum.unwrap_or(0).saturating_add(stated));
            }
            _ => {}
        }
        Ok(())
    }

    fn context(&mut self, key: &str, value: &'a str) -> Result<(), String> {
        let [objects, files, functions] = &mut self.names;
        match key {
            "ob" => self.object = name(objects, value)?,
            "fl" => {
                self.file = name(files, value)?;
                self.line_file = self.file;
            }
            "fi" | "fe" => self.line_file = name(files, value)?,
            "fn" => {
                let function = Function {
                    object: self.object,
                    file: self.file,
                    name: name(functions, value)?,
                };
                self.function = Some(self.graph.functions.insert_full(function).0);
                self.line_file = self.file;
            }
            "cob" => self.callee_object = Some(name(objects, value)?),
            "cfi" | "cfl" => self.callee_file = Some(name(files, value)?),
            "cfn" => self.callee_name = Some(name(functions, value)?),
            "calls" => {
                let callee = Function {
                    object: self.callee_object.take().unwrap_or(self.object),
                    file: self.callee_file.take().unwrap_or(self.line_file),
                    name: self.callee_name.ok_or("a call comes before any `cfn=`")?,
                };
                self.called = Some(self.graph.functions.insert_full(callee).0);
            }
            // These have no cost, but may be the first to number a name.
            "jfi" => drop(name(files, value)?),
            "jfn" | "frfn" => drop(name(functions, value)?),
            "jump" | "jcnd" | "rec" => {}
            _ => return Err(format!("the key {} is unknown", quoted(key))),
        }
        Ok(())
    }

    fn costs(&mut self, line: &str) -> Result<(), String> {
        let function = self.function.ok_or("costs come before any `fn=`")?;
        let mut words = line.split_whitespace();
        for last in &mut self.positions {
            let word = words.next().ok_or("a position is missing")?;
            *last = position(word, *last)
                .ok_or_else(|| format!("{} is not a position", quoted(word)))?;
        }
        let line = self.line_position.and_then(|i| self.positions[i].try_into().ok()).unwrap_or(0);
        let site = Site { function, file: self.line_file, line, callee: self.called.take() };
        let costs = self.graph.sites.entry(site).or_default();
        for (column, word) in words.enumerate() {
            let &event = self.columns.get(column).ok_or("there are more costs than events")?;
            costs.resize(costs.len().max(event + 1), 0);
            costs[event] =
                costs[event].checked_add(cost(word)?).ok_or("the costs are too large")?;
        }
        Ok(())
    }
}

/// `(7) name` gives a name a number, and `(7)` stands for it.
fn name<'a>(known: &mut FxHashMap<&'a str, &'a str>, value: &'a str) -> Result<&'a str, String> {
    let numbered = value.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    match numbered.filter(|(id, _)| number(id).is_some()) {
        None => Ok(value),
        Some((id, "")) => {
            known.get(id).copied().ok_or_else(|| format!("no name has the number {id}"))
        }
        Some((id, name)) => {
            known.insert(id, name.trim_start());
            Ok(name.trim_start())
        }
    }
}

fn position(word: &str, last: u64) -> Option<u64> {
    match word.split_at_checked(1)? {
        ("*", "") => Some(last),
        ("+", step) => Some(last.wrapping_add(number(step)?)),
        ("-", step) => Some(last.wrapping_sub(number(step)?)),
        _ => number(word),
    }
}

fn cost(word: &str) -> Result<i64, String> {
    let cost = if word == "." { Some(0) } else { number(word).and_then(|n| n.try_into().ok()) };
    cost.ok_or_else(|| format!("the cost {} is not a whole number from 0 to 2^63", quoted(word)))
}

fn number(word: &str) -> Option<u64> {
    match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    }
}
