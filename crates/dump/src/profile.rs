//! A snapshot as a profile, in which each thread counts once.

use std::sync::Arc;

use unspool_profile::{self as profile, FrameId, Kind, Metric, ModuleId, Profile, Unit, label};

use crate::{Frame, Incomplete, Module, ParkedStack, Snapshot};

impl Snapshot {
    /// The metrics of [`Self::to_profile`].
    pub fn metrics() -> [Metric; 1] {
        [Metric::new("threads", Unit::Count)]
    }

    /// One sample for each thread that has not exited, with its kernel frames, and one for each
    /// parked stack.
    pub fn to_profile(&self) -> Profile {
        let mut profile = Profile::new(Self::metrics());
        profile.title = self.command_line.clone();
        if let Some(executable) = self.modules.0.iter().find(|module| module.is_executable) {
            add_module(&mut profile, executable);
        }
        for stack in
            self.threads.iter().filter(|stack| stack.incomplete != Some(Incomplete::Exited))
        {
            let mut frames = add_frames(&mut profile, &stack.frames);
            for function in stack.thread.kernel_stack.iter().rev() {
                let frame =
                    profile::Frame { kind: Kind::Kernel, ..profile::Frame::named(function) };
                frames.push(profile.add_frame(frame));
            }
            let id = profile.add_stack(frames, stack.incomplete.map(Incomplete::name));
            let name = stack.thread.name.as_deref().unwrap_or(&self.name);
            let thread =
                profile::Thread { pid: self.pid, tid: stack.thread.tid, process: &self.name, name };
            let state = stack.thread.state.map(|state| state.to_string());
            let labels = profile.add_thread(thread, state.as_deref().map(|state| ("state", state)));
            profile.add_sample(id, labels, &[1]);
        }
        let pid = self.pid.to_string();
        for ParkedStack { parked, frames, incomplete, .. } in &self.parked {
            let frames = add_frames(&mut profile, frames);
            let id = profile.add_stack(frames, incomplete.map(Incomplete::name));
            // Without an ID among the labels, equal stacks make one sample.
            let labels = profile.add_labels([
                (label::PID, pid.as_str()),
                (label::PROCESS, &self.name),
                ("parked", parked.kind),
                ("name", parked.name.as_deref().unwrap_or_default()),
                ("state", parked.state.as_deref().unwrap_or_default()),
            ]);
            profile.add_sample(id, labels, &[1]);
        }
        profile
    }
}

fn add_module(profile: &mut Profile, module: &Module) -> ModuleId {
    profile.add_module_at(&module.path, module.build_id.as_deref(), module.base)
}

/// Returns them root first.
fn add_frames(profile: &mut Profile, frames: &[Arc<Frame>]) -> Vec<FrameId> {
    let add = |frame: &Arc<Frame>| {
        let module = frame.module.as_ref().map(|module| add_module(profile, module));
        let start = module.zip(frame.function_address);
        let stand_in =
            start.map(|(id, at)| profile::Module::stand_in(&profile.module(id).path, at));
        profile.add_frame(profile::Frame {
            function: frame.source.function.as_deref().or(stand_in.as_deref()),
            kind: frame.kind,
            module,
            address: Some(frame.module_address.unwrap_or(frame.address.0))
                .filter(|_| !frame.kind.is_script()),
            ..frame.source.to_frame()
        })
    };
    frames.iter().rev().map(add).collect()
}
