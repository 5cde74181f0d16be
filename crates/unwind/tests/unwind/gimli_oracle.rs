//! The compiled rules against gimli's own evaluation, at every row of real libraries.

use std::collections::BTreeSet;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EndianSlice, EvaluationResult, LittleEndian,
    Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};
use unspool_binary::{Arch, ElfAddress};
use unspool_testkit::Scratch;
use unspool_unwind::{Base, Location, Rule};

type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

/// On arm64 this is x16, which no expression names.
const RIP: u16 = 16;

/// Made-up registers and memory, in which any two formulas differ.
fn register(number: u16) -> u64 {
    memory(u64::from(number) + 1)
}

fn memory(address: u64) -> u64 {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) >> 20
}

/// The CFA, and the caller's value of a register, by our rule.
fn ours(rule: &Rule, number: u8) -> (u64, Option<u64>) {
    let formula = rule.cfa().unwrap();
    let index = formula.index.map_or(0, |(index, scale)| register(index.into()) * u64::from(scale));
    let sum = (register(formula.base.into()) + index).wrapping_add_signed(formula.offset);
    let cfa = formula.load_and_add.map_or(sum, |addend| memory(sum).wrapping_add_signed(addend));
    let at = |base, offset| match base {
        Base::Cfa => cfa.wrapping_add_signed(offset),
        Base::Register(base) => register(base.into()).wrapping_add_signed(offset),
    };
    let value = match rule.saves().find(|save| save.0 == number).map(|save| save.1) {
        None => Some(register(number.into())),
        Some(Location::SavedAt(base, offset)) => Some(memory(at(base, offset))),
        Some(Location::Equals(base, offset)) => Some(at(base, offset)),
        Some(Location::Lost) => None,
    };
    (cfa, value)
}

fn evaluate(
    section: &Section<'_>,
    expression: UnwindExpression<usize>,
    pc: u64,
    cfa: Option<u64>,
) -> u64 {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 1 };
    let mut evaluation = expression.get(section).unwrap().evaluation(encoding);
    cfa.inspect(|&cfa| evaluation.set_initial_value(cfa));
    let mut state = evaluation.evaluate();
    loop {
        state = match state.unwrap() {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, .. } => {
                evaluation.resume_with_memory(Value::Generic(memory(address)))
            }
            EvaluationResult::RequiresRegister { register: Register(number), .. } => {
                let value = if number == RIP { pc } else { register(number) };
                evaluation.resume_with_register(Value::Generic(value))
            }
            other => panic!("{other:?}"),
        };
    }
    let gimli::Location::Address { address } = evaluation.result()[0].location else { panic!() };
    address
}

/// Returns how many rows there are, how many of them are unsupported, and the functions in which
/// a rule differs.
fn compare(path: &str, arch: Arch) -> (usize, usize, BTreeSet<u64>) {
    let (module, mut differing) = (crate::module(path), BTreeSet::new());
    let frames = module.elf().section(".eh_frame").unwrap();
    let mut section = EhFrame::new(&frames.data, LittleEndian);
    section.set_vendor(if arch == Arch::Arm64 {
        gimli::Vendor::AArch64
    } else {
        gimli::Vendor::Default
    });
    let bases = BaseAddresses::default().set_eh_frame(frames.address.0);
    let (mut context, mut count, mut unsupported) = (UnwindContext::new(), 0, 0);
    let mut entries = section.entries(&bases);
    while let Some(entry) = entries.next().unwrap() {
        let CieOrFde::Fde(entry) = entry else { continue };
        let entry = entry.parse(Section::cie_from_offset).unwrap();
        let column = entry.cie().return_address_register();
        let mut rows = entry.rows(&section, &bases, &mut context).unwrap();
        while let Some(row) = rows.next_row().unwrap() {
            let addresses = row.start_address()..row.end_address().min(entry.end_address());
            let Some(last) = addresses.clone().last() else { continue };
            count += 1;
            let varies = matches!(row.cfa(), CfaRule::Expression(_));
            for pc in
                [addresses.start, last].into_iter().chain(addresses.filter(|_| varies).take(64))
            {
                let rule = module
                    .described_rule(ElfAddress(pc))
                    .unwrap_or_else(|| panic!("{path} {pc:#x}"));
                if rule.cfa().is_none() {
                    let is_root = row.register(column) == Some(RegisterRule::Undefined)
                        || entry.initial_address() == module.elf().entry().0;
                    assert_eq!(rule == Rule::ROOT, is_root, "{path} {pc:#x}");
                    assert!(rule != Rule::SIGNAL || entry.is_signal_trampoline(), "{path} {pc:#x}");
                    unsupported += usize::from(rule == Rule::UNSUPPORTED);
                    break;
                }
                let cfa = match row.cfa() {
                    CfaRule::RegisterAndOffset { register: base, offset } => {
                        register(base.0).wrapping_add_signed(*offset)
                    }
                    CfaRule::Expression(expression) => evaluate(&section, *expression, pc, None),
                };
                let tracked = (0..32)
                    .filter(|n| (arch.callee_saved() | 1 << arch.stack_pointer()) >> n & 1 == 1);
                let columns = tracked
                    .map(|n| (n, Register(n.into())))
                    .chain([(arch.return_address(), column)]);
                for (number, column) in columns {
                    let value = match row.register(column) {
                        None | Some(RegisterRule::SameValue) => Some(register(column.0)),
                        Some(RegisterRule::Offset(offset)) => {
                            Some(memory(cfa.wrapping_add_signed(offset)))
                        }
                        Some(RegisterRule::ValOffset(offset)) => {
                            Some(cfa.wrapping_add_signed(offset))
                        }
                        Some(RegisterRule::Register(other)) => Some(register(other.0)),
                        Some(RegisterRule::Expression(at)) => {
                            Some(memory(evaluate(&section, at, pc, Some(cfa))))
                        }
                        Some(RegisterRule::ValExpression(is)) => {
                            Some(evaluate(&section, is, pc, Some(cfa)))
                        }
                        Some(_) => None,
                    };
                    // A register that has been popped is in its old slot and in itself.
                    let is_below_sp = matches!((row.cfa(), row.register(column)),
                        (CfaRule::RegisterAndOffset { register: Register(7), offset }, Some(RegisterRule::Offset(at))) if at < -offset);
                    if is_below_sp && ours(&rule, number) == (cfa, Some(register(column.0))) {
                        continue;
                    }
                    if ours(&rule, number) != (cfa, value)
                        && differing.insert(entry.initial_address())
                    {
                        println!("{path} {pc:#x} r{number}: {rule:?}");
                    }
                }
            }
        }
    }
    (count, unsupported, differing)
}

fn libraries(machine: &str, arch: Arch) {
    let (folder, more) = if arch == Arch::HOST {
        (format!("/usr/lib/{machine}-linux-gnu"), "libcrypto.so.3 libzstd.so.1")
    } else {
        (format!("/usr/{machine}-linux-gnu/lib"), "")
    };
    let names = format!("ld-linux-*.so.? libc.so.6 libm.so.6 libstdc++.so.6 {more}");
    for path in Scratch::new().run(&format!("cd {folder} && realpath -e {names}")).lines() {
        let (rows, unsupported, differing) = compare(path, arch);
        // On arm64, `longjmp` and `setcontext` do not say where SP is.
        let allowed = if arch == Arch::Arm64 { 4 } else { 0 } + rows / 1000;
        assert!(rows > 500 && unsupported <= allowed, "{path}: {unsupported} of {rows}");
        // Its two lazy resolvers are wrong about the PLT's push, as single steps show.
        let corrected = if path.contains("ld-linux-aarch64") { 2 } else { 0 };
        assert!(differing.len() <= corrected, "{path}: {differing:x?}");
    }
}

#[test]
fn every_row_of_the_x86_64_system_libraries() {
    libraries("x86_64", Arch::X86_64);
}

#[test]
fn every_row_of_the_arm64_system_libraries() {
    libraries("aarch64", Arch::Arm64);
}
