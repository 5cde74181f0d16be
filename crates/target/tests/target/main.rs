//! Live processes and cores, made by the real kernel.

mod calls;
mod cores;
mod process;
mod stopping;

use unspool_testkit::Scratch;

/// A folder with the workload called `name` built in it.
fn built(name: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build(&format!("gcc -O1 -pthread $W/{name}.c -o {name}"));
    scratch
}
