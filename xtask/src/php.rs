//! The builds of PHP that the tests run. php-fpm's service is never installed.
//!
//! Each is a folder with `bin/php`, which has OPcache loaded. Debian's and the thread-safe one also
//! have `lib/libphp.so`, and `bin/with-libraries` to start a program that uses it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::arch::Arch;
use crate::archive::Archive;
use crate::shell::{Run, command};
use crate::{cache, install};

/// Without GCC's global registers it has the VM of a build by Clang, which no package here has.
const BUILD: &str = "tar -xf php*.orig.tar.xz --exclude='*/tests/*' && cd php-*/
    ./configure -q --prefix=$PWD/../root --enable-zts --disable-all --disable-cgi --disable-phpdbg \
        --enable-embed=shared --enable-opcache --disable-gcc-global-regs --without-pcre-jit CFLAGS=-O1
    make -s -j$(nproc) && make -s install && cd .. && rm -r php*";

/// Unpacks Debian 12's for `cargo xtask test`.
pub fn for_tests() -> Result<PathBuf> {
    unpack("php", "bookworm", "8.2")
}

/// Unpacks a suite's PHP, which has this `version`, with its own C library.
pub fn unpack(name: &str, suite: &str, version: &str) -> Result<PathBuf> {
    cache::folder(name, &format!("{suite} {version}"), |folder| {
        let packages = format!("php{version}-cli php{version}-fpm libphp{version}-embed");
        let packages: Vec<_> = packages.split(' ').collect();
        Archive::open(suite, Arch::HOST)?.unpack_system(&packages, &folder.join("root"))?;
        let libraries = format!("$root/usr/lib/{}-linux-gnu", Arch::HOST.machine());
        let start = format!("{libraries}/ld-linux-*.so.? --library-path {libraries}:$root/../lib");
        let options = "-n -d zend_extension=$(echo $root/usr/lib/php/*/opcache.so)";
        launcher(folder, "php", &format!("{start} $root/usr/bin/php{version} {options}"))?;
        launcher(folder, "php-fpm", &format!("{start} $root/usr/sbin/php-fpm{version} {options}"))?;
        offer_library(folder, &format!("usr/lib/libphp{version}.so"), &start)
    })
}

/// Builds Debian 13's source with thread safety, which takes five minutes of CPU time.
pub fn build_thread_safe(name: &str) -> Result<PathBuf> {
    cache::folder(name, BUILD, |folder| {
        install::debian(&["gcc", "make", "pkg-config", "xz-utils"])?;
        fs::create_dir_all(folder)?;
        Archive::open("trixie", Arch::HOST)?.download_source("php8.4", folder)?;
        command("bash").args(["-ec", BUILD]).current_dir(folder).run()?;
        let options = "-n -d zend_extension=$(echo $root/lib/php/extensions/*/opcache.so)";
        launcher(folder, "php", &format!("$root/bin/php {options}"))?;
        offer_library(folder, "lib/libphp.so", "env LD_LIBRARY_PATH=$root/lib")
    })
}

fn offer_library(folder: &Path, library: &str, start: &str) -> Result<()> {
    fs::create_dir_all(folder.join("lib"))?;
    symlink(Path::new("../root").join(library), folder.join("lib/libphp.so"))?;
    launcher(folder, "with-libraries", start)
}

/// Writes `bin/NAME`, which adds its arguments to the shell command `start`.
fn launcher(folder: &Path, name: &str, start: &str) -> Result<()> {
    let path = folder.join("bin").join(name);
    fs::create_dir_all(folder.join("bin"))?;
    fs::write(&path, format!("#!/bin/sh\nroot=${{0%/*}}/../root\nexec {start} \"$@\"\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}
