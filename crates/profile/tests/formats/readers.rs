use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use unspool_profile::{Ending, Format, Profile, ReadError};

use crate::example::{AWKWARD_NAMES, bytes, folded, read, recording, text, try_read, with_names};

pub const CLEAN: &str = "main;operator new(unsigned long) 7\nmain;run (job.py:3);读 12 5\n";

pub const CALLGRIND: &str = "\
events: Ir Dr
positions: instr line
summary: 820

fl=(1) a.c
fn=(1) main
0x10 16 20 2
cfn=(2) left
calls=1 0x40 50
+4 * 400
cfi=(2) b.c
cfn=(3) shared
calls=3 0x80 20
+4 +1 400

fn=(2)
0x40 51 100
cfi=(2)
cfn=(3)
calls=2 0x80 20
* * 300

fl=(2)
fn=(3)
0x80 20 600
fi=(3) inline.h
+2 -15 100 1
";

fn gzip(data: impl AsRef<[u8]>) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(data.as_ref()).unwrap();
    gzip.finish().unwrap()
}

pub fn plain_pprof(profile: &Profile) -> Vec<u8> {
    let mut plain = Vec::new();
    GzDecoder::new(&bytes(profile, Format::Pprof)[..]).read_to_end(&mut plain).unwrap();
    plain
}

/// All that the model holds, in a form that does not depend on the order of its tables.
fn contents(profile: &Profile) -> String {
    let cells = profile.timeline.as_ref().unwrap().cells();
    let mut samples: Vec<_> = (profile.samples().enumerate())
        .map(|(index, sample)| {
            let frames = profile.stack(sample.stack).iter().map(|&id| profile.frame(id));
            let frames: Vec<_> =
                frames.map(|frame| (frame, frame.module.map(|id| profile.module(id)))).collect();
            let times: Vec<_> =
                cells.iter().filter(|cell| cell.1 == index).map(|cell| (cell.0, cell.2)).collect();
            let labels: Vec<_> = profile.labels(sample.labels).collect();
            format!("{frames:?} {labels:?} {} {times:?}", sample.values[profile.default_metric])
        })
        .collect();
    samples.sort();
    let Profile { title, notes, period, start, duration, whole_run, ending, sampling, .. } =
        profile;
    format!(
        "{title} {notes:?} {period:?} {start:?} {duration:?} {whole_run} {ending:?} {sampling:?} {samples:#?}"
    )
}

#[test]
fn pprof_and_firefox_files_keep_everything() {
    let mut profile = recording();
    profile.whole_run = true;
    for ending in [
        None,
        Some(Ending::Exited(0)),
        Some(Ending::Killed(11)),
        Some(Ending::Cut),
        Some(Ending::Window),
    ] {
        profile.ending = ending;
        for format in [Format::Pprof, Format::Firefox] {
            assert_eq!(contents(&read(bytes(&profile, format))), contents(&profile), "{format:?}");
        }
        assert_eq!(read(bytes(&profile, Format::Callgrind)).ending, ending);
    }
    // The last release wrote no such field.
    let released = text(&profile, Format::Firefox).replace(r#""ending":"window","#, "");
    profile.ending = None;
    assert_eq!(contents(&read(released)), contents(&profile));
}

#[test]
fn files_as_people_have_them_read_as_clean_ones() {
    let firefox = text(&recording(), Format::Firefox);
    for clean in [CLEAN, CALLGRIND, &firefox] {
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let (head, tail) = clean.as_bytes().split_at(20);
        for variant in [
            clean.replace('\n', "\r\n").into_bytes(),
            clean.replace('\n', "\r").into_bytes(),
            clean.replace('\n', " \t\n\n").into_bytes(),
            format!("\u{feff}\n\n{}", clean.trim_end()).into_bytes(),
            utf16,
            gzip(gzip(clean)),
            [gzip(head), gzip(tail)].concat(),
        ] {
            assert_eq!(folded(&read(variant)), folded(&read(clean)));
        }
    }
    assert_eq!(folded(&read(CLEAN)), CLEAN);
    let long = CLEAN.repeat(2000);
    assert_eq!(read(long.replace('\n', "\r")).total(0), 24_000);
    assert!(try_read(&gzip(&long)[..200]).unwrap_err().to_string().contains("cut short"));
    let loose =
        "# made by hand\n main; operator new(unsigned long);\t7.0\nmain;run (job.py:3);读 12  5e0";
    assert_eq!(folded(&read(loose)), CLEAN);
    assert_eq!(folded(&read(plain_pprof(&read(CLEAN)))), CLEAN);
    assert_eq!(folded(&read(b"caf\xe9 1\ncaf\xe8 2\n")), "caf\\xe8 2\ncaf\\xe9 1\n");
}

#[test]
fn weights_stay_exact() {
    assert_eq!(folded(&read("a 0.1\na .2\nb 1.5e-3\n")), "a 0.3\nb 0.0015\n");
    assert_eq!(folded(&read("a 9007199254740993\n")), "a 9007199254740993\n");
    assert_eq!(folded(&read("a -0.5\na -1.25\nb -2e1\n")), "a -1.75\nb -20\n");
}

#[test]
fn bad_input_gets_its_place_and_cause() {
    let pprof = bytes(&recording(), Format::Pprof);
    let newer = text(&recording(), Format::Firefox).replace(r#""version":2,"#, r#""version":3,"#);
    for (input, cause) in [
        (&b"a 1\n\nb;c\n"[..], "line 3: expected frames, a space and a weight, but found `b;c`"),
        (b"a \x1b[2J\n", r"line 1: the weight `\u{1b}[2J` is not a number"),
        (b"a NaN\n", "is not a number"),
        (b"a 1,234\n", "has a comma"),
        (b"a 1e30\n", "is too large"),
        (b"a 9000000000000000000\nb 9000000000000000000\n", "add up to more than"),
        (b" \n", "it is empty"),
        (b"events: Ir\nfn=(1)\n", "line 2: no name has the number 1"),
        (b"events: Ir\nfn=f\n1 2 3\n", "line 3: there are more costs than events"),
        (&CALLGRIND.as_bytes()[..CALLGRIND.find("fl=(2)").unwrap()], "120 of the 820"),
        (&pprof[..pprof.len() / 2], "cut short"),
        (&plain_pprof(&recording())[..40], "not a valid pprof file"),
        (b"PERFILE2\0\0", "perf's own data"),
        (br#"{"meta": {}}"#, "Gecko's format"),
        (newer.as_bytes(), "a later release"),
    ] {
        let error = try_read(input).map(drop).unwrap_err().to_string();
        assert!(error.contains(cause), "expected {cause:?} in {error:?}");
    }
}

#[test]
fn input_that_unpacks_past_the_limit_is_refused() {
    let deep = read("f;".repeat(500) + " 1");
    let mut many_frames = deep.clone();
    let stack = deep.samples().next().unwrap().stack;
    for label in 0..20 {
        let labels = many_frames.add_labels([("n", &*label.to_string())]);
        many_frames.add_sample(stack, labels, &[1]);
    }
    let many_names = String::from_iter((0..1000).map(|name| format!("{name} 1\n")));
    for input in [gzip("a 1\n".repeat(10_000)), plain_pprof(&many_frames), many_names.into()] {
        assert!(input.len() < 20_000);
        assert!(matches!(unspool_profile::read(&input[..], 20_000), Err(ReadError::TooLarge(_))));
    }
}

#[test]
fn a_call_graph_becomes_stacks() {
    let profile = read(CALLGRIND);
    assert_eq!(folded(&profile), "main 20\nmain;left 100\nmain;left;shared 300\nmain;shared 400\n");
    assert_eq!((profile.metrics()[0].unit.name(), profile.total(1)), ("instructions", 3));
    let mut lines = profile.frame_ids().map(|id| profile.frame(id)).map(|f| (f.file, f.line));
    assert!(lines.any(|line| line == (Some("inline.h"), Some(5))));
}

#[test]
fn our_callgrind_files_keep_each_own_cost() {
    let own = |profile: &Profile| {
        let functions = profile.top(0).functions.into_iter().filter(|function| function.own > 0);
        functions.map(|function| (function.name, function.own)).collect::<Vec<_>>()
    };
    let again = read(bytes(&recording(), Format::Callgrind));
    assert_eq!((own(&again), again.metrics()), (own(&recording()), recording().metrics()));
}

fn name() -> impl Strategy<Value = String> {
    let parts = r"( |#|;|1|\.|_\[k\]|é|\(a\.py:1\)|\(a\.lua:01\)|\[unknown\]|\n|f){1,5}";
    prop_oneof![parts, prop::sample::select(&AWKWARD_NAMES[..]).prop_map(String::from), ".{1,6}"]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn folded_to_pprof_and_back_changes_nothing(
        names in prop::collection::vec(name(), 1..5), fraction in "(\\.[0-9]{0,3}[1-9])?"
    ) {
        let profile = with_names(names.iter().map(String::as_str));
        let first = folded(&read(folded(&profile).replace('\n', &format!("{fraction}\n"))));
        prop_assert_eq!(&folded(&read(bytes(&read(&first), Format::Pprof))), &first);
        prop_assert_eq!(read(folded(&profile)).total(0), names.len() as i64);
        prop_assert!(text(&profile, Format::Svg).contains("100%"));
    }
}
