//! The source lines and instructions of a profile's functions.
//!
//! Internal to unspool: this API changes without notice.
//!
//! A profile has only paths, lines and addresses. The paths come from the program that was
//! profiled, so every file is opened with the rights of the user who called unspool.

mod disassemble;
mod excerpts;
mod instructions;
pub mod print;
mod programs;
mod source_files;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use unspool_binary::DebugSearch;
use unspool_profile::{Breakdown, Kind, Listing, Profile};

use self::programs::Programs;
use self::source_files::SourceFiles;

/// A page has the source of this many of the hottest functions, and this many of their instructions.
const PAGE_FUNCTIONS: usize = 2_000;
const PAGE_INSTRUCTIONS: usize = 50_000;
const NO_ROOM: &str =
    "The page has the instructions of hotter functions only. `unspool report --asm` has all.";

/// Finds the code of one profile's functions.
pub struct Annotator<'a> {
    profile: &'a Profile,
    programs: Programs<'a>,
    files: SourceFiles<'a>,
}

impl<'a> Annotator<'a> {
    /// Source files that have moved are looked for in `source_dirs`.
    pub fn new(
        profile: &'a Profile,
        search: &'a Arc<DebugSearch>,
        source_dirs: &'a [PathBuf],
    ) -> Self {
        let files = SourceFiles::new(source_dirs, search.sysroot.as_deref(), profile.start);
        Self { profile, programs: Programs::new(profile, search), files }
    }

    /// The source of `function`, with that of the calls that were inlined into it, and its
    /// instructions if they are wanted.
    pub fn listing(
        &mut self,
        function: &Breakdown<'_>,
        with_instructions: bool,
    ) -> io::Result<Listing> {
        let mut listing = Listing::default();
        if function.name.starts_with('[') && function.name.ends_with(']') {
            listing.remarks.push("It is a mark in the stack, and has no code.".to_owned());
            return Ok(listing);
        }
        unspool_caller::as_caller(|| {
            if with_instructions {
                self.add_instructions(function, &mut listing);
            }
            self.add_excerpts(function, &mut listing);
            Ok(listing)
        })
    }

    /// Where the text in `listings` was read.
    pub fn sources(&mut self, listings: &BTreeMap<String, Listing>) -> BTreeSet<PathBuf> {
        let excerpts = listings.values().flat_map(|listing| &listing.excerpts);
        excerpts.filter_map(|it| Some(self.files.get(&it.file).ok()?.place.clone())).collect()
    }

    /// The listings for the viewer. It can switch to any metric, so all of them count.
    pub fn page(&mut self, metric: usize) -> io::Result<BTreeMap<String, Listing>> {
        let profile = self.profile;
        let (mut listings, mut instructions) = (BTreeMap::new(), 0);
        let others = (0..profile.metrics().len()).filter(|&other| other != metric);
        for metric in [metric].into_iter().chain(others) {
            // The callers of hot code are as hot as it is, unlike most functions with a cost of their own.
            let mut functions = profile.break_down(metric, profile.frame_ids());
            functions.sort_by_key(|it| {
                std::cmp::Reverse(it.cost.own.abs().max(it.cost.total.abs() / 10))
            });
            for function in functions {
                if listings.len() == PAGE_FUNCTIONS {
                    return Ok(listings);
                }
                let Entry::Vacant(entry) = listings.entry(function.name.clone()) else { continue };
                let has_room = instructions < PAGE_INSTRUCTIONS;
                let kind = profile.frame(function.frames[0]).kind;
                let is_compiled = matches!(kind, Kind::Native | Kind::Go);
                let listing = entry.insert(self.listing(&function, has_room && is_compiled)?);
                listing.remarks.extend((is_compiled && !has_room).then(|| NO_ROOM.to_owned()));
                instructions += listing.instructions.len();
            }
        }
        Ok(listings)
    }
}

/// Adds a remark that `listing` does not have yet.
fn remark(listing: &mut Listing, text: String) {
    if !listing.remarks.contains(&text) {
        listing.remarks.push(text);
    }
}
