//! jemalloc 5.2 and 5.3. The names of structures and fields are those of its `internal` headers.
//!
//! All its memory is in extents, and a radix tree leads from each page to the record of its extent.
//! An active extent is one large block, or a slab of small ones with a bitmap. The blocks that
//! wait in a thread's cache look used there, so the caches are subtracted.

mod extent;
mod tcache;
mod tree;

use memchr::memmem;
use unspool_target::Target;

use self::extent::{Contents, Extent, Layout};
use super::carrier::{Carrier, constants};
use super::slab::Slab;
use super::{Allocator, Row, Unknown, Walk};
use crate::tls::StaticArea;
use crate::usage::ProblemKind;

struct Jemalloc {
    carrier: Carrier,
    /// As in `5.3.0`, where the file says.
    version: Option<String>,
    static_area: StaticArea,
}

pub(super) fn find(target: &Target) -> Vec<Box<dyn Allocator>> {
    let new = |carrier: Carrier| -> Box<dyn Allocator> {
        let version = carrier.file(target).and_then(|file| version(constants(target, file)));
        Box::new(Jemalloc { carrier, version, static_area: StaticArea::of(target) })
    };
    Carrier::all(target, &["libjemalloc"], &[b"<jemalloc>: "]).into_iter().map(new).collect()
}

/// Its version is a string such as `5.3.0-0-g54eaed1`.
fn version(constants: &[u8]) -> Option<String> {
    memmem::find_iter(constants, b"-g").find_map(|end| {
        let text = constants[end.saturating_sub(16)..end].rsplit(|&byte| byte == 0).next()?;
        let (version, commits) = str::from_utf8(text).ok()?.split_once('-')?;
        let is_number = |text: &str| text.parse::<u16>().is_ok();
        let parts = version.split('.');
        (is_number(commits) && parts.clone().count() == 3 && parts.clone().all(is_number))
            .then(|| version.to_owned())
    })
}

impl Allocator for Jemalloc {
    fn name(&self) -> &'static str {
        "jemalloc"
    }

    fn walk(&self, walk: &mut Walk) -> Result<(), Unknown> {
        let version = self.version.as_deref().unwrap_or("of an unknown version");
        let unknown = || Unknown(format!("jemalloc {version} in {}", self.carrier.name));
        let records = tree::base_blocks(walk);
        let Some((page, extents)) = tree::extents(walk, &self.carrier, &records) else {
            // Each layout that is known has made its first records by now, if it is used at all.
            let is_unused = records.spans().next().is_none() && version.starts_with("5.");
            return if is_unused { Ok(()) } else { Err(unknown()) };
        };
        let layout = Layout::recognize(walk.reader, &extents, page).ok_or_else(unknown)?;
        let cached = tcache::blocks(walk, self, &layout, &extents, &records);
        let mut dirty = 0;
        for extent in &extents {
            walk.own(extent.span(page));
            match layout.contents(walk.reader, extent) {
                Some(Contents::Unused { is_dirty }) => dirty += u64::from(is_dirty) * extent.size,
                Some(Contents::Large { size }) => large(walk, extent.address, size, &cached),
                Some(Contents::Slab { size, bitmap }) => slab(walk, extent, size, &bitmap, &cached),
                None => {
                    let (at, record) = (extent.address, extent.record);
                    let message = format!(
                        "the record at {record:#x} is corrupt; the blocks of its extent at {at:#x} \
                         are left out"
                    );
                    walk.report(ProblemKind::CorruptArena, at, message);
                    walk.usage.unwalked += extent.size;
                }
            }
        }
        records.spans().for_each(|span| walk.own(span));
        walk.usage.rows.push(Row { name: "free, in whole pages", bytes: dirty });
        self.carrier.report_threads_inside(walk, &["je_", "_rjem_"]);
        Ok(())
    }
}

fn large(walk: &mut Walk, address: u64, size: u64, cached: &[u64]) {
    match cached.get(cached.partition_point(|&at| at < address)) {
        Some(&at) if at < address + size => walk.cached(1, size),
        _ => walk.in_use(address, size),
    }
}

/// A set bit means that a slot is free.
fn slab(walk: &mut Walk, extent: &Extent, size: u64, bitmap: &[u64], cached: &[u64]) {
    let mut slab = Slab::new(walk, extent.address, size, extent.size / size);
    for (index, mut bits) in bitmap.iter().copied().enumerate() {
        while bits != 0 {
            slab.set_free(index * 64 + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
    slab.subtract(cached);
    slab.finish(walk);
}
