//! Ops that move and repeat elements along axes. Each is made of slices, broadcasts and joins where it can be, which fuse.

use std::borrow::Borrow;

use wengert_ir::dim::{lesser, number};
use wengert_ir::error::OrHelp;
use wengert_ir::{self as ir, Dim, ErrorKind, Op, Result, Shape};
use wengert_runtime::out_of_memory;

use super::args::{Use, axis_of};
use super::create::size;
use super::half::widened;
use super::shape::{
    at_least_zero, broadcast, check_widths, narrow, permute, positions, raise, reshape, restore_axes,
};
use crate::dispatch::{apply, composed, primitive};
use crate::{IntoShape, Tensor, context, tensor};

/// What [`Tensor::pad_with`] puts beyond the ends of `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// `a a | a b c | c c`
    Edge,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `b c | a b c | a b`
    Wrap,
}

/// The coordinates of a grid: for each of the vectors `axes`, a tensor that holds it along its own axis.
///
/// Axis `k` of each result is that of `axes[k]`, as with NumPy's `indexing="ij"`. Nothing is copied.
///
/// ```
/// # use wengert::prelude::*;
/// use wengert::meshgrid;
///
/// let [x, y] = meshgrid([tensor([1, 2]), tensor([10, 20, 30])]);
/// assert_eq!((x + y).to_vec::<i32>()?, [11, 21, 31, 12, 22, 32]);
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn meshgrid<const N: usize>(axes: [impl Borrow<Tensor>; N]) -> [Tensor; N] {
    let axes = axes.each_ref().map(Borrow::borrow);
    context::at(context::site(), || std::array::from_fn(|axis| composed(|| coordinates(&axes, axis))))
}

fn coordinates(axes: &[&Tensor], axis: usize) -> Result<Tensor> {
    for vector in axes {
        Use("meshgrid", axes).need(vector.rank()? == 1, ErrorKind::Shape, || "vectors")?;
    }
    let lengths = |is_whole: &dyn Fn(usize) -> bool| -> Shape {
        (0..axes.len()).map(|k| if is_whole(k) { axes[k].dim(0) } else { 1.into() }).collect()
    };
    Ok(broadcast(reshape(axes[axis].clone(), lengths(&|k| k == axis)), lengths(&|_| true)))
}

impl Tensor {
    /// Moves the axis `from` to the position `to`. The others keep their order.
    ///
    /// ```
    /// # use wengert::prelude::*;
    /// assert_eq!(zeros([2, 3, 4], DType::F32).move_axis(0, -1).shape()?, [3, 4, 2]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("moveaxis", "movedim"))]
    pub fn move_axis(&self, from: isize, to: isize) -> Tensor {
        composed(|| {
            let ty = self.ty()?;
            let (from, to) = (axis_of("move_axis", ty, from)?, axis_of("move_axis", ty, to)?);
            let mut order: Vec<usize> = (0..ty.rank()).filter(|&axis| axis != from).collect();
            order.insert(to, from);
            Ok(permute(self.clone(), order))
        })
    }

    /// Moves each element `shift` places along `axis`. What leaves at one end comes in at the other.
    ///
    /// ```
    /// # use wengert::prelude::*;
    /// assert_eq!(tensor([1, 2, 3, 4]).roll(1, 0).to_vec::<i32>()?, [4, 1, 2, 3]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    #[track_caller]
    pub fn roll(&self, shift: isize, axis: isize) -> Tensor {
        composed(|| {
            let ty = self.ty()?;
            let axis = axis_of("roll", ty, axis)?;
            let len = &ty.shape[axis];
            let moved = match number(len) {
                Some(len) => Dim::from((shift as i64).rem_euclid(len.max(1))),
                None => {
                    let period = len + 1 - lesser(len, &1.into());
                    Dim::from(shift) - Dim::from(shift) / &period * &period
                }
            };
            if moved == 0 {
                return Ok(self.clone());
            }
            let (stays, part) = (len - &moved, |start, len| narrow(self.clone(), axis, start, len));
            Ok(apply(Op::Concat { axis }, [part(stays.clone(), moved), part(0.into(), stays)]))
        })
    }

    /// Lays `repeats[k]` copies of the whole end to end along axis `k`. The shorter of the shape and `repeats` gains leading ones.
    ///
    /// ```
    /// # use wengert::prelude::*;
    /// assert_eq!(tensor([1, 2]).tile(2).to_vec::<i32>()?, [1, 2, 1, 2]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    #[track_caller]
    pub fn tile(&self, repeats: impl IntoShape) -> Tensor {
        let repeats = repeats.into_shape();
        composed(|| {
            let x = raise(self.clone(), repeats.len().min(ir::MAX_RANK));
            let need = || format!("at most {} counts", ir::MAX_RANK);
            Use("tile", &[self]).need_setting(
                repeats.len() <= x.rank()?,
                ErrorKind::Shape,
                need,
                &repeats.len(),
            )?;
            let skipped = x.rank()? - repeats.len();
            let counts: Vec<(usize, &Dim)> = (skipped..).zip(&repeats).collect();
            // Each count takes an axis of its own for a while. Those that are spread together make one pass.
            let room = (ir::MAX_RANK - x.rank()?).max(1);
            counts.rchunks(room).try_fold(x, |x, counts| copies("tile", x, counts, false))
        })
    }

    /// Repeats each element `count` times along `axis`.
    ///
    /// ```
    /// # use wengert::prelude::*;
    /// assert_eq!(tensor([1, 2]).repeat(2, 0).to_vec::<i32>()?, [1, 1, 2, 2]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "repeat_interleave")]
    pub fn repeat(&self, count: impl Into<Dim>, axis: isize) -> Tensor {
        composed(|| {
            copies("repeat", self.clone(), &[(axis_of("repeat", self.ty()?, axis)?, &count.into())], true)
        })
    }

    /// As [`repeat`](Self::repeat), with a count for each element along `axis`.
    ///
    /// ```
    /// # use wengert::prelude::*;
    /// assert_eq!(tensor([1, 2, 3]).repeat_each(&[2, 0, 1], 0).to_vec::<i32>()?, [1, 1, 3]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    #[track_caller]
    pub fn repeat_each(&self, counts: &[usize], axis: isize) -> Tensor {
        composed(|| {
            let (ty, this) = (self.ty()?, Use("repeat_each", &[self]));
            let axis = axis_of(this.0, ty, axis)?;
            let need = || format!("{} counts, one for each element on axis {axis}", ty.shape[axis]);
            this.need_setting(ty.shape[axis] == counts.len(), ErrorKind::Shape, need, &counts.len())
                .or_help("`repeat` takes one count for all")?;
            let total = counts.iter().fold(Dim::from(0), |total, &count| total + count);
            let mut sources = Vec::<i64>::new();
            sources.try_reserve_exact(total.get()?).map_err(|_| out_of_memory(&ty.with_len(axis, total)))?;
            sources.extend(
                counts.iter().zip(0..).flat_map(|(&count, source)| std::iter::repeat_n(source, count)),
            );
            let sources = restore_axes(tensor(sources), (0..ty.rank()).filter(|&k| k != axis).collect());
            Ok(primitive(Op::Gather { axis }, [self.clone(), sources]))
        })
    }

    /// Adds `[before, after]` elements on each axis, which are copies of its own. A width may exceed the length.
    ///
    /// ```
    /// # use wengert::prelude::*;
    /// use wengert::PadMode;
    ///
    /// assert_eq!(tensor([1, 2, 3]).pad_with([[2, 1]], PadMode::Reflect).to_vec::<i32>()?, [3, 2, 1, 2, 3, 2]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    #[track_caller]
    pub fn pad_with(&self, widths: impl AsRef<[[usize; 2]]>, mode: PadMode) -> Tensor {
        let widths = widths.as_ref();
        composed(|| {
            let (ty, this) = (self.ty()?, Use("pad_with", &[self]));
            check_widths(&this, widths)?;
            let mut padded = widths.iter().enumerate().filter(|(_, width)| **width != [0, 0]);
            padded.try_fold(self.clone(), |x, (axis, &width)| {
                this.need_room(&(&ty.shape[axis] - 1), || format!("an element to copy on axis {axis}"))?;
                extend(&x, axis, width, mode)
            })
        })
    }

    /// The differences of neighbours along `axis`, each less the one before it, taken `order` times.
    ///
    /// ```
    /// # use wengert::prelude::*;
    /// assert_eq!(tensor([1, 4, 9, 16]).diff(1, 0).to_vec::<i32>()?, [3, 5, 7]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    #[track_caller]
    pub fn diff(&self, order: usize, axis: isize) -> Tensor {
        // Beyond this the binomial weights overflow every dtype.
        const HIGHEST_ORDER: usize = 1 << 11;
        composed(|| {
            let (ty, this) = (self.ty()?, Use("diff", &[self]));
            this.arithmetic()?;
            let axis = axis_of("diff", ty, axis)?;
            if ty.shape[axis].get().is_ok_and(|len| len <= order) {
                return Ok(narrow(self.clone(), axis, 0.into(), 0.into()));
            }
            let need = || format!("an order of at most {HIGHEST_ORDER}");
            this.need_setting(order <= HIGHEST_ORDER, ErrorKind::Attribute, need, &order)?;
            let difference = |x: Tensor, taken: usize| {
                let len = at_least_zero(&ty.shape[axis] - taken);
                narrow(x.clone(), axis, 1.into(), len.clone()) - narrow(x, axis, 0.into(), len)
            };
            widened([self], |[x]| Ok((1..=order).fold(x, difference)))
        })
    }
}

/// So many copies along each of some axes, which are in order: of each element if `are_adjacent`, and else of the whole.
fn copies(name: &'static str, x: Tensor, counts: &[(usize, &Dim)], are_adjacent: bool) -> Result<Tensor> {
    let shape = x.ty()?.shape.clone();
    let (mut single, mut spread, mut joined) = (shape.clone(), shape.clone(), shape);
    for &(axis, count) in counts.iter().rev().filter(|(_, count)| **count != 1) {
        let is_count = number(count).is_none_or(|count| count >= 0);
        Use(name, &[&x]).need_setting(is_count, ErrorKind::Shape, || "a count of 0 or more", count)?;
        let new = axis + usize::from(are_adjacent);
        single.insert(new, 1.into());
        spread.insert(new, count.clone());
        joined[axis] = &joined[axis] * count;
    }
    Ok(if spread.len() == joined.len() { x } else { reshape(broadcast(reshape(x, single), spread), joined) })
}

/// Pads one axis, which is not empty.
fn extend(x: &Tensor, axis: usize, [before, after]: [usize; 2], mode: PadMode) -> Result<Tensor> {
    let ty = x.ty()?;
    let (len, inset) = (&ty.shape[axis], usize::from(mode == PadMode::Reflect));
    let part = |start: Dim, len: usize| narrow(x.clone(), axis, start, len.into());
    let fits = len.get().is_ok_and(|len| before.max(after) <= len - inset);
    let [start, end] = match mode {
        PadMode::Edge => [(0.into(), before), (len - 1, after)]
            .map(|(edge, width)| broadcast(part(edge, 1), ty.with_len(axis, width.into()).shape)),
        PadMode::Wrap if fits => [part(len - before, before), part(0.into(), after)],
        PadMode::Reflect | PadMode::Symmetric if fits => {
            [part(inset.into(), before), part(len - inset - after, after)].map(|part| part.flip(axis))
        }
        // The elements come round more than once, or may when the length is known.
        PadMode::Wrap | PadMode::Reflect | PadMode::Symmetric => {
            let period = if mode == PadMode::Wrap { len.clone() } else { (len - inset) * 2 };
            let period = size(&period, ir::DType::I64).maximum(1);
            let turned = (positions(len + before + after, axis, ty.rank()) - before).remainder(&period);
            let sources = turned.less(len).select(&turned, period - &turned - (1 - inset));
            return Ok(primitive(Op::Gather { axis }, [x.clone(), sources]));
        }
    };
    Ok(apply(Op::Concat { axis }, [start, x.clone(), end]))
}
