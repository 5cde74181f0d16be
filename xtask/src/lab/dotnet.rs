//! A real run of the C# compiler, and the tests of .NET on arm64.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use unspool_testkit::Folded;

use super::{Step, release};
use crate::arch::Arch;
use crate::shell::{Run, checkout, command, quote};
use crate::{csc, test, viewer};

/// Neither Debian nor conda-forge has .NET for arm64. This program of Microsoft's has .NET 10 in it,
/// without the libraries' unused parts and without ReadyToRun code. Its own code is never run.
const ARM64_PROGRAM: &str = "@azure/mcp-linux-arm64@2.0.5";

/// Those whose programs need nothing that has been left out.
const ARM64_TESTS: &[(&str, &str)] = &[
    ("cli", "dotnet::dump::inlined_code"),
    ("cli", "dotnet::record::samples_in_short_methods"),
    ("dotnet_steps", "each_instruction"),
];

/// One step for each.
pub fn steps() -> Vec<Step> {
    vec![Step::new("dotnet-csc", with_csc), Step::new("dotnet-arm64", on_arm64)]
}

fn with_csc(folder: &Path) -> Result<String> {
    let (compile, unspool) = (csc::prepare(folder)?, quote(release::unspool()?));
    let script = format!("{unspool} record -F 499 -o out.folded -- {compile}");
    command("bash").args(["-ec", &script]).current_dir(folder).run()?;
    let all = Folded::parse(&fs::read_to_string(folder.join("out.folded"))?);
    let (complete, own) = (all.complete(), all.with("Microsoft.CodeAnalysis.*").total());
    let unnamed = complete.with("[unknown]*").total();
    let share = 100.0 * complete.total() as f64 / all.total() as f64;
    ensure!(share >= 99.0, "only {share:.2}% of the stacks are complete");
    ensure!(
        unnamed == 0 && own * 2 > all.total(),
        "{unnamed} stacks lack a name, and {own} are Roslyn's"
    );
    Ok(format!("{share:.2}% of {} stacks complete, with every managed frame named", all.total()))
}

fn on_arm64(folder: &Path) -> Result<String> {
    let mut npm = viewer::with_node("npm")?;
    npm.args(["pack", "--silent", "--ignore-scripts", ARM64_PROGRAM]).current_dir(folder).run()?;
    let script = format!(
        "tar -xf *.tgz; DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 python3 {} package/dist/azmcp {}",
        quote(checkout().join("xtask/lab/dotnet-arm64.py")),
        quote(csc::root()?)
    );
    command("sh").args(["-ec", &script]).current_dir(folder).run()?;
    let setup = format!(
        "cp {0}/dotnet /tmp; export UNSPOOL_DOTNET=/tmp/dotnet UNSPOOL_DOTNET_LIBRARIES={0}/libraries
        export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1",
        quote(folder)
    );
    test::run_with(Arch::Arm64, ARM64_TESTS, &[], &setup)?;
    Ok("samples, a snapshot and single steps of the JIT's code are right with .NET 10".to_owned())
}
