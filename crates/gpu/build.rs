//! Builds the library that CUDA's driver loads, and generates the types that it shares with Rust.

use unspool_bindings::Header;

#[path = "../record/shim/build.rs"]
mod shim;

fn main() {
    let (path, include) = ("shim/protocol.h".into(), "shim".into());
    Header { path, include, has_defaults: true, ..Header::default() }.generate("protocol");
    // Before glibc 2.34 the shim needs all three. Later ones still have empty libraries of those names.
    shim::build("libunspool_gpu.so", &["libc.so.6", "libdl.so.2", "libpthread.so.0"], &[]);
}
