//! Which of a program's own functions wait, and for what.
//!
//! Every wait ends in the kernel, under some frames of the C library and of the language's own
//! library. Those say what kind of wait it is, and the frame above them says whose.

use std::fmt::Write;

use crate::model::IndexMap;
use crate::{Frame, FrameId, Kind, Profile, label, text};

/// The frame that stands between a wait's stack and that of its waker.
pub const WOKEN_BY: &str = "[woken by]";

/// How the names of the C library's functions start, for a program that has linked them in.
const LINKED_IN: &[&str] = &["_", "pthread_", "sem_", "futex", "lll_"];
/// The C library's wrappers that are not called as their system calls are.
const WRAPPERS: &[&str] =
    &["syscall", "sleep", "usleep", "nanosleep", "waitpid", "recv", "send", "accept", "select"];
/// What stands before a system call's name in the kernel. A tail call can leave out any one of them.
const CALL_HANDLERS: &[&str] =
    &["__x64_sys_", "__arm64_sys_", "__se_sys_", "__do_sys_", "ksys_", "__sys_", "do_sys_"];
/// Parts of the names of frames that tell one use of a futex from another. The first to match counts.
const FUTEX_USES: &[(&str, &str)] = &[
    ("take_gil", "the GIL"),
    // A JVM builds both of these on conditions.
    ("JVM_Sleep", "time to pass"),
    ("ObjectMonitor::enter", "a lock"),
    ("_join", "a thread's end"),
    ("JoinHandle", "a thread's end"),
    ("pthread_cond_", "a condition"),
    ("Condvar", "a condition"),
    ("pthread_barrier_", "a barrier"),
    ("pthread_rwlock_", "a lock"),
    ("mutex", "a lock"),
    ("Mutex", "a lock"),
    ("acquire_lock", "a lock"),
    ("sem_", "a semaphore"),
];

impl Profile {
    /// A table of the program's own functions that have the most time in `metric`, each with what
    /// it does meanwhile.
    pub fn waiters_table(&self, metric: usize, rows: usize, columns: Option<usize>) -> String {
        let mut totals = IndexMap::<_, i64>::default();
        for sample in self.samples().filter(|sample| sample.values[metric] != 0) {
            let frames = self.stack(sample.stack).iter().copied();
            let frames: Vec<_> =
                frames.take_while(|&id| self.frame(id).function != Some(WOKEN_BY)).collect();
            let state = self.label(sample.labels, label::STATE).unwrap_or("running");
            *totals.entry(self.waiter(&frames, state)).or_default() += sample.values[metric];
        }
        totals.sort_by(|_, a, _, b| b.cmp(a));
        totals.truncate(rows);
        let (unit, total) = (&self.metrics()[metric], self.total(metric));
        let width = totals.values().map(|&it| unit.display(it).chars().count()).fold(4, usize::max);
        let kinds = totals.keys().map(|(kind, _)| kind.len()).fold(9, usize::max);
        let room = columns.map_or(usize::MAX, |it| it.saturating_sub(width + kinds + 11).max(20));
        let mut table =
            format!("{:>width$} {:>6}  {:kinds$}  function\n", "time", "%", "waits for");
        for ((kind, function), &time) in &totals {
            let (share, time) = (text::percent(time, total), unit.display(time));
            let (kind, function) = (text::printable(kind), text::fitted(function, room));
            let _ = writeln!(table, "{time:>width$} {share:>6}  {kind:kinds$}  {function}");
        }
        table
    }

    /// The kind of wait that a stack is in, and the name of the function whose wait it is.
    fn waiter(&self, ids: &[FrameId], state: &str) -> (String, String) {
        let frames: Vec<_> = ids.iter().map(|&id| self.frame(id)).collect();
        let kernel = frames.iter().filter(|frame| frame.kind == Kind::Kernel);
        let call = kernel
            .clone()
            .find_map(|it| CALL_HANDLERS.iter().find_map(|start| it.function?.strip_prefix(start)));
        let is_user =
            |frame: &Frame<'_>| frame.kind != Kind::Kernel && frame.function != Some("[runnable]");
        let last = |is_it: &dyn Fn(&Frame<'_>) -> bool| frames.iter().rposition(is_it);
        let is_script = |frame: &Frame<'_>| frame.kind.is_script() && frame.line.is_some();
        let own = match state {
            "running" => last(&is_user),
            // An interpreter's native frames are no part of the program.
            _ => last(&|it| is_script(it) && !self.only_waits(it, call))
                .or_else(|| last(&is_script))
                .or_else(|| last(&|it| is_user(it) && !self.only_waits(it, call)))
                .or_else(|| last(&is_user)),
        };
        let below = || {
            frames[own.map_or(0, |own| own + 1)..]
                .iter()
                .filter(|it| is_user(it))
                .filter_map(|it| it.function)
        };
        let futex_use =
            || FUTEX_USES.iter().find(|(part, _)| below().any(|name| name.contains(part)));
        let kind = match (state, call) {
            ("running", _) => "(running)",
            ("runnable", _) => "a CPU",
            ("suspended", _) => "(suspended)",
            (_, Some("futex")) => futex_use().map_or("futex", |it| it.1),
            (_, Some("nanosleep" | "clock_nanosleep")) => "time to pass",
            (_, Some(call)) => call,
            _ if kernel.filter_map(|it| it.function).any(|name| name == "handle_mm_fault") => {
                "a page"
            }
            _ => "the kernel",
        };
        let id = own.map(|own| ids[own]).or(ids.last().copied());
        (kind.to_owned(), id.map_or("[no stack]".into(), |id| self.name(id).into()))
    }

    /// Whether a frame only waits on its caller's behalf, in the system call `call`.
    fn only_waits(&self, frame: &Frame<'_>, call: Option<&str>) -> bool {
        let (name, file) = (frame.function.unwrap_or_default(), frame.file.unwrap_or_default());
        let starts =
            |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
        if frame.kind.is_script() {
            let is_pythons = file.contains("/lib/python3") && !file.contains("-packages/");
            return is_pythons
                || starts(file, &["<frozen ", "node:"])
                || starts(name, &["java.", "jdk.", "sun."]);
        }
        self.is_library(frame)
            || starts(name, LINKED_IN)
            || WRAPPERS.contains(&name)
            || Some(name) == call
    }
}
