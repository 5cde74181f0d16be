//! When an address space takes a mapping to have been made.

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::{Backing, Mapping};
use unspool_unwind::{AddressSpace, Contents};

#[test]
fn a_mapping_that_is_announced_again_keeps_its_earliest_time() {
    let range = ProcessAddress(0x1000)..ProcessAddress(0x2000);
    let (start, backing) = (range.start, Backing::Anonymous);
    let mapping = Mapping { range, readable: true, writable: false, executable: true, backing };
    let mut space = AddressSpace::new(Arch::HOST);
    for (announced, since) in [(20, 20), (10, 10), (30, 10)] {
        space.map(&mapping, Contents::Generated, announced);
        assert_eq!(space.region(start).unwrap().since, since);
    }
}

#[test]
fn generated_code_that_grows_keeps_its_time_unless_it_replaces_a_file() {
    let mut space = AddressSpace::new(Arch::HOST);
    let mut map = |start, end, contents, time| {
        let (range, backing) = (ProcessAddress(start)..ProcessAddress(end), Backing::Anonymous);
        let mapping = Mapping { range, readable: true, writable: true, executable: true, backing };
        space.map(&mapping, contents, time);
        space.region(ProcessAddress(start)).unwrap().since
    };
    map(0x1000, 0x2000, Contents::Generated, 10);
    map(0x3000, 0x4000, Contents::Missing, 20);
    assert_eq!(map(0x1000, 0x3000, Contents::Generated, 30), 10);
    assert_eq!(map(0x1000, 0x4000, Contents::Generated, 40), 40);
}
