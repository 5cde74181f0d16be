//! `--only`: the command runs natively, so that a compiler keeps its speed.
//!
//! Each `exec` stops for a moment. A program that matches is made to execute the tool, with its own
//! arguments, before its first instruction.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Sender};
use std::thread;

use unspool_binary::Arch;

use super::ptrace::{self, Stop};
use super::server::Event;
use super::{HOST, Tool, obstacle};
use crate::{Error, ProgramPattern};

pub fn start(
    tool: Tool,
    command: Command,
    patterns: Vec<ProgramPattern>,
    events: Sender<Event>,
) -> Result<u32, Error> {
    let (started, start) = mpsc::channel();
    // Only the thread that seizes a process may act on it.
    thread::spawn(move || {
        let seized = spawn_seized(command);
        let pid = seized.as_ref().ok().copied();
        if let (Ok(()), Some(pid)) = (started.send(seized), pid) {
            let _ = events.send(Event::Ended(watch(pid, &tool, &patterns, &events)));
        }
    });
    start.recv().expect("the thread reports before it ends")
}

fn spawn_seized(mut command: Command) -> Result<u32, Error> {
    let failed = |error| Error::Io("start the command", error);
    let ((mut pids, pid), (go, mut allow)) =
        (io::pipe().map_err(failed)?, io::pipe().map_err(failed)?);
    ptrace::hold_before_exec(&mut command, pid, go);
    // `spawn` returns only once the child has executed.
    let spawning = thread::spawn(move || command.spawn().map(|child| child.id()));
    let mut pid = [0; 4];
    let seized = pids.read_exact(&mut pid).map(|()| ptrace::seize(u32::from_ne_bytes(pid)));
    let _ = allow.write_all(&[matches!(seized, Ok(Ok(()))).into()]);
    match (seized, spawning.join().expect("spawning does not panic")) {
        (Ok(Err(refused)), _) => Err(Error::Ptrace(refused)),
        (_, spawned) => spawned.map_err(failed),
    }
}

fn watch(
    command: u32,
    tool: &Tool,
    patterns: &[ProgramPattern],
    events: &Sender<Event>,
) -> io::Result<ExitStatus> {
    loop {
        let (pid, stop) = ptrace::wait()?;
        match stop {
            Stop::Ended(status) if pid == command => return Ok(status),
            Stop::Exec => {
                let why = consider(pid, tool, patterns).unwrap_or_else(|error| {
                    Some(format!("cannot tell whether to count process {pid}: {error}"))
                });
                if let Some(why) = why {
                    let _ = events.send(Event::Uncounted(why));
                }
            }
            _ => {}
        }
        ptrace::release(pid, &stop);
    }
}

/// Puts the program that `pid` has just loaded under the tool, if it matches. Says why, if it
/// matches and cannot be counted.
fn consider(pid: u32, tool: &Tool, patterns: &[ProgramPattern]) -> io::Result<Option<String>> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let (exe, folder) = (process.join("exe"), process.join("cwd"));
    if is_same_file(&exe, &tool.path) {
        return Ok(None);
    }
    let memory = File::options().read(true).write(true).open(process.join("mem"))?;
    let real = fs::read_link(&exe)?;
    // For a script or a link, the path that was executed is not the program's.
    let executed = executed_path(&process, &memory).unwrap_or_else(|| real.clone());
    let whole: PathBuf = fs::read_link(&folder)?.join(&executed).components().collect();
    if !patterns.iter().any(|pattern| pattern.matches(&real) || pattern.matches(&whole)) {
        return Ok(None);
    }
    if let Some(why) = obstacle(&exe) {
        return Ok(Some(format!("{} is not counted: {why}", real.display())));
    }
    // Valgrind takes one word for both the program's path and its first argument.
    let (pc, sp) = ptrace::pc_and_sp(pid)?;
    let first = read_word(&memory, sp + 8).ok().and_then(|at| read_path(&memory, at));
    let names_it = |path: &PathBuf| is_same_file(&folder.join(path), &exe);
    let program = [Some(executed), first].into_iter().flatten().find(names_it).unwrap_or(real);
    let has_slash = program.as_os_str().as_bytes().contains(&b'/');
    let program = if has_slash { program } else { Path::new(".").join(program) };

    let options = tool.options.iter().map(OsString::as_os_str);
    let words = [tool.path.as_os_str()].into_iter().chain(options).chain([program.as_os_str()]);
    execute_instead(&memory, pc, sp, &words.collect::<Vec<_>>()).map(|()| None)
}

/// Makes a process that is about to start at `pc` execute `words` and its own arguments after the
/// first. Its stack holds their number, their addresses, a zero, and then its environment's.
fn execute_instead(memory: &File, pc: u64, sp: u64, words: &[&OsStr]) -> io::Result<()> {
    let environment = sp + 8 * (read_word(memory, sp)? + 2);
    let arguments = sp + 16 - 8 * words.len() as u64;
    let path = arguments - words.iter().map(|word| word.len() as u64 + 1).sum::<u64>();
    let (mut strings, mut pointers) = (Vec::new(), Vec::new());
    for word in words {
        pointers.extend((path + strings.len() as u64).to_le_bytes());
        strings.extend([word.as_bytes(), &[0]].concat());
    }
    memory.write_all_at(&[strings, pointers].concat(), path)?;
    memory.write_all_at(&call_execve([path, arguments, environment]), pc)
}

/// Machine code for `execve(arguments...); exit(125)`.
fn call_execve(arguments: [u64; 3]) -> Vec<u8> {
    let [path, words, environment] = arguments.map(u64::to_le_bytes);
    match HOST {
        Arch::X86_64 => [
            &[0x48, 0xbf][..], // movabs $path, %rdi
            &path,
            &[0x48, 0xbe], // movabs $words, %rsi
            &words,
            &[0x48, 0xba], // movabs $environment, %rdx
            &environment,
            &[0xb8, 59, 0, 0, 0, 0x0f, 0x05], // mov $SYS_execve, %eax; syscall
            &[0xbf, 125, 0, 0, 0],            // mov $125, %edi
            &[0xb8, 60, 0, 0, 0, 0x0f, 0x05], // mov $SYS_exit, %eax; syscall
        ]
        .concat(),
        Arch::Arm64 => {
            let code = [
                0x5800_0100_u32, // ldr x0, path
                0x5800_0121,     // ldr x1, words
                0x5800_0142,     // ldr x2, environment
                0xd280_1ba8,     // mov x8, #SYS_execve
                0xd400_0001,     // svc #0
                0xd280_0fa0,     // mov x0, #125
                0xd280_0ba8,     // mov x8, #SYS_exit
                0xd400_0001,     // svc #0
            ];
            [code.map(u32::to_le_bytes).as_flattened(), &path, &words, &environment].concat()
        }
    }
}

fn executed_path(process: &Path, memory: &File) -> Option<PathBuf> {
    let vector = fs::read(process.join("auxv")).ok()?;
    let words: Vec<_> = vector.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
    let [_, address] = words.as_chunks().0.iter().find(|[key, _]| *key == libc::AT_EXECFN)?;
    read_path(memory, *address)
}

fn read_word(memory: &File, address: u64) -> io::Result<u64> {
    let mut word = [0; 8];
    memory.read_exact_at(&mut word, address).map(|()| u64::from_le_bytes(word))
}

fn read_path(memory: &File, address: u64) -> Option<PathBuf> {
    let mut bytes = vec![0; libc::PATH_MAX as usize];
    let length = memory.read_at(&mut bytes, address).ok()?;
    bytes.truncate(bytes[..length].iter().position(|&byte| byte == 0)?);
    Some(OsString::from_vec(bytes).into())
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|about| (about.dev(), about.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
