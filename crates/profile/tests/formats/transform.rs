use std::time::Duration;

use unspool_profile::{Ending, Metric, Pattern, Profile, Reading, SourceFrame, Unit};

use crate::example::{folded, read, recording};

fn matching(profile: &Profile, pattern: &str) -> (Vec<bool>, Reading) {
    let found = pattern.parse::<Pattern>().unwrap().find(&[profile]);
    (profile.matching(found.frames[0].iter().map(|it| it.0)), found.reading)
}

fn milliseconds(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[test]
fn a_stretch_of_time_has_only_its_own_samples() {
    let mut profile = recording();
    let range = milliseconds(220)..milliseconds(260);
    assert_eq!(profile.keep_time(range.clone()), Some(range));
    assert_eq!(
        folded(&profile),
        "main;parse;scan;parse;scan 5\nmain;run (job.py:7);vfs_read_[k] 5\n"
    );
    assert_eq!(profile.end(), Some(milliseconds(40)));
    assert_eq!(profile.keep_time(milliseconds(40)..Duration::MAX), None);
}

#[test]
fn a_filter_keeps_the_timeline_in_step() {
    let mut profile = recording();
    let (matching, _) = matching(&profile, "^vfs|no such");
    profile.retain(|sample| matching[sample]);
    profile.keep_time(Duration::ZERO..milliseconds(260));
    assert_eq!(folded(&profile), "main;run (job.py:7);vfs_read_[k] 5\n");
}

#[test]
fn a_pattern_is_a_name_as_it_is_shown_or_else_an_expression() {
    let names = [
        "[runnable]",
        "Less::operator()(int, int)",
        "Less::operator++()",
        "http.(*Server).Serve",
        "bool place_queens<8>(Board&, int)",
        "run (job.py:7)",
        "run (job.py:9)",
        "bell\x07",
        "encode::h0123456789abcdef",
    ];
    let profile = read(names.map(|name| format!("{name} 1\n")).concat());
    for (pattern, expected, reading) in [
        ("[runnable]", &[0][..], Reading::Literal),
        ("operator()", &[1], Reading::Literal),
        ("(*Server).Serve", &[3], Reading::Literal),
        ("  place_queens<…>(…)\t", &[4], Reading::Literal),
        ("http.(*Se…erve", &[3], Reading::Literal),
        ("run (job.py)", &[5, 6], Reading::Literal),
        ("run (job.py:9)", &[6], Reading::Literal),
        (r"bell\u{7}", &[7], Reading::Literal),
        (" ^Less.* ", &[1, 2], Reading::Expression),
        ("^encode$", &[8], Reading::Expression),
    ] {
        let expected = Vec::from_iter((0..names.len()).map(|index| expected.contains(&index)));
        assert_eq!(matching(&profile, pattern), (expected, reading), "{pattern}");
    }
    // Profiles that are compared must be filtered alike, though only one has the name.
    let found = "[runnable]".parse::<Pattern>().unwrap().find(&[&profile, &read("main 1")]);
    assert!(found.frames[1].is_empty());
}

#[test]
fn a_sum_ended_early_if_any_part_did() {
    let ending = |endings: [Option<Ending>; 2]| {
        let part = |ending| {
            let mut profile = recording();
            profile.ending = ending;
            profile
        };
        Profile::merge(&endings.map(part)).unwrap().ending
    };
    let (good, crash) = (Some(Ending::Exited(0)), Some(Ending::Killed(11)));
    assert_eq!([[good, good], [good, None], [good, crash]].map(ending), [good, None, crash]);
}

#[test]
fn the_tree_shows_gains_and_losses_that_cancel() {
    insta::assert_snapshot!(read("main;grown 50\nmain;freed -50\n").tree(0, false, 0.1).table(None), @r"
    total      %    own  function
        0   0.0%      0  main
      -50 -50.0%    -50   freed
       50  50.0%     50   grown
    ");
}

#[test]
fn merged_recordings_lie_side_by_side_in_time() {
    let mut later = recording();
    later.start = later.start.map(|start| start + Duration::from_secs(10));
    let mut sum = Profile::merge(&[later, recording(), recording()]).unwrap();
    assert_eq!((sum.total(0), sum.sampling.unwrap().lost), (300, 9));
    assert_eq!(sum.duration, Some(milliseconds(800)));
    sum.keep_time(Duration::from_secs(5)..Duration::MAX);
    assert_eq!(folded(&sum), folded(&recording()));
}

#[test]
fn different_rates_merge_as_time_and_different_units_not_at_all() {
    let mut slower = recording();
    slower.period = Some(milliseconds(10));
    let sum = Profile::merge(&[recording(), slower]).unwrap();
    assert_eq!(sum.metrics()[0].display(sum.total(0)), "1.20 s");

    assert_eq!(folded(&Profile::merge(&[read("a 2"), read("a 0.25")]).unwrap()), "a 2.25\n");
    let bytes = Profile::new([Metric::new("bytes", Unit::Bytes)]);
    let error = Profile::merge(&[recording(), bytes]).unwrap_err();
    assert_eq!(error.to_string(), "it is in bytes, and the profiles before it are in samples");
}

#[test]
fn only_unnamed_frames_are_named() {
    let mut profile = recording();
    let frame =
        |name: &str| SourceFrame { function: Some(name.to_owned()), ..SourceFrame::default() };
    assert_eq!(profile.name_frames(|_, _| vec![frame("outer"), frame("inner")]), 1);
    assert_eq!(folded(&profile), folded(&recording()).replace("app+0x2000", "outer;inner"));
}

#[test]
fn the_tree_runs_from_either_end() {
    insta::assert_snapshot!(recording().tree(0, false, 0.2).table(None), @r"
    total      %    own  function
       90  90.0%      0  main
       60  60.0%      0   parse
       60  60.0%     50    scan
       30  30.0%      0   run (job.py)
       30  30.0%     30    vfs_read_[k]
    ");
    insta::assert_snapshot!(recording().tree(0, true, 0.4).table(None), @r"
    total      %    own  function
       60  60.0%     60  scan
       60  60.0%      0   parse
       50  50.0%      0    main
    ");
}
