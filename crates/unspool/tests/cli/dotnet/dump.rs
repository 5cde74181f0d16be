//! Snapshots of .NET programs, live and in cores.

use unspool_testkit::{Folded, Scratch, dotnet, dotnet_root};

use super::{WAYS, assert_as_told, compiled};
use crate::UNSPOOL;
use crate::record::record;

/// A core holds all the memory that the collector has reserved.
const SMALL: &str = "env DOTNET_GCHeapHardLimit=2000000";
const NO_CULTURES: &str = "env DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1";

/// Its threads, and its warnings.
fn dump(scratch: &Scratch, target: impl std::fmt::Display) -> (Folded, String) {
    let said = scratch.run(&format!("{UNSPOOL} dump {target} -o out.folded 2>&1 >/dev/null"));
    (Folded::parse(&scratch.read("out.folded")), said)
}

#[track_caller]
fn assert_dumped(scratch: &Scratch, target: impl std::fmt::Display) {
    let (folded, said) = dump(scratch, target);
    assert_as_told(scratch, &folded, WAYS);
    assert!(
        folded.complete().total() == folded.total()
            && !said.contains(".dll")
            && !said.contains(".pdb"),
        "{said}{folded}"
    );
}

#[test]
fn a_parked_process_its_waits_and_its_core() {
    let scratch = Scratch::new();
    scratch.run(&format!("cp {}/sdk/*/FSharp/FSharp.Core.dll .", dotnet_root().display()));
    scratch.build_dotnet("Calls -d:FSHARP -r:FSharp.Core.dll");
    let running = scratch.start_with_cores(&format!("{SMALL} {} Calls.dll park", dotnet()));
    running.until_asleep();
    assert_dumped(&scratch, running.pid());
    assert!(scratch.read("out.folded").contains("seq.fs:"));
    assert_as_told(
        &scratch,
        &record(&scratch, &format!("--off-cpu -d 0.3 -p {}", running.pid())),
        WAYS,
    );
    let shared = dotnet_root().join("shared/Microsoft.NETCore.App");
    scratch.run(&format!("{}/*/createdump -f own {}", shared.display(), running.pid()));
    assert_as_told(&scratch, &dump(&scratch, "own").0, WAYS);
    // The runtime catches the first signal, and only takes its handler away.
    scratch.run(&format!("kill -ABRT {}", running.pid()));
    scratch.abort(running);
    assert_dumped(&scratch, "core");

    // Another build of the assembly gives no names, and another PDB no lines.
    scratch
        .run("mkdir old && mv Calls.* old && echo 'class Extra { int First() => 1; }' >Extra.cs");
    scratch.build_dotnet("Calls Extra.cs");
    let (folded, _) = dump(&scratch, "core");
    assert_eq!(folded.with("Tests.Calls.*").total() + folded.with("Extra*").total(), 0, "{folded}");
    assert!(folded.incomplete("missing-file").total() >= WAYS as u64, "{folded}");
    scratch.run("mv old/Calls.dll .");
    let (folded, said) = dump(&scratch, "core");
    assert_eq!(said.matches("Calls.pdb is not used").count(), 1, "{said}");
    assert_eq!(folded.complete().with("Tests.Calls.Spin*").total(), WAYS as u64 + 1, "{folded}");
    assert!(!scratch.read("out.folded").contains("Calls.cs"));
}

#[test]
fn self_contained_and_single_file_programs() {
    let (scratch, root) = (compiled("Calls"), dotnet_root());
    let root = root.display();
    scratch.run(&format!("cp {root}/sdk/*/Microsoft.NET.HostModel.dll ."));
    scratch.build_dotnet("Bundle -r:Microsoft.NET.HostModel.dll");
    scratch.run(&format!(
        "mkdir whole; cp -L {root}/shared/Microsoft.NETCore.App/*/*.{{dll,so}} {root}/host/fxr/*/*.so Calls.* whole
        rm {{.,whole}}/Calls.runtimeconfig.json
        {} Bundle.dll {root}/packs/*Host*/*/runtimes/*/native/{{apphost,singlefilehost}}
        mv Calls.pdb single",
        dotnet()
    ));
    for program in ["whole/Calls", "single/Calls"] {
        let running = scratch.start(&format!("{NO_CULTURES} {program} park"));
        running.until_asleep();
        assert_dumped(&scratch, running.pid());
    }
    assert_as_told(
        &scratch,
        &record(&scratch, &format!("{NO_CULTURES} single/Calls 500")),
        WAYS / 2,
    );
}

#[test]
fn inlined_code_has_the_line_of_its_call() {
    let scratch = compiled("Inlined");
    let running = scratch.start(&format!("{} Inlined.dll", dotnet()));
    running.until_asleep();
    let line = scratch.run("grep -n 'It sleeps here' $W/dotnet/Inlined.cs | cut -d: -f1");
    let (folded, _) = dump(&scratch, running.pid());
    let stack = &folded.complete().with("Inlined.Run* Inlined.Wait*").0[0].0;
    let caller = stack.iter().find(|frame| frame.starts_with("Inlined.Run")).unwrap();
    assert!(caller.ends_with(&format!("Inlined.cs:{})", line.trim())), "{caller}");
}
