//! Compiles the BPF programs, which the executable carries inside it, and generates the types that
//! they share with Rust.
//!
//! They are compiled three times, since even code that never runs takes time to load. The
//! verifier analyses it, and libbpf searches the kernel's types for each structure that it names.

use std::{env, thread};

use libbpf_cargo::SkeletonBuilder;
use unspool_bindings::{Header, out_dir};

/// `FIRST_WALKER` leaves out all but the runtimes that are always loaded.
const OBJECTS: [(&str, [&str; 2]); 3] = [
    ("first.bpf.o", ["-DFIRST_WALKER", "-DKNOWS_CGROUPS=0"]),
    ("first_with_cgroups.bpf.o", ["-DFIRST_WALKER", "-DKNOWS_CGROUPS=1"]),
    ("all.bpf.o", ["-UFIRST_WALKER", "-DKNOWS_CGROUPS=1"]),
];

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
    let compile = |object: &str, choices: [&str; 2]| {
        let result = SkeletonBuilder::new()
            .source("bpf/sampler.bpf.c")
            .obj(out_dir().join(object))
            .clang_args(flags.into_iter().chain(folders).chain(choices))
            .build();
        if let Err(error) = result {
            panic!("cannot compile the BPF programs, which takes clang 14 or later: {error:?}");
        }
    };
    thread::scope(|scope| {
        for (object, choices) in OBJECTS {
            scope.spawn(move || compile(object, choices));
        }
    });
}
