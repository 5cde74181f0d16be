//! CRuby 3.1 to 4.0. `walk.h` reads its frames, and `yjit.h` steps out of its compiled code.

mod classes;
mod fibers;
mod frames;
mod iseq;
mod layout;
mod lines;
mod names;
mod objects;
mod place;
mod stacks;
mod symbols;
mod threads;

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use unspool_binary::{ElfAddress, ProcessAddress};
use unspool_target::{Memory, PageCache};
use unspool_unwind::slots::{CLAIMS_GENERATED, Descriptor, VISITS_END, VISITS_FRAMES};
use unspool_unwind::{AddressSpace, Code, End, Frame, FrameSection, Module, Reason};

use self::fibers::Fibers;
use self::layout::{Layout, Loop};
use self::names::Names;
use self::objects::Objects;
use self::place::Native;
use crate::types::ruby::RubyState;
use crate::{Build, Interpreter, Placement, Runtime, Scheduler, Walk, warn_unsupported};

pub const RUNTIME: Runtime = Runtime::new(recognize);

/// The most threads that are remembered at a time.
const MAX_THREADS: usize = 1 << 16;
/// How far above the last frame of a walk that stopped in YJIT's code its caller has its tag.
const TAG_REACH: u64 = 4096;

/// The Ruby in one file, with the file's own addresses.
struct RubyBuild {
    /// None for a version that is not known.
    known: Option<(Layout, Loop)>,
    /// All the file's code.
    text: Range<u64>,
    section: Option<FrameSection>,
    /// The variable that points at the table of symbols, once a process has shown which that is.
    symbols: OnceLock<u64>,
}

fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    let elf = module.elf();
    layout::exported(elf, "ruby_run_node")?;
    let code = || elf.segments().iter().filter(|segment| segment.executable);
    let text = code().map(|it| it.address.0).min()?..code().map(|it| it.addresses().end.0).max()?;
    let known =
        layout::find(module, &text).inspect_err(|version| warn_unsupported(module, version));
    let (section, symbols) = (FrameSection::eh_frame(elf), OnceLock::new());
    Some(Box::new(Arc::new(RubyBuild { known: known.ok(), text, section, symbols })))
}

impl Build for Arc<RubyBuild> {
    fn interpreter(&self, module: &Arc<Module>, bias: u64) -> Option<Box<dyn Interpreter>> {
        let layout = self.known.as_ref().map(|&(layout, _)| Layout {
            vm: layout.vm.wrapping_add(bias),
            text: layout.text.wrapping_add(bias),
            ..layout
        });
        let file = File { build: self.clone(), module: module.clone(), bias };
        let (generated, threads) = Default::default();
        Some(Box::new(Ruby { names: Names::new(file.clone()), file, layout, generated, threads }))
    }
}

/// That file, where one process has loaded it.
#[derive(Clone)]
struct File {
    build: Arc<RubyBuild>,
    module: Arc<Module>,
    bias: u64,
}

impl File {
    fn address_of(&self, frame: Frame) -> ElfAddress {
        ElfAddress(frame.address().lookup().0.wrapping_sub(self.bias))
    }

    fn holds(&self, frame: Frame) -> bool {
        self.build.text.contains(&self.address_of(frame).0)
    }

    /// The function around `address`.
    fn function(&self, address: ElfAddress) -> Option<Range<ElfAddress>> {
        self.build.section.as_ref()?.function_at(self.module.elf(), address)
    }

    /// The function that starts `offset` bytes into the file's code.
    fn function_at(&self, offset: u32) -> Option<Range<ElfAddress>> {
        let start = ElfAddress(self.build.text.start).plus(offset.into());
        self.function(start).filter(|function| function.start == start)
    }

    fn loaded(&self, range: Range<ElfAddress>) -> Range<u64> {
        range.start.0.wrapping_add(self.bias)..range.end.0.wrapping_add(self.bias)
    }

    /// All its addresses.
    fn span(&self) -> Range<u64> {
        let elf = self.module.elf();
        let ends = elf.segments().iter().map(|segment| segment.address.plus(segment.memory_size));
        self.loaded(elf.base()..ends.max().unwrap_or(elf.base()))
    }

    fn zeroed_data(&self) -> impl Iterator<Item = Range<u64>> {
        layout::zeroed_data(self.module.elf()).map(|range| self.loaded(range))
    }

    /// See [`symbols::name`].
    fn symbols(&self, objects: Objects<'_>) -> Option<u64> {
        if self.build.symbols.get().is_none() {
            objects.pointer(objects.layout.vm, 0)?;
            let data = self.module.elf().segments().iter().rfind(|segment| segment.writable)?;
            let found = symbols::find_table(objects, self.loaded(data.addresses()), self.span())?;
            self.build.symbols.get_or_init(|| found.wrapping_sub(self.bias));
        }
        Some(self.build.symbols.get()?.wrapping_add(self.bias))
    }
}

/// Up to 3.2, MJIT has a C compiler make its code, and loads that from temporary files.
fn is_generated(code: &Code) -> bool {
    let path: &Path = match code {
        Code::Generated => return true,
        Code::File { module, .. } => &module.binary().path,
        Code::Missing { path, .. } => path,
    };
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_ruby_mjit_"))
}

struct Ruby {
    file: File,
    layout: Option<Layout>,
    names: Names,
    /// Where the process has generated code, in order.
    generated: Vec<Range<ProcessAddress>>,
    /// Ruby's thread for each that has been walked, by the SP of its outermost frame.
    threads: FxHashMap<u64, u64>,
}

impl Ruby {
    fn native<'a>(&'a self, frames: &'a [Frame]) -> Option<Native<'a>> {
        let (_, code) = self.file.build.known.as_ref()?;
        Some(Native { frames, file: &self.file, code, generated: &self.generated })
    }
}

impl Interpreter for Ruby {
    fn describe(&mut self, space: &AddressSpace, _: &dyn Memory) -> Result<Descriptor, Reason> {
        let generated = space.regions().iter().filter(|region| is_generated(&region.code));
        self.generated = generated.map(|region| region.range.clone()).collect();
        let layout = self.layout.ok_or(Reason::UnsupportedRuntime)?;
        // Only a thread that meets claimed code is read. A method in C can run without `vm_exec`.
        let Range { start, end } = self.file.build.text;
        let claimed = self.file.loaded(ElfAddress(start)..ElfAddress(end));
        Ok(Descriptor::new(claimed, CLAIMS_GENERATED | VISITS_FRAMES | VISITS_END, &layout))
    }

    fn has_started(&self, memory: &dyn Memory) -> bool {
        self.layout.as_ref().is_some_and(|layout| {
            let objects = Objects { layout, memory };
            objects.threads().into_iter().any(|thread| objects.current_context(thread).is_some())
        })
    }

    fn thread_pointer(&self, native: &[Frame], memory: &dyn Memory) -> Option<ProcessAddress> {
        let (native, objects) =
            (self.native(native)?, Objects { layout: self.layout.as_ref()?, memory });
        let last = native.frames.len().checked_sub(1)?;
        let beyond = native.frames[last].sp().filter(|_| native.is_generated(last));
        if beyond.is_none() && !native.frames.iter().any(|&frame| self.file.holds(frame)) {
            return None;
        }
        let is_own = |tag: u64| {
            native.holder(tag).is_some()
                || beyond.is_some_and(|sp| tag.wrapping_sub(sp.0) < TAG_REACH)
        };
        let objects = Objects { memory: &PageCache::new(memory), ..objects };
        let mut contexts =
            objects.threads().into_iter().filter_map(|it| objects.current_context(it));
        // `ruby_start_search` knows such an odd address for what it is.
        contexts.find(|context| is_own(context.tag)).map(|it| ProcessAddress(it.address | 1))
    }

    fn thread_name(&mut self, sp: ProcessAddress, memory: &dyn Memory) -> Option<String> {
        Objects { layout: self.layout.as_ref()?, memory }.thread_name(*self.threads.get(&sp.0)?)
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        match self.native(native) {
            Some(native) => native.may_be_running(),
            None => native.iter().any(|&frame| self.file.holds(frame)),
        }
    }

    fn has_ended_walk(&self, native: &[Frame], end: End) -> bool {
        let Some(last) = native.last() else { return false };
        let in_generated = self.generated.iter().any(|it| it.contains(&last.address().lookup()));
        in_generated && end == End::Incomplete(Reason::NoUnwindInfo)
            || self.file.holds(*last) && end == End::Incomplete(Reason::ZeroReturnAddress)
            || self.native(native).is_some_and(|native| native.fiber_root(end).is_some())
    }

    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        let Self { file, layout, names, generated, threads } = self;
        let (layout, (_, code)) =
            layout.as_ref().zip(file.build.known.as_ref()).ok_or(Reason::UnsupportedRuntime)?;
        let native = Native { frames: walk.native, file, code, generated };
        if threads.len() >= MAX_THREADS {
            threads.clear();
        }
        // Under the M:N scheduler, Ruby's threads take turns on the kernel's. Those walks end as a
        // fiber's does, and so give no name.
        let root = walk.native.last().and_then(|it| it.sp()).filter(|_| walk.end == End::Complete);
        threads.extend(root.map(|sp| (sp.0, walk.state.view::<RubyState>().thread)));
        stacks::resolve(&walk, native, (names, Objects { layout, memory }), out)
    }

    fn schedulers(&self, _: &AddressSpace, _: &dyn Memory) -> Vec<Box<dyn Scheduler>> {
        let fibers = |layout| Box::new(Fibers::new(self.file.clone(), layout)) as _;
        self.layout.map(fibers).into_iter().collect()
    }
}
