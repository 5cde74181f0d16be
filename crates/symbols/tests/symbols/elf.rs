//! The files that names are read from: their segments, and what is refused.

use unspool_binary::{Elf, ElfAddress, Error, FileOffset, Root};
use unspool_testkit::Scratch;

use crate::support::{SPLIT, hex, name, open, range_of};

#[test]
fn each_segment_has_its_own_bias() {
    let scratch = Scratch::new();
    scratch.write(
        "a.c",
        "__attribute__((section(\".far\"))) int far(void) { return 1; }\nint main(void) {}\n",
    );
    scratch.build("clang -fuse-ld=lld -Wl,--section-start=.far=0x4000000 a.c -o app");
    let (elf, mut symbols) = (Elf::open(scratch.path("app")).unwrap(), open(scratch.path("app")));
    assert!(elf.segments().iter().filter(|segment| segment.executable).count() > 1);
    for function in ["main", "far"] {
        let offset = scratch.run(&format!(
            "objdump -dF app | sed -n 's/.*<{function}> (File Offset: \\(.*\\)):/\\1/p'"
        ));
        let address = elf.address_of(FileOffset(hex(&offset))).unwrap();
        assert_eq!(address.0, range_of(&scratch, "app", function).start);
        assert_eq!(name(&mut symbols, address.0).unwrap(), function);
    }
}

#[test]
fn bytes_lost_to_truncation_read_as_zeros() {
    let scratch = Scratch::new();
    scratch.build(SPLIT);
    let elf = Elf::open(scratch.path("full")).unwrap();
    let caller = ElfAddress(range_of(&scratch, "full", "caller").start);
    let is_blank = || elf.bytes_at(caller).unwrap().iter().all(|&byte| byte == 0);
    assert!(!is_blank() && !elf.has_changed());
    scratch.run("truncate -s 0 full");
    assert!(is_blank() && elf.has_changed());
}

#[test]
fn what_is_not_a_usable_elf_file_says_why() {
    let scratch = Scratch::new();
    scratch.build(
        "touch empty && mkfifo fifo && head -c 100 /bin/true >short \
         && clang --target=i386-linux-gnu -c $W/stubs.c -o i386",
    );
    let error = |file| Elf::open(scratch.path(file)).unwrap_err();
    assert!(matches!(error("empty"), Error::NotElf));
    assert!(matches!(error("short"), Error::Damaged(_)));
    assert!(matches!(error("i386"), Error::UnsupportedArch));
    assert_eq!(error("fifo").to_string(), "not a regular file");
}

#[test]
fn a_root_resolves_absolute_links_inside_itself() {
    let scratch = Scratch::new();
    scratch.run("mkdir root && echo in >root/file && echo out >file && ln -s /file root/link");
    let root = Root::new(scratch.path("root")).unwrap();
    for path in ["/link", "../file"] {
        assert_eq!(std::io::read_to_string(root.open(path).unwrap()).unwrap(), "in\n");
    }
}
