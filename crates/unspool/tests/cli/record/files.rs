//! Executables and libraries as they really come.

use unspool_testkit::{Folded, Scratch};

use super::{PLAIN, RECORD, build_plugin, built, record};

const NO_EH_FRAME: &str = "-g -fno-asynchronous-unwind-tables -fno-unwind-tables";

#[test]
fn each_linker_and_kind_of_executable() {
    for compiler in ["clang -fuse-ld=lld", "gcc -no-pie", "gcc -static -DNO_DLOPEN"] {
        record(&built(compiler, "shapes"), "./shapes plain 150").assert_chain("spin", PLAIN);
    }
}

#[test]
fn code_in_a_second_segment_with_its_own_bias() {
    let scratch = built("gcc -no-pie -Wl,--section-start=.far=0x9000000", "oddities");
    record(&scratch, "./oddities far 150").assert_chain("spin", "^ _start * main far_away spin");
}

fn remove_section_headers(scratch: &Scratch, name: &str) {
    let mut bytes = std::fs::read(scratch.path(name)).unwrap();
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    scratch.write(name, bytes);
}

#[test]
fn without_section_headers() {
    let scratch = built("gcc -rdynamic", "shapes");
    remove_section_headers(&scratch, "shapes");
    record(&scratch, "./shapes plain 150").assert_chain("spin", PLAIN);
}

#[test]
fn a_frame_without_a_name_is_its_file_and_offset() {
    let scratch = built("gcc -static -DNO_DLOPEN", "shapes");
    scratch.build("cp shapes named");
    remove_section_headers(&scratch, "shapes");
    let samples = record(&scratch, "./shapes realign 150");
    assert!(samples.complete().total() * 100 >= samples.total() * 98, "{samples}");
    let (hottest, _) = samples.0.iter().max_by_key(|stack| stack.1).unwrap();
    let offsets: Vec<_> =
        hottest.iter().map(|frame| frame.strip_prefix("shapes+").unwrap()).collect();
    scratch.build(&format!("addr2line -f -e named {} | sed -n 1~2p >names", offsets.join(" ")));
    assert!(
        scratch.read("names").ends_with("main\nrealigned\nspin\n"),
        "{}",
        scratch.read("names")
    );
}

#[test]
fn debug_frame_beside_eh_frame_in_the_file_or_in_its_debug_file() {
    // The assembly is described in `.debug_frame` alone, and cannot be inferred.
    let scratch = built(&format!("gcc {NO_EH_FRAME}"), "oddities");
    let chain = "^ _start * main cfa_in_register clobbers_registers both cfa_in_slot spin";
    record(&scratch, "./oddities assembly 150").assert_chain("spin", chain);
    scratch.build(
        "objcopy --only-keep-debug oddities oddities.debug \
         && objcopy --strip-all --add-gnu-debuglink=oddities.debug oddities",
    );
    record(&scratch, "./oddities assembly 150").assert_chain("spin", chain);
}

#[test]
fn a_deleted_executable() {
    record(&built("gcc", "shapes"), "./shapes deleted 150").assert_chain("spin", PLAIN);
}

/// The layers of this overlay repeat inode numbers on one device, as the subvolumes of btrfs do.
#[test]
fn files_that_share_a_device_and_an_inode_are_told_apart() {
    let scratch = built("gcc", "shapes");
    scratch.build("gcc -O2 -pthread $W/oddities.c -o oddities");
    scratch.write(
        "layers.sh",
        "set -e; mkdir a b both; mount -t tmpfs none a; mount -t tmpfs none b; cp shapes a; cp oddities b
         mount -t overlay -o lowerdir=a:b,xino=off none both
         test $(stat -c %i both/shapes) = $(stat -c %i both/oddities)
         both/shapes plain 150; both/oddities far 150",
    );
    let samples = record(&scratch, "unshare --mount sh layers.sh");
    // Each has its own `spin`, which gets the program's name as a label.
    samples.assert_chain("outer", &format!("{PLAIN}*"));
    samples.assert_chain("far_away", "^ _start * main far_away spin*");
}

#[test]
fn a_library_that_an_upgrade_replaces_is_read_as_it_was_mapped() {
    let scratch = built("gcc", "oddities");
    build_plugin(&scratch, "plugin", 200);
    build_plugin(&scratch, "upgrade", 4000);
    let samples = record(&scratch, "./oddities library 150 'mv upgrade.so plugin.so'");
    samples.assert_chain("early", "^ _start * main through_library plugin early spin");
}

#[test]
fn a_library_that_is_truncated_costs_only_its_own_names() {
    let scratch = built("gcc", "oddities");
    build_plugin(&scratch, "plugin", 200);
    let command = "sh -c './oddities library 150 && truncate -s 100 plugin.so'";
    let said = scratch.run(&format!("{RECORD} -o out.folded {command} 2>&1"));
    assert!(said.contains("warning") && said.contains("plugin.so"), "{said}");
    let samples = Folded::parse(&scratch.read("out.folded"));
    samples.assert_chain("early", "^ _start * main through_library plugin.so+0x* early spin");
}

#[test]
fn a_library_with_damaged_tables_costs_only_its_own_frames() {
    let scratch = built("gcc", "oddities");
    build_plugin(&scratch, "plugin", 200);
    let elf = unspool_binary::Elf::open(scratch.path("plugin.so")).unwrap();
    let mut bytes = elf.bytes().to_vec();
    for name in [".eh_frame", ".eh_frame_hdr", ".symtab", ".shstrtab"] {
        let data = elf.section(name).unwrap().data;
        let at = data.as_ptr().addr() - elf.bytes().as_ptr().addr();
        bytes[at..at + data.len()].fill(0xa5);
    }
    scratch.write("plugin.so", bytes);
    let samples = record(&scratch, "./oddities library 150");
    samples.assert_chain("early", "^ _start * main through_library plugin* early spin");
    samples.assert_chain("late", "^ _start * main through_library late spin");
}
