//! CoreCLR, the runtime of .NET 8 to 10. `walk.h` steps through its code.

mod assembly;
mod bounds;
mod bytes;
mod code;
mod frames;
mod image;
mod layout;
mod lines;
mod metadata;
mod method;
mod names;
mod pdb;
mod pdb_files;
mod ready_to_run;
mod schema;

use std::sync::{Arc, Once};

use unspool_target::Memory;
use unspool_unwind::slots::{CAN_RESUME, CLAIMS_GENERATED, Descriptor, IS_STARTING, VISITS_FRAMES};
use unspool_unwind::{AddressSpace, Frame, GeneratedRanges, Module, Reason};

use self::frames::Frames;
use self::layout::{Layout, NoLayout};
use self::pdb_files::PdbFiles;
use crate::{Build, Interpreter, Placement, Runtime, Walk, warn_unsupported};

pub const RUNTIME: Runtime = Runtime::new(recognize);

/// The runtime in one file, which is `libcoreclr.so` or a single-file program.
struct ClrBuild {
    /// Its major version, if it gives one.
    release: Option<u32>,
    warning: Once,
}

fn recognize(module: &Module) -> Option<Box<dyn Build>> {
    module.elf().dynamic_symbols().find(layout::DEBUGGERS_TABLE)?;
    let build = ClrBuild { release: layout::release(module.elf()), warning: Once::new() };
    Some(Box::new(Arc::new(build)))
}

impl Build for Arc<ClrBuild> {
    fn interpreter(&self, module: &Arc<Module>, bias: u64) -> Option<Box<dyn Interpreter>> {
        let (build, module, generated) = (self.clone(), module.clone(), GeneratedRanges::default());
        Some(Box::new(Clr { build, module, bias, frames: None, generated }))
    }
}

struct Clr {
    build: Arc<ClrBuild>,
    module: Arc<Module>,
    bias: u64,
    /// Present once it has started, unless it is not supported.
    frames: Option<Frames>,
    generated: GeneratedRanges,
}

impl Clr {
    fn start(&self, memory: &dyn Memory) -> Result<Frames, NoLayout> {
        let release = self.build.release.ok_or(NoLayout::OtherBuild)?;
        let layout = Layout::read(release, self.module.elf(), self.bias, memory)?;
        Ok(Frames::new(layout, PdbFiles::new(self.module.binary())))
    }

    fn refuse(&self, why: NoLayout) -> Reason {
        let what = match (why, self.build.release) {
            (NoLayout::OtherRelease, Some(release)) => format!(".NET {release}"),
            (_, Some(release)) => format!("this build of .NET {release}"),
            (_, None) => "this build of .NET".into(),
        };
        self.build.warning.call_once(|| warn_unsupported(&self.module, &what));
        Reason::UnsupportedRuntime
    }
}

impl Interpreter for Clr {
    fn describe(
        &mut self,
        space: &AddressSpace,
        memory: &dyn Memory,
    ) -> Result<Descriptor, Reason> {
        const CLAIMS: u8 = CLAIMS_GENERATED | CAN_RESUME;
        self.generated.follow(space);
        let frames = match self.frames.take().map_or_else(|| self.start(memory), Ok) {
            Ok(frames) => self.frames.insert(frames),
            Err(NoLayout::NotYet) => return Ok(Descriptor::new(0..0, CLAIMS | IS_STARTING, &())),
            Err(why) => return Err(self.refuse(why)),
        };
        Ok(Descriptor::new(0..0, CLAIMS | VISITS_FRAMES, &frames.layout().walker))
    }

    fn is_running(&self, native: &[Frame]) -> bool {
        native.iter().any(|frame| self.generated.contains(frame.address().lookup()))
    }

    fn resolve(
        &mut self,
        walk: Walk<'_>,
        memory: &dyn Memory,
        out: &mut Placement<'_>,
    ) -> Result<(), Reason> {
        if let Some(frames) = &mut self.frames {
            return frames.resolve(walk, memory, out);
        }
        if self.is_running(walk.native) { Err(Reason::ScriptNotRead) } else { Ok(()) }
    }
}
