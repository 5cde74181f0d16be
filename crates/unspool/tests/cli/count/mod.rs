//! `unspool count`.

mod caches;
mod command;
mod go;
mod graph;
mod layouts;
mod native;
mod peers;
mod valgrind;

use std::collections::BTreeMap;

use unspool_testkit::{Folded, Scratch};

use self::graph::Graph;

/// A folder with `unspool` and its link `valgrind`, in which `script` has built a workload.
fn built(script: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build(script);
    for name in ["unspool", "valgrind"] {
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_unspool"), scratch.path(name)).unwrap();
    }
    scratch
}

/// `flow.c`, linked statically: the C library's debug information takes seconds to read here.
fn flow() -> Scratch {
    built("gcc -O2 -g -static $W/count/flow.c -o flow")
}

fn harnessed() -> Scratch {
    built("gcc -O2 -g -static $W/count/harnessed.c -o harnessed")
}

/// The two commands that take Callgrind's options: unspool's link, and the real one. Debian's
/// `valgrind` is a script that adds to the environment, which the program then reads.
const OURS: &str = "./valgrind --tool=callgrind";
const THEIRS: &str = "valgrind.bin --tool=callgrind";

/// The two views of one run.
struct Counted {
    graph: Graph,
    /// Own instructions by call path.
    paths: BTreeMap<Vec<String>, u64>,
    status: i32,
    messages: String,
}

/// Runs `unspool count` with `arguments`, and checks what must hold of every profile.
#[track_caller]
fn count(scratch: &Scratch, arguments: &str) -> Counted {
    let output =
        scratch.try_run(&format!("./unspool count -o callgrind.out -o a.folded {arguments}"));
    let (status, messages) =
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap());
    assert_ne!(status, 125, "{messages}");
    let folded = scratch.read("a.folded");
    let mut paths = BTreeMap::new();
    for (path, cost) in Folded::parse(&folded).0 {
        *paths.entry(path.iter().map(|name| without_label(name)).collect()).or_default() += cost;
    }
    let graph = Graph::parse(&scratch.read("callgrind.out"));
    let counted = Counted { graph, paths, status, messages };
    counted.check_views_agree();
    counted
}

/// The graph adds up the functions of one name, which folded stacks tell apart by their programs.
fn without_label(name: &str) -> String {
    let labelled = name.strip_suffix(')').and_then(|name| name.rsplit_once(" ("));
    labelled.filter(|(_, label)| !label.contains(['(', ')'])).map_or(name, |it| it.0).to_owned()
}

impl Counted {
    /// The graph's costs and callers come from the addresses of instructions, and the paths' from
    /// the shadow stack. They agree only if the stack's top was right at every instruction.
    #[track_caller]
    fn check_views_agree(&self) {
        let mut own = BTreeMap::<&str, u64>::new();
        for (path, cost) in &self.paths {
            *own.entry(path.last().unwrap()).or_default() += cost;
            let path = Vec::from_iter(path.iter().filter(|frame| *frame != "[recursion]"));
            for pair in path.windows(2) {
                assert!(self.graph.calls(pair[0], pair[1]) > 0, "no call {pair:?} in {path:?}");
            }
        }
        for (function, cost) in &self.graph.own {
            assert_eq!(own.get(&*function.replace(';', ":")).unwrap_or(&0), cost, "{function}");
        }
        assert_eq!(own.values().sum::<u64>(), self.graph.total);
    }

    /// The paths that end in `leaf`, from `from` on if they pass it, and their costs.
    fn paths_to(&self, from: &str, leaf: &str) -> Vec<String> {
        let paths = self.paths.iter().filter(|(path, _)| path.last().unwrap() == leaf);
        let shown = paths.map(|(path, cost)| {
            let start = path.iter().position(|function| function == from).unwrap_or(0);
            format!("{} {cost}", path[start..].join(";"))
        });
        shown.collect()
    }

    /// Checks that the run succeeded, with no warning.
    #[track_caller]
    fn clean(self) -> Self {
        assert!(self.status == 0 && !self.messages.contains("warning"), "{}", self.messages);
        self
    }
}
