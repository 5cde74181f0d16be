use std::hint::black_box;

use gungraun::{
    Callgrind, FlamegraphConfig, LibraryBenchmarkConfig, library_benchmark,
    library_benchmark_group, main,
};

#[library_benchmark]
#[bench::twenty(20)]
fn steady(n: u64) -> u64 {
    black_box(measured::fibonacci(n))
}

fn scattered(count: u32) -> Vec<u32> {
    (0..count).map(|n| n.wrapping_mul(2_654_435_761) % 1000).collect()
}

#[library_benchmark(config = LibraryBenchmarkConfig::default()
    .tool(Callgrind::default().flamegraph(FlamegraphConfig::default())))]
#[bench::many(scattered(50_000))]
fn instructions(numbers: Vec<u32>) -> usize {
    black_box(measured::distinct(numbers))
}

#[library_benchmark]
#[bench::square(scattered(512 * 512))]
fn misses(square: Vec<u32>) -> u32 {
    black_box(measured::sum(&square, 512))
}

#[library_benchmark(config = LibraryBenchmarkConfig::default()
    .tool(Callgrind::with_args(["--toggle-collect=measured::in_thread"])))]
fn threads() -> u64 {
    black_box(std::thread::spawn(measured::in_thread).join().unwrap())
}

library_benchmark_group!(name = all; benchmarks = steady, instructions, misses, threads);
main!(library_benchmark_groups = all);
