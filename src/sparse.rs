//! Sparse matrices, and the sparse Jacobians and Hessians of tensor closures.
//!
//! A [`Pattern`] and a tensor of values are a matrix that multiplies and solves, under every transform.
//!
//! For the derivatives of scalar closures, see [`Compiled`](crate::scalar::Compiled). The pattern of a derivative is found from the closure's trace. Columns that share no row are then computed together,
//! so a stencil on any number of points costs a handful of directional derivatives.
//!
//! ```
//! use wengert::prelude::*;
//!
//! let gaps = |x: &Tensor| (x.slice(1..) - x.slice(..-1)).square();
//! let mut jacobian = wengert::sparse::jacobian(gaps, &zeros(3, DType::F64))?;
//! let matrix = jacobian.evaluate(&[1.0, 2.0, 4.0])?;
//! assert_eq!(matrix.column_starts(), [0, 1, 3, 4]);
//! assert_eq!(matrix.row_indices(), [0, 0, 1, 1]);
//! assert_eq!(matrix.values(), [-2.0, 2.0, -4.0, 4.0]);
//! # Ok::<(), wengert::Error>(())
//! ```

use wengert_ir::error::{locate, report};
use wengert_ir::{self as ir, ErrorKind, Op, Type};
pub use wengert_library::sparse::{Pattern, clear_cache};
use wengert_scalar::check_len;
use wengert_sparse::{Argument, Colouring, KnownZeros, Pattern as Lines, Plan};
use wengert_tape::seam::{self, Content, Delta, Want};
use wengert_tape::{DType, Output, Result, Tensor, arange, concat, grad, tensor, zeros};
use wengert_tracer::passes::Passes;
use wengert_tracer::{Hidden, Params, trace_list, vmap};

use crate::{Bound, Function, trace};

/// A matrix in compressed sparse column form, with the rows of each column in order.
///
/// Its three slices are what faer's `SparseColMat` and nalgebra-sparse's `CscMatrix` are made of.
#[derive(Clone, Debug, Default)]
pub struct Matrix {
    columns: Lines,
    values: Vec<f64>,
}

impl Matrix {
    /// The number of its rows, one for each element of the result.
    pub fn rows(&self) -> usize {
        self.columns.width
    }

    /// The number of its columns, one for each element of the argument.
    pub fn columns(&self) -> usize {
        self.columns.lines()
    }

    /// Where each column starts among the entries, and then where the last one ends.
    pub fn column_starts(&self) -> &[usize] {
        &self.columns.starts
    }

    /// The row of each entry.
    pub fn row_indices(&self) -> &[usize] {
        &self.columns.indices
    }

    /// The value of each entry. Some may be zeros.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// The places of its entries, in the order of its [values](Self::values).
    pub fn pattern(&self) -> Pattern {
        let each_entry = |column: usize| std::iter::repeat_n(column, self.columns.line(column).len());
        let columns: Vec<usize> = (0..self.columns()).flat_map(each_entry).collect();
        Pattern::new(self.row_indices(), &columns, [self.rows(), self.columns()])
            .expect("its entries are inside it")
    }

    pub(crate) fn values_mut(&mut self) -> &mut [f64] {
        &mut self.values
    }

    /// Writes the whole matrix, zeros and all, row by row.
    #[track_caller]
    pub fn write_dense(&self, dense: &mut [f64]) -> Result<()> {
        let (site, width) = (seam::site(), self.columns());
        check_len("the slice for the matrix", self.rows().saturating_mul(width), dense.len())
            .map_err(|error| locate(error, site))?;
        dense.fill(0.0);
        for (column, span) in self.column_starts().windows(2).enumerate() {
            let entries = self.columns.line(column).iter().zip(&self.values[span[0]..span[1]]);
            entries.for_each(|(row, &value)| dense[row * width + column] = value);
        }
        Ok(())
    }
}

/// A compiled sparse Jacobian or Hessian. A clone shares the code.
#[derive(Clone, Debug)]
pub struct Derivative {
    function: Function<Tensor, Tensor>,
    code: Bound,
    matrix: Matrix,
    products: usize,
}

/// Compiles the Jacobian of `f` for `f64` arguments of the shape of `example`, whose data are not read.
///
/// Elements are numbered in row-major order. The pattern holds for every argument.
///
/// ```
/// use wengert::prelude::*;
///
/// let mut slopes = wengert::sparse::jacobian(|x: &Tensor| x.square(), &zeros(3, DType::F64))?;
/// assert_eq!(slopes.evaluate(&[1.0, 2.0, 3.0])?.values(), [2.0, 4.0, 6.0]);
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn jacobian<O: Output<Tree = Tensor>>(f: impl Fn(&Tensor) -> O, example: &Tensor) -> Result<Derivative> {
    Derivative::new("sparse_jacobian", &|x| f(x).into_result(), example)
}

/// As [`jacobian`], for the second derivatives of a scalar. The matrix has both its triangles.
///
/// ```
/// use wengert::prelude::*;
///
/// let mut curvature = wengert::sparse::hessian(|x: &Tensor| x.powi(3).sum(), &zeros(2, DType::F64))?;
/// assert_eq!(curvature.evaluate(&[1.0, 2.0])?.values(), [6.0, 12.0]);
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn hessian<O: Output<Tree = Tensor>>(f: impl Fn(&Tensor) -> O, example: &Tensor) -> Result<Derivative> {
    Derivative::new("sparse_hessian", &grad(|x: &Tensor| f(x).into_result()), example)
}

impl Derivative {
    #[track_caller]
    fn new(name: &str, f: Map, example: &Tensor) -> Result<Self> {
        let site = seam::site();
        let build = || {
            // `f` itself runs once, so that every product sees the same ops.
            let f = trace(name, f, example)?;
            let (products, matrix) = Products::of(&f.as_fn(), seam::type_of(example)?, KnownZeros::Narrow)?;
            let function = trace(name, |x: &Tensor| products.entries(&f.as_fn(), x), example)?;
            let products = products.forward.count + products.reverse.count;
            Ok(Self { code: function.bind(example)?, function, matrix, products })
        };
        seam::at(site, build).map_err(|error| locate(error, site))
    }

    /// The matrix at the argument with the elements `x`. It allocates nothing.
    #[track_caller]
    pub fn evaluate(&mut self, x: &[f64]) -> Result<&Matrix> {
        self.code.run(x, self.matrix.values_mut()).map(|()| &self.matrix)
    }

    /// The matrix of the last call. Before the first, it has the pattern, and zeros for values.
    pub fn matrix(&self) -> &Matrix {
        &self.matrix
    }

    /// The function from the argument to the vector of the matrix's [values](Matrix::values).
    pub fn function(&self) -> &Function<Tensor, Tensor> {
        &self.function
    }

    /// The pattern with which the values of [`function`](Self::function) are a matrix in tensor code.
    ///
    /// ```
    /// use wengert::prelude::*;
    ///
    /// // A step of Newton's method for x² = 4.
    /// let (residual, x) = (|x: &Tensor| x.square() - 4.0, tensor([1.0, 4.0]));
    /// let jacobian = wengert::sparse::jacobian(residual, &x)?;
    /// let step = jacobian.pattern().solve(&jacobian.function().call(&x)?, &residual(&x));
    /// assert_eq!((x - step).to_vec::<f64>()?, [2.5, 2.5]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    pub fn pattern(&self) -> Pattern {
        self.matrix.pattern()
    }

    /// How many directional derivatives it takes: the number of colours.
    pub fn products(&self) -> usize {
        self.products
    }
}

type Map<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// The products with a Jacobian that give all its entries.
pub(crate) struct Products {
    forward: Colouring,
    reverse: Colouring,
    sources: Vec<i64>,
}

fn first_or_zeros(mut deltas: Vec<Option<Delta>>, like: &Tensor) -> Tensor {
    deltas.swap_remove(0).map_or_else(|| like.zeros_like(), Delta::into_values)
}

fn forward_product(f: Map, x: &Tensor, seed: Delta) -> Result<Tensor> {
    let (y, tangents) = seam::jvp(std::slice::from_ref(x), vec![Some(seed)], |x| Ok(vec![f(&x[0])?]))?;
    Ok(first_or_zeros(tangents, &y[0]))
}

/// The sum of the rows that `hits` picks.
fn reverse_product(f: Map, x: &Tensor, hits: Tensor) -> Result<Tensor> {
    let (y, pullback) = seam::vjp(std::slice::from_ref(x), &[Want::Values], |x| Ok(vec![f(&x[0])?]))?;
    let seed = Delta::unit(&hits.reshape(y[0].shape()?), ir::DType::F64);
    Ok(first_or_zeros(pullback.apply_once(vec![Some(seed)], Vec::new())?, x))
}

impl Products {
    /// Those for the Jacobian of `f` at any argument of type `ty`, and a matrix with its pattern.
    pub fn of(f: Map, ty: &Type, known_zeros: KnownZeros) -> Result<(Self, Matrix)> {
        let product = trace_list("product", Params::of([ty.clone(), ty.clone()]), &mut |arguments| {
            Ok(vec![forward_product(f, &arguments[0], Delta::plain(arguments[1].clone()))?])
        })?;
        let result = product.function.ty(product.function.results()[0]);
        if [ty, result].iter().any(|ty| ty.dtype != ir::DType::F64) {
            let message = format!("a sparse derivative needs f64 in and out, but got {ty} and {result}");
            return Err(report(ErrorKind::DType, message).help("convert with `.cast(dtype)`").into());
        }
        let hidden = product.environment.hidden.iter().map(|hidden| match hidden {
            Hidden::Capture(tensor) if let Content::Array(array) = seam::content(tensor) => {
                Argument::Known(array.clone())
            }
            _ => Argument::Unknown,
        });
        let arguments = [Argument::Unknown, Argument::Tangent].into_iter().chain(hidden).collect();
        let rows = Lines::of(&Passes::ALL.run(&product.function)?, arguments, known_zeros)?;
        let Plan { columns, forward, reverse, sources } = Plan::new(&rows);
        let values = vec![0.0; sources.len()];
        Ok((Self { forward, reverse, sources }, Matrix { columns, values }))
    }

    /// The entries at `x`, column by column.
    pub fn entries(&self, f: Map, x: &Tensor) -> Result<Tensor> {
        let shape = x.shape()?;
        let each_colour = |colouring: &Colouring, product: &dyn Fn(Tensor) -> Result<Tensor>| {
            let colours = tensor(&colouring.colours);
            let one = |colour: &Tensor| product(colours.equal(colour));
            match colouring.count {
                0 => Ok(zeros(0, DType::F64)),
                count => vmap(one)(&arange(count, DType::I32)).map(|products| products.flatten()),
            }
        };
        let forward = each_colour(&self.forward, &|hits| {
            forward_product(f, x, Delta::unit(&hits.reshape(&shape), ir::DType::F64))
        })?;
        let reverse = each_colour(&self.reverse, &|hits| reverse_product(f, x, hits))?;
        let entries =
            seam::apply(Op::Gather { axis: 0 }, [concat([forward, reverse], 0), tensor(&self.sources)]);
        entries.check().map(|()| entries)
    }
}
