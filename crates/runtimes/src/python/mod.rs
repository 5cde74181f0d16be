//! CPython 3.9 to 3.15. `walk.h` reads its frames.

mod asyncio;
mod code;
mod dicts;
mod frames;
mod greenlet;
mod layout;
mod lines;
mod objects;
mod parked_greenlets;
mod place;
mod threading;
mod threads;
mod values;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use unspool_binary::{Arch, ElfAddress, ProcessAddress};
use unspool_profile::Kind;
use unspool_target::{Memory, PageCache};
use unspool_unwind::slots::{Descriptor, ScriptFrame, VISITS_END};
use unspool_unwind::{AddressSpace, End, Frame, FunctionCache, Module, Reason, Script};

use self::asyncio::Tasks;
use self::code::Code;
use self::layout::Layout;
use self::objects::Objects;
use self::parked_greenlets::Greenlets;
use self::threading::Threads;
use crate::types::python::PythonState;
use crate::{
    Build, Inspection, Interpreter, Placement, Runtime, Scheduler, Walk, eval_loop,
    warn_unsupported,
};

pub const RUNTIME: Runtime = Runtime::new(recognize);

/// The CPython in one file.
struct PythonBuild {
    /// With the file's own addresses. None for a version that is not known.
    layout: Option<Layout>,
    /// All the file's code.
    text: Range<u64>,
    eval_entry: Range<ElfAddress>,
    eval_parts: OnceLock<Vec<Range<ElfAddress>>>,
}

fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    greenlet::correct(module);
    let elf = module.elf();
    // Every file comes here, and the full symbol table of a large one takes long to search.
    let exported = elf.dynamic_symbols();
    let may_hide_it = exported.is_empty() || elf.has_section(".PyRuntime");
    let oldest = "PyEval_EvalFrameEx";
    let oldest = if may_hide_it { elf.find_symbol(oldest) } else { exported.find(oldest) }?;
    let eval = elf.find_symbol("_PyEval_EvalFrameDefault").unwrap_or(oldest);

    let layout = Layout::of(elf).and_then(|layout| {
        let runtime = elf.find_symbol("_PyRuntime").ok_or("this build of Python")?;
        Ok(Layout {
            interpreters: runtime.address().plus(layout.interpreters).0,
            // On arm64, the C library's own structure lies below the thread pointer.
            pthread_distance: if elf.arch() == Arch::Arm64 { 3072 } else { 0 },
            ..layout
        })
    });
    if let Err(version) = &layout {
        warn_unsupported(module, version);
    }
    let eval_entry = eval.address()..eval.address().plus(eval.size());
    let code = || elf.segments().iter().filter(|segment| segment.executable);
    let start = code().map(|segment| segment.address.0).min().unwrap_or(0);
    let text = start..code().map(|segment| segment.addresses().end.0).max().unwrap_or(0);
    let build = PythonBuild { layout: layout.ok(), text, eval_entry, eval_parts: OnceLock::new() };
    Some(Box::new(Arc::new(build)))
}

impl Build for Arc<PythonBuild> {
    fn interpreter(&self, module: &Arc<Module>, bias: u64) -> Option<Box<dyn Interpreter>> {
        let layout = self.layout.map(|layout| Layout {
            interpreters: layout.interpreters.wrapping_add(bias),
            ..layout
        });
        let (build, module) = (self.clone(), module.clone());
        let (codes, threads) = Default::default();
        Some(Box::new(Python { build, module, bias, layout, codes, threads }))
    }
}

struct Python {
    build: Arc<PythonBuild>,
    module: Arc<Module>,
    bias: u64,
    layout: Option<Layout>,
    codes: FunctionCache<Code>,
    threads: Threads,
}

impl Python {
    fn is_eval(&self, frame: &Frame) -> bool {
        let PythonBuild { eval_entry, eval_parts, .. } = &*self.build;
        let parts = eval_parts.get_or_init(|| eval_loop::parts(&self.module, eval_entry.clone()));
        let address = ElfAddress(frame.address().lookup().0.wrapping_sub(self.bias));
        parts.iter().any(|part| part.contains(&address))
    }

    fn code(&mut self, raw: &ScriptFrame, objects: &Objects) -> Option<&Code> {
        self.codes.get_or_read(raw.function, raw.stamp, || objects.code(raw.function, raw.stamp))
    }

    /// Gives nothing for a frame that tracebacks leave out.
    fn name(&mut self, raw: &ScriptFrame, objects: &Objects) -> Result<Option<Script>, Reason> {
        self.code(raw, objects).ok_or(Reason::ScriptGone)?.script(raw.position)
    }
}

impl Interpreter for Python {
    fn describe(&mut self, _: &AddressSpace, _: &dyn Memory) -> Result<Descriptor, Reason> {
        let layout = self.layout.ok_or(Reason::UnsupportedRuntime)?;
        let (text, bias) = (&self.build.text, self.bias);
        let text = text.start.wrapping_add(bias)..text.end.wrapping_add(bias);
        Ok(Descriptor::new(text, VISITS_END, &layout))
    }

    fn has_started(&self, memory: &dyn Memory) -> bool {
        self.layout.as_ref().is_some_and(|layout| Objects { layout, memory }.has_threads())
    }

    fn thread_pointer(&self, native: &[Frame], memory: &dyn Memory) -> Option<ProcessAddress> {
        let eval = native.windows(2).find(|pair| self.is_eval(&pair[0]))?;
        let eval = eval[0].sp()?.0..eval[1].sp()?.0;
        let objects = Objects { layout: self.layout.as_ref()?, memory };
        objects.thread_id(|address| eval.contains(&address)).map(ProcessAddress)
    }

    fn thread_name(&mut self, sp: ProcessAddress, memory: &dyn Memory) -> Option<String> {
        let objects = Objects { layout: self.layout.as_ref()?, memory: &PageCache::new(memory) };
        self.threads.name(self.threads.state(sp.0)?, objects)
    }

    fn inspect(&mut self, sp: ProcessAddress, memory: &dyn Memory, out: &mut Inspection) {
        let Some((layout, state)) = self.layout.as_ref().zip(self.threads.state(sp.0)) else {
            return;
        };
        let objects = Objects { layout, memory };
        out.lock = self.threads.lock(state, objects);
        if out.wants_exception {
            out.exception = threading::exception(state, objects);
        }
        if let Some((locals, top)) = out.locals.as_mut().zip(objects.top_frame(state)) {
            locals.extend(objects.locals(&objects.callers(top), &mut self.codes));
        }
        if let Some((references, top)) = out.references.as_mut().zip(objects.top_frame(state)) {
            references.extend(objects.references(&objects.callers(top), &mut self.codes));
        }
    }

    fn schedulers(&self, space: &AddressSpace, _: &dyn Memory) -> Vec<Box<dyn Scheduler>> {
        let Some(layout) = self.layout else { return Vec::new() };
        let mut files = space.regions().iter().filter_map(|it| it.in_module(it.range.start));
        let greenlets = files.any(|(module, _)| greenlet::is_extension(module.elf()));
        let greenlets =
            greenlets.then(|| Box::new(Greenlets { layout, codes: FunctionCache::default() }) as _);
        let tasks = (layout.minor_version >= 11).then(|| Box::new(Tasks::new(layout, space)) as _);
        tasks.into_iter().chain(greenlets).collect()
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        native.iter().any(|frame| self.is_eval(frame))
    }

    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        let layout = self.layout.ok_or(Reason::UnsupportedRuntime)?;
        self.threads.note(walk.native, walk.state.view::<PythonState>().found);
        // In the middle of a switch, the frames that were read can be another greenlet's.
        if walk.end == End::Incomplete(Reason::BadScriptFrame) {
            return Ok(());
        }
        if walk.raw.is_empty() {
            // The loop has no frame yet in its first instructions, and none left in its last.
            let callers = walk.native.get(1..).unwrap_or_default();
            return if self.is_running(callers) { Err(Reason::ScriptNotRead) } else { Ok(()) };
        }
        let evals = walk.native.iter().enumerate().filter(|(_, frame)| self.is_eval(frame));
        let evals = evals.map(|(index, _)| place::address_in(&walk.native[index..]));
        let objects = Objects { layout: &layout, memory };
        let (placed, mut result) = match layout.minor_version {
            ..=10 => {
                let evals = evals.collect();
                let waits = walk.raw.iter().map(|raw| {
                    self.code(raw, &objects).is_some_and(|code| code.waits_at(raw.position))
                });
                place::by_count(
                    walk.raw,
                    &waits.collect::<Vec<_>>(),
                    evals,
                    walk.end == End::Complete,
                )
            }
            11 => (walk.raw.to_vec(), Ok(())),
            _ => place::by_entries(walk.raw, evals),
        };
        for raw in placed {
            let script = self.name(&raw, &objects).unwrap_or_else(|reason| {
                result = result.and(Err(reason));
                Some(Script::unknown(Kind::Python))
            });
            if let Some(script) = script {
                out.at(ProcessAddress(raw.sp), script);
            }
        }
        result
    }
}
