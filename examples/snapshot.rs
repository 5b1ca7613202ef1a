//! Pins a function with insta, so that a change to its mathematics or to its fusion shows up in review.
//!
//! Run it with `cargo run --example snapshot`. `docs/snapshots.md` explains it.

use wengert::prelude::*;
use wengert::{Result, Stage, Target, placeholder, size};

fn log_mean_exp(x: &Tensor) -> Tensor {
    x.exp().mean().ln()
}

fn main() -> Result<()> {
    let slope = trace("slope", grad(log_mean_exp), placeholder(size("n"), DType::F32))?;
    let fused = slope.with_sizes([("n", 1024)])?.emit(Stage::Fused, Target::X86_64V3)?;
    // In a project of your own, leave the settings out: insta keeps snapshots beside the test.
    insta::with_settings!({snapshot_path => "../snapshots", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("example_ir", slope);
        insta::assert_snapshot!("example_fused", fused);
    });
    println!("{} matches its snapshots", slope.name());
    Ok(())
}
