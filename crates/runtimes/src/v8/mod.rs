//! V8, as Node 20 to 26 have it. `walk.h` reads its frames.

mod body;
mod builtins;
mod classes;
mod code;
mod deoptimization;
mod frames;
mod function;
mod heap;
mod interrupted;
mod isolates;
mod layout;
mod map_files;
mod owners;
mod positions;
mod source;
mod source_map;
mod wasm;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use unspool_binary::ElfAddress;
use unspool_target::Memory;
use unspool_unwind::slots::{CAN_RESUME, CLAIMS_GENERATED, Descriptor, VISITS_FRAMES};
use unspool_unwind::{AddressSpace, Code, Frame, Module, Reason, Rule};
use zerocopy::FromZeros;

use self::builtins::BytecodeSizes;
use self::code::Reader;
use self::frames::Namer;
use self::heap::Heap;
use self::isolates::{Isolate, Isolates};
use self::layout::Layout;
use crate::types::v8::V8Layout;
use crate::{Build, Interpreter, Placement, Runtime, Walk, warn_unsupported};

pub const RUNTIME: Runtime = Runtime::new(recognize);

/// `v8::V8::GetVersion()`, which a host exports if it loads add-ons, as Node does.
const SYMBOL: &str = "_ZN2v82V810GetVersionEv";
/// A section of V8's collector for C++. Chromium has it, and exports nothing of V8's.
const SECTION: &str = "gc_info_section";

/// The V8 in one file.
struct V8Build {
    /// None for a version that is not known.
    layout: Option<Layout>,
    builtins: Option<Range<ElfAddress>>,
    bytecode_sizes: OnceLock<Option<BytecodeSizes>>,
}

fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    let elf = module.elf();
    if elf.dynamic_symbols().find(SYMBOL).is_none() && !elf.has_section(SECTION) {
        return None;
    }
    let builtins = builtins::find(elf);
    module.correct(builtins.clone().map(|range| (range, Rule::FRAME_POINTER)));
    let layout = Layout::of(elf)
        .and_then(|layout| builtins.as_ref().map(|_| layout).ok_or("this build of V8".into()));
    if let Err(version) = &layout {
        warn_unsupported(module, version);
    }
    let build = V8Build { layout: layout.ok(), builtins, bytecode_sizes: OnceLock::new() };
    Some(Box::new(Arc::new(build)))
}

impl Build for Arc<V8Build> {
    fn interpreter(&self, module: &Arc<Module>, _bias: u64) -> Option<Box<dyn Interpreter>> {
        let isolates = Isolates::new(module.binary().root.clone());
        Some(Box::new(V8 { build: self.clone(), module: module.clone(), places: None, isolates }))
    }
}

/// An isolate can map the built-ins again, near its own code. Each such mapping looks like another
/// copy of V8, so the first that is described stands for them all, and the others stay idle.
struct V8 {
    build: Arc<V8Build>,
    module: Arc<Module>,
    places: Option<Places>,
    isolates: Isolates,
}

/// Where a process can have V8's code.
#[derive(Default)]
struct Places {
    /// Each with its bias.
    builtins: Vec<(Range<u64>, u64)>,
    /// In order.
    generated: Vec<Range<u64>>,
}

impl Places {
    /// The address in V8's file, if `address` is in a built-in.
    fn builtin(&self, address: u64) -> Option<u64> {
        let (_, bias) = self.builtins.iter().find(|(range, _)| range.contains(&address))?;
        Some(address.wrapping_sub(*bias))
    }

    fn is_generated(&self, address: u64) -> bool {
        let after = self.generated.partition_point(|range| range.end <= address);
        self.generated.get(after).is_some_and(|range| range.contains(&address))
    }
}

impl Interpreter for V8 {
    fn describe(&mut self, space: &AddressSpace, _: &dyn Memory) -> Result<Descriptor, Reason> {
        let mut places = Places::default();
        for region in space.regions() {
            let mapped = region.range.start.0..region.range.end.0;
            match (&region.code, &self.build.builtins) {
                (Code::Generated, _) => places.generated.push(mapped),
                (Code::File { module, bias }, Some(builtins))
                    if module.id() == self.module.id() =>
                {
                    let [start, end] =
                        [builtins.start, builtins.end].map(|it| it.0.wrapping_add(*bias));
                    places.builtins.push((start.max(mapped.start)..end.min(mapped.end), *bias));
                }
                _ => {}
            }
        }
        self.places = Some(places);
        // Every version's frames can be stepped through, which keeps the native callers.
        let layout = self.build.layout.map_or_else(V8Layout::new_zeroed, |layout| layout.walker);
        Ok(Descriptor::new(0..0, CLAIMS_GENERATED | VISITS_FRAMES | CAN_RESUME, &layout))
    }

    fn has_started(&self, _: &dyn Memory) -> bool {
        self.places.is_some()
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        let mut addresses = native.iter().map(|frame| frame.address().lookup().0);
        let Some(places) = &self.places else { return false };
        addresses.any(|at| places.builtin(at).is_some() || places.is_generated(at))
    }

    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        let (Some(layout), Some(places)) = (&self.build.layout, &self.places) else {
            return if self.is_running(walk.native) {
                Err(Reason::UnsupportedRuntime)
            } else {
                Ok(())
            };
        };
        let (Isolate { functions, known }, memory) = self.isolates.of(&walk, memory);
        let reader = Reader {
            heap: Heap { layout, memory },
            functions,
            elf: self.module.elf(),
            sizes: &self.build.bytecode_sizes,
        };
        Namer { reader, known, places, missing: None }.place(walk, out)
    }
}
