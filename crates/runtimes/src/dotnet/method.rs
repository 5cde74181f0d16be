//! From the runtime's record of a method to its name and its lines.

use std::path::PathBuf;
use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_profile::Kind;
use unspool_target::Memory;
use unspool_unwind::{FunctionCache, Reason, Script, mix};

use super::assembly::Assembly;
use super::bytes::Reads;
use super::image::Image;
use super::layout::Layout;
use super::metadata::Metadata;
use super::pdb::Point;
use super::pdb_files::PdbFiles;
use crate::types::dotnet as c;

/// About how much memory the assemblies of one process take, with their lines.
const CACHE_BYTES: usize = 64 << 20;
const NAMELESS: &str = "[dynamic method]";
const MAX_PATH_UNITS: u64 = 4096;
const NAME_BYTES: usize = c::DOTNET_NAME_BYTES as usize;

/// What a `MethodDesc` stands for.
#[derive(PartialEq)]
pub enum Identity {
    /// A `DynamicMethod`, or a stub that the runtime has written in IL, with its name.
    Dynamic(Vec<u8>),
    /// A row in the metadata of a `Module`. `id` is that module's, if the method can be freed.
    Defined { module: u64, row: u32, id: Option<u64> },
}

impl Identity {
    pub fn read(
        layout: &Layout,
        memory: &dyn Memory,
        method: u64,
        is_collectible: bool,
    ) -> Option<Self> {
        let at = |object: u64, offset: u32| object + u64::from(offset);
        let flags = u32::from(memory.u16_at(at(method, c::DOTNET_METHOD_FLAGS))?);
        if flags & c::DOTNET_IS_DYNAMIC == c::DOTNET_IS_DYNAMIC {
            let name = memory.pointer_at(method + layout.walker.dynamic_name)?;
            return memory.read_c_string(ProcessAddress(name), NAME_BYTES).map(Self::Dynamic);
        }
        let index = u32::from(memory.u8_at(at(method, c::DOTNET_METHOD_CHUNK))?);
        let chunk = method.checked_sub((8 * index + c::DOTNET_CHUNK_BYTES).into())?;
        let part = |address| Some(u32::from(memory.u16_at(address)?) % (1 << c::DOTNET_TOKEN_BITS));
        let row = part(at(chunk, c::DOTNET_CHUNK_TOKENS))? << c::DOTNET_TOKEN_BITS
            | part(at(method, c::DOTNET_METHOD_TOKEN))?;
        let class = memory.pointer_at(at(chunk, c::DOTNET_CHUNK_TYPE))?;
        let module = memory.pointer_at(at(class, c::DOTNET_TYPE_MODULE))?;
        let id = || Some(Metadata::open(memory, place(layout, memory, module)?.0)?.module_id);
        Some(Self::Defined { module, row, id: is_collectible.then(id).flatten() })
    }

    /// As in `stamp.h`. `bounds` is the first word of the code's table of functions.
    pub fn stamp(&self, method: u64, bounds: u64) -> u64 {
        let words = match self {
            Self::Dynamic(name) => {
                let mut padded = name.clone();
                padded.resize((name.len() + 1).next_multiple_of(8).min(NAME_BYTES), 0);
                padded.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
            }
            Self::Defined { row, id, .. } => {
                Vec::from_iter([u64::from(*row)].into_iter().chain(*id))
            }
        };
        words.into_iter().fold(mix(method, bounds), mix)
    }
}

/// The address of a module's metadata, and its file, unless the program has emitted it.
fn place(layout: &Layout, memory: &dyn Memory, module: u64) -> Option<(u64, Option<Image>)> {
    if let Some(base) = memory.follow(module, &layout.walker.module_image) {
        let image = Image::open(memory, base)?;
        return Some((image.metadata(memory)?, Some(image)));
    }
    let field = Some(layout.walker.module_metadata).filter(|&offset| offset != 0)?;
    Some((memory.pointer_at(module + field)? + u64::from(c::DOTNET_METADATA_BYTES), None))
}

pub struct Method {
    /// It has no line.
    pub script: Script,
    pub points: Vec<Point>,
}

/// The assemblies of one process.
pub struct Methods {
    assemblies: FunctionCache<Assembly>,
    pdb_files: PdbFiles,
}

impl Methods {
    pub fn new(pdb_files: PdbFiles) -> Self {
        Self { assemblies: FunctionCache::within(CACHE_BYTES, Assembly::bytes), pdb_files }
    }

    pub fn read(
        &mut self,
        layout: &Layout,
        memory: &dyn Memory,
        of: &Identity,
    ) -> Result<Method, Reason> {
        let named = |kind, function: String, file| Method {
            script: Script { function: function.into(), file, ..Script::unknown(kind) },
            points: Vec::new(),
        };
        let &Identity::Defined { module, row, id } = of else {
            let Identity::Dynamic(name) = of else { return Err(Reason::ScriptGone) };
            return Ok(match String::from_utf8_lossy(name).into_owned() {
                name if name.starts_with("IL_STUB_") => named(Kind::Jit, format!("[{name}]"), None),
                name if name.is_empty() => named(Kind::Dotnet, NAMELESS.into(), None),
                name => named(Kind::Dotnet, name, None),
            });
        };
        let field = memory.pointer_at(module + layout.module_name).ok_or(Reason::ScriptGone)?;
        let name = || memory.text_at(field, NAME_BYTES);
        // An emitted module grows, so it is read anew.
        let Some(base) = memory.follow(module, &layout.walker.module_image) else {
            let name = name().ok_or(Reason::ScriptGone)?;
            let function = place(layout, memory, module).and_then(|(address, _)| {
                Assembly::open(memory, Metadata::open(memory, address)?, &name)?
                    .method_name(memory, row)
            });
            // Without metadata it has no ID, so even the name of its assembly could go stale.
            let file = function.is_some().then(|| format!("{name}.dll").into());
            return Ok(named(Kind::Dotnet, function.unwrap_or_else(|| NAMELESS.into()), file));
        };
        let open = || open(layout, memory, module, &name()?, &mut self.pdb_files);
        // An assembly that is loaded again can get its old `Module`, with its image elsewhere.
        let assembly = self.assemblies.get_or_read(module, mix(id.unwrap_or(0), base), open);
        let assembly =
            assembly.ok_or(if id.is_some() { Reason::ScriptGone } else { Reason::MissingFile })?;
        let function = assembly.method_name(memory, row).ok_or(Reason::ScriptGone)?;
        let points = assembly.pdb.as_ref().map_or_else(Vec::new, |pdb| pdb.points(row));
        let file: &Arc<str> = points.first().map_or(&assembly.file, |point| &point.file);
        let mut method = named(Kind::Dotnet, function, Some(file.clone()));
        method.script.first_line =
            points.iter().filter(|it| it.file == *file).map(|it| it.line).min();
        Ok(Method { points, ..method })
    }
}

fn open(
    layout: &Layout,
    memory: &dyn Memory,
    module: u64,
    name: &str,
    pdb_files: &mut PdbFiles,
) -> Option<Assembly> {
    let (address, image) = place(layout, memory, module)?;
    let mut assembly = Assembly::open(memory, Metadata::open(memory, address)?, name)?;
    // The runtime's name points into the file. If that has been replaced, as it can be by the time
    // a core is read, its names have most likely moved.
    assembly.name(memory).filter(|own| own.get(..NAME_BYTES).unwrap_or(own) == name)?;
    if let Some(link) = image?.pdb(memory) {
        assembly.pdb = pdb_files.find(memory, &link, path(layout, memory, module).as_deref());
    }
    Some(assembly)
}

fn path(layout: &Layout, memory: &dyn Memory, module: u64) -> Option<PathBuf> {
    let text = memory.follow(module, &layout.module_path)?;
    let units = (0..MAX_PATH_UNITS).map_while(|index| memory.u16_at(text + 2 * index));
    let units: Vec<_> = units.take_while(|&unit| unit != 0).collect();
    Some(String::from_utf16(&units).ok()?.into())
}
