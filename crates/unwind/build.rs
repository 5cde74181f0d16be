//! Compiles the walker natively, and tells the sampler's build where its source is.

fn main() {
    println!("cargo::rerun-if-changed=walker");
    println!("cargo::metadata=include={}/walker", env!("CARGO_MANIFEST_DIR"));
    cc::Build::new()
        .file("walker/native.c")
        .std("gnu11")
        .flags(["-Wall", "-Wextra", "-Werror"])
        .compile("unspool_walker");
}
