//! mallocng, the malloc of musl from 1.2.1 on. The names are those of its `meta.h`.
//!
//! A group has up to 32 slots of one size, and a record that lies apart from it in a chain of pages.
//! A slot can hold a smaller group. There are no caches, and each block has the size that was asked for.

mod group;

use rustc_hash::FxHashSet;
use unspool_target::Target;

use self::group::{Group, SIZES};
use super::carrier::Carrier;
use super::{Allocator, Unknown, Walk};
use crate::usage::ProblemKind;

/// A page of records, `meta_area`, starts with the secret, a link and their number.
const FIRST_RECORD: u64 = 24;
const RECORD_SIZE: u64 = 40;
const RECORDS: u64 = 101;

struct Musl {
    carrier: Carrier,
    is_mallocng: bool,
}

pub(super) fn find(target: &Target) -> Vec<Box<dyn Allocator>> {
    let table = SIZES.map(u16::to_le_bytes);
    let table = table.as_flattened();
    // A static program with an older malloc shows only by a message of `strerror`.
    let is_static = target.auxiliary_value(libc::AT_BASE) == Some(0);
    let marks = [table, b"No error information"];
    let new = |carrier: Carrier| -> Option<Box<dyn Allocator>> {
        let is_mallocng = carrier.has_mark(target, table);
        let is_library = carrier.name.contains("musl") || carrier.name == "libc.so";
        (is_static || is_library).then(|| Box::new(Musl { carrier, is_mallocng }) as _)
    };
    Carrier::all(target, &[], &marks).into_iter().filter_map(new).collect()
}

impl Allocator for Musl {
    fn name(&self) -> &'static str {
        "musl"
    }

    fn walk(&self, walk: &mut Walk) -> Result<(), Unknown> {
        if !self.is_mallocng {
            return Err(Unknown("a malloc of musl's that is not mallocng".to_owned()));
        }
        let Some((first, secret)) = self.first_page(walk) else { return Ok(()) };
        let (mut groups, mut pages) = (Vec::new(), FxHashSet::default());
        let mut page = first;
        while page != 0 {
            let is_sound = |[check, _]: &[u64; 2]| *check == secret && pages.insert(page);
            let Some([_, next]) = walk.reader.words(page).filter(is_sound) else {
                let message = format!(
                    "its chain of records breaks at {page:#x}; the blocks of later ones are left out"
                );
                walk.report(ProblemKind::CorruptArena, page, message);
                break;
            };
            let records = (0..RECORDS).map(|index| page + FIRST_RECORD + index * RECORD_SIZE);
            groups.extend(records.filter_map(|record| Group::read(walk.reader, record)));
            walk.own(page..page + 4096);
            page = next;
        }
        groups.sort_unstable_by_key(|group| group.address);
        groups.iter().for_each(|group| group.count(walk));
        let parts = ["malloc", "free", "alloc_slot", "alloc_meta", "enframe", "get_meta"];
        self.carrier.report_threads_inside(walk, &parts);
        Ok(())
    }
}

impl Musl {
    /// `meta_area_head`, and the secret with which both that page and `malloc_context` start.
    fn first_page(&self, walk: &mut Walk) -> Option<(u64, u64)> {
        self.carrier.pointers(walk).into_iter().find_map(|(slot, page)| {
            let [secret, _, count] = walk.reader.words(Some(page).filter(|it| it % 4096 == 0)?)?;
            // The context has one more field where the size of a page is not fixed.
            let is_known =
                [56, 64].iter().any(|back| walk.reader.word(slot - back) == Some(secret));
            (is_known && secret != 0 && u64::from(count as u32) == RECORDS)
                .then_some((page, secret))
        })
    }
}
