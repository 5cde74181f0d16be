//! Java on HotSpot. The oracles are the JVM's own stack traces, and jstack.

mod dump;
mod record;

use unspool_testkit::Scratch;

/// A folder with the classes of `program`, which every JDK can run.
fn compiled(program: &str) -> Scratch {
    let scratch = Scratch::new();
    let quick = "-J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC";
    scratch.build(&format!("javac {quick} -encoding utf8 --release 8 -d . $W/java/{program}.java"));
    scratch
}

/// A frame's name and line, if it is Java's. A native method has no line, and a hidden one no file.
fn call(frame: &str) -> Option<(&str, Option<u32>)> {
    let (name, place) = frame.split_once(" (").unwrap_or((frame, ""));
    let is_hidden =
        name.contains("$$Lambda") || name.contains("LambdaForm$") || name.contains("$Holder");
    let line = place.trim_end_matches(')').rsplit(':').next()?.parse().ok().filter(|&it| it != 0);
    (place.contains(".java") || is_hidden).then_some((name, line))
}
