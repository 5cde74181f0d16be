//! One process that is being sampled.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use unspool_binary::{Arch, Root};
use unspool_runtimes::Sampled;
use unspool_symbols::{JitDump, JitProcess};
use unspool_target::{self as target, Backing, Mapping, open_mapped_file};
use unspool_unwind::{AddressSpace, Contents, Stack};

use super::files::Files;
use super::memory::LazyMemory;
use super::roots::Roots;
use super::survey::is_alive;
use crate::{Identity, Program, Thread, clock, identity};

/// How many of a process's exited threads keep their names.
const MAX_EXITING: usize = 16;

pub struct Process {
    pub program: Arc<Program>,
    pub code: unspool_runtimes::Process,
    pub memory: LazyMemory,
    /// Whether it is unspool, or a fork of it that has yet to run the command.
    pub is_unspool: bool,
    /// The name of each thread that has not exited.
    pub(super) threads: FxHashMap<u32, Arc<str>>,
    /// The last threads to exit. Each runs on in the kernel for a while, and can be sampled there.
    pub(super) exiting: VecDeque<(u32, Arc<str>)>,
    /// What its runtime was found to call each thread.
    pub(super) given_names: FxHashMap<u32, GivenName>,
    /// Its root when last seen, or its parent's.
    pub(super) root: Option<Arc<Root>>,
    /// When `/proc` was last read for it.
    pub(super) surveyed: u64,
    pub(super) parent: Option<u32>,
    pub(super) executable: Option<Arc<Path>>,
    /// With the cgroup that the kernel had named when this was worked out.
    pub(super) identity: Option<(Arc<Identity>, Option<Arc<str>>)>,
}

pub(super) struct GivenName {
    /// The kernel's name for the thread at the time. When that changes, this is out of date.
    kernels: Arc<str>,
    name: Option<Arc<str>>,
    /// How many of its samples have been in a script. Its runtime may not know it from the first.
    in_scripts: u64,
}

impl Process {
    /// One with no threads and no code.
    pub(super) fn new(program: Arc<Program>) -> Self {
        Self {
            code: unspool_runtimes::Process::new(AddressSpace::new(Arch::HOST)),
            memory: LazyMemory::new(program.pid),
            program,
            is_unspool: false,
            threads: FxHashMap::default(),
            exiting: VecDeque::new(),
            given_names: FxHashMap::default(),
            root: None,
            surveyed: 0,
            parent: None,
            executable: None,
            identity: None,
        }
    }

    /// A child as `fork` leaves it.
    pub(super) fn fork(&self, program: Arc<Program>) -> Self {
        Self {
            code: unspool_runtimes::Process::new(self.code.space.clone()),
            is_unspool: self.is_unspool,
            root: self.root.clone(),
            parent: Some(self.program.pid),
            executable: self.executable.clone(),
            ..Self::new(program)
        }
    }

    pub fn thread(&self, tid: u32) -> Thread<'_> {
        let exiting = || self.exiting.iter().find(|(id, _)| *id == tid).map(|(_, name)| name);
        let running = || self.given_name(tid)?.name.as_ref();
        let name = running().or_else(|| self.threads.get(&tid)).or_else(exiting);
        Thread {
            program: &self.program,
            tid,
            name: name.unwrap_or(&self.program.name),
            identity: self.identity.as_ref().map(|(identity, _)| identity),
        }
    }

    /// Asks the runtime what it calls the thread with this `stack`, unless that is known.
    pub fn name_thread(&mut self, tid: u32, stack: &Stack) {
        let kernels = self.threads.get(&tid).filter(|_| self.code.descriptors().is_some());
        let Some(kernels) = kernels.cloned() else { return };
        let is_new = self.given_name(tid).is_none();
        if is_new {
            self.given_names.insert(tid, GivenName { kernels, name: None, in_scripts: 0 });
        }
        let Some(given) = self.given_names.get_mut(&tid).filter(|it| it.name.is_none()) else {
            return;
        };
        let has_scripts = !stack.scripts.is_empty();
        given.in_scripts += u64::from(has_scripts);
        if is_new || has_scripts && given.in_scripts.is_power_of_two() {
            given.name = self.code.thread_name(stack, &self.memory).map(Arc::from);
        }
    }

    fn given_name(&self, tid: u32) -> Option<&GivenName> {
        self.given_names.get(&tid).filter(|it| self.threads.get(&tid) == Some(&it.kernels))
    }

    /// Returns whether the thread was known to run.
    pub(super) fn end_thread(&mut self, tid: u32) -> bool {
        let name = self.thread(tid).name.clone();
        self.given_names.remove(&tid);
        if self.threads.remove(&tid).is_none() {
            return false;
        }
        self.exiting.push_front((tid, name));
        self.exiting.truncate(MAX_EXITING);
        true
    }

    pub(super) fn is_running(&self) -> bool {
        !self.threads.is_empty()
    }

    /// Works out its identity, unless that is known and it has not moved to another `cgroup`.
    pub(super) fn identify(&mut self, cgroup: Option<&Arc<str>>) {
        if self.identity.as_ref().is_some_and(|(_, old)| cgroup.is_none() || old.as_ref() == cgroup)
        {
            return;
        }
        // If it has exited, its parent is the best guide.
        let (pid, parent) = (self.program.pid, self.parent);
        let sources =
            || [pid].into_iter().chain(parent.into_iter().filter(move |_| !is_alive(pid)));
        let path = cgroup.map(|path| path.to_string()).filter(|path| !path.is_empty());
        let path = path.or_else(|| sources().find_map(identity::cgroup_of)).unwrap_or_default();
        let environment = sources().find_map(identity::environment_of).unwrap_or_default();
        let name = if self.code.space.regions().is_empty() { "kernel" } else { &self.program.name };
        let found = Identity::new(&path, self.executable.as_deref(), &environment, name);
        self.identity = Some((Arc::new(found), cgroup.cloned()));
    }

    pub(super) fn map(
        &mut self,
        tid: u32,
        mapping: &Mapping,
        since: u64,
        files: &mut Files,
        roots: &mut Roots,
    ) {
        let (program, pid) = (&self.program, self.program.pid);
        let path =
            if let Backing::File { path, .. } = &mapping.backing { Some(path) } else { None };
        let mut root = || {
            self.root = roots.of(tid).or(self.root.take());
            self.root.clone()
        };
        let contents = files.contents((pid, tid), mapping, &mut root);
        if matches!(contents, Contents::Generated) {
            if program.jit.get().is_none()
                && let Some(root) = root()
            {
                program.jit.get_or_init(|| jit_process(program, root));
            }
            if path.is_some_and(|path| JitDump::is_announced_by(path))
                && let Ok(file) = open_mapped_file(pid, tid, mapping, root().as_deref())
            {
                let _ = program.jitdump.set(file.into());
            }
        }
        // `exec` maps the executable first.
        if self.executable.is_none() {
            self.executable = path.map(|path| path.as_path().into());
        }
        // A sample can come during `exec`, before there is an executable or an environment. The
        // vDSO is mapped last.
        if mapping.backing == Backing::Vdso {
            self.identity = None;
        }
        self.code.space.map(mapping, contents, since);
    }
}

fn jit_process(program: &Program, root: Arc<Root>) -> JitProcess {
    let live = target::Process::new(program.pid);
    let pid = live.namespace_pid().unwrap_or(program.pid);
    let uid = live.user().unwrap_or_else(|_| rustix::process::geteuid().as_raw());
    JitProcess { root, pid, uid, started: program.started }
}

/// The thread `id` of a process that is being recorded.
pub fn sampled(id: u32) -> Sampled {
    let is_alive =
        |id| Pid::from_raw(id as i32).is_some_and(|id| test_kill_process(id) != Err(Errno::SRCH));
    Sampled { id, is_alive, time: 0, now: clock::now }
}
