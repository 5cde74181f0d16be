//! One compilation of a method, with its name and its lines.

use unspool_target::{Memory, PageCache};
use unspool_unwind::{Reason, Script};

use super::bounds::{self, Bounds};
use super::bytes::{Reads, is_address};
use super::layout::Layout;
use super::lines::{Code, Lines};
use super::method::{Identity, Methods};
use super::ready_to_run::ReadyToRun;
use crate::types::dotnet::{DOTNET_HEADER_FUNCTIONS, DOTNET_HEADER_METHOD};

pub struct Compiled {
    /// Where it starts in its image. Zero for the JIT's code.
    pub start: u32,
    /// Whether it stands for one of the exception handlers of a method in an image.
    pub is_handler: bool,
    script: Script,
    lines: Lines,
}

pub struct Reader<'a> {
    pub layout: &'a Layout,
    pub methods: &'a mut Methods,
    /// The process's memory, and a cache in front of it.
    pub fresh: &'a dyn Memory,
    pub memory: &'a dyn Memory,
}

impl Reader<'_> {
    /// The JIT's code at `address`. If it can be freed, it must have `stamp` before and after.
    pub fn jit(
        &mut self,
        header: u64,
        address: u64,
        stamp: Option<u64>,
    ) -> Result<Compiled, Reason> {
        let Self { layout, fresh, .. } = *self;
        let identify = |memory: &dyn Memory| {
            let header = Some(header).filter(|&it| is_address(it) && is_address(address))?;
            let method = memory.pointer_at(header + u64::from(DOTNET_HEADER_METHOD))?;
            let bounds = memory.u64_at(header + u64::from(DOTNET_HEADER_FUNCTIONS))?;
            let identity = Identity::read(layout, memory, method, stamp.is_some())?;
            stamp.is_none_or(|it| it == identity.stamp(method, bounds)).then_some(identity)
        };
        let own_pages = stamp.map(|_| PageCache::new(fresh));
        let memory = own_pages.as_ref().map_or(self.memory, |pages| pages);
        let identity = identify(memory).ok_or(Reason::ScriptGone)?;
        let bounds = || bounds::of_jit(memory, layout.release, memory.pointer_at(header)?);
        let compiled = self.read(memory, &identity, address, bounds)?;
        if stamp.is_some() && identify(&PageCache::new(fresh)) != Some(identity) {
            return Err(Reason::ScriptGone);
        }
        Ok(compiled)
    }

    /// The function with this index in the image at `base`.
    pub fn ready_to_run(&mut self, info: u64, base: u64, index: u64) -> Result<Compiled, Reason> {
        let Self { layout, memory, .. } = *self;
        if !is_address(info) || !is_address(base) {
            return Err(Reason::BadScriptFrame);
        }
        let image = ReadyToRun { layout, memory, info, base };
        let entry = image.entry(index).ok_or(Reason::ScriptGone)?;
        let identity =
            Identity::read(layout, memory, entry.method, false).ok_or(Reason::ScriptGone)?;
        let address = base + u64::from(entry.start);
        let compiled = self.read(memory, &identity, address, || image.bounds(&entry))?;
        Ok(Compiled { start: entry.start, is_handler: entry.index != index, ..compiled })
    }

    fn read(
        &mut self,
        memory: &dyn Memory,
        identity: &Identity,
        address: u64,
        bounds: impl FnOnce() -> Option<Bounds>,
    ) -> Result<Compiled, Reason> {
        let method = self.methods.read(self.layout, memory, identity)?;
        let bounds = (!method.points.is_empty()).then(bounds).flatten().unwrap_or_default();
        let lines = Code { arch: self.layout.arch, memory, address }.lines(bounds, &method.points);
        Ok(Compiled { start: 0, is_handler: false, script: method.script, lines })
    }
}

impl Compiled {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.script.function.len() + size_of_val(&*self.lines)
    }

    /// The frame of the instruction at `position` in its image, or else in its code.
    pub fn at(&self, position: u32) -> Script {
        let offset = position.wrapping_sub(self.start);
        let after = self.lines.partition_point(|(start, _)| *start <= offset);
        let mut script = self.script.clone();
        if let Some((_, Some((file, line)))) = self.lines[..after].last() {
            (script.file, script.line) = (Some(file.clone()), Some(*line));
        }
        script
    }
}
