//! Builds the library that a command preloads.

#[path = "../record/shim/build.rs"]
mod shim;

fn main() {
    // The compiler must not turn the shim's own code into calls of the functions that it defines.
    // Its symbols are changed at run time, so they must not share a page with code.
    let flags =
        ["-fno-builtin", "-ftls-model=initial-exec", "-Wl,-z,separate-code,--hash-style=gnu"];
    shim::build("libunspool_alloc.so", &["libc.so.6"], &flags);
}
