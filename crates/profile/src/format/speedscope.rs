//! speedscope's format, which py-spy, rbspy and dotnet-trace write. Each of its profiles is a thread.

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use crate::input::Budget;
use crate::input::amount::{self, Amount, ONE};
use crate::model::{IndexMap, IndexSet};
use crate::{Frame, FrameId, Kind, LabelsId, Metric, Profile, ReadError, Timeline, Unit, label};

#[derive(Deserialize)]
struct File {
    name: Option<String>,
    shared: Shared,
    profiles: Vec<Track>,
}

#[derive(Deserialize)]
struct Shared {
    frames: Vec<Place>,
}

#[derive(Deserialize)]
struct Place {
    name: String,
    file: Option<String>,
    line: Option<i64>,
}

#[derive(Deserialize)]
struct Track {
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    unit: String,
    #[serde(default)]
    samples: Vec<Vec<usize>>,
    #[serde(default)]
    weights: Vec<Number>,
    #[serde(default)]
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: Step,
    frame: usize,
    at: Number,
}

#[derive(Deserialize, PartialEq)]
enum Step {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}

/// dotnet-trace has written its numbers as strings.
#[derive(Deserialize)]
#[serde(untagged)]
enum Number {
    Plain(f64),
    Quoted(String),
}

fn damaged(cause: impl ToString) -> ReadError {
    ReadError::damaged("speedscope", cause)
}

pub fn read(text: &str, limit: u64) -> Result<Profile, ReadError> {
    let File { name, shared, profiles } = serde_json::from_str(text).map_err(damaged)?;
    let mut reader = Reader::default();
    profiles.iter().try_for_each(|track| reader.track(track))?;
    if reader.metrics.is_empty() {
        return Err(ReadError::Empty);
    }
    let mut profile = reader.finish(&shared.frames, &profiles, limit)?;
    profile.title = name.unwrap_or_default();
    Ok(profile)
}

/// A call: its caller among [`Reader::calls`], and its frame.
type Call = (Option<usize>, usize);

#[derive(Default)]
struct Reader {
    metrics: Vec<Metric>,
    calls: IndexSet<Call>,
    /// By the innermost call, the track's number and the metric.
    costs: IndexMap<(Option<usize>, usize, usize), Amount>,
    tracks: usize,
    /// By the indices of `costs`. Samples have lengths but no times, so only events give one.
    timeline: Timeline,
    has_gaps_in_time: bool,
}

impl Reader {
    fn track(&mut self, track: &Track) -> Result<(), ReadError> {
        let unit = Unit::from_name(&track.unit);
        let (metric, scale) = match (unit.nanoseconds(), &*track.unit) {
            (Some(length), _) => (Metric::new("time", Unit::Nanoseconds), length as f64),
            (_, "bytes") => (Metric::new("bytes", Unit::Bytes), 1.0),
            (_, "none") => (Metric::samples(), 1.0),
            _ => return Err(newer("unit", &track.unit)),
        };
        let is_time = metric.unit == Unit::Nanoseconds;
        if !self.metrics.contains(&metric) {
            self.metrics.push(metric.clone());
        }
        let metric = self.metrics.iter().position(|it| *it == metric).unwrap_or_default();
        let amount = |number: &Number| {
            let value = match number {
                Number::Plain(value) => Some(*value),
                Number::Quoted(text) => text.parse().ok(),
            };
            let value = value.map(|it| it * scale).filter(|it| it.abs() < i64::MAX as f64);
            let value =
                value.ok_or_else(|| damaged("a weight or a time is no number, or too large"))?;
            Ok(if is_time {
                value.round() as Amount * ONE
            } else {
                (value * ONE as f64).round() as Amount
            })
        };
        match &*track.kind {
            "sampled" => self.samples(track, metric, amount)?,
            "evented" => self.events(track, metric, amount)?,
            kind => return Err(newer("type of profile", kind)),
        }
        self.has_gaps_in_time |= !is_time || track.kind == "sampled";
        self.tracks += 1;
        Ok(())
    }

    fn samples(
        &mut self,
        track: &Track,
        metric: usize,
        amount: impl Fn(&Number) -> Result<Amount, ReadError>,
    ) -> Result<(), ReadError> {
        if track.samples.len() != track.weights.len() {
            return Err(damaged("its samples and its weights differ in number"));
        }
        for (frames, weight) in track.samples.iter().zip(&track.weights) {
            let call = |caller, &frame| Some(self.calls.insert_full((caller, frame)).0);
            let leaf = frames.iter().fold(None, call);
            *self.costs.entry((leaf, self.tracks, metric)).or_default() += amount(weight)?;
        }
        Ok(())
    }

    fn events(
        &mut self,
        track: &Track,
        metric: usize,
        amount: impl Fn(&Number) -> Result<Amount, ReadError>,
    ) -> Result<(), ReadError> {
        let (mut open, mut last) = (None::<usize>, None);
        for Event { kind, frame, at } in &track.events {
            let now = amount(at)?;
            let before = last.replace(now).unwrap_or(now);
            if now < before {
                return Err(damaged("its events are not in order of time"));
            }
            if open.is_some() && now > before {
                let entry = self.costs.entry((open, self.tracks, metric));
                let time = |at: Amount| Duration::from_nanos((at / ONE).max(0) as u64);
                let weight = ((now - before) / ONE) as u64;
                self.timeline.add_span(time(before)..time(now), entry.index(), weight);
                *entry.or_default() += now - before;
            }
            open = match open.map(|call| self.calls[call]) {
                _ if *kind == Step::Open => Some(self.calls.insert_full((open, *frame)).0),
                Some((caller, own)) if own == *frame => caller,
                _ => return Err(damaged(format!("frame {frame} closes, and is not the open one"))),
            };
        }
        open.map_or(Ok(()), |_| Err(damaged("a frame never closes")))
    }

    fn finish(
        mut self,
        places: &[Place],
        tracks: &[Track],
        limit: u64,
    ) -> Result<Profile, ReadError> {
        for (index, metric) in self.metrics.iter_mut().enumerate() {
            let own = self.costs.iter().filter(|(key, _)| key.2 == index);
            metric.decimals = amount::decimals(own.map(|(_, &cost)| cost));
        }
        let (mut profile, mut budget) = (Profile::new(self.metrics.clone()), Budget::new(limit));
        let frames = Vec::from_iter(places.iter().map(|place| profile.add_frame(place.frame())));
        let (mut indices, mut labels) = (Vec::new(), FxHashMap::<_, LabelsId>::default());
        for (&(leaf, track, metric), &cost) in &self.costs {
            let calls = std::iter::successors(leaf, |&call| self.calls[call].0);
            let stack: Option<Vec<FrameId>> =
                calls.map(|call| frames.get(self.calls[call].1).copied()).collect();
            let stack = stack.ok_or_else(|| damaged("a stack has a frame that the file lacks"))?;
            budget.keep(&stack[..])?;
            let stack = profile.add_stack(stack.into_iter().rev(), None);
            let name = tracks[track].name.as_deref().unwrap_or_default();
            let labels =
                *labels.entry(track).or_insert_with(|| profile.add_labels([(label::THREAD, name)]));
            let mut values = vec![0; self.metrics.len()];
            values[metric] = amount::value(cost, self.metrics[metric].decimals);
            indices.push(profile.add_sample(stack, labels, &values));
        }
        // Times may count from any moment, and those since an epoch leave one bucket for everything.
        let starts_early = self.timeline.cells().first().is_some_and(|first| first.0 < 2048);
        if !self.has_gaps_in_time && starts_early {
            profile.timeline = Some(self.timeline.renumber(|old| Some(indices[old])));
        }
        Ok(profile)
    }
}

fn newer(what: &str, name: &str) -> ReadError {
    ReadError::Unsupported(format!(
        "a speedscope file with the unknown {what} {name:?}, perhaps of a newer version"
    ))
}

impl Place {
    fn frame(&self) -> Frame<'_> {
        let (file, line) = (self.file.as_deref(), self.line.and_then(|line| line.try_into().ok()));
        Frame {
            file,
            line,
            kind: Kind::of_source(file.unwrap_or_default()),
            ..Frame::named(&self.name)
        }
    }
}
