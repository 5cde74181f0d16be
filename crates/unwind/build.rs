//! Compiles the walker natively, generates its types, and tells other builds where its source is.

use unspool_bindings::{Header, native_compiler};

fn main() {
    println!("cargo::rerun-if-changed=walker");
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    println!("cargo::metadata=include={folder}/walker");
    let header = |name| Header {
        path: format!("walker/{name}.h"),
        include: "walker".into(),
        ..Header::default()
    };
    Header { has_private_fields: true, by_hand: &["Rule"], ..header("types") }.generate("types");
    header("slots").generate("slots");
    native_compiler().file("walker/native.c").compile("unspool_walker");
}
