//! A profile as `viewer/src/data.js` reads it: names as JSON, and numbers packed inside that.

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use super::code;
use super::packed::packed;
use crate::analysis::Functions;
use crate::model::IndexSet;
use crate::text::{outline, printable};
use crate::transform::frames::{HIDDEN, leaves_gaps};
use crate::{Diff, FrameId, Interpreters, Kind, Metric, Profile, Timeline};

/// A function, a file, a line, whether it is inlined, and an instruction in the function's listing.
/// Addresses are left out, so many frames share one.
type Place<'a> = (usize, &'a str, u32, bool, Option<usize>);

pub fn json(profile: &Profile, metric: usize, diff: Option<&Diff>) -> io::Result<String> {
    let functions = Functions::of(profile);
    let mut places = IndexSet::<Place<'_>>::default();
    let place_of = |id| {
        let frame = profile.frame(id);
        let (function, line) = (functions.of_frame(id), frame.line.unwrap_or(0));
        let listing = profile.listings.as_ref().and_then(|all| all.get(functions.name(function)));
        let instruction = listing.and_then(|listing| listing.instruction_of(&frame));
        places.insert_full((function, frame.file.unwrap_or(""), line, frame.inlined, instruction)).0
    };
    let place_of: Vec<_> = profile.frame_ids().map(place_of).collect();
    let function_of = Vec::from_iter(places.iter().map(|place| place.0));
    let files: IndexSet<_> = places.iter().map(|place| place.1).collect();
    let label_sets: IndexSet<_> = profile.samples().map(|sample| sample.labels).collect();

    let frames = || functions.iter().map(|(_, id)| profile.frame(id));
    let kinds = frames()
        .map(|f| if f.incomplete_reason().is_some() { "incomplete" } else { f.kind.name() });
    let labels =
        |&id| Vec::from_iter(profile.labels(id).map(|(k, v)| [printable(k), printable(v)]));
    let interpreters = Interpreters::of(profile);
    let those = |test: &dyn Fn(FrameId) -> bool| {
        Vec::from_iter(functions.iter().enumerate().filter(|(_, it)| test(it.1)).map(|it| it.0))
    };
    let place = |&(function, file, line, inlined, instruction): &Place<'_>| {
        let instruction = instruction.map_or(-1, |index| index as i64);
        (function, files.get_index_of(file), line, u8::from(inlined), instruction)
    };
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
        "memory": (profile.timeline.as_ref().and_then(|timeline| timeline.memory.as_ref()))
            .map(|memory| json!({ "width": memory.width.as_secs_f64(), "highest": memory.highest })),
        "end": seconds(profile.end()),
        "sampling": profile.sampling.map(|s| json!({ "lost": s.lost, "walks": s.walks, "inKernel": s.walks_in_kernel })),
        "diff": diff.map(|diff| json!({ "sampleSizes": diff.sample_sizes })),
        "names": Vec::from_iter(functions.iter().map(|(name, _)| printable(name))),
        "outlines": Vec::from_iter(functions.iter().map(|(name, _)| outline_if_shorter(name))),
        "estimated": Vec::from_iter((0..functions.len()).filter(|&it| profile.estimated.contains(functions.name(it)))),
        "kinds": Vec::from_iter(kinds),
        "palette": Kind::ALL.map(|kind| (kind.name(), kind.facts().label, kind.facts().hue)),
        "moduleOf": Vec::from_iter(frames().map(|frame| frame.module.map(|id| id.index()))),
        "modules": Vec::from_iter(profile.modules().map(|module| printable(&module.path))),
        "files": Vec::from_iter(files.iter().map(|file| printable(file))),
        "places": Vec::from_iter(places.iter().map(place)),
        "scripts": those(&|id| profile.frame(id).kind.is_script()),
        "interpreter": those(&|id| interpreters.owns(profile, id)),
        "isMostlyScript": interpreters.dominate(profile, metric),
        "gaps": those(&|id| profile.frame(id).incomplete_reason().is_some_and(leaves_gaps)),
        "hidden": HIDDEN,
        "listings": code::json(profile, &functions),
        "labelSets": Vec::from_iter(label_sets.iter().map(labels)),
        "packed": packed(profile, &place_of, &function_of, &label_sets)?,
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
