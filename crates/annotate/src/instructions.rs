//! The instructions of a function, wherever it was compiled or inlined.

use std::collections::BTreeMap;
use std::ops::Range;

use unspool_binary::ElfAddress;
use unspool_profile::{Breakdown, Instruction, Kind, Listing, ModuleId, text};
use unspool_symbols::SourceFrame;

use crate::disassemble::{Decoded, disassemble};
use crate::programs::Program;
use crate::{Annotator, remark};

/// Of a function with more instructions, only those near a cost are listed.
const LONGEST_WHOLE: usize = 1_500;
const CONTEXT: usize = 12;
const MAX_BYTES: u64 = 4 << 20;

/// A function's code, or that of another into which it was inlined.
struct Host {
    range: Range<ElfAddress>,
    /// An address of the profile, less the ELF address.
    shift: u64,
    is_own: bool,
    hot: Vec<ElfAddress>,
}

impl Annotator<'_> {
    pub(crate) fn add_instructions(&mut self, function: &Breakdown<'_>, listing: &mut Listing) {
        let mut hosts = BTreeMap::<(ModuleId, ElfAddress), Host>::new();
        let frames = Vec::from_iter(function.frames.iter().map(|&id| self.profile.frame(id)));
        for frame in &frames {
            let Some((module, at)) = frame.module.zip(frame.address) else {
                remark(listing, without_addresses(frame.kind).into());
                continue;
            };
            let found = self.programs.get(module).and_then(|program| {
                let address = program.elf_address(at);
                let range = address.and_then(|address| program.function_at(address));
                address.zip(range).ok_or_else(|| "Some of its code is in no known function.".into())
            });
            match found {
                Ok((address, range)) => {
                    let shift = at.wrapping_sub(address.0);
                    let entry = hosts.entry((module, range.start));
                    let host =
                        entry.or_insert(Host { range, shift, is_own: false, hot: Vec::new() });
                    host.is_own |= !frame.inlined;
                    host.hot.push(address);
                }
                Err(why) => remark(listing, why),
            }
        }
        for ((module, _), host) in hosts {
            let Ok(program) = self.programs.get(module) else { continue };
            match host.instructions(program, module, frames[0].function) {
                Some(instructions) => listing.instructions.extend(instructions),
                None => {
                    let path = &self.profile.module(module).path;
                    remark(
                        listing,
                        format!("Only the debug file of {path} was found, which has no code."),
                    );
                }
            }
        }
        listing.instructions.sort_by_key(|it| (it.module, it.at));
    }
}

impl Host {
    fn instructions(
        &self,
        program: &mut Program,
        module: ModuleId,
        name: Option<&str>,
    ) -> Option<Vec<Instruction>> {
        let (elf, Range { start, end }) =
            (program.symbols.binary().elf.clone(), self.range.clone());
        let code = elf.bytes_at(start)?;
        let length = code.len().min(end.offset_from(start)?.min(MAX_BYTES) as usize);
        let decoded = self.near_costs(disassemble(elf.arch(), &code[..length], start.0));
        let scopes = program
            .symbols
            .lookup_all(&Vec::from_iter(decoded.iter().map(|it| ElfAddress(it.address))));
        let describe = |(Decoded { address, length, mut text, target }, scopes): (
            Decoded,
            Vec<SourceFrame>,
        )| {
            // Scopes come innermost first.
            let own = match self.is_own {
                true => scopes.len().saturating_sub(1),
                false => scopes.iter().rposition(|scope| scope.function.as_deref() == name)?,
            };
            if let Some(target) =
                target.map(ElfAddress).filter(|target| !self.range.contains(target))
                && let Some(callee) =
                    program.symbols.lookup(target).pop().and_then(|it| it.function)
            {
                text += &format!(" <{}>", text::fitted(&callee, 80));
            }
            let line =
                scopes.get(own).and_then(|it| Some((it.file.as_deref()?.to_owned(), it.line?)));
            let inlined =
                scopes[..own].first().and_then(|it| it.function.as_deref()).map(str::to_owned);
            Some(Instruction {
                module,
                at: address.wrapping_add(self.shift),
                address,
                length,
                text,
                line,
                inlined,
            })
        };
        Some(decoded.into_iter().zip(scopes).filter_map(describe).collect())
    }

    fn near_costs(&self, all: Vec<Decoded>) -> Vec<Decoded> {
        let mut is_kept = vec![all.len() <= LONGEST_WHOLE; all.len()];
        for hot in &self.hot {
            let after = all.partition_point(|it| it.address <= hot.0);
            is_kept[after.saturating_sub(CONTEXT + 1)..all.len().min(after + CONTEXT)].fill(true);
        }
        all.into_iter().zip(is_kept).filter_map(|(it, is_kept)| is_kept.then_some(it)).collect()
    }
}

fn without_addresses(kind: Kind) -> &'static str {
    match kind {
        Kind::Kernel => "The kernel's addresses are never saved, so it has no instructions.",
        Kind::Native | Kind::Go => {
            "The profile has no addresses for it. A pprof file of `unspool record` has them."
        }
        _ => "No file holds its instructions.",
    }
}
