//! Counts by call path, as a [`Profile`].

use rustc_hash::FxHashMap;
use unspool_count_protocol::{FunctionId, ObjectId};
use unspool_profile::{Definition, Frame, FrameId, Kind, Metric, Profile, Unit, label};

use super::Process;
use crate::code::Catalog;

/// The one metric of a count's profiles.
pub fn metric() -> Metric {
    Metric::new("instructions", Unit::Instructions)
}

pub fn add(profile: &mut Profile, process: &Process, catalog: &mut Catalog) {
    let paths = &process.tally.paths;
    let entries: Vec<_> = paths.keys().map(|&(_, id)| catalog.function(id).entry).collect();
    catalog.look_up(entries);
    let pid = process.pid.to_string();
    let labels = profile.add_labels([(label::PID, &*pid), (label::PROCESS, process.name())]);

    let mut frames = FxHashMap::default();
    for (&last, &own) in paths.iter().filter(|&(_, &own)| own > 0) {
        let parent = |&(parent, _): &(Option<usize>, _)| Some(*paths.get_index(parent?)?.0);
        let mut functions: Vec<_> =
            std::iter::successors(Some(last), parent).map(|it| it.1).collect();
        let overflowed = functions.pop_if(|root| *root == FunctionId::OVERFLOW);
        let stack: Vec<_> = (functions.into_iter().rev())
            .map(|id| *frames.entry(id).or_insert_with(|| add_frame(profile, catalog, id)))
            .collect();
        let stack = profile.add_stack(stack, overflowed.map(|_| "too many paths"));
        profile.add_sample(stack, labels, &[own.try_into().unwrap_or(i64::MAX)]);
    }
}

fn add_frame(profile: &mut Profile, catalog: &Catalog, id: FunctionId) -> FrameId {
    let function = catalog.function(id);
    let object = catalog.object(function.entry.object());
    let sources = catalog.sources(function.entry);
    let (file, defined) = (sources.outer.file, sources.definition);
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
