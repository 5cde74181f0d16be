//! Samples seldom land on the few instructions with which Go switches stacks, so each is looked up.

use std::sync::Arc;

use unspool_binary::{Binary, ElfAddress};
use unspool_testkit::{Scratch, environment};
use unspool_unwind::{End, Module, Reason, Rule};

const SWITCHES: &[&str] = &["asmcgocall", "cgocallback", "nanotime1", "systemstack"];

fn built(release: &str) -> Arc<Module> {
    let (scratch, go) = (Scratch::new(), environment(release).join("bin/go"));
    let arguments = "-C $W/switches -buildvcs=false -ldflags=-w -o $PWD/app";
    scratch.build(&format!("CC=gcc CGO_ENABLED=1 {} build {arguments}", go.display()));
    unspool_runtimes::module(Binary::open(scratch.path("app"), None).unwrap(), None)
}

#[test]
fn a_stack_ends_wherever_a_signal_handler_rewrites_the_interrupted_registers() {
    for release in ["go", "go-1.20"] {
        let (module, mut places) = (built(release), 0);
        let functions = module.elf().go_table().unwrap().functions();
        for function in functions.filter(|it| it.name().to_lowercase().contains("sig")) {
            let rewrites = |&at: &ElfAddress| {
                function.frames_at(at).iter().any(|it| it.function.ends_with("sigctxt).pushCall"))
            };
            let all = function.addresses().start.0..function.addresses().end.0;
            for at in all.map(ElfAddress).filter(rewrites) {
                let ending = Rule::ending(End::Incomplete(Reason::UnknownRegister));
                assert_eq!(module.described_rule(at), Some(ending), "{}", function.name());
                places += 1;
            }
        }
        assert!(places > 0, "{release}");
    }
}

#[test]
fn every_instruction_of_a_switch_has_a_rule() {
    for release in ["go", "go-1.20"] {
        let module = built(release);
        let table = module.elf().go_table().unwrap();
        for name in SWITCHES.iter().map(|name| format!("runtime.{name}")) {
            let function = table.functions().find(|it| it.is_assembly() && it.name() == name);
            let sized = function.expect(&name).frame_sizes().map(|(addresses, _)| addresses);
            let mut bytes = sized.flat_map(|addresses| addresses.start.0..addresses.end.0);
            let lacks_rule = |&address: &u64| {
                let rule = module.described_rule(ElfAddress(address));
                rule.is_none_or(|rule| rule == Rule::UNSUPPORTED)
            };
            assert_eq!(bytes.find(lacks_rule), None, "{name} of {release}");
        }
    }
}
