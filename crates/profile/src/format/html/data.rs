//! A profile as `viewer/src/data.js` reads it: names as JSON, and numbers packed inside that.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::encode_varint;
use serde_json::json;

use crate::analysis::Functions;
use crate::model::IndexSet;
use crate::text::{outline, printable};
use crate::{Diff, LabelsId, Metric, Profile, Timeline};

/// A function, a file and a line. Addresses are left out, so many frames share one.
type Place<'a> = (usize, &'a str, u32);

pub fn json(profile: &Profile, metric: usize, diff: Option<&Diff>) -> io::Result<String> {
    let functions = Functions::of(profile);
    let mut places = IndexSet::<Place<'_>>::default();
    let place_of = |id| {
        let frame = profile.frame(id);
        let place = (functions.of_frame(id), frame.file.unwrap_or(""), frame.line.unwrap_or(0));
        places.insert_full(place).0
    };
    let place_of: Vec<_> = profile.frame_ids().map(place_of).collect();
    let files: IndexSet<_> = places.iter().map(|place| place.1).collect();
    let label_sets: IndexSet<_> = profile.samples().map(|sample| sample.labels).collect();

    let frames = || functions.iter().map(|(_, id)| profile.frame(id));
    let kinds = frames()
        .map(|f| if f.incomplete_reason().is_some() { "incomplete" } else { f.kind.name() });
    let labels =
        |&id| Vec::from_iter(profile.labels(id).map(|(k, v)| [printable(k), printable(v)]));
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    let data = json!({
        "title": printable(&profile.title),
        "notes": Vec::from_iter(profile.notes.iter().map(|note| printable(note))),
        "metrics": Vec::from_iter(profile.metrics().iter().map(describe)),
        "metric": metric,
        "start": seconds(profile.start.and_then(|start| start.duration_since(UNIX_EPOCH).ok())),
        "period": seconds(profile.period),
        "duration": seconds(profile.duration),
        "bucket": seconds(profile.timeline.as_ref().map(Timeline::width)),
        "end": seconds(profile.end()),
        "sampling": profile.sampling.map(|s| json!({ "lost": s.lost, "walks": s.walks, "inKernel": s.walks_in_kernel })),
        "diff": diff.map(|diff| json!({ "sampleSizes": diff.sample_sizes })),
        "names": Vec::from_iter(functions.iter().map(|(name, _)| printable(name))),
        "outlines": Vec::from_iter(functions.iter().map(|(name, _)| outline_if_shorter(name))),
        "kinds": Vec::from_iter(kinds),
        "moduleOf": Vec::from_iter(frames().map(|frame| frame.module.map(|id| id.index()))),
        "modules": Vec::from_iter(profile.modules().map(|module| printable(&module.path))),
        "files": Vec::from_iter(files.iter().map(|file| printable(file))),
        "places": Vec::from_iter(places.iter().map(|&(f, file, line)| (f, files.get_index_of(file), line))),
        "labelSets": Vec::from_iter(label_sets.iter().map(labels)),
        "packed": packed(profile, &place_of, &label_sets)?,
    });
    Ok(data.to_string())
}

fn outline_if_shorter(name: &str) -> Option<String> {
    Some(outline(name)).filter(|outline| outline != name).map(|outline| printable(&outline).into())
}

fn describe(metric: &Metric) -> serde_json::Value {
    json!({
        "name": printable(&metric.name),
        "unit": metric.unit.to_string(),
        "scale": metric.in_units(1),
        "nanoseconds": metric.unit.nanoseconds(),
    })
}

/// The samples and the timeline as gzipped LEB128 numbers, which load far faster than JSON.
fn packed(
    profile: &Profile,
    place_of: &[usize],
    label_sets: &IndexSet<LabelsId>,
) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut put = |number: u64| encode_varint(number, &mut bytes);
    let cells = profile.timeline.as_ref().map(Timeline::cells).unwrap_or_default();
    put(profile.samples().len() as u64);
    put(profile.samples().map(|sample| profile.stack(sample.stack).len() as u64).sum());
    put(cells.len() as u64);
    for sample in profile.samples() {
        put(label_sets.get_index_of(&sample.labels).unwrap_or(0) as u64);
        for value in sample.values {
            put(value.unsigned_abs());
            put(value.is_negative().into());
        }
        let stack = profile.stack(sample.stack);
        put(stack.len() as u64);
        stack.iter().for_each(|frame| put(place_of[frame.index()] as u64));
    }
    for (bucket, sample, weight) in cells {
        [bucket.into(), sample as u64, weight].into_iter().for_each(&mut put);
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(3));
    gzip.write_all(&bytes)?;
    Ok(BASE64_STANDARD.encode(gzip.finish()?))
}
