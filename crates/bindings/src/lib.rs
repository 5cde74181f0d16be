//! For build scripts: Rust's types from the headers that it shares with C.
//!
//! Internal to unspool: this API changes without notice.

use std::env;
use std::path::PathBuf;

use bindgen::FieldVisibilityKind;
use bindgen::callbacks::{DeriveInfo, ItemInfo, ItemKind, ParseCallbacks};
use heck::ToUpperCamelCase;

/// The walker's names for numbers, as bindgen knows them.
const NUMBERS: [&str; 6] = [
    "-Du8=uint8_t",
    "-Du16=uint16_t",
    "-Du32=uint32_t",
    "-Du64=uint64_t",
    "-Ds32=int32_t",
    "-Ds64=int64_t",
];

/// A header whose structures and constants Rust uses.
///
/// `struct script_frame` becomes `ScriptFrame`, and converts to and from bytes. That fails to
/// compile if the structure has padding which the header does not spell out.
#[derive(Clone, Debug, Default)]
pub struct Header {
    /// Where it is, from the crate's folder.
    pub path: String,
    /// Where the headers that it includes are. Their own types are not generated.
    pub include: String,
    /// Whether other crates are kept from its structures' fields.
    pub has_private_fields: bool,
    /// Whether its structures implement `Default`.
    pub has_defaults: bool,
    /// The structures that implement `Debug`, `Hash` and `PartialEq` by hand.
    pub by_hand: &'static [&'static str],
}

impl Header {
    /// Writes `NAME.rs` in `OUT_DIR`.
    pub fn generate(self, name: &str) {
        let visibility = match self.has_private_fields {
            true => FieldVisibilityKind::PublicCrate,
            false => FieldVisibilityKind::Public,
        };
        let builder = bindgen::builder()
            .header(&self.path)
            .allowlist_file(&self.path)
            .allowlist_recursively(false)
            .blocklist_type("u?int[0-9]+_t")
            .clang_args(NUMBERS)
            .clang_args(["-I", &self.include])
            .detect_include_paths(false)
            .derive_copy(false)
            .derive_debug(false)
            .layout_tests(false)
            .prepend_enum_name(false)
            .formatter(bindgen::Formatter::None)
            .default_visibility(visibility);
        let bindings = builder.parse_callbacks(Box::new(self)).generate();
        let bindings = bindings.unwrap_or_else(|error| panic!("cannot generate {name}: {error}"));
        bindings.write_to_file(out_dir().join(format!("{name}.rs"))).expect("OUT_DIR is writable");
    }
}

impl ParseCallbacks for Header {
    fn item_name(&self, item: ItemInfo<'_>) -> Option<String> {
        let is_own = !item.name.ends_with("_t") && !item.name.starts_with('_');
        (is_own && matches!(item.kind, ItemKind::Type)).then(|| item.name.to_upper_camel_case())
    }

    fn add_derives(&self, item: &DeriveInfo<'_>) -> Vec<String> {
        let bytes = ["FromBytes", "IntoBytes", "Immutable", "KnownLayout"];
        let usual = ["Clone", "Copy", "Eq"];
        let unless_by_hand = ["Debug", "Hash", "PartialEq"]
            .into_iter()
            .filter(|_| !self.by_hand.contains(&item.name));
        let own = usual
            .into_iter()
            .chain(unless_by_hand)
            .chain(self.has_defaults.then_some("Default"))
            .map(String::from);
        own.chain(bytes.map(|name| format!("zerocopy::{name}"))).collect()
    }
}

/// Where a build script puts what it makes.
pub fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets it").into()
}

/// The compiler for the walker's native build.
pub fn native_compiler() -> cc::Build {
    let mut build = cc::Build::new();
    // `cargo xtask coverage` names a clang whose counters rustc's runtime can write.
    if let Some(clang) = env::var_os("UNSPOOL_COVERAGE_CC") {
        build.compiler(clang).flags(["-fprofile-instr-generate", "-fcoverage-mapping"]);
    }
    build.std("gnu11").flags(["-Wall", "-Wextra", "-Werror"]);
    build
}
