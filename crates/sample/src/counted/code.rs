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
        let check = elf.bytes_at(symbol.address()).and_then(go_stack_check).unwrap_or(0);
        let address = ElfAddress(symbol.address().0 + check as u64);
        Some(Spot { offset: elf.offset_of(address)?, semaphore: None })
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

/// The length of the stack check that `code` starts with, if it is a Go function's. Such a function
/// starts again after its stack has grown or it has been preempted, so a probe belongs after that.
/// The forms are those of `stacksplit` in Go's cmd/internal/obj.
fn go_stack_check(code: &[u8]) -> Option<usize> {
    if Arch::HOST == Arch::Arm64 {
        let words: Vec<_> =
            code.as_chunks().0.iter().take(12).map(|&it| u32::from_le_bytes(it)).collect();
        // ldr x16, [x28, #16 or #24], and later b.ls
        words.first().filter(|word| matches!(word, 0xf940_0b90 | 0xf940_0f90))?;
        let end = 1 + words.iter().take(8).position(|word| word & 0xff00_001f == 0x5400_0009)?;
        // A goroutine that is preempted between the moves into x27 and their use repeats them.
        let moves =
            words[end..].iter().take_while(|&word| word & 0x1f80_001f == 0x1280_001b).count();
        return Some(4 * (end + moves + usize::from(moves > 0)));
    }
    let (mut at, mut has_limit) = (0, false);
    loop {
        at += match code.get(at..)? {
            // mov r14, fs:[…] and mov r14, …; mov r14, fs:[r14]
            [0x64, 0x4c, 0x8b, 0x34, 0x25, ..] if at == 0 => 9,
            [0x49, 0xc7, 0xc6, _, _, _, _, 0x64, 0x4d, 0x8b, 0x36, ..] if at == 0 => 11,
            // lea r12, [rsp - …] and mov r12, rsp; sub r12, …; jb
            start @ ([0x4c, 0x8d, 0x64 | 0xa4, 0x24, ..]
            | [0x49, 0x89, 0xe4, 0x49, 0x81, 0xec, ..])
                if !has_limit =>
            {
                has_limit = true;
                match start {
                    [_, _, 0x64, ..] => 5,
                    [_, _, 0xa4, ..] => 8,
                    _ => 10 + jump(start.get(10..)?, 2)?,
                }
            }
            // cmp rsp or r12, [r14 + 16 or 24]; jbe
            [prefix, 0x3b, 0x66, 0x10 | 0x18, rest @ ..]
                if *prefix == if has_limit { 0x4d } else { 0x49 } =>
            {
                return Some(at + 4 + jump(rest, 6)?);
            }
            _ => return None,
        };
    }
}

/// The length of the x86 jump on `condition` that `code` starts with.
fn jump(code: &[u8], condition: u8) -> Option<usize> {
    match code {
        [short, ..] if *short == 0x70 + condition => Some(2),
        [0x0f, near, ..] if *near == 0x80 + condition => Some(6),
        _ => None,
    }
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
