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

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Once};

use unspool_binary::ProcessAddress;
use unspool_target::{Memory, PageCache};
use unspool_unwind::slots::Descriptor;
use unspool_unwind::{AddressSpace, Code, Frame, Module, Reason};

use self::frames::Frames;
use self::tables::Tables;
use self::threads::Threads;
use crate::{Build, Interpreter, Placement, Runtime, Walk};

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
        let (build, module, frames) = (self.clone(), module.clone(), Err(Reason::ScriptNotRead));
        Some(Box::new(Jvm { build, module, bias, frames, threads: None, generated: Vec::new() }))
    }
}

struct Jvm {
    build: Arc<JvmBuild>,
    module: Arc<Module>,
    bias: u64,
    /// `ScriptNotRead` until the JVM has started.
    frames: Result<Box<Frames>, Reason>,
    /// Present once Java's own classes have been loaded.
    threads: Option<Threads>,
    /// The process's generated code, for as long as there are no `frames` to say which is Java's.
    generated: Vec<Range<ProcessAddress>>,
}

impl Jvm {
    fn start(&self, memory: &dyn Memory) -> Result<Box<Frames>, Reason> {
        if !self.build.is_hotspot {
            return Err(self.refuse("a JVM other than HotSpot"));
        }
        if self.generated.is_empty() {
            return Err(Reason::ScriptNotRead);
        }
        let tables = Tables::read(&self.module, self.bias, &PageCache::new(memory));
        let tables = tables.ok_or(Reason::ScriptNotRead)?;
        let release = layout::release(&tables, memory).ok_or(Reason::ScriptNotRead)?;
        if release != 0 && !RELEASES.contains(&release) {
            return Err(self.refuse(&format!("JDK {release}")));
        }
        if release == 0 || layout::is_ready(&tables, release, memory) == Some(false) {
            return Err(Reason::ScriptNotRead);
        }
        match Frames::new(&tables, release, self.module.elf().arch(), memory) {
            Some(frames) => Ok(Box::new(frames)),
            // The process has just ended.
            None if layout::release(&tables, memory).is_none() => Err(Reason::ScriptNotRead),
            None => Err(self.refuse(&format!("this build of JDK {release}"))),
        }
    }

    fn refuse(&self, what: &str) -> Reason {
        let path = self.module.binary().path.display();
        self.build.warning.call_once(|| {
            tracing::warn!("{path}: {what} is not supported, so only its native frames are shown");
        });
        Reason::UnsupportedRuntime
    }
}

impl Interpreter for Jvm {
    fn describe(
        &mut self,
        space: &AddressSpace,
        memory: &dyn Memory,
    ) -> Result<Descriptor, Reason> {
        if let Err(reason) = self.frames {
            let generated = space.regions().iter().filter(|region| region.code == Code::Generated);
            self.generated = generated.map(|region| region.range.clone()).collect();
            if reason == Reason::ScriptNotRead {
                self.frames = self.start(memory);
            }
        }
        self.frames.as_ref().map(|frames| frames.descriptor).map_err(|reason| *reason)
    }

    fn thread_name(&mut self, sp: ProcessAddress, memory: &dyn Memory) -> Option<String> {
        if self.threads.is_none() && self.frames.is_ok() {
            let memory = PageCache::new(memory);
            let tables = Tables::read(&self.module, self.bias, &memory)?;
            let (release, arch) = (layout::release(&tables, &memory)?, self.module.elf().arch());
            self.threads = Threads::new(&tables, release, arch, &memory);
        }
        self.threads.as_mut()?.name(sp.0, memory)
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        native.iter().any(|frame| match &self.frames {
            Ok(frames) => frames.claims(frame),
            // Another JVM's interpreter can be any of its code.
            Err(_) if !self.build.is_hotspot => true,
            Err(_) => self.generated.iter().any(|code| code.contains(&frame.address().lookup())),
        })
    }

    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        self.frames.as_mut().map_err(|reason| *reason)?.resolve(walk, memory, out)
    }
}
