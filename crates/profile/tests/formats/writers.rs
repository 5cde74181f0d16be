use unspool_profile::Format;
use unspool_testkit::Scratch;

use crate::example::{AWKWARD_NAMES, bytes, read, recording, text, with_names};

#[test]
fn folded_stacks_follow_the_conventions() {
    insta::assert_snapshot!(text(&recording(), Format::Folded), @r"
    [incomplete: no unwind rule];app+0x2000 10
    main;parse;scan 50
    main;parse;scan;parse;scan 10
    main;run (job.py:7);vfs_read_[k] 30
    ");
}

#[test]
fn the_table_counts_recursion_once() {
    insta::assert_snapshot!(recording().top(0).table(4, None), @r"
      own      %  total      %  function
       60  60.0%     60  60.0%  scan
       30  30.0%     30  30.0%  vfs_read_[k]
       10  10.0%     10  10.0%  app+0x2000
        0   0.0%     90  90.0%  main
    ");
}

#[test]
fn awkward_names_change_no_structure() {
    let profile = with_names(AWKWARD_NAMES);
    let folded = text(&profile, Format::Folded);
    assert_eq!(folded.lines().count(), AWKWARD_NAMES.len());
    assert!(folded.lines().all(|line| line.split(';').count() == 2 && line.ends_with(" 1")));
    let table = profile.top(0).table(99, None);
    assert!(!(folded + &table).contains(|c: char| c.is_control() && c != '\n'));

    let scratch = Scratch::new();
    scratch.write("a.svg", bytes(&profile, Format::Svg));
    let titles = scratch.run(
        r#"python3 -c 'import xml.etree.ElementTree as x
for t in x.parse("a.svg").findall(".//{*}title"): print(t.text)'"#,
    );
    assert_eq!(titles.matches("(1 samples, 12.50%)").count(), 8, "{titles}");
    assert!(titles.contains(AWKWARD_NAMES[0]), "{titles}");
}

#[test]
fn a_flame_graph_draws_negative_costs_apart() {
    let svg = text(&read("main;grown 25\nmain;freed -75\n"), Format::Svg);
    for title in ["grown (25 samples, 25.00%)", "[negative] (75 samples, 75.00%)", "freed (75 "] {
        assert!(svg.contains(title), "{title}");
    }
}

#[test]
fn an_empty_profile_can_be_written_in_every_format() {
    for format in Format::ALL {
        assert_eq!(bytes(&with_names([]), format).is_empty(), format == Format::Folded);
    }
}
