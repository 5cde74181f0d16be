use gungraun::{Command, ExitWith, binary_benchmark, binary_benchmark_group, main};

const PROGRAM: &str = env!("CARGO_BIN_EXE_measured");
const SIGABRT: i32 = 6;

#[binary_benchmark]
fn children() -> Command {
    Command::new(PROGRAM).arg("parent").build()
}

#[binary_benchmark]
fn aborts() -> Command {
    Command::new(PROGRAM).arg("abort").exit_with(ExitWith::Signal(SIGABRT)).build()
}

binary_benchmark_group!(name = all; benchmarks = children, aborts);
main!(binary_benchmark_groups = all);
