//! The machine code for one derivative of a scalar closure: a version for each path, and when to stop.
//!
//! Invariant: a version's results are used only if its guards hold.
//! Invariant: the number of compilations grows as the logarithm of the number of calls.

use wengert_ir::{self as ir, Result};
use wengert_library::sparse::Products;
use wengert_scalar::{Guards, Recording, check_len, check_one_output};
use wengert_sparse::KnownZeros;
use wengert_tape::{DType, Tensor, grad, seam, tensor, value_and_grad, zeros};
use wengert_tracer::passes::without_effects;
use wengert_tracer::{Closure, Hidden, replay};

use crate::sparse::{Matrix, analyse};
use crate::{Bound, trace};

/// The most versions that are kept, and the number that may be compiled at once.
const MOST_VERSIONS: usize = 8;
/// Another may be compiled after this many calls, another after twice as many, and so on.
const CALLS_TO_EARN_ONE: u64 = 1024;
/// Once this many calls in a row have found no version, only one call in this many looks for one.
const PATIENCE: u64 = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Request {
    Values,
    Gradient,
    Jacobian,
    Hessian,
}

impl Request {
    pub const ALL: [Self; 4] = [Self::Values, Self::Gradient, Self::Jacobian, Self::Hessian];

    /// The closure's outputs, as a scalar if their gradient is taken.
    fn shaped(self, outputs: &Tensor) -> Tensor {
        if matches!(self, Self::Gradient | Self::Hessian) { outputs.reshape(()) } else { outputs.clone() }
    }
}

/// The results of the last call.
#[derive(Clone, Default)]
pub(super) struct Found {
    pub values: Vec<f64>,
    /// Empty unless a Jacobian or Hessian is asked for.
    pub matrix: Matrix,
}

impl Found {
    pub fn copy_values(&self, values: &mut [f64]) -> Result<()> {
        check_len("the slice for the values", self.values.len(), values.len())
            .map(|()| values.copy_from_slice(&self.values))
    }
}

/// What is asked of one path, as tensor code.
struct Derivative<'a> {
    request: Request,
    /// `(inputs) -> (outputs, whether the guards hold)`.
    path: &'a Closure,
    /// For a Jacobian or a Hessian.
    matrix: Option<(Rows, Products)>,
}

/// What a matrix is the Jacobian of: the outputs, or their gradient.
struct Rows {
    request: Request,
    /// The path without its effects, since the products run it again.
    function: ir::Function,
}

impl Rows {
    fn new(request: Request, path: &ir::Function) -> Result<Self> {
        let function = if path.has_effects() { without_effects(path)? } else { path.clone() };
        Ok(Self { request, function })
    }

    fn at(&self, x: &Tensor, hidden: &[Tensor]) -> Result<Tensor> {
        let outputs = |x: &Tensor| {
            let arguments = std::iter::once(x).chain(hidden).cloned().collect();
            Ok(self.request.shaped(&replay(&self.function, arguments)?[0]))
        };
        if self.request == Request::Hessian { grad(outputs)(x) } else { outputs(x) }
    }
}

/// The arguments that the hidden parameters of `path` have now.
fn hidden_arguments(path: &Closure) -> Result<Vec<Tensor>> {
    path.environment.hidden.iter().map(Hidden::argument).collect()
}

impl<'a> Derivative<'a> {
    fn new(request: Request, path: &'a Closure) -> Result<(Self, Found)> {
        let function = &path.function;
        let outputs = function.ty(function.results()[0]).count().get()?;
        let mut this = Self { request, path, matrix: None };
        let mut found = Found { values: vec![0.0; outputs], matrix: Matrix::default() };
        match request {
            Request::Gradient => check_one_output("gradient", outputs)?,
            Request::Hessian => check_one_output("hessian", outputs)?,
            Request::Values | Request::Jacobian => {}
        }
        if matches!(request, Request::Jacobian | Request::Hessian) {
            let rows = Rows::new(request, function)?;
            let at = |x: &Tensor| rows.at(x, &hidden_arguments(path)?);
            let (products, matrix) = analyse(&at, &function.param_types()[0], KnownZeros::Ordinary)?;
            (this.matrix, found.matrix) = (Some((rows, products)), matrix);
        }
        Ok((this, found))
    }

    /// The outputs, and whether the guards hold. It is the one run of the path that has its effects.
    fn outputs(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let results = self.path.environment.call(vec![x.clone()], |all| replay(&self.path.function, all))?;
        Ok((self.request.shaped(&results[0]), results[1].clone()))
    }

    /// The outputs with whether the guards hold, and the gradient or the entries of the matrix.
    fn at(&self, x: &Tensor) -> Result<((Tensor, Tensor), Tensor)> {
        match &self.matrix {
            None if self.request == Request::Gradient => value_and_grad(|x: &Tensor| self.outputs(x))(x),
            None => Ok((self.outputs(x)?, zeros(0, DType::F64))),
            Some((rows, products)) => {
                // The variables are read before `outputs` assigns them.
                let hidden = hidden_arguments(self.path)?;
                Ok((self.outputs(x)?, products.entries(&|x| rows.at(x, &hidden), x)?))
            }
        }
    }
}

#[derive(Clone)]
struct Version {
    path: ir::Function,
    inputs: usize,
    code: Bound,
    found: Found,
}

impl Version {
    fn compile(request: Request, path: Closure, inputs: usize) -> Result<Self> {
        let ((derivative, found), example) = (Derivative::new(request, &path)?, zeros(inputs, DType::F64));
        let code = trace("scalar", |x: &Tensor| derivative.at(x), &example)?.bind(&example)?;
        Ok(Self { path: path.function, inputs, code, found })
    }

    /// Returns whether the guards hold. A gradient goes straight to `slopes`.
    #[inline]
    fn run(&mut self, x: &[f64], slopes: Option<&mut [f64]>) -> Result<bool> {
        let (Found { values, matrix }, mut holds) = (&mut self.found, false);
        if x.len() == self.inputs {
            let derivative = slopes.unwrap_or(matrix.values_mut());
            self.code.run(x, (values.as_mut_slice(), &mut holds, derivative))?;
        }
        Ok(holds)
    }
}

#[derive(Clone)]
pub(super) struct Versions {
    request: Request,
    /// The last to be used comes first.
    kept: Vec<Version>,
    /// The matrix of the last call, if that ran eagerly.
    eager: Matrix,
    calls: u64,
    misses_in_a_row: u64,
    /// The compilations, and the recordings that turned out to have a version already.
    recordings: usize,
    pub compilations: usize,
    pub eager_calls: u64,
}

type Record<'a> = &'a dyn Fn() -> Result<Recording>;

impl Versions {
    pub fn new(request: Request) -> Self {
        let (kept, eager) = Default::default();
        Self {
            request,
            kept,
            eager,
            calls: 0,
            misses_in_a_row: 0,
            recordings: 0,
            compilations: 0,
            eager_calls: 0,
        }
    }

    /// Runs the version for the path at `x`, or returns `None` if this call should run eagerly.
    #[inline]
    pub fn run(
        &mut self,
        x: &[f64],
        mut slopes: Option<&mut [f64]>,
        record: Record,
    ) -> Result<Option<&Found>> {
        self.calls += 1;
        let is_worth_a_search =
            self.misses_in_a_row < PATIENCE || self.calls.is_multiple_of(PATIENCE) || self.may_compile();
        if is_worth_a_search {
            for position in 0..self.kept.len() {
                if self.kept[position].run(x, slopes.as_deref_mut())? {
                    return Ok(Some(self.promote(position)));
                }
            }
        }
        if !self.may_compile() {
            self.misses_in_a_row += 1;
            self.eager_calls += 1;
            return Ok(None);
        }
        let position = seam::outside_traces(|| self.add(record()?, x.len()))?;
        if !self.kept[position].run(x, slopes)? {
            // A branch is too close to call here, so only Rust's own numbers fit the path that it takes.
            self.eager_calls += 1;
            return Ok(None);
        }
        Ok(Some(self.promote(position)))
    }

    fn may_compile(&self) -> bool {
        let earned = (self.calls / CALLS_TO_EARN_ONE).checked_ilog2().map_or(0, |doublings| doublings + 1);
        self.recordings < MOST_VERSIONS + earned as usize
    }

    /// Moves a version to the front, and returns its results.
    #[inline]
    fn promote(&mut self, position: usize) -> &Found {
        if position > 0 {
            self.kept[..=position].rotate_right(1);
        }
        self.misses_in_a_row = 0;
        &self.kept[0].found
    }

    /// The position of the version for a recording, which is compiled unless it is kept already.
    #[cold]
    fn add(&mut self, recording: Recording, inputs: usize) -> Result<usize> {
        let path = recording.with_margins().closure("path", Guards::Flag)?;
        if let Some(position) = self.kept.iter().position(|version| version.path == path.function) {
            self.recordings += 1;
            return Ok(position);
        }
        let version = Version::compile(self.request, path, inputs)?;
        (self.recordings, self.compilations) = (self.recordings + 1, self.compilations + 1);
        self.kept.truncate(MOST_VERSIONS - 1);
        self.kept.push(version);
        Ok(self.kept.len() - 1)
    }

    /// The sparse matrix at `x`. The scalar tape has none, so eagerly it comes from tensor code.
    pub fn matrix(&mut self, x: &[f64], record: Record) -> Result<&Matrix> {
        if self.run(x, None, record)?.is_some() {
            return Ok(&self.kept[0].found.matrix);
        }
        seam::outside_traces(|| {
            let path = record()?.closure("path", Guards::Trust)?;
            let (derivative, found) = Derivative::new(self.request, &path)?;
            self.eager = found.matrix;
            self.eager.values_mut().copy_from_slice(&derivative.at(&tensor(x))?.1.to_vec()?);
            Ok(&self.eager)
        })
    }
}
