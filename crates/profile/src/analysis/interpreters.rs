//! The frames of the interpreters that run a profile's scripts, which a script's author seldom needs.

use rustc_hash::FxHashSet;

use crate::{FrameId, Kind, ModuleId, Profile};

/// The files that run scripts: those whose code calls the outermost script frame of some stack.
pub struct Interpreters {
    modules: FxHashSet<ModuleId>,
}

impl Interpreters {
    /// Those of `profile`. There are none unless it has script frames and knows its files.
    pub fn of(profile: &Profile) -> Self {
        let runner = |stack: &[FrameId]| {
            let first = stack.iter().position(|&id| profile.frame(id).kind.is_script())?;
            let mut callers = stack[..first].iter().rev().map(|&id| profile.frame(id));
            callers.find(|caller| caller.kind == Kind::Native)?.module
        };
        let has_scripts = profile.frame_ids().any(|id| profile.frame(id).kind.is_script());
        let complete = (profile.samples().take_while(|_| has_scripts))
            .filter(|sample| profile.incomplete_reason(sample.stack).is_none());
        Self { modules: complete.filter_map(|it| runner(profile.stack(it.stack))).collect() }
    }

    /// Whether a frame is an interpreter's own.
    pub fn owns(&self, profile: &Profile, id: FrameId) -> bool {
        let frame = profile.frame(id);
        frame.kind == Kind::Native && frame.module.is_some_and(|it| self.modules.contains(&it))
    }

    /// Whether scripts run in most of `metric`, so that the profile reads better without these frames.
    pub fn dominate(&self, profile: &Profile, metric: usize) -> bool {
        let in_scripts = || -> i64 {
            let samples =
                profile.samples().filter(|it| runs_script(profile, profile.stack(it.stack)));
            samples.map(|sample| sample.values[metric].abs()).sum()
        };
        !self.modules.is_empty() && in_scripts() > profile.size(metric) / 2
    }

    /// Hides these frames in each stack that runs a script. An interpreter's other work, such as
    /// its start, keeps them, and so does that of a program which has one built in.
    pub fn fold(&self, profile: &mut Profile) {
        profile.hide(|profile, stack| {
            let is_folded = runs_script(profile, stack);
            stack.iter().map(|&id| is_folded && self.owns(profile, id)).collect()
        });
    }
}

fn runs_script(profile: &Profile, stack: &[FrameId]) -> bool {
    stack.iter().any(|&id| profile.frame(id).kind.is_script())
}
