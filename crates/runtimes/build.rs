//! Lists the runtimes for C and for Rust, and compiles their steps natively.
//!
//! Each folder in `src` is a runtime, whose number is its place in alphabetical order. Besides its
//! Rust, it can have these files:
//!
//! - `types.h`: what its C and its Rust share. Rust finds that in `crate::types::NAME`.
//! - `walk.h`: its steps. `walker/runtime.h` in `unspool-unwind` says how to write them.
//! - `copy.h`: `NAME_copy(w, sp)`, which sends user space more than the thread's own stack after a
//!   miss, and returns whether the stack at `sp` was part of that. `bpf/copies.h` in
//!   `unspool-sample` has what it can call.
//! - `always-loaded.txt`: says why the kernel's walker has this runtime from the start, and not only
//!   once a process does. That costs every recording a few milliseconds. It is for frames that can
//!   be read only at the moment of a sample, and would be lost while a wider walker loads.

use std::path::Path;
use std::{env, fs, io};

use unspool_bindings::{Header, native_compiler, out_dir};

fn main() -> io::Result<()> {
    let variable = |name| env::var(name).expect("cargo sets it");
    let (walker, folder) = (variable("DEP_UNSPOOL_WALKER_INCLUDE"), variable("CARGO_MANIFEST_DIR"));
    let mut names = Vec::new();
    for entry in fs::read_dir("src")? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            names.push(entry.file_name().display().to_string());
        }
    }
    names.sort();
    let having = |file: &str| -> Vec<(usize, &String)> {
        let has = |(_, name): &(_, &String)| Path::new("src").join(name).join(file).exists();
        names.iter().enumerate().filter(has).collect()
    };

    for (_, name) in having("types.h") {
        let path = format!("src/{name}/types.h");
        Header { path, include: walker.clone(), ..Header::default() }.generate(name);
    }
    let always = having("always-loaded.txt").iter().map(|(number, _)| 1 << number).sum();
    write("list.rs", &rust_list(&names, &having("types.h"), always))?;
    write("runtimes.h", &c_steps(&folder, &having("walk.h"), always))?;
    write("runtime_copies.h", &c_copies(&folder, &having("copy.h"), always))?;
    native_compiler().includes([Path::new(&walker), &out_dir()]).file("native.c").compile("steps");

    for path in ["src", "native.c", &walker] {
        println!("cargo::rerun-if-changed={path}");
    }
    println!("cargo::metadata=include={}", out_dir().display());
    Ok(())
}

fn write(name: &str, text: &str) -> io::Result<()> {
    fs::write(out_dir().join(name), text)
}

fn each(runtimes: &[(usize, &String)], line: impl Fn(usize, &str) -> String) -> String {
    runtimes.iter().map(|(number, name)| line(*number, name) + "\n").collect()
}

/// Like [`each`], for C. With `FIRST_WALKER` defined, only the runtimes in `always` are compiled.
fn each_in_c(
    runtimes: &[(usize, &String)],
    always: u64,
    code: impl Fn(usize, &str) -> String,
) -> String {
    each(runtimes, |number, name| match always >> number & 1 {
        0 => format!("#ifndef FIRST_WALKER\n{}\n#endif", code(number, name)),
        _ => code(number, name),
    })
}

fn rust_list(names: &[String], typed: &[(usize, &String)], always: u64) -> String {
    let all: Vec<_> = names.iter().enumerate().collect();
    let rows = each(&all, |_, name| format!("({name:?}, {name}::RUNTIME),"));
    let numbers =
        each(&all, |number, name| format!("pub const {}: u8 = {number};", name.to_uppercase()));
    let types = each(typed, |_, name| format!("pub mod {name} {{ include!(\"{name}.rs\"); }}"));
    format!(
        "const RUNTIMES: &[(&str, Runtime)] = &[\n{rows}];\n\
         const ALWAYS_LOADED: Set = Set({always});\n\
         #[allow(dead_code)]\nmod number {{\n{numbers}}}\n\
         #[allow(dead_code, non_camel_case_types)]\nmod types {{\n{types}}}\n"
    )
}

fn includes(folder: &str, runtimes: &[(usize, &String)], always: u64, file: &str) -> String {
    each_in_c(runtimes, always, |number, name| {
        let include = format!("#include \"{folder}/src/{name}/{file}\"");
        format!("#define THIS_RUNTIME {number}\n{include}\n#undef THIS_RUNTIME")
    })
}

fn c_steps(folder: &str, runtimes: &[(usize, &String)], always: u64) -> String {
    let calls = each_in_c(runtimes, always, |number, name| {
        let has_turn = format!("host_has_runtime({number}) && w->machine.runtime == {number}");
        format!("    if ({has_turn})\n        return {name}_step(w, step);")
    });
    let start = "INLINE int step_runtime(struct walker *w, int step)";
    format!(
        "{}{start} {{\n{calls}    return STEP_PASS;\n}}\n",
        includes(folder, runtimes, always, "walk.h")
    )
}

fn c_copies(folder: &str, runtimes: &[(usize, &String)], always: u64) -> String {
    let calls = each_in_c(runtimes, always, |_, name| format!("        {name}_copy(w, sp) |"));
    let start = "INLINE int copy_for_runtimes(struct walker *w, u64 sp)";
    format!(
        "{}{start} {{\n    return\n{calls}        0;\n}}\n",
        includes(folder, runtimes, always, "copy.h")
    )
}
