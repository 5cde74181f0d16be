//! Builds a shim: a shared library that runs in the recorded program, and that the executable
//! carries inside it. The build scripts of the crates that have one include this file.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// Builds `name` from the C files in the crate's `shim` folder. It asks for the libraries `needed`.
pub fn build(name: &str, needed: &[&str], flags: &[&str]) {
    const SHARED: &str = "../record/shim";
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-changed={SHARED}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    // Only the compiler is taken: the flags are for the executable, which may be static.
    let compiler = cc::Build::new().get_compiler();
    let link = |name: &str| {
        let mut command = Command::new(compiler.path());
        command.args(["-shared", "-fPIC", "-nostdlib", &format!("-Wl,-soname,{name}"), "-o"]);
        command.arg(out.join(name));
        command
    };
    let run = |command: &mut Command| {
        assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
    };

    // Linked against empty libraries, the shim asks for no symbol versions. So it loads into a
    // program whose glibc is older than this machine's.
    for name in needed {
        run(link(name).args(["-x", "c", "/dev/null"]));
    }
    let files = fs::read_dir("shim").expect("it is in the package").flatten();
    let mut sources: Vec<_> = files.map(|file| file.path()).collect();
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    run(link(name)
        .args(["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror"])
        .args(["-fvisibility=hidden", "-fasynchronous-unwind-tables"])
        .args(["-fno-stack-protector", "-U_FORTIFY_SOURCE", "-I", SHARED])
        .args(flags)
        .args(sources)
        .args(["-Wl,--build-id,--eh-frame-hdr,-z,nodelete,-z,now,--no-as-needed", "-lgcc"])
        .args(needed.iter().map(|name| out.join(name))));
}
