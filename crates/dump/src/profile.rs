//! A snapshot as a profile, in which each thread counts once.

use unspool_profile::{self as profile, Kind, Metric, Profile, Unit};

use crate::{Incomplete, Module, Snapshot};

impl Snapshot {
    /// The metrics of [`Self::to_profile`].
    pub fn metrics() -> [Metric; 1] {
        [Metric::new("threads", Unit::Count)]
    }

    /// One sample for each thread that has not exited, with its kernel frames.
    pub fn to_profile(&self) -> Profile {
        let mut profile = Profile::new(Self::metrics());
        profile.title = self.command_line.clone();
        let add_module = |profile: &mut Profile, module: &Module| {
            profile.add_module(&module.path, module.build_id.as_deref())
        };
        if let Some(executable) = self.modules.0.iter().find(|module| module.is_executable) {
            add_module(&mut profile, executable);
        }
        for stack in
            self.threads.iter().filter(|stack| stack.incomplete != Some(Incomplete::Exited))
        {
            let mut frames = Vec::new();
            for frame in stack.frames.iter().rev() {
                let module = frame.module.as_ref().map(|module| add_module(&mut profile, module));
                frames.push(
                    profile.add_frame(profile::Frame {
                        function: frame.source.function.as_deref(),
                        file: frame.source.file.as_deref(),
                        line: frame.source.line,
                        inlined: frame.source.inlined,
                        kind: frame.kind,
                        module,
                        address: Some(frame.module_address.unwrap_or(frame.address.0))
                            .filter(|_| !frame.kind.is_script()),
                    }),
                );
            }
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
        profile
    }
}
