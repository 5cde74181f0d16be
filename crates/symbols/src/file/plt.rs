//! PLT entries, which have no symbols. Linkers lay them out in many ways, so each is decoded to
//! find the slot that it jumps through, and the slot's relocation names it.

use std::cell::OnceCell;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Rela64};
use object::read::elf::SectionHeader;
use rustc_hash::FxHashMap;
use unspool_binary::{Arch, Elf, ElfAddress};

const LONGEST_ENTRY: u64 = 24;

/// Where an entry leads.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Symbol(&'a [u8]),
    /// To whatever the function at this address picks at start-up.
    Resolver(ElfAddress),
}

pub(super) struct Plt<'a> {
    elf: &'a Elf,
    /// `None` without section headers, when an entry could be anywhere.
    sections: Option<Vec<Range<ElfAddress>>>,
    slots: OnceCell<FxHashMap<u64, &'a Rela64<LE>>>,
}

enum Jump {
    ThroughSlot(u64),
    /// To the dynamic linker, with this index into the PLT's relocations.
    ToBinder(u32),
}

impl<'a> Plt<'a> {
    pub fn new(elf: &'a Elf) -> Self {
        let headers = elf.section_headers();
        let sections = [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(|name| {
            let (_, section) = headers.section_by_name(LE, name.as_bytes())?;
            let start = ElfAddress(section.sh_addr(LE));
            let size = section.sh_size(LE).min(elf.bytes_at(start)?.len() as u64);
            Some(start..start.plus(size))
        });
        let mut sections: Vec<_> = sections.collect();
        sections.sort_by_key(|section| section.start);
        Self { elf, sections: (headers.len() > 1).then_some(sections), slots: OnceCell::new() }
    }

    pub fn entry_at(&self, address: ElfAddress) -> Option<Target<'a>> {
        let inside = |all: &Vec<Range<_>>| all.iter().any(|range| range.contains(&address));
        if !self.sections.as_ref().is_none_or(inside) {
            return None;
        }
        let step = self.alignment();
        let starts =
            (0..LONGEST_ENTRY / step).map(|n| (address.0 & !(step - 1)).wrapping_sub(n * step));
        let mut entries = starts.filter_map(|start| self.decode(ElfAddress(start)));
        entries.find(|(range, _)| range.contains(&address)).map(|(_, target)| target)
    }

    pub fn entries(&self) -> impl Iterator<Item = (Range<ElfAddress>, Target<'a>)> {
        let step = self.alignment() as usize;
        let starts =
            self.sections.iter().flatten().flat_map(move |it| (it.start.0..it.end.0).step_by(step));
        let mut covered = ElfAddress(0);
        starts.map(ElfAddress).filter_map(move |start| {
            let entry = self.decode(start).filter(|_| start >= covered)?;
            covered = entry.0.end;
            Some(entry)
        })
    }

    fn alignment(&self) -> u64 {
        match self.elf.arch() {
            Arch::X86_64 => 8,
            Arch::Arm64 => 4,
        }
    }

    fn decode(&self, start: ElfAddress) -> Option<(Range<ElfAddress>, Target<'a>)> {
        let code = self.elf.bytes_at(start)?;
        let (size, jump) = match self.elf.arch() {
            Arch::X86_64 => decode_x86_64(start.0, code)?,
            Arch::Arm64 => decode_arm64(start.0, code)?,
        };
        let relocation = match jump {
            Jump::ThroughSlot(slot) => *self.slots().get(&slot)?,
            Jump::ToBinder(index) => self.elf.plt_relocations().get(index as usize)?,
        };
        let target = match (relocation.r_sym(LE, false), relocation.r_type(LE, false)) {
            (0, elf::R_X86_64_IRELATIVE | elf::R_AARCH64_IRELATIVE) => {
                Target::Resolver(ElfAddress(relocation.r_addend.get(LE) as u64))
            }
            (index, _) => {
                let name = self.elf.dynamic_symbols().get(index as usize)?.name();
                Target::Symbol(Some(name).filter(|name| !name.is_empty())?)
            }
        };
        Some((start..start.plus(size), target))
    }

    fn slots(&self) -> &FxHashMap<u64, &'a Rela64<LE>> {
        self.slots.get_or_init(|| {
            // Ordinary functions jump through these other slots too, so they need a section's word.
            let others = self.sections.iter().flat_map(|_| self.elf.symbolic_relocations());
            let all = self.elf.plt_relocations().iter().chain(others);
            all.map(|relocation| (relocation.r_offset.get(LE), relocation)).collect()
        })
    }
}

fn decode_x86_64(start: u64, code: &[u8]) -> Option<(u64, Jump)> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const BND: &[u8] = &[0xf2];
    let rest = match code.strip_prefix(ENDBR64) {
        // push $index; jmp
        Some(&[0x68, a, b, c, d, 0xe9 | 0xf2, ..]) => {
            return Some((16, Jump::ToBinder(u32::from_le_bytes([a, b, c, d]))));
        }
        rest => rest.unwrap_or(code),
    };
    // mold passes the index with `mov $index, %r11d`.
    let rest = if let [0x41, 0xbb, _, _, _, _, rest @ ..] = rest { rest } else { rest };
    // jmp *offset(%rip)
    let &[0xff, 0x25, a, b, c, d, ref rest @ ..] = rest.strip_prefix(BND).unwrap_or(rest) else {
        return None;
    };
    let length = (code.len() - rest.len()) as u64;
    let slot =
        start.wrapping_add(length).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
    let pushes_index = rest.first() == Some(&0x68);
    Some((if length <= 8 && !pushes_index { 8 } else { 16 }, Jump::ThroughSlot(slot)))
}

fn decode_arm64(start: u64, code: &[u8]) -> Option<(u64, Jump)> {
    const BTI_C: u32 = 0xd503_245f;
    const BR_X17: u32 = 0xd61f_0220;
    let word =
        |index: u64| Some(u32::from_le_bytes(*code.get(index as usize * 4..)?.first_chunk()?));
    let first = u64::from(word(0)? == BTI_C);
    // adrp x16, page; ldr x17, [x16, #offset]
    let (adrp, ldr) = (word(first)?, word(first + 1)?);
    if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    let last = (first + 2..LONGEST_ENTRY / 4).find(|&index| word(index) == Some(BR_X17))?;
    let pages = ((adrp >> 5 & 0x7ffff) << 13 | (adrp >> 29 & 3) << 11) as i32 >> 11;
    let page = (start.wrapping_add(first * 4) & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some(((last + 1) * 4, Jump::ThroughSlot(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))))
}
