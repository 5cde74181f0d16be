//! Learning of a process from `/proc`, where perf's records do not tell enough.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use unspool_binary::patience;
use unspool_target::{self as target, Backing, Mapping};
use unspool_unwind::{AddressSpace, ChunkIndex, Code, Contents, Region};

use super::{GRACE_NANOSECONDS, Process, Processes};
use crate::{Program, clock};

impl Processes {
    /// Makes unspool itself known, as the parent of a command. It counts as having no threads, and
    /// as mapping only the C library and the loader, which the command most likely shares.
    pub fn add_launcher(&mut self) -> &AddressSpace {
        let pid = std::process::id();
        let program = Program::new(pid, "unspool".into(), SystemTime::now());
        let root = self.roots.of(pid);
        self.insert(Process { root, is_unspool: true, ..Process::new(program) });
        own_c_library().for_each(|mapping| self.map(pid, pid, &mapping, 0));
        &self.by_pid[&pid].code.space
    }

    /// Compiles the rules of those two files, for a caller that has time to spare.
    pub fn compile_c_library(&mut self) {
        let pid = std::process::id();
        for mapping in own_c_library() {
            let contents = self.files.contents((pid, pid), &mapping, || self.roots.of(pid));
            if let Contents::Module(module) = contents {
                for chunk in module.code_chunks() {
                    module.revision(ChunkIndex(chunk));
                }
            }
        }
    }

    /// Reads a process from `/proc`, and takes mappings that are new to have been made at `since`.
    pub fn survey(&mut self, pid: u32, since: u64) -> io::Result<()> {
        let live = target::Process::new(pid);
        self.take_in(live, live.live_thread()?, &live.mappings()?, since)
    }

    /// Reads a process that is new to the sampler, and takes those mappings that `sift` leaves to
    /// have always been there. One without any, such as a kernel thread, still gets its names.
    pub fn discover(&mut self, pid: u32, sift: impl FnOnce(&mut Vec<Mapping>)) {
        let live = target::Process::new(pid);
        let mut mappings = live.mappings().unwrap_or_default();
        sift(&mut mappings);
        let _ = self.take_in(live, live.live_thread().unwrap_or(pid), &mappings, 0);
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

    /// Once a file system that had hung answers, opens again the files that could not be read.
    pub fn recover(&mut self) {
        let recoveries = patience::recoveries();
        if std::mem::replace(&mut self.recoveries, recoveries) == recoveries {
            return;
        }
        let mut checked = FxHashMap::default();
        let mut is_unread = |region: &Region| match &region.code {
            Code::File { module, .. } => {
                *checked.entry(module.id()).or_insert_with(|| module.elf().has_changed())
            }
            code => matches!(code, Code::Missing { .. }),
        };
        let running = self.by_pid.iter().filter(|(_, process)| process.is_running());
        let affected = running.filter(|(_, it)| it.code.space.regions().iter().any(&mut is_unread));
        for pid in affected.map(|(&pid, _)| pid).collect::<Vec<_>>() {
            let _ = self.survey(pid, clock::now());
        }
    }

    /// `tid` is a thread that has not exited.
    fn take_in(
        &mut self,
        live: target::Process,
        tid: u32,
        mappings: &[Mapping],
        since: u64,
    ) -> io::Result<()> {
        let pid = live.pid;
        let name = |tid| live.thread_name(tid).map(|name| Arc::from(lasting(&name)));
        // A main thread that has exited is still listed.
        let tids = live.threads()?.into_iter().filter(|&other| other != pid || tid == pid);
        let threads = tids.filter_map(|tid| Some((tid, name(tid).ok()?))).collect();
        if self.get(pid).is_none() {
            let started = live.start_time().unwrap_or(SystemTime::UNIX_EPOCH);
            let program = Program::new(pid, name(pid)?, started);
            self.insert(Process { executable: executable(tid), ..Process::new(program) });
        }
        self.by_pid.entry(pid).and_modify(|process| {
            process.threads = threads;
            process.surveyed = clock::now();
        });
        let code = mappings.iter().filter(|mapping| mapping.executable);
        code.for_each(|mapping| self.map(pid, tid, mapping, since));
        Ok(())
    }
}

/// `/proc` adds to a kernel worker's name what it last worked on.
fn lasting(name: &str) -> &str {
    name.split(['-', '+']).next().filter(|_| name.starts_with("kworker/")).unwrap_or(name)
}

fn executable(tid: u32) -> Option<Arc<Path>> {
    let path = std::fs::read_link(format!("/proc/{tid}/exe")).ok()?;
    Some(Path::new(path.to_string_lossy().trim_end_matches(" (deleted)")).into())
}

pub(super) fn is_alive(pid: u32) -> bool {
    /// From the kernel's linux/sched.h.
    const PF_EXITING: u32 = 4;
    let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.flags & PF_EXITING == 0)
}

/// The code of unspool's own C library and loader. A static build has none.
fn own_c_library() -> impl Iterator<Item = Mapping> {
    let mappings = target::Process::new(std::process::id()).mappings().unwrap_or_default();
    mappings.into_iter().filter(|mapping| {
        let Backing::File { path, .. } = &mapping.backing else { return false };
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        mapping.executable && (name.starts_with(b"libc.") || name.starts_with(b"ld-"))
    })
}
