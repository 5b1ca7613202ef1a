//! Derivatives of ordinary Rust: loops, `if`s and generic code over a `Copy` scalar.
//!
//! A *scalar closure* takes a slice of [`Real`]s, and returns one or a list of them.
//!
//! ```
//! use wengert::scalar::{self, Real};
//!
//! fn huber(x: &[Real]) -> Real {
//!     x.iter().map(|&x| if x.abs() < 1.0 { x * x / 2.0 } else { x.abs() - 0.5 }).sum()
//! }
//!
//! let mut slopes = [0.0; 2];
//! assert_eq!(scalar::gradient(huber, &[0.5, -3.0], &mut slopes)?, 2.625);
//! assert_eq!(slopes, [0.5, -1.0]);
//!
//! let mut fast = scalar::compile(huber);
//! fast.gradient(&[2.0, 0.25], &mut slopes)?;
//! assert_eq!(slopes, [1.0, 0.25]);
//! # Ok::<(), wengert::Error>(())
//! ```

mod branches;
mod compiled;
mod versions;

use wengert_ir::error::{locate, report};
use wengert_ir::{DType, ErrorKind};
use wengert_scalar::{Guards, record};
pub use wengert_scalar::{Mask, Outputs, Real, Table, TensorArguments, TensorResults, gradient, jacobian};
use wengert_tape::seam::{self, Content, Structure};
use wengert_tape::{Output, Result, Tensor};
use wengert_tracer::replay;

pub use self::branches::{check_branches, check_hessian_branches};
pub use self::compiled::{Compiled, compile};
use crate::Function;
use crate::function::Definition;

/// Runs `f` at `x`, and returns the path that it took as a function of an `f64` vector.
///
/// The function can be differentiated, mapped and called from tensor code like any other. Where a branch would
/// go another way than it did at `x`, it fails with [`ErrorKind::Guard`] and names the branch's line.
///
/// ```
/// use wengert::scalar::{self, Real};
///
/// let area = scalar::trace("area", |x: &[Real]| x[0] * x[1], &[1.0, 1.0])?;
/// assert_eq!(area.call(wengert::tensor([2.0, 3.0]))?.item::<f64>()?, 6.0);
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn trace<O: Outputs>(
    name: &str,
    f: impl FnOnce(&[Real]) -> O,
    x: &[f64],
) -> Result<Function<Tensor, Tensor>> {
    let closure = record(f, x, false, seam::site())?.closure(name, Guards::Assert)?;
    Definition::new(closure, Structure::default(), Structure::default()).map(Function::from)
}

/// `f` of the elements of an `f64` vector, as an op of tensor code: every transform goes through it.
///
/// If `x` has data, `f` may branch on them. If `x` is traced it has none, and a branch is an error: use
/// [`Mask::select`], or call the function that [`trace`] gives.
///
/// ```
/// use wengert::scalar::{self, Real};
///
/// let area = |x: &wengert::Tensor| scalar::call(|x: &[Real]| x[0] * x[1], x);
/// assert_eq!(wengert::grad(area)(&wengert::tensor([2.0, 3.0])).to_vec::<f64>()?, [3.0, 2.0]);
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn call<O: Outputs>(f: impl FnOnce(&[Real]) -> O, x: &Tensor) -> Tensor {
    let site = seam::site();
    let run = || {
        let ty = seam::type_of(x)?;
        if ty.dtype != DType::F64 || ty.rank() != 1 {
            let kind = if ty.rank() == 1 { ErrorKind::DType } else { ErrorKind::Shape };
            return Err(report(kind, format!("`scalar::call` needs a vector of f64, but got {ty}")).into());
        }
        let recording = match seam::content(x) {
            Content::Array(array) => record(f, &array.to_vec()?, false, site),
            _ => record(f, &vec![1.0; ty.shape[0].get()?], true, site),
        };
        // It runs where it was recorded, so its guards need not be checked.
        let path = recording?.closure("scalar", Guards::Trust)?;
        Ok(path.environment.call(vec![x.clone()], |all| replay(&path.function, all))?.swap_remove(0))
    };
    run().unwrap_or_else(|error| seam::failed(locate(error, site)))
}

/// Calls a function of tensors from scalar code, and returns the elements of its results.
///
/// Derivatives go through it by the tensors' rules. In a recording it is traced, so its selects, branches and loops
/// leave no guard. It may capture tensors and variables, and have effects.
///
/// An error also fails the derivative or recording in progress, even if the closure goes on without the results.
///
/// ```
/// use wengert::scalar::{self, Real};
///
/// let median = |x: &[Real]| scalar::call_tensor_fn(|x| x.sort(0), x).map(|sorted| sorted[1]);
/// let (mut fast, mut slopes) = (scalar::compile(median), [0.0; 3]);
/// assert_eq!((fast.gradient(&[3.0, 1.0, 2.0], &mut slopes)?, slopes), (2.0, [0.0, 0.0, 1.0]));
/// assert_eq!((fast.gradient(&[5.0, 6.0, 4.0], &mut slopes)?, slopes), (5.0, [1.0, 0.0, 0.0]));
/// assert_eq!(fast.compilations(), 1);
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn call_tensor_fn<A: TensorArguments, O: Output<Tree: TensorResults>>(
    f: impl FnOnce(&A::Tensors) -> O,
    arguments: A,
) -> Result<<O::Tree as TensorResults>::Reals> {
    wengert_scalar::call_tensor_fn(f, arguments)
}
