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
        let mut groups = IndexMap::<_, IndexSet<_>>::default();
        let seat = |id| {
            let kind = profile.frame(id).kind;
            let entry = groups.entry((profile.name(id), kind.is_script(), kind == Kind::Kernel));
            (entry.index(), entry.or_default().insert_full(Evidence::of(profile, id)).0)
        };
        let seats: Vec<_> = profile.frame_ids().map(seat).collect();
        let mut groups: Vec<_> = (groups.into_iter())
            .map(|((_, is_script, _), evidence)| Group::new(evidence, is_script))
            .collect();

        let mut by_name = IndexMap::default();
        let number = |(id, (group, seat)): (FrameId, (usize, usize))| {
            let group: &mut Group<'a> = &mut groups[group];
            let member = &mut group.members[group.member_of_evidence[seat]];
            *member.number.get_or_insert_with(|| {
                let (origin, label) = (member.origin, member.label.clone());
                let name = shown_name(&profile.frame(id), &profile.name(id), origin, &label);
                let entry = by_name.entry(name);
                let number = entry.index() as u32;
                entry.or_insert(Function { first_frame: id, origin, label });
                number
            })
        };
        let of_frame = profile.frame_ids().zip(seats).map(number).collect();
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

/// The functions that share one name.
struct Group<'a> {
    members: Vec<Member<'a>>,
    member_of_evidence: Vec<usize>,
}

struct Member<'a> {
    origin: Origin<'a>,
    label: Cow<'a, str>,
    number: Option<u32>,
}

impl<'a> Group<'a> {
    fn new(evidence: IndexSet<Evidence<'a>>, is_script: bool) -> Self {
        let evidence = Vec::from_iter(evidence);
        let origins = match is_script {
            true => evidence.iter().map(Evidence::origin).collect(),
            false => namesakes::origins(&evidence),
        };
        let mut distinct = IndexSet::default();
        let member_of_evidence = origins.into_iter().map(|it| distinct.insert_full(it).0).collect();
        let distinct = Vec::from_iter(distinct);
        let members = (namesakes::labels(&distinct).into_iter().zip(distinct))
            .map(|(label, origin)| Member { origin, label, number: None });
        Self { members: members.collect(), member_of_evidence }
    }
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
