//! Frames grouped into functions, whatever their lines and addresses.

use std::borrow::Cow;

use super::namesakes::{self, Evidence, Origin};
use crate::model::{IndexMap, IndexSet};
use crate::{Frame, FrameId, Kind, Profile};

/// A profile's functions, numbered from zero. Each is shown under a name that no other has.
pub(crate) struct Functions<'a> {
    profile: &'a Profile,
    by_name: IndexMap<String, Function<'a>>,
    of_frame: Vec<u32>,
}

struct Function<'a> {
    first_frame: FrameId,
    origin: Origin<'a>,
    /// What tells it from its namesakes in the profile, if it has any.
    label: Cow<'a, str>,
}

impl<'a> Functions<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        // A seat is a name, with one piece of evidence for it.
        let (mut names, mut seats) = (IndexSet::default(), IndexSet::default());
        let seat = |id| {
            let kind = profile.frame(id).kind;
            let name =
                names.insert_full((profile.name(id), kind.is_script(), kind == Kind::Kernel));
            seats.insert_full((name.0, Evidence::of(profile, id))).0
        };
        let seat_of_frame: Vec<_> = profile.frame_ids().map(seat).collect();

        let mut members = Vec::from_iter(seats.iter().map(|it| (it.1.origin(), Cow::from(""))));
        let mut in_order = Vec::from_iter(0..seats.len());
        in_order.sort_by_key(|&seat| seats[seat].0);
        for shared in in_order.chunk_by(|&a, &b| seats[a].0 == seats[b].0).filter(|it| it.len() > 1)
        {
            let evidence: Vec<_> = shared.iter().map(|&seat| seats[seat].1).collect();
            let (_, is_script, _) = names[seats[shared[0]].0];
            shared
                .iter()
                .zip(tell_apart(&evidence, is_script))
                .for_each(|(&at, it)| members[at] = it);
        }

        let mut by_name = IndexMap::with_capacity_and_hasher(names.len(), Default::default());
        let mut numbers = vec![None; seats.len()];
        let number = |(id, seat): (FrameId, usize)| {
            *numbers[seat].get_or_insert_with(|| {
                let (origin, label) = std::mem::take(&mut members[seat]);
                let name = shown_name(&profile.frame(id), &names[seats[seat].0].0, origin, &label);
                let entry = by_name.entry(name);
                let number = entry.index() as u32;
                entry.or_insert(Function { first_frame: id, origin, label });
                number
            })
        };
        let of_frame = profile.frame_ids().zip(seat_of_frame).map(number).collect();
        Self { profile, by_name, of_frame }
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn of_frame(&self, frame: FrameId) -> usize {
        self.of_frame[frame.index()] as usize
    }

    pub fn name(&self, function: usize) -> &str {
        self.by_name.get_index(function).map_or("", |(name, _)| name)
    }

    /// Each function's name, and one of its frames.
    pub fn iter(&self) -> impl Iterator<Item = (&str, FrameId)> {
        self.by_name.iter().map(|(name, function)| (name.as_str(), function.first_frame))
    }

    /// The name that a function would be shown under if it had no namesake.
    pub fn plain_name(&self, function: usize) -> String {
        let Function { first_frame: id, origin, .. } = self.by_name[function];
        shown_name(&self.profile.frame(id), &self.profile.name(id), origin, "")
    }

    pub fn origin(&self, function: usize) -> Origin<'a> {
        self.by_name[function].origin
    }

    /// A frame's name for tools that know a function by its name alone. It is [`Profile::name`],
    /// with a label only where there are namesakes.
    pub fn distinct_name(&self, frame: FrameId) -> Cow<'a, str> {
        match &*self.by_name[self.of_frame(frame)].label {
            "" => self.profile.name(frame),
            label => format!("{} ({label})", self.profile.name(frame)).into(),
        }
    }
}

/// Given the distinct evidence for one name, the origin and the label of the function that each
/// stands for.
fn tell_apart<'a>(evidence: &[Evidence<'a>], is_script: bool) -> Vec<(Origin<'a>, Cow<'a, str>)> {
    let origins: Vec<_> = match is_script {
        true => evidence.iter().map(Evidence::origin).collect(),
        false => namesakes::origins(evidence),
    };
    let mut distinct = IndexSet::default();
    let numbers: Vec<_> = origins.iter().map(|&origin| distinct.insert_full(origin).0).collect();
    let labels = namesakes::labels(&Vec::from_iter(distinct));
    origins.into_iter().zip(numbers).map(|(origin, at)| (origin, labels[at].clone())).collect()
}

fn shown_name(frame: &Frame<'_>, name: &str, origin: Origin<'_>, label: &str) -> String {
    let line = origin.line.map(|line| format!(":{line}"));
    match frame.file {
        // A script's function always shows its whole path, so only the line is left to add.
        Some(file) if frame.kind.is_script() => {
            format!("{name} ({file}{})", line.filter(|it| label.ends_with(it)).unwrap_or_default())
        }
        _ if frame.kind == Kind::Kernel => format!("{name}_[k]"),
        _ if label.is_empty() => name.to_owned(),
        _ => format!("{name} ({label})"),
    }
}
