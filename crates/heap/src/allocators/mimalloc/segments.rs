//! Version 2: segments that are aligned to 32 MiB, each with a record for each of its slices.

use unspool_binary::ProcessAddress;
use unspool_target::Memory;

use super::SLICE;
use super::page::{Keys, report_corrupt};
use super::slices::{Layout, Pages};
use crate::allocators::Walk;
use crate::reader::Reader;
use crate::usage::ProblemKind;

const SEGMENT: u64 = 32 << 20;
const SLICES: u64 = SEGMENT / SLICE;
/// The layout is chosen by this many segments.
const SAMPLE: usize = 16;
/// Where a heap has `thread_id`: from 2.1.4, and before that without padding and with it.
/// `thread_delayed_free` precedes it, and the keys come three words later.
const THREAD_IDS: [u64; 3] = [16, 2848, 2856];

pub struct Segment {
    pub address: u64,
    /// How many slices it has. One that holds a huge block can have more than it has records for.
    pub slices: u64,
    /// Where the records start, and how many there are.
    pub records: u64,
    pub entries: u64,
    thread: u64,
}

impl Segment {
    /// Fields come and go at the start of `mi_segment_t`, so this looks for its end:
    /// `segment_slices`, `segment_info_slices`, `kind`, `slice_entries`, `thread_id`, and the record
    /// of the slices that the header itself takes.
    fn read(reader: &Reader, address: u64) -> Option<Self> {
        let words = reader.sparse_words::<48>(address)?;
        (16..).zip(words[16..].windows(6)).find_map(|(index, fields)| {
            let &[slices, own, kind, entries, thread, first] = fields else { return None };
            let is_huge = kind as u32 == 1 && (2..1 << 24).contains(&slices);
            let is_sound = (is_huge || (kind as u32 == 0 && slices == SLICES))
                && (1..=2).contains(&own)
                && first == own
                && slices.min(SLICES).wrapping_sub(entries) <= 1;
            let records = address + 8 * (index + 5);
            is_sound.then_some(Self { address, slices, records, entries, thread })
        })
    }

    /// The bytes of its records, which fit into its first slice.
    fn table(&self, walk: &Walk) -> Vec<u8> {
        let mut bytes = vec![0; (self.entries * Layout::LARGEST).min(SLICE - 4096) as usize];
        let is_read = walk.target.read(ProcessAddress(self.records), &mut bytes).is_some();
        if is_read { bytes } else { Vec::new() }
    }
}

pub fn find(walk: &Walk) -> Vec<Segment> {
    walk.aligned(SEGMENT).filter_map(|address| Segment::read(walk.reader, address)).collect()
}

/// Whether there are segments in the memory of an allocator that was walked before.
pub fn are_taken(walk: &Walk) -> bool {
    let starts = walk.taken.spans().map(|span| span.start.next_multiple_of(SEGMENT));
    starts.into_iter().any(|address| Segment::read(walk.reader, address).is_some())
}

/// Counts the blocks of `segments`. Returns whether their layout is known.
pub fn walk(walk: &mut Walk, segments: &[Segment]) -> bool {
    let sample: Vec<_> = segments.iter().take(SAMPLE).map(|it| (it, it.table(walk))).collect();
    let score = |layout: &Layout| {
        let all = sample.iter().map(|(segment, table)| layout.pages(segment, table));
        all.map(|pages| pages.sound.len() as i64 - pages.faulty.len() as i64).sum::<i64>()
    };
    let Some(usual) = Layout::all().max_by_key(score) else { return false };
    let (mut all, mut next) = (Vec::new(), 0);
    // What looks like a segment inside a huge block is the program's data.
    for segment in segments {
        if segment.address < next {
            continue;
        }
        let table = segment.table(walk);
        let mut pages = usual.pages(segment, &table);
        if !pages.faulty.is_empty() {
            // It may belong to another copy of mimalloc.
            let fits = |other: &Pages| other.faulty.is_empty() && !other.sound.is_empty();
            pages = Layout::all().map(|it| it.pages(segment, &table)).find(fits).unwrap_or(pages);
        }
        let end = segment.address + segment.slices * SLICE;
        walk.own(segment.address..end);
        next = if pages.sound.is_empty() { next } else { end };
        all.push((segment.thread, pages));
    }
    let delayed = delayed(walk, &all);
    let (mut sound, mut faulty) = (0, 0);
    for (_, pages) in &all {
        pages.sound.iter().for_each(|page| page.count(walk, &delayed));
        pages.faulty.iter().for_each(|&record| report_corrupt(walk, record));
        (sound, faulty) = (sound + pages.sound.len(), faulty + pages.faulty.len());
    }
    sound >= 2 * faulty
}

/// A block that another thread frees in a full page goes to a list of the page's heap. Returns all
/// those blocks, in order.
fn delayed(walk: &mut Walk, all: &[(u64, Pages)]) -> Vec<u64> {
    let mut heaps = Vec::new();
    for (thread, pages) in all {
        heaps.extend(pages.heaps.iter().map(|&heap| (heap, *thread, pages.is_encoded)));
    }
    heaps.sort_unstable();
    heaps.dedup();
    let (reader, mut blocks) = (walk.reader, rustc_hash::FxHashSet::default());
    for (heap, thread, is_encoded) in heaps {
        let is_own = |at: &u64| thread != 0 && reader.word(*at) == Some(thread);
        let field = THREAD_IDS.into_iter().map(|offset| heap + offset).find(is_own);
        let Some([mut next, _, _, _, first, second]) = field.and_then(|at| reader.words(at - 8))
        else {
            continue;
        };
        let (keys, mut from) = (Keys(is_encoded.then_some([first, second])), heap);
        while next != 0 {
            let Some(link) = walk.window.word(next).filter(|_| blocks.insert(next)) else {
                let message = format!(
                    "a list of blocks that other threads have freed is corrupt: {from:#x} links to \
                     {next:#x}; any later blocks in it count as in use"
                );
                walk.report(ProblemKind::CorruptList, from, message);
                break;
            };
            (from, next) = (next, keys.decode(link, heap));
        }
    }
    let mut blocks = Vec::from_iter(blocks);
    blocks.sort_unstable();
    blocks
}
