//! The native functions that tell why a loop was started.

use std::ops::Range;

use unspool_binary::Elf;
use unspool_unwind::FrameSection;

use super::LOOPS;
use super::tables::Tables;

/// What a native frame does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It runs ops.
    Loop,
    RunsMain,
    CompilesMain,
    CallsSub,
    EvaluatesString,
    /// It is an op that starts to catch exceptions.
    Catches,
    HandlesSignals,
    MovesContexts,
    /// It throws an exception, or exits.
    PopsContexts,
    /// It is any other function in Perl's file.
    Other,
    /// It is in another file.
    Foreign,
}

const BY_SYMBOL: &[(&str, Role)] = &[
    (LOOPS[0], Role::Loop),
    (LOOPS[1], Role::Loop),
    ("perl_run", Role::RunsMain),
    ("perl_parse", Role::CompilesMain),
    ("Perl_call_sv", Role::CallsSub),
    ("Perl_amagic_call", Role::CallsSub),
    ("Perl_eval_sv", Role::EvaluatesString),
    ("Perl_cxinc", Role::MovesContexts),
    ("Perl_despatch_signals", Role::HandlesSignals),
    ("Perl_croak_sv", Role::PopsContexts),
    ("Perl_vcroak", Role::PopsContexts),
    ("Perl_my_exit", Role::PopsContexts),
];
const CATCHING_OPS: [&str; 4] = ["entertry", "entertrycatch", "entereval", "require"];

/// The roles of a file's addresses. The first range that holds one counts.
pub struct Roles(Vec<(Range<u64>, Role)>);

impl Roles {
    pub fn of(elf: &Elf, tables: &Tables<'_>) -> Self {
        let by_symbol = BY_SYMBOL.iter().filter_map(|&(name, role)| {
            let symbol = elf.find_symbol(name)?;
            Some((symbol.address()..symbol.address().plus(symbol.size()), role))
        });
        // From 5.38, the functions of ops are not exported.
        let section = FrameSection::eh_frame(elf);
        let catching = CATCHING_OPS.iter().filter_map(|name| {
            Some((section.as_ref()?.function_at(elf, tables.op_function(name)?)?, Role::Catches))
        });
        let others = elf.segments().iter().map(|segment| (segment.addresses(), Role::Other));
        let all = by_symbol.chain(catching).chain(others);
        Self(all.map(|(range, role)| (range.start.0..range.end.0, role)).collect())
    }

    pub fn at(&self, address: u64) -> Role {
        let found = self.0.iter().find(|(range, _)| range.contains(&address));
        found.map_or(Role::Foreign, |&(_, role)| role)
    }
}

/// Whether a module has put its own loop in the place of Perl's. `roles` are leaf first.
pub fn has_foreign_loop(roles: &[Role]) -> bool {
    let start = roles.array_windows().position(|pair| *pair == [Role::Foreign, Role::RunsMain]);
    // The C library's functions that `perl_run` calls do not call back.
    start.is_some_and(|start| roles[..start].iter().any(|&role| role != Role::Foreign))
}
