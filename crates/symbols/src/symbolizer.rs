//! Addresses to the frames of a profile, for every command that makes one.

use std::sync::Arc;
use std::time::Instant;

use unspool_binary::{Binary, DebugSearch, ElfAddress, ProcessAddress};
use unspool_profile::{Frame, FrameId, Kind, ModuleId, Profile};

use crate::shelf::Shelf;
use crate::{KernelSymbol, KernelSymbols, SourceFrame};

/// The largest `.debug_info` that [`Symbolizer::frugal`] reads.
const FRUGAL_DWARF_BYTES: u64 = 16 << 20;

/// Keeps what was learned about each file and the kernel, across any number of profiles.
///
/// It does not remember addresses, so ask once for each distinct one.
pub struct Symbolizer {
    files: Shelf,
    kernel: KernelSymbols,
}

impl Symbolizer {
    /// Reads nothing until a name is asked for.
    pub fn new(search: Arc<DebugSearch>) -> Self {
        Self { files: Shelf::new(search, u64::MAX), kernel: KernelSymbols::default() }
    }

    /// For long runs. It takes no lines or inlined calls from files with much debug information.
    pub fn frugal(search: Arc<DebugSearch>) -> Self {
        Self { files: Shelf::new(search, FRUGAL_DWARF_BYTES), kernel: KernelSymbols::default() }
    }

    /// Adds `binary` to `profile`'s modules. Only the main executable needs this, to come first.
    pub fn add_module(profile: &mut Profile, binary: &Binary) -> ModuleId {
        let build_id = binary.elf.build_id().map(ToString::to_string);
        let path = binary.path.to_string_lossy();
        profile.add_module_at(&path, build_id.as_deref(), binary.elf.base().0)
    }

    /// Adds the frames at each of `addresses`, **outermost first** as stacks take them. None is empty.
    pub fn add_native(
        &mut self,
        profile: &mut Profile,
        binary: &Binary,
        addresses: &[ElfAddress],
    ) -> Vec<Vec<FrameId>> {
        let module = Some(Self::add_module(profile, binary));
        let symbols = self.files.take_out(binary);
        let mut found = symbols.lookup_all(addresses);
        symbols.add_stand_ins(addresses, &mut found);
        let add = |(frames, address): (Vec<SourceFrame>, &ElfAddress)| {
            let nameless = frames.is_empty().then(Frame::default);
            let frames = frames.iter().rev().map(SourceFrame::to_frame).chain(nameless);
            let address = Some(address.0);
            frames.map(|frame| profile.add_frame(Frame { module, address, ..frame })).collect()
        };
        found.into_iter().zip(addresses).map(add).collect()
    }

    /// Adds the kernel's frame at `address`, given what the kernel has `printed` for it, if it
    /// could be asked. The address stays out of the profile: it would give away the random layout.
    pub fn add_kernel(
        &mut self,
        profile: &mut Profile,
        address: u64,
        printed: Option<&str>,
    ) -> FrameId {
        let symbol = printed.map_or_else(|| self.kernel.lookup(address), KernelSymbol::parse);
        let module = format!("[{}]", symbol.and_then(|symbol| symbol.module).unwrap_or("kernel"));
        let module = Some(profile.add_module(&module, None));
        let function = symbol.map_or("[kernel]".into(), |symbol| crate::demangle(symbol.name));
        profile.add_frame(Frame { kind: Kind::Kernel, module, ..Frame::named(&function) })
    }

    /// Adds a frame of code in no file, given what a perf map or a jitdump says about `address`.
    pub fn add_generated(
        profile: &mut Profile,
        address: ProcessAddress,
        known: Option<&SourceFrame>,
    ) -> FrameId {
        let frame = known.map_or(Frame::default(), SourceFrame::to_frame);
        profile.add_frame(Frame { kind: Kind::Jit, address: Some(address.0), ..frame })
    }

    /// For long runs: keeps memory within bounds, and lets kernel modules and BPF programs be read
    /// again.
    pub fn end_interval(&mut self) {
        self.files.tidy(Instant::now());
        self.kernel.refresh();
    }
}
