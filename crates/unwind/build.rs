//! Compiles the walker natively, and tells the sampler's build where its source is.

fn main() {
    println!("cargo::rerun-if-changed=walker");
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    println!("cargo::metadata=include={folder}/walker");
    let mut build = cc::Build::new();
    // `cargo xtask coverage` names a clang whose counters rustc's runtime can write.
    if let Some(clang) = std::env::var_os("UNSPOOL_COVERAGE_CC") {
        build.compiler(clang).flags(["-fprofile-instr-generate", "-fcoverage-mapping"]);
    }
    build.file("walker/native.c").std("gnu11").flags(["-Wall", "-Wextra", "-Werror"]);
    build.compile("unspool_walker");
}
