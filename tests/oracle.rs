//! Runs the cases of `tests/oracle`, or of the folder that `WENGERT_ORACLE` names, in each mode.

mod support;

use support::run_oracle;

#[test]
fn eager() {
    run_oracle("eager", |job, args| Ok(vec![job(args)?]));
}
