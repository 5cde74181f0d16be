use std::time::Duration;

use unspool_profile::{Metric, Profile, SourceFrame, Unit};

use crate::example::{folded, read, recording};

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
    let matching = profile.matching(&"^vfs|no such".parse().unwrap());
    profile.retain(|sample| matching[sample]);
    profile.keep_time(Duration::ZERO..milliseconds(260));
    assert_eq!(folded(&profile), "main;run (job.py:7);vfs_read_[k] 5\n");
}

#[test]
fn a_pattern_may_be_a_name_as_it_stands() {
    let profile = read("http.(*Server).Serve 1\nother 1\n");
    assert_eq!(profile.matching(&"(*Server).Serve".parse().unwrap()), [true, false]);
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
