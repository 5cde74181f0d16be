//! Builds the library that a command preloads.

#[path = "../record/shim/build.rs"]
mod shim;

fn main() {
    // The compiler must not turn the shim's own code into calls of the functions that it defines.
    // Its symbols are changed at run time, so they must not share a page with code.
    let mut flags = vec!["-fno-builtin", "-ftls-model=initial-exec"];
    flags.push("-Wl,-z,separate-code,--hash-style=gnu");
    // libgcc's atomic functions need a symbol of glibc's, and the shim loads under musl too.
    if std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "aarch64") {
        flags.push("-mno-outline-atomics");
    }
    shim::build("libunspool_alloc.so", &["libc.so.6"], &flags);
}
