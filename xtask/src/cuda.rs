//! NVIDIA's headers, CUPTI and compiler, from its own packages on PyPI. None of them needs a GPU.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;

use crate::install;
use crate::shell::{Run, command};

/// The oldest and the newest release that the shim accepts.
#[rustfmt::skip]
const RELEASES: [(&str, &[&str]); 2] = [
    ("cuda-12", if cfg!(target_arch = "x86_64") { &[
        "nvidia-cuda-cupti-cu12==12.0.146", "nvidia-cuda-nvcc-cu12==12.0.140",
        "nvidia-cuda-runtime-cu12==12.0.146",
    ] } else { &[
        // Earlier ones have no packages for arm64.
        "nvidia-cuda-cupti-cu12==12.3.101", "nvidia-cuda-nvcc-cu12==12.3.107",
        "nvidia-cuda-runtime-cu12==12.3.101",
    ] }),
    ("cuda-13", &[
        "nvidia-cuda-crt==13.5.79", "nvidia-cuda-cupti==13.5.76", "nvidia-cuda-nvcc==13.5.37",
        "nvidia-cuda-nvdisasm==13.5.37", "nvidia-cuda-runtime==13.5.76", "nvidia-nvtx==13.5.76",
        "nvidia-nvvm==13.5.79",
    ]),
];

/// Installs each release, with its files under `nvidia`. Returns the newest toolkit's folder.
pub fn install() -> Result<PathBuf> {
    let mut link = PathBuf::new();
    for (name, packages) in RELEASES {
        let folder = install::pip(name, packages)?;
        link = folder.join("nvidia");
        if !link.exists() {
            let script = "import sysconfig; print(sysconfig.get_path('purelib'))";
            let packages = command(folder.join("bin/python")).args(["-c", script]).read()?;
            symlink(format!("{}/nvidia", packages.trim_end()), &link)?;
        }
    }
    Ok(link.join("cu13"))
}
