//! The tests of Node on arm64, with Debian's build, which is stripped.

use super::Step;
use crate::arch::Arch;
use crate::test;

const TESTS: &[(&str, &str)] = &[
    ("cli", "node::chain::a_parked_process"),
    ("cli", "node::chain::samples_in_sparkplugs_code"),
    ("cli", "node::chain::samples_with_every_compiler"),
    ("cli", "node::samples::regular_expressions"),
];

/// The one step.
pub fn steps() -> Vec<Step> {
    let run = |_: &_| {
        test::run_with(Arch::Arm64, TESTS, &["nodejs"], "")?;
        Ok("samples, a snapshot and a core have the frames of V8's own traces".to_owned())
    };
    vec![Step::new("node-arm64", run)]
}
