//! HotSpot, the JVM of OpenJDK 8 to 25. `walk.h` steps through its code cache.

mod compiled;
mod frames;
mod layout;
mod lines;
mod method;
mod names;
mod numbers;
mod objects;
mod tables;
mod threads;

use std::ops::RangeInclusive;
use std::sync::{Arc, Once};

use unspool_binary::ProcessAddress;
use unspool_target::{Memory, PageCache};
use unspool_unwind::slots::{CAN_RESUME, CLAIMS_GENERATED, Descriptor, IS_STARTING};
use unspool_unwind::{AddressSpace, Frame, GeneratedRanges, Module, Reason};

use self::frames::Frames;
use self::tables::Tables;
use self::threads::Threads;
use crate::{Build, Interpreter, Placement, Runtime, Walk, warn_unsupported};

pub const RUNTIME: Runtime = Runtime::new(recognize);

/// The JVM's tables leave out the shapes of its frames, which any release can change.
const RELEASES: RangeInclusive<u32> = 8..=25;

/// The JVM in one file.
struct JvmBuild {
    is_hotspot: bool,
    warning: Once,
}

fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    let exports = |name| module.elf().dynamic_symbols().find(name).is_some();
    // A library that GraalVM has compiled from Java exports only the first.
    if !exports("JNI_CreateJavaVM") || !exports("JVM_DefineClass") {
        return None;
    }
    let build = JvmBuild { is_hotspot: exports("gHotSpotVMStructs"), warning: Once::new() };
    Some(Box::new(Arc::new(build)))
}

impl Build for Arc<JvmBuild> {
    fn interpreter(&self, module: &Arc<Module>, bias: u64) -> Option<Box<dyn Interpreter>> {
        let (build, module, stage) = (self.clone(), module.clone(), Stage::Loaded);
        let (threads, generated) = Default::default();
        Some(Box::new(Jvm { build, module, bias, stage, threads, generated }))
    }
}

enum Stage {
    /// It has no code cache.
    Loaded,
    /// It is generating its interpreter.
    Starting,
    Running(Box<Frames>),
    Unsupported,
}

struct Jvm {
    build: Arc<JvmBuild>,
    module: Arc<Module>,
    bias: u64,
    stage: Stage,
    /// Present once Java's own classes have been loaded.
    threads: Option<Threads>,
    /// The process's generated code, until the JVM can say which is its own.
    generated: GeneratedRanges,
}

impl Jvm {
    /// None if the JVM has not begun, or its process has ended.
    fn find_stage(&self, memory: &dyn Memory) -> Option<Stage> {
        if !self.build.is_hotspot {
            return Some(self.refuse("a JVM other than HotSpot"));
        }
        // Until then, the library may not have filled in its tables.
        if self.generated.is_empty() {
            return None;
        }
        let tables = Tables::read(&self.module, self.bias, &PageCache::new(memory))?;
        let release = layout::release(&tables, memory)?;
        if release != 0 && !RELEASES.contains(&release) {
            return Some(self.refuse(&format!("JDK {release}")));
        }
        if release == 0 || layout::is_ready(&tables, release, memory) == Some(false) {
            return layout::has_code_cache(&tables, memory).then_some(Stage::Starting);
        }
        match Frames::new(&tables, release, self.module.elf().arch(), memory) {
            Some(frames) => Some(Stage::Running(Box::new(frames))),
            None => layout::release(&tables, memory)
                .map(|_| self.refuse(&format!("this build of JDK {release}"))),
        }
    }

    fn refuse(&self, what: &str) -> Stage {
        self.build.warning.call_once(|| warn_unsupported(&self.module, what));
        Stage::Unsupported
    }
}

impl Interpreter for Jvm {
    fn describe(
        &mut self,
        space: &AddressSpace,
        memory: &dyn Memory,
    ) -> Result<Descriptor, Reason> {
        if !matches!(self.stage, Stage::Running(_)) {
            self.generated.follow(space);
        }
        if matches!(self.stage, Stage::Loaded | Stage::Starting) {
            self.stage = self.find_stage(memory).unwrap_or(Stage::Loaded);
        }
        match &self.stage {
            Stage::Loaded => Err(Reason::ScriptNotRead),
            Stage::Starting => {
                Ok(Descriptor::new(0..0, CLAIMS_GENERATED | CAN_RESUME | IS_STARTING, &()))
            }
            Stage::Running(frames) => Ok(frames.descriptor),
            Stage::Unsupported => Err(Reason::UnsupportedRuntime),
        }
    }

    fn thread_name(&mut self, sp: ProcessAddress, memory: &dyn Memory) -> Option<String> {
        if self.threads.is_none() && matches!(self.stage, Stage::Running(_)) {
            let memory = PageCache::new(memory);
            let tables = Tables::read(&self.module, self.bias, &memory)?;
            let (release, arch) = (layout::release(&tables, &memory)?, self.module.elf().arch());
            self.threads = Threads::new(&tables, release, arch, &memory);
        }
        self.threads.as_mut()?.name(sp.0, memory)
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        native.iter().any(|frame| match &self.stage {
            Stage::Running(frames) => frames.claims(frame),
            // Another JVM's interpreter can be any of its code.
            _ if !self.build.is_hotspot => true,
            _ => self.generated.contains(frame.address().lookup()),
        })
    }

    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        if let Stage::Running(frames) = &mut self.stage {
            return frames.resolve(walk, memory, out);
        }
        if self.is_running(walk.native) { Err(Reason::ScriptNotRead) } else { Ok(()) }
    }
}
