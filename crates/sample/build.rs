//! Compiles the BPF programs, which the executable carries inside it, and generates the types that
//! they share with Rust.
//!
//! They are compiled twice. Newer kernels analyse even code that can never run, so the programs
//! that every recording loads hold only the runtimes that are always loaded.

use std::{env, thread};

use libbpf_cargo::SkeletonBuilder;
use unspool_bindings::{Header, out_dir};

fn main() {
    let variable = |name| env::var(name).expect("cargo sets it");
    let walker = variable("DEP_UNSPOOL_WALKER_INCLUDE");
    let runtimes = variable("DEP_UNSPOOL_RUNTIMES_INCLUDE");
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-changed={walker}");
    println!("cargo::rerun-if-changed={runtimes}");
    let shared =
        Header { path: "bpf/shared.h".into(), include: walker.clone(), ..Header::default() };
    shared.generate("shared");
    let room = if env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some() {
        "-DSPARE_ROOM"
    } else {
        "-USPARE_ROOM"
    };
    // <linux/bpf.h> needs <asm/types.h>, which Debian keeps in a folder for each architecture.
    let host_headers = format!("/usr/include/{}-linux-gnu", env::consts::ARCH);
    let flags = ["-mcpu=v3", "-Wall", "-Wextra", "-Werror", room];
    let folders = ["-I", &walker, "-I", &runtimes, "-idirafter", &host_headers];
    let compile = |object: &str, choice| {
        let result = SkeletonBuilder::new()
            .source("bpf/sampler.bpf.c")
            .obj(out_dir().join(object))
            .clang_args(flags.into_iter().chain(folders).chain([choice]))
            .build();
        if let Err(error) = result {
            panic!("cannot compile the BPF programs, which takes clang 14 or later: {error:?}");
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| compile("first.bpf.o", "-DFIRST_WALKER"));
        compile("all.bpf.o", "-UFIRST_WALKER");
    });
}
