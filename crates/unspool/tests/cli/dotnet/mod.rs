//! .NET. The oracle is the program's own `StackTrace`.

mod dump;
mod record;

use std::collections::BTreeSet;

use unspool_testkit::{Folded, Scratch};

/// How many ways `Calls.cs` has to reach `Spin`.
const WAYS: usize = 13;

/// The names that the compiler has made up, without their serial numbers, and what they should be.
const READABLE: [(&str, &str); 6] = [
    ("<>c.<Ahead>b___", "Ahead.<lambda>"),
    ("<>c__DisplayClass_.<Ahead>b__", "Ahead.<lambda>"),
    ("<>c__DisplayClass_.<Lambda>b__", "Lambda.<lambda>"),
    ("<Lambda>g__Local|_", "Lambda.Local"),
    ("<Items>d__.MoveNext", "Items"),
    ("<Later>d__.MoveNext", "Later"),
];

/// A folder with `program` compiled. Its name can be followed by the compiler's options.
fn compiled(program: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build_dotnet(program);
    scratch
}

/// Whether a frame with this name is compared. Stack traces give the runtime's stubs the name of
/// the P/Invoke that they serve, or none. .NET 8 keeps no names for emitted types where they can be read.
fn is_compared(name: &str) -> bool {
    let is_emitted = name == "Tests.Proxy.Forward" || name == "[dynamic method]";
    name != "Tests.Calls.qsort" && !(is_emitted && is_release_8())
}

fn is_release_8() -> bool {
    unspool_testkit::dotnet_root().to_string_lossy().contains("dotnet-8")
}

/// The callers of `Spin` in each trace of the program's, outermost first, as `name file line`.
fn told(scratch: &Scratch) -> BTreeSet<Vec<String>> {
    let call = |call: &str| {
        let (name, place) = call.split_once(' ').unwrap_or((call, ""));
        let plain = name.replace(|letter: char| letter.is_ascii_digit(), "");
        let known = READABLE.iter().find(|(made_up, _)| plain.ends_with(made_up));
        let name = known.map_or(name.to_owned(), |(_, readable)| format!("Tests.Calls.{readable}"));
        is_compared(&name).then(|| format!("{name} {place}"))
    };
    scratch.read("truth").lines().map(|trace| trace.split(';').filter_map(call).collect()).collect()
}

/// The same, from a stack of unspool's.
fn shown(frames: &[String]) -> Vec<String> {
    let call = |frame: &String| {
        let Some((name, place)) = frame.strip_suffix(')').and_then(|it| it.rsplit_once(" ("))
        else {
            return (frame == "MadeAtRunTime").then(|| format!("{frame} "));
        };
        let (file, line) = place.rsplit_once(':').unwrap_or((place, "0"));
        let file = file.rsplit('/').next()?;
        let is_managed = [".cs", ".fs", ".dll"].iter().any(|ending| file.ends_with(ending));
        (is_managed && is_compared(name)).then(|| format!("{name} {file} {line}"))
    };
    frames
        .iter()
        .take_while(|frame| !frame.starts_with("Tests.Calls.Spin"))
        .filter_map(call)
        .collect()
}

/// Each complete stack in `Spin` is one of the program's own traces, and at least `ways` were seen.
#[track_caller]
fn assert_as_told(scratch: &Scratch, folded: &Folded, ways: usize) {
    let (truth, spinning) = (told(scratch), folded.with("Tests.Calls.Spin*"));
    let mut callers = BTreeSet::new();
    for (frames, _) in &spinning.complete().0 {
        let calls = shown(frames);
        assert!(truth.contains(&calls), "{frames:#?} is not among {truth:#?}");
        callers.insert(calls.last().cloned());
    }
    let cut = spinning.total() - spinning.complete().total();
    assert!(callers.len() >= ways && cut * 20 <= spinning.total(), "{callers:?}\n{spinning}");
    let callback = "Tests.Calls.Callback* * qsort* * Tests.Calls.Compare*";
    let called_back = spinning.complete().with("Tests.Calls.Compare*");
    assert_eq!(called_back.with(callback).total(), called_back.total(), "{called_back}");
}
