//! Samples of running .NET programs.

use std::collections::HashSet;
use std::time::Duration;

use unspool_testkit::{Folded, dotnet, dotnet_root, is_emulated};

use super::{WAYS, assert_as_told, compiled};
use crate::record::{RECORD, record, start};

#[test]
fn samples_are_the_programs_own_traces_in_each_tier() {
    let scratch = compiled("Calls");
    for settings in ["DOTNET_TC_BackgroundWorkerTimeoutMs=0", "DOTNET_TieredCompilation=0"] {
        let folded = record(&scratch, &format!("env {settings} {} Calls.dll 1000", dotnet()));
        assert_as_told(&scratch, &folded, WAYS / 2);
    }
}

#[test]
fn samples_in_short_methods_and_stubs_skip_no_caller() {
    let scratch = compiled("Steps");
    scratch.run("mkfifo go");
    let running = scratch.start(&format!("{} Steps.dll", dotnet()));
    let mut recorder = start(&scratch, &format!("--backend bpf -F 999 -p {}", running.pid()));
    scratch.write("go", "!");
    running.await_work(Duration::from_millis(if is_emulated() { 15_000 } else { 700 }));
    scratch.run(&format!("kill -INT {}", recorder.pid()));
    assert!(recorder.child.wait().unwrap().success());
    let folded = Folded::parse(&scratch.read("out.folded"));
    for (frames, _) in &folded.complete().0 {
        let link = |frame: &String| frame.split(' ').next()?.rsplit_once(".f")?.1.parse().ok();
        let links: Vec<usize> = frames.iter().filter_map(link).collect();
        assert!(links.iter().copied().eq(0..links.len()), "{frames:#?}");
    }
    let (all, deep) = (folded.total(), folded.with("Steps.f5*").total());
    assert!(deep >= 20 && folded.complete().total() * 100 >= all * 95, "{folded}");
}

#[test]
fn ptrace_gives_the_same_with_an_embedded_pdb_and_no_optimization() {
    let scratch = compiled("Calls -debug:embedded -optimize-");
    scratch.run(&format!("{RECORD} --backend ptrace -o out.folded {} Calls.dll 1000", dotnet()));
    assert_as_told(&scratch, &Folded::parse(&scratch.read("out.folded")), WAYS / 2);
}

#[test]
fn code_never_gets_the_name_of_other_code_that_had_its_memory() {
    let scratch = compiled("Reloads");
    let folded = record(&scratch, &format!("{} Reloads.dll", dotnet()));
    for kind in ["Reloads.Loaded", "Made"] {
        let mut named = HashSet::new();
        for (parity, caller) in [(0, "Reloads.Even*"), (1, "Reloads.Odd*")] {
            let stacks = folded.with(caller).0;
            for rest in stacks.iter().flat_map(|it| &it.0).filter_map(|it| it.strip_prefix(kind)) {
                let number: u32 = rest[..3].parse().unwrap();
                assert_eq!(number % 2, parity, "{caller} calls {kind}{rest}");
                named.insert(number);
            }
        }
        assert!(named.len() >= 5, "of {kind}, only {named:?}:\n{folded}");
    }
}

#[test]
fn another_release_is_refused_once() {
    let scratch = compiled("Calls");
    scratch.run(&format!(
        r"mkdir other; cp -rs {0}/{{host,shared}} other; cp {0}/dotnet other
        cp --remove-destination {0}/shared/Microsoft.NETCore.App/*/lib*.so other/shared/Microsoft.NETCore.App/*/
        perl -0777 -i -pe 's/\@\(#\)Version \K\d/7/g' other/shared/Microsoft.NETCore.App/*/libcoreclr.so",
        dotnet_root().display()
    ));
    let said = scratch.run(&format!("{RECORD} -o out.folded other/dotnet Calls.dll 300 2>&1"));
    assert_eq!(said.matches("is not supported, so only its native frames").count(), 1, "{said}");
    let folded = Folded::parse(&scratch.read("out.folded"));
    assert!(folded.incomplete("unsupported-runtime").total() >= 20, "{folded}");
    assert_eq!(folded.with("Tests.*").total(), 0);
}
