//! Perl 5.36 to 5.44. `walk.h` reads its contexts.

mod code;
mod frames;
mod layout;
mod place;
mod roles;
mod statements;
mod tables;

use std::borrow::Cow;
use std::sync::Arc;

use unspool_target::Memory;
use unspool_unwind::slots::{Descriptor, VISITS_END, VISITS_FRAMES};
use unspool_unwind::{AddressSpace, CodeAddress, End, Frame, Module, Reason};

use self::frames::Namer;
use self::layout::Layout;
use self::roles::{Role, Roles};
use self::tables::Tables;
use crate::types::perl::PerlState;
use crate::{Build, Interpreter, Placement, Runtime, Walk, warn_unsupported};

pub const RUNTIME: Runtime = Runtime::new(recognize);

/// The functions that run ops. A build for debugging uses the second.
const LOOPS: [&str; 2] = ["Perl_runops_standard", "Perl_runops_debug"];

/// The Perl in one file.
struct PerlBuild {
    /// None for a version that is not known.
    layout: Option<Layout>,
    roles: Roles,
}

fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    let elf = module.elf();
    // Every file comes here, and the full symbol table of a large one takes long to search.
    let exported = elf.dynamic_symbols();
    if exported.is_empty() { elf.find_symbol(LOOPS[0]) } else { exported.find(LOOPS[0]) }?;

    let tables = Tables::of(elf);
    let layout = Layout::of(elf, &tables);
    if let Err(version) = &layout {
        warn_unsupported(module, version);
    }
    Some(Box::new(Arc::new(PerlBuild { layout: layout.ok(), roles: Roles::of(elf, &tables) })))
}

impl Build for Arc<PerlBuild> {
    fn interpreter(&self, _: &Arc<Module>, bias: u64) -> Option<Box<dyn Interpreter>> {
        Some(Box::new(Perl { build: self.clone(), bias, namer: Namer::default() }))
    }
}

struct Perl {
    build: Arc<PerlBuild>,
    bias: u64,
    namer: Namer,
}

impl Perl {
    fn roles(&self, native: &[Frame]) -> Vec<Role> {
        let address = |frame: &Frame| frame.address().lookup().0.wrapping_sub(self.bias);
        native.iter().map(|frame| self.build.roles.at(address(frame))).collect()
    }
}

impl Interpreter for Perl {
    fn describe(&mut self, _: &AddressSpace, memory: &dyn Memory) -> Result<Descriptor, Reason> {
        let layout = self.build.layout.as_ref().ok_or(Reason::UnsupportedRuntime)?;
        let words = layout.in_process(self.bias, memory);
        let [a, b] = words.loops;
        let ends = [a, b].map(|it| it.start.wrapping_add(it.size));
        let code = a.start.min(b.start)..ends[0].max(ends[1]);
        Ok(Descriptor::new(code, VISITS_FRAMES | VISITS_END, &words))
    }

    fn has_started(&self, memory: &dyn Memory) -> bool {
        self.build.layout.as_ref().is_some_and(|layout| layout.has_started(self.bias, memory))
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        let roles = self.roles(native);
        roles.contains(&Role::Loop) || roles::has_foreign_loop(&roles)
    }

    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        let layout = self.build.layout.as_ref().ok_or(Reason::UnsupportedRuntime)?;
        let (state, mut roles) = (walk.state.view::<PerlState>(), self.roles(walk.native));
        if roles::has_foreign_loop(&roles) {
            return Err(Reason::ScriptNotRead);
        }
        let Some(outermost) = roles.iter().rposition(|&role| role == Role::Loop) else {
            return Ok(());
        };
        if state.running == 0 {
            return match walk.native[outermost].address() {
                // The only loop is in its first instructions or its last.
                CodeAddress::Instruction(_) => Ok(()),
                CodeAddress::Return(_) => Err(Reason::UnknownRegister),
            };
        }
        if state.read != state.running {
            return Err(Reason::ScriptNotRead);
        }
        // The contexts that were read may have just been freed.
        if roles.contains(&Role::MovesContexts) {
            return Err(Reason::BadScriptFrame);
        }

        let mut raw = Cow::Borrowed(walk.raw);
        if roles.iter().take_while(|&&it| it != Role::Loop).any(|&it| it == Role::PopsContexts) {
            frames::forget_unchecked_place(raw.to_mut());
        }
        let (groups, mut result) = self.namer.groups(&raw, &layout.words, memory);
        if state.failure != 0 {
            result = Err(Reason::BadScriptFrame);
        }
        let is_foreign = |frame: &Frame| frame.sp().is_some_and(|sp| sp.0 == state.foreign_sp);
        if let Some(foreign) = walk.native.iter().position(is_foreign) {
            roles.truncate(foreign);
            result = Err(Reason::ScriptNotRead);
        }
        place::place(groups, walk.native, &roles, walk.end == End::Complete, out);
        result
    }
}
