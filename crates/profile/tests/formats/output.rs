use std::io;

use unspool_profile::{Format, Output};
use unspool_testkit::{Running, Scratch};

use crate::example::{recording, text};

#[test]
fn the_name_picks_the_format() {
    let scratch = Scratch::new();
    for (name, format) in [
        ("a.HTML", Format::Html),
        ("a.collapsed", Format::Folded),
        ("a.pb.gz", Format::Pprof),
        ("callgrind.out.%p", Format::Callgrind),
        ("callgrind.out.svg", Format::Svg),
        ("/dev/null", Format::Folded),
    ] {
        assert_eq!(Output::new(scratch.path(name), None).unwrap().format(), format, "{name}");
    }
    assert_eq!(scratch.run("ls -A"), "");
}

#[test]
fn a_bad_name_is_refused_with_its_cause() {
    let scratch = Scratch::new();
    scratch.run("mkdir folder.svg");
    for (name, cause) in [
        ("a.txt", "--format"),
        ("missing/a.svg", "folder does not exist"),
        ("folder.svg", "is a directory"),
        ("%q{UNSPOOL_NOT_SET}.svg", "is not set"),
        ("50%.svg", "a % must begin"),
    ] {
        let error = Output::new(scratch.path(name), None).unwrap_err().to_string();
        assert!(error.contains(cause), "{name}: {error}");
    }
}

#[test]
fn patterns_expand() {
    let scratch = Scratch::new();
    let output = Output::new(scratch.path("%q{CARGO_PKG_NAME}-%p-%%.svg"), None).unwrap();
    assert_eq!(output.path(7), scratch.path("unspool-profile-7-%.svg"));
}

#[test]
fn a_failed_write_leaves_the_old_file_and_no_other() {
    let scratch = Scratch::new();
    scratch.write("a.folded", "old");
    let output = Output::new(scratch.path("a.folded"), None).unwrap().keeping_old();
    let result =
        output.write_with(0, |out| out.write_all(&[0; 1 << 17]).and(Err(io::Error::other("full"))));
    assert!(result.is_err());
    assert_eq!(scratch.run("ls -A; cat a.folded"), "a.folded\nold");

    output.write(&recording(), 0, 0).unwrap();
    assert_eq!(scratch.read("a.old.folded"), "old");
}

#[test]
fn links_pipes_and_compressed_names_are_honoured() {
    let scratch = Scratch::new();
    scratch.run("mkfifo pipe; touch real; chmod 600 real; ln -s real link.folded");
    let mut reader = Running::new(scratch.command("cat pipe > piped"));
    for name in ["pipe", "link.folded", "a.folded.gz"] {
        Output::new(scratch.path(name), None).unwrap().write(&recording(), 0, 0).unwrap();
    }
    reader.child.wait().unwrap();
    assert_eq!(
        scratch.run("cat piped real; zcat a.folded.gz"),
        text(&recording(), Format::Folded).repeat(3)
    );
    assert_eq!(scratch.run("stat -c %a real"), "600\n");
}
