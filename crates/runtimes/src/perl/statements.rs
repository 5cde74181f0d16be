//! Reading a statement's file and lines.
//!
//! The compiler takes the statement out of a block that has only one, as in `if ($x) { f() }`. It
//! stays among the ops, and `caller` and `die` search those for the line. So does this.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_binary::ProcessAddress;
use unspool_target::{Memory, PageCache};
use unspool_unwind::mix;
use zerocopy::{FromBytes, IntoBytes};

use crate::types::perl::{PERL_MAX_FILE_BYTES, PerlLayout};

/// Ops past this many in one statement have the statement's own line.
const MAX_OPS: usize = 1 << 15;
/// An allocator puts a pointer at the start of a freed string, which then reads as this many bytes
/// at most. Perl frees a file's name just before it forgets the address.
const POINTER_BYTES: usize = 6;

/// The fields that every op has.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Op {
    next: u64,
    sibling: u64,
    function: u64,
    /// In an op that was taken out, its former type.
    target: u64,
    bits: u16,
    flags: u8,
    private: u8,
    /// Only a statement has this.
    line: u32,
}

impl Op {
    fn read(address: u64, memory: &dyn Memory) -> Option<Self> {
        Some(zerocopy::transmute!(words::<5>(address, memory)?))
    }

    fn kind(&self) -> u16 {
        self.bits & 0x1ff
    }

    fn sibling(&self) -> Option<u64> {
        (self.bits & 1 << 14 != 0).then_some(self.sibling)
    }

    fn has_children(&self) -> bool {
        self.flags & 4 != 0
    }
}

pub struct Statement {
    pub file: Arc<str>,
    /// The lines that are not its own, by the op that runs and by the op that a call returns to.
    by_op: FxHashMap<u64, u32>,
    by_return: FxHashMap<u64, u32>,
}

impl Statement {
    /// The statement at `address`, if it is still the one that had this stamp.
    pub fn read(address: u64, stamp: u64, layout: &PerlLayout, live: &dyn Memory) -> Option<Self> {
        let fields = || {
            let fields = words::<4>(address.wrapping_add(32), live);
            fields.filter(|fields| fields.iter().copied().fold(0, mix) == stamp)
        };
        let ([.., mut file, _], memory) = (fields()?, &PageCache::new(live));
        if layout.has_file_globs != 0 {
            let [body] = words(file, memory)?;
            file = words::<1>(body.wrapping_add(32), memory)?[0].wrapping_add(8);
        }
        let file = file_name(&file_bytes(file, memory)?, layout)?;
        let mut statement = Self { file, by_op: Default::default(), by_return: Default::default() };
        statement.find_lines(&Op::read(address, memory)?, layout, memory)?;
        fields().map(|_| statement)
    }

    /// The line of a frame that runs `op`, or waits to return to it, unless that is its own line.
    pub fn line(&self, op: u64, is_running: bool) -> Option<u32> {
        if is_running { &self.by_op } else { &self.by_return }.get(&op).copied()
    }

    /// About how much memory it takes, in units of a hundred bytes.
    pub fn weight(&self) -> usize {
        2 + (self.by_op.len() + self.by_return.len()) / 4
    }

    fn find_lines(&mut self, own: &Op, layout: &PerlLayout, memory: &dyn Memory) -> Option<()> {
        let mut waiting = Vec::from_iter(own.sibling().map(|first| (first, own.line)));
        for count in 0..MAX_OPS {
            let Some((address, mut line)) = waiting.pop() else { break };
            let op = Op::read(address, memory)?;
            // The first op's siblings belong to later statements.
            if count > 0 {
                if op.kind() == 0 && op.target == u64::from(layout.nextstate) {
                    line = op.line;
                }
                waiting.extend(op.sibling().map(|sibling| (sibling, line)));
            }
            if op.has_children() {
                let [first] = words(address.wrapping_add(40), memory)?;
                waiting.extend((first != 0).then_some((first, line)));
            }
            self.by_op.insert(address, line);
            if op.next != 0 && op.kind() != layout.scope {
                self.by_return.entry(op.next).or_insert(line);
            }
        }
        for lines in [&mut self.by_op, &mut self.by_return] {
            lines.retain(|_, line| *line != own.line);
            lines.shrink_to_fit();
        }
        Some(())
    }
}

/// The name of a file at `address`, if that still has the stamp which `perl_digest_file` gave it.
/// `may_be_freed` says that the compiler was running, and could have been changing it.
pub fn file(
    (address, stamp): (u64, u64),
    may_be_freed: bool,
    layout: &PerlLayout,
    live: &dyn Memory,
) -> Option<Arc<str>> {
    let bytes = file_bytes(address, live).filter(|it| !may_be_freed || it.len() > POINTER_BYTES)?;
    let padded = [&bytes[..], &[0; 8]].concat();
    let words = padded.as_chunks().0.iter().take(PERL_MAX_FILE_BYTES as usize / 8);
    (words.map(|&word| u64::from_le_bytes(word)).fold(0, mix) == stamp).then_some(())?;
    file_name(&bytes, layout)
}

fn file_bytes(address: u64, memory: &dyn Memory) -> Option<Vec<u8>> {
    memory.read_c_string(ProcessAddress(address), PERL_MAX_FILE_BYTES as usize)
}

fn file_name(bytes: &[u8], layout: &PerlLayout) -> Option<Arc<str>> {
    // The glob of a file is called `_<` and then the file's name.
    let bytes = if layout.has_file_globs != 0 { bytes.strip_prefix(b"_<")? } else { bytes };
    let is_text = str::from_utf8(bytes).is_ok_and(|text| !text.contains(char::is_control));
    (is_text || bytes.len() > POINTER_BYTES).then(|| String::from_utf8_lossy(bytes).into())
}

fn words<const N: usize>(address: u64, memory: &dyn Memory) -> Option<[u64; N]> {
    let mut words = [0; N];
    memory.read(ProcessAddress(address), words.as_mut_bytes())?;
    Some(words)
}
