//! Interpreters that are recognized and not read. A stack in which one runs says so.

use std::ops::Range;
use std::sync::{Arc, Once};

use unspool_target::Memory;
use unspool_unwind::slots::Descriptor;
use unspool_unwind::{AddressSpace, End, Frame, GeneratedRanges, Module, Reason};

use crate::{Build, Interpreter, Placement, Runtime, Walk, warn_unsupported};

pub const RUNTIME: Runtime = Runtime::new(recognize);

struct Language {
    name: &'static str,
    /// A symbol that only its interpreter exports.
    mark: &'static str,
    /// Functions of which one is on the stack while it runs a script.
    runners: &'static [&'static str],
    /// Whether it compiles scripts, so that generated code counts as a script.
    has_compiler: bool,
}

#[rustfmt::skip]
const LANGUAGES: &[Language] = &[
    Language { name: "Erlang", mark: "enif_schedule_nif", runners: &["process_main", "erts_dirty_process_main"], has_compiler: true },
    // LuaJIT has the interface of Lua 5.1, and neither of these marks.
    Language { name: "Lua", mark: "lua_pcallk", runners: &["lua_callk", "lua_pcallk", "lua_resume"], has_compiler: false },
    Language { name: "Lua", mark: "lua_setlevel", runners: &["lua_call", "lua_pcall", "lua_resume"], has_compiler: false },
    Language { name: "Tcl", mark: "TclNRRunCallbacks", runners: &["TclNRRunCallbacks"], has_compiler: false },
];

/// Such an interpreter in one file.
struct UnreadBuild {
    language: &'static Language,
    runners: Vec<Range<u64>>,
    /// Many programs hold an interpreter that they never start, so the warning waits until one runs.
    warning: Once,
}

fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    let exported = module.elf().dynamic_symbols();
    let language = LANGUAGES.iter().find(|language| exported.find(language.mark).is_some())?;
    let runners = language.runners.iter().filter_map(|name| module.elf().find_symbol(name));
    let runners = runners.map(|it| it.address().0..it.address().plus(it.size()).0).collect();
    Some(Box::new(Arc::new(UnreadBuild { language, runners, warning: Once::new() })))
}

impl Build for Arc<UnreadBuild> {
    fn interpreter(&self, module: &Arc<Module>, bias: u64) -> Option<Box<dyn Interpreter>> {
        let (build, module) = (self.clone(), module.clone());
        Some(Box::new(Unread { build, module, bias, generated: GeneratedRanges::default() }))
    }
}

struct Unread {
    build: Arc<UnreadBuild>,
    module: Arc<Module>,
    bias: u64,
    generated: GeneratedRanges,
}

impl Interpreter for Unread {
    fn describe(&mut self, space: &AddressSpace, _: &dyn Memory) -> Result<Descriptor, Reason> {
        if self.build.language.has_compiler {
            self.generated.follow(space);
        }
        Err(Reason::UnsupportedRuntime)
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        let UnreadBuild { language, runners, warning } = &*self.build;
        let is_running = native.iter().map(|frame| frame.address().lookup()).any(|address| {
            runners.iter().any(|runner| runner.contains(&address.0.wrapping_sub(self.bias)))
                || self.generated.contains(address)
        });
        if is_running {
            warning.call_once(|| warn_unsupported(&self.module, language.name));
        }
        is_running
    }

    fn has_ended_walk(&self, native: &[Frame], end: End) -> bool {
        end != End::Complete && self.is_running(&native[native.len().saturating_sub(1)..])
    }

    fn resolve(
        &mut self,
        _: Walk<'_>,
        _: &dyn Memory,
        _: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        Err(Reason::UnsupportedRuntime)
    }
}
