//! What recording rdoc adds to its CPU time, beside rbspy.

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::install;
use crate::shell::Run;

const ROUNDS: usize = 3;

/// Has rdoc document a part of Ruby's own library, with YJIT.
pub fn run(bench: &Bench) -> Result<()> {
    let ruby = install::environment("ruby")?.display().to_string();
    let rbspy = install::conda("rbspy", &["rbspy=0.45"])?.join("bin/rbspy").display().to_string();
    let options = "record --silent --rate 499 --format collapsed --file out.txt --raw-file raw.gz";
    let rdoc = format!(
        "{ruby}/bin/rdoc --quiet --force-update --op doc {ruby}/lib/ruby/3.4.0/optparse.rb"
    );
    let work = format!("{ruby}/bin/ruby --yjit {rdoc}");
    let peer = format!("{rbspy} {options} -- {work}");
    let recorded = format!("rm -rf .cache; $UNSPOOL record -F 499 -o out.pb.gz -- {work}");
    compare(bench, ROUNDS, &[("alone", &work), ("rbspy", &peer), ("unspool", &recorded)])?;
    bench.script("grep 'stacks are complete' log").run()
}
