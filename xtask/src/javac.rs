//! A real Java program to record: javac, compiling some of the JDK's own library.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::install;
use crate::shell::{Run, command, quote};

/// The folder of JDK 25, which has `bin` and `lib`.
pub fn jdk() -> Result<PathBuf> {
    Ok(install::environment("jdk-25")?.join("lib/jvm"))
}

/// Unpacks the sources in `folder`, and returns the command that compiles them there.
pub fn prepare(folder: &Path) -> Result<String> {
    let jdk = jdk()?;
    let mut jar = command(jdk.join("bin/jar"));
    jar.arg("xf").arg(jdk.join("lib/src.zip")).args(["java.base/java/util", "java.base/java/time"]);
    jar.current_dir(folder).run()?;
    command("sh")
        .args(["-c", "find java.base -name '*.java' >sources"])
        .current_dir(folder)
        .run()?;
    let options = "-nowarn -Xlint:none --patch-module java.base=java.base -d classes @sources";
    Ok(format!("{} {options}", quote(jdk.join("bin/javac"))))
}
