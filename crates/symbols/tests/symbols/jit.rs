//! Perf maps and jitdump files.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, SystemTime};

use unspool_binary::{ProcessAddress, Root};
use unspool_symbols::{Allowance, JitDump, JitProcess, PerfMap};
use unspool_testkit::Scratch;

use crate::support::{hex, warnings};

const MAP: &str = "tmp/perf-7.map";

pub fn perf_map(scratch: &Scratch) -> PerfMap {
    std::fs::create_dir_all(scratch.path("tmp")).unwrap();
    let root = Root::new(scratch.path("")).unwrap().into();
    let started = SystemTime::now() - Duration::from_secs(60);
    PerfMap::new(JitProcess { root, pid: 7, uid: 1000, started })
}

fn names(map: &mut PerfMap, addresses: &[u64]) -> String {
    map.refresh(&Allowance::default(), || 0);
    let function = |at| map.lookup(ProcessAddress(at), 0, None)?.function;
    let name = |&at| function(at).unwrap_or("?".into());
    addresses.iter().map(name).collect::<Vec<_>>().join(",")
}

#[test]
fn later_lines_override_earlier_ones() {
    let scratch = Scratch::new();
    let mut map = perf_map(&scratch);
    assert_eq!(names(&mut map, &[0x100]), "?");
    scratch.write(
        MAP,
        "100 100 old one\nnonsense\n0x140 0x10  _Z3newv\r\nffffffffffffffff 9 x\n300 10 hal",
    );
    let probes = [0xff, 0x100, 0x140, 0x150, 0x200, 0x300];
    assert_eq!(names(&mut map, &probes), "?,old one,new(),old one,?,hal");
    scratch.run(&format!("printf 'f\\nf0 70 wide\\n' >>{MAP}"));
    assert_eq!(names(&mut map, &probes), "wide,wide,wide,wide,?,half");
    scratch.write(MAP, format!("{}\n100 1 rewritten\n", "x".repeat(100_000)));
    map.refresh(&Allowance::default(), || 0);
    scratch.run("rm -r tmp");
    assert_eq!(names(&mut map, &probes), "?,rewritten,?,?,?,?");
}

#[test]
fn a_line_that_replaces_another_names_no_earlier_sample() {
    let scratch = Scratch::new();
    let mut map = perf_map(&scratch);
    scratch.write(MAP, "100 10 old\n200 10 same\n300 10 hal");
    map.refresh(&Allowance::default(), || 10);
    let old = map.line(ProcessAddress(0x100), 5);
    scratch.run(&format!("printf 'f\n100 10 new\n200 10 same\n400 10 late\n' >>{MAP}"));
    map.refresh(&Allowance::default(), || 20);
    let name = |at, time, known| {
        let function = map.lookup(ProcessAddress(at), time, known).and_then(|it| it.function);
        function.map_or("?".to_owned(), |it| it.to_string())
    };
    let at = |time| [0x100, 0x200, 0x300, 0x400].map(|at| name(at, time, None));
    assert_eq!(at(15), ["?", "same", "half", "late"]);
    assert_eq!(at(20), ["new", "same", "half", "late"]);
    assert_eq!(name(0x100, 5, old), "old");
}

#[test]
fn only_the_process_s_own_map_is_trusted() {
    for (change, why) in [
        ("touch -d '1 hour ago' $M", Some("earlier process")),
        ("chown 1001 $M", Some("belongs")),
        ("truncate -s 1T $M", Some("over 256 MiB")),
        ("rm $M; mkfifo $M", Some("not a regular file")),
        ("mv $M real; ln -s $PWD/real $M", Some("symbolic link")),
        ("mv $M secret; chown 0 secret; ln -s /secret $M", Some("symbolic link")),
        ("mv $M secret; chown 0 secret; ln secret $M", Some("hard link")),
    ] {
        let scratch = Scratch::new();
        let mut map = perf_map(&scratch);
        scratch.write(MAP, "100 10 name\n");
        scratch.run(&format!("chown 1000 {MAP}"));
        assert_eq!(names(&mut perf_map(&scratch), &[0x100]), "name");
        scratch.run(&format!("M={MAP}; {change}"));
        let said = warnings(|| (0..2).for_each(|_| assert_eq!(names(&mut map, &[0x100]), "?")));
        assert_eq!(said.len(), why.iter().len(), "{change}");
        assert!(why.is_none_or(|why| said[0].contains(why)), "{said:?}");
    }
}

fn record(kind: u32, time: u64, words: &[u64], tail: &[u8]) -> Vec<u8> {
    let size = (16 + words.len() * 8 + tail.len()) as u64;
    let all = [&[u64::from(kind) | size << 32, time], words].concat();
    all.iter().flat_map(|word| word.to_le_bytes()).chain(tail.iter().copied()).collect()
}

/// `one` at 0x1000 from time 10, moved to 0x2000 at 20; `two` over part of its old place at 30.
pub fn jitdump(flags: u64) -> Vec<u8> {
    let header = [0x4a69_5444 | 1 << 32, 40 | 62 << 32, 7 << 32, 0, flags];
    let line =
        |at: u64, line: u64, file: &[u8]| [&at.to_le_bytes(), &line.to_le_bytes(), file].concat();
    let lines = [line(0x1000, 3, b"a.js\0"), line(0x1020, 4, b"\xff\0")].concat();
    [
        header.map(u64::to_le_bytes).concat(),
        record(2, 9, &[0x1000, 2], &lines),
        record(0, 10, &[0, 0x1000, 0x1000, 0x100, 1], &[&b"one\0"[..], &[0x90; 0x100]].concat()),
        record(4, 15, &[1, 2, 3], b""),
        record(1, 20, &[0, 0x2000, 0x1000, 0x2000, 0x100, 1], b""),
        record(0, 30, &[0, 0x1020, 0x1020, 8, 2], b"two\0codecode"),
    ]
    .concat()
}

#[test]
fn a_reused_address_is_named_by_the_time() {
    let scratch = Scratch::new();
    let mut file = File::create(scratch.path("jit-7.dump")).unwrap();
    assert!(JitDump::is_announced_by(&scratch.path("jit-7.dump")));
    let mut dump = JitDump::new(File::open(scratch.path("jit-7.dump")).unwrap());
    for piece in jitdump(0).chunks(7) {
        file.write_all(piece).unwrap();
        dump.refresh();
    }
    for (address, time, expected) in [
        (0x1020, 9, None),
        (0x101f, 10, Some((10, "one", Some(3)))),
        (0x1020, 19, Some((10, "one", Some(4)))),
        (0x1100, 19, None),
        (0x1020, 25, None),
        (0x2020, 25, Some((20, "one", Some(4)))),
        (0x1020, u64::MAX, Some((30, "two", None))),
        (0x1028, u64::MAX, None),
    ] {
        let address = ProcessAddress(address);
        let (loaded, frame) = (dump.load_time(address, time), dump.lookup(address, time));
        let found = loaded
            .zip(frame.as_ref())
            .map(|(at, it)| (at, it.function.as_deref().unwrap(), it.line));
        assert_eq!(found, expected, "{address} at {time}");
        assert_eq!(loaded.and_then(|loaded| dump.lookup(address, loaded)), frame);
    }
    assert_eq!(dump.lookup(ProcessAddress(0x1020), 10).unwrap().file.as_deref(), Some("a.js"));
}

#[test]
fn what_was_overwritten_is_freed_and_what_still_runs_keeps_its_name() {
    let scratch = Scratch::new();
    let mut file = File::create(scratch.path("dump")).unwrap();
    let mut dump = JitDump::new(File::open(scratch.path("dump")).unwrap());
    file.write_all(&jitdump(0)).unwrap();
    for time in 100..20_100 {
        let name = format!("f{time}\0");
        let load = record(0, time, &[0, 0, 0x9000 + time % 10 * 16, 16, time], name.as_bytes());
        file.write_all(&load).unwrap();
    }
    dump.refresh();
    dump.forget_before(20_080);
    assert!(dump.bytes() < 16 << 10 && !dump.has_forgotten(), "{}", dump.bytes());
    file.write_all(&record(1, 30_000, &[0, 0, 0x2000, 0x3000, 0x100, 1], b"")).unwrap();
    dump.refresh();
    let name = |address, time| dump.lookup(ProcessAddress(address), time)?.function;
    for (address, time, expected) in [
        (0x9000, 20_089, Some("f20080")),
        (0x9000, 20_090, Some("f20090")),
        (0x9000, 500, None),
        (0x2020, 29_999, Some("one")),
        (0x2020, 30_000, None),
        (0x3020, 30_000, Some("one")),
    ] {
        assert_eq!(name(address, time).as_deref(), expected, "{address:x} at {time}");
    }
}

#[test]
fn over_its_allowance_a_file_keeps_the_wanted_names_and_gives_no_wrong_one() {
    let scratch = Scratch::new();
    let (mut map, mut lines, mut log) = (perf_map(&scratch), String::new(), jitdump(0));
    // The first function lies under all the others.
    for number in 0..20_000 {
        let (start, size) = (0x10000 + number * 16, if number == 0 { 1 << 20 } else { 16 });
        lines += &format!("{start:x} {size:x} f{number}\n");
        let name = format!("f{number}\0");
        log.extend(record(0, 100 + number, &[0, 0, start, size, 10 + number], name.as_bytes()));
    }
    scratch.write(MAP, lines);
    scratch.write("dump", log);
    let mut dump = JitDump::new(File::open(scratch.path("dump")).unwrap());
    let address = |number: u64| ProcessAddress(0x10004 + number * 16);
    for wanted in [[0, 7], [5000, 19_999]] {
        let allowance = Allowance { bytes: 64 << 10, wanted: wanted.map(address).into() };
        map.refresh(&allowance, || 0);
        dump.refresh_within(&allowance);
        assert!(map.bytes().max(dump.bytes()) <= allowance.bytes);
        assert!(map.has_forgotten() && dump.has_forgotten());
        for number in 0..20_000 {
            for frame in
                [map.lookup(address(number), 0, None), dump.lookup(address(number), u64::MAX)]
            {
                match frame {
                    Some(frame) => assert_eq!(*frame.function.unwrap(), *format!("f{number}")),
                    None => assert!(!wanted.contains(&number)),
                }
            }
        }
        map.rewind();
        dump.rewind();
    }
}

#[test]
fn times_in_cycles_name_only_addresses_that_were_used_once() {
    let scratch = Scratch::new();
    scratch.write("dump", jitdump(1));
    let mut dump = JitDump::new(File::open(scratch.path("dump")).unwrap());
    dump.refresh();
    assert!(dump.lookup(ProcessAddress(0x1000), 0).is_some());
    assert!(dump.lookup(ProcessAddress(0x1020), 15).is_none());
}

#[test]
fn llvm_writes_a_jitdump_with_lines() {
    let scratch = Scratch::new();
    scratch.write(
        "a.c",
        "int printf(const char *, ...);\nint twice(int x) { return 2 * x; }\n\
         int main(void) { printf(\"%p\", twice); }\n",
    );
    scratch.build("clang -g -fPIC -S -emit-llvm a.c");
    let twice = ProcessAddress(hex(&scratch.run("JITDUMPDIR=$PWD lli -jit-kind=mcjit a.ll")));
    let path = scratch.run("find $PWD -name 'jit-*.dump'");
    let mut dump = JitDump::new(File::open(path.trim()).unwrap());
    dump.refresh();
    let clock = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let now = Duration::try_from(clock).unwrap().as_nanos() as u64;
    let frame = dump.lookup(twice.plus(4), now).unwrap();
    assert_eq!((frame.function.as_deref(), frame.line), (Some("twice"), Some(2)));
    assert_eq!(dump.lookup(twice, now.saturating_sub(600_000_000_000)), None);
}
