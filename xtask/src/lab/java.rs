//! The tests of Java with each JDK and on arm64, and a real javac beside async-profiler.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use unspool_testkit::Folded;

use super::{Step, release};
use crate::arch::Arch;
use crate::shell::{Run, command, quote};
use crate::{install, javac, test};

const RELEASES: &[u32] = &[8, 11, 17, 21, 25];
const ASYNC_PROFILER: &str = "tools.profiler:async-profiler:4.6";

/// A step for each release, one for arm64, and one for javac.
pub fn steps() -> Vec<Step> {
    let each =
        RELEASES.iter().map(|&it| Step::new(format!("java-{it}"), move |_| with_release(it)));
    each.chain([Step::new("java-arm64", |_| on_arm64()), Step::new("java-javac", with_javac)])
        .collect()
}

fn with_release(release: u32) -> Result<String> {
    let jdk = install::conda(&format!("jdk-{release}"), &[&format!("openjdk={release}")])?;
    let mut tests = test::native_tests();
    tests.env("UNSPOOL_JAVA", jdk.join("bin/java")).stderr(Stdio::inherit());
    tests.args(["--quiet", "--test", "cli", "--test", "hotspot_steps", "--", "java::", "between_"]);
    tests.args((release < 21).then_some(["--skip", "a_virtual_thread"]).into_iter().flatten());
    let output = tests.output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success() && !printed.contains("ok. 0 passed"), "{printed}");
    Ok("samples, snapshots and single steps are those of the JVM's own traces".to_owned())
}

fn on_arm64() -> Result<String> {
    let tests =
        [("cli", "java::dump::a_process_and_its_core"), ("cli", "java::record::samples_are")];
    let java = "export UNSPOOL_JAVA=/usr/lib/jvm/java-21-openjdk-arm64/bin/java";
    test::run_with(Arch::Arm64, &tests, &["openjdk-21-jdk-headless"], java)?;
    Ok("samples, a snapshot and a core of JDK 21 are right".to_owned())
}

/// Both profilers sample one run. async-profiler counts the CPU time of each thread.
fn with_javac(folder: &Path) -> Result<String> {
    install::debian(&["maven"])?;
    let (compile, unspool) = (javac::prepare(folder)?, quote(release::unspool()?));
    let machine = if Arch::HOST == Arch::Arm64 { "arm64" } else { "x64" };
    let library = format!("linux-{machine}/libasyncProfiler.so");
    let script = format!(
        "mvn -q dependency:copy -Dartifact={ASYNC_PROFILER} -DoutputDirectory=.
        {}/bin/jar xf async-profiler-*.jar {library}
        {unspool} record -F 499 -o alone.folded -- {compile}
        {unspool} record -F 499 -o beside.folded -- {compile} \
            -J-agentpath:$PWD/{library}=start,event=cpu,interval=2ms,dot,collapsed,file=peer.folded",
        quote(javac::jdk()?)
    );
    command("bash").args(["-ec", &script]).current_dir(folder).run()?;
    let read =
        |name| Ok::<_, anyhow::Error>(Folded::parse(&fs::read_to_string(folder.join(name))?));

    let alone = read("alone.folded")?;
    let unnamed = alone.complete().with("[unknown]*").total();
    let good = 100.0 * (alone.complete().total() - unnamed) as f64 / alone.total() as f64;
    ensure!(good >= 99.5, "only {good:.2}% of the stacks are complete and named");

    let (own, peer) = (shares(&read("beside.folded")?), shares(&read("peer.folded")?));
    let difference = |name| (own.get(name).unwrap_or(&0.0) - peer.get(name).unwrap_or(&0.0)).abs();
    let worst =
        own.keys().chain(peer.keys()).max_by(|a, b| difference(*a).total_cmp(&difference(*b)));
    let worst = worst.context("no sample is in javac")?;
    ensure!(difference(worst) < 4.0, "{worst} differs by {:.1} points", difference(worst));
    Ok(format!(
        "{good:.2}% of {} stacks complete and named; no method is {:.1} points from async-profiler",
        alone.total(),
        difference(worst) + 0.05
    ))
}

/// The percentage of javac's own samples in which each of its methods is running.
fn shares(folded: &Folded) -> HashMap<String, f64> {
    let compiling = folded.with("com.sun.tools.javac.Main.main*");
    let (total, mut shares) = (compiling.total() as f64, HashMap::new());
    for (frames, weight) in &compiling.0 {
        let names = frames.iter().filter_map(|frame| frame.split([' ', '[']).next());
        let own = names.filter(|name| name.starts_with("com.sun.") && !name.contains("$$Lambda"));
        let mut own: Vec<_> = own.map(|name| name.trim_end_matches('_')).collect();
        own.sort_unstable();
        own.dedup();
        for name in own {
            *shares.entry(name.to_owned()).or_default() += 100.0 * *weight as f64 / total;
        }
    }
    shares
}
