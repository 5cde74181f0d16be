//! The Firefox files of other tools, such as samply. Their frames mostly have addresses and no names.

use std::ops::RangeInclusive;
use std::time::{Duration, UNIX_EPOCH};

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::read::{damaged, row, stack_at};
use super::schema::Lib;
use crate::input::Budget;
use crate::{
    Definition, Frame, FrameId, Kind, LabelsId, Metric, ModuleId, Profile, ReadError, Timeline,
    label,
};

/// The versions of the processed format in which these tables have this layout.
const VERSIONS: RangeInclusive<u32> = 36..=57;

#[derive(Deserialize)]
struct File {
    meta: Meta,
    libs: Vec<Lib>,
    threads: Vec<Track>,
    /// From version 56, threads share their strings.
    #[serde(default)]
    shared: Strings,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    product: Option<String>,
    /// These two are in milliseconds.
    interval: Option<f64>,
    start_time: Option<f64>,
    sample_units: Option<FxHashMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strings {
    string_array: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Track {
    name: Option<String>,
    process_name: Option<String>,
    #[serde(default)]
    pid: Value,
    #[serde(default)]
    tid: Value,
    samples: Samples,
    stack_table: Stacks,
    frame_table: Frames,
    func_table: Funcs,
    resource_table: Resources,
    string_array: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Samples {
    stack: Vec<Option<usize>>,
    time: Option<Vec<f64>>,
    time_deltas: Option<Vec<f64>>,
    weight: Option<Vec<f64>>,
    weight_type: Option<String>,
    #[serde(rename = "threadCPUDelta")]
    cpu: Option<Vec<Option<f64>>>,
}

#[derive(Deserialize)]
struct Stacks {
    prefix: Vec<Option<usize>>,
    frame: Vec<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Frames {
    func: Vec<usize>,
    address: Vec<Option<i64>>,
    line: Vec<Option<u32>>,
    #[serde(default)]
    inline_depth: Vec<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Funcs {
    name: Vec<usize>,
    resource: Vec<Option<i64>>,
    file_name: Vec<Option<usize>>,
    line_number: Vec<Option<u32>>,
}

#[derive(Deserialize)]
struct Resources {
    lib: Vec<Option<usize>>,
}

pub(super) fn read(text: &str, version: Option<u32>, limit: u64) -> Result<Profile, ReadError> {
    let version =
        version.ok_or(ReadError::Foreign("a profile of Firefox itself, in Gecko's format"))?;
    if !VERSIONS.contains(&version) {
        return Err(ReadError::Unsupported(format!(
            "in version {version} of the Firefox Profiler's format, and unspool reads {} to {}",
            VERSIONS.start(),
            VERSIONS.end()
        )));
    }
    let File { meta, libs, threads, shared } = serde_json::from_str(text).map_err(damaged)?;
    let cpu_unit = meta.sample_units.as_ref().and_then(|units| units.get("threadCPUDelta"));
    let cpu_unit =
        cpu_unit.and_then(|unit| [("ns", 1.0), ("µs", 1e3)].into_iter().find(|it| it.0 == unit));
    let metrics = [Metric::samples()].into_iter().chain(cpu_unit.map(|_| Metric::cpu()));
    let mut profile = Profile::new(Vec::from_iter(metrics));
    let time = |milliseconds: f64| Duration::try_from_secs_f64(milliseconds / 1e3).ok();
    let times = Vec::from_iter(threads.iter().map(|track| track.samples.times()));
    let first = times.iter().flatten().copied().fold(f64::INFINITY, f64::min);
    let last = times.iter().flatten().copied().fold(first, f64::max);
    profile.title = meta.product.unwrap_or_default();
    profile.period = meta.interval.and_then(time).filter(|period| !period.is_zero());
    profile.start = meta.start_time.and_then(|start| UNIX_EPOCH.checked_add(time(start + first)?));
    profile.duration = time(last - first).filter(|duration| !duration.is_zero());
    profile.awaits_names = true;
    let modules = libs.iter().map(|lib| profile.add_module(&lib.path, lib.code_id.as_deref()));
    let modules = Vec::from_iter(modules);

    let (mut timeline, mut budget) = (Timeline::default(), Budget::new(limit));
    for (track, times) in threads.iter().zip(times) {
        let Track { samples, stack_table, .. } = track;
        if let Some(other) = samples.weight_type.as_deref().filter(|&it| it != "samples") {
            return Err(ReadError::Unsupported(format!(
                "a Firefox Profiler file of {other:?}, not of samples"
            )));
        }
        let strings = track.string_array.as_ref().unwrap_or(&shared.string_array);
        let frames = (0..track.frame_table.func.len())
            .map(|index| track.add_frame(index, strings, &modules, &mut profile));
        let frames = frames.collect::<Result<Vec<_>, _>>()?;
        let (labels, mut stacks) = (track.add_labels(&mut profile), FxHashMap::default());
        for (index, &leaf) in samples.stack.iter().enumerate() {
            let stack = match stacks.get(&leaf) {
                Some(&stack) => stack,
                None => {
                    let stack = stack_at(leaf, (&stack_table.prefix, &stack_table.frame), &frames)?;
                    budget.keep(&stack[..])?;
                    *stacks.entry(leaf).or_insert(profile.add_stack(stack, None))
                }
            };
            let weight =
                samples.weight.as_ref().map_or(Ok(&1.0), |it| row(it, index))?.round() as i64;
            let used = samples.cpu.as_ref().and_then(|deltas| *deltas.get(index)?).unwrap_or(0.0);
            let cpu = cpu_unit.map(|(_, nanoseconds)| (used * nanoseconds) as i64);
            let sample =
                profile.add_sample(stack, labels, &Vec::from_iter([weight].into_iter().chain(cpu)));
            timeline.add(
                time(row(&times, index)? - first).unwrap_or_default(),
                sample,
                weight.unsigned_abs(),
            );
        }
    }
    profile.timeline = profile.duration.map(|_| timeline);
    Ok(profile)
}

impl Samples {
    /// In milliseconds.
    fn times(&self) -> Vec<f64> {
        let sums = self.time_deltas.iter().flatten().scan(0.0, |now, delta| {
            *now += delta;
            Some(*now)
        });
        self.time.clone().unwrap_or_else(|| sums.collect())
    }
}

impl Track {
    fn add_labels(&self, profile: &mut Profile) -> LabelsId {
        let [pid, tid] = [&self.pid, &self.tid].map(|id| match id {
            Value::Number(number) => number.to_string(),
            _ => id.as_str().unwrap_or_default().to_owned(),
        });
        let [process, thread] =
            [&self.process_name, &self.name].map(|it| it.as_deref().unwrap_or_default());
        profile.add_labels([
            (label::PID, &*pid),
            (label::TID, &tid),
            (label::PROCESS, process),
            (label::THREAD, thread),
        ])
    }

    fn add_frame(
        &self,
        index: usize,
        strings: &[String],
        modules: &[ModuleId],
        profile: &mut Profile,
    ) -> Result<FrameId, ReadError> {
        let Self { frame_table: frames, func_table: funcs, resource_table: resources, .. } = self;
        let func = frames.func[index];
        let resource = row(&funcs.resource, func)?.and_then(|it| usize::try_from(it).ok());
        let lib = resource.map(|it| row(&resources.lib, it)).transpose()?.copied().flatten();
        let module = lib.map(|lib| row(modules, lib)).transpose()?.copied();
        let path = module.map_or("", |id| &profile.module(id).path);
        let file = row(&funcs.file_name, func)?.map(|file| row(strings, file)).transpose()?;
        let kind = match path {
            _ if path.starts_with("[kernel")
                || path.ends_with("vmlinux")
                || path.contains(".ko") =>
            {
                Kind::Kernel
            }
            _ if path.starts_with("/tmp/perf-") || path.ends_with(".dump") => Kind::Jit,
            _ => Kind::of_source(file.map_or("", String::as_str)),
        };
        // A function without a name is called after its address.
        let name =
            Some(&**row(strings, *row(&funcs.name, func)?)?).filter(|name| !name.starts_with("0x"));
        let address = row(&frames.address, index)?.and_then(|it| u64::try_from(it).ok());
        Ok(profile.add_frame(Frame {
            function: name.or((kind == Kind::Kernel).then_some("[kernel]")),
            file: file.map(String::as_str),
            line: *row(&frames.line, index)?,
            definition: Definition { file: None, line: *row(&funcs.line_number, func)? },
            inlined: frames.inline_depth.get(index).is_some_and(|&depth| depth > 0),
            kind,
            module: module.filter(|_| kind != Kind::Jit),
            address: address.filter(|_| !matches!(kind, Kind::Kernel | Kind::Jit)),
        }))
    }
}
