//! `vmap`: traces a closure for one example, and runs the batched function.

use wengert_ir::error::report;
use wengert_ir::{Dim, ErrorKind, Result, Type};
use wengert_tape::seam::{self, flatten};
use wengert_tape::{Output, Tensor, Tree};

use super::{Returned, types_of};
use crate::batch::Batcher;
use crate::record::{Body, Params, trace_list};
use crate::replay::replay;
use crate::rules::custom::for_lanes;

/// Says on which axis each leaf of the tree `T` has its examples.
///
/// - An axis, such as `0` or `-1`, stands for every leaf, and so does `None`, which means not mapped.
/// - A tuple, array or `Vec` of these goes with a tuple, array or `Vec` of trees.
/// - A `&[Option<isize>]` has one entry for each leaf of any tree.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not give axes to the tree `{T}`",
    note = "write an axis or `None` for the whole tree, or a tuple such as `(0, None)` with an entry for each part"
)]
pub trait MappedAxes<T> {
    /// Appends an entry for each leaf, or else returns false.
    #[doc(hidden)]
    fn of_leaves(&self, tree: &T, axes: &mut Vec<Option<isize>>) -> bool;
}

impl<T: Tree> MappedAxes<T> for isize {
    fn of_leaves(&self, tree: &T, axes: &mut Vec<Option<isize>>) -> bool {
        Some(*self).of_leaves(tree, axes)
    }
}

impl<T: Tree> MappedAxes<T> for Option<isize> {
    fn of_leaves(&self, tree: &T, axes: &mut Vec<Option<isize>>) -> bool {
        tree.visit(&mut |_: &Tensor| axes.push(*self));
        true
    }
}

impl<T: Tree> MappedAxes<T> for &[Option<isize>] {
    fn of_leaves(&self, tree: &T, axes: &mut Vec<Option<isize>>) -> bool {
        axes.extend(*self);
        self.len() == tree.leaves().len()
    }
}

impl<T, A: MappedAxes<T>, const N: usize> MappedAxes<[T; N]> for [A; N] {
    fn of_leaves(&self, trees: &[T; N], axes: &mut Vec<Option<isize>>) -> bool {
        self.iter().zip(trees).all(|(own, tree)| own.of_leaves(tree, axes))
    }
}

impl<T, A: MappedAxes<T>> MappedAxes<Vec<T>> for Vec<A> {
    fn of_leaves(&self, trees: &Vec<T>, axes: &mut Vec<Option<isize>>) -> bool {
        self.len() == trees.len() && self.iter().zip(trees).all(|(own, tree)| own.of_leaves(tree, axes))
    }
}

macro_rules! tuples {
    ($(($($tree:ident $axes:ident $k:tt),*))*) => {$(
        impl<$($tree, $axes: MappedAxes<$tree>),*> MappedAxes<($($tree,)*)> for ($($axes,)*) {
            fn of_leaves(&self, trees: &($($tree,)*), axes: &mut Vec<Option<isize>>) -> bool {
                $(self.$k.of_leaves(&trees.$k, axes))&&*
            }
        }
    )*};
}

wengert_tape::for_tuples!(tuples);

const SHARED: &str = "capture what all examples share, or give it the axis `None` in `vmap_axes`";

type Axes = Result<Vec<Option<isize>>>;

fn axes_of<T>(axes: &impl MappedAxes<T>, tree: &T) -> Axes {
    let mut each = Vec::new();
    match axes.of_leaves(tree, &mut each) {
        true => Ok(each),
        false => {
            let fault =
                report(ErrorKind::Axis, "`vmap_axes` has a list of axes that is not as long as its tree");
            Err(fault
                .help("give an entry for each item of a `Vec`, or a slice with one for each leaf")
                .into())
        }
    }
}

/// `f` of each row of its argument's leaves, stacked on the first axis of its result's.
///
/// `f` is traced once, and each of its ops then runs on all the rows. What it captures is shared by them.
///
/// ```
/// # use wengert::prelude::*;
/// let norms = vmap(|row: &Tensor| row.norm())(&tensor([[3.0, 4.0], [0.0, 2.0]]));
/// assert_eq!(norms.to_vec::<f64>()?, [5.0, 2.0]);
/// # Ok::<(), wengert::Error>(())
/// ```
#[doc(alias("vectorize", "vectorized_map"))]
#[track_caller]
pub fn vmap<I: Tree, O: Output>(f: impl Fn(&I) -> O) -> impl Fn(&I) -> O {
    vmap_axes(f, 0, 0)
}

/// As [`vmap`], with the examples on any axes: `vmap_axes(f, (1, None), 0)`. See [`MappedAxes`].
///
/// ```
/// # use wengert::prelude::*;
/// let weighted = vmap_axes(|(w, column): &(Tensor, Tensor)| (w * column).sum(), (None, 1), 0);
/// assert_eq!(weighted(&(tensor([1, 10]), tensor([[1, 2], [3, 4]]))).to_vec::<i32>()?, [31, 42]);
/// # Ok::<(), wengert::Error>(())
/// ```
#[doc(alias("in_axes", "out_axes", "in_dims"))]
#[track_caller]
pub fn vmap_axes<I: Tree, O: Output>(
    f: impl Fn(&I) -> O,
    inputs: impl MappedAxes<I>,
    outputs: impl MappedAxes<O::Tree>,
) -> impl Fn(&I) -> O {
    let site = seam::site();
    move |x| {
        let ((leaves, structure), mut returned) = (flatten(&x), Returned::default());
        let mut body = |leaves, result_axes: &mut Axes| {
            let tree = f(&structure.build(leaves)).into_result()?;
            *result_axes = axes_of(&outputs, &tree);
            returned.leaves("vmap", tree)
        };
        let results = seam::at(site, || mapped(leaves, axes_of(&inputs, x), &mut body));
        returned.deliver(site, results)
    }
}

/// `body` of each row of `arguments`, with the examples of each result on `axis`.
pub(super) fn over_rows(arguments: Vec<Tensor>, axis: isize, body: Body<'_>) -> Result<Vec<Tensor>> {
    let axes = Ok(vec![Some(0); arguments.len()]);
    mapped(arguments, axes, &mut |rows, axes| {
        body(rows).inspect(|results| *axes = Ok(vec![Some(axis); results.len()]))
    })
}

#[derive(Clone, Copy)]
enum Role {
    Argument,
    Result,
}

fn position(axis: isize, rank: usize, ty: &Type, role: Role) -> Result<usize> {
    let found = if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis.cast_unsigned()) };
    let missing = || {
        let message = match role {
            Role::Argument => format!("`vmap` needs an argument with an axis {axis}, but got {ty}"),
            Role::Result => format!("`vmap` cannot stack results of type {ty} on an axis {axis}"),
        };
        let help = match role {
            Role::Argument => SHARED,
            Role::Result => "name an axis of the stacked result, which has one more than that of an example",
        };
        report(ErrorKind::Axis, message).help(help).into()
    };
    found.filter(|&axis| axis < rank).ok_or_else(missing)
}

/// The number of examples, and for each argument the axis that holds them and the type of one.
fn examples(arguments: &[Tensor], axes: Axes) -> Result<(Dim, Vec<Option<usize>>, Vec<Type>)> {
    let (mut types, mut positions, mut size) = (types_of(arguments)?, Vec::new(), None);
    for (ty, axis) in types.iter_mut().zip(axes?) {
        let axis = axis.map(|axis| position(axis, ty.rank(), ty, Role::Argument)).transpose()?;
        positions.push(axis);
        let Some(len) = axis.map(|axis| ty.shape.remove(axis)) else { continue };
        let size = size.get_or_insert_with(|| len.clone());
        if len != *size {
            let message = format!("`vmap` needs mapped axes of one length, but got {size} and {len}");
            return Err(report(ErrorKind::Shape, message).help(SHARED).into());
        }
    }
    let size = size.ok_or_else(|| {
        report(ErrorKind::Axis, "`vmap` needs an argument to map over").help("give at least one leaf an axis")
    })?;
    Ok((size, positions, types))
}

/// A closure of one example, which also tells the axes of its results.
type MappedBody<'a> = &'a mut dyn FnMut(Vec<Tensor>, &mut Axes) -> Result<Vec<Tensor>>;

fn mapped(arguments: Vec<Tensor>, axes: Axes, body: MappedBody<'_>) -> Result<Vec<Tensor>> {
    let (examples, mut result_axes) = (examples(&arguments, axes), Ok(Vec::new()));
    let params = Params::new(arguments.len(), examples.clone().map(|(_, _, types)| types));
    let closure = trace_list("mapped", params, &mut |example| body(example, &mut result_axes))?;
    let ((size, axes, _), function) = (examples?, &closure.function);

    let (mut batcher, params) = Batcher::new(
        &size,
        function.param_types(),
        axes.into_iter().chain(std::iter::repeat(None)),
        for_lanes,
    );
    let lanes = batcher.inline(function, &params)?;
    batcher.graph.site = Some(seam::site());
    let mut results = Vec::new();
    let result_axes = result_axes?.into_iter().chain(std::iter::repeat(None));
    for ((lanes, ty), axis) in lanes.into_iter().zip(function.result_types()).zip(result_axes) {
        results.push(match axis {
            Some(axis) => batcher.on_axis(lanes, position(axis, ty.rank() + 1, ty, Role::Result)?)?,
            None if lanes.axis.is_none() => lanes.value,
            None => {
                let message =
                    format!("`vmap` needs an axis for the result {ty}, which differs between examples");
                return Err(report(ErrorKind::Axis, message)
                    .help("give it an axis in place of `None`")
                    .into());
            }
        });
    }
    let batched = batcher.graph.finish("mapped", results)?;
    // Any search for NaNs is in the function already, where it spares the idle lanes.
    closure.environment.call(arguments, |operands| seam::ignoring_nans(|| replay(&batched, operands)))
}
