//! Counts by call path, as a [`Profile`].

use rustc_hash::FxHashMap;
use unspool_count_protocol::{ALL_THREADS, Costs, Event, FunctionId, ObjectId, Settings};
use unspool_profile::{Definition, Frame, FrameId, Kind, Metric, Profile, Unit, label};

use super::Process;
use super::tally::Tally;
use crate::code::Catalog;

/// The metrics of a count's profiles, which are those that reading its Callgrind file gives.
pub fn metrics(settings: &Settings) -> Vec<Metric> {
    let metric = |event: Event| match (event, time_unit(event, settings)) {
        (Event::Ir, _) => Metric::new("instructions", Unit::Instructions),
        (_, Some(unit)) => Metric::new(event.name(), unit),
        (_, None) => Metric::new(event.name(), Unit::Other(event.name().to_owned())),
    };
    settings.events().into_iter().map(metric).collect()
}

/// The unit of `event`, if it is a time.
pub fn time_unit(event: Event, settings: &Settings) -> Option<Unit> {
    let unit = match settings.system_time_unit? {
        1 => Unit::Nanoseconds,
        1000 => Unit::Microseconds,
        _ => Unit::Other("milliseconds".to_owned()),
    };
    matches!(event, Event::SysTime | Event::SysCpuTime).then_some(unit)
}

/// Adds what one thread of `process` has counted, or all of them.
pub fn add(
    profile: &mut Profile,
    process: &Process,
    (thread, tally): (u32, &Tally),
    events: &[Event],
    catalog: &mut Catalog,
) {
    let paths = &tally.paths;
    let entries: Vec<_> = paths.keys().map(|&(_, id)| catalog.function(id).entry).collect();
    catalog.look_up(entries);
    let pid = process.pid.to_string();
    let thread = (thread != ALL_THREADS).then(|| format!("thread {thread}"));
    let thread = thread.as_deref().map(|thread| (label::THREAD, thread));
    let labels = [(label::PID, &*pid), (label::PROCESS, process.name())];
    let labels = profile.add_labels(labels.into_iter().chain(thread));

    let mut frames = FxHashMap::default();
    for (&last, &own) in paths.iter().filter(|&(_, &own)| own != Costs::ZERO) {
        let parent = |&(parent, _): &(Option<usize>, _)| Some(*paths.get_index(parent?)?.0);
        let mut functions: Vec<_> =
            std::iter::successors(Some(last), parent).map(|it| it.1).collect();
        let overflowed = functions.pop_if(|root| *root == FunctionId::OVERFLOW);
        let stack: Vec<_> = (functions.into_iter().rev())
            .map(|id| *frames.entry(id).or_insert_with(|| add_frame(profile, catalog, id)))
            .collect();
        let stack = profile.add_stack(stack, overflowed.map(|_| "too many paths"));
        let values = events.iter().map(|&event| own[event].try_into().unwrap_or(i64::MAX));
        profile.add_sample(stack, labels, &Vec::from_iter(values));
    }
}

fn add_frame(profile: &mut Profile, catalog: &Catalog, id: FunctionId) -> FrameId {
    let function = catalog.function(id);
    let object = catalog.object(function.entry.object());
    let sources = catalog.sources(function.entry);
    let (file, defined) = (&sources.outer.file, &sources.definition);
    let definition = Definition { file: defined.file.as_deref(), line: Some(defined.line) };
    let is_go = |file: &str| object.layout.is_go && (file.ends_with(".go") || file.ends_with(".s"));
    let (kind, module) = match function.entry.object() {
        _ if id == FunctionId::RECURSION => (Kind::default(), None),
        ObjectId::ANONYMOUS => (Kind::Jit, None),
        _ => (
            if file.as_deref().is_some_and(is_go) { Kind::Go } else { Kind::Native },
            Some(profile.add_module(&object.path, object.build_id.as_deref())),
        ),
    };
    profile.add_frame(Frame {
        file: file.as_deref(),
        definition,
        kind,
        module,
        ..Frame::named(&function.name)
    })
}
