//! Compiles the BPF program that reads a sleeping thread's registers.

use std::env;
use std::path::PathBuf;

use libbpf_cargo::SkeletonBuilder;

fn main() {
    println!("cargo::rerun-if-changed=bpf");
    let folder = PathBuf::from(env::var("OUT_DIR").expect("cargo sets it"));
    // <linux/bpf.h> needs <asm/types.h>, which Debian keeps in a folder for each architecture.
    let host_headers = format!("/usr/include/{}-linux-gnu", env::consts::ARCH);
    let result = SkeletonBuilder::new()
        .source("bpf/saved_registers.bpf.c")
        .obj(folder.join("saved_registers.bpf.o"))
        .clang_args(["-Wall", "-Wextra", "-Werror", "-idirafter", &host_headers])
        .build();
    if let Err(error) = result {
        panic!("cannot compile a BPF program, which takes clang 14 or later: {error:?}");
    }
}
