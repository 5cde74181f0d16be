//! `--with-source` and `--source-dir`, which `record` and `report` share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};
use unspool_annotate::Annotator;
use unspool_binary::DebugSearch;
use unspool_profile::{Format, Profile};

use crate::heading;
use crate::log;
use crate::output::Outputs;

#[derive(Args)]
pub struct SourceArgs {
    /// Include each function's source code and instructions in HTML output
    #[arg(long, help_heading = heading::OUTPUT)]
    with_source: bool,

    /// A folder with source files that have moved since the build; may be repeated
    #[arg(long = "source-dir", value_name = "DIR", value_hint = ValueHint::DirPath)]
    #[arg(help_heading = heading::LOOKUP)]
    source_dirs: Vec<PathBuf>,
}

impl SourceArgs {
    /// Call it before doing any work.
    pub fn check(&self, outputs: &Outputs) -> Result<()> {
        let has_page = outputs.files.iter().any(|file| file.format() == Format::Html);
        ensure!(
            has_page || !self.with_source,
            "--with-source needs a page to put it in\nAdd -o NAME.html."
        );
        for folder in &self.source_dirs {
            ensure!(
                folder.is_dir(),
                "cannot use --source-dir {}: it is no folder",
                folder.display()
            );
        }
        Ok(())
    }

    pub fn annotator<'a>(
        &'a self,
        profile: &'a Profile,
        search: &'a Arc<DebugSearch>,
    ) -> Annotator<'a> {
        Annotator::new(profile, search, &self.source_dirs)
    }

    /// Gives `profile` what its page is to hold. A failure must not cost a recording, so it only warns.
    pub fn embed(&self, profile: &mut Profile, metric: usize, search: &Arc<DebugSearch>) {
        if !self.with_source {
            return;
        }
        let mut annotator = self.annotator(profile, search);
        let listings = annotator.page(metric);
        let listings =
            listings.inspect_err(|error| tracing::warn!("the page has no source: {error}")).ok();
        if let Some(listings) = &listings {
            name_sources(&annotator.sources(listings));
        }
        drop(annotator);
        profile.listings = listings;
    }
}

/// The profile chose these files, and the page is made to be passed on.
fn name_sources(files: &BTreeSet<PathBuf>) {
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        let folder = file.parent().filter(|it| !it.as_os_str().is_empty());
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        folders.entry(folder.unwrap_or(Path::new("."))).or_default().push(name);
    }
    for (folder, names) in folders {
        let line = format!("the page has source from {}: {}", folder.display(), names.join(", "));
        log::say(&line);
    }
}
