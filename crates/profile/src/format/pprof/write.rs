//! A profile as gzipped `profile.proto`.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::proto;
use crate::analysis::Functions;
use crate::model::IndexSet;
use crate::text::printable;
use crate::{Ending, FrameId, Kind, Metric, Profile, Sample, Timeline, Unit};

pub fn write(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    encode(Encoder::new(profile, Some(Functions::of(profile))), metric, out)
}

impl Profile {
    /// Writes pprof for a server that adds many profiles up. Namesakes get no labels, since a
    /// function's name would then depend on what else each profile holds.
    pub fn write_pprof_to_merge(&self, out: &mut dyn Write) -> io::Result<()> {
        encode(Encoder::new(self, None), 0, out)
    }
}

fn encode(encoder: Encoder<'_>, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&encoder.finish(metric).encode_to_vec())?;
    gzip.finish().map(drop)
}

struct Encoder<'a> {
    profile: &'a Profile,
    strings: IndexSet<Cow<'a, str>>,
    /// A frame, and those inlined into it.
    locations: IndexSet<&'a [FrameId]>,
    functions: IndexSet<Function>,
    /// pprof's own tools know a function by its name alone, so namesakes need different ones.
    namesakes: Option<Functions<'a>>,
}

/// Its texts are indices into the strings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Function {
    name: i64,
    plain_name: i64,
    file: i64,
    defined_in: i64,
    first_line: u32,
    kind: Kind,
}

impl<'a> Encoder<'a> {
    fn new(profile: &'a Profile, namesakes: Option<Functions<'a>>) -> Self {
        let strings = IndexSet::from_iter(["".into()]);
        let (locations, functions) = Default::default();
        Self { profile, strings, locations, functions, namesakes }
    }

    fn finish(mut self, metric: usize) -> proto::Profile {
        let profile = self.profile;
        let period = profile.period.map(nanoseconds);
        let cpu = Metric::cpu();
        let mut file = proto::Profile {
            sample_types: profile.metrics().iter().map(|metric| self.value_type(metric)).collect(),
            default_sample_type: self.string(&profile.metrics()[metric].name),
            samples: profile.samples().map(|sample| self.sample(sample)).collect(),
            period_type: period.map(|_| self.value_type(&cpu)),
            period: period.unwrap_or(0),
            time_nanos: (profile.start.and_then(|start| start.duration_since(UNIX_EPOCH).ok()))
                .map_or(0, nanoseconds),
            duration_nanos: profile.duration.map_or(0, nanoseconds),
            ..proto::Profile::default()
        };
        // Servers and pprof itself expect a CPU profile to give time beside its count of samples.
        if let Some(period) = period.filter(|_| profile.metrics() == [Metric::samples()]) {
            file.sample_types.push(self.value_type(&cpu));
            for sample in &mut file.samples {
                sample.values.push(sample.values[0].saturating_mul(period));
            }
        }
        // By this they know a heap profile. Its weights are scaled already.
        if period.is_none() && profile.metrics().iter().all(Metric::is_of_allocations) {
            file.period_type = Some(self.value_type(&Metric::new("space", Unit::Bytes)));
            file.period = 1;
        }
        file.locations = (0..self.locations.len()).map(|index| self.location(index)).collect();
        file.mappings = self.mappings(&file.locations);
        file.functions = (self.functions.iter().zip(1..))
            // pprof shortens a name that equals the system name, so that is left out.
            .map(|(function, id)| proto::Function {
                id,
                name: function.name,
                system_name: 0,
                filename: function.file,
                start_line: function.first_line.into(),
            })
            .collect();
        let lost = profile.sampling.map(|sampling| format!("samples lost: {}", sampling.lost));
        let comments = [&profile.title].into_iter().chain(&lost).chain(&profile.notes);
        file.comments = (comments.filter(|comment| !comment.is_empty()))
            .map(|comment| self.string(printable(comment).into_owned()))
            .collect();
        file.extension = Some(self.extension());
        file.strings =
            self.strings.into_iter().map(|text| text.into_owned().into_bytes()).collect();
        file
    }

    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> i64 {
        self.strings.insert_full(text.into()).0 as i64
    }

    fn value_type(&mut self, metric: &Metric) -> proto::ValueType {
        let unit = if metric.unit == Unit::Samples { "count" } else { metric.unit.name() };
        let unit = metric.stored_unit(unit);
        proto::ValueType { name: self.string(metric.name.clone()), unit: self.string(unit) }
    }

    fn sample(&mut self, sample: Sample<'a>) -> proto::Sample {
        let profile = self.profile;
        let same_location = |&outer: &FrameId, &inner: &FrameId| {
            let (outer, inner) = (profile.frame(outer), profile.frame(inner));
            inner.inlined && (inner.module, inner.address) == (outer.module, outer.address)
        };
        let locations = profile.stack(sample.stack).chunk_by(same_location).rev();
        proto::Sample {
            location_ids: locations
                .map(|frames| self.locations.insert_full(frames).0 as u64 + 1)
                .collect(),
            values: sample.values.to_vec(),
            labels: profile
                .labels(sample.labels)
                .map(|(key, value)| self.label(key, value))
                .collect(),
        }
    }

    fn label(&mut self, key: &'a str, value: &'a str) -> proto::Label {
        // pprof draws the sizes in a heap profile only if they are numbers.
        let size = value.parse().ok().filter(|&size: &i64| key == "bytes" && size > 0);
        let text = if size.is_some() { 0 } else { self.string(value) };
        proto::Label { key: self.string(key), text, number: size.unwrap_or(0) }
    }

    fn location(&mut self, index: usize) -> proto::Location {
        let (profile, frames) = (self.profile, self.locations[index]);
        let line = |&id: &FrameId| {
            let frame = profile.frame(id);
            let name = self.namesakes.as_ref().map_or(profile.name(id), |it| it.distinct_name(id));
            let function = Function {
                name: self.string(name),
                plain_name: self.string(profile.name(id)),
                file: self.string(frame.file.unwrap_or("")),
                defined_in: self.string(frame.definition.file.unwrap_or("")),
                first_line: frame.definition.line.unwrap_or(0),
                kind: frame.kind,
            };
            let function_id = self.functions.insert_full(function).0 as u64 + 1;
            proto::Line { function_id, line: frame.line.unwrap_or(0).into() }
        };
        let outermost = profile.frame(frames[0]);
        proto::Location {
            id: index as u64 + 1,
            mapping_id: outermost.module.map_or(0, |module| module.index() as u64 + 1),
            address: outermost.address.unwrap_or(0),
            lines: frames.iter().rev().map(line).collect(),
        }
    }

    /// One mapping at address zero stands for a module in every process.
    fn mappings(&mut self, locations: &[proto::Location]) -> Vec<proto::Mapping> {
        let mut limits = vec![0; self.profile.modules().len() + 1];
        for location in locations {
            let limit = &mut limits[location.mapping_id as usize];
            *limit = location.address.saturating_add(1).max(*limit);
        }
        (self.profile.modules().zip(1..))
            .map(|(module, id)| proto::Mapping {
                id,
                memory_limit: limits[id as usize],
                filename: self.string(&module.path),
                build_id: self.string(module.build_id.as_deref().unwrap_or("")),
                // Otherwise pprof names the frames again, from whatever file is now at that path.
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
                ..proto::Mapping::default()
            })
            .collect()
    }

    fn extension(&mut self) -> proto::Extension {
        let profile = self.profile;
        let kinds: Vec<_> = self.functions.iter().map(|function| function.kind).collect();
        proto::Extension {
            version: proto::EXTENSION_VERSION,
            title: profile.title.clone(),
            notes: profile.notes.clone(),
            whole_run: profile.whole_run,
            ending: profile.ending.map(Ending::code),
            function_kinds: kinds.into_iter().map(|kind| self.string(kind.name())).collect(),
            function_names: self.functions.iter().map(|function| function.plain_name).collect(),
            function_files: self.functions.iter().map(|function| function.defined_in).collect(),
            mapping_bases: profile.modules().map(|module| module.base).collect(),
            elf_address_mappings: (profile.modules().zip(1..))
                .filter_map(|(module, id)| (!module.by_file_offset).then_some(id))
                .collect(),
            sampling: profile.sampling.map(|sampling| proto::Sampling {
                lost: sampling.lost,
                walks: sampling.walks,
                walks_in_kernel: sampling.walks_in_kernel,
            }),
            timeline: profile.timeline.as_ref().map(timeline),
        }
    }
}

fn timeline(timeline: &Timeline) -> proto::Timeline {
    let cells = timeline.cells();
    proto::Timeline {
        bucket_nanos: nanoseconds(timeline.width()) as u64,
        buckets: cells.iter().map(|cell| cell.0).collect(),
        samples: cells.iter().map(|cell| cell.1 as u32).collect(),
        weights: cells.iter().map(|cell| cell.2).collect(),
        memory_nanos: timeline.memory.as_ref().map(|memory| nanoseconds(memory.width) as u64),
        memory: timeline.memory.as_ref().map(|memory| memory.highest.clone()).unwrap_or_default(),
    }
}

fn nanoseconds(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}
