//! The same samples from two sources: a Collector's JSON, and the agent's files as Go's pprof reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::go::go;
use crate::lab::services::{Kind, PERIOD_NANOSECONDS};
use crate::shell::Run;

/// The labels that OTLP calls by another name than the files do, as the agent's manual lists them.
const RENAMED: [(&str, &str); 6] = [
    ("process", "process.executable.name"),
    ("executable", "process.executable.path"),
    ("thread", "thread.name"),
    ("pid", "process.pid"),
    ("tid", "thread.id"),
    ("state", "thread.state"),
];

/// All of a sample but its value.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    /// Those of the process and of the thread, by their names in OTLP.
    pub labels: BTreeMap<String, String>,
    /// Root first.
    pub stack: Vec<String>,
}

/// The sums of samples over all intervals: nanoseconds of waits, and counts of the other kinds.
pub type Samples = BTreeMap<Key, u64>;

/// What a Collector has decoded.
#[derive(Default)]
pub struct Decoded {
    pub samples: Samples,
    /// The ID of each profile.
    pub ids: BTreeSet<String>,
    /// Each service's functions: the service, the name, the frame's type, the source file's name,
    /// and the line at which the function starts.
    pub functions: BTreeSet<[String; 5]>,
}

impl Decoded {
    /// Reads the file exporter's `output`. Fails if it holds a profile twice.
    pub fn parse(output: &str) -> Result<Self> {
        let mut decoded = Self::default();
        for line in output.lines() {
            let request: Value = serde_json::from_str(line)?;
            let tables = Tables(&request["dictionary"]);
            for resource in list(&request["resourceProfiles"]) {
                let attributes = list(&resource["resource"]["attributes"]);
                let labels = attributes.iter().map(|it| tables.pair(it)).collect();
                for scope in list(&resource["scopeProfiles"]) {
                    let mut profiles = list(&scope["profiles"]).iter();
                    profiles.try_for_each(|profile| decoded.add(profile, &labels, tables))?;
                }
            }
        }
        Ok(decoded)
    }

    fn add(
        &mut self,
        profile: &Value,
        of_process: &BTreeMap<String, String>,
        tables: Tables<'_>,
    ) -> Result<()> {
        let id = text(&profile["profileId"]);
        ensure!(self.ids.insert(id.clone()), "the profile {id} came twice");
        let types = ["sampleType", "periodType"].map(|name| tables.value_type(&profile[name]));
        let period = text(&profile["period"]).parse() == Ok(PERIOD_NANOSECONDS);
        let kind = match (&*types[0], &*types[1]) {
            ("samples/count", "cpu/nanoseconds") if period => Kind::Cpu,
            ("off_cpu/nanoseconds", _) => Kind::Waits,
            ("syscalls_sys_enter_fsync/count", _) => Kind::Events,
            _ => bail!("a profile has the types {types:?} and the period {}", profile["period"]),
        };
        let service = of_process.get("service.name").context("a process has no service")?;
        for sample in list(&profile["samples"]) {
            let mut labels = of_process.clone();
            labels.append(&mut tables.attributes(sample));
            let mut stack = Vec::new();
            for index in list(&tables.get("stack", &sample["stackIndex"])["locationIndices"]) {
                let location = tables.get("location", index);
                let frame_type = tables.attributes(location).remove("profile.frame.type");
                let frame_type = frame_type.context("a frame has no type")?;
                for line in list(&location["lines"]) {
                    let function = tables.get("function", &line["functionIndex"]);
                    let [name, path] =
                        ["nameStrindex", "filenameStrindex"].map(|it| tables.string(&function[it]));
                    let file = path.rsplit('/').next().unwrap_or_default().to_owned();
                    let start = text(&function["startLine"]);
                    self.functions.insert([
                        service.clone(),
                        name.clone(),
                        frame_type.clone(),
                        file,
                        start,
                    ]);
                    stack.push(bare(&name));
                }
            }
            stack.reverse();
            let value: u64 = text(&sample["values"][0]).parse()?;
            *self.samples.entry(Key { kind, labels, stack }).or_default() += value;
        }
        Ok(())
    }
}

/// A request's dictionary. JSON leaves out an index that is 0, and a list that is empty.
#[derive(Clone, Copy)]
struct Tables<'a>(&'a Value);

impl<'a> Tables<'a> {
    fn get(self, table: &str, index: &Value) -> &'a Value {
        &self.0[format!("{table}Table")][index.as_u64().unwrap_or(0) as usize]
    }

    fn string(self, index: &Value) -> String {
        text(self.get("string", index))
    }

    fn value_type(self, pair: &Value) -> String {
        ["typeStrindex", "unitStrindex"].map(|part| self.string(&pair[part])).join("/")
    }

    fn attributes(self, owner: &Value) -> BTreeMap<String, String> {
        let all = list(&owner["attributeIndices"]).iter().map(|index| self.get("attribute", index));
        all.map(|it| self.pair(it)).collect()
    }

    /// An attribute's key and value. The Collector moves a resource's strings into the dictionary.
    fn pair(self, attribute: &Value) -> (String, String) {
        let any = &attribute["value"];
        let in_place = any.get("intValue").or(any.get("stringValue"));
        let value = in_place.map_or_else(|| self.string(&any["stringValueStrindex"]), text);
        (self.string(&attribute["keyStrindex"]), value)
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// JSON writes a 64-bit number as a string too.
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// A name without what follows it in pprof: `(inline)`, or the place of a function with a namesake.
fn bare(name: &str) -> String {
    name.split(" (").next().unwrap_or(name).to_owned()
}

/// The samples of all pprof files in `folder`.
pub fn in_files(folder: &Path) -> Result<Samples> {
    let files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let mut samples = Samples::new();
    for kind in Kind::ALL {
        let mut pprof = go()?;
        pprof.args(["tool", "pprof", "-traces", "-symbolize=none", "-unit=ns"]);
        let traces = pprof.arg(format!("-sample_index={}", kind as usize)).args(&files).read()?;
        for trace in traces.split("-----------+").skip(1) {
            if let Some((key, value @ 1..)) = parse_trace(kind, trace) {
                *samples.entry(key).or_default() += value;
            }
        }
    }
    Ok(samples)
}

/// A trace has the rest of a rule, a line for each label, the value with the leaf, and its callers.
fn parse_trace(kind: Kind, trace: &str) -> Option<(Key, u64)> {
    let mut lines = trace.lines().skip(1).map(str::trim).peekable();
    let mut labels = BTreeMap::new();
    while let Some(line) = lines.next_if(|line| line.starts_with(char::is_alphabetic)) {
        let (key, value) = line.split_once(":  ")?;
        let key = RENAMED.iter().find(|names| names.0 == key).map_or(key, |names| names.1);
        labels.insert(key.to_owned(), value.to_owned());
    }
    let (value, leaf) = lines.next()?.split_once("   ")?;
    let frames = std::iter::once(leaf).chain(lines);
    let mut stack: Vec<_> = frames.map(bare).collect();
    stack.reverse();
    Some((Key { kind, labels, stack }, value.trim_end_matches("ns").parse().ok()?))
}
