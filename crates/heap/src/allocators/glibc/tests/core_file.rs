//! A core of memory that a test makes up.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use unspool_target::{FileSearch, Target};

use crate::ranges::Span;

pub const LIBC_CODE: Span = 0x7f00_0000_0000..0x7f00_0000_1000;
pub const LIBC_DATA: Span = LIBC_CODE.end..LIBC_CODE.end + 0x4_0000;

/// A process that has a C library. Its memory is zero until it is written.
#[derive(Clone, Default)]
pub struct Process {
    /// Anonymous memory.
    pub mapped: Vec<Span>,
    /// More of it, whose contents the core leaves out.
    pub left_out: Vec<Span>,
    pub thread_pointers: Vec<u64>,
    pages: BTreeMap<u64, [u8; 4096]>,
}

impl Process {
    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        for (at, byte) in (address..).zip(bytes) {
            self.pages.entry(at & !4095).or_insert_with(|| [0; 4096])[at as usize % 4096] = *byte;
        }
    }

    pub fn put(&mut self, address: u64, words: &[u64]) {
        self.write(address, &bytes(words));
    }

    pub fn get(&self, address: u64) -> u64 {
        let page = self.pages.get(&(address & !4095));
        page.map_or(0, |page| u64::from_le_bytes(page.as_chunks().0[address as usize % 4096 / 8]))
    }

    pub fn add(&mut self, address: u64, amount: u64) {
        self.put(address, &[self.get(address) + amount]);
    }

    /// Has the core leave out `hole`, which lies inside one mapping.
    pub fn leave_out(&mut self, hole: Span) {
        let index = self.mapped.iter().position(|span| span.contains(&hole.start)).unwrap();
        let around = self.mapped.remove(index);
        self.mapped.extend([around.start..hole.start, hole.end..around.end]);
        self.left_out.push(hole);
    }

    pub fn dump(&self) -> Target {
        let (file, notes) = (tempfile::tempfile().unwrap(), self.notes());
        let (load, code, data) = (1, 5 << 32, 6 << 32);
        let segments = [(&LIBC_CODE, code, false), (&LIBC_DATA, data, true)].into_iter();
        let segments = segments.chain(self.mapped.iter().map(|span| (span, data, true)));
        let segments = segments.chain(self.left_out.iter().map(|span| (span, data, false)));
        let mut headers = vec![[4, 4096, 0, 0, notes.len() as u64, 0, 4]];
        let mut offset = 1 << 16;
        for (span, flags, is_stored) in segments {
            let size = span.end - span.start;
            let stored = if is_stored { size } else { 0 };
            headers.push([load | flags, offset, span.start, 0, stored, size, 4096]);
            for (at, page) in self.pages.range(span.start..span.start + stored) {
                file.write_all_at(page, offset + at - span.start).unwrap();
            }
            offset += stored;
        }
        file.set_len(offset).unwrap();
        write_headers(&file, &headers);
        file.write_all_at(&notes, 4096).unwrap();
        Target::from_core(file, FileSearch::default()).unwrap()
    }

    fn notes(&self) -> Vec<u8> {
        let note = |kind: u32, body: Vec<u8>| {
            let head = [5, body.len() as u32, kind].map(u32::to_le_bytes);
            [head.as_flattened(), b"CORE\0\0\0\0", &body].concat()
        };
        let mut notes = Vec::new();
        for (tid, &pointer) in (1..).zip(&self.thread_pointers) {
            let mut status = [0; 42];
            (status[4], status[14 + 21]) = (tid, pointer);
            notes.extend(note(1, bytes(&status)));
        }
        let files = bytes(&[1, 4096, LIBC_CODE.start, LIBC_DATA.end, 0]);
        notes.extend(note(
            u32::from_be_bytes(*b"FILE"),
            [&files[..], b"/none/libc.so.6\0"].concat(),
        ));
        notes
    }
}

/// Those of an x86-64 core.
fn write_headers(file: &File, segments: &[[u64; 7]]) {
    let (identity, kind) = (u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 4 | 62 << 16 | 1 << 32);
    let header = [identity, 0, kind, 0, 64, 0, 64 << 32 | 56 << 48, segments.len() as u64];
    file.write_all_at(&bytes(&[&header, segments.as_flattened()].concat()), 0).unwrap();
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
