//! Samples seldom land on the few instructions with which Go switches stacks, so each is looked up.

use unspool_testkit::{Scratch, environment};
use unspool_unwind::Rule;

const SWITCHES: &[&str] = &["asmcgocall", "cgocallback", "nanotime1", "systemstack"];

#[test]
fn every_instruction_of_a_switch_has_a_rule() {
    for release in ["go", "go-1.20"] {
        let (scratch, go) = (Scratch::new(), environment(release).join("bin/go"));
        let arguments = "-C $W/switches -buildvcs=false -ldflags=-w -o $PWD/app";
        scratch.build(&format!("CC=gcc CGO_ENABLED=1 {} build {arguments}", go.display()));
        let module = crate::module(scratch.path("app"));
        let table = module.elf().go_table().unwrap();
        for name in SWITCHES.iter().map(|name| format!("runtime.{name}")) {
            let function = table.functions().find(|it| it.is_assembly() && it.name() == name);
            let sized = function.expect(&name).frame_sizes().map(|(addresses, _)| addresses);
            let mut bytes = sized.flat_map(|addresses| addresses.start.0..addresses.end.0);
            let lacks_rule = |&address: &u64| {
                let rule = module.described_rule(unspool_binary::ElfAddress(address));
                rule.is_none_or(|rule| rule == Rule::UNSUPPORTED)
            };
            assert_eq!(bytes.find(lacks_rule), None, "{name} of {release}");
        }
    }
}
