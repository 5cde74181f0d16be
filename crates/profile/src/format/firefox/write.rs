//! A profile for the Firefox Profiler, with a track for each thread and GPU stream.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use serde_json::{Value, json};

use super::schema::{
    EXTENSION_VERSION, ExactSamples, Extension, PROCESSED_VERSION, Samples, Tables,
};
use super::tables::TableBuilder;
use crate::model::IndexSet;
use crate::{Ending, Kind, LabelsId, Module, Profile, Sample, Timeline, Unit, label};

#[derive(Serialize)]
struct Thread {
    #[serde(flatten)]
    description: Value,
    #[serde(flatten)]
    tables: Tables,
}

#[derive(Serialize)]
struct File {
    #[serde(flatten)]
    rest: Value,
    threads: Vec<Thread>,
}

/// A process ID, a GPU and stream if any, and a thread ID if not.
type Track<'a> = (u64, Option<(&'a str, &'a str)>, u64);

/// A sample's share of one bucket of the timeline.
struct Row<'a> {
    bucket: u32,
    sample: Sample<'a>,
    value: i64,
}

pub fn write(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut tracks = BTreeMap::<Track<'_>, Vec<Row<'_>>>::new();
    for row in rows(profile, metric) {
        tracks.entry(track(profile, row.sample.labels)).or_default().push(row);
    }
    // The profiler refuses a file without threads.
    if tracks.is_empty() {
        tracks.insert(Track::default(), Vec::new());
    }
    let mut label_sets = IndexSet::default();
    let thread = |(track, rows): (&Track<'_>, &Vec<Row<'_>>)| Thread {
        description: describe(
            profile,
            *track,
            rows.last().map_or(LabelsId::NONE, |r| r.sample.labels),
        ),
        tables: tables(profile, metric, rows, &mut label_sets),
    };
    let threads = tracks.iter().map(thread).collect();
    let libs: Vec<_> = profile.modules().map(lib).collect();
    let meta = meta(profile, &extension(profile, metric, &label_sets));
    let rest = json!({ "meta": meta, "libs": libs, "pages": [], "counters": [] });
    serde_json::to_writer(&mut *out, &File { rest, threads })?;
    writeln!(out)
}

/// Shares each sample's value out among its buckets, exactly, in the order of time.
fn rows(profile: &Profile, metric: usize) -> Vec<Row<'_>> {
    let samples: Vec<_> = profile.samples().collect();
    let cells = profile.timeline.as_ref().map(Timeline::cells).unwrap_or_default();
    let mut left: Vec<_> = samples.iter().map(|sample| (sample.values[metric], 0_i128)).collect();
    cells.iter().for_each(|&(_, sample, weight)| left[sample].1 += i128::from(weight));
    let untimed = samples.iter().zip(&left).filter(|(_, left)| left.1 == 0);
    let mut rows: Vec<_> =
        untimed.map(|(&sample, left)| Row { bucket: 0, sample, value: left.0 }).collect();
    for (bucket, sample, weight) in cells {
        let (value_left, weight_left) = &mut left[sample];
        let value = (i128::from(*value_left) * i128::from(weight) / *weight_left) as i64;
        *value_left -= value;
        *weight_left -= i128::from(weight);
        rows.push(Row { bucket, sample: samples[sample], value });
    }
    rows.retain(|row| row.value != 0);
    rows
}

fn track(profile: &Profile, labels: LabelsId) -> Track<'_> {
    let number = |key| profile.label(labels, key).and_then(|id| id.parse().ok()).unwrap_or(0);
    match profile.label(labels, label::GPU_STREAM) {
        Some(stream) => {
            let device = profile.label(labels, label::GPU_DEVICE).unwrap_or("0");
            (number(label::PID), Some((device, stream)), 0)
        }
        None => (number(label::PID), None, number(label::TID)),
    }
}

fn describe(profile: &Profile, (pid, gpu, tid): Track<'_>, labels: LabelsId) -> Value {
    let process = profile.label(labels, label::PROCESS).unwrap_or("profile");
    let (name, id) = match gpu {
        Some((device, stream)) => {
            (format!("GPU {device} stream {stream}"), json!(format!("{pid}.{device}.{stream}")))
        }
        None => (profile.label(labels, label::THREAD).unwrap_or(process).to_owned(), json!(tid)),
    };
    json!({
        "name": name, "tid": id, "pid": pid.to_string(), "processName": process,
        "isMainThread": gpu.is_none() && tid == pid, "processType": "default",
        "processStartupTime": 0, "processShutdownTime": null,
        "registerTime": 0, "unregisterTime": null, "pausedRanges": [],
        "nativeSymbols": { "length": 0, "address": [], "functionSize": [], "libIndex": [], "name": [] },
        "markers": {
            "length": 0, "category": [], "data": [], "endTime": [], "name": [], "phase": [], "startTime": [],
        },
    })
}

fn tables(
    profile: &Profile,
    metric: usize,
    rows: &[Row<'_>],
    label_sets: &mut IndexSet<LabelsId>,
) -> Tables {
    let metric = &profile.metrics()[metric];
    let (weight_type, scale) = match metric.unit.nanoseconds() {
        Some(nanoseconds) => ("tracing-ms", nanoseconds as f64 / 1e6),
        None if metric.unit == Unit::Bytes => ("bytes", 1.0),
        None => ("samples", 1.0),
    };
    let mut time = Vec::with_capacity(rows.len());
    for together in rows.chunk_by(|a, b| a.bucket == b.bucket) {
        let count = together.len() as f64;
        let (start, step) = match &profile.timeline {
            Some(line) => (
                milliseconds(line.start_of(together[0].bucket)),
                milliseconds(line.width()) / count,
            ),
            None => (0.0, interval(profile)),
        };
        time.extend((0..together.len()).map(|index| start + index as f64 * step));
    }
    let mut builder = TableBuilder::new(profile);
    let samples = Samples {
        length: rows.len(),
        weight_type: weight_type.to_owned(),
        stack: rows.iter().map(|row| builder.stack(row.sample.stack)).collect(),
        weight: rows.iter().map(|row| metric.in_units(row.value) * scale).collect(),
        time,
    };
    let unspool = ExactSamples {
        value: rows.iter().map(|row| row.value).collect(),
        labels: rows.iter().map(|row| label_sets.insert_full(row.sample.labels).0).collect(),
    };
    Tables { samples, unspool, ..builder.finish() }
}

fn lib(module: &Module) -> Value {
    let (name, path) = (module.file_name(), &module.path);
    json!({
        "name": name, "debugName": name, "path": path, "debugPath": path,
        "codeId": module.build_id, "breakpadId": breakpad_id(module), "arch": null,
    })
}

/// The key by which `samply load` finds a file: the first 16 bytes of its build ID as a GUID, whose
/// first three fields are little-endian, and an age of zero.
fn breakpad_id(module: &Module) -> String {
    const ORDER: [usize; 16] = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];
    let Some(id) = &module.build_id else { return String::new() };
    let bytes = ORDER.map(|byte| id.get(2 * byte..2 * byte + 2).unwrap_or("00"));
    bytes.concat().to_ascii_uppercase() + "0"
}

fn meta(profile: &Profile, extension: &Extension) -> Value {
    let category = |kind: Kind| {
        let color = kind.facts().firefox_colour;
        json!({ "name": kind.name(), "color": color, "subcategories": ["Other"] })
    };
    json!({
        "version": 24, "preprocessedProfileVersion": PROCESSED_VERSION, "processType": 0,
        "product": if profile.title.is_empty() { "unspool" } else { &profile.title },
        "interval": interval(profile), "startTime": extension.start_nanos.unwrap_or(0) as f64 / 1e6,
        "categories": Kind::ALL.map(category), "markerSchema": [],
        "symbolicated": true, "sourceCodeIsNotOnSearchfox": true, "stackwalk": 1,
        "unspool": extension,
    })
}

fn extension(profile: &Profile, metric: usize, label_sets: &IndexSet<LabelsId>) -> Extension {
    let nanoseconds = |time: Option<Duration>| time?.as_nanos().try_into().ok();
    let owned =
        |&labels| profile.labels(labels).map(|(k, v)| (k.to_owned(), v.to_owned())).collect();
    let metric = &profile.metrics()[metric];
    Extension {
        version: EXTENSION_VERSION,
        title: profile.title.clone(),
        notes: profile.notes.clone(),
        metric: metric.name.clone(),
        unit: metric.unit.name().to_owned(),
        decimals: metric.decimals,
        start_nanos: nanoseconds(
            profile.start.and_then(|start| start.duration_since(UNIX_EPOCH).ok()),
        ),
        period_nanos: nanoseconds(profile.period),
        duration_nanos: nanoseconds(profile.duration),
        bucket_nanos: nanoseconds(profile.timeline.as_ref().map(Timeline::width)),
        whole_run: profile.whole_run,
        ending: profile.ending.map(Ending::code),
        sampling: profile.sampling.map(|s| [s.lost, s.walks, s.walks_in_kernel]),
        label_sets: label_sets.iter().map(owned).collect(),
        lib_bases: profile.modules().map(|module| module.base).collect(),
        libs_by_file_offset: (profile.modules().zip(0..))
            .filter_map(|(module, index)| module.by_file_offset.then_some(index))
            .collect(),
    }
}

fn interval(profile: &Profile) -> f64 {
    let bucket = profile.timeline.as_ref().map(Timeline::width);
    profile.period.max(bucket).map_or(1.0, milliseconds)
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
