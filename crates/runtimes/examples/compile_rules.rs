//! Compiles all the rules of each file that is named, for `cargo xtask bench walker`.

use std::time::Instant;

use unspool_binary::{Binary, Error};
use unspool_unwind::{ChunkIndex, Row, Rule};

fn main() -> Result<(), Error> {
    for path in std::env::args_os().skip(1) {
        let start = Instant::now();
        let module = unspool_runtimes::module(Binary::open(&path, None)?, None);
        let (mut code, mut rows, mut rules) = (0, 0, 0);
        for segment in module.elf().segments().iter().filter(|segment| segment.executable) {
            let addresses = segment.addresses();
            for index in ChunkIndex::of(addresses.start).0..=ChunkIndex::of(addresses.end).0 {
                let chunk = module.chunk(ChunkIndex(index));
                rows += chunk.rows().len();
                rules = chunk.rows().iter().fold(rules, |most, row| most.max(row.rule.0.into()));
            }
            code += segment.file_size;
        }
        let seconds = start.elapsed().as_secs_f64();
        let table = rows * size_of::<Row>() + rules * size_of::<Rule>();
        println!(
            "{}: {:.1} MB of code, {rows} rows, {rules} rules, {:.2} MB of tables, \
             {:.0} ms, {:.1} million rows a second",
            path.display(),
            code as f64 / 1e6,
            table as f64 / 1e6,
            seconds * 1e3,
            rows as f64 / seconds / 1e6,
        );
    }
    Ok(())
}
