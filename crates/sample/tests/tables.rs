//! The kernel's tables are a cache: however small, they change what a walk costs and no frame.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use unspool_binary::DebugSearch;
use unspool_sample::{Backend, Options, Report, open};
use unspool_testkit::Scratch;
use unspool_unwind::End;

/// The callers of the hottest stack, its share of all samples, and the share finished in the kernel.
fn hottest(scratch: &Scratch, table_bytes: usize) -> (Vec<u64>, f64, f64) {
    let options = Options { table_bytes, ..Options::at(999) };
    let mut sampler = open(Backend::Bpf, &options, &DebugSearch::default()).unwrap();
    let mut child = sampler.launch(scratch.command("exec ./shapes callback 500"), true).unwrap();
    let (mut stacks, mut total, mut in_kernel) = (HashMap::<_, u32>::new(), 0.0, 0.0);
    while child.try_wait().unwrap().is_none() {
        sampler.wait(Duration::from_millis(20), &[]);
        sampler.collect(&mut |report| {
            let Report::Sample(sample) = report else { return };
            let callers = sample.user.frames.iter().skip(1).filter_map(|frame| {
                let address = frame.address().lookup();
                Some(sample.space.region(address)?.in_module(address)?.1.0)
            });
            if sample.user.end == End::Complete {
                *stacks.entry(callers.collect()).or_default() += 1;
            }
            total += 1.0;
            in_kernel += f64::from(sample.finished_in_kernel);
        });
    }
    let (callers, count) = stacks.into_iter().max_by_key(|stack| stack.1).unwrap();
    (callers, f64::from(count) / total, in_kernel / total)
}

#[test]
fn tables_that_keep_overflowing_give_the_same_stacks() {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 -pthread $W/shapes.c -o shapes");
    let (roomy, cramped) = (hottest(&scratch, 16 << 20), hottest(&scratch, 16 << 10));
    assert_eq!(cramped.0, roomy.0);
    assert!(roomy.1 > 0.8 && cramped.1 > 0.8, "{roomy:?} {cramped:?}");
    assert!(roomy.2 > 0.8 && cramped.2 < roomy.2 - 0.2, "{roomy:?} {cramped:?}");
}

/// In how many of its 256 chunks of code `far_apart` had a walk that user space finished.
fn chunks_missed(scratch: &Scratch, stack_kib: u32) -> usize {
    let mut sampler = open(Backend::Bpf, &Options::at(999), &DebugSearch::default()).unwrap();
    let command = scratch.command(&format!("exec ./far_apart {stack_kib}"));
    let (mut child, mut missed) = (sampler.launch(command, true).unwrap(), HashSet::new());
    while child.try_wait().unwrap().is_none() {
        sampler.wait(Duration::from_millis(20), &[]);
        sampler.collect(&mut |report| {
            if let Report::Sample(sample) = report
                && !sample.finished_in_kernel
            {
                missed.extend(sample.user.frames.first().map(|it| it.address().raw().0 >> 16));
            }
        });
    }
    missed.len()
}

#[test]
fn a_large_file_is_loaded_whole_only_if_its_misses_are_costly() {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 $W/far_apart.c -o far_apart");
    let (cheap, costly) = (chunks_missed(&scratch, 1), chunks_missed(&scratch, 256));
    assert!(cheap > 128 && costly < 128, "{cheap} {costly}");
}
