//! Profiles such as a sampler makes.

use std::time::{Duration, UNIX_EPOCH};

use unspool_profile::{Frame, Kind, Metric, Profile, Sampling, Thread, Unit, label};

/// 2027-01-15T08:00:00Z.
const EPOCH: u64 = 1_800_000_000;

/// Which interval starts at this many nanoseconds.
pub fn number(start: u64) -> u64 {
    (start / 1_000_000_000 - EPOCH) / 10
}

fn timed(mut profile: Profile, number: u64) -> Profile {
    profile.start = Some(UNIX_EPOCH + Duration::from_secs(EPOCH + number * 10));
    profile.duration = Some(Duration::from_secs(10));
    profile
}

pub fn idle(number: u64) -> Profile {
    timed(Profile::sampled(Duration::from_millis(50)), number)
}

pub fn interval(number: u64) -> Profile {
    filled(idle(number))
}

pub fn waits() -> Profile {
    filled(timed(Profile::new([Metric::new("off-cpu", Unit::Microseconds)]), 0))
}

pub fn events(name: &str) -> Profile {
    filled(timed(Profile::new([Metric::new(name, Unit::Count)]), 0))
}

/// Two processes of the service `shop`, and a script whose stack is incomplete.
fn filled(mut profile: Profile) -> Profile {
    let module = Some(profile.add_module("/opt/shop", Some("0123abcd")));
    let at = |address, line| Frame {
        module,
        address: Some(address),
        file: Some("shop.c"),
        line: Some(line),
        ..Frame::default()
    };
    let frames = [
        Frame { function: Some("main"), ..at(0x10, 3) },
        Frame { function: Some("serve"), ..at(0x20, 7) },
        Frame { function: Some("parse"), inlined: true, ..at(0x20, 9) },
        Frame { kind: Kind::Kernel, ..Frame::named("vfs_read") },
    ]
    .map(|frame| profile.add_frame(frame));
    let stack = profile.add_stack(frames, None);
    for (pid, tid, name, count) in [(7, 8, "worker-1", 3), (9, 10, "worker-2", 4)] {
        let labels = [
            (label::SERVICE, "shop"),
            (label::EXECUTABLE, "/opt/shop"),
            (label::UNIT, "shop.service"),
            (label::CONTAINER, "c0ffee"),
            (label::POD, "1-2-3"),
        ];
        let labels = profile.add_thread(Thread { pid, tid, process: "shop", name }, labels);
        profile.add_sample(stack, labels, &[count]);
    }

    let frames = [
        Frame { module, address: Some(0x30), ..Frame::default() },
        Frame { kind: Kind::Python, file: Some("job.py"), ..Frame::named("run") },
    ]
    .map(|frame| profile.add_frame(frame));
    let stack = profile.add_stack(frames, Some("too-deep"));
    let thread = Thread { pid: 11, tid: 11, process: "python3", name: "python3" };
    let labels = profile.add_thread(thread, [(label::SERVICE, "job")]);
    profile.add_sample(stack, labels, &[1]);
    profile.sampling = Some(Sampling { lost: 2, walks: 8, walks_in_kernel: 6 });
    profile
}

/// One process with `stacks` samples, each in a function whose name has `length` bytes.
pub fn wide(stacks: usize, length: usize) -> Profile {
    let mut profile = idle(0);
    let labels = profile.add_thread(Thread { pid: 1, tid: 1, process: "a", name: "a" }, []);
    for index in 0..stacks {
        let frame = profile.add_frame(Frame::named(&format!("{index}{}", "f".repeat(length))));
        let stack = profile.add_stack([frame], None);
        profile.add_sample(stack, labels, &[1]);
    }
    profile
}

/// `count` processes of one program, each with one sample.
pub fn crowd(count: u32) -> Profile {
    let mut profile = idle(0);
    let frame = profile.add_frame(Frame::named("main"));
    let stack = profile.add_stack([frame], None);
    let path = "/long".repeat(100);
    for pid in 1..=count {
        let thread = Thread { pid, tid: pid, process: "cc", name: &format!("cc-{pid}") };
        let labels = profile.add_thread(thread, [(label::EXECUTABLE, &*path)]);
        profile.add_sample(stack, labels, &[1]);
    }
    profile
}

/// `count` processes of the service `pool`, each with a sample in each of the same `functions`,
/// whose names have `length` bytes.
pub fn workers(count: u32, functions: usize, length: usize) -> Profile {
    let mut profile = idle(0);
    for pid in 1..=count {
        let thread = Thread { pid, tid: pid, process: "worker", name: "worker" };
        let labels = profile.add_thread(thread, [(label::SERVICE, "pool")]);
        for index in 0..functions {
            let frame = profile.add_frame(Frame::named(&format!("{index:f<length$}")));
            let stack = profile.add_stack([frame], None);
            profile.add_sample(stack, labels, &[1]);
        }
    }
    profile
}

/// A process for each of `names`. The first has one sample, the second two, and so on.
pub fn services(names: &[&str]) -> Profile {
    let mut profile = idle(0);
    let frame = profile.add_frame(Frame::named(&"f".repeat(40)));
    let stack = profile.add_stack([frame], None);
    for (name, pid) in names.iter().zip(1..) {
        let thread = Thread { pid, tid: pid, process: name, name };
        let labels = profile.add_thread(thread, [(label::SERVICE, *name)]);
        profile.add_sample(stack, labels, &[pid.into()]);
    }
    profile
}

/// One stack, from `f1` at its root to `fDEPTH`.
pub fn deep(depth: usize) -> Profile {
    let mut profile = idle(0);
    let labels = profile.add_thread(Thread { pid: 1, tid: 1, process: "a", name: "a" }, []);
    let frames: Vec<_> =
        (1..=depth).map(|level| profile.add_frame(Frame::named(&format!("f{level}")))).collect();
    let stack = profile.add_stack(frames, None);
    profile.add_sample(stack, labels, &[1]);
    profile
}
