use std::time::Duration;

use unspool_profile::{Basis, Diff, Ending, Format, Frame, LabelsId, Metric, Profile};

use crate::example::read;

fn sampled(stacks: &str, hertz: u32, seconds: u64) -> Profile {
    let mut profile = read(stacks);
    profile.period = Some(Duration::from_secs(1) / hertz);
    profile.duration = Some(Duration::from_secs(seconds));
    profile.ending = Some(Ending::Window);
    profile
}

fn compare(before: &Profile, after: &Profile) -> Diff {
    Diff::new((before, None), (after, None), None).unwrap()
}

#[test]
fn functions_match_across_builds_and_noise_is_marked() {
    let before = read("main;app::run::h0123456789abcdef 1000\nmain;f (a.py:3) 1000\nmain;old 50\n");
    let after = read("main;app::run::hfedcba9876543210 1060\nmain;f (a.py:9) 1300\n");
    let diff = compare(&before, &after);
    insta::assert_snapshot!(diff.table(&diff.functions(false), None), @r"
    own before  change       %  total before  change       %  function
         1,000    +300  +30.0%         1,000    +300  +30.0%  f (a.py)
            50     -50    gone            50     -50    gone  old
             0       0      0%         2,050    +310  +15.1%  main
         1,000    ~+60  +6.00%         1,000    ~+60  +6.00%  app::run
    ");
}

#[test]
fn a_function_is_new_or_gone_only_as_a_whole() {
    let (direct, wrapping) = (read("wrapper 300"), read("wrapper;work 900"));
    for (diff, word) in
        [(compare(&direct, &wrapping), "-100.0%"), (compare(&wrapping, &direct), "from 0")]
    {
        let rows = diff.functions(false);
        let row = rows.iter().find(|row| row.name == "wrapper").unwrap();
        assert_eq!(diff.describe(row.own, row.total).1, word);
    }
}

#[test]
fn stripped_functions_match_by_address_within_one_build() {
    let stripped = |build, costs: [i64; 2]| {
        let mut profile = Profile::new([Metric::samples()]);
        let module = Some(profile.add_module("/bin/app", Some(build)));
        for (name, cost) in ["app+0x10", "app+0x80"].into_iter().zip(costs) {
            let frame = profile.add_frame(Frame { module, ..Frame::named(name) });
            let stack = profile.add_stack([frame], None);
            profile.add_sample(stack, LabelsId::NONE, &[cost]);
        }
        profile
    };
    for (build, expected) in [("aa", "app+0x10 app+0x80"), ("bb", "app")] {
        let diff = compare(&stripped("aa", [900, 100]), &stripped(build, [100, 800]));
        let names = Vec::from_iter(diff.functions(false).into_iter().map(|row| row.name));
        assert_eq!(names.join(" "), expected);
    }
}

#[test]
fn rate_and_duration_are_allowed_for() {
    let diff = compare(&sampled("a 1000", 100, 10), &sampled("a 15000", 500, 30));
    assert_eq!((diff.total().delta(), diff.functions(false).len()), (0, 0));
    // The agent's files have no ending, nor have those of the first release.
    let stretch = |stacks, seconds| {
        let mut profile = sampled(stacks, 100, seconds);
        (profile.ending, profile.sampling) = (None, Some(Default::default()));
        profile
    };
    assert_eq!(compare(&stretch("a 1000", 10), &stretch("a 3000", 30)).total().delta(), 0);
    // The first has few samples, so it decides how large a change must be.
    assert!(compare(&sampled("a 100", 10, 10), &sampled("a 36000", 1000, 30)).total().is_noise);
    assert!(
        !compare(&sampled("a 10000", 1000, 10), &sampled("a 36000", 1000, 30)).total().is_noise
    );
}

#[test]
fn a_command_that_runs_longer_has_grown() {
    let (mut before, mut after) = (sampled("a 100", 100, 1), sampled("a 200", 100, 2));
    // Another tool's profile does not say how it ended.
    (before.ending, after.ending) = (None, None);
    assert_eq!(compare(&before, &after).total().percent(), 100.0);
    (before.whole_run, after.whole_run) = (true, true);
    assert_eq!(compare(&before, &after).total().percent(), 100.0);
    let by_second = Diff::new((&before, None), (&after, None), Some(Basis::Second)).unwrap();
    assert_eq!(by_second.total().percent(), 0.0);
}

#[test]
fn two_checkouts_share_their_functions() {
    let stacks =
        |files: &str| String::from_iter(files.split(' ').map(|file| format!("run ({file}:1) 1\n")));
    for (old, new, unmatched) in [
        ("/ci/base/job.py", "/ci/new/job.py", ""),
        (
            "/ci/run.py /ci/base/a/u.py /ci/base/b/u.py",
            "/ci/run.py /ci/new/b/u.py /ci/new/a/u.py",
            "",
        ),
        ("/repo/base/job.py /repo/base/p/__init__.py", "/repo/job.py /repo/p/__init__.py", ""),
        ("job.py lib/x.lua", "/srv/job.py /srv/lib/x.lua", ""),
        ("/a/job.rb /a/env/py3.12/os.py", "/b/job.rb /b/env/py3.13/os.py", ""),
        // Each profile saw one of two files that only share a name.
        ("/x/m.py /x/a/u.py", "/y/m.py /y/b/u.py", "run (/x/a/u.py) run (/y/b/u.py)"),
        ("/x/a/__init__.py", "/x/b/__init__.py", "run (/x/a/__init__.py) run (/x/b/__init__.py)"),
    ] {
        let (mut before, after) = (read(stacks(old)), read(stacks(new)));
        before.adopt_paths(&after);
        let changed = compare(&before, &after).functions(false).into_iter().map(|it| it.name);
        assert_eq!(Vec::from_iter(changed).join(" "), unmatched, "{old} and {new}");
    }
}

#[test]
fn exact_counts_have_no_noise() {
    let [before, after] = [1000, 1001].map(|cost| read(format!("events: Ir\nfn=f\n1 {cost}\n")));
    let total = compare(&before, &after).total();
    assert_eq!((total.delta(), total.is_noise), (1, false));
}

#[test]
fn files_carry_both_sides_or_the_change() {
    let diff = compare(&read("m;a 10\nm;b 5"), &read("m;a 4\nm;c 16"));
    let write = |format| {
        let mut bytes = Vec::new();
        diff.write(format, &mut bytes).unwrap();
        bytes
    };
    assert_eq!(write(Format::Folded), b"m;a 10 4\nm;b 5 0\nm;c 0 16\n");
    assert!(
        String::from_utf8(write(Format::Svg)).unwrap().contains("a (4 samples, 20.00%; -30.00%)")
    );
    for (format, total) in [(Format::Pprof, 5), (Format::Firefox, 5), (Format::Callgrind, 20)] {
        let profile = read(write(format));
        assert_eq!(profile.total(profile.default_metric), total, "{format:?}");
    }
}
