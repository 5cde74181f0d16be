//! Most functions push and pop just as some other does, only at other addresses. Their entries have
//! one shape, whose rules are worked out once.

use std::ops::Range;

use gimli::{DwCfa, FrameDescriptionEntry, constants as dw};
use rustc_hash::FxHashMap;
use unspool_binary::ElfAddress;

use super::Reader;
use crate::RuleId;

/// The shapes in one section, each with the rule of each of its rows.
#[derive(Default)]
pub(crate) struct Shapes {
    /// Ranges of `rules`.
    known: FxHashMap<Box<[u8]>, Range<usize>>,
    rules: Vec<RuleId>,
    shape_bytes: usize,
}

impl Shapes {
    /// The rules for the rows of `outline`. `evaluate` finds them the first time.
    pub(super) fn rules(
        &mut self,
        outline: &Outline,
        evaluate: impl FnOnce() -> Option<Vec<RuleId>>,
    ) -> Option<&[RuleId]> {
        let range = self.known.get(&outline.shape[..]).cloned().or_else(|| {
            let start = self.rules.len();
            self.rules.extend(evaluate().filter(|rules| rules.len() == outline.rows.len())?);
            self.shape_bytes += outline.shape.len();
            self.known.insert(outline.shape[..].into(), start..self.rules.len());
            Some(start..self.rules.len())
        });
        self.rules.get(range?)
    }

    pub fn heap_bytes(&self) -> usize {
        self.shape_bytes + self.rules.capacity() * size_of::<RuleId>() + self.known.capacity() * 32
    }
}

/// One entry, split into what it shares and what is its own.
#[derive(Default)]
pub(super) struct Outline {
    /// Its common entry, and its instructions without their distances.
    shape: Vec<u8>,
    /// The addresses of each row. Some can be empty.
    pub rows: Vec<Range<ElfAddress>>,
}

impl Outline {
    /// Becomes the outline of `entry`, unless that is out of the ordinary. `eh_frame` is its section.
    ///
    /// Only the lengths of instructions matter here, and finding them takes a third of the time that
    /// gimli takes to decode them.
    pub fn read(
        &mut self,
        entry: &FrameDescriptionEntry<Reader<'_>>,
        eh_frame: &[u8],
    ) -> Option<()> {
        let (common, limit) = (entry.cie(), entry.end_address());
        let mut rest = instructions(entry, eh_frame)?;
        self.rows.clear();
        self.shape.clear();
        self.shape.extend(u32::try_from(common.offset()).ok()?.to_le_bytes());
        let mut start = entry.initial_address();
        while let Some(&opcode) = rest.split_off_first() {
            let distance = match DwCfa(if opcode < 0x40 { opcode } else { opcode & 0xc0 }) {
                dw::DW_CFA_advance_loc => u64::from(opcode & 0x3f),
                dw::DW_CFA_advance_loc1 => u64::from(*rest.split_off_first()?),
                dw::DW_CFA_advance_loc2 => {
                    u16::from_le_bytes(*rest.split_off(..2)?.as_array()?).into()
                }
                dw::DW_CFA_advance_loc4 => {
                    u32::from_le_bytes(*rest.split_off(..4)?.as_array()?).into()
                }
                dw::DW_CFA_nop => continue,
                other => {
                    self.shape.push(opcode);
                    let mut numbers = operands(other, opcode)?;
                    while numbers > 0 {
                        let byte = *rest.split_off_first()?;
                        self.shape.push(byte);
                        numbers -= u8::from(byte < 0x80);
                    }
                    continue;
                }
            };
            let end = start.checked_add(distance.checked_mul(common.code_alignment_factor())?)?;
            self.shape.push(dw::DW_CFA_advance_loc.0);
            self.rows.push(ElfAddress(start)..ElfAddress(end.min(limit)));
            start = end;
        }
        self.rows.push(ElfAddress(start)..ElfAddress(limit));
        Some(())
    }
}

/// An entry's instructions, if it is laid out as compilers do it: four words of 32 bits, and then
/// a length and that much augmentation.
fn instructions<'a>(
    entry: &FrameDescriptionEntry<Reader<'_>>,
    eh_frame: &'a [u8],
) -> Option<&'a [u8]> {
    let is_usual = entry.cie().fde_address_encoding()? == dw::DW_EH_PE_pcrel | dw::DW_EH_PE_sdata4;
    let (length, body) = eh_frame.get(entry.offset()..)?.split_first_chunk()?;
    let body = body.get(12..u32::from_le_bytes(*length) as usize).filter(|_| is_usual)?;
    let (&augmentation, rest) = body.split_first().filter(|(length, _)| **length < 0x80)?;
    rest.get(augmentation.into()..)
}

/// How many LEB128 numbers follow one of the common instructions.
fn operands(instruction: DwCfa, opcode: u8) -> Option<u8> {
    match instruction {
        dw::DW_CFA_restore
        | dw::DW_CFA_remember_state
        | dw::DW_CFA_restore_state
        | dw::DW_CFA_AARCH64_negate_ra_state => Some(0),
        // Only a function that jumps to a handler saves register zero, and its code is read too.
        dw::DW_CFA_offset if opcode & 0x3f != 0 => Some(1),
        dw::DW_CFA_def_cfa_offset | dw::DW_CFA_def_cfa_register | dw::DW_CFA_GNU_args_size => {
            Some(1)
        }
        dw::DW_CFA_def_cfa => Some(2),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
    use unspool_binary::Elf;

    use super::*;

    #[test]
    fn nearly_every_entry_of_the_c_library_has_an_outline_and_few_shapes_serve_them() {
        let libc = Elf::open(format!("/usr/lib/{}-linux-gnu/libc.so.6", std::env::consts::ARCH));
        let libc = libc.unwrap();
        let frames = libc.section(".eh_frame").unwrap();
        let section = EhFrame::new(&frames.data, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(frames.address.0);
        let (mut shapes, mut outline) = (Shapes::default(), Outline::default());
        let (mut entries, mut all, mut served, mut evaluated) = (section.entries(&bases), 0, 0, 0);
        while let Some(entry) = entries.next().unwrap() {
            let CieOrFde::Fde(entry) = entry else { continue };
            let entry = entry.parse(EhFrame::cie_from_offset).unwrap();
            all += 1;
            if outline.read(&entry, &frames.data).is_some() {
                let evaluate = || {
                    evaluated += 1;
                    Some(vec![RuleId::NONE; outline.rows.len()])
                };
                served += usize::from(shapes.rules(&outline, evaluate).is_some());
            }
        }
        assert!(
            served * 10 > all * 9 && (100..all / 2).contains(&evaluated),
            "{all} {served} {evaluated}"
        );
        let keys: usize = shapes.known.keys().map(|key| key.len() + 32).sum();
        let least = keys + size_of_val(&shapes.rules[..]);
        assert!((least..2 * least).contains(&shapes.heap_bytes()));
    }
}
