//! The processes being sampled: their threads and their code, kept up to date from perf's records.

use std::collections::VecDeque;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_binary::{Arch, DebugSearch, Root};
use unspool_symbols::{JitDump, JitProcess};
use unspool_target::{self as target, Backing, Mapping, open_mapped_file};
use unspool_unwind::{AddressSpace, Contents};

use crate::files::Files;
use crate::perf::{Change, Event};
use crate::{Program, Thread, clock};

/// How long a process is remembered after its exit, for samples that are still on their way.
const GRACE_NANOSECONDS: u64 = 500_000_000;

pub struct Process {
    pub program: Arc<Program>,
    pub space: AddressSpace,
    /// Whether it is unspool, or a fork of it that has yet to run the command.
    pub is_unspool: bool,
    /// Whether its generated code is known to keep no frame pointer.
    pub has_frameless_jit: bool,
    /// The name of each thread that has not exited.
    threads: FxHashMap<u32, Arc<str>>,
    /// Its root when last seen, or its parent's.
    root: Option<Arc<Root>>,
    /// When `/proc` was last read for it.
    surveyed: u64,
}

impl Process {
    pub fn thread(&self, tid: u32) -> Thread<'_> {
        Thread {
            program: &self.program,
            tid,
            name: self.threads.get(&tid).unwrap_or(&self.program.name),
        }
    }
}

pub struct Processes {
    by_pid: FxHashMap<u32, Process>,
    files: Files,
    roots: Roots,
    /// Those whose mappings have changed since [`Self::take_changed`].
    changed: FxHashSet<u32>,
    /// The time of each exit, and whose it was.
    exits: VecDeque<(u64, u32)>,
    /// Those that perf reports as gone, and that live. It drops a process that gains privileges.
    pub escaped: Vec<u32>,
    serial: u64,
}

impl Processes {
    pub fn new(search: &DebugSearch) -> Self {
        Self {
            by_pid: FxHashMap::default(),
            files: Files::new(search),
            roots: Roots::default(),
            changed: FxHashSet::default(),
            exits: VecDeque::new(),
            escaped: Vec::new(),
            serial: 0,
        }
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    pub fn is_running(&self, pid: u32) -> bool {
        self.get(pid).is_some_and(|process| !process.threads.is_empty())
    }

    pub fn any_running(&self) -> bool {
        self.by_pid.values().any(|process| !process.threads.is_empty())
    }

    pub fn remove(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
    }

    pub fn mark_changed(&mut self, pid: u32) {
        self.changed.insert(pid);
    }

    pub fn take_changed(&mut self) -> FxHashSet<u32> {
        std::mem::take(&mut self.changed)
    }

    /// Makes unspool itself known, as the parent of a command. It counts as having no threads, and
    /// as mapping only the C library and the loader, which the command most likely shares.
    pub fn add_launcher(&mut self) -> &AddressSpace {
        let pid = std::process::id();
        let program = self.new_program(pid, "unspool".into(), SystemTime::now());
        let root = self.roots.of(pid);
        self.insert(program, AddressSpace::new(Arch::HOST), root).is_unspool = true;
        for mapping in target::Process::new(pid).mappings().unwrap_or_default() {
            let Backing::File { path, .. } = &mapping.backing else { continue };
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            if mapping.executable && (name.starts_with(b"libc.") || name.starts_with(b"ld-")) {
                self.map(pid, pid, &mapping, 0);
            }
        }
        &self.by_pid[&pid].space
    }

    /// Reads a process from `/proc`, and takes mappings that are new to have been made at `since`.
    pub fn survey(&mut self, pid: u32, since: u64) -> io::Result<()> {
        let live = target::Process::new(pid);
        let (tid, mappings) = (live.live_thread()?, live.mappings()?);
        let name = |tid| Some((tid, Arc::from(live.thread_name(tid).ok()?)));
        // A main thread that has exited is still listed.
        let tids = live.threads()?.into_iter().filter(|&other| other != pid || tid == pid);
        let threads = tids.filter_map(name).collect();
        if self.get(pid).is_none() {
            let started = live.start_time().unwrap_or(SystemTime::UNIX_EPOCH);
            let program = self.new_program(pid, live.thread_name(pid)?.into(), started);
            self.insert(program, AddressSpace::new(Arch::HOST), None);
        }
        self.by_pid.entry(pid).and_modify(|process| {
            process.threads = threads;
            process.surveyed = clock::now();
        });
        let code = mappings.iter().filter(|mapping| mapping.executable);
        code.for_each(|mapping| self.map(pid, tid, mapping, since));
        Ok(())
    }

    /// Looks for code that perf does not report, such as what `mremap` has moved. Rarely acts.
    pub fn survey_again(&mut self, pid: u32) {
        let now = clock::now();
        if let Some(process) = self.by_pid.get_mut(&pid)
            && now - process.surveyed > GRACE_NANOSECONDS
        {
            process.surveyed = now;
            let _ = self.survey(pid, now);
        }
    }

    pub fn apply(&mut self, Event { time, pid, tid, change }: Event) {
        match change {
            Change::Map(mapping) => self.map(pid, tid, &mapping, time),
            Change::Fork { parent_pid, parent_tid } => {
                let Some(parent) = self.get(parent_pid) else { return };
                let name = parent.thread(parent_tid).name.clone();
                if pid != parent_pid {
                    let (space, root, is_unspool) =
                        (parent.space.clone(), parent.root.clone(), parent.is_unspool);
                    let program = self.new_program(pid, name.clone(), wall_time(time));
                    self.insert(program, space, root).is_unspool = is_unspool;
                }
                self.name(pid, tid, name);
            }
            Change::Exec(name) => {
                let Some(old) = self.by_pid.remove(&pid) else { return };
                let program = self.new_program(pid, name.clone(), old.program.started);
                self.insert(program, AddressSpace::new(Arch::HOST), old.root);
                self.name(pid, tid, name);
            }
            Change::Rename(name) => self.name(pid, tid, name),
            Change::Exit => {
                let Some(process) = self.by_pid.get_mut(&pid) else { return };
                if process.threads.remove(&tid).is_some() && process.threads.is_empty() {
                    self.exits.push_back((time, pid));
                    self.escaped.extend(is_alive(pid).then_some(pid));
                }
            }
            Change::Lost => {
                let running = self.by_pid.keys().copied().filter(|&pid| self.is_running(pid));
                for pid in running.collect::<Vec<_>>() {
                    self.by_pid
                        .entry(pid)
                        .and_modify(|known| known.space = AddressSpace::new(Arch::HOST));
                    self.changed.insert(pid);
                    if self.survey(pid, clock::now()).is_err() {
                        self.by_pid.entry(pid).and_modify(|gone| gone.threads.clear());
                        self.exits.push_back((time, pid));
                    }
                }
            }
        }
    }

    /// Frees one process that exited well before `now`, and returns its ID.
    pub fn pop_dead(&mut self, now: u64) -> Option<u32> {
        loop {
            let (_, pid) = self.exits.pop_front_if(|(time, _)| *time + GRACE_NANOSECONDS < now)?;
            if !self.is_running(pid) {
                self.by_pid.remove(&pid);
                return Some(pid);
            }
        }
    }

    fn name(&mut self, pid: u32, tid: u32, name: Arc<str>) {
        if let Some(process) = self.by_pid.get_mut(&pid) {
            process.threads.insert(tid, name);
        }
    }

    fn new_program(&mut self, pid: u32, name: Arc<str>, started: SystemTime) -> Arc<Program> {
        self.serial += 1;
        let (jit, jitdump) = (OnceLock::new(), OnceLock::new());
        Arc::new(Program { serial: self.serial, pid, name, started, jit, jitdump })
    }

    fn insert(
        &mut self,
        program: Arc<Program>,
        space: AddressSpace,
        root: Option<Arc<Root>>,
    ) -> &mut Process {
        self.changed.insert(program.pid);
        let threads = FxHashMap::default();
        let process = Process {
            program,
            space,
            is_unspool: false,
            has_frameless_jit: false,
            threads,
            root,
            surveyed: 0,
        };
        self.by_pid.entry(process.program.pid).insert_entry(process).into_mut()
    }

    fn map(&mut self, pid: u32, tid: u32, mapping: &Mapping, since: u64) {
        let Some(process) = self.by_pid.get_mut(&pid) else { return };
        let mut root = || {
            process.root = self.roots.of(tid).or(process.root.take());
            process.root.clone()
        };
        let contents = self.files.contents((pid, tid), mapping, &mut root);
        if matches!(contents, Contents::Generated) {
            let program = &process.program;
            if program.jit.get().is_none()
                && let Some(root) = root()
            {
                program.jit.get_or_init(|| jit_process(program, root));
            }
            if matches!(&mapping.backing, Backing::File { path, .. } if JitDump::is_announced_by(path))
                && let Ok(file) = open_mapped_file(pid, tid, mapping, root().as_deref())
            {
                program.jitdump.get_or_init(|| file);
            }
        }
        if matches!(&mapping.backing, Backing::File { path, .. } if path.ends_with("libjvm.so"))
            && !process.has_frameless_jit
            && jvm_omits_frame_pointers(pid)
        {
            process.has_frameless_jit = true;
            tracing::warn!(
                "Java's stacks are incomplete: start process {pid} with -XX:+PreserveFramePointer"
            );
        }
        process.space.map(mapping, contents, since);
        self.changed.insert(pid);
    }
}

/// One open folder for each distinct root, however many processes share it.
#[derive(Default)]
struct Roots(FxHashMap<[u64; 3], Weak<Root>>);

impl Roots {
    fn of(&mut self, tid: u32) -> Option<Arc<Root>> {
        let folder = std::fs::metadata(format!("/proc/{tid}/root")).ok()?;
        let mounts = std::fs::metadata(format!("/proc/{tid}/ns/mnt")).ok()?;
        let key = [folder.dev(), folder.ino(), mounts.ino()];
        self.0.get(&key).and_then(Weak::upgrade).or_else(|| {
            let root = Arc::new(target::Process::new(tid).root().ok()?);
            self.0.retain(|_, root| root.strong_count() > 0);
            self.0.insert(key, Arc::downgrade(&root));
            Some(root)
        })
    }
}

fn is_alive(pid: u32) -> bool {
    /// From the kernel's linux/sched.h.
    const PF_EXITING: u32 = 4;
    let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.flags & PF_EXITING == 0)
}

fn jit_process(program: &Program, root: Arc<Root>) -> JitProcess {
    let live = target::Process::new(program.pid);
    let pid = live.namespace_pid().unwrap_or(program.pid);
    let uid = live.user().unwrap_or_else(|_| rustix::process::geteuid().as_raw());
    JitProcess { root, pid, uid, started: program.started }
}

/// HotSpot's compiled code leaves an interpreted caller's frame pointer in place, which no check of
/// a single step can tell from its own.
fn jvm_omits_frame_pointers(pid: u32) -> bool {
    ["cmdline", "environ"].into_iter().all(|name| {
        let text = std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
        !String::from_utf8_lossy(&text).contains("+PreserveFramePointer")
    })
}

fn wall_time(time: u64) -> SystemTime {
    SystemTime::now() - Duration::from_nanos(clock::now().saturating_sub(time))
}
