//! The tests of Ruby, with the releases and the builds that `cargo xtask test` leaves out.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Result, ensure};

use super::Step;
use crate::arch::Arch;
use crate::archive::Archive;
use crate::shell::{Run, command};
use crate::{cache, install, test};

const FROM_CONDA: [&str; 4] = ["3.1", "3.2", "3.3", "4.0"];
const FROM_DEBIAN: [(&str, &str); 2] = [("debian-12", "bookworm"), ("debian-13", "trixie")];

/// Writes a command that runs an unpacked Ruby with its own C library.
const WRAP: &str = r#"
lib=$(echo "$PWD"/usr/lib/*-linux-gnu)
mkdir -p wrapped/bin
echo '#!/bin/sh' >wrapped/bin/ruby
echo exec "$lib"/ld-linux* --library-path "$lib" "$PWD/usr/bin/ruby" '"$@"' >>wrapped/bin/ruby
chmod +x wrapped/bin/ruby
"#;

/// Every package is a library that GCC has built. This is a stripped program from clang.
const BUILD: &str = r#"
tar -xf ruby*.orig.tar.xz --strip-components=1
./configure --quiet --disable-shared --disable-yjit --disable-rjit CC=clang optflags=-O1 debugflags=
make -j"$(nproc)" miniruby
mkdir -p wrapped/bin
strip miniruby -o wrapped/bin/ruby
"#;

const ON_ARM64: &[(&str, &str)] = &[
    ("cli", "ruby::backtraces::a_parked_process"),
    ("cli", "ruby::backtraces::samples_in_the_interpreter"),
    ("cli", "ruby::backtraces::samples_in_yjits_code"),
];

/// A step for each.
pub fn steps() -> Vec<Step> {
    let of_conda = FROM_CONDA.map(|version| {
        let name = format!("ruby-{version}");
        Step::new(name.clone(), move |_| {
            with(&install::conda(&name, &[&format!("ruby={version}")])?)
        })
    });
    let of_debian = FROM_DEBIAN
        .map(|(name, suite)| Step::new(format!("ruby-{name}"), move |_| with(&unpacked(suite)?)));
    let program = Step::new("ruby-program", |_| with(&built()?));
    let on_arm64 = Step::new("ruby-arm64", |_| {
        test::run_with(Arch::Arm64, ON_ARM64, &["ruby"], "")?;
        Ok("samples, waits, a snapshot and a core have the frames of its backtraces".to_owned())
    });
    of_conda.into_iter().chain(of_debian).chain([program, on_arm64]).collect()
}

fn unpacked(suite: &str) -> Result<PathBuf> {
    let root = cache::folder(&format!("ruby-{suite}"), WRAP, |root| {
        Archive::open(suite, Arch::HOST)?.unpack_system(&["ruby"], root)?;
        command("bash").args(["-ec", WRAP]).current_dir(root).run()
    })?;
    Ok(root.join("wrapped"))
}

fn built() -> Result<PathBuf> {
    let folder = cache::folder("ruby-program", BUILD, |folder| {
        install::debian(&["ruby"])?;
        std::fs::create_dir_all(folder)?;
        Archive::open("trixie", Arch::HOST)?.download_source("ruby3.3", folder)?;
        command("bash").args(["-ec", BUILD]).current_dir(folder).stdout(Stdio::null()).run()
    })?;
    Ok(folder.join("wrapped"))
}

/// Runs the tests with the `bin/ruby` in `folder`.
fn with(folder: &Path) -> Result<String> {
    let mut tests = test::native_tests();
    tests.env("UNSPOOL_TEST_RUBY", folder).stderr(Stdio::inherit());
    tests.args(["--quiet", "--test", "cli", "--test", "ruby_steps", "--", "ruby::", "_in_ruby"]);
    // That test changes the version, so it shows nothing about this one.
    let output = tests.args(["--skip", "an_unknown_version"]).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success() && !printed.contains("ok. 0 passed"), "{printed}");
    Ok("samples, single steps, a snapshot and a core have the frames of its backtraces".to_owned())
}
