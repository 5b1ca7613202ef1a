//! Compiled code against the eager kernels, through each emitter.

mod elementwise;
#[cfg(unix)]
mod guarded;
mod pipelines;
mod programs;
mod random;
#[path = "../../../tests/support/seeded.rs"]
mod seeded;

use smallvec::SmallVec;
use wengert_ir::{Combine, Function, Result};
use wengert_runtime::{Array, Effects, Executable};
use wengert_tracer::Interpreted;

/// A processor that lacks a width uses the next below.
const WIDTHS: [usize; 3] = [128, 256, 512];

struct NoEffects;

impl Effects for NoEffects {
    fn print(&mut self, _: &str, _: &[Array]) -> Result<()> {
        unreachable!()
    }

    fn assign(&mut self, _: i64, _: Array, _: Combine) -> Result<()> {
        unreachable!()
    }
}

fn run(executable: &dyn Executable, inputs: &[Array]) -> SmallVec<[Array; 4]> {
    let mut outputs = SmallVec::new();
    executable.run(&inputs.iter().collect::<Vec<_>>(), &mut outputs, &mut NoEffects).unwrap();
    outputs
}

/// The first element that an emitter gets wrong. Any NaN equals any other, as do the two zeros.
fn disagreement(function: &Function, inputs: &[Array]) -> Option<String> {
    let expected = run(&Interpreted(function.clone()), inputs);
    for vector_bits in WIDTHS {
        #[cfg(unix)]
        let results = guarded::run(function, vector_bits, inputs).unwrap();
        #[cfg(not(unix))]
        let results = {
            let options = wengert_codegen::Options { vector_bits, ..Default::default() };
            run(&wengert_codegen::compile(function, &options).unwrap(), inputs)
        };
        for (result, (got, expected)) in results.iter().zip(&expected).enumerate() {
            assert_eq!(got.ty(), expected.ty());
            for position in 0..got.count() {
                let (a, b) = (got.element(position), expected.element(position));
                let (x, y) = (a.to_f64(), b.to_f64());
                if a != b && !(a.dtype().is_float() && (x == y || (x.is_nan() && y.is_nan()))) {
                    return Some(format!(
                        "in {vector_bits} bits, result {result} has {a} at {position}, not {b}"
                    ));
                }
            }
        }
    }
    None
}

#[test]
fn random_programs_match_the_eager_kernels() {
    programs::try_programs(0..400, disagreement);
}
