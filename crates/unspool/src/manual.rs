//! `unspool completions` and `unspool man`, both made from the command line's own definition.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Command, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;
use unspool_profile::Destination;

/// Print a script that completes unspool's commands in a shell
#[derive(Args)]
#[command(after_help = "\
Examples:
  unspool completions bash > ~/.local/share/bash-completion/completions/unspool
  unspool completions zsh > ~/.zfunc/_unspool
  unspool completions fish > ~/.config/fish/completions/unspool.fish")]
pub struct CompletionsArgs {
    /// The shell
    shell: Shell,
}

impl CompletionsArgs {
    pub fn run(self, mut command: Command) -> Result<ExitCode> {
        // clap panics if a write fails, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "unspool", &mut script);
        Destination::of(Path::new("-"))?.write(|out| out.write_all(&script))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Write a man page for each command
#[derive(Args)]
#[command(after_help = "\
Examples:
  unspool man ~/.local/share/man/man1 && man unspool-report")]
pub struct ManArgs {
    /// The folder for the pages, which is made if need be
    #[arg(value_hint = ValueHint::DirPath)]
    dir: PathBuf,
}

impl ManArgs {
    pub fn run(self, command: Command) -> Result<ExitCode> {
        let failed = || format!("cannot make {}", self.dir.display());
        unspool_caller::as_caller(|| std::fs::create_dir_all(&self.dir)).with_context(failed)?;
        let mut command = command.disable_help_subcommand(true);
        command.build();
        self.write_pages(&command)?;
        Ok(ExitCode::SUCCESS)
    }

    fn write_pages(&self, command: &Command) -> Result<()> {
        let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let page = Man::new(command.clone().after_help(None::<&str>)).source("unspool");
        Destination::of(&self.dir.join(page.get_filename()))?.write(|out| {
            page.render(out)?;
            // As running text, which is all that clap offers, the examples would lose their lines.
            let Some(examples) = examples.strip_prefix("Examples:\n") else { return Ok(()) };
            writeln!(out, ".SH EXAMPLES\n.nf")?;
            for line in examples.lines().map(str::trim) {
                let line = line.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
                writeln!(out, r"\&{}", line.replace('~', r"\(ti").replace('^', r"\(ha"))?;
            }
            writeln!(out, ".fi")
        })?;
        let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
        shown.try_for_each(|command| self.write_pages(command))
    }
}
