//! Cores from the kernel and from gdb, held against the process that they came from.

use std::fs::File;

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::{Backing, FileSearch, Mapping, Memory, Origin, Target};
use unspool_testkit::Scratch;

use crate::built;
use crate::process::first_mapping_of;

pub fn open(scratch: &Scratch, name: &str) -> Target {
    Target::from_core(File::open(scratch.path(name)).unwrap(), FileSearch::default()).unwrap()
}

fn contents(target: &Target, mapping: &Mapping) -> Option<Vec<u8>> {
    let mut bytes = vec![0; mapping.size() as usize];
    target.read(mapping.range.start, &mut bytes).map(|()| bytes)
}

#[test]
fn a_core_from_gdb_has_the_mappings_and_memory_of_its_process() {
    let scratch = built("shapes");
    let running = scratch.start("./shapes plain 0");
    running.until_asleep();
    scratch.run(&format!("gdb -nx -batch -readnever -p {} -ex 'gcore core'", running.pid()));
    let live = Target::from_process(running.pid(), FileSearch::default()).unwrap();
    let core = open(&scratch, "core");
    assert_eq!((core.pid, core.signal, core.page_size()), (live.pid, None, live.page_size()));
    let named = |m: &&Mapping| m.readable && m.backing != Backing::Anonymous;
    for mapping in live.mappings().iter().filter(named) {
        let twin = core.mapping_at(mapping.range.start).unwrap();
        assert_eq!((&twin.range, twin.executable), (&mapping.range, mapping.executable));
        assert!(contents(&core, twin).unwrap() == contents(&live, mapping).unwrap(), "{twin:?}");
    }
    let address = |target: &Target| target.symbol_address(target.executable()?, "budget_ms");
    assert_eq!(address(&core).unwrap(), address(&live).unwrap());
}

#[test]
fn a_core_from_the_kernel_says_who_died_of_what() {
    let scratch = built("shapes");
    scratch.core_when_ready("./shapes plain 0");
    let core = open(&scratch, "core");
    assert_eq!(
        (core.arch, &*core.name, &*core.command_line),
        (Arch::HOST, "shapes", "./shapes plain 0")
    );
    assert_eq!(core.signal.unwrap().name(), Some("SIGABRT"));
    assert_eq!(core.origin(core.executable().unwrap()), Some(Origin::File));
    let registers = core.threads()[0].registers.as_ref().unwrap();
    assert!(core.file_at(registers.pc).unwrap().path.ends_with("libc.so.6"));
    assert!(core.read_u64(registers.thread_pointer).is_some());
    assert_eq!(core.read_u64(ProcessAddress(u64::MAX - 3)), None);
}

#[test]
fn data_that_was_cut_off_is_not_made_up_from_its_file() {
    let scratch = built("shapes");
    scratch.core_when_ready("./shapes plain 0");
    // Keeps the notes and the executable's first page.
    scratch.run(
        "head -c $(( $(readelf -lW core | awk '/LOAD/ && !n++ {print $2}') + 4096 )) core > cut",
    );
    let (whole, cut) = (open(&scratch, "core"), open(&scratch, "cut"));
    let data = whole.mappings_of(whole.executable().unwrap()).next_back().unwrap();
    assert!(data.writable && contents(&whole, data).is_some());
    assert_eq!(contents(&cut, data), None);
}

#[test]
fn files_are_found_through_the_loader_where_the_kernel_lists_none() {
    let scratch = built("states");
    scratch.core_when_ready(&format!("{} mappings 20000", scratch.path("states").display()));
    assert_eq!(scratch.run("eu-readelf -n core | grep -c ' FILE$' || true"), "0\n");
    let core = open(&scratch, "core");
    let libc = core.file_at(core.threads()[0].registers.as_ref().unwrap().pc).unwrap();
    assert!(libc.path.ends_with("libc.so.6"));
    assert_eq!(core.origin(libc), Some(Origin::File));
    assert_eq!(
        core.read_u32(first_mapping_of(core.mappings(), "states").range.start),
        Some(0x464c_457f)
    );
}

/// The kernel allows so many mappings only after a change for the whole machine, so a real core
/// is given more segments, in the kernel's layout: headers, notes, memory and the count.
#[test]
fn more_than_65535_mappings_are_read_even_if_their_count_was_cut_off() {
    const EXTRA: u64 = 70_000;
    let scratch = built("shapes");
    scratch.core_when_ready("./shapes plain 0");
    let real = std::fs::read(scratch.path("core")).unwrap();
    let count = usize::from(u16::from_le_bytes([real[56], real[57]]));
    let (headers, rest) = real.split_at(64 + 56 * count);
    let mut core = headers.to_vec();
    for entry in core[64..].chunks_mut(56) {
        let offset = u64::from_le_bytes(entry[8..16].try_into().unwrap()) + 56 * EXTRA;
        entry[8..16].copy_from_slice(&offset.to_le_bytes());
    }
    for page in 0..EXTRA {
        let load: [u64; 7] = [1 | 4 << 32, 0, (1 << 32) + page * 8192, 0, 0, 4096, 4096];
        core.extend(load.map(u64::to_le_bytes).concat());
    }
    core.extend(rest);
    let end = core.len();
    core[40..48].copy_from_slice(&(end as u64).to_le_bytes());
    core[56..62].copy_from_slice(&[0xff, 0xff, 64, 0, 1, 0]);
    core.resize(end + 64, 0);
    core[end + 44..][..4].copy_from_slice(&(count as u32 + EXTRA as u32).to_le_bytes());
    let expected = open(&scratch, "core").mappings().len() + EXTRA as usize;
    for length in [end + 64, end - 1] {
        scratch.write("many", &core[..length]);
        assert_eq!(open(&scratch, "many").mappings().len(), expected);
    }
}
