//! What recording a real program in a scripting language adds to its CPU time.

use anyhow::Result;

use super::Bench;
use super::measure::compare;
use crate::install;
use crate::shell::Run;

const ROUNDS: usize = 3;

/// Has pod2man format every module of Perl's own library that has a manual.
pub fn perl(bench: &Bench) -> Result<()> {
    install::debian(&["perl"])?;
    let list = "grep -rl '^=head1 NAME' /usr/share/perl/*/ --include=*.pm --include=*.pod \
                | xargs realpath | sort -u | sed 's|$| /dev/null|' >files";
    bench.script(list).run()?;
    record(bench, "/usr/bin/pod2man $(<files)", &[])
}

/// Has PHP-Parser parse and print its own sources a few times, without the JIT and then with it.
pub fn php(bench: &Bench) -> Result<()> {
    install::debian(&["php-cli", "php-parser"])?;
    let list = "for _ in 1 2 3; do find /usr/share/php/PhpParser -name '*.php'; done >files";
    bench.script(list).run()?;
    ["", unspool_testkit::PHP_TRACING].iter().try_for_each(|flags| {
        record(bench, &format!("php {flags} /usr/bin/php-parse -N -p $(<files)"), &[])
    })
}

/// Has rdoc document a part of Ruby's own library, with YJIT.
pub fn ruby(bench: &Bench) -> Result<()> {
    let ruby = install::environment("ruby")?.display().to_string();
    let rbspy = install::conda("rbspy", &["rbspy=0.45"])?.join("bin/rbspy").display().to_string();
    let options = "record --silent --rate 499 --format collapsed --file out.txt --raw-file raw.gz";
    let rdoc = format!(
        "{ruby}/bin/rdoc --quiet --force-update --op doc {ruby}/lib/ruby/3.4.0/optparse.rb"
    );
    let work = format!("{ruby}/bin/ruby --yjit {rdoc}");
    record(bench, &work, &[("rbspy", &format!("{rbspy} {options} --"))])
}

/// Runs the command `work` alone, under each of the `peers`, and under unspool at 499 Hz. A peer is
/// a name, and what goes before a command to record it.
fn record(bench: &Bench, work: &str, peers: &[(&str, &str)]) -> Result<()> {
    let unspool = ("unspool", "rm -rf .cache; $UNSPOOL record -F 499 -o out.pb.gz --");
    let tools = [&[("alone", "")], peers, &[unspool]].concat();
    let scripts: Vec<_> = tools.iter().map(|(_, tool)| format!("{tool} {work}")).collect();
    let named = tools.iter().zip(&scripts).map(|((name, _), script)| (*name, script.as_str()));
    compare(bench, ROUNDS, &named.collect::<Vec<_>>())?;
    bench.script("grep 'stacks are complete' log").run()
}
