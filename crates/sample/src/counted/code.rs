//! Finding a function or a USDT probe in a file.

use std::env;
use std::path::{Path, PathBuf};

use object::LittleEndian as LE;
use object::elf::{FileHeader64, STT_FUNC, STT_GNU_IFUNC};
use object::read::elf::NoteIterator;
use unspool_binary::{Arch, Elf, ElfAddress, Root, Symbol};
use unspool_symbols::demangle;
use zerocopy::FromBytes;

use super::{Origin, nearest};
use crate::tracefs::Spot;

/// `FILE:FUNCTION`, where a C++ or Rust name can leave out its parameters, and stands for all overloads.
pub fn function(name: &str) -> Result<Origin, String> {
    let (file, wanted) = name.split_once(':').ok_or("write it as uprobe:FILE:FUNCTION")?;
    let (path, elf) = open(file)?;
    let is_code =
        |symbol: &Symbol<'_>| matches!(symbol.entry().st_type(), STT_FUNC | STT_GNU_IFUNC);
    let functions =
        || elf.symbols().defined().chain(elf.dynamic_symbols().defined()).filter(is_code);
    let last_word = wanted.split(['(', '<']).next().and_then(|path| path.rsplit("::").next());
    let is_wanted = |symbol: &Symbol<'_>| {
        let name = String::from_utf8_lossy(symbol.name());
        // Demangling every name of a large program would take seconds.
        name == wanted
            || (name.contains(last_word.unwrap_or_default()) && !name.contains(".cold") && {
                let name = demangle(&name);
                name == wanted || without_parameters(&name) == wanted
            })
    };
    let found: Vec<_> = functions().filter(is_wanted).collect();
    if found.iter().any(|symbol| symbol.entry().st_type() == STT_GNU_IFUNC) {
        return Err(format!(
            "{wanted} only chooses among other functions when the program starts\n\
                            name the one that a CPU profile shows"
        ));
    }
    let spot = |symbol: &Symbol<'_>| {
        Some(Spot { offset: elf.offset_of(symbol.address())?, semaphore: None })
    };
    origin(path, found.iter().filter_map(spot).collect()).map_err(|path| {
        let plain = |symbol: Symbol<'_>| {
            without_parameters(&demangle(&String::from_utf8_lossy(symbol.name()))).to_owned()
        };
        let stripped = elf
            .symbols()
            .is_empty()
            .then(|| "it is stripped, so only what it exports has a name".into());
        let advice = nearest(wanted, functions().map(plain)).or(stripped);
        lacks(&path, &format!("function {wanted}"), advice)
    })
}

/// `FILE:PROVIDER:NAME`.
pub fn marker(name: &str) -> Result<Origin, String> {
    let parts = name.split_once(':').filter(|(_, marker)| marker.contains(':'));
    let (file, wanted) = parts.ok_or("write it as usdt:FILE:PROVIDER:NAME")?;
    let (path, elf) = open(file)?;
    let all = markers(&elf);
    let spots = all.iter().filter(|marker| marker.0 == wanted).map(|marker| marker.1);
    origin(path, spots.collect()).map_err(|path| {
        let example = all.first().map(|marker| format!("it has others, such as {}", marker.0));
        let advice = nearest(wanted, all.into_iter().map(|marker| marker.0)).or(example);
        lacks(&path, &format!("USDT probe {wanted}"), advice)
    })
}

fn origin(path: PathBuf, mut spots: Vec<Spot>) -> Result<Origin, PathBuf> {
    spots.sort();
    spots.dedup();
    if spots.is_empty() { Err(path) } else { Ok(Origin::Code(path, spots)) }
}

fn lacks(path: &Path, what: &str, advice: Option<String>) -> String {
    let advice = advice.map(|line| format!("\n{line}")).unwrap_or_default();
    format!("{} has no {what}{advice}", path.display())
}

fn without_parameters(name: &str) -> &str {
    const ANONYMOUS: &str = "(anonymous namespace)";
    let start = name.rfind(ANONYMOUS).map_or(0, |at| at + ANONYMOUS.len());
    name[start..].find('(').map_or(name, |at| &name[..start + at])
}

/// Each probe as `provider:name`, from the notes that SystemTap's `sdt.h` writes.
fn markers(elf: &Elf) -> Vec<(String, Spot)> {
    let Some(section) = elf.section(".note.stapsdt") else { return Vec::new() };
    let base = elf.section(".stapsdt.base").map(|base| base.address.0);
    let marker = |description: &[u8]| {
        let ([address, noted_base, semaphore], names) =
            <[u64; 3]>::read_from_prefix(description).ok()?;
        // A tool that moves a file's sections leaves the notes as they were.
        let shift =
            base.filter(|_| noted_base != 0).map_or(0, |base| base.wrapping_sub(noted_base));
        let offset = |address: u64| elf.offset_of(ElfAddress(address.wrapping_add(shift)));
        let semaphore = if semaphore == 0 { None } else { Some(offset(semaphore)?) };
        let names: Vec<_> =
            names.split(|&byte| byte == 0).take(2).map(String::from_utf8_lossy).collect();
        Some((names.join(":"), Spot { offset: offset(address)?, semaphore }))
    };
    let notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &section.data).into_iter().flatten();
    let notes = notes.map_while(Result::ok).filter(|note| note.name() == b"stapsdt");
    notes.filter_map(|note| marker(note.desc())).collect()
}

/// A bare name is also looked for among the commands and the system's libraries.
fn open(name: &str) -> Result<(PathBuf, Elf), String> {
    let commands = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    let libraries =
        [&format!("/usr/lib/{}-linux-gnu", env::consts::ARCH), "/usr/lib64", "/usr/lib"]
            .map(PathBuf::from);
    let folders = [PathBuf::new()].into_iter().chain(commands).chain(libraries);
    let places = folders.take(if name.contains('/') { 1 } else { usize::MAX });
    let path = places.map(|folder| folder.join(name)).find(|path| path.is_file());
    let path = path.ok_or_else(|| {
        let folder = Path::new(name).parent().unwrap_or("".as_ref());
        let files = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
        let names = files.map(|file| folder.join(file.file_name()).to_string_lossy().into_owned());
        let advice = nearest(name, names).map(|line| format!("\n{line}")).unwrap_or_default();
        format!("there is no file {name}{advice}")
    })?;
    let failed = |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", path.display());
    let file = Root::open_own(&path).map_err(|error| failed(&error))?;
    match Elf::from_file(file).map_err(|error| failed(&error))? {
        elf if elf.arch() == Arch::HOST => Ok((path, elf)),
        elf => Err(format!("{} is for {}", path.display(), elf.arch())),
    }
}
