//! `record --gpu`, and `unspool gpu-shim`, which prepares a program for `record --gpu -p`.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use unspool_gpu::{Gpu, Options, shim};
use unspool_record::Collector;

use crate::heading;

#[derive(Args)]
#[command(next_help_heading = heading::MEASURE)]
pub struct GpuArgs {
    /// Also record CUDA's kernels and copies, in microseconds, under the stacks that launched them
    #[arg(long)]
    gpu: bool,

    /// Like --gpu, with each kernel's functions, lines and stall reasons
    #[arg(long)]
    gpu_pc_sampling: bool,

    /// Like --gpu, but leave out what comes before the program calls cudaProfilerStart
    #[arg(long)]
    gpu_start_paused: bool,
}

impl GpuArgs {
    pub fn collector(&self) -> Option<Box<dyn Collector>> {
        let (pc_sampling, start_paused) = (self.gpu_pc_sampling, self.gpu_start_paused);
        let is_on = self.gpu || pc_sampling || start_paused;
        crate::kinds::kind(is_on, || Gpu::new(Options { pc_sampling, start_paused }))
    }
}

/// Write the library that lets `record --gpu -p` attach, and print the variables that load it
#[derive(Args)]
#[command(after_help = "\
Examples:
  env $(unspool gpu-shim /opt/unspool) python3 serve.py &
  unspool record --gpu -d 10 -p $!")]
pub struct ShimArgs {
    /// The folder for the library, which is made if need be
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

impl ShimArgs {
    pub fn run(self) -> Result<ExitCode> {
        let path = shim::install(&self.folder)
            .with_context(|| format!("cannot write the shim in {}", self.folder.display()))?;
        let line =
            |name: &str| [name.as_bytes(), b"=", path.as_os_str().as_bytes(), b"\n"].concat();
        let text = [shim::CUDA_VARIABLE, shim::NVTX_VARIABLE].map(line).concat();
        crate::stdout::print(|out| out.write_all(&text))?;
        Ok(ExitCode::SUCCESS)
    }
}
