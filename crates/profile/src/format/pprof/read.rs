//! `profile.proto` from any tool.

use std::borrow::Cow;
use std::time::{Duration, UNIX_EPOCH};

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint};
use rustc_hash::FxHashMap;

use super::proto;
use crate::input::{Budget, utf8};
use crate::model::placeholder;
use crate::{
    Definition, Ending, Frame, FrameId, Kind, LabelsId, Levels, Metric, Module, Profile, ReadError,
    Sampling, Timeline, Unit,
};

type Result<T> = std::result::Result<T, ReadError>;

fn damaged(cause: impl ToString) -> ReadError {
    ReadError::damaged("pprof", cause)
}

pub fn read(data: &[u8], limit: u64) -> Result<Profile> {
    let mut budget = Budget::new(limit);
    let (file, samples) = split(data, &mut budget)?;
    if let Some(extension) =
        file.extension.as_ref().filter(|e| e.version > proto::EXTENSION_VERSION)
    {
        return Err(ReadError::TooNew(extension.version));
    }
    let decoder =
        Decoder { strings: file.strings.iter().map(|text| utf8(text)).collect(), file: &file };
    let mut profile = decoder.header()?;
    let locations = decoder.locations(&mut profile)?;

    let (mut sample, mut frames) = (proto::Sample::default(), Vec::new());
    let mut indices = Vec::with_capacity(samples.len());
    for encoded in samples {
        sample.clear();
        sample.merge(encoded).map_err(damaged)?;
        if sample.values.len() != profile.metrics().len() {
            return Err(damaged("a sample does not have one value for each sample type"));
        }
        for id in sample.location_ids.iter().rev() {
            let location =
                locations.get(id).ok_or_else(|| damaged(format!("it lacks location {id}")))?;
            budget.spend::<FrameId>(location.len())?;
            frames.extend_from_slice(location);
        }
        let stack = profile.add_stack(frames.drain(..), None);
        let labels = decoder.labels(&sample.labels, &mut profile)?;
        indices.push(profile.add_sample(stack, labels, &sample.values));
    }
    if let Some(stored) = file.extension.as_ref().and_then(|extension| extension.timeline.as_ref())
    {
        profile.timeline = Some(timeline(stored, &indices)?);
    }
    Ok(profile)
}

/// Decodes all but the samples, which are most of a file and are needed only one at a time.
fn split<'a>(mut data: &'a [u8], budget: &mut Budget) -> Result<(proto::Profile, Vec<&'a [u8]>)> {
    let (mut file, mut samples) = (proto::Profile::default(), Vec::new());
    while !data.is_empty() {
        budget.spend::<proto::Location>(1)?;
        match decode_key(&mut data).map_err(damaged)? {
            (proto::SAMPLES_FIELD, WireType::LengthDelimited) => {
                let length = decode_varint(&mut data).map_err(damaged)? as usize;
                samples.push(data.split_off(..length).ok_or_else(|| damaged("it is cut short"))?);
            }
            (field, wire_type) => {
                file.merge_field(field, wire_type, &mut data, DecodeContext::default())
                    .map_err(damaged)?;
            }
        }
    }
    Ok((file, samples))
}

struct Decoder<'a> {
    file: &'a proto::Profile,
    strings: Vec<Cow<'a, str>>,
}

impl Decoder<'_> {
    fn string(&self, index: i64) -> Result<&str> {
        let text = self.strings.get(index as usize);
        text.map(|text| &**text).ok_or_else(|| damaged(format!("it lacks string {index}")))
    }

    fn metric(&self, stored: &proto::ValueType) -> Result<Metric> {
        let mut metric =
            Metric::with_stored_unit(self.string(stored.name)?, self.string(stored.unit)?);
        if let ("samples" | "sample", "count" | "") = (&*metric.name, metric.unit.name()) {
            metric.unit = Unit::Samples;
        }
        Ok(metric)
    }

    fn header(&self) -> Result<Profile> {
        let file = self.file;
        let metrics: Vec<_> =
            file.sample_types.iter().map(|t| self.metric(t)).collect::<Result<_>>()?;
        let last = metrics.len().checked_sub(1).ok_or_else(|| damaged("it has no sample type"))?;
        let default = self.string(file.default_sample_type)?;
        let default = metrics.iter().position(|metric| metric.name == default).unwrap_or(last);
        let mut profile = Profile::new(metrics);
        profile.default_metric = default;

        let time = |nanos: i64| (nanos > 0).then(|| Duration::from_nanos(nanos as u64));
        profile.start = time(file.time_nanos).map(|since| UNIX_EPOCH + since);
        profile.duration = time(file.duration_nanos);
        if let Some(period_type) = &file.period_type {
            let unit = self.metric(period_type)?.unit.nanoseconds();
            profile.period = unit.and_then(|unit| time(file.period.checked_mul(unit as i64)?));
        }
        if let Some(extension) = &file.extension {
            profile.title.clone_from(&extension.title);
            profile.notes.clone_from(&extension.notes);
            profile.whole_run = extension.whole_run;
            profile.ending = extension.ending.as_deref().and_then(Ending::from_code);
            profile.sampling = extension.sampling.as_ref().map(|stored| Sampling {
                lost: stored.lost,
                walks: stored.walks,
                walks_in_kernel: stored.walks_in_kernel,
            });
        } else {
            let comments = file.comments.iter().take(100);
            profile.notes =
                comments.map(|&c| self.string(c).map(str::to_owned)).collect::<Result<_>>()?;
        }
        Ok(profile)
    }

    /// Each function by its ID, as a frame without a place.
    fn functions(&self) -> Result<FxHashMap<u64, Frame<'_>>> {
        let none = proto::Extension::default();
        let extension = self.file.extension.as_ref().unwrap_or(&none);
        let function = |(index, stored): (usize, &proto::Function)| {
            let name = if stored.name == 0 { stored.system_name } else { stored.name };
            let name = self.string(*extension.function_names.get(index).unwrap_or(&name))?;
            let file = self.string(stored.filename)?;
            let kind = match extension.function_kinds.get(index) {
                Some(&kind) => Kind::from_name(self.string(kind)?),
                None if file.ends_with(".s") && name.contains('.') => Kind::Go,
                None => Kind::of_source(file),
            };
            let line = stored.start_line.try_into().ok().filter(|&line| line > 0);
            let defined_in = match extension.function_files.get(index) {
                Some(&defined_in) => Some(self.string(defined_in)?),
                None => Some(file).filter(|_| line.is_some() && !kind.is_script()),
            };
            let definition = Definition { file: defined_in, line };
            Ok((stored.id, Frame { kind, file: Some(file), definition, ..Frame::named(name) }))
        };
        self.file.functions.iter().enumerate().map(function).collect()
    }

    /// The frames of each location by its ID, outermost first.
    fn locations(&self, profile: &mut Profile) -> Result<FxHashMap<u64, Vec<FrameId>>> {
        let extension = self.file.extension.as_ref();
        let mut mappings = FxHashMap::default();
        for (index, mapping) in self.file.mappings.iter().enumerate() {
            let module = Module {
                path: self.string(mapping.filename)?.to_owned(),
                build_id: Some(self.string(mapping.build_id)?.to_owned())
                    .filter(|id| !id.is_empty()),
                by_file_offset: !extension
                    .is_some_and(|e| e.elf_address_mappings.contains(&mapping.id)),
                base: extension.and_then(|e| e.mapping_bases.get(index).copied()).unwrap_or(0),
            };
            if !module.path.is_empty() || module.build_id.is_some() {
                let in_kernel = extension.is_none() && module.path.starts_with("[kernel");
                let bias = mapping.file_offset.wrapping_sub(mapping.memory_start);
                mappings.insert(mapping.id, (profile.insert_module(module), bias, in_kernel));
            }
        }
        let functions = self.functions()?;
        let mut locations = FxHashMap::default();
        for location in &self.file.locations {
            let mapping = mappings.get(&location.mapping_id).copied();
            let (module, bias, in_kernel) =
                mapping.map_or((None, 0, false), |m| (Some(m.0), m.1, m.2));
            let address = (location.address != 0).then(|| location.address.wrapping_add(bias));
            let unnamed = placeholder(module.map(|id| profile.module(id)), address);
            let mut add = |frame: Frame<'_>| {
                let kind = if in_kernel { Kind::Kernel } else { frame.kind };
                let function = frame.function.filter(|&name| name != unnamed);
                profile.add_frame(Frame { function, kind, module, address, ..frame })
            };
            let mut frames = Vec::new();
            for proto::Line { function_id: id, line } in location.lines.iter().rev() {
                let function =
                    functions.get(id).ok_or_else(|| damaged(format!("it lacks function {id}")))?;
                frames.push(add(Frame {
                    line: (*line).try_into().ok(),
                    inlined: !frames.is_empty(),
                    ..*function
                }));
            }
            if frames.is_empty() {
                frames.push(add(Frame::default()));
            }
            locations.insert(location.id, frames);
        }
        Ok(locations)
    }

    fn labels(&self, stored: &[proto::Label], profile: &mut Profile) -> Result<LabelsId> {
        let label = |label: &proto::Label| {
            let value = match label.text {
                0 => Cow::from(label.number.to_string()),
                text => self.string(text)?.into(),
            };
            Ok((self.string(label.key)?, value))
        };
        let labels: Vec<_> = stored.iter().map(label).collect::<Result<_>>()?;
        Ok(profile.add_labels(labels.iter().map(|(key, value)| (*key, &**value))))
    }
}

fn timeline(stored: &proto::Timeline, indices: &[usize]) -> Result<Timeline> {
    let mut timeline = Timeline::with_width(Duration::from_nanos(stored.bucket_nanos));
    for ((&bucket, &sample), &weight) in
        stored.buckets.iter().zip(&stored.samples).zip(&stored.weights)
    {
        let sample = indices
            .get(sample as usize)
            .ok_or_else(|| damaged("its timeline names a missing sample"))?;
        timeline.add(
            Duration::from_nanos(stored.bucket_nanos.saturating_mul(bucket.into())),
            *sample,
            weight,
        );
    }
    let memory = |width| Levels::from_parts(Duration::from_nanos(width), stored.memory.clone());
    timeline.memory = stored.memory_nanos.map(memory);
    Ok(timeline)
}
