//! Every option of Callgrind and of Valgrind's core that takes a value, and what unspool does with it.

use std::ffi::OsStr;
use std::str::FromStr;

use unspool_count::{Geometry, Wildcard};

use super::flags::{Flags, LogTo};
use Action::{Core, Ignore, Only, Path, Refuse, Switch, Text};

type Outcome = Result<(), String>;

#[derive(Clone, Copy)]
pub enum Action {
    /// The value is `yes` or `no`.
    Switch(fn(&mut Flags, bool)),
    Text(fn(&mut Flags, &str) -> Outcome),
    Path(fn(&mut Flags, &OsStr)),
    /// It goes to Valgrind's core as it is.
    Core,
    /// It changes no count, as those for other tools' error reports do not.
    Ignore,
    /// This value asks for what unspool does anyway. Any other is refused, for the reason given.
    Only(&'static str, &'static str),
    Refuse(&'static str),
}

/// An option's name, its value, its help, and its action.
type Row = (&'static str, &'static str, &'static str, Action);

pub const SELECTION: &str = "Which code to count";

/// The options that `--help` shows, under their headings.
pub const SHOWN: &[(&str, &[Row])] = &[
    (SELECTION, CODE),
    ("What to measure (by default, instructions)", EVENTS),
    ("Writing Callgrind files and logs", FILES),
];

#[rustfmt::skip]
const CODE: &[Row] = &[
    ("toggle-collect", "FUNCTION",
        "Count only during calls of FUNCTION, in which * and ? are wildcards; may be repeated",
        Text(toggle)),
    ("collect-atstart", "yes|no",
        "Count from the start of the program [default: yes, unless there is --toggle-collect]",
        Switch(|flags, on| flags.collect_at_start = Some(on))),
    ("instr-atstart", "yes|no",
        "With no, count nothing until CALLGRIND_START_INSTRUMENTATION [default: yes]",
        Switch(|flags, on| flags.instrument_at_start = Some(on))),
    ("trace-children", "yes|no",
        "Whether to count the programs that the command executes [default: yes; as valgrind, no]",
        Switch(|flags, on| flags.children.follow = on)),
    ("trace-children-skip", "PATTERN,...", "Do not count a program whose path matches",
        Text(|flags, text| wildcards(text).map(|all| flags.children.skip = all))),
    ("trace-children-skip-by-arg", "PATTERN,...",
        "Do not count a program if one of its arguments matches",
        Text(|flags, text| wildcards(text).map(|all| flags.children.skip_by_argument = all))),
];

#[rustfmt::skip]
const EVENTS: &[Row] = &[
    ("cache-sim", "yes|no",
        "Simulate the caches, and count reads, writes and misses too [default: no]",
        Switch(|flags, on| flags.simulates_caches = on)),
    ("I1", "SIZE,WAYS,LINE", "The first-level instruction cache [default: 32768,8,64]",
        Text(|flags, text| geometry(flags, text).map(|cache| flags.caches.i1 = cache))),
    ("D1", "SIZE,WAYS,LINE", "The first-level data cache [default: 32768,8,64]",
        Text(|flags, text| geometry(flags, text).map(|cache| flags.caches.d1 = cache))),
    ("LL", "SIZE,WAYS,LINE", "The last-level cache [default: 8388608,16,64]",
        Text(|flags, text| geometry(flags, text).map(|cache| flags.caches.ll = cache))),
    ("collect-systime", "no|msec|usec|nsec", "Count system calls, and time them [default: no]",
        Text(system_time)),
    ("separate-threads", "yes|no", "Keep each thread's counts apart [default: no]",
        Switch(|flags, on| flags.separate_threads = on)),
];

#[rustfmt::skip]
const FILES: &[Row] = &[
    ("callgrind-out-file", "FILE", "Write the Callgrind format to FILE, whatever its name",
        Path(|flags, name| flags.file = Some(name.into()))),
    ("dump-instr", "yes|no", "Write the cost of each instruction [default: no]",
        Switch(|flags, on| flags.style.has_addresses = on)),
    ("dump-line", "yes|no", "With --dump-instr=yes, write source lines too [default: yes]",
        Switch(|flags, on| flags.style.has_lines = on)),
    ("compress-strings", "yes|no", "Write each name in full only once [default: yes]",
        Switch(|flags, on| flags.style.numbers_names = on)),
    ("compress-pos", "yes|no", "Write each line or address relative to the one before [default: no]",
        Switch(|flags, on| flags.style.has_relative_positions = on)),
    ("combine-dumps", "yes|no", "Put all dumps and threads into one Callgrind file [default: no]",
        Switch(|flags, on| flags.style.combines_parts = on)),
    ("log-file", "FILE", "Write messages and each process's totals to FILE",
        Path(|flags, name| flags.log = Some(LogTo::Files(name.into())))),
];

/// The others, several to a row.
#[rustfmt::skip]
pub const HIDDEN: &[(&str, Action)] = &[
    ("tool", Only("callgrind", "unspool stands in for Callgrind alone; run Valgrind for its other tools")),
    ("simulate-cache", Switch(|flags, on| flags.simulates_caches = on)),
    ("L2", Text(|flags, text| geometry(flags, text).map(|cache| flags.caches.ll = cache))),
    ("log-fd", Text(|flags, text| number(text).map(|fd| flags.log = Some(LogTo::Descriptor(fd))))),
    ("child-silent-after-fork", Switch(|flags, on| flags.is_silent_after_fork = on)),
    ("extra-debuginfo-path", Path(|flags, folder| flags.debug_folder = Some(folder.into()))),
    ("enable-debuginfod", Switch(|flags, on| flags.is_offline = !on)),
    // Callgrind reports no errors, so it never exits with this status either.
    ("error-exitcode", Text(|_, text| number::<i32>(text).map(drop))),
    ("fair-sched", Text(|flags, text| {
        choose(text, &["no", "yes", "try"])?;
        Core.apply(flags, "fair-sched", text.as_ref())
    })),
    ("vgdb", Text(|_, text| choose(text, &["no", "yes", "full"]).map(drop))),
    ("aspace-minaddr avg-transtab-entry-size kernel-variant main-stacksize max-stackframe \
      max-threads num-transtab-sectors sanity-level sim-hints smc-check valgrind-stacksize", Core),
    ("command-line-only core-redzone-size default-suppressions dsymutil error-limit error-markers \
      exit-on-first-error fullpath-after gen-suppressions input-fd keep-debuginfo \
      merge-recursive-frames num-callers px-default px-file-backed read-inline-info read-var-info \
      redzone-size run-cxx-freeres run-libc-freeres show-below-main show-emwarns show-error-list \
      sigill-diagnostics soname-synonyms suppressions time-stamp unw-stack-scan-frames \
      unw-stack-scan-thresh vex-iropt-register-updates vgdb-poll vgdb-prefix \
      vgdb-shadow-registers", Ignore),
    ("simulate-wb simulate-hwpref simulate-sectors cacheuse",
        Only("no", "unspool simulates only Callgrind's plain caches")),
    ("branch-sim", Only("no", "unspool does not simulate branch prediction")),
    ("collect-jumps trace-jump collect-bus collect-alloc", Only("no", "unspool does not count those")),
    ("dump-bb dump-bbs compress-mangled", Only("no", "unspool does not write that form")),
    ("dump-every-bb", Only("0", BY_REQUEST)),
    ("dump-before dump-after zero-before", Refuse(BY_REQUEST)),
    ("separate-callers", Only("0", BY_PATH)),
    ("separate-recs", Only("1", BY_PATH)),
    ("fn-skip", Refuse(BY_PATH)),
    ("skip-plt skip-direct-rec mangle-names demangle", Only("yes", "unspool has no such setting")),
    ("allow-mismatched-debuginfo stats trace-signals trace-syscalls track-fds xml",
        Only("no", "unspool has no such setting")),
    ("log-socket xml-fd xml-file xml-socket", Refuse("use --log-file or --log-fd")),
    ("vgdb-error vgdb-stop-at", Refuse("a debugger cannot attach")),
    ("obj-skip", Refuse("that is an option of CodSpeed's fork of Valgrind")),
];

const BY_REQUEST: &str = "use --toggle-collect or a client request";
const BY_PATH: &str = "for counts by call path, use `unspool count -o FILE.html`";

/// Each option that `--help` shows, with its heading.
pub fn shown() -> impl Iterator<Item = (&'static str, &'static Row)> {
    SHOWN.iter().flat_map(|&(heading, rows)| rows.iter().map(move |row| (heading, row)))
}

/// Each option's name and action.
pub fn all() -> impl Iterator<Item = (&'static str, Action)> {
    let hidden =
        HIDDEN.iter().flat_map(|&(names, action)| names.split(' ').map(move |it| (it, action)));
    shown().map(|(_, &(name, _, _, action))| (name, action)).chain(hidden)
}

pub fn action(name: &str) -> Option<Action> {
    all().find(|&(known, _)| known == name).map(|(_, action)| action)
}

impl Action {
    pub fn apply(self, flags: &mut Flags, name: &str, value: &OsStr) -> Outcome {
        let text = &*value.to_string_lossy();
        match self {
            Switch(set) => set(flags, choose(text, &["no", "yes"])? == 1),
            Text(set) => set(flags, text)?,
            Path(_) if value.is_empty() => return Err("it needs a name".to_owned()),
            Path(set) => set(flags, value),
            Core => flags.core.push(format!("--{name}={text}").into()),
            Ignore => {}
            Only(harmless, _) if text == harmless => {}
            Only(_, why) | Refuse(why) => return Err(format!("not supported: {why}")),
        }
        Ok(())
    }
}

fn choose(text: &str, choices: &[&str]) -> Result<usize, String> {
    let found = choices.iter().position(|&choice| choice == text);
    found.ok_or_else(|| format!("the value must be one of {}", choices.join(", ")))
}

fn number<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number in range"))
}

/// Under Callgrind, a toggle overrides any `--collect-atstart` before it.
fn toggle(flags: &mut Flags, text: &str) -> Outcome {
    flags.toggles.push(text.parse().map_err(|error| format!("{error}"))?);
    if flags.stands_in {
        flags.collect_at_start = None;
    }
    Ok(())
}

/// Describing a cache turns the simulation on, as in Callgrind.
fn geometry(flags: &mut Flags, text: &str) -> Result<Geometry, String> {
    let [size, ways, line] = text.split(',').map(number).collect::<Result<Vec<_>, _>>()?[..] else {
        return Err("the value must be SIZE,WAYS,LINE, such as 32768,8,64".to_owned());
    };
    flags.simulates_caches = true;
    Ok(Geometry::new(size, ways, line)?)
}

fn system_time(flags: &mut Flags, text: &str) -> Outcome {
    let units = [None, Some(1_000_000), Some(1_000_000), Some(1_000), Some(1)];
    flags.system_time_unit = units[choose(text, &["no", "yes", "msec", "usec", "nsec"])?];
    Ok(())
}

fn wildcards(text: &str) -> Result<Vec<Wildcard>, String> {
    let patterns = text.split(',').filter(|pattern| !pattern.is_empty());
    patterns.map(|pattern| pattern.parse().map_err(|error| format!("{error}"))).collect()
}
