//! The tests of Perl with other releases, without threads, and on arm64.

use std::process::Stdio;

use anyhow::{Result, ensure};

use super::Step;
use crate::arch::Arch;
use crate::archive::Archive;
use crate::shell::{Run, command};
use crate::{cache, install, test};

/// Each release that a suite of Debian has, besides the one that the usual tests run.
const SUITES: [(&str, &str); 2] = [("5.40", "trixie"), ("5.42", "sid")];

/// No package is built without threads. This one is also a library, and has long numbers.
const BUILD: &str = r#"
tar -xf perl_*.orig.tar.xz --strip-components=1
./Configure -des -Duseshrplib -Duselongdouble -Doptimize=-O1 -Donlyextensions=List/Util
make -j"$(nproc)" perl lib/auto/List/Util/Util.so
"#;

/// A step for each build.
pub fn steps() -> Vec<Step> {
    let step = |name: &str, perl: Box<dyn Fn() -> Result<String>>| {
        Step::new(format!("perl-{name}"), move |_| with(&perl()?))
    };
    let mut steps =
        Vec::from(SUITES.map(|(name, suite)| step(name, Box::new(move || of_debian(suite)))));
    steps.push(step("5.44", Box::new(of_conda)));
    steps.push(step("unthreaded", Box::new(unthreaded)));
    steps.push(Step::new("perl-arm64", |_| on_arm64()));
    steps
}

/// A command that runs the Perl of `suite`, with that suite's own C library.
fn of_debian(suite: &str) -> Result<String> {
    let unpack = |root: &_| Archive::open(suite, Arch::HOST)?.unpack_system(&["perl"], root);
    let root = cache::folder(&format!("perl-{suite}"), suite, unpack)?;
    let describe = r#"lib=$(echo $PWD/usr/lib/*-linux-gnu)
        echo $lib/ld-linux* --library-path $lib $PWD/usr/bin/perl \
            $(printf ' -I%s' $lib/perl-base $lib/perl/5.*.* $PWD/usr/share/perl/5.*.*)"#;
    Ok(command("bash").args(["-c", describe]).current_dir(root).read()?.trim().to_owned())
}

fn of_conda() -> Result<String> {
    Ok(install::conda("perl-5.44", &["perl=5.44"])?.join("bin/perl").display().to_string())
}

fn unthreaded() -> Result<String> {
    let folder = cache::folder("perl-unthreaded", BUILD, |folder| {
        std::fs::create_dir_all(folder)?;
        Archive::open("trixie", Arch::HOST)?.download_source("perl", folder)?;
        command("bash").args(["-ec", BUILD]).current_dir(folder).stdout(Stdio::null()).run()
    })?;
    let folder = folder.display();
    Ok(format!("env LD_LIBRARY_PATH={folder} {folder}/perl -I{folder}/lib"))
}

fn with(perl: &str) -> Result<String> {
    let mut tests = test::native_tests();
    tests.env("UNSPOOL_PERL", perl).stderr(Stdio::inherit());
    tests.args(["--quiet", "--test", "cli", "--test", "perl_steps", "--", "perl::any_", "perls_"]);
    let output = tests.output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success() && !printed.contains("ok. 0 passed"), "{printed}");
    Ok("samples, a snapshot, a core and single steps have the frames of `caller`".to_owned())
}

fn on_arm64() -> Result<String> {
    let tests = [("cli", "perl::any_build_in_samples"), ("cli", "perl::any_build_at_rest")];
    test::run_with(Arch::Arm64, &tests, &["perl"], "")?;
    Ok("samples, a snapshot and a core have the frames of `caller`".to_owned())
}
