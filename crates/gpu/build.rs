//! Builds the library that CUDA's driver loads.

#[path = "../record/shim/build.rs"]
mod shim;

fn main() {
    // Before glibc 2.34 the shim needs all three. Later ones still have empty libraries of those names.
    shim::build("libunspool_gpu.so", &["libc.so.6", "libdl.so.2", "libpthread.so.0"], &[]);
}
