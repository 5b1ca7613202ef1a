//! Runs the cases of `tests/oracle`, or of the folder that `WENGERT_ORACLE` names, in each mode.

mod support;

use std::env;
use std::process::{Command, Stdio};

use support::run_oracle;
use wengert::prelude::*;

#[test]
fn eager() {
    run_oracle("eager", |job, args| Ok(vec![job(args)?]));
}

#[test]
fn compiled() {
    let is_narrow = env::var_os("WENGERT_AVX2").is_some_and(|setting| setting == "0");
    let name = if is_narrow { "compiled without AVX2" } else { "compiled" };
    run_oracle(name, |job, args| Ok(vec![jit(job).call(args)?]));
}

/// The switch is read once in a process, so this runs another.
#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "only x86-64 has AVX2 to switch off")]
fn compiled_without_avx2() {
    let mut again = Command::new(env::current_exe().unwrap());
    let run = again.args(["--exact", "compiled"]).env("WENGERT_AVX2", "0").stderr(Stdio::inherit());
    let output = run.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}
