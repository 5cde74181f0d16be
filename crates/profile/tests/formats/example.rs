//! Profiles for tests.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use unspool_profile::{
    DEFAULT_INPUT_LIMIT, Format, Frame, Kind, LabelsId, Profile, ReadError, Sampling, Thread,
    Timeline,
};
use unspool_testkit::{Scratch, environment};

/// Has one of everything that the model holds.
pub fn recording() -> Profile {
    let mut profile = Profile::sampled(Duration::from_millis(2));
    profile.title = "app --serve".to_owned();
    profile.notes.push("a note".to_owned());
    profile.start = Some(UNIX_EPOCH + Duration::from_secs(1_700_000_000));
    profile.duration = Some(Duration::from_millis(400));
    profile.sampling = Some(Sampling { lost: 3, walks: 100, walks_in_kernel: 98 });
    let module =
        Some(profile.add_module("/opt/app", Some("0123456789abcdef0123456789abcdef01234567")));
    let native = |name, line, address| Frame {
        file: Some("app.c"),
        line: Some(line),
        module,
        address: Some(address),
        ..Frame::named(name)
    };
    let [main, parse, scan, unnamed, script, kernel] = [
        native("main", 10, 0x1010),
        native("parse", 20, 0x1120),
        Frame { inlined: true, ..native("scan", 5, 0x1120) },
        Frame { module, address: Some(0x2000), ..Frame::default() },
        Frame { kind: Kind::Python, file: Some("job.py"), line: Some(7), ..Frame::named("run") },
        Frame { kind: Kind::Kernel, ..Frame::named("vfs_read") },
    ]
    .map(|frame| profile.add_frame(frame));
    let thread = |tid, name| Thread { pid: 40, tid, process: "app", name };
    let first = profile.add_thread(thread(40, "app"), []);
    let worker = profile.add_thread(thread(41, "worker"), [("route", "/search")]);
    let mut timeline = Timeline::default();
    let mut now = Duration::ZERO;
    for (frames, incomplete, labels, count) in [
        (vec![main, parse, scan], None, first, 50),
        (vec![main, parse, scan, parse, scan], None, first, 10),
        (vec![main, script, kernel], None, worker, 30),
        (vec![unnamed], Some("no unwind rule"), worker, 10),
    ] {
        let stack = profile.add_stack(frames, incomplete);
        for _ in 0..count {
            timeline.add(now, profile.add_sample(stack, labels, &[1]), 1);
            now += Duration::from_millis(4);
        }
    }
    profile.timeline = Some(timeline);
    profile
}

/// Each name as a leaf under `main`, with one sample.
pub fn with_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Profile {
    let mut profile = Profile::sampled(Duration::from_millis(1));
    for name in names {
        let frames = ["main", name].map(|name| profile.add_frame(Frame::named(name)));
        let stack = profile.add_stack(frames, None);
        profile.add_sample(stack, LabelsId::NONE, &[1]);
    }
    profile
}

pub const AWKWARD_NAMES: [&str; 8] = [
    "</script><script>document.title='changed'</script>",
    "<!--<script>]]>&amp;\"'",
    "<[u8; 4] as Debug>::fmt",
    "two\nlines 5\r",
    "\x1b]0;title\x07\x1b[2J\0",
    "worker 12",
    "(3) 函数\u{2028}\u{ffff}",
    "__proto__",
];

pub fn bytes(profile: &Profile, format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.write(profile, profile.default_metric, &mut bytes).unwrap();
    bytes
}

pub fn text(profile: &Profile, format: Format) -> String {
    String::from_utf8(bytes(profile, format)).unwrap()
}

pub fn folded(profile: &Profile) -> String {
    text(profile, Format::Folded)
}

pub fn try_read(data: impl AsRef<[u8]>) -> Result<Profile, ReadError> {
    unspool_profile::read(data.as_ref(), DEFAULT_INPUT_LIMIT)
}

#[track_caller]
pub fn read(data: impl AsRef<[u8]>) -> Profile {
    try_read(data).unwrap()
}

pub fn read_file(scratch: &Scratch, name: &str) -> Profile {
    read(std::fs::read(scratch.path(name)).unwrap())
}

/// Own and total cost by function.
pub type Costs = BTreeMap<String, (i64, i64)>;

pub fn costs(profile: &Profile, metric: usize) -> Costs {
    profile.top(metric).functions.into_iter().map(|f| (f.name, (f.own, f.total))).collect()
}

/// A number as another tool prints it, with commas or a unit.
pub fn digits(word: &str) -> i64 {
    word.replace(|c: char| !c.is_ascii_digit(), "").parse().unwrap()
}

/// Starts a shell command that uses Node.js or the packages installed for it.
pub fn with_node() -> String {
    let (node, packages) = (environment("node"), environment("npm").join("node_modules"));
    format!("export NODE_PATH={0} PATH={0}/.bin:{1}/bin:$PATH;", packages.display(), node.display())
}
