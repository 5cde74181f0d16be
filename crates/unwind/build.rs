//! Compiles the walker natively, and tells the sampler's build where its source is.

fn main() {
    println!("cargo::rerun-if-changed=walker");
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    println!("cargo::metadata=include={folder}/walker");
    cc::Build::new()
        .file("walker/native.c")
        .std("gnu11")
        .flags(["-Wall", "-Wextra", "-Werror"])
        .compile("unspool_walker");
}
