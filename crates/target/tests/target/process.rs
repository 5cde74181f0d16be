//! Looking at a running process without stopping it.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use unspool_binary::{Elf, ProcessAddress, Root};
use unspool_target::{Backing, Mapping, Memory, Process, open_mapped_file, own_vdso};
use unspool_testkit::Running;

use crate::built;

pub fn first_mapping_of(mappings: &[Mapping], name: impl AsRef<OsStr>) -> Mapping {
    let is_named = |mapping: &&Mapping| matches!(&mapping.backing, Backing::File { path, .. } if path.ends_with(name.as_ref()));
    mappings.iter().find(is_named).expect("the file is mapped").clone()
}

fn contents(mut file: std::fs::File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_process_whose_main_thread_has_exited_is_read_through_another() {
    let scratch = built("shapes");
    let running = scratch.start("./shapes orphan 0");
    let process = Process::new(running.pid());
    unspool_testkit::eventually("its exit", || {
        process.live_thread().ok().filter(|&it| it != process.pid)
    });
    let threads = process.threads().unwrap();
    assert_eq!(threads, [process.pid, process.live_thread().unwrap()]);
    assert_eq!(process.thread_name(threads[1]).unwrap(), "shapes");
    let program = first_mapping_of(&process.mappings().unwrap(), "shapes");
    let memory = process.memory().unwrap();
    assert_eq!(memory.read_u32(program.range.start), Some(u32::from_le_bytes(*b"\x7fELF")));
    assert_eq!(memory.read_u32(ProcessAddress(8)), None);
    process.root().unwrap().open(scratch.path("shapes")).unwrap();
    std::fs::remove_file(scratch.path("shapes")).unwrap();
    open_mapped_file(process.pid, process.pid, &program, None).unwrap();
}

#[test]
fn a_replaced_file_with_an_odd_name_is_read_as_mapped_and_never_as_the_newcomer() {
    let scratch = built("shapes");
    let name = OsStr::from_bytes(b"two words\n\xff");
    std::fs::hard_link(scratch.path("shapes"), scratch.path(name)).unwrap();
    let mut command = Command::new(scratch.path(name));
    command.args(["plain", "0"]);
    let running = Running::until_ready(command);
    scratch.write("newcomer", "something else");
    std::fs::rename(scratch.path("newcomer"), scratch.path(name)).unwrap();

    let process = Process::new(running.pid());
    let (mappings, root) = (process.mappings().unwrap(), process.root().unwrap());
    let open = |name: &OsStr| {
        open_mapped_file(process.pid, process.pid, &first_mapping_of(&mappings, name), Some(&root))
    };
    assert!(contents(open(name).unwrap()) == std::fs::read(scratch.path("shapes")).unwrap());
    drop(running);
    assert_eq!(open(name).unwrap_err().to_string(), "replaced since it was mapped");
    Elf::from_file(open("libc.so.6".as_ref()).unwrap()).unwrap();
}

#[test]
fn a_file_of_ours_is_not_taken_for_one_with_its_path_and_inode_on_another_device() {
    let scratch = built("shapes");
    let running = scratch.start("./shapes plain 0");
    let pid = running.pid();
    let mut mapping = first_mapping_of(&Process::new(pid).mappings().unwrap(), "shapes");
    drop(running);
    // Under `chroot`, the kernel gives the path from our root.
    open_mapped_file(pid, pid, &mapping, Some(&Root::new(scratch.path("")).unwrap())).unwrap();

    let Backing::File { id: Some(id), .. } = &mut mapping.backing else { panic!("{mapping:?}") };
    id.device.1 += 1;
    std::fs::create_dir(scratch.path("container")).unwrap();
    for root in [None, Root::new(scratch.path("container")).ok(), Root::new("/").ok()] {
        open_mapped_file(pid, pid, &mapping, root.as_ref()).unwrap_err();
    }
}

#[test]
fn a_process_in_a_namespace_has_its_own_id() {
    let scratch = built("shapes");
    let running = scratch.start("unshare --pid --kill-child ./shapes plain 0");
    let outer = running.pid();
    let child = scratch.run(&format!("pgrep -P {outer}")).trim().parse().unwrap();
    assert_eq!(Process::new(child).namespace_pid().unwrap(), 1);
    assert_eq!(Process::new(outer).namespace_pid().unwrap(), outer);
}

#[test]
fn our_vdso_is_a_whole_elf_file() {
    assert!(own_vdso().unwrap().section(".dynsym").is_some());
}
