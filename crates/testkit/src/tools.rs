//! The tools that `cargo xtask test` installs outside the system's folders.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::cache::dev_cache;

/// The compilers' flag that marks the targets of branches. On arm64 it also signs return addresses.
pub const PROTECT_BRANCHES: &str = match cfg!(target_arch = "aarch64") {
    true => "-mbranch-protection=standard",
    false => "-fcf-protection",
};

/// Whether this is an emulated guest, which is some twenty times slower than its host.
pub fn is_emulated() -> bool {
    std::env::var_os("UNSPOOL_BUILDER").is_some()
}

/// The folder of the environment called `name` in `xtask/src/packages.rs`.
#[track_caller]
pub fn environment(name: &str) -> PathBuf {
    let folder = folder_of(name);
    assert!(folder.is_dir(), "{} is missing: run `cargo xtask setup`", folder.display());
    folder
}

/// The command that starts Java: Debian's own, which is stripped, unless the lab names another.
pub fn java() -> String {
    std::env::var("UNSPOOL_JAVA").unwrap_or_else(|_| "java".into())
}

/// The command that starts Perl: Debian's own, which is stripped, unless the lab names another.
pub fn perl() -> String {
    std::env::var("UNSPOOL_PERL").unwrap_or_else(|_| "/usr/bin/perl".into())
}

/// The command that runs a .NET assembly: the SDK's own, unless the lab names another.
pub fn dotnet() -> String {
    std::env::var("UNSPOOL_DOTNET")
        .unwrap_or_else(|_| format!("{}/dotnet", dotnet_root().display()))
}

/// The folder of .NET's SDK and its runtime. In a guest, only the host has it.
pub fn dotnet_root() -> PathBuf {
    if is_emulated() { folder_of("dotnet") } else { environment("dotnet") }.join("lib/dotnet")
}

/// Node's executable. A guest has Debian's.
pub fn node() -> PathBuf {
    if is_emulated() { "/usr/bin/node".into() } else { environment("node").join("bin/node") }
}

/// The options that turn on PHP's tracing JIT.
pub const PHP_TRACING: &str = "-d opcache.enable_cli=1 -d opcache.file_update_protection=0 \
                               -d opcache.jit_buffer_size=16M -d opcache.jit=tracing";

/// The command that starts PHP, with OPcache loaded. A guest has Debian's.
pub fn php() -> String {
    match is_emulated() {
        true => "/usr/bin/php8.4 -n -d zend_extension=opcache".into(),
        false => environment("php").join("bin/php").display().to_string(),
    }
}

/// The lab names other releases to take an environment's place.
fn folder_of(name: &str) -> PathBuf {
    let other = std::env::var_os(format!("UNSPOOL_TEST_{}", name.to_uppercase()));
    dev_cache().join(other.unwrap_or_else(|| name.into()))
}

/// The `PATH` of a test's commands: the default Go, then the test's own.
pub(crate) fn search_path() -> OsString {
    let mut path = folder_of("go").join("bin").into_os_string();
    path.push(":");
    path.push(std::env::var_os("PATH").unwrap_or_default());
    path
}
