//! The layout of a jitdump file, as in Linux's tools/perf/Documentation/jitdump-specification.txt.

use std::sync::Arc;

pub(super) const FILE_HEADER_SIZE: usize = 40;
pub(super) const RECORD_HEADER_SIZE: usize = 16;
/// Every number of a load or a move lies within this much of its body.
pub(super) const FIXED_BODY_SIZE: usize = 48;

pub(super) struct FileHeader {
    pub size: u32,
    /// Whether times count processor cycles, which cannot be compared with a sample's.
    pub counts_cycles: bool,
    is_from_v8: bool,
}

pub(super) struct RecordHeader {
    kind: u32,
    pub size: u32,
    pub time: u64,
}

pub(super) enum Record {
    Load {
        start: u64,
        size: u64,
        index: u64,
        name: Arc<str>,
    },
    Move {
        from: u64,
        to: u64,
        index: u64,
    },
    /// The lines of the code that is loaded next at `start`.
    Lines {
        start: u64,
        lines: Vec<Line>,
    },
}

/// The source of the code from `address` up to the next line's.
pub(super) struct Line {
    pub address: u64,
    pub line: u32,
    pub file: Arc<str>,
}

const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;

impl FileHeader {
    /// What the writer added to the addresses of the lines of the code at `start`.
    ///
    /// V8 and LLVM add the size of the ELF header that `perf inject` puts before the code. V8 signs
    /// its files, and LLVM gives itself away by its first line, which is the function's entry.
    pub fn line_bias(&self, start: u64, lines: &[Line]) -> u64 {
        const ELF_HEADER_SIZE: u64 = 64;
        let first = lines.first().map(|line| line.address.wrapping_sub(start));
        if self.is_from_v8 || first == Some(ELF_HEADER_SIZE) { ELF_HEADER_SIZE } else { 0 }
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let [magic, _version, size, _machine, padding, _pid] = [(); 6].map(|()| fields.u32());
        let [_time, flags] = [(); 2].map(|()| fields.u64());
        let is_from_v8 = padding? == 0xdead_beef;
        let header = Self { size: size?, counts_cycles: flags? & 1 != 0, is_from_v8 };
        (magic? == u32::from_be_bytes(*b"JiTD") && size? as usize >= FILE_HEADER_SIZE)
            .then_some(header)
    }
}

impl RecordHeader {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        Some(Self { kind: fields.u32()?, size: fields.u32()?, time: fields.u64()? })
    }

    /// How much of the body is worth reading: a load's ends with the code itself.
    pub fn useful_bytes(&self) -> u32 {
        match self.kind {
            LOAD | MOVE => 40 + super::MAX_NAME as u32,
            DEBUG_INFO => 16 << 20,
            _ => 0,
        }
    }

    pub fn parse_body(&self, body: &[u8]) -> Option<Record> {
        let mut fields = Fields(body);
        match self.kind {
            LOAD => {
                let [_ids, _vma, start, size, index] = [(); 5].map(|()| fields.u64());
                let name = super::text(fields.string());
                Some(Record::Load { start: start?, size: size?, index: index?, name })
            }
            MOVE => {
                let [_ids, _vma, from, to, _size, index] = [(); 6].map(|()| fields.u64());
                Some(Record::Move { from: from?, to: to?, index: index? })
            }
            DEBUG_INFO => {
                let (start, count) = (fields.u64()?, fields.u64()?);
                let mut file = Arc::<str>::from("");
                let lines = (0..count).map_while(|_| {
                    let (address, line, _column) = (fields.u64()?, fields.u32()?, fields.u32()?);
                    // A lone 0xff stands for the previous file.
                    match fields.string() {
                        name if name == b"\xff" || name == file.as_bytes() => {}
                        name => file = super::text(name),
                    }
                    Some(Line { address, line, file: file.clone() })
                });
                Some(Record::Lines { start, lines: lines.collect() })
            }
            _ => None,
        }
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    fn string(&mut self) -> &'a [u8] {
        let (string, rest) = self.0.split_at(memchr::memchr(0, self.0).unwrap_or(self.0.len()));
        self.0 = rest.get(1..).unwrap_or_default();
        string
    }
}
